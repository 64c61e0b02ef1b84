"""A result that reads as an error goes to a model, or to a person, before anything rests on it."""

import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.tools import ToolException

from plan_and_execute import (
    Done,
    Executor,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    Planner,
    Step,
    create_plan_and_execute_agent,
    parse_plan,
)
from plan_and_execute._engine.surprises import says_go_on
from plan_and_execute.events import StepFinished
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import adapt, ask_user
from tests.gate.builders import ask, do, plan, raising, tool

EACH = {"id": 1, "tool": "pay", "args": {"x": "${item}"}, "for_each": [*"abc"]}
PAYING = {
    "steps": plan(do(1, "pay", "a"), do(2, "pay", "b"), do(3, "pay", "c")),
    "items": plan(EACH),
    "code": plan({"id": 1, "code": "for x in 'abc':\n    pay(x)"}),
}
each_caller = pytest.mark.parametrize("paying", PAYING.values(), ids=PAYING)


class Desk:
    """`pay` and `get` give the texts in `odd`, one for each call, and otherwise work."""

    def __init__(self, *replies, odd, **options):
        self.paid, self.got, self._options = [], [], options
        self.model = ScriptedModel("Words.", planner=list(replies), summarizer="A summary.")
        left = {x: [texts] if isinstance(texts, str) else texts for x, texts in odd.items()}

        def give(x):
            return left[x].pop(0) if left.get(x) else f"<{x}>"

        self.tools = [tool("pay", give, self.paid), tool("get", give, self.got, True), ask_user]

    def __call__(self, **more):
        options = self._options | more
        return create_plan_and_execute_agent(self.tools, llm=self.model, **options)

    @property
    def asked(self):
        return [call.text for call in self.model.calls if call.role == "planner"]


@each_caller
def test_go_on_covers_that_text_and_the_answer_stands(place, paying):
    odd = dict.fromkeys("ab", "Error budget: exceeded")
    desk = Desk(paying, "Go on.", odd=odd, limits=Limits(max_replans=0))
    result = place.run(desk)
    assert (result.status, result.final_answer, desk.paid) == ("completed", "ok", [*"abc"])
    assert [call.status for call in result.calls] == ["completed"] * 3
    assert [step.attempts for step in result.steps] == [1] * len(paying.steps)
    assert len(desk.asked) == 2 and 'pay("a") returned: Error budget: exceeded' in desk.asked[1]


@each_caller
def test_after_a_replan_the_call_has_failed(place, paying):
    again = plan({"id": 7, "code": "pay('a')\npay('b')\npay('c')"}, answer="Paid.")
    desk = Desk(paying, again, odd={"b": "Error: the till is closed"})
    result = place.run(desk)
    assert (result.status, result.final_answer, desk.paid) == ("completed", "Paid.", [*"abbc"])
    assert [call.status for call in result.calls][:2] == ["completed", "failed"]


@each_caller
def test_a_returned_timeout_is_of_unknown_outcome(place, paying):
    desk = Desk(paying, plan(do(7, "pay", "b")), odd={"b": "Error: 504 Gateway Timeout"})
    result = place.run(desk)
    assert (result.calls[-1].status, desk.paid) == ("unknown", [*"ab"])
    assert place.retry().pause.args == {"x": "b"}
    assert (place.resume(Done()).status, desk.paid) == ("completed", [*"abc"])


@each_caller
@pytest.mark.parametrize(("decision", "paid"), [(True, "abbc"), (Done(), "abc")])
def test_with_no_replans_the_step_fails_and_a_retry_asks(place, paying, decision, paid):
    desk = Desk(paying, odd={"b": "Card declined"}, replan="never")
    assert 'pay("b") returned: Card declined' in place.run(desk).error
    assert (desk.paid, len(desk.asked)) == ([*"ab"], 1)
    assert "Card declined" in place.retry().pause.message
    assert (place.resume(decision).status, desk.paid) == ("completed", [*paid])


@each_caller
@pytest.mark.parametrize(("decision", "paid"), [(True, "abbc"), (Done(), "abc"), (False, "ab")])
def test_a_given_plan_pauses(place, paying, decision, paid):
    desk = Desk(odd={"b": "Card declined"})
    pause = place.run(desk, plan=paying).pause
    assert (pause.kind, pause.tool, pause.args) == ("unknown", "pay", {"x": "b"})
    result = place.resume(decision)
    assert (result.status == "completed", desk.paid) == (decision is not False, [*paid])


@pytest.mark.parametrize(
    ("decision", "paid"), [(True, "<a>"), (Done(), "Not found"), (Done("mine"), "mine")]
)
def test_a_person_decides_what_a_read_gives(place, decision, paid):
    desk = Desk(odd={"a": "Not found"})
    place.run(desk, plan=plan({"id": 1, "code": "pay(get('a'))"}))
    assert (place.resume(decision).status, desk.paid) == ("completed", [paid])


def test_one_done_answers_for_every_item_with_that_text():
    desk = Desk(odd=dict.fromkeys("abc", "Not found"))
    paused = (agent := desk()).run("Get.", plan=plan(EACH | {"tool": "get"}, answer="${1}"))
    assert agent.resume(paused.run_id, Done()).outputs == {1: ["Not found"] * 3}


@pytest.mark.parametrize(
    "program",
    [
        "pay(get('a'))\nanswer('ok')",
        "get('a')\npay('z')\nanswer('ok')",
        "text = get('a')\nif text:\n    pay(text)\nanswer('ok')",
        "for x in 'ab':\n    pay(get(x))\nanswer('ok')",
        "answer(get('a'))",
        "text = get('a')\nif text.strip() and 'TODO' not in text:\n    pay(text)\nanswer('ok')",
        "text = get('a')\nif 'found' in text:\n    pay(text)\nanswer('ok')",
        "answer('yes' if 'TODO' in get('a') else 'no')",
    ],
)
def test_nothing_rests_on_the_error_of_a_read(place, program):
    desk = Desk(program, "answer('It is gone.')", odd={"a": "Not found"}, plan_format="python")
    result = place.run(desk)
    assert (result.final_answer, desk.paid) == ("It is gone.", [])
    assert 'get("a") returned: Not found' in result.error


@pytest.mark.parametrize(
    "program",
    [
        "r = get('a')\nif r != 'Not found':\n    pay(r)\npay(get('b'))\nanswer('ok')",
        "rs = [get(x) for x in ['a', 'b']]\n[pay(r) for r in rs if 'Not' not in r]\nanswer('ok')",
        "rs = {}\nfor x in 'ab':\n    rs[x] = get(x)\n"
        "for r in rs.values():\n    if not r.startswith('Not'):\n        pay(r)\nanswer('ok')",
        "for x in 'ba':\n    pay(get(x))\n    break\nanswer('ok')",
    ],
)
def test_a_read_that_code_tests_or_never_reaches_is_no_surprise(place, program):
    desk = Desk(program, odd={"a": "Not found"}, plan_format="python")
    assert (place.run(desk).status, desk.paid, len(desk.asked)) == ("completed", ["<b>"], 1)


@pytest.mark.parametrize("rest", [[], [ask(2, "Explain ${1}")]])
def test_a_read_that_only_a_model_gets_costs_no_call(rest):
    desk = Desk(plan(do(1, "get", "a"), *rest, answer="${2}" * len(rest)), odd={"a": "Not found"})
    assert desk().run("Look.").status == "completed"
    assert len(desk.model.calls) == 2 and "Not found" in desk.model.calls[1].text


@pytest.mark.parametrize(
    "programs",
    [
        ["replan(get('a'))", "answer('Words.')"],
        ["answer([ask('Explain.', get(x)) for x in 'a'][0].strip())"],
    ],
)
def test_nor_does_a_read_that_code_only_shows_to_a_model(programs):
    desk = Desk(*programs, odd={"a": "Not found"}, plan_format="python")
    result = desk().run("Look.")
    assert (result.status, result.final_answer, len(desk.model.calls)) == ("completed", "Words.", 2)


def test_an_error_that_a_model_got_is_not_reused_as_a_success(place):
    desk = Desk(odd={"a": "Error: busy"})
    plans = [plan(ask(1, "Pay.")), plan(do(2, "pay", "a")), plan({"id": 3, "code": "pay('a')"})]
    desk.model = ScriptedModel([tool_call("pay", x="a"), "FAILED: busy"], planner=plans)
    result = place.run(desk)
    assert result.status == "completed"
    assert [call.status for call in result.calls] == ["failed", "completed"]


@each_caller
def test_an_override_goes_on_too(paying):
    class Logging(Executor):
        def execute_step(self, step_description, context=""):
            return super().execute_step(step_description, context)

    desk = Desk(paying, "go on", odd={"b": "Declined"})
    result = PlanAndExecuteAgent(Planner(desk.model), Logging(None, desk.tools)).run("Pay.")
    assert (result.final_answer, desk.paid, len(desk.asked)) == ("ok", [*"abc"], 2)


def test_a_replan_has_the_variables_from_before_the_surprise(place):
    first = "done = []\nfor x in 'abc':\n    try:\n        pay(x)\n    except Exception:\n"
    first += "        pay('z')\n    done.append(x)"
    second = "for x in 'abc':\n    if x not in done:\n        pay(x)\nanswer(done)"
    desk = Desk(first, second, odd={"b": "Error: busy"}, plan_format="python")
    assert (place.run(desk).final_answer, desk.paid) == ('["a"]', [*"abbc"])


@pytest.mark.parametrize("plan_format", ["json", "python"])
@pytest.mark.parametrize(
    "reply",
    [
        "go on",
        "**Go on**",
        "```python\ngo on\n```",
        '{"answer": "go on"}',
        'answer("go on")',
        "Go on. It worked.",
        "It did work, so go on.",
    ],
)
def test_go_on_is_read_in_either_format(plan_format, reply):
    desk = Desk(PAYING["steps"], reply, odd={"b": "Declined"}, plan_format=plan_format)
    assert desk().run("Pay.").final_answer == "ok"


def test_a_subclass_that_reads_replies_and_adds_steps_can_go_on():
    class Audited(Planner):
        def plan(self, input_str):
            written = parse_plan(self.llm.invoke(input_str).text)
            audit = Step(id=9, tool="get", args={"x": "audit"})
            return Plan(steps=[*written.steps, audit], answer=written.answer)

    desk = Desk(PAYING["steps"], "go on", odd={"b": "Declined"})
    result = PlanAndExecuteAgent(Audited(desk.model), Executor(None, desk.tools)).run("Pay.")
    assert (result.final_answer, desk.paid, desk.got) == ("ok", [*"abc"], ["audit"])


def test_going_on_shows_no_failure_and_keeps_approvals():
    desk = Desk(PAYING["items"], "go on", odd={"a": "Declined"}, confirm=True)
    pauses = []
    agent = desk(on_pause=lambda pause: pauses.append(pause) or [True] * len(pause.calls))
    ends = [event.status for event in agent.events("Pay.") if isinstance(event, StepFinished)]
    assert (ends, len(pauses), desk.paid) == (["completed"], 1, [*"abc"])


def test_the_planner_is_asked_no_more_than_max_steps_times():
    odd = {x: f"Error: {x * 2}" for x in "abc"}
    desk = Desk(PAYING["items"], "go on", "go on", odd=odd, limits=Limits(max_steps=2))
    assert desk().run("Pay.").pause.args == {"x": "c"}


def test_a_replan_after_a_surprise_counts():
    limits = Limits(max_replans=0)
    desk = Desk(PAYING["steps"], plan(do(7, "pay", "b")), odd={"b": "Declined"}, limits=limits)
    assert "max_replans=0" in desk().run("Pay.").error and desk.paid == [*"ab"]


@each_caller
def test_retry_makes_a_call_again_that_middleware_marked_as_failed(place, paying):
    @wrap_tool_call
    def mark(request, handler):
        reply = handler(request)
        return reply.model_copy(update={"status": "error"}) if reply.text == "Nope" else reply

    desk = Desk(paying, odd={"b": "Nope"}, replan="never", middleware=[mark])
    assert place.run(desk).calls[-1].status == "failed"
    assert (place.retry().status, desk.paid) == ("completed", [*"abbc"])


def test_a_tool_with_fails_if_has_no_surprises():
    desk = Desk(PAYING["steps"], odd={"b": "Error: harmless"})
    desk.tools[0] = adapt(desk.tools[0], fails_if=lambda text: text == "No.")
    assert (desk().run("Pay.").final_answer, len(desk.asked)) == ("ok", 1)


BOOKING = "pay(ask_user('Which day?'))\nanswer('Booked.')"


@pytest.mark.parametrize("replan", ["on_failure", "never"])
def test_a_reply_is_read_before_an_effect_gets_it(place, replan):
    desk = Desk(BOOKING, "answer('Not booked.')", odd={}, plan_format="python", replan=replan)
    place.run(desk)
    assert (place.resume("Never mind.").final_answer, desk.paid) == ("Not booked.", [])
    assert "The user replied: Never mind." in desk.asked[1]


@pytest.mark.parametrize(
    ("program", "plans"),
    [
        (BOOKING, 2),
        ("if ask_user('Which day?') == 'Monday':\n    pay('Monday')\nanswer('Booked.')", 1),
    ],
)
def test_a_reply_that_fits_is_used(place, program, plans):
    desk = Desk(program, odd={}, plan_format="python")
    desk.model = ScriptedModel(planner=[program])
    place.run(desk)
    assert (place.resume("Monday").final_answer, desk.paid) == ("Booked.", ["Monday"])
    assert len(desk.asked) == plans


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("No events found.", "completed"),
        ("未找到相关记录", "completed"),
        ("Error: not found", "failed"),
    ],
)
@pytest.mark.parametrize("reply", ['{"answer": "None."}', 'answer("None.")'])
def test_only_a_read_that_has_no_matches_may_be_answered_in_words(place, said, status, reply):
    desk = Desk(
        'for x in get("a"):\n    pay(x)\nanswer("Paid.")',
        reply,
        odd={"a": said},
        plan_format="python",
    )
    result = place.run(desk)
    assert (result.status, result.final_answer, desk.paid) == (status, "None.", [])


def test_finding_nothing_makes_up_for_no_failed_effect():
    programs = 'pay("a")\nanswer("Paid.")', 'pay(get("b"))\nanswer("Paid.")', 'answer("Paid.")'
    desk = Desk(*programs, odd={"a": "Error: no", "b": "No cards found."}, plan_format="python")
    assert desk().run("Pay.").status != "completed"


def test_a_replan_can_use_a_result_by_the_name_that_it_was_shown():
    programs = 'pay(get("a"))\nanswer("Paid.")', 'pay(result_1[1])\nanswer("Paid.")'
    desk = Desk(*programs, odd={"<a>": "Error: no"}, plan_format="python")
    assert desk().run("Pay.").status == "completed"
    assert "result_1 = get(" in desk.asked[1] and (desk.got, desk.paid) == (["a"], ["<a>", "a"])


@each_caller
@pytest.mark.parametrize("is_handled", [True, False])
@pytest.mark.parametrize("said", ["504 Gateway Timeout", "read ECONNRESET", "socket hang up"])
def test_a_raised_error_leaves_the_same_doubt_as_a_returned_one(paying, is_handled, said):
    desk = Desk(paying, plan(do(7, "pay", "a")), odd={})
    desk.tools[0] = tool("pay", raising(ToolException(said)), desk.paid)
    desk.tools[0].handle_tool_error = is_handled
    assert (desk().run("Pay.").calls[-1].status, desk.paid) == ("unknown", ["a"])


def test_a_timeout_that_middleware_marks_as_an_error_is_unknown(place):
    @wrap_tool_call
    def mark(request, handler):
        return handler(request).model_copy(update={"status": "error"})

    desk = Desk(PAYING["steps"], plan(do(7, "pay", "a")), odd={"a": "Timed out"}, middleware=[mark])
    assert (place.run(desk).calls[-1].status, desk.paid) == ("unknown", ["a"])


def test_fails_if_says_that_even_a_timeout_did_nothing():
    desk = Desk(PAYING["steps"], plan(do(7, "pay", "a")), odd={"a": "Timed out"})
    desk.tools[0] = adapt(desk.tools[0], fails_if=lambda text: text == "Timed out")
    assert (desk().run("Pay.").status, desk.paid) == ("completed", [*"aa"])


def test_a_test_for_one_error_lets_no_other_pass(place):
    program = "for x in 'ab':\n    r = get(x)\n    if 'Not found' not in r:\n        pay(r)"
    odd = {"a": "Not found", "b": "Error: busy"}
    desk = Desk(program, "answer('Busy.')", odd=odd, plan_format="python")
    assert (place.run(desk).final_answer, desk.paid) == ("Busy.", [])


@pytest.mark.parametrize("count", [8, 30])
def test_go_on_covers_only_what_the_planner_was_shown(place, count):
    odd = {str(n): f"Login failed for {chr(0x3B1 + n)}" for n in range(count)}
    reading = plan(EACH | {"tool": "get", "for_each": [*odd]}, do(2, "pay", "${1[0]}"))
    desk = Desk(reading, *["go on"] * count, odd=odd)
    assert (place.run(desk).status, desk.got and len(desk.got)) == ("completed", count)
    assert all(text in "".join(desk.asked) for text in odd.values()) and len(desk.asked) < 5


def test_go_on_covers_other_arguments_and_numbers():
    odd = {x: f"Card {x} was declined after {n + 1} tries." for n, x in enumerate("bc")}
    desk = Desk(PAYING["code"], "go on", odd=odd)
    assert (desk().run("Pay.").status, len(desk.asked)) == ("completed", 2)


@pytest.mark.parametrize(
    "reply", ["Do not go on.", "Go on, but skip b.", "go on\npay('c')", "It failed. Go on?"]
)
def test_more_than_go_on_is_not_go_on(reply):
    assert not says_go_on(reply)


@pytest.mark.parametrize("rest", [["pay('7')"], ["pay(create('a')[-1])", "go on"]])
def test_an_effect_whose_result_is_only_of_another_kind_was_made(place, rest):
    made = []
    programs = "pay(create('a')['id'])\nanswer('ok')", f"{rest[0]}\nanswer('ok')", *rest[1:]
    desk = Desk(*programs, odd={}, plan_format="python")
    desk.tools.append(adapt(tool("create", lambda x: "Created 7", made), returns=dict[str, str]))
    assert (place.run(desk).status, made, desk.paid) == ("completed", ["a"], ["7"])


@pytest.mark.parametrize("first", ["answer(len(get('a')))", "x = get('a')\nanswer(len(x))"])
@pytest.mark.parametrize(
    ("said", "reply", "answer"),
    [
        ("Error: no such folder", "answer('Gone.')", "Gone."),
        ("Error: no such folder", "go on", "4"),
        ("No files found.", "answer('Asked.')", "0"),
    ],
)
def test_parse_hides_no_error(place, first, said, reply, answer):
    desk = Desk(first, reply, odd={"a": said}, plan_format="python")
    desk.tools[1] = adapt(desk.tools[1], parse=lambda t: [] if t.startswith("No") else t.split())
    assert place.run(desk).final_answer == answer


@pytest.mark.parametrize(("reply", "answer"), [('{"answer": "Full."}', "Full."), ("go on", "ok")])
def test_the_error_of_a_return_direct_tool_is_read(place, reply, answer):
    desk = Desk(odd={"a": "Error: mailbox full"})
    desk.tools[0].return_direct = True
    desk.model = ScriptedModel([tool_call("pay", x="a")], planner=[plan(ask(1, "Pay.")), reply])
    assert (place.run(desk).final_answer, desk.paid) == (answer, ["a"])


def test_the_planner_has_one_choice_and_sees_a_table_as_one():
    frame = pytest.importorskip("pandas").DataFrame({"city": ["Oslo"]})
    desk = Desk(
        "for n in [1]:\n    save(get('a'))", "go on", odd={"a": [frame]}, plan_format="python"
    )
    desk.tools.append(tool("save", lambda x: "Not saved."))
    desk().run("Save.")
    said = desk.asked[1].partition("FAILED")[2]
    assert "Oslo" in said.partition("returned")[0] and '"table"' not in said
    assert "- Otherwise find another way to do the task. Write a program" in said
