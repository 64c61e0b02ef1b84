"""Slips that models make. Each goes back to the model, and none reaches a tool."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from plan_and_execute import (
    Executor,
    Plan,
    PlanAndExecuteAgent,
    PlanError,
    Planner,
    create_plan_and_execute_agent,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import calculator
from tests.providers.agents import compat_agent
from tests.support.builders import Spy, agent_with, call, calls_to, plan, think


def deletions(step, planner=Planner):
    made = []

    def delete_mail(folder: str = "all", older_than_days: int = 0, reason: str = "") -> str:
        """Delete mail."""
        made.append(folder)
        return "deleted"

    plans = [{"steps": [step]}, {"steps": [call("delete_mail", folder="spam")]}]
    script = [tool_call("delete_mail", folder="spam"), "Deleted."]
    model = ScriptedModel(planner=plans, steps={"": script}, summarizer="Done.")
    agent = PlanAndExecuteAgent(planner(model), Executor(model, [delete_mail]))
    assert agent.run("Delete my spam.").status == "completed"
    return made, len(calls_to(model, "planner"))


@pytest.mark.parametrize(
    "fields",
    [
        {"description": "Tidy", "folder": "spam"},
        {"args": {"older_than_days": 3}, "folder": "spam"},
        {"args": {}, "Folder": "spam"},
        {"args": {}, "mailbox": "spam"},
        {"name": "Tidy", "folder": "spam"},
        {"folder": "spam", "reason": "junk"},
    ],
)
def test_an_argument_outside_args_goes_back(fields):
    assert deletions({"tool": "delete_mail", **fields}) == (["spam"], 2)


@pytest.mark.parametrize(
    "step",
    [
        {"tool": "delete_mail", "folder": "spam"},
        {"name": "delete_mail", "arguments": {"folder": "spam"}, "step": 1, "thought": "Tidy."},
        {"tool": "delete_mail", "description": "Delete the spam"},
        {"tool": "delete_mail", "description": "Delete the spam", "args": {}},
    ],
)
def test_a_step_whose_meaning_is_plain_needs_no_second_plan(step):
    assert deletions(step) == (["spam"], 1)


def test_a_described_step_of_a_subclass_keeps_its_defaults_where_there_is_no_model():
    class Fixed(Planner):
        def plan(self, input_str):
            return plan({"tool": "look", "description": "Look around"}, answer="${1}")

    agent = PlanAndExecuteAgent(Fixed(ScriptedModel()), Executor(None, [Spy("look").tool]))
    assert agent.run("t").final_answer == "look:None"


def closed_with(written, task="Close it.", answer="Closed.", **fields):
    find, close = Spy("find", ["T-41"], read_only=True), Spy("close", read_only=True)
    first = plan(call("find"), call("close", x=written, **fields), answer=answer)
    second = plan(call("find"), call("close", x="${1[0]}"), answer="Closed.")
    model = ScriptedModel(planner=[first, second])
    return close.calls, agent_with([find.tool, close.tool], model).run(task).final_answer


PLACEHOLDERS = [
    *("{step_1}", "{{step1}}", "{{ step_1.output }}", "$step1", "$STEP_1.id", "#E1", "{1}"),
    *("{{1.id}}", "${result}", "${previous_result}", "<result of step 1>", "{result}"),
]


@pytest.mark.parametrize(
    "written",
    [
        *PLACEHOLDERS,
        ["#E1"],
        {"id": "Ticket {step_1}"},
        "Ticket #E1",
        "{{steps.1.output}}",
        "{inputs.city}",
    ],
)
def test_a_placeholder_never_reaches_a_tool(written):
    assert closed_with(written) == (["T-41"], "Closed.")


def test_nor_does_one_for_an_item():
    assert closed_with("{item}", for_each="${1}") == (["T-41"], "Closed.")


@pytest.mark.parametrize("written", PLACEHOLDERS)
def test_nor_the_user(written):
    answer = written if written == "{result}" else f"It is {written}."
    assert closed_with("a", answer=answer)[1] == "Closed."


@pytest.mark.parametrize(
    "text",
    ["$1", "$100", "#1", "#E7", "a{1}", r"\frac{1}{2}", "${HOME}", "{name}", "step 1", "<b>"],
)
def test_text_that_is_no_placeholder_stays(text):
    assert closed_with(text, answer=text) == ([text], text)


@pytest.mark.parametrize("text", ["cp a ${OUTPUT}/x", "console.log(`${result}`)", "{0} and {1}"])
def test_so_do_a_scripts_own_variables(text):
    assert closed_with(text) == ([text], "Closed.")


@pytest.mark.parametrize(
    "slip",
    [
        plan(call("find"), {"code": "close(x)", "args": {"x": "{step_1}"}}),
        plan(call("find"), {"code": "close('Ticket ${1}')"}),
        plan(call("find"), call("close", for_each=["{step_1}"], x="${item}")),
        'ticket = find()\nclose("Ticket {ticket}")',
    ],
)
def test_nor_does_code_pass_one_on(slip):
    find, close = Spy("find", "T-41"), Spy("close")
    model = ScriptedModel(planner=[slip, "close(find())"], summarizer="Closed.")
    create_plan_and_execute_agent([find.tool, close.tool], llm=model, plan_format="python").run("t")
    assert close.calls == ["T-41"]


def test_a_placeholder_that_the_task_has_is_text():
    assert closed_with("#E1", task="Free seat #E1.") == (["#E1"], "Closed.")


def sum_with(text, expression, calculate=calculator):
    steps = plan(call("look"), call(calculate.name, expression=expression), answer="${2}")
    return agent_with([Spy("look", text).tool, calculate]).run("t", plan=steps)


@pytest.mark.parametrize(
    ("text", "expression", "value"),
    [
        ("3/4", "6 / ${1}", 8),
        ("2 + 3", "${1} * 2", 10),
        ("1,200", "max(${1})", 1200),
        ("1,200", "max(${1}, 300)", 1200),
        ("1, 200", "max(${1})", 200),
        ("1e-2", "${1} * 100", 1),
        ("-3", "${1} ** 2", 9),
    ],
)
def test_a_text_in_a_sum_counts_as_one_value(text, expression, value):
    assert sum_with(text, expression).outputs.get(2) == value


@pytest.mark.parametrize("text", ["40-60", "40 – 60", "$40-$60", "40 to 60", "2026-01-05"])
def test_a_range_in_a_sum_fails(text):
    assert "not one number" in sum_with(text, "100 / ${1}").error


def test_an_expression_that_is_no_sum_gets_the_text_as_it_is():
    @tool
    def schedule(expression: str) -> str:
        """Set a cron job."""
        return expression

    assert sum_with("9-17", "0 ${1} * * *", schedule).final_answer == "0 9-17 * * *"


AS_TEXT = [
    '<tool_call>\n{"name": "book", "arguments": {"x": 4}}\n</tool_call>',
    'I will book it.\n<tool_call>{"name": "book", "arguments": {"x": 4}}</tool_call>',
    '{"name": "book", "parameters": {"x": 4}}',
    '```json\n[{"type": "function", "function": {"name": "book", "arguments": "{}"}}]\n```',
    '<function=book>{"x": 4}</function>',
    '[TOOL_CALLS]book{"x": 4}',
    '<|python_tag|>{"name": "book", "parameters": {"x": 4}}',
    "<think>Hm.</think>[book(x=4)]",
    'I will book it.\n{"name": "book", "arguments": {"x": 4}}',
    'I will book it.\n```json\n{"name": "book", "parameters": {"x": 4}}\n```',
    'Action: book\nAction Input: {"x": 4}',
]


@pytest.mark.parametrize("text", AS_TEXT)
def test_a_call_written_as_text_is_no_result(drive, text):
    book = Spy("book")
    model = ScriptedModel([text, tool_call("book", x=5), "Booked."])
    result = drive.run(agent_with([book.tool], model), "t", plan=plan(think("Book"), answer="${1}"))
    assert (book.calls, result.final_answer) == ([5], "Booked.")


@pytest.mark.parametrize("text", AS_TEXT)
def test_nor_is_it_in_compat(text):
    def reply(asked):
        return "Booked." if book.calls else tool_call("book", x=4)

    book = Spy("book")
    model = ScriptedModel(["1. Book", text, reply, reply])
    assert compat_agent(model, [book.tool]).invoke("t")["output"] == "Booked."
    assert book.calls == [4]


def test_a_model_that_can_only_write_calls_as_text_fails_with_the_remedy():
    model = ScriptedModel(AS_TEXT[0])
    result = agent_with([Spy("book").tool], model).run("t", plan=plan(think("Book")))
    assert 'tool_calling="text"' in result.error and len(model.calls) == 2


@pytest.mark.parametrize(
    ("text", "returns"),
    [
        ('{"name": "book", "price": 4}', None),
        ("Models write <tool_call>book</tool_call> to call it.", None),
        ('{"name": "book", "arguments": "none"}', {"name": "string", "arguments": "string"}),
    ],
)
def test_a_result_that_only_resembles_a_call_stands(text, returns):
    agent = agent_with([Spy("book").tool], ScriptedModel([text]))
    assert agent.run("t", plan=plan(think("Say", returns=returns), answer="Yes.")).error is None


@pytest.mark.parametrize("good", [[], tool_call("pay", x=1).tool_calls], ids=["alone", "mixed"])
def test_a_broken_call_goes_back_as_text_and_its_reply_makes_no_call(good):
    broken = {"name": "pay", "args": '{"x": 2}{"x": 3}', "id": "a"}
    pay = Spy("pay")
    model = ScriptedModel([AIMessage("", tool_calls=good, invalid_tool_calls=[broken]), "Done."])
    agent_with([pay.tool], model).run("t", plan=plan(think("Pay"), answer="${1}"))
    *_, sent, advice = model.calls[1].messages
    assert (pay.calls, sent.tool_calls, sent.invalid_tool_calls) == ([], [], [])
    assert broken["args"] in sent.text and "No tool was called" in advice.text


def test_compat_mends_the_ids_of_calls():
    calls = [{"name": "look", "args": {"x": n}, "id": None} for n in (1, 2)]
    model = ScriptedModel(["1. Look", AIMessage("", tool_calls=calls), "Seen."])
    compat_agent(model, [Spy("look").tool]).invoke("t")
    assert len({m.tool_call_id for m in model.calls[-1].messages[-2:]} - {""}) == 2


@pytest.mark.parametrize(
    "tags",
    [("<thought>", "</thought>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>")],
)
def test_reasoning_is_left_out_of_results(tags):
    thought = "Let me see.".join(tags) + "\n"
    replies = [thought + "1. Name a prime", thought + "7", thought + "Seven."]
    result = agent_with([], ScriptedModel(replies)).run("t")
    assert (result.outputs, result.final_answer) == ({1: "7"}, "Seven.")
    assert compat_agent(ScriptedModel(replies)).invoke("t")["output"] == "7"


@pytest.mark.parametrize("amount", ["null", ""])
def test_an_empty_number_is_refused_before_anything_runs(tmp_path, amount):
    def charge(amount: float, note: str | None) -> str:
        """Charge the card."""

    steps = f"steps:\n- tool: reserve\n- tool: charge\n  args:\n    note:\n    amount: {amount}\n"
    (path := tmp_path / "plan.yaml").write_text(steps)
    reserve = Spy("reserve")
    with pytest.raises(PlanError, match="amount") as caught:
        agent_with([reserve.tool, charge]).run("t", plan=Plan.load(path))
    assert reserve.calls == [] and "note" not in str(caught.value)


def test_errors_do_not_run_together():
    model = ScriptedModel(planner=plan(call("buy")))
    result = agent_with([Spy("buy", ValueError("shop closed")).tool], model).run("t")
    assert result.error.endswith("shop closed. The replan changed nothing.")
