"""Random programs over three numbers, three lists that may be one, a dict and a generator."""

import textwrap

START = """\
a = get(1)
b = 2
c = 3
xs = rows(3)
ys = [4, 13, 4, 6]
zs = xs
d = {1: 2}
"""
NUMBERS = """N + N | N - N | N * 2 | N // N | N % 5 | (N if C else N) | (N or N) | (N and N)
    | get(N) | get(N) | get(N) | send(N) | len(L) | sum(L) | sum(G) | max(G, default=0)
    | min(L, key=K) | next(G, 0) | next(g, 1) | d.get(N, 0) | d[N] | L[0] | V[-1] | V.pop()
    | f(N) | h(N) | max(d, key=d.get) | (lambda q: N + q)(N) | d.setdefault(N, N) | int(C)"""
CONDITIONS = """N > N | N == N | N % 2 == 0 | not C | (C and C) | (C or C) | N in L | N in G
    | N in d | any(G) | all(G) | N < N < N"""
LISTS = """[N, N] | rows(N) | list(G) | [E for i in L] | [E for i in L] | [E for i in L if F]
    | [E for i in G] | [E for j in L for i in rows(j)] | sorted(L, key=K) | sorted(G) | L + L
    | V[:2] | [*G] | [p + q for p, q in zip(G, L)] | [p * q for p, q in enumerate(G)]
    | list(range(N % 4)) | list({i: E for i in L}.values())
    | [k() for k in [lambda: i for i in L]]"""
GENERATORS = """(E for i in L) | (E for i in L if F) | (E for i in G) | map(K, L) | filter(K, G)
    | (E for j in L for i in [j, j + 1]) | iter(L)"""
RULES = {
    "N": NUMBERS,
    "C": CONDITIONS,
    "L": LISTS,
    "G": GENERATORS,
    "E": "get(i) | get(i) + N | get(get(i)) | send(i) | i + N | f(i) | h(i) | get(i + N)"
    " | {i: N}[i]",
    "F": "get(i) > 3 | i > N | C | i not in V",
    "K": "get | send | f | h | abs | (lambda i: E)",
}
LEAVES = {
    "N": "a | b | c | 0 | 1 | 2 | 5 | 9",
    "C": "a > 1 | b == 2 | True | c % 2 == 0",
    "L": "xs | ys | zs | [1, 2, 3]",
    "G": "(get(i) for i in ys) | (i for i in xs) | g",
    "E": "get(i) | i",
    "F": "i > 1",
    "K": "get | abs",
    "V": "xs | ys | zs",
    "X": "a | b | c",
}
SIMPLE = """X = N | X = N | X = get(N) | X += N | V = L | V = rows(N) | V = V | V.append(N)
    | V[0] = N | d[N] = N | send(N) | get(N) | X, X = N, N | V.sort(key=K) | g = G | del V[0]
    | V += [N] | V = [get(i) for i in L]"""
IN_A_LOOP = """X = get(t) | X += get(t) | V.append(get(t)) | d[t] = get(t)
    | u = get(t); X += get(u) | get(t + X) | send(t) | X = f(t) | d[t] = d.get(t, 0) + h(t)"""
HELPERS = [
    "return get(p) + 1",
    "return get(p + a)",
    "zs.append(p)\nreturn get(len(ys))",
    "global c\nc += 1\nreturn get(c)",
    "try:\n    return get(p)\nexcept ValueError:\n    return 0",
    "for r in rows(p):\n    if get(r) > 4:\n        return r\nreturn 0",
    "return send(p) if p % 2 else p",
    "n = 0\ndef more():\n    nonlocal n\n    n += get(n)\nmore()\nmore()\nreturn n + p",
]


class Writer:
    def __init__(self, random):
        self._random = random

    def program(self):
        """Its body is sometimes one statement, which a dry run follows from end to end."""
        helpers = [f"def {name}(p):\n{indent(self._random.choice(HELPERS))}\n" for name in "fh"]
        first = [self._filled("X = get(N) | V = rows(N) | send(N) | V = V", 0) for _ in range(2)]
        setup = "g = (get(i) for i in [1, 2, 3])\n" + "".join(helpers)
        body = self._block(2, in_loop=False, size=4)
        body = self._random.choice([body, f"if True:\n{indent(body)}"])
        return START + "\n".join([*first, setup + body, "[a, b, c, xs, ys, zs, d]"])

    def _filled(self, choices, depth):
        chosen = self._random.choice(choices.split("|")).strip()
        return "".join(self._part(letter, chosen, n, depth) for n, letter in enumerate(chosen))

    def _part(self, letter, text, n, depth):
        if letter not in LEAVES or text[n + 1 : n + 2].isalpha():
            return letter
        if letter in RULES and depth > 0 and self._random.random() < 0.6:
            inner = self._filled(RULES[letter], depth - 1)
            return inner if letter == "K" else f"({inner})"
        return self._filled(LEAVES[letter], 0)

    def _block(self, depth, in_loop, size=2):
        count = self._random.randint(1, size)
        return "\n".join(self._statement(depth, in_loop) for _ in range(count))

    def _statement(self, depth, in_loop):
        kinds = ["simple"] * 2 + ["turn"] * 4 * in_loop + ["jump"] * in_loop
        kind = self._random.choice(kinds + ["for", "for", "if", "try", "while"] * (depth > 0))

        def block(in_loop=in_loop):
            return indent(self._block(depth - 1, in_loop))

        if kind in ("simple", "turn"):
            return self._filled(SIMPLE if kind == "simple" else IN_A_LOOP, 2)
        if kind == "jump":
            test = self._filled("C | get(t) > 5", 1)
            return f"if {test}:\n    {self._random.choice(['break', 'continue'])}"
        if kind == "for":
            source = self._filled("L[:4] | L[:4] | [1, 2, 3, 4] | map(K, L[:3])", 1)
            return f"for t in {source}:\n{block(True)}"
        if kind == "if":
            return f"if {self._filled('C', 2)}:\n{block()}\nelse:\n{block()}"
        if kind == "while":
            name = f"w{depth}"
            return f"{name} = 0\nwhile {name} < 2:\n    {name} += 1\n    t = {name}\n{block(True)}"
        caught = self._random.choice(["", " Exception", " ValueError", " (KeyError, IndexError)"])
        ending = self._random.choice(["", "", f"\nelse:\n{block()}", "\nfinally:\n    send(1)"])
        return f"try:\n{block()}\nexcept{caught}:\n{block()}{ending}"


def indent(code):
    return textwrap.indent(code, "    ")
