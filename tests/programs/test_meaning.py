"""Code means what CPython means, whole or cut into steps."""

import ast
import os
from collections import Counter
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from plan_and_execute import Step
from plan_and_execute._code.statements import Rewriting, ready_to_run
from plan_and_execute._code.support import prelude
from plan_and_execute._plan.python.scope import Scope
from plan_and_execute._plan.python.syntax import OURS, bindings
from tests.programs.generated import Writer
from tests.programs.running import in_a_plan, in_cpython, value_of


def assert_same(program, delay=0):
    wanted = in_cpython(program)
    for is_cut in (False, True):
        ran = in_a_plan(program, is_cut=is_cut, delay=delay)
        assert (ran.value, ran.world.effects) == (wanted.value, wanted.world.effects), ran.error
        assert wanted.error in ran.error if wanted.error else ran.error is None
        made, due = Counter(ran.world.reads), Counter(wanted.world.reads)
        assert due <= made
        may_have_failed = wanted.error or "except" in program
        assert made == due or may_have_failed, "only an error excuses another read"
    return wanted


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("TEST_PROGRAM_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=False))
def test_generated_programs(eager_dry_runs, random):
    assert_same(Writer(random).program(), delay=0.001)


IDIOMS = r"""
d = {'a': 1, 'b': 3}; [max(d, key=d.get), sorted(['b', 'A'], key=str.lower), list(map(str.upper, d))]
g = (send(i) for i in [1, 2, 3]); [next(g), get(1), next(g), list(g), list(g), next(g, 'end')]
[any(send(i) for i in [1, 2, 3]), all(send(i) for i in [4, 5, 6]), 2 in (send(i) for i in [7, 8])]
[sorted([1, 2, 3], key=get), max([1, 2, 3], key=lambda i: get(i)), list(map(get, [1, 2]))]
xs = [3, 1, 2]; ys = xs; xs.sort(key=get, reverse=True); ys
d = {'a': 1, 'b': 2}; xs = list(range(9)); del d['a'], xs[0], xs[::2]; x = 1; del x; [d, xs]
x = 1 ⏎ del x ⏎ try: ⏎   x ⏎ except NameError: ⏎   x = 2 ⏎ x
from datetime import date, timedelta ⏎ d = date.fromisoformat('2026-12-31') + timedelta(days=2) * 1.5 ⏎ [d, d.isoformat(), d.strftime('%A %d %b'), tuple(d.isocalendar()), (d - date(2026, 1, 1)).days, d.year]
import datetime ⏎ list(map(datetime.date.fromisoformat, ['2026-01-02'])) + [datetime.datetime.strptime('2026-03', '%Y-%m').date()]
import re ⏎ [re.sub(r'\d+', lambda m: str(get(int(m.group()))), 'a1 b22'), re.findall(r'\w+', 'a b'), re.compile('a', re.I).sub('x', 'Aa', 1), re.search(r'(?P<n>\d)', 'x7')['n']]
import statistics ⏎ [statistics.mean(get(i) for i in range(4)), statistics.median([3, 1, 2]), round(statistics.stdev([1, 2, 4]), 6)]
from collections import Counter, defaultdict, deque, namedtuple ⏎ c = Counter(get(i) for i in [1, 1, 2]); d = defaultdict(list); d[1].append(2); p = namedtuple('P', 'x y')(1, 2) ⏎ [c, c.most_common(1), c[99], d, list(deque([1, 2], maxlen=1)), p, p.x]
import itertools, functools ⏎ [list(itertools.islice((send(i) for i in itertools.count()), 1, 4, 2)), functools.reduce(lambda a, b: a + get(b), [1, 2], 0), [(k, list(g)) for k, g in itertools.groupby([1, 1, 2])]]
import json, math ⏎ [json.loads(json.dumps({'a': [1.5, None]}, indent=2)), math.ceil(2.1), math.fsum(get(i) for i in [1, 2])]
from decimal import Decimal, ROUND_HALF_UP ⏎ Decimal('1.005').quantize(Decimal('0.01'), ROUND_HALF_UP)
n, w = 1234.5, 9 ⏎ [f'{n:,.2f}|{n!r:>{w}}|{"é"!a}|{n=}|{{x}}', f'${n}', '${1}', '%5.1f' % n, '{0:>3}'.format(1)]
z = zip([1, 2], 'ab'); e = enumerate('ab', 1); r = reversed([1, 2]) ⏎ [next(z), list(z), list(z), dict(e), next(r)]
a, *b = (get(i) for i in range(3)); [a, b, {*b}, (a,), frozenset(b), {(1, 2): 3}, b'x', 10**30]
[y for i in range(4) if (y := get(i)) > 2] + [y]
sum(v for i in range(4) if (v := get(i)) > 2)
[k() for k in [lambda: get(i) for i in range(3)]]
list(get(i) for i in [k() for k in [lambda: i for i in [1, 2]]])
i = 5 ⏎ list(get(i) for i in map(lambda n: n + i, [1, 2]))
list([k() for k in [lambda: i for i in [1, 2]]] + [i] for i in [3, 4])
list = [1]; sum = 2; len = 3; id = type = 4; [get(i) + sum for i in list]
def f(x: int, *more, k: str = 'a') -> list: ⏎   return [x, more, k] ⏎ n: int = 1 ⏎ f(n, *(get(i) for i in [2]), k='b')
r = [] ⏎ for i in [1, 13, 2]: ⏎   try: ⏎     r.append(get(i)) ⏎   except ValueError as e: ⏎     r.append(str(e)) ⏎ else: ⏎   r.append(i) ⏎ r
try: ⏎   send(9) ⏎ except ValueError: ⏎   r = 0 ⏎ except LookupError as e: ⏎   r = [str(e), type(e).__name__] ⏎ finally: ⏎   send(1) ⏎ r
try: ⏎   raise ValueError(7) ⏎ except Exception as e: ⏎   r = str(e) ⏎ r
match {'k': [1, 2]}: ⏎   case {'k': [first, *_]} if get(first): ⏎     r = first ⏎ r
xs = [1] ⏎ for i, x in enumerate(xs): ⏎   if i < 3: ⏎     xs.append(get(x)) ⏎ xs
xs = [] ⏎ xs.extend(get(i) + len(xs) for i in range(3)) ⏎ xs.extend(get(i) for i in range(3)) ⏎ xs
rs = [{'id': 1}, {'id': 2}] ⏎ [sum(r['id'] for r in rs), [get(r['id']) for r in rs], max(rs, key=lambda r: get(r['id']))]
import re ⏎ [re.findall(r'\w+$', 'a\nb\n'), re.findall(r'\w$', 'a\nb\n', re.M), re.sub(r'\$[$\]]$', '', '$$\n'), bool(re.compile('^a$').match('a\n'))]
from datetime import datetime ⏎ try: ⏎   d = datetime.strptime('1/2/26', '%d/%m/%Y') ⏎ except ValueError: ⏎   d = datetime.strptime('1/2/26', '%d/%m/%y') ⏎ d
import heapq ⏎ h = [] ⏎ for i in range(4): ⏎   heapq.heappush(h, get(i)) ⏎   get(h[0] + len(h)) ⏎ h
import csv, io ⏎ out = io.StringIO(); w = csv.writer(out) ⏎ for i in range(3): ⏎   w.writerow([get(i)]); out.write(str(get(i + 3))); n = get(len(out.getvalue()) % 7) ⏎ n
xs = [] ⏎ for i in range(3): ⏎   list.append(xs, get(i)); n = get(len(xs) + 5) ⏎ n
import calendar, re ⏎ [get(len(re.sub('1', '', calendar.month_name[get(i) + 1]))) for i in range(3)]
if __name__ != '': ⏎   r = send(1) ⏎ r
[min([], default=1), max(1, 2, 3), max('ab'), sum([[1], [2]], []), ', '.join(str(get(i)) for i in [1, 2])]
"""  # noqa: E501


@pytest.mark.parametrize("program", IDIOMS.strip().split("\n"))
def test_everyday_idioms(eager_dry_runs, program):
    assert assert_same(program.replace(" ⏎ ", "\n"), delay=0.001).error is None


@pytest.mark.parametrize(
    "program",
    [
        "sum(str(send(i)) for i in [1, 2])",
        "[next(iter([])) for i in range(2) if get(i) >= 0]",
        "list(next(iter([])) for i in range(2))",
        "list(zip([1], [1, 2], strict=True))",
        "x = 1\ndel x\nx += 1\nx",
        "max(get(i) for i in [])",
        "n = get(13)\nsend(1)",
        "n = 1 // 0 + send(1)\nn",
    ],
)
def test_a_program_fails_where_cpython_does(program):
    assert assert_same(program).error is not None


def test_no_parameter_of_ours_hides_a_name_of_the_prelude():
    source = "f = lambda x: x.get\nsum(get(r[k]) for r in rs)"
    scope = Scope([Step(id=1, code=source)], [])
    rewritten = [each.source for each in ready_to_run(Rewriting.of(source, scope)).statements]
    taken = {name for name, _ in bindings(ast.parse(prelude())) if name.startswith(OURS)}
    for tree in map(ast.parse, [prelude(), *rewritten]):
        parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        assert not taken & {OURS + name.removeprefix(OURS) for name in parameters}


def test_a_replacement_is_read_as_cpython_reads_it():
    pieces = r"\1 \2 \3 \g<0> \g<1> \g<01> \g<low> \g<no> \g<> \g \n \t \\ \0 \07 \101 \400 \d \-"
    pieces = [*pieces.split(), "\\", "_", "px", "年", "1", "$1", "${low}", "$"]
    choose = Random(0).choices
    templates = [*pieces, *("".join(choose(pieces, k=3)) for _ in range(300))]
    program = f"""import re
def replaced(template):
    try:
        return re.sub(r"(?P<low>[a-z])([A-Z])?", template, "idOf 7")
    except (re.error, IndexError):
        return None
[replaced(template) for template in {templates!r}]"""
    assert assert_same(program).value[templates.index(r"\1")] == "idf 7"
    assert value_of(r"""import re; re.sub("([a-z])([A-Z])", r"\1_\2", "orderId")""") == "order_Id"
