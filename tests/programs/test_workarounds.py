"""What the evaluator still does otherwise than CPython.

A case fails once the evaluator has caught up. Remove it then, with the workaround that it names.
"""

import ast

import pydantic_monty
import pytest

IMPORTS = "import datetime, itertools, re\n"
LACKING = {
    "Lazy": "xs = []\ng = (xs.append(n) for n in [1])\nxs",
    "map_": "list(map(lambda n: tool(n), [1]))",
    "filter_": "list(filter(lambda n: tool(n), [1]))",
    "zip_": "next(zip([1], [2]))",
    "enumerate_": "next(enumerate('a'))",
    "reversed_": "next(reversed([1]))",
    "sorted_": "sorted([1], key=lambda n: tool(n))",
    "sort_method": "xs = [1]\nxs.sort(key=lambda n: tool(n))\nxs",
    "extreme": "max([1, 2], key=lambda n: tool(n))",
    "read_out": "list(Calling())",
    "sum_": "sum(Calling())",
    "any_": "any(Calling())",
    "all_": "all(Calling())",
    "is_among": "1 in Calling()",
    "extend_method": "xs = []\nxs.extend(Calling())\nxs",
    "islice": "[n for n in itertools.islice(Calling(), 1)]",
    "method_of": "get = {1: 2}.get\nget(1)",
    "delete": "d = {1: 2}\ndel d[1]\nd",
    "unless_deleted": "x = 1\ndel x\n1",
    "new_error": "str(ValueError(1, 2))",
    "if_raised": "issubclass(ConnectionError, OSError)",
    "times": "datetime.timedelta(days=1) * 1.5",
    "isocalendar_method": "tuple(datetime.date(2026, 1, 1).isocalendar())",
    "utcnow_method": "datetime.datetime.utcnow().tzinfo",
    "strptime_method": "try:\n    r = datetime.datetime.strptime('26', '%Y')\nexcept ValueError:\n"
    "    r = None\nr",
    "fitted": "re.findall('a$', 'a\\n')",
    "subn": "re.sub('a', lambda found: 'b', 'a')",
    "expander": "re.sub('(a)', r'\\1_\\n', 'a')",
    "spelt_out": "re.findall(r'\\w', 'aü', re.A)",
    "is_misread": "datetime.date.fromisoformat('20240305')",
    "with_ascii_digits": "int('\\uff11')",
    "groupby": "[key for key, _ in itertools.groupby([1], lambda n: tool(n))]",
    "unknowns": "class Unknown:\n    def __bool__(self):\n        return False\nbool(Unknown())",
}
CALLING = """class Calling:
    def __init__(self):
        self.left = [1]
    def __iter__(self):
        return self
    def __next__(self):
        if not self.left:
            raise StopIteration
        return tool(self.left.pop())
"""


@pytest.fixture(scope="module")
def pool():
    with pydantic_monty.Monty() as workers:
        yield workers


def in_the_evaluator(pool, code):
    with pool.checkout() as session:
        return session.feed_run(IMPORTS + CALLING + code, external_lookup={"tool": abs})


def in_cpython(code):
    tree, names = ast.parse(IMPORTS + CALLING + code), {"tool": abs}
    last = ast.Expression(tree.body.pop().value)
    exec(compile(tree, "<code>", "exec"), names)
    return eval(compile(last, "<code>", "eval"), names)


def test_the_two_agree_where_nothing_is_lacking(pool):
    code = "[tool(-n) for n in Calling()]"
    assert in_the_evaluator(pool, code) == in_cpython(code) == [1]


@pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow")
@pytest.mark.parametrize("workaround", LACKING)
def test_a_workaround_is_still_needed(pool, workaround):
    wanted = in_cpython(LACKING[workaround])
    try:
        assert in_the_evaluator(pool, LACKING[workaround]) != wanted
    except pydantic_monty.MontyError:
        return


def test_lines_must_still_be_noted_since_a_traceback_forgets_them(pool):
    code = "def fail():\n    1 / 0\ntry:\n    fail()\nfinally:\n    pass"
    with pytest.raises(pydantic_monty.MontyRuntimeError) as raised:
        in_the_evaluator(pool, code)
    assert "fail" not in [frame.function_name for frame in raised.value.traceback()]
