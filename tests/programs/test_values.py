"""Values on their way into code and out of it."""

import dataclasses
import datetime
import uuid

import pytest
from pydantic import BaseModel

from plan_and_execute.testing import ScriptedModel
from tests.programs.running import run_code, value_of
from tests.support.builders import Spy, agent_with, call, plan


class Order(BaseModel):
    id: int
    items: list[str]


@dataclasses.dataclass
class Parcel:
    id: int
    items: list[str]


@pytest.mark.parametrize(
    "record",
    [
        {"id": 7, "items": ["a"]},
        Order(id=7, items=["a"]),
        Parcel(7, ["a"]),
        '{"id":7,"items":["a"]}',
    ],
    ids=["dict", "model", "dataclass", "json"],
)
def test_a_field_is_read_either_way(record):
    code = "r = load()\n[r.id, r['id'], r.items, [k for k, v in r.items()], r.get('id', 0)]"
    assert value_of(code, [Spy("load", record).tool]) == [7, 7, ["a"], ["id", "items"], 7]


@pytest.mark.parametrize("thing", [object(), Order(id=1, items=[]), uuid.uuid4()], ids=type)
def test_an_object_passes_from_tool_to_tool_as_itself(thing):
    use = Spy("use")
    value_of("use([load()][0])", [Spy("load", lambda x: thing).tool, use.tool])
    assert use.calls[0] is thing


def test_a_changed_record_is_a_copy_of_its_own_class():
    order = Order(id=1, items=[])
    changed = value_of("r = load()\nr.items.append('a')\nr", [Spy("load", order).tool])
    assert (changed, order.items) == (Order(id=1, items=["a"]), [])


def test_references_are_values_outside_strings_and_text_inside():
    hostile = "'); send(1); ('${1}"
    steps = call("load"), {"code": "${1}.append(n)\n[${1}, '${1}', ${inputs.a}]", "args": {"n": 2}}
    agent = agent_with([Spy("load", [hostile]).tool])
    result = agent.run("Go.", plan=plan(*steps), inputs={"a": datetime.date(2026, 1, 2)})
    assert result.outputs == {1: [hostile], 2: [[hostile, 2], "${1}", datetime.date(2026, 1, 2)]}


def test_a_statement_gives_none_and_code_may_repeat_for_each_item():
    steps = {"code": "x = 1"}, {"code": "${item} * 2", "for_each": [1, 2]}
    assert agent_with().run("Go.", plan=plan(*steps)).outputs == {1: None, 2: [2, 4]}


def test_a_tool_whose_name_python_cannot_spell():
    assert value_of("web_search('a')", [Spy("web-search").tool]) == "web-search:a"


@pytest.mark.parametrize(
    ("returns", "reply", "value"),
    [
        ("str", '"7"', '"7"'),
        ("int", "7", 7),
        ("bool", "false", False),
        ("[float]", "[1.5]", [1.5]),
        ("list[str]", '["a"]', ["a"]),
        ("{'n': int, 'tags': [str]}", '{"n": 1, "tags": []}', {"n": 1, "tags": []}),
    ],
)
def test_ask_gives_what_it_was_asked_for(returns, reply, value):
    assert value_of(f"ask('Say', returns={returns})", model=ScriptedModel(reply)) == value


def test_ask_sees_the_task_and_its_data_in_under_a_hundred_more_tokens():
    model, look = ScriptedModel("7"), Spy("look", "not for the model", read_only=True)
    value_of("look()\nask('How many?', {'n': 7}, returns=int)", [look.tool], model=model)
    [asked] = model.calls
    assert "Run it." in asked.text and '"n"' in asked.text and "not for" not in asked.text
    assert asked.tools == [] and len(asked.text) - len(asked.step) < 400


def test_an_ask_that_fails_raises():
    code = "try:\n    r = ask('Say')\nexcept Exception as e:\n    r = str(e)\nr"
    assert "no idea" in value_of(code, model=ScriptedModel("FAILED: no idea"))
    assert "line 1" in run_code("ask('Say')", model=ScriptedModel("FAILED: no idea")).error
