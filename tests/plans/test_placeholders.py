"""A reference in another syntax goes back to the model, and reaches no tool and no user."""

import pytest

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel
from tests.support.builders import Spy, agent_with, call, plan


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
