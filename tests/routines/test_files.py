"""A routine that was kept, run later from its file."""

from datetime import date
from decimal import Decimal

import pytest

from plan_and_execute import Plan, PlanError
from tests.routines.office import TASK, kept, write
from tests.routines.test_keeping import function


def run(office, path="routines/job.py", **inputs):
    return office.agent().run("Run.", plan=Plan.load(path), inputs=inputs).final_answer


@pytest.mark.parametrize(
    ("argument", "body", "text", "answer"),
    [
        ("'7'", "x * 2", "21", "2121"),
        ("7", "x * 2", "21", "42"),
        ("x=-7", "x * 2", "1.25", "2.5"),
        ("True", "not x", "false", "True"),
        ("Decimal('7')", "x * 2", "1.10", "2.20"),
        ("date(2001, 2, 3)", "x.month", "2002-05-06", "5"),
        ("[date.fromisoformat('2001-02-03')]", "x[0].day", '["2002-05-06"]', "6"),
    ],
)
def test_text_is_read_as_the_type_that_it_was_learned_with(office, argument, body, text, answer):
    imports = "from datetime import date\nfrom decimal import Decimal\n"
    program = f"{imports}{function(f'return str({body})')}answer(job({argument}))"
    office.agent(program).run(TASK)
    assert run(office, x=text) == answer


@pytest.mark.parametrize(
    ("kind", "body", "good", "answer", "bad"),
    [
        ("Path", "x.suffix", "a.csv", ".csv", 7),
        ("UUID", "x.hex[:3]", "abc" * 10 + "de", "abc", "bad"),
        ("list[date]", "x[0].day", ["2002-05-06"], "6", ["soon"]),
        ("str", "x * 2", "1", "11", 1),
    ],
)
def test_an_input_is_converted_or_refused(office, kind, body, good, answer, bad):
    imports = "from datetime import date\nfrom pathlib import Path\nfrom uuid import UUID\n"
    write(imports + function(f"return {body}", f"x: {kind}"))
    assert run(office, x=good) == answer
    with pytest.raises(PlanError, match="The input 'x' cannot be"):
        run(office, x=bad)


def test_a_type_holds_though_a_helper_uses_its_name(office):
    write("from datetime import date\n" + function("return echo(x.day)", "x: date"))
    write(function("return date", "date", name="echo"))
    assert run(office, x="2002-05-06") == "6"


@pytest.mark.parametrize("file", ["job.py", "job.json", "job.yaml"])
def test_a_saved_plan_keeps_the_types_that_it_was_written_for(office, file):
    agent = office.agent("fee = inputs.amount * 2\nanswer(f'{fee} in {inputs.day:%B}')")
    agent.plan("Double it.", inputs={"amount": Decimal, "day": date}).save(file)
    assert run(office, file, amount="1.10", day="2002-05-06") == "2.20 in May"
    with pytest.raises(PlanError, match="amount"):
        run(office, file, amount="some", day="2002-05-06")


@pytest.mark.parametrize(
    "source",
    [
        "ID = 11\n" + function("return cancel(ID)", ""),
        function("return cancel(ID)", "") + "ID = 11\n",
        "def one():\n    return 11\n" + function("return cancel(one())", ""),
        "def job():\n    return cancel(11)\n",
    ],
)
def test_a_file_that_is_nearly_a_routine_is_refused(source):
    with pytest.raises(PlanError, match="one function with a docstring"):
        Plan.load(write(source, "job.py"))


@pytest.mark.parametrize("call", ["move(x, 'b')  # é", "move((x or 'é'), 'b')", "f'{move(x)}'"])
def test_a_tools_parameters_may_change_places(office, call):
    def move(source: str = "", target: str = "b") -> str:
        """Move it."""
        return f"{source} to {target}"

    office.tools.append(move)
    office.agent(function(f"return {call}") + "answer(job('a'))").run(TASK)
    assert ("#" in kept()["job"], "def job" in office.shown()) == ("#" in call, True)

    def move(target: str = "b", source: str = "") -> str:
        """Move it."""
        return f"{source} to {target}"

    office.tools[-1] = move
    assert (run(office, x="c"), "def job" in office.shown()) == ("c to b", False)


def test_a_file_does_not_take_the_place_of_a_tool_that_was_called(office):
    write(function("return 'the file'", name="cancel"))
    office.agent(function("return cancel(x)") + "answer(job(11))").run(TASK)
    assert (run(office, x=21), office.cancelled) == ("ok", [11, 21])
