import enum
import json
import sqlite3
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Any, Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from pydantic import BaseModel, Field

from plan_and_execute._engine.jobs import Failure, ToolResult
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result import make_result
from plan_and_execute._plan.result_parts import Usage
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import WrittenFloat
from plan_and_execute._runtime.failures import raised_again
from plan_and_execute._store.codec import UnstorableError, decode, encode
from plan_and_execute._store.store import Store

T = TypeVar("T")
Point = namedtuple("Point", "x y")
Colour = enum.StrEnum("Colour", "RED GREEN")
Access = enum.IntFlag("Access", "READ WRITE")


class Item(BaseModel, extra="allow"):
    unit_price: Decimal = Field(alias="unit price")
    note: Any = None
    _seen: int = 0

    @pydantic.field_validator("unit_price")
    @classmethod
    def add_tax(cls, price):
        return price * 2


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclass(frozen=True, slots=True)
class Frozen:
    name: str


@dataclass
class Order:
    count: int
    tags: list = field(default_factory=list)

    def __post_init__(self):
        self.count += 1
        self.derived = self.count * 2


def stored(value):
    """The data, after a trip through strict JSON in UTF-8."""
    text = json.dumps(encode(value), allow_nan=False, ensure_ascii=False)
    assert "\\u0000" not in text
    return json.loads(text.encode())


ITEM = Item(**{"unit price": "1.10", "note": (date(2024, 1, 2), b"x"), "more": {1}})
ITEM._seen = 3
PLAN = Plan(steps=[Step(id=1, description="Add", tool="add", args={"a": WrittenFloat("1.10")})])
VALUES = [
    {"z": [1, 2.0, -0.0, True, None], "a": "玫瑰"},
    [2**64, float("inf"), 1j, range(1, 9, 2), bytearray(b"\xff")],
    ["\0", "\ud83d\ude00", {"\udc80": 1}],
    {"$": "tuple", "value": [1]},
    {1: "a", (2, 3): frozenset({4}), None: {5}, Frozen("key"): Colour.RED},
    [OrderedDict(b=1), Counter("aab"), defaultdict(list, a=[1]), deque([1], 5)],
    [date.min, time(1, 2, 3, 4, UTC), timedelta(-1, 2, 3), datetime(2024, 1, 2)],
    datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=8), "CST")),
    [Decimal("1.10"), Fraction(1, 3), UUID(int=7), Path("a/b"), PureWindowsPath("C:/x")],
    pydantic.HttpUrl("https://example.com/a"),
    [Access.READ | Access.WRITE, Access(0), Point(1, (2,)), Order(1)],
    ITEM,
    Page[Item](items=[ITEM]),
    pydantic.RootModel[list[int]]([1]),
    AIMessage("hi", tool_calls=[{"name": "add", "args": {"a": 1}, "id": "1"}]),
    [ToolMessage("ok", tool_call_id="1", artifact=Point(1, 2)), Document("text", id="d")],
    [PLAN, Usage(by_step={1: Usage(model_calls=1)})],
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value)[:30])
def test_a_value_comes_back_the_same(value):
    back = decode(stored(value))
    assert (back, type(back), repr(back)) == (value, type(value), repr(value))


def test_values_saved_in_format_1_are_still_read(tmp_path):
    """The dump is never to be made again. New cases go at the end of VALUES."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(Path(__file__).with_name("values_v1.sql").read_text("utf-8"))
    with closing(Store(tmp_path / "old.db", create=False)) as store:
        saved = [decode(entry["value"]) for entry in store.read("values")[1:]]
    assert len(saved) == 18
    assert saved == VALUES[:18]


def test_what_equality_does_not_show():
    assert decode(stored(-(10**5000))) == -(10**5000)
    assert repr(decode(stored(float("nan")))) == "nan"
    assert decode(stored(PLAN)).steps[0].args["a"].text == "1.10"
    assert decode(stored(PLAN)).steps[0].model_fields_set == PLAN.steps[0].model_fields_set
    assert decode(stored(Order(1))).derived == 4
    assert decode(stored(AIMessage("hi").text)) == "hi"


def test_a_run_result_keeps_its_attributes():
    details = {"status": "completed", "steps": [], "usage": Usage(), "duration": 1.5}
    result = make_result(run_id="r", task="t", plan=PLAN, outputs={1: ITEM}, **details)
    back = decode(stored(result))
    assert (back, vars(back)) == (result, vars(result))


def test_plain_json_is_stored_as_it_is():
    assert encode(VALUES[0]) == VALUES[0]


KEYS = st.text() | st.just("$") | st.integers() | st.binary() | st.dates() | st.fractions()
LEAVES = KEYS | st.floats() | st.decimals() | st.datetimes() | st.timedeltas() | st.none()


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        LEAVES,
        lambda part: st.lists(part) | st.tuples(part) | st.dictionaries(KEYS, part),
        max_leaves=8,
    )
)
def test_any_nesting_comes_back_the_same(value):
    assert repr(decode(stored(value))) == repr(value)


def test_local_classes_of_one_name_are_told_apart():
    first, second = (pydantic.create_model("Reply", **{name: int}) for name in "ab")
    assert decode(stored([first(a=1), second(b=2)])) == [first(a=1), second(b=2)]
    twin = pydantic.create_model("Reply", a=int)
    assert type(decode(stored(twin(a=1)))) is twin


def test_a_class_that_changed():
    data = stored(Order(1))
    del data["value"]["fields"]["tags"]
    assert decode(data).tags == []
    data = stored(ITEM)
    del data["value"]["fields"]["note"]
    assert decode(data).note is None
    del data["value"]["fields"]["unit_price"]
    with pytest.raises(RunError, match="'unit_price' needs a default"):
        decode(data)


NEW_PROCESS = """
import json, sys
from typing import Generic, TypeVar
from pydantic import BaseModel
from plan_and_execute._store.codec import decode
T = TypeVar("T")
class Page(BaseModel, Generic[T]):
    items: list[T]
print(repr(decode(json.load(sys.stdin))))
"""


def test_a_new_process_finds_a_class_that_moved_to_the_script():
    data = json.dumps(encode(Page[Any](items=[Document("text")])))
    done = subprocess.run(
        [sys.executable, "-c", NEW_PROCESS], input=data, text=True, capture_output=True
    )
    assert done.stdout.strip() == f"Page(items=[{Document('text')!r}])", done.stderr


@pytest.mark.parametrize("name", ["this:Order", "subprocess:Popen", "builtins:print"])
def test_decoding_neither_imports_nor_calls(name):
    data = {**stored(Frozen("x")), "name": name}
    with pytest.raises(RunError, match=f"Import or define {name.replace(':', '.')}"):
        decode(data)
    assert "this" not in sys.modules
    assert decode(data, lenient=True) == {"name": "x"}
    assert decode({"$": "set", "value": [data]}, lenient=True) == [{"name": "x"}]


class Celsius(float):
    pass


def looped():
    items = []
    items.append({"again": items})
    return items


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rows": [1, object()]}, "type object (at value.rows[1])"),
        (Page(items=[pydantic.SecretStr("hunter2")]), "SecretStr (at value.items[0])"),
        ({"a b": Celsius(3)}, "Celsius (at value['a b'])"),
        (defaultdict(lambda: 1), "defaultdict"),
        (Order, "type type"),
        (looped(), "(at value[0].again) cannot be stored: it contains itself"),
        (json.loads("[" * 200 + "]" * 200), "nested"),
    ],
)
def test_what_cannot_be_stored_is_named(value, message):
    with pytest.raises(UnstorableError) as refusal:
        encode(value)
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("tag", ["date", "Decimal", "datetime", "model", "dict", "novel", []])
def test_damaged_data_is_our_error(tag):
    with pytest.raises(RunError, match="A saved value"):
        decode({"$": tag, "value": "?"})


def test_a_stored_error_of_ours_is_raised_again_as_its_class():
    stored = ToolResult(failure=Failure("Gone."), raised="plan_and_execute._core.errors:RunError")
    assert isinstance(raised_again(stored), RunError)
