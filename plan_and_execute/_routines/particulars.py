"""Whether a function holds a value of the task that it was written for.

One would go wrong for the next task if a constant that it acts on came from what this user said.
It would leak if any of its text had an argument, a quotation, an address, a number or a date.
A false alarm only means that the next such task is planned afresh.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from datetime import date
from functools import reduce
from itertools import chain
from operator import or_

from plan_and_execute._plan.python.library import BUILTINS
from plan_and_execute._plan.python.routine import Routine
from plan_and_execute._plan.python.syntax import bindings, called_name, names_in, parse
from plan_and_execute._plan.values.ranking import words_of

_QUOTED = re.compile(r"""(?<!\w)(['"])(.+?)\1(?!\w)|[“‘「『《](.+?)[”’」』》]""")
_CODED = re.compile(r"(?a)[\w.+-]*[\d@](?:[\w.:@/+-]*\w)?")
_CAPITALISED = re.compile(r"\b[A-ZÀ-Þ][a-zß-ÿ]+")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_MONTHS = "January February March April May June July August September October November December"
_SPELT = [
    (2, 1, "two three four five six seven eight nine ten eleven twelve"),
    (20, 10, "twenty thirty forty fifty sixty seventy eighty ninety hundred"),
]
_UNITS = {"%|percent": 0.01, "week": 7, "hour": 60, r"k\b|thousand": 1e3, r"m\b|million": 1e6}
_DATE_OR_ADDRESS = re.compile(
    r"(?<!\d)(?:19|20)\d\d(?:[-/.年]\d|[01]\d[0-3]\d\b)|/(?:19|20)\d\d\b|\w@\w+\.\w"
    rf"|\b(?:{_MONTHS.replace(' ', '|')}) \d"
)
_EXAMPLE = re.compile(r"(?:e\.g\.|such as|\blike|for example)[^;.)\n]*")
_SQL_NAMES = re.compile(r"""^\s*(?:SELECT|UPDATE|DELETE|INSERT)\b[^'"]*""")
"""Up to its first quotation, a query has only the words of its tables."""
_FILLERS = frozenset(
    words_of(
        "an the and or not no of to in on at by for from with as is are was be has have do it this "
        "that if all any my me you your we our will please hi where when"
    )
)
_BUILDERS = frozenset({"join", "format", "append", "extend"})
_YEARS_AROUND, _TABLE, _PASSAGE = 10, 5, 4


class Particulars:
    """The values of one task.

    Args:
        task: Its words.
        given: All else that the planner was shown for it alone, such as inputs.
        passed: The constants that its program passes to its functions.
        general: What holds for every task, such as the tools' descriptions.
    """

    def __init__(self, task: str, given: list[str], passed: list[object], general: str) -> None:
        self._task, self._told = task, (told := "\n".join([task, *given]))
        common = _words(general) | _FILLERS
        self._words = _words(told) - common
        self._names = _words(" ".join(_CAPITALISED.findall(told)))
        quoted = {found[2] or found[3] for found in _QUOTED.finditer(told)}
        of_job = common | _words(_CAPITALISED.sub("", _QUOTED.sub("", told)))
        wording = {text for text in quoted if _words(text) <= of_job}
        texts = {each for each in passed if isinstance(each, str) and _has(told, each)}
        self._values = {t for t in (texts | quoted) - wording if _words(t) - common}
        self._coded = {text for text in _CODED.findall(told) if text not in ("0", "1")}
        self._numbers = reduce(or_, (Counter(_numbers_said(text)) for text in [task, *given]))
        carried = Counter(_numbers_in(" ".join(map(str, passed))))
        self._unpassed = {*(self._numbers - carried)}
        """A parameter carries a number that is passed, so the same one in the code is chance."""
        factors = [n for unit, n in _UNITS.items() if re.search(rf"(?i)[\d -](?:{unit})", told)]
        self._unpassed |= {round(n * by, 9) for n in self._unpassed for by in factors}

    def held_by(self, routine: Routine) -> str | None:
        """The first that the routine holds, in its code, docstring, comments or names."""
        nodes = [*ast.walk(parse(routine.source))]
        return next(chain(self._leaks(routine, nodes), self._fixed(routine, nodes)), None)

    def _leaks(self, routine: Routine, nodes: list[ast.AST]) -> Iterator[str]:
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        prose = "\n".join([*texts, *re.findall("#.*", routine.source)])
        every = " ".join([prose, *(name for name, _ in bindings(nodes[0]))])
        yield from _DATE_OR_ADDRESS.findall(prose)
        yield from (text for text in self._coded if _has(every, text))
        choices = _choices(nodes) | self._in_tables(nodes)
        for text in self._values:
            # A title such as "Late tasks" is made of everyday words, which are only it as written.
            is_title = " " in text and text == text.capitalize()
            is_held = text in prose if is_title else _has(f"{routine.name}\n{prose}", text)
            if is_held and text.casefold() not in choices and not _is_listed(text, prose):
                yield text
        says_more = _words(self._task) - _words(routine.name) - _FILLERS
        if says_more and _has(prose, self._task.strip(" \n.!?。")):
            yield self._task

    def _fixed(self, routine: Routine, nodes: list[ast.AST]) -> Iterator[str]:
        """The constants that stand where a parameter should."""
        defaults = {part for n in nodes if isinstance(n, ast.arguments) for part in ast.walk(n)}
        calls = (node for node in nodes if isinstance(node, ast.Call) and called_name(node))
        firsts = {argument for call in calls for argument in call.args[:1]}
        tables, choices, forms = self._in_tables(nodes), _choices(nodes), _forms(nodes)
        acted_on, returned = _acted_on(nodes), {n.value for n in nodes if isinstance(n, ast.Return)}
        # A query or a message may have the words by which the routine says what it is for.
        of_job = (_words(routine.about) - self._names) | {*words_of(routine.name)[:1]}
        for node in (n for n in nodes if isinstance(n, ast.Constant) and n not in forms):
            text = str(value := node.value).casefold()
            if text in tables or (text in choices and node not in defaults):
                continue
            if isinstance(value, str):
                words = _words(_SQL_NAMES.sub("", value))
                is_own = bool(words & self._words) and _has(self._told, value)
                if node in acted_on:
                    is_own |= bool((words & self._words) - of_job) or _quotes(value, self._told)
                    is_own |= bool({*_numbers_in(value)} & self._unpassed - {0, 1})
                yield from [value] * (is_own and (node in acted_on or node in returned))
            elif isinstance(value, int | float) and not isinstance(value, bool):
                is_own = value in self._unpassed and (value not in (0, 1) or node in firsts)
                is_own |= node in defaults and value in self._numbers
                yield from [str(value)] * (is_own or abs(value - date.today().year) < _YEARS_AROUND)

    def _in_tables(self, nodes: list[ast.AST]) -> set[str]:
        """The texts in lists of which the task names only a few, such as the days of the week."""
        found: set[str] = set()
        for items in (node.elts for node in nodes if isinstance(node, ast.List | ast.Tuple)):
            texts = [str(item.value) for item in items if isinstance(item, ast.Constant)]
            if sum(not _has(self._told, text) for text in texts) >= _TABLE:
                found.update(map(str.casefold, texts))
        return found


def _acted_on(nodes: list[ast.AST]) -> set[ast.AST]:
    """All that reaches a call or a test, by way of any variables. The rest only words a reply."""
    found: set[ast.AST] = set()
    sources: list[tuple[set[str], ast.AST]] = []
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in _BUILDERS:
                sources.append((names_in(owner), node))
            case ast.Call() if called_name(node) in BUILTINS:
                pass
            case ast.Call() | ast.Compare() | ast.Subscript() | ast.MatchValue() | ast.arguments():
                found.update(ast.walk(node))
            case ast.Assign([to, *_], value) | ast.AugAssign(to, _, value) | ast.For(to, value):
                sources.append((names_in(to), value))
            case ast.comprehension(to, value) | ast.AnnAssign(to, _, ast.expr() as value):
                sources.append((names_in(to), value))
            case ast.FunctionDef(name):
                sources += (({name}, n) for n in ast.walk(node) if isinstance(n, ast.Return))
    while True:
        names = {node.id for node in found if isinstance(node, ast.Name)}
        if not (more := [value for to, value in sources if to & names and value not in found]):
            return found
        found.update(*map(ast.walk, more))


def _forms(nodes: list[ast.AST]) -> set[ast.AST | None]:
    """The constants that are no values: the names of fields, and the digits to round to."""
    keys: list[ast.AST | None] = []
    forms: set[ast.AST | None] = set()
    for node in nodes:
        match node:
            case ast.Subscript(_, key) | ast.Call(ast.Attribute(_, "get"), [key, *_]):
                keys.append(key)
            case ast.Call(ast.Name("round"), [_, digits]):
                forms.add(digits)
    texts = (key.value for key in keys if isinstance(key, ast.Constant))
    fields = {text for text in texts if isinstance(text, str) and text.islower()}
    return forms | {n for n in nodes if isinstance(n, ast.Constant) and n.value in fields}


def _choices(nodes: list[ast.AST]) -> set[str]:
    """The texts that a parameter is compared with, or that it looks up, in lower case."""
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    parts: list[ast.AST | None] = []
    for node in nodes:
        match node:
            case ast.Compare(ast.Name(name) | ast.Call(ast.Attribute(ast.Name(name)), []), _, rest):
                parts += (part for each in rest for part in ast.walk(each) if name in parameters)
            case ast.Dict(keys):
                parts += keys
    values = (part.value for part in parts if isinstance(part, ast.Constant))
    return {value.casefold() for value in values if isinstance(value, str)}


def _is_listed(text: str, prose: str) -> bool:
    """Whether it is given as one of several choices, as in "low, medium or high"."""
    before, after = r"(?:\bor |, |[/|] ?)", r"(?:,? or | ?[/|]|, [\w ]+?(?:,| or ))"
    choice, plain = re.escape(text), re.sub("""["'`]""", "", prose)
    is_example = _has(" ".join(_EXAMPLE.findall(plain)), text)
    return not is_example and bool(re.search(rf"(?i){before}{choice}\b|\b{choice}{after}", plain))


def _numbers_in(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in _NUMBER.findall(text)]


def _numbers_said(text: str) -> Iterator[float]:
    yield from _numbers_in(text)
    yield from (n for n, month in enumerate(_MONTHS.split(), 1) if re.search(rf"\b{month}\b", text))
    for first, step, words in _SPELT:
        yield from (first + step * n for n, word in enumerate(words.split()) if _has(text, word))


def _words(text: str) -> set[str]:
    return {word for word in words_of(text) if len(word) > 1 and not word.isdigit()}


def _quotes(text: str, told: str) -> bool:
    """Whether the two have several words in a row in common."""
    words = text.split()
    runs = (words[at : at + _PASSAGE] for at in range(len(words) - _PASSAGE + 1))
    return any(_has(told, " ".join(run).strip(".,!?")) for run in runs)


def _has(text: str, part: str) -> bool:
    """Whether the part is in the text as whole words, whatever its case and spacing."""
    words = r"[\s_]+".join(map(re.escape, part.replace("_", " ").split()))
    return bool(words and re.search(rf"(?i)(?<![a-z\d]){words}(?![a-z\d])", text))
