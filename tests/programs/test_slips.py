"""What goes back to a small model, and what does not."""

import asyncio
import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents.middleware import PIIMiddleware
from pydantic import BaseModel, ConfigDict

from plan_and_execute import Step, Summarizer, create_plan_and_execute_agent
from plan_and_execute._plan.python.scope import Scope
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._planner import slips
from plan_and_execute.testing import ScriptedModel
from tests.programs.generated import Writer


class Depot(BaseModel):
    town: str


class Van(BaseModel):
    plate: str
    km: int
    bought: datetime.date
    depot: Depot | None


class Notes(BaseModel):
    model_config = ConfigDict(extra="allow")
    text: str


def vans() -> list[Van]:
    day = datetime.date(2020, 1, 2)
    return [Van(plate=plate, km=km, bought=day, depot=Depot(town="Ely")) for plate, km in FLEET]


def plates() -> list[str]:
    return [plate for plate, _ in FLEET]


def find(plate: str) -> Van | None:
    return vans()[0]


def fuel(plate: str) -> int:
    return 5


def notes() -> Notes:
    return Notes(text="", more=1)


def untyped():
    return {"colour": "red"}


def sell(plate: str) -> str:
    return "sold"


FLEET = [("A1", 10), ("B2", 0)]
READS = [vans, plates, find, fuel, notes, untyped]
MENDED = "answer('mended')"


def agent_writing(*replies, is_small=True, **options):
    model = ScriptedModel(planner=list(replies), summarizer="Summary.")
    model.metadata = {"plan_and_execute": {"small": is_small}}
    reads = [tool.__name__ for tool in READS]
    options |= {"llm": model, "read_only": reads, "plan_format": "python"}
    options = {"replan": "never", "confirm": False} | options
    return create_plan_and_execute_agent([*READS, sell], **options), model


def second_request(program, task="Go."):
    """`None` if the program was taken as it is."""
    agent, model = agent_writing(program, MENDED)
    result = agent.run(task)
    if result.final_answer != "mended":
        assert (result.status, result.plan.fallback) == ("completed", None)
        return None
    return model.calls[1].messages[-1].text


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        ("answer([v['age'] for v in vans()])", 'v has no "age", only plate, km, bought, depot.'),
        ("for v in vans()[:1]:\n    sell(v.name)", 'v has no "name"'),
        ("answer(sum(v.get('fuel', 0) for v in vans()))", "Get it from fuel(plate)."),
        ("answer(max(vans(), key=lambda v: v['age']))", 'v has no "age"'),
        ("answer(min(vans(), key=lambda v: v.km)['age'])", 'has no "age"'),
        ("old = sorted(v for v in vans() if v.km)\nanswer(old[0].age)", 'old[0] has no "age"'),
        ("answer({v.plate: v.depot.street for v in vans()})", 'no "street", only town.'),
        ("answer(f'{find(\"A1\").age}')", 'has no "age"'),
        ("answer([p for p in plates() if p['km']])", 'p is a str, so it has no "km". Get it from'),
        ("answer(fuel('A1')['litres'])", 'so it has no "litres".'),
        ("answer(vans()['km'])", 'so it has no "km".'),
    ],
)
def test_a_field_that_no_type_declares_goes_back(program, advice):
    assert advice in second_request(program)


@pytest.mark.parametrize(
    "program",
    [
        "answer([(v.plate, v['km'], v.get('km'), v.depot.town) for v in vans()])",
        "answer(vans()[0].bought.year + len(plates()[0].lower()))",
        "answer(list(find('A1').keys()))",
        "answer([notes()['more'], untyped()['colour']])",
        "v = find('A1')\nv['age'] = 3\nanswer(v['age'])",
        "v = find('A1')\nv = untyped()\nanswer(v['colour'])",
        "v = untyped()\nkms = [v.km for v in vans()]\nanswer(v['colour'])",
        "v = find('A1')\ndef colour(v):\n    return v['colour']\nanswer(colour(untyped()))",
        "v = find('A1')\nanswer(list(map(lambda v: v['colour'], [untyped()])))",
        "v = find('A1')\nn, v = 1, untyped()\nanswer(v['colour'])",
    ],
)
def test_a_sound_program_is_taken_at_once(program):
    assert second_request(program) is None


@pytest.mark.parametrize(
    ("comment", "code", "goes_back"),
    [
        ("new: km is 0. Then sell", "sell(vans()[0].plate)", True),
        ("new: km is 0. Then sell", "km = vans()\nsell(km[0].plate)", True),
        ("new: km is 0", "sell([v for v in vans() if v['km'] == 0][0].plate)", False),
        ("new: km is 0", "sell([v for v in vans() if not v.km][0].plate)", False),
        ("A1: plate is A1", "answer(find('A1').km)", False),
        ("the task is simple", "sell(vans()[0].plate)", False),
    ],
)
def test_a_condition_of_the_comment_must_be_in_the_code(comment, code, goes_back):
    request = second_request(f"# {comment}\n{code}")
    assert ("never checks that km is 0." in request) if goes_back else request is None


@pytest.mark.parametrize(
    ("task", "program", "goes_back"),
    [
        ("Sell Ely's van.", "# Ely\nsell(vans()[0].plate)", True),
        ("Sell Ely's van.", "sell(vans()[0].plate)\nanswer('Sold it for Ely.')", True),
        ("Sell Ely's van.", "sell([v for v in vans() if v.depot.town == 'Ely'][0].plate)", False),
        ("Sell a van. Then I am OK.", "sell(vans()[0].plate)", False),
        ("Which van is in Ely?", "answer(vans()[0].plate)", False),
    ],
)
def test_an_effect_must_heed_the_names_in_the_task(task, program, goes_back):
    request = second_request(program, task)
    assert ('never checks for "Ely"' in request) if goes_back else request is None


def test_a_program_that_was_rejected_is_not_run_on_its_second_try():
    agent, _ = agent_writing("sell('A1')", "sell('A1')", approve=True)
    paused = agent.run("Sell Ely's van.")
    assert 'never checks for "Ely"' in paused.plan.fallback
    assert [step.kind for step in paused.plan.steps] == ["agent"]


def test_a_replan_need_not_name_what_has_been_dealt_with():
    first = "ely = [v for v in vans() if v.depot.town == 'Ely']\nreplan(ely)"
    agent, _ = agent_writing(first, "answer(sell('A1'))", replan="on_failure")
    assert agent.run("Sell Ely's van.").final_answer == "sold"


def test_a_large_model_is_not_doubted():
    agent, model = agent_writing(
        "van = find('A1')\nanswer(van.age if 'age' in van else 'unknown')", is_small=False
    )
    assert (agent.run("Go.").final_answer, len(model.calls)) == ("unknown", 1)


@pytest.mark.parametrize("is_small", [True, False])
def test_only_a_large_model_is_shown_its_reply_that_was_not_python(is_small):
    agent, model = agent_writing("sell the van", MENDED, is_small=is_small)
    assert agent.run("Go.").final_answer == "mended"
    assert (model.calls[1].messages[-1].text == "Go.") == is_small


def test_a_replan_is_never_asked_for_twice_in_the_same_words():
    agent, model = agent_writing("answer([][0])", "sell the van", MENDED, replan="on_failure")
    assert agent.run("Go.").final_answer == "mended"
    assert "sell the van" in model.calls[2].messages[-1].text


def test_a_doubt_repeats_no_name_that_middleware_hides():
    hide = PIIMiddleware("name", detector="Ely")
    agent, model = agent_writing("sell('A1')", MENDED, middleware=[hide])
    assert agent.run("Sell Ely's van.").status == "completed"
    assert not any("Ely" in call.messages[-1].text for call in model.calls)


def test_a_loop_that_searches_may_answer():
    program = "for v in vans():\n    if not v.km:\n        answer(sell(v.plate))\n        break"
    assert second_request(program) is None


@pytest.mark.parametrize("mode", ["run", "arun", "events"])
@pytest.mark.parametrize("confirm", [False, True])
def test_a_doubted_program_makes_no_effect(mode, confirm, tmp_path):
    store = str(tmp_path / "runs.db") if confirm else None
    first = "# new: km is 0\nfleet = vans()\nsell('A1')\nsell('A1')\nanswer('Done.')"
    agent, _ = agent_writing(first, "sell('B2')\nanswer('Done.')", confirm=confirm, store=store)
    result = {
        "run": agent.run,
        "arun": lambda task: asyncio.run(agent.arun(task)),
        "events": lambda task: list(agent.events(task))[-1].result,
    }[mode]("Go.")
    if confirm:
        result = agent.resume(result.run_id, True)
    assert result.status == "completed"
    assert [call.args for call in result.calls if call.tool == "sell"] == [{"plate": "B2"}]


@given(st.randoms(use_true_random=False))
def test_a_program_that_reads_no_field_raises_no_doubt(random):
    number = {"type": "integer"}
    tools = [
        ToolSpec("get", output_schema=number),
        ToolSpec("send", output_schema=number),
        ToolSpec("rows", output_schema={"type": "array", "items": number}),
    ]
    program = Writer(random).program()
    assert slips.doubts(program, Scope([Step(id=1, code=program)], tools), "Go.") == []


@pytest.mark.parametrize(
    ("is_small", "system_prompt", "is_brief"),
    [(True, None, True), (True, "Write a full report.", False), (False, None, False)],
)
def test_a_small_model_is_asked_for_a_brief_summary_unless_the_user_instructs_it(
    is_small, system_prompt, is_brief
):
    model = ScriptedModel("Two vans.", metadata={"plan_and_execute": {"small": is_small}})
    summarizer = Summarizer(model, system_prompt=system_prompt)
    assert summarizer.summarize("How many vans?", "2") == "Two vans."
    assert model.calls[0].messages[-1].text.endswith("Be brief.") == is_brief
