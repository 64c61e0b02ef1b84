"""Every event can be written as JSON, and reads back."""

import json
from pathlib import PurePosixPath

import pytest
from pydantic import TypeAdapter, ValidationError

from plan_and_execute import Pause, RunResult, Step, events
from tests.support.builders import Spy, agent_with, call, plan

EVENT = TypeAdapter(events.Event)
ODD, SPELT = "caf\udce9", r"caf\udce9"


def events_of(value, *, x=1, task="Get.", **options):
    agent = agent_with([Spy("get", lambda x: value).tool], replan="never", **options)
    return list(agent.events(task, plan=plan(call("get", x=x), answer="${1}")))


@pytest.mark.parametrize(
    ("value", "options", "status"),
    [
        ({"rows": [1, 2]}, {}, "completed"),
        (ValueError("No."), {}, "failed"),
        (7, {"confirm": ["get"]}, "paused"),
    ],
)
def test_events_read_back(value, options, status):
    *earlier, last = events_of(value, **options)
    assert [EVENT.validate_json(event.model_dump_json()) for event in earlier] == earlier
    read = EVENT.validate_json(last.model_dump_json()).result
    assert isinstance(read, RunResult) and read.status == status
    assert (read, vars(read)) == (last.result, vars(last.result))
    assert EVENT.validate_python(last.model_dump()).result == last.result


@pytest.mark.parametrize("result", [{}, "text", None])
def test_what_is_no_result_is_refused(result):
    with pytest.raises(ValidationError):
        events.RunFinished(run_id="r", at=0, result=result)


@pytest.mark.parametrize("options", [{}, {"confirm": ["get"]}])
@pytest.mark.parametrize("value", [ODD, {ODD: [PurePosixPath(ODD)]}, ValueError(ODD)])
def test_a_run_with_lone_surrogates_can_be_written(value, options):
    for event in events_of(value, x={ODD: ODD}, task=ODD, **options):
        assert EVENT.validate_json(event.model_dump_json()).kind == event.kind
        assert EVENT.dump_json(event).decode() == event.model_dump_json()


def test_a_lone_surrogate_is_spelt_out_only_in_json():
    started, *_, finished = events_of(ODD, task=f"中 {ODD}")
    assert started.task == started.model_dump()["task"] == f"中 {ODD}"
    assert json.loads(started.model_dump_json())["task"] == f"中 {SPELT}"
    assert EVENT.validate_json(finished.model_dump_json()).result.outputs == {1: SPELT}


def test_a_lone_surrogate_deep_in_a_field():
    step = Step(id=1, tool="get", args={ODD: {ODD: [PurePosixPath(ODD)]}})
    written = events.StepPlanned(run_id=ODD, at=0, step=step).model_dump_json()
    assert EVENT.validate_json(written).step.args == {SPELT: {SPELT: [SPELT]}}
    pause = Pause(id="p", kind="question", message=ODD, run_id="r", value={ODD})
    written = events.Paused(run_id="r", at=0, pause=pause).model_dump_json()
    assert EVENT.validate_json(written).pause.value == [SPELT]


def test_the_json_schema_keeps_the_types_of_fields():
    fields = events.StepStarted.model_json_schema(mode="serialization")["properties"]
    assert (fields["step_id"]["type"], fields["description"]["type"]) == ("integer", "string")
