"""The plan of a run that was replanned, when it is saved, run again or shown as an example."""

import pytest

from plan_and_execute import Plan, PlanError, Planner, create_plan_and_execute_agent
from plan_and_execute.events import RunFinished
from plan_and_execute.testing import ScriptedModel


class Mail:
    """After a first run, in which mail to "full" bounces, every address works."""

    def __init__(self, plans, **options):
        self.sent, self.bounces = [], {"full"}
        options["plan_format"] = "python" if isinstance(plans[0], str) else "json"
        model = ScriptedModel(planner=plans, summarizer="Sent.")
        self.agent = create_plan_and_execute_agent([self.send], llm=model, **options)
        self.result = self.agent.run("Send.")
        self.sent_at_first, self.sent, self.bounces = self.sent, [], set()

    def send(self, to: str) -> str:
        """Send a mail."""
        if to in self.bounces:
            raise ValueError("The mailbox is full.")
        self.sent.append(to)
        return to.upper()

    def again(self, plan):
        self.sent.clear()
        assert self.agent.run("Again.", plan=plan).status == "completed"
        return self.sent


def steps(*names, first=1, **fields):
    written = [{"id": n, "tool": "send", "args": {"to": to}} for n, to in enumerate(names, first)]
    return {"steps": [step | fields for step in written], "answer": "Sent."}


def loop(*names):
    return f"for name in {list(names)}:\n    send(name)\nanswer('Sent.')"


WHOLE = {
    "restated": [steps("ann", "full"), steps("ann", "bo", first=3)],
    "gone on from": [steps("ann", "full", "cy"), steps("bo", "cy", first=4, depends_on=[])],
    "referred to": [steps("ann", "full"), steps("${1}", first=3)],
    "twice": [steps("ann", "full"), steps("ann", "bo", "full"), steps("ann", "bo", "cy")],
    "a real repeat": [steps("ann", "ann", "full"), steps("ann", "ann", "bo")],
    "extended": [{"steps": [*steps("ann")["steps"], {"replan": True}]}, steps("bo", first=3)],
    "straight code": ['send("ann")\nsend("full")\nanswer(1)', 'send("ann")\nsend("bo")\nanswer(1)'],
    "a loop": [loop("ann", "full"), loop("ann", "bo")],
}
ENTANGLED = {
    "half a loop": [loop("ann", "full"), loop("bo")],
    "a failed step's variable": ["for to in ['bo']:\n    send('full')", "send(to)\nanswer(1)"],
    "restated and referred to": [steps("ann", "full"), steps("ann", "${1}", first=3)],
    "unfinished": [steps("ann", "full"), steps("full", "ann", first=3), {"answer": "No."}],
}


@pytest.mark.parametrize("store", [None, "runs.db"])
@pytest.mark.parametrize("case", WHOLE)
def test_it_makes_each_effect_once_and_in_order(case, store, tmp_path):
    mail = Mail(WHOLE[case], store=store and tmp_path / store)
    result = mail.agent.get_run(mail.result.run_id) if store else mail.result
    assert result.status == "completed"
    assert [step.id for step in result.plan.steps] == [step.id for step in result.steps]
    result.plan.save(tmp_path / "job.json")
    sent = RunFinished(run_id="r", at=0, result=result).model_dump_json()
    plans = [Plan.load(tmp_path / "job.json"), RunFinished.model_validate_json(sent).result.plan]
    for plan in (result.plan, *plans):
        assert mail.again(plan) == mail.sent_at_first


@pytest.mark.parametrize("case", ENTANGLED)
def test_it_is_refused_if_the_rest_depends_on_a_replaced_step(case, tmp_path):
    mail = Mail(ENTANGLED[case])
    with pytest.raises(PlanError, match="was replanned"):
        mail.result.plan.save(tmp_path / "job.json")
    with pytest.raises(PlanError, match="was replanned"):
        mail.again(mail.result.plan)
    assert (mail.sent, list(tmp_path.iterdir())) == ([], [])


def test_an_edit_that_removes_what_took_a_steps_place_loses_no_effect():
    mail = Mail(WHOLE["restated"])
    plan = mail.result.plan
    del plan.steps[1:3]
    with pytest.raises(PlanError, match="step 1"):
        mail.again(plan)
    assert mail.again(Plan(steps=plan.steps, answer="Sent.")) == ["ann", "bo"]


def test_reuse_repeats_nothing_and_its_plan_is_as_good():
    mail = Mail(WHOLE["restated"])
    reused = mail.agent.run("Send.", plan=mail.result.plan, reuse=mail.result)
    assert (reused.status, mail.sent) == ("completed", [])
    assert mail.again(reused.plan) == ["ann", "bo"]


def test_an_example_shows_only_what_worked():
    model = ScriptedModel('{"answer": "Ok."}')
    Planner(model, examples=[("Send.", Mail(WHOLE["restated"]).result.plan)]).plan("Go.")
    assert [model.calls[0].text.count(f'"{to}"') for to in ("ann", "full", "bo")] == [1, 0, 1]
