"""Values on their way into code and out of it."""

import dataclasses
import datetime
import enum
import json
import uuid
from collections import Counter, UserDict, defaultdict, deque, namedtuple
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from random import Random
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, HttpUrl

from plan_and_execute import create_plan_and_execute_agent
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


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"

    @property
    def is_warm(self):
        return self is Colour.RED


class Fare(BaseModel):
    id: uuid.UUID
    price: Decimal
    colour: Colour

    @property
    def tax(self):
        return self.price / 5


class Headers(UserDict):
    def __getitem__(self, key):
        return self.data[key.lower()]

    def __setitem__(self, key, value):
        self.data[key.lower()] = value

    def __contains__(self, key):
        return key.lower() in self.data


FARE = Fare(id=uuid.UUID(int=0xABC), price=Decimal(5), colour=Colour.RED)
BERLIN = ZoneInfo("Europe/Berlin")
SCALARS = [
    *(None, True, 2**64 + 1, -0.0, 1j, "é", b"\0", Decimal("1.10"), Fraction(1, 3), FARE.id),
    *(Path("a/b"), BERLIN, datetime.time(9, tzinfo=BERLIN), datetime.timedelta(0, 1, 1)),
    *(datetime.datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN, fold=fold) for fold in (0, 1)),
]
Point = namedtuple("Point", "x")
HOLDERS = [
    *(lambda x: [x], lambda x: (x,), lambda x: {"k": x}, lambda x: {1: x}, Point),
    *(lambda x: Headers(k=x), lambda x: defaultdict(list, {1: x}), lambda x: Parcel(1, x)),
    lambda x: [Counter("aa"), x],
]


def test_any_value_comes_back_as_it_went_in():
    random, values = Random(0), []
    for value in SCALARS * 10:
        for holder in random.choices(HOLDERS, k=random.randint(0, 3)):
            value = holder(value)
        values.append(value)
    back = value_of("[each for each in load()]", [Spy("load", lambda x: values).tool])
    assert [(type(each), repr(each)) for each in back] == [(type(v), repr(v)) for v in values]


def test_a_changed_field_is_what_cpython_would_hold():
    code = "from decimal import Decimal\nf = load()\nf.price, f.colour = Decimal('5.00'), 'blue'\nf"
    changed = value_of(code, [Spy("load", FARE).tool])
    assert (str(changed.price), changed.colour, changed.id) == ("5.00", Colour.BLUE, FARE.id)


def test_an_id_equals_its_text_and_a_path_leaves_as_a_path():
    code = f"""import pathlib, uuid
id, path = load()
text = '{FARE.id}'
[id == text, id in {{text}}, id == uuid.UUID(text), id != 'x',
 path == pathlib.Path('a'), path / 'b']"""
    tool = Spy("load", lambda x: (FARE.id, Path("a"))).tool
    assert value_of(code, [tool]) == [*[True] * 5, Path("a/b")]


def test_a_signature_says_what_code_gets():
    def fare() -> Fare:
        """Today's fare."""
        return FARE

    model = ScriptedModel(planner="f = fare()\nanswer(f'{f.id.hex[-3:]} {f.id.int} {f.price * 2}')")
    result = create_plan_and_execute_agent([fare], llm=model, plan_format="python").run("Go.")
    assert result.final_answer == "abc 2748 10"
    assert "id: UUID, price: Decimal" in model.calls[0].text


def test_a_mapping_keeps_its_way_of_looking_up():
    headers, groups = Headers(type="csv", size=1), defaultdict(list)
    code = """h, g = load()
g['a'].append(h.pop('SIZE'))
h['TYPE'] = h['Type'] + h.get('tYPE')
['Type' in h, h['type'], h, g]"""
    found = value_of(code, [Spy("load", lambda x: (headers, groups)).tool])
    assert found == [True, "csvcsv", {"type": "csvcsv"}, {"a": [1]}]
    assert (type(found[2]), found[3]["b"], len(headers), groups) == (Headers, [], 2, {})


@pytest.mark.parametrize(
    ("value", "use", "words"),
    [
        (defaultdict(lambda: 7), "load()['a']", "default of a tool's own mapping"),
        (Fraction(1, 3), "load() + 1", "unsupported operand"),
        (1, "load(lambda: 1)", "passing a function"),
        (object(), "f'{load()}'", "the text of <object>"),
        (object(), "str([load()])", "the repr of <object>"),
        (Fraction(0), "not load()", "the truth of 0"),
        (Fraction(1, 2), "hash(load())", "hash of this value"),
        (FARE, "load().tax", ".tax, since a record has only its fields"),
        (FARE, "getattr(load(), 'tax', 0)", ".tax, since"),
        (FARE, "load().model_copy()", "has no attribute 'model_copy'"),
        (FARE, "load().colour.is_warm", "an enum is its value"),
        (FARE, "getattr(load().colour, 'name', '')", "an enum is its value"),
        ([Colour.RED, enum.Enum("Light", {"STOP": "red"}).STOP], "load()[0].name", "an enum is"),
    ],
)
def test_what_cannot_cross_is_refused_by_name(value, use, words):
    code = f"try:\n    {use}\nexcept Exception:\n    pass"
    assert words in run_code(code, [Spy("load", lambda x: value).tool]).error


class Key:
    """Like an ObjectId, but equal whatever its case."""

    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text

    def __eq__(self, other):
        return isinstance(other, Key) and self.text.lower() == other.text.lower()

    def __hash__(self):
        return hash(("key", self.text.lower()))


def as_in_cpython(code, make):
    def load():
        return make()

    *start, last = code.split("\n")
    exec("\n".join(start), names := {"load": load})
    assert value_of(code, [load]) == eval(last, names)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [HttpUrl("https://a.example/1"), HttpUrl("https://a.example/2")],
        lambda: [IPv4Address(1), IPv4Address(2)],
        lambda: [Key("a"), Key("b")],
        lambda: [Fraction(1, 2), Fraction(1, 3)],
        lambda: [ValueError("a"), KeyError("b")],
    ],
    ids=["url", "address", "key", "fraction", "error"],
)
def test_an_object_has_its_own_text_and_equality(make):
    code = """import json
(a, b), (c, d) = load(), load()
more = [len({a, b, c}), {a: 1}.get(c), bool(a), a == None]
[f'{a}', '%s' % b, json.dumps([a], default=str), a == c, a != d, c in [b, a], *more]"""
    as_in_cpython(code, make)


def test_objects_are_equal_as_their_class_says_and_others_only_to_themselves():
    thing = object()
    code = "a, b, c, d, e, f = load()\nprint(d)\n[a == b, c == 1 / 2, d == e, d == f, bool(d)]"
    as_in_cpython(code, lambda: [Key("a"), Key("A"), Fraction(1, 2), thing, thing, object()])


@pytest.mark.parametrize(("later", "status"), [("a", "completed"), ("b", "failed")])
def test_an_object_that_is_read_again_must_have_the_same_text(tmp_path, later, status):
    texts, send = iter(["a", later]), Spy("send")
    load = Spy("load", lambda x: Key(next(texts)), read_only=True)

    def make():
        return agent_with([load.tool, send.tool], store=tmp_path / "runs.db", confirm=["send"])

    paused = make().run("Go.", plan=plan({"code": "k = load()\nsend('hello')\nstr(k)"}))
    assert make().resume(paused.run_id, True).status == status


def test_an_enum_has_its_name_and_value_and_a_deque_its_bound():
    code = """f, q = load()
q.append(3)
[f.colour.name, f.colour.value, hasattr(f, 'tax'), hasattr(f, 'fee'), q.popleft(), list(q)]"""
    as_in_cpython(code, lambda: (FARE, deque([1, 2], maxlen=2)))


def test_the_copy_of_a_model_is_a_model():
    code = "import copy\na, b = copy.copy(load()[0]), copy.deepcopy(load())[0]\na.id = 2\n[a, b]"
    as_in_cpython(code, lambda: [Order(id=1, items=["a"])])


@pytest.mark.parametrize(
    "error", [json.JSONDecodeError("bad", "", 0), InvalidOperation()], ids=type
)
def test_a_tools_error_of_the_standard_library_is_caught_by_its_name(error):
    code = """import decimal, json
try:
    load()
except (json.JSONDecodeError, decimal.InvalidOperation):
    pass"""
    assert run_code(code, [Spy("load", error).tool]).status == "completed"


class SoldOutError(ValueError):
    pass


@pytest.mark.parametrize("error", [SoldOutError("a"), EOFError("a"), KeyError(1)], ids=type)
def test_a_tools_error_has_the_name_of_its_own_class_after_a_pause_too(tmp_path, error):
    tools = [Spy("load", error, read_only=True).tool, Spy("send").tool]
    code = "try:\n    load()\nexcept Exception as e:\n    kept = e\nsend()\ntype(kept).__name__"

    def make():
        return agent_with(tools, store=tmp_path / "runs.db", confirm=["send"])

    paused = make().run("Go.", plan=plan({"code": code}))
    assert make().resume(paused.run_id, True).outputs[1] == type(error).__name__


@pytest.mark.parametrize("use", ["sum(t.price)", "[r for r in t]", "list(t)", "t"])
def test_a_changed_row_of_a_large_table_is_kept_or_refused(use):
    table = pytest.importorskip("pandas").DataFrame({"id": range(11_000), "price": 1})
    tools, code = [Spy("load", lambda x: table).tool], "t = load()\nt[:2][1].price = 50\n"
    assert value_of(f"{code}[t[1].price, t[-10_999].price, t[0].price]", tools) == [50, 50, 1]
    assert "changing a row" in run_code(code + use, tools).error
    code = "t = load()\nfor row in t:\n    row.price = 50\n    break\n"
    assert "changing a row" in run_code(code + use, tools).error
