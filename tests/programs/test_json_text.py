"""Text from a tool that holds a JSON array or object."""

import json

import pytest

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel
from tests.programs.running import run_code, value_of
from tests.support.builders import Spy

IMPORTS = "import collections, functools, itertools, json\n"
ARRAYS = ["[]", "[3, 0]", " [ ]\n" + " " * 20, json.dumps([*range(20, 0, -1)])]
OBJECTS = ["{}", '{"a": 1}', '{"first": 1, "second": [2]}']
AS_DATA = """[x for x in t]; list(x for x in t); list(t); sorted(t); set(t); [*t]; list(reversed(t))
list(enumerate(t)); list(zip(t, t)); list(map(str, t)); list(filter(None, t)); any(t); all(t)
max(t, default=0); next(iter(t), 0); not t; bool(t); 1 if t else 0; bool(t or 0); bool(t and 1)
[1 for x in [t] if x]; any([t]); all([t]); len(list(filter(None, [t]))); list(map(bool, [t]))
list(itertools.chain(t, t)); dict(collections.Counter(list(t))); dict.fromkeys(t, 0); total(t)
functools.reduce(lambda a, b: b, t, 0); list(itertools.pairwise(t)); 1 if read() else 0
list(itertools.chain(*[t, t])); list(itertools.chain.from_iterable([t]))"""
TOTAL = """def total(values):
    found = []
    found[:] = values
    found += values
    for each in values:
        found.append(each)
    while values:
        first, *rest = values
        return found, first, rest
"""
AS_TEXT = """t; str(t)[:1]; len(str(t)); list(t.strip()); len(t.lower()); len(f'{t}'); len(t + '')
'[' in str(t); t == '[]'; len('[]'); list('{}'); bool('[]'); len(json.dumps(json.loads(t)))
dict.fromkeys('a', t); bytes(t, 'ascii'); ''.join([t]); isinstance(t, str); json.dumps([t])
len(t.replace('x', '')); [len(s) for s in map(str, [t])]; len('%s' % t); len(t.split('x')[0])"""


def uses(table):
    return "[" + ", ".join(table.replace("\n", "; ").split("; ")) + "]"


@pytest.mark.parametrize("text", ARRAYS + OBJECTS)
def test_loops_and_truth_are_the_data_s_and_the_rest_is_the_text_s(text):
    code = f"{IMPORTS}{TOTAL}t = read()\n"
    for table, value in [(AS_DATA, json.loads(text)), (AS_TEXT, text)]:
        exec(code, names := {"read": lambda value=value: value})
        assert value_of(code + uses(table), [Spy("read", text).tool]) == eval(uses(table), names)


@pytest.mark.parametrize("text", ["[1]", ARRAYS[-1]])
@pytest.mark.parametrize("use", ["len(t)", "t[:1]", "'1' in t", "1 not in t"])
def test_what_could_mean_either_raises(text, use):
    error = run_code(f"try:\n    {use}\nexcept Exception:\n    pass", args={"t": text}).error
    assert "json.loads(t)" in error
    assert "str(t)" in error


def test_inside_a_result_and_inside_other_json_text():
    found = {"rows": ("[7]", json.dumps({"inner": "[]"})), "log": "[INFO] up"}
    code = (
        "r = read()\ns = 'x'\ns += r.rows[0]\n[r.rows[0][0], r.rows[1].inner or 0, len(r.log), s]"
    )
    assert value_of(code, [Spy("read", found).tool]) == [7, 0, 9, "x[7]"]


def test_a_text_parameter_gets_it_unchanged():
    def save(text: str) -> str:
        return f"<{text}>"

    assert value_of("save(t or 'none')", [save], args={"t": '{ "a":1 }'}) == '<{ "a":1 }>'


def test_a_dry_run_reads_for_its_items(eager_dry_runs):
    asked = []

    def look(n: int) -> str:
        asked.append(n)
        return "[]" if n else "[5]"

    code = "[n for n in ids if look(n)]"
    assert value_of(code, [look], read_only=["look"], args={"ids": "[1, 0, 2]"}) == [0]
    assert sorted(asked) == [0, 1, 2]


def test_in_a_later_step_and_after_a_pause(store):
    program = "t = read(1)\ns = str(t)\nreplan(s)"
    later = "pay(len(s))\npay(3 if t else 4)\nanswer('ok')"
    pay = Spy("pay")

    def agent(*programs):
        model = ScriptedModel(planner=list(programs), summarizer="Paid.")
        tools = [Spy("read", "[]").tool, pay.tool]
        return create_plan_and_execute_agent(
            tools, llm=model, plan_format="python", store=store, read_only=["read"], confirm=["pay"]
        )

    paused = agent(program, later).run("Pay.")
    assert agent("").resume(paused.run_id, [True, True]).status == "completed"
    assert pay.calls == [2, 4]
