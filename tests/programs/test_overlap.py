"""Reads in a plain loop overlap. In any other loop they wait their turn."""

import threading
import time

import pytest

from plan_and_execute.testing import ScriptedModel
from tests.programs.running import run_code, value_of
from tests.support.builders import Spy, meeting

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
"""  # noqa: E501
IN_TURN = """
for i in range(4): ⏎   if get(i) == 2: ⏎     break
any(get(i) == 2 for i in range(4))
n = 0 ⏎ for i in range(3): ⏎   n = get(n) + 1
for i in range(3): ⏎   send(get(i))
xs = ys = [] ⏎ for i in range(3): ⏎   xs.append(get(len(ys)))
stop = False ⏎ for i in range(9): ⏎   if not stop: ⏎     stop = get(i) == 2
n = 0 ⏎ while n < 3: ⏎   n = get(n) + 1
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
def test_no_read_is_made_ahead(eager_scouts, program):
    get = Spy("get", gauge := Gauge(), read_only=True)
    value_of(program, [get.tool, Spy("send").tool])
    assert (get.calls, gauge.most) == ([0, 1, 2], 1)


def test_max_concurrency_bounds_them(eager_scouts):
    meet, gauge = meeting(3), Gauge()
    get = Spy("get", lambda x: gauge(meet(x)), read_only=True)
    assert value_of("[get(i) for i in range(9)]", [get.tool], max_concurrency=3) == [*range(9)]
    assert gauge.most <= 3


def test_asks_overlap_unless_their_tools_have_effects(eager_scouts):
    meet, gauge = meeting(3), Gauge()
    model = ScriptedModel(lambda asked: meet(asked.step[-1]))
    assert value_of("[ask('Say', c) for c in 'abc']", model=model) == ["a", "b", "c"]
    model = ScriptedModel(lambda asked: gauge(asked.step))
    value_of("[ask(c, tools=[send]) for c in 'abc']", [Spy("send").tool], model=model)
    assert gauge.most == 1


def test_reads_made_ahead_keep_within_max_items(eager_scouts):
    get = Spy("get", Gauge(), read_only=True)
    result = run_code("[get(i) for i in range(50)]", [get.tool], max_items=5)
    assert ("max_items=5" in result.error, sorted(get.calls)) == (True, [0, 1, 2, 3, 4])
