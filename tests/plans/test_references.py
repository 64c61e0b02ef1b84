from collections import defaultdict, namedtuple
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from plan_and_execute import PlanError
from plan_and_execute._plan.references import escape, near_misses, repoint
from plan_and_execute._plan.replies.returns import read_returns
from plan_and_execute._plan.resolving import ReferenceResolver
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.text import excerpt

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


class Item(BaseModel):
    name: str

    @property
    def costly(self):
        raise AssertionError("a path must call nothing")


@dataclass
class Box:
    size: int
    _secret: str = "hidden"


OUTPUTS = {
    1: {"items": [Item(name="rose")], "unit price": 2.5, "价格": 3, 7: "seven"},
    2: '{"a": [true, null]}',
    3: "${1}",
    4: Box(4),
    5: namedtuple("Point", "x y")(1, 2),
    6: -3,
    7: defaultdict(list),
}
VALUES = ReferenceResolver(OUTPUTS, {"city": "北京"}, item={"id": 9})


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${1.items[0].name}", "rose"),
        ("${1.items[-1]}", Item(name="rose")),
        ("${ 1.items.0.name }", "rose"),
        ('${1["unit price"]}', 2.5),
        ("${1['unit price']}", 2.5),
        ("${1.价格}", 3),
        ("${1[7]}", "seven"),
        ("${2.a[0]}", True),
        ("is ${2.a} in ${inputs.city}", "is [true, null] in 北京"),
        ("all: ${1.items}", 'all: [{"name": "rose"}]'),
        ("${3}", "${1}"),
        ("see ${3}", "see ${1}"),
        ("${4.size}${5.y}", "42"),
        ("${item.id}", 9),
        ("$100 and ${HOME} and ${items}", "$100 and ${HOME} and ${items}"),
        ("$${6}", "$-3"),
        (r"\${1}", "${1}"),
        ({"k": ["${6}", 1]}, {"k": [-3, 1]}),
    ],
)
def test_resolving(template, expected):
    assert VALUES.resolve(template) == expected


@pytest.mark.parametrize(
    ("template", "shape"),
    [
        ("${1.items[3]}", "a list of 1 items"),
        ("${1.items[0].costly}", 'fields ["name"]'),
        ("${1.items[0].model_dump}", 'fields ["name"]'),
        ("${4._secret}", 'fields ["size"]'),
        ("${4.__class__}", 'fields ["size"]'),
        ("${3.upper}", "the text '${1}'"),
        ("${7.new}", "keys []"),
    ],
)
def test_a_bad_path_gives_the_real_shape(template, shape):
    with pytest.raises(PlanError) as raised:
        VALUES.resolve(template)
    assert shape in str(raised.value)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("${6}**2", "(-3)**2"),
        ("1 + ${6} ^ 2", "1 + (-3) ^ 2"),
        ("${6}²", "(-3)²"),
        ("5 - ${6}", "5 - -3"),
    ],
)
def test_a_negative_number_keeps_its_sign_under_a_power(expression, expected):
    assert VALUES.arguments({"expression": expression}, ToolSpec("any")) == {"expression": expected}


texts = st.lists(
    st.sampled_from([*"${}[].\\\"' 1267-", "${", "${1", "item", "inputs", "items", "²"])
    | st.text(max_size=2)
).map("".join)


@seeded
@given(texts)
def test_any_text_gives_a_value_or_our_error(text):
    assert isinstance(near_misses(text), list) and isinstance(repoint(text, {1: 2}), str)
    try:
        assert isinstance(VALUES.text(text), str)
    except PlanError as error:
        assert "${" in str(error)


@seeded
@given(texts)
def test_escaped_text_comes_back_as_it_was(text):
    assert VALUES.text(escape(text)) == text and near_misses(escape(text)) == []


@seeded
@given(st.text(max_size=300), st.integers(0, 200))
def test_an_excerpt_keeps_to_its_limit(text, limit):
    assert len(excerpt(text, limit)) <= limit
    assert (excerpt(text, limit) == text) == (len(text) <= limit)


@pytest.mark.parametrize(
    ("reply", "returns", "expected"),
    [
        ('Here: {"n": "1,250.5", "more": 1}', {"n": "number"}, {"n": 1250.5, "more": 1}),
        ("42", {"n": "int"}, {"n": 42}),
        ('{"names": ["a", 2]}', {"names": "list[str]"}, {"names": ["a", "2"]}),
        ('{"rows": [{"ok": "yes"}]}', {"rows": [{"ok": "boolean"}]}, {"rows": [{"ok": True}]}),
        ('{"when": "today"}', {"when": "the day it opens"}, {"when": "today"}),
        ("I could not find it.", {"name": "string"}, None),
        ('{"n": true}', {"n": "number"}, None),
        ('{"n": 2.5}', {"n": "integer"}, None),
        ('{"n": "NaN"}', {"n": "number"}, None),
        ('{"n": 12', {"n": "number"}, None),
    ],
)
def test_returns_are_checked(reply, returns, expected):
    if expected is None:
        with pytest.raises(PlanError):
            read_returns(reply, returns)
    else:
        assert read_returns(reply, returns) == expected
