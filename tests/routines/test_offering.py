"""Which routines the planner is shown, and what a call of one means."""

import os
import time

import pytest
from langchain.agents.middleware import PIIMiddleware, wrap_model_call
from langchain_core.stores import InMemoryByteStore

from plan_and_execute import Plan
from tests.routines.office import AGAIN, CALLS, CANCEL, TASK, WRITES, kept, write
from tests.routines.test_keeping import function
from tests.support.builders import Spy


def test_a_store_serves_as_a_folder_does(office):
    agent = office.agent(WRITES, CALLS, routines=(store := InMemoryByteStore()))
    agent.run(TASK)
    assert store.mget(["cancel_next_meeting.py"]) == [CANCEL.encode()]
    assert agent.run(AGAIN).routines == ["cancel_next_meeting"]


def test_the_prompt_does_not_grow_and_its_fixed_part_is_the_same(office):
    write(CANCEL)
    sizes, fixed = [], set()
    for numbers in (range(1000, 1010), range(1010, 2000)):
        for n in numbers:
            write(function("return x", doc="Tidy the next thing.", name=f"job_{n}"))
        shown = office.shown()
        assert CANCEL in shown
        sizes.append(len(shown))
        fixed.add(office.model.calls[0].messages[0].text)
    assert (sizes[0], len(fixed)) == (sizes[1], 1)


@pytest.mark.parametrize("age", [0, 100])
def test_an_edit_or_a_deletion_counts_at_once(office, age):
    path, then = write(CANCEL), time.time() - age
    for n in "012":
        path.write_text(CANCEL.replace("[0]", f"[{n}]"))
        os.utime(path, (then, then + int(n) * bool(age)))
        assert f"(name)[{n}]" in office.shown()
    path.unlink()
    assert "cancel_next_meeting" not in office.shown()


def test_one_whose_tool_has_changed_is_not_offered_and_can_be_learned_again(office):
    office.agent(WRITES).run(TASK)
    office.tools[0].__doc__ = "The meetings with a person, latest first."
    assert "cancel_next_meeting" not in office.shown()
    office.agent(WRITES).run(TASK)
    assert kept().keys() == {"cancel_next_meeting"}
    assert office.shown().count("def cancel_next_meeting") == 1


def test_only_the_routine_that_failed_is_blamed_and_its_callers_wait_for_it(office):
    path = write(function("return 1 / x", name="inner"))
    write(function("return inner(x)", name="outer"))
    write(function("return x", name="other"))
    result = office.agent("answer(outer(other(0)))", "answer('No.')").run(TASK)
    assert ["inner" in each for each in result.warnings] == [True]
    assert [name in office.shown() for name in ("def outer", "def other")] == [False, True]
    path.write_text(function("return x and 1 / x", name="inner"))
    assert "def outer" in office.shown()


@pytest.mark.parametrize(
    ("body", "replan"),
    [
        ("if not x:\n        raise ValueError(\n            'No.')\n    return x", "answer('No.')"),
        ("if not x: raise ValueError('No.')\n    return x", "answer('No.')"),
        ("assert x\n    return x", "answer('No.')"),
        ("return 1 / x", "answer(job(2))"),
    ],
)
def test_a_bad_call_does_not_retire_a_routine(office, body, replan):
    write(function(body))
    result = office.agent("answer(job(0))", replan).run(TASK)
    assert (len(office.model.calls), result.warnings, "def job" in office.shown()) == (2, [], True)


def test_a_replan_that_has_to_rewrite_a_routine_does_not_save_it(office):
    write(function("return 1 / x"))
    office.agent("answer(job(0))", function("return x") + "answer(job(0))").run(TASK)
    assert "def job" not in office.shown()


def test_a_retired_routine_that_is_written_again_and_works_is_back(office):
    write(source := function("return 1 / x"))
    office.agent("answer(job(0))", "answer('No.')").run(TASK)
    assert "def job" not in office.shown()
    office.agent(source + "answer(job(2))").run(TASK)
    assert (kept().keys(), "def job" in office.shown()) == ({"job"}, True)


def test_a_caller_that_an_edit_broke_is_back_when_the_edit_is_undone(office):
    path = write(function("return x", name="inner"))
    write(function("return inner(x)[0]", name="outer"))
    office.agent("answer(outer(7))", "answer('No.')").run(TASK)
    assert [name in office.shown() for name in ("def outer", "def inner")] == [False, True]
    path.write_text(function("return [x]", name="inner"))
    assert "def outer" in office.shown()


def test_a_callers_mistake_is_not_the_routines(office):
    write(CANCEL)
    office.agent("answer(cancel_next_meeting('Nia') + 1)", "answer('No.')").run(AGAIN)
    assert CANCEL in office.shown()


def test_one_that_needs_a_tool_which_the_run_lacks_is_not_offered(office):
    @wrap_model_call
    def only_reads(request, handler):
        return handler(request.override(tools=[t for t in request.tools if t.name != "cancel"]))

    write(CANCEL)
    write(function("return cancel_next_meeting(x)"))
    assert "cancel_next_meeting" not in office.shown(tools=["meetings"])
    office.agent(CALLS, "answer('No.')", middleware=[only_reads]).run(AGAIN)
    assert "cancel_next_meeting" not in office.model.calls[0].text
    assert not office.cancelled


def test_middleware_masks_what_is_shown_but_not_what_runs(office):
    write(function("return len(x + 'ann@corp.com')"))
    result = office.agent("answer(job(''))", middleware=[PIIMiddleware("email")]).run(TASK)
    assert (result.final_answer, "ann@" in office.model.calls[0].text) == ("12", False)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("job.py", b"\xff\xfe\x00"),
        ("job.py", function("return 'é'").encode("latin-1")),
        ("job.py", function("return x\0")),
        ("job.py", function("return x") + "#" * 50_000),
        ("job.py", function("return x") + "cancel(11)\n"),
        ("job.py", function("return " + "-" * 5000 + "x")),
        ("job.py", function("return ${1}")),
        ("job.py", function("return typo(x)")),
        ("job.py", "import subprocess\n" + function("return x")),
        ("job.py", "from math import *\n" + function("return floor(x)")),
        ("job.py", ""),
        ("my job (1).py", function("return x")),
        ("cancel.py", function("return x", name="cancel")),
    ],
    ids=lambda value: ascii(value)[-24:],
)
def test_a_file_that_cannot_be_used_is_named(office, name, data):
    write(data, name)
    write(CANCEL)
    result = office.agent(CALLS).run(AGAIN)
    assert (office.cancelled, [name in each for each in result.warnings]) == ([21], [True])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_was_saved_on_windows_is_read(office, encoding):
    write(CANCEL.replace("\n", "\r\n").encode(encoding), "cancel_next_meeting.py")
    assert office.agent(CALLS).run(AGAIN).final_answer == "Cancelled 21."


def test_each_routine_keeps_its_own_imports(office):
    write("import datetime\n" + function("return datetime.date(x, 1, 1).year", name="a"))
    write("from datetime import datetime\n" + function("return datetime(x, 2, 1).month", name="b"))
    write("from math import floor\n" + function("return floor(x)", name="c"))
    result = office.agent("floor = 9\nanswer([a(7), b(7), c(1.5), floor])").run(TASK)
    assert result.final_answer == "[7, 2, 1, 9]"


def test_a_routines_import_hides_no_builtin_from_the_program(office):
    write("from math import pow\n" + function("return pow(x, 2)"))
    assert office.agent("answer([job(3), pow(3, 2)])").run(TASK).final_answer == "[9.0, 9]"


@pytest.mark.parametrize("clash", ["max = 3\n", "inner = 3\n", "def inner(x):\n    return 3\n"])
def test_a_name_that_would_change_a_routine_goes_back_to_the_model(office, clash):
    write(function("return max(x, 5)", name="inner"))
    write(function("return inner(x)"))
    assert office.agent(clash + "answer(job(1))", "answer(job(1))").run(TASK).final_answer == "5"
    assert "another name" in office.model.calls[1].text


OWN_INNER = "def inner(x):\n    return 3\n"


@pytest.mark.parametrize(
    ("first", "second"),
    [("replan(job(1))", OWN_INNER), (OWN_INNER + "replan(inner(1))", "")],
)
def test_so_does_one_across_a_replan(office, first, second):
    write(function("return x", name="inner"))
    write(function("return inner(x)"))
    result = office.agent(first, second + "answer(job(1))", "answer('No.')").run(TASK)
    assert (result.final_answer, "another name" in office.model.calls[2].text) == ("No.", True)


def test_a_variable_may_have_the_name_of_a_routines_package(office):
    write("import os.path\n" + function("return os.path.basename(x)"))
    assert office.agent("os = 'a/b'\nanswer(job(os) + os)").run(TASK).final_answer == "ba/b"


def test_only_those_that_ran_are_named(office):
    write(function("return x", name="a"))
    write(function("return x", name="b"))
    agent = office.agent("answer(a(1) if meetings('Raj') else b(2))", "answer(b(2) or a(1))")
    first = agent.run(TASK, thread_id="t")
    assert (first.routines, agent.run(AGAIN, thread_id="t").routines) == (["a"], ["b"])


def test_a_replan_has_the_runs_own_copy_and_a_later_turn_has_the_edit(office):
    path = write(function("return x + 1"))
    office.tools.append(Spy("edit", lambda x: path.write_text(function("return x + 2"))).tool)
    agent = office.agent("edit()\nreplan(job(0))", "answer(job(0))", "answer(job(0))")
    first = agent.run(TASK)
    assert (first.final_answer, agent.run(AGAIN, after=first).final_answer) == ("1", "2")


def test_a_saved_plan_needs_no_folder(office):
    path = write(CANCEL)
    office.agent(CALLS).plan(AGAIN).save("plan.json")
    path.unlink()
    assert office.agent().run(AGAIN, plan=Plan.load("plan.json")).final_answer == "Cancelled 21."


@pytest.fixture
def many_tools(office):
    write(CANCEL)
    office.tools.append(Spy("other").tool.model_copy(update={"description": "Lengthy. " * 500}))


def test_where_a_routine_may_fit_the_tools_are_not_sent(office, many_tools):
    result = office.agent(CALLS).run("Cancel the next one with Nia")
    [asked] = office.model.calls
    assert (result.final_answer, "Lengthy" in asked.text) == ("Cancelled 21.", False)


@pytest.mark.parametrize(
    "reply",
    ["NONE", "None.", "answer('I cannot.')", "It is close, but no.", f"cancel(11)\n{CALLS}"],
)
def test_the_tools_are_sent_unless_the_reply_only_calls_routines(office, many_tools, reply):
    result = office.agent(reply, "answer(cancel(22))").run("Cancel my last meeting with Nia")
    assert ["Lengthy" in each.text for each in office.model.calls] == [False, True]
    assert (office.cancelled, result.routines) == ([22], [])


def test_an_unrelated_task_takes_one_request(office, many_tools):
    assert "Lengthy" in office.shown("Who is Raj?")


def test_a_replan_after_a_short_request_has_the_tools(office, many_tools):
    agent = office.agent(CALLS.replace("Nia", "Zed"), "answer(cancel(22))")
    agent.run("Cancel my next meeting with Zed")
    assert ["Lengthy" in each.text for each in office.model.calls[:2]] == [False, True]
