"""The plan of a run that was replanned, when it is saved, run again or shown as an example."""

import pytest

from plan_and_execute import Limits, Plan, PlanError, Planner, create_plan_and_execute_agent
from plan_and_execute.events import RunFinished
from plan_and_execute.testing import ScriptedModel


class Mail:
    """After a first run, in which mail to "full" bounces, every address works."""

    def __init__(self, plans, **options):
        self.sent, self.bounces = [], {"full"}
        options["plan_format"] = "python" if isinstance(plans[0], str) else "json"
        model = ScriptedModel(planner=plans, summarizer="Sent.")
        options.setdefault("limits", Limits(max_concurrency=1))  # so that the order is known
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
    "a closing replan": ["to = send('ann').lower()\nreplan(to)", "send(to + '2')\nanswer(1)"],
    "only a replan": ["to = send('ann')\nreplan(to)", "send(to.title())\nanswer(1)"],
    "an effect in a replan": ["to = 'é'; replan(send(to * 2))", "send(to * 3)\nanswer(1)"],
    "a replan, then words": ["for to in 'ab':\n    send(to)\nreplan()", "answer('Sent.')"],
    "the same names": [f"import json\n{loop('ann', to)}\njson" for to in ("full", "bo")],
}
ENTANGLED = {
    "half a loop": [loop("ann", "full"), loop("bo")],
    "a failed step's variable": ["for to in ['bo']:\n    send('full')", "send(to)\nanswer(1)"],
    "a failed step's count": ["n = 5\nsend('full' * (n - 4))", "n += 1\nsend(str(n))"],
    "a replan halfway": ["for to in 'ab':\n    send(to)\n    replan()", loop("b")],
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


@pytest.mark.parametrize("case", ["a closing replan", "only a replan", "an effect in a replan"])
def test_a_program_that_ended_with_replan_can_be_reused_or_saved_as_python(case, tmp_path):
    mail = Mail(WHOLE[case])
    reused = mail.agent.run("Send.", plan=mail.result.plan, reuse=mail.result)
    assert (reused.status, mail.sent) == ("completed", [])
    reused.plan.save(tmp_path / "job.py")
    assert mail.again(Plan.load(tmp_path / "job.py")) == mail.sent_at_first


def test_reuse_does_not_pass_off_a_remainder_as_the_whole_job(tmp_path):
    mail = Mail([loop("ann", "full"), 'send("bo")\nanswer("Sent.")'])
    reused = mail.agent.run("Send.", plan=mail.result.plan, reuse=mail.result)
    with pytest.raises(PlanError, match="was replanned"):
        reused.plan.save(tmp_path / "job.json")


FILING = """
names = sorted(inbox())
count = 0
for name in names:
    size = {"a": 1, "c": 3}[name]
    file(name, size)
    count += 1
answer(f"Filed {count}.")
"""
MENDED = FILING.replace("[name]", ".get(name, 0)")


def filing(*programs):
    waiting, filed = ["a", "b", "c"], []

    def inbox() -> list[str]:
        """List what is waiting."""
        return list(waiting)

    def file(name: str, size: int) -> None:
        """Take one out of the inbox."""
        filed.append(waiting.pop(waiting.index(name)))

    model = ScriptedModel(planner=list(programs))
    options = {"llm": model, "plan_format": "python", "read_only": ["inbox"]}
    return create_plan_and_execute_agent([inbox, file], **options), filed


@pytest.mark.parametrize("name", ["job.py", "job.json"])
@pytest.mark.parametrize(
    "repair", [MENDED, "usual = 7\n" + MENDED.replace("name, size", "name, size or usual")]
)
def test_the_same_loop_over_a_fresh_listing_stands_alone(repair, name, tmp_path):
    filing(FILING, repair)[0].run("File.").plan.save(tmp_path / name)
    agent, filed = filing()
    assert agent.run("File.", plan=Plan.load(tmp_path / name)).final_answer == "Filed 3."
    assert filed == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("in names", "in names[-2:]"),
        ("sorted(inbox())", "['b', 'c']"),
        ("names = sorted(inbox())", "names = names[1:]"),
        ("names = sorted(inbox())", "file('b', 2)\nnames = sorted(inbox())"),
        ("count = 0", "count = 0\nnames = [n for n in names if n != 'a']"),
        ("count = 0", ""),
        ("    size =", "    if name == 'a':\n        continue\n    size ="),
    ],
)
def test_a_repair_that_may_be_only_the_remainder_is_refused(old, new, tmp_path):
    agent, filed = filing(FILING, MENDED.replace(old, new))
    result = agent.run("File.")
    assert (result.status, filed) == ("completed", ["a", "b", "c"])
    with pytest.raises(PlanError, match="was replanned"):
        result.plan.save(tmp_path / "job.json")


@pytest.mark.parametrize("name", ["job.py", "job.json", "job.yaml"])
def test_a_follow_up_is_saved_only_if_it_stands_alone(name, tmp_path):
    agent, _ = filing("names = sorted(inbox())\nanswer(names)", "answer(len(names))", MENDED)
    first = agent.run("List.")
    with pytest.raises(PlanError, match=r"uses names from step 2.*in one run"):
        agent.run("Count.", after=first).plan.save(tmp_path / name)
    assert list(tmp_path.iterdir()) == []
    agent.run("File.", after=first).plan.save(tmp_path / name)
    assert filing()[0].run("File.", plan=Plan.load(tmp_path / name)).final_answer == "Filed 3."


@pytest.mark.parametrize("name", ["job.py", "job.json", "job.yaml", "job.md"])
def test_a_plan_that_would_not_load_is_not_saved(name, tmp_path):
    with pytest.raises(PlanError, match=r"does not refer to an earlier step.*in one run"):
        Plan(steps=[{"id": 2, "description": "Send ${1}"}]).save(tmp_path / name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("first", [FILING, "if inbox():\n    replan()"])
def test_a_repair_that_stands_alone_can_be_reused(first):
    agent, filed = filing(first, MENDED)
    result = agent.run("File.")
    reused = agent.run("File.", plan=result.plan, reuse=result)
    assert (reused.status, reused.final_answer) == ("completed", result.final_answer)
    assert filed == ["a", "b", "c"]
