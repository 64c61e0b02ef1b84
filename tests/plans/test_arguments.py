"""A tool step whose arguments are misplaced or missing is not run on its defaults."""

import pytest

from plan_and_execute import Executor, Plan, PlanAndExecuteAgent, PlanError, Planner
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, calls_to, plan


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
        {"folder": "spam"},
    ],
)
def test_an_argument_outside_args_goes_back(fields):
    assert deletions({"tool": "delete_mail", **fields}) == (["spam"], 2)


@pytest.mark.parametrize(
    "step",
    [
        {"tool": "delete_mail", "arguments": {"folder": "spam"}, "step": 1},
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
