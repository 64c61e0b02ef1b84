"""Reads that code is sure to make overlap. Any other waits its turn."""

import threading
import time
from collections import Counter

import pytest

from plan_and_execute._code.dry_run import ReadAhead
from plan_and_execute.testing import ScriptedModel
from tests.programs.running import in_a_plan, in_cpython, run_code, value_of
from tests.programs.test_in_each_place import programmed
from tests.support.builders import Spy, calls_to, meeting

TOGETHER = """
[get(i) for i in range(4)]
{i: get(i) for i in range(4)}
sum(get(i) for i in range(4))
sorted(range(4), key=get)
list(map(get, range(4)))
', '.join(str(get(i)) for i in range(4))
[get(i + j) for i in [0, 2] for j in [0, 1]]
[get(get(i)) for i in range(4) if get(i) >= 0]
total = 0 ⏎ for i in range(4): ⏎   total += get(i) ⏎ total
seen = [] ⏎ for n, i in enumerate(range(4)): ⏎   if get(i) > 1: ⏎     seen.append(n) ⏎ seen
def f(i): ⏎   try: ⏎     return get(i) ⏎   except ValueError: ⏎     return 0 ⏎ [f(i) for i in range(4)]
rows = [{'n': i} for i in range(4)] ⏎ for row in rows: ⏎   row['got'] = get(row.n) ⏎ rows
a = [get(i) for i in range(4)] ⏎ send(1) ⏎ [get(i) for i in range(4)]
xs = ys = [] ⏎ for i in range(4): ⏎   xs.append(get(len(ys)))
xs = [] ⏎ for i in range(4): ⏎   if get(i) < 2: ⏎     continue ⏎   xs.append(i)
n, xs = 0, [] ⏎ while n < 4: ⏎   n += 1 ⏎   if get(n) < 2: ⏎     continue ⏎   xs.append(n)
def f(i): ⏎   if get(i) > 1: ⏎     return 'many' ⏎   return 'few' ⏎ [f(i) for i in range(4)]
def job(ids): ⏎   if not ids: ⏎     return [] ⏎   out = [] ⏎   for i in ids: ⏎     if get(i) > 1: ⏎       out.append(i) ⏎   return out ⏎ job(range(4))
def label(i): ⏎   parts = [] ⏎   parts.append(i) ⏎   return parts ⏎ [label(i) for i in range(4) if get(i)]
[get(0), get(1), get(2), get(3)]
[y for i in range(4) if (y := get(i)) > 0 and y < 3]
sum(1 for i in range(4) if 0 < get(i) < 3)
[j for i in range(4) for j in range(get(i))]
['a' if get(i) else get(i) or 'b' for i in range(1, 5)]
list(filter(get, range(4)))
max(range(4), key=lambda i: -get(i))
xs = [0, 1, 2, 3] ⏎ xs.sort(key=get)
groups = {} ⏎ for i in range(4): ⏎   groups.setdefault(get(i), []).append(i)
for i in range(4): ⏎   whole, rest = divmod(get(i), 2)
import datetime ⏎ [get(i) < datetime.date.today().year for i in range(4)]
for i in range(4): ⏎   get(i)
def guard(i): ⏎   return get(i) ⏎ for i in range(4): ⏎   guard(i)
def job(): ⏎   print([get(i) for i in range(4)]) ⏎ job()
def show(i): ⏎   print(i) ⏎ for i in range(4): ⏎   show(get(i))
"""  # noqa: E501
IN_TURN = """
for i in range(4): ⏎   if get(i) == 2: ⏎     break
any(get(i) == 2 for i in range(4))
n = 0 ⏎ for i in range(3): ⏎   n = get(n) + 1
for i in range(3): ⏎   send(get(i))
stop = False ⏎ for i in range(9): ⏎   if not stop: ⏎     stop = get(i) == 2
n = 0 ⏎ while n < 3: ⏎   n = get(n) + 1
for i in range(3): ⏎   if get(i) > 5: ⏎     raise ValueError
for i in range(3): ⏎   if get(i) == 1: ⏎     send(i)
n = 0 ⏎ try: ⏎   while True: ⏎     x = 1 / (get(n) - 2) ⏎     n += 1 ⏎ except ZeroDivisionError: ⏎   pass
"""  # noqa: E501
# `get(1)` gives 7 and `get(2)` gives 3. A dry run that lost track of either would read amiss.
ENTANGLED = """
xs = ys = [] ⏎ if get(1): ⏎   xs.append(1) ⏎ r = get(len(ys))
xs, ys = [], [] ⏎ (xs if get(1) else ys).append(1) ⏎ r = get(len(xs))
xs = [] ⏎ if get(1): ⏎   ys = xs ⏎ ys += [1] ⏎ r = get(len(xs))
xs = [] ⏎ if get(1): ⏎   ys = xs ⏎   ys.append(1) ⏎ r = get(len(xs))
xs = ys = [] ⏎ xs += rows(3) ⏎ r = get(len(ys))
xs = [] ⏎ xs.extend(rows(3)) ⏎ r = get(len(xs))
d = {7: []} ⏎ inner = d[7] ⏎ d[get(1)].append(1) ⏎ r = get(len(inner))
d = {7: 0} ⏎ d[get(1)] = 5 ⏎ r = get(d[7])
d = {7: 0} ⏎ del d[get(1)] ⏎ r = get(len(d))
d = {7: 0} ⏎ d.pop(7, get(1)) ⏎ r = get(len(d))
r = get({(7, 0): 5}.get((get(1), 0), 4))
r = get({get(1): 5}.get(7, 4))
r = [get(5) for _ in {get(1), 7}]
r = [get(v) for v in dict([(get(1), 4), (7, 5)]).values()]
xs = [1, 2, 4] ⏎ for n, x in enumerate(xs): ⏎   if get(x) == 7: ⏎     xs.pop()
g = iter([4, 5]) ⏎ if get(1): ⏎   next(g) ⏎ r = get(next(g))
xs = [] ⏎ def note(): ⏎   xs.append(1) ⏎ if get(1): ⏎   note() ⏎ r = get(len(xs))
xs = [] ⏎ fs = [lambda: xs.append(1)] ⏎ if get(1): ⏎   fs[0]() ⏎ r = get(len(xs))
xs = [] ⏎ list(map(lambda x: xs.append(x), rows(3))) ⏎ r = get(len(xs))
xs = [] ⏎ [xs.append(1) for i in [1] if get(i)] ⏎ r = get(len(xs))
r = get(len([i for i in [1, 2] if get(i) > 5]))
r = [get(n) for n in map(len, [rows(3)])]
size = len ⏎ r = get(size(rows(3)))
r = get(len('%.2s' % (rows(3),)))
r = [get(len(rest)) for first, *rest in [rows(3)]]
r = [get(len(column)) for column in zip(*[rows(3)])]
import itertools ⏎ r = [get(k) for k in itertools.compress([4, 5], [get(0), get(1)])]
r = get(max([1, 2], key=lambda i: get(i)))
r = max((get(i) for i in [1, 2]), key=send)
try: ⏎   n = 1 // (get(1) - 7) ⏎   n = 4 ⏎ except ZeroDivisionError: ⏎   n = 5 ⏎ r = get(n)
n = 4 ⏎ try: ⏎   if get(1): ⏎     n = send(1) ⏎ finally: ⏎   r = get(n)
from collections import defaultdict ⏎ d = defaultdict(int) ⏎ d[get(1)] ⏎ r = get(len(d))
import random ⏎ random.seed(1) ⏎ if get(1): ⏎   random.random() ⏎ r = get(random.randint(0, 12))
"""


def programs(text):
    return [line.replace(" ⏎ ", "\n") for line in text.strip().split("\n")]


class Gauge:
    """Notes the most callers that were inside it at once."""

    def __init__(self):
        self.most, self._inside, self._lock = 0, 0, threading.Lock()

    def __call__(self, x):
        with self._lock:
            self._inside += 1
            self.most = max(self.most, self._inside)
        time.sleep(0.03)
        with self._lock:
            self._inside -= 1
        return x


@pytest.mark.parametrize("program", programs(TOGETHER))
def test_four_reads_meet(program):
    value_of(program, [Spy("get", meeting(4), read_only=True).tool, Spy("send").tool])


@pytest.mark.parametrize("program", programs(IN_TURN))
def test_no_read_is_made_ahead(eager_dry_runs, program):
    get = Spy("get", gauge := Gauge(), read_only=True)
    value_of(program, [get.tool, Spy("send").tool])
    assert (get.calls, gauge.most) == ([0, 1, 2], 1)


@pytest.mark.parametrize("lines", programs(ENTANGLED))
def test_a_dry_run_makes_only_the_reads_that_cpython_makes(eager_dry_runs, lines):
    program = "r = 0\nif True:\n  " + lines.replace("\n", "\n  ") + "\nr"
    wanted, ran = in_cpython(program), in_a_plan(program, delay=0.001)
    assert (ran.value, ran.error, wanted.error) == (wanted.value, None, None)
    assert Counter(ran.world.reads) == Counter(wanted.world.reads)


@pytest.mark.parametrize(
    "program",
    [
        "check(1)\nx = read(1)",
        "check(1)\ncheck(2)\nx = read(1)\ny = read(2)",
        "[check(n) for n in [1, 2]]\nread(1)",
        "check(1)\nx = ask('Say')",
        "for n in [1, 2]:\n    check(n)\n    x = read(n)",
        "def guard(n):\n    return check(n)\nfor n in [1, 2]:\n    guard(n)\n    x = read(n)",
        "def guard(n):\n    x = check(n)\nfor n in [1, 2]:\n    guard(n)\n    x = read(n)",
        "guard = lambda: check(1)\nfor n in [1]:\n    if ok():\n        guard()\n    x = read(n)",
        "guard = check\nfor n in [1, 2]:\n    guard(n)\n    x = read(n)",
        "def job():\n    check(1)\n    return [read(n) for n in [1, 2]]\njob()",
        "def guard():\n    if ok():\n        check(1)\ndef job():\n    guard()\n    read(1)\njob()",
    ],
)
def test_nothing_starts_before_a_check_has_passed(eager_dry_runs, program):
    def refuse(x):
        time.sleep(0.05)
        raise PermissionError("no")

    check, read = Spy("check", refuse, read_only=True), Spy("read", read_only=True)
    ok = Spy("ok", lambda x: time.sleep(0.01) or True, read_only=True)
    build = programmed(program, tools=[check, read, ok], replan="never")
    assert "PermissionError" in build().run("Go.").error
    assert (read.calls, calls_to(build.model, "executor")) == ([], [])


def test_checks_by_one_tool_overlap_and_so_do_the_reads_after_them():
    check, read = (Spy(name, meeting(2), read_only=True) for name in ("check", "read"))
    build = programmed("check(1)\ncheck(2)\nx = read(1)\ny = read(2)", tools=[check, read])
    assert build().run("Go.").status == "completed"


def test_a_read_after_a_failure_changes_no_variable():
    get = Spy("get", lambda x: x, read_only=True)
    first = "x = get(1)\ny = broken()\nx = get(3)\nanswer(x)"
    agent = programmed(first, "answer(x + 0)", tools=[get], replan="never")()
    assert agent.run("What is x?", after=agent.run("Go.")).final_answer == "1"


def test_paging_makes_few_dry_runs(monkeypatch):
    runs, real = [], ReadAhead.run
    monkeypatch.setattr(ReadAhead, "run", lambda *args: runs.append(real(*args)))
    page = Spy("page", lambda x: time.sleep(0.005) or x + 1, read_only=True)
    assert value_of("n = 0\nwhile n < 100:\n    n = page(n)\nn", [page.tool]) == 100
    assert len(runs) <= 20  # each is followed by twice as long a rest


def test_max_concurrency_bounds_them(eager_dry_runs):
    meet, gauge = meeting(3), Gauge()
    get = Spy("get", lambda x: gauge(meet(x)), read_only=True)
    assert value_of("[get(i) for i in range(9)]", [get.tool], max_concurrency=3) == [*range(9)]
    assert gauge.most <= 3


def test_asks_overlap_unless_their_tools_have_effects(eager_dry_runs):
    meet, gauge = meeting(3), Gauge()
    model = ScriptedModel(lambda asked: meet(asked.step[-1]))
    assert value_of("[ask('Say', c) for c in 'abc']", model=model) == ["a", "b", "c"]
    model = ScriptedModel(lambda asked: gauge(asked.step))
    value_of("[ask(c, tools=[send]) for c in 'abc']", [Spy("send").tool], model=model)
    assert gauge.most == 1


def test_reads_made_ahead_keep_within_max_items(eager_dry_runs):
    get = Spy("get", Gauge(), read_only=True)
    result = run_code("[get(i) for i in range(50)]", [get.tool], max_items=5)
    assert ("max_items=5" in result.error, sorted(get.calls)) == (True, [0, 1, 2, 3, 4])
