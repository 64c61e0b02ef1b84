"""How far a look sees in code, and that the run then does as was shown."""

import ast
import itertools
import os

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from plan_and_execute import Executor, Limits, PlanAndExecuteAgent, ProgramPlanner
from plan_and_execute.testing import ScriptedModel
from tests.approval.office import NAMES, Office, letters, listed
from tests.programs import running
from tests.programs.generated import Writer
from tests.programs.running import World, code_plan, in_cpython
from tests.programs.test_meaning import IDIOMS
from tests.support.builders import Spy, agent_with, calls_to

examples = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("TEST_PROGRAM_EXAMPLES", "25")),
    suppress_health_check=list(HealthCheck),
)


class Shop:
    def __init__(self, **options):
        self.pay = Spy("pay", lambda x: {"id": x, "fee": 1.5, "tags": ["a"]})
        self.log = Spy("log")
        self.paid = Spy("paid", lambda x: len(self.pay.calls), read_only=True)
        replies = itertools.count()
        self.model = ScriptedModel(lambda _: f"reply {next(replies)}", summarizer="Summary.")
        self._options = options

    def agent(self, **options):
        tools = [self.pay.tool, self.log.tool, self.paid.tool]
        return agent_with(tools, self.model, confirm=["pay"], **self._options, **options)


def shown(result):
    return [each.args["x"] for each in result.pause.calls]


def lines(text):
    return [line.replace(" ⏎ ", "\n") for line in text.strip().splitlines()]


COLLECTING = """
rs = [] ⏎ for n in [1, 2, 3]: ⏎   rs.append(pay(n))
d = {} ⏎ for n in [1, 2, 3]: ⏎   d[n] = pay(n).id ⏎   print(d, d[n])
d = {} ⏎ for n in [1, 2, 3]: ⏎   if n not in d: ⏎     d[n] = pay(n)
t = 0 ⏎ for n in [1, 2, 3]: ⏎   t += pay(n)['fee'] * 2
t = {'sum': 0} ⏎ for n in [1, 2, 3]: ⏎   t['sum'] -= round(pay(n).get('fee'))
xs = [] ⏎ for n in [1, 2, 3]: ⏎   xs += [f'{(r := pay(n)).fee:.2f}'.upper()[:3], -r.fee, r is None]
xs = [] ⏎ for n in [1, 2, 3]: ⏎   xs.extend(pay(n).tags)
xs = [] ⏎ while len(xs) < 3: ⏎   xs.append(pay(len(xs) + 1))
t = sum(pay(n).fee for n in [1, 2]) ⏎ pay(3)
text = ', '.join(str(pay(n).id) for n in [1, 2, 3])
rs = {n: pay(n) for n in [1, 2]} ⏎ for n, r in rs.items(): ⏎   if n == 2: ⏎     pay(n + 1)
d = {pay(n).id: n + 1 for n in [1, 2]} ⏎ pay(sum(d.values()) - 2)
d = dict((int(pay(n).id), n) for n in [1, 2]) ⏎ pay(sum(d.values()))
def one(n): ⏎   return pay(n).id ⏎ rs = list(map(one, [1, 2, 3]))
f = pay ⏎ f(1) ⏎ f(2) ⏎ g = f ⏎ g(3)
g = (pay(n) for n in [1, 2, 3]) ⏎ next(g) ⏎ list(g)
rs = [pay(n) for n in [1, 2, 3]] ⏎ if all(rs): ⏎   log(rs) ⏎ answer(ask('Sum up', rs))
for n in [1, 2, 3, 4]: ⏎   log(n) ⏎   r = pay(n) ⏎   if n == 3: ⏎     answer(r)
import time ⏎ for n in [1, 2, 3]: ⏎   pay(n) ⏎   time.sleep(0.001)
ok = [] ⏎ for n in [1, 2, 3]: ⏎   if pay(n).fee > 1: ⏎     ok.append(n)
rs = [pay(1), pay(2)] ⏎ ok = [r for r in rs if r.fee] ⏎ rs.sort(key=lambda r: r.fee) ⏎ pay(3)
"""
DECIDING = """
pay(r)
pay({'of': [r.id]})
pay(f'for {r}')
pay(len(r.tags))
pay(len({r.id, 2}))
pay(str(r).upper())
log(r) ⏎ pay(3)
paid(r.id) ⏎ pay(3)
pay(ask('Word it', r))
if r: ⏎   pay(3)
if r is not None: ⏎   pay(3)
if [r] != [None]: ⏎   pay(3)
if None not in [r]: ⏎   pay(3)
if 0 < r.fee < 9: ⏎   pay(3)
if isinstance(r, dict): ⏎   pay(3)
if any(x for x in [r]): ⏎   pay(3)
if sum([r.fee]) > 1: ⏎   pay(3)
if {2: 1}.get(r.id): ⏎   pay(3)
r and pay(3)
pay(3 if r else 4)
assert r ⏎ pay(3)
n = 4 ⏎ if r: ⏎   n = 3 ⏎ pay(n)
xs = ys = [] ⏎ if r: ⏎   xs.append(1) ⏎ pay(len(ys))
xs = [] ⏎ xs.extend(r.tags) ⏎ pay(len(xs))
if not r: ⏎   raise ValueError ⏎ pay(3)
if not r: ⏎   answer('no') ⏎ pay(3)
if r: ⏎   log(1) ⏎ pay(3)
pay(list(map(str.upper, [str(r)])))
pay('%.3s' % (r,))
for tag in r.tags: ⏎   pay(3)
[pay(3) for x in [r] if x]
[pay(3) for x in filter(None, [r])]
[pay(x) for x in sorted([3, 4], key=lambda x: x * r.fee)]
xs = [(r.id, 3), (1, 4)] ⏎ xs.sort() ⏎ pay(xs[0][1])
a, = r.tags ⏎ pay(3)
match r: ⏎   case {'id': _}: ⏎     pay(3)
import time ⏎ time.sleep(0.001) ⏎ pay(time.time() > 0)
ask('Pay', tools=[pay]) ⏎ pay(3)
"""


def approve_all(agent, result):
    pauses = 0
    while result.pause is not None:
        result, pauses = agent.resume(result.run_id, [True] * len(result.pause.calls)), pauses + 1
    return result, pauses


@pytest.mark.parametrize("code", lines(COLLECTING))
def test_collecting_a_result_does_not_stop_the_look(code):
    agent = (shop := Shop()).agent()
    paused = agent.run("Pay.", plan=code_plan(code))
    assert (shown(paused), paused.pause.more_may_follow) == ([1, 2, 3], False)
    assert (shop.pay.calls, len(shop.log.calls) <= 1) == ([], True)
    result, pauses = approve_all(agent, paused)
    assert (result.error, pauses, shop.pay.calls) == (None, 1, [1, 2, 3])


@pytest.mark.parametrize("code", lines(DECIDING))
def test_it_stops_where_a_result_reaches_an_argument_or_a_condition(code):
    agent = (shop := Shop()).agent()
    paused = agent.run("Pay.", plan=code_plan(f"pay(1)\nr = pay(2)\n{code}"))
    assert (shown(paused), paused.pause.more_may_follow) == ([1, 2], True)
    assert (shop.paid.calls, shop.model.calls) == ([], [])
    result, pauses = approve_all(agent, paused)
    assert (result.error, pauses) == (None, 2)


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("n = 0\nwhile paid() < 3:\n    pay(n := n + 1)", [1]),
        ("for n in [1, 2]:\n    try:\n        pay(n)\n    except OSError:\n        pay(0)", [1, 2]),
        ("pay(1)\npay(2)\n1 / 0\npay(3)", [1, 2]),
        ("pay(1)\npay(2)\nreplan()", [1, 2]),
        ("for n in range(1, 10**9):\n    pay(n)", [1, 2, 3, 4, 5]),
        ("pay(1)\nwhile True:\n    pass\npay(2)", [1]),
    ],
)
def test_a_list_that_may_not_be_whole_says_so(code, wanted):
    agent = Shop(limits=Limits(max_items=5, code_timeout=0.5)).agent()
    paused = agent.run("Pay.", plan=code_plan(code))
    assert (shown(paused), paused.pause.more_may_follow) == (wanted, True)


@pytest.mark.parametrize("for_each", [None, [1, 2]])
def test_replies_clock_readings_and_random_numbers_are_kept(place, for_each):
    code = (
        "import random, time\nfor n in range(2):\n"
        "    pay([ask('Word it', n), ask('Word it'), time.time(), random.random()])"
    )
    paused = place.run((shop := Shop()).agent, plan=code_plan(code, for_each=for_each))
    result = place.resume([True] * len(paused.pause.calls))
    assert (result.status, shop.pay.calls) == ("completed", shown(paused))
    assert len(shop.pay.calls) == (4 if for_each else 2)
    assert len(calls_to(shop.model, "executor")) == 2 * len(shop.pay.calls)
    assert result.usage.model_calls == len(shop.model.calls)


def test_reads_after_an_effect_are_made_again_in_their_place(place):
    code = "for n in [1, 2, 3]:\n    pay([n, paid() > 1])"
    paused = place.run((shop := Shop(limits=Limits(max_items=3))).agent, plan=code_plan(code))
    assert shown(paused) == [[1, False], [2, False], [3, False]]
    assert shown(place.resume([True] * 3)) == [[3, True]]
    result = place.resume(True)
    assert shop.pay.calls == [[1, False], [2, False], [3, True]]
    assert [each.tool for each in result.calls] == ["paid", "pay"] * 3


def test_a_failed_read_is_caught_by_its_class_in_the_look_and_after_it(place):
    shop = Shop()
    shop.paid = Spy("paid", KeyError("gone"), read_only=True)
    code = "for n in [1, 2]:\n    try:\n        paid()\n    except KeyError:\n        pay(n)"
    assert shown(place.run(shop.agent, plan=code_plan(code))) == [1, 2]
    assert (place.resume([True, True]).error, shop.pay.calls) == (None, [1, 2])


def test_one_slot_is_enough_for_an_ask_to_look_ahead():
    agent = Office(confirm=True, limits=Limits(max_concurrency=1)).agent()
    assert listed(agent.run("Send.", plan=letters("ask"))) == NAMES


class Unchanging(World):
    """Nothing here has an effect, so a look can work out any program to its end."""

    def tools(self):
        get, rows, _ = super().tools()

        def send(n: int) -> int:
            if n == 9:
                raise KeyError("bounced")
            return n % 3

        return [get, rows, send]


def assert_foreseen_as_in_cpython(program, monkeypatch):
    monkeypatch.setattr(running, "World", Unchanging)
    wanted = in_cpython(program)
    *start, last = ast.parse(program).body
    code = "\n".join(["pay(0)", *map(ast.unparse, start), f"pay({ast.unparse(last)})"])
    tools = [*Unchanging().tools(), Spy("pay").tool]
    agent = agent_with(tools, read_only=["get", "rows", "send"], confirm=True)
    assert shown(agent.run("Go.", plan=code_plan(code))) == [0] + [wanted.value] * (
        not wanted.error
    )


@pytest.mark.parametrize("program", lines(IDIOMS))
def test_idioms_mean_the_same_in_a_look(program, monkeypatch):
    assert_foreseen_as_in_cpython(program, monkeypatch)


@examples
@given(random=st.randoms(use_true_random=False))
def test_generated_programs_mean_the_same_in_a_look(random, monkeypatch):
    assert_foreseen_as_in_cpython(Writer(random).program(), monkeypatch)


@examples
@given(st.randoms(use_true_random=False))
def test_generated_programs_make_cpythons_effects_and_only_those_shown(random):
    program, world, approved = Writer(random).program(), World(), []

    def approve(pause):
        approved.extend(each.args["n"] for each in pause.calls)
        return [True] * len(pause.calls)

    model = ScriptedModel(planner=program, summarizer="Summary.")
    executor = Executor(model, world.tools(), read_only=["get", "rows"])
    options = {"replan": "never", "confirm": True, "on_pause": approve}
    PlanAndExecuteAgent(ProgramPlanner(model), executor, **options).run("Run it.")
    assert world.effects == in_cpython(program).world.effects
    assert all(world.effects.count(n) <= approved.count(n) for n in world.effects)


@examples
@given(st.randoms(use_true_random=False), st.integers(0, 3), st.booleans())
def test_generated_programs_make_cpythons_effects_across_a_retry(random, position, confirm):
    program, world, tries = Writer(random).program(), World(), itertools.count()
    *reads, real_send = world.tools()
    wanted = in_cpython(program).world.effects

    def send(n: int) -> int:
        if next(tries) == position % max(len(wanted), 1):
            raise PermissionError("outage")
        return real_send(n)

    model = ScriptedModel(planner=program, summarizer="Summary.")
    executor = Executor(model, [*reads, send], read_only=["get", "rows"])
    options = {"confirm": confirm, "on_pause": lambda pause: [True] * len(pause.calls)}
    agent = PlanAndExecuteAgent(ProgramPlanner(model), executor, replan="never", **options)
    failed = agent.run("Run it.")
    # Code that caught the error, or acted on its way out, has rightly gone another way.
    assume("outage" in (failed.error or "") and "outage" in (failed.calls[-1].error or ""))
    assume(world.effects == wanted[: position % len(wanted)])
    agent.retry(failed.run_id)
    assert world.effects == wanted
