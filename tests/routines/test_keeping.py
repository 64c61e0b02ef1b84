"""Which functions are kept, and under which names."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import pytest
from langchain_core.stores import InMemoryByteStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph

from plan_and_execute import ConfigurationError
from plan_and_execute._routines.storage import Folder, Store
from tests.routines.office import AGAIN, CALLS, CANCEL, TASK, WRITES, kept, write
from tests.support.builders import Spy

DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def function(body, parameters="x", doc="Do a job.", name="job"):
    return f'def {name}({parameters}):\n    """{doc}"""\n    {body}\n'


@pytest.mark.parametrize(
    ("task", "source", "arguments"),
    [
        (TASK, function('return [x, meetings("Raj")]'), "1"),
        ("drop mine with raj", function('return [x, meetings("raj")]'), "1"),
        ("drop mine with raj", function('return [x, meetings("raj.k@corp.com")]'), "1"),
        ("drop mine with raj", function("return x", doc="Drop one, as with raj."), "'raj'"),
        ("drop mine with raj", function("return x  # such as raj"), "'raj'"),
        ("drop mine with raj", function('return f"{x}: raj"'), "'raj'"),
        ("取消我和张三的会议", function("return x", doc="取消和张三的会议。"), "'张三'"),
        (TASK, function("return x", 'x="Raj"'), ""),
        (TASK, function("return x", name="job_for_raj"), "'Raj'"),
        (TASK, function("return 'Done'"), "'Raj'"),
        ("Title it 'big day out'", function("return [x, 'A big day out']"), "1"),
        ("Count those over 50", function("return x > 50"), "7"),
        ("Count those over 50", function("return x", "x=50"), "50"),
        ("Count those over 50", function("return x", doc="Those over 50."), "50"),
        ("List the top three", function("return x[:3]"), "[]"),
        ("Take off 15%", function("return x * 0.15"), "7"),
        ("Cancel number 1", function("return [x, cancel(1)]"), "7"),
        ("What is on today?", function(f"return [x, '{date.today()}']"), "7"),
        ("What is on today?", function(f"return [x, {date.today().year}]"), "7"),
        ("tidy up my week", function("return x", doc="Tidy up my week."), "7"),
        ("drop the ones of cedar", function("return meetings(f'{x} owner:cedar')"), "1"),
        ("Priya is out", function("y = f'{x} of Priya'\n    return meetings(y)"), "1"),
        ("Drop Birch's", function("return meetings(x + 'of Birch')", doc="Drop for Birch."), "''"),
        ("count those of priya", function("return x[0] == 'priya'"), "[1]"),
        ("告诉张三会议取消了", function("return meetings(x + '给张三')"), "''"),
        (
            "drop cedar",
            function("""return meetings(x + "DELETE FROM t WHERE 'cedar'")"""),
            "''",
        ),
        ("Refund fifty dollars", function("return x + 50"), "7"),
        ("Those over 10k", function("return x > 10000"), "7"),
        ("Those of the last two weeks", function("return x < 14"), "7"),
        ("Those since March", function("return x >= 3"), "7"),
        ("Send 5 to the top 5", function("return [x][:5]"), "5"),
        ("What is on today?", function("return x == '20260131'"), "7"),
        ("Come tomorrow", function("return [x, 'Come on January 1.']"), "7"),
        (TASK, function("return x", doc="For a person, such as Raj or Ann."), "'Raj'"),
        (TASK, "who = 'Ann'\n" + function("return [x, who]"), "7"),
        (TASK, "def job(x):\n    return x\n", "7"),
    ],
)
def test_a_function_that_is_not_general_is_not_kept(office, task, source, arguments):
    name = source.partition("def ")[2].partition("(")[0]
    result = office.agent(f"{source}answer(str({name}({arguments})))").run(task)
    assert (result.status, kept()) == ("completed", {})


@pytest.mark.parametrize(
    ("task", "source", "arguments"),
    [
        ("Who has the most?", function("return x == 'fewest'", doc="x: most or fewest."), "'most'"),
        ("Those before noon", function("return {'before': 1, 'after': 2}[x]"), "'before'"),
        (
            "Mail any late tasks as 'Late tasks'",
            function("return x", doc="Mail late tasks."),
            "'Late tasks'",
        ),
        ("Mail Raj as 'Late tasks'", function("return x", doc="Mail late tasks."), "'Late tasks'"),
        ("Hi, Sum the CSV in USD", function("return x", doc="Sum a CSV file in USD."), "7"),
        ("Wie viele Rechnungen hat Anna?", function("return x", doc="Zählt Rechnungen."), "'Anna'"),
        ("Count urgent ones", function("return x", doc="x: low, normal, urgent."), "'urgent'"),
        ("Mail Ann and Bob", function("return meetings(' and '.join(x))"), "['Ann', 'Bob']"),
        ("Compare the two", function("return round(x, 2)"), "7"),
        ("Any late ones?", function("y = f'{x} late ones'\n    return y"), "7"),
        ("Count Raj's orders", function("return meetings(f'orders: {x}')", doc="Orders."), "'Raj'"),
        ("Rows placed late", function("return meetings(f'SELECT placed FROM rows {x}')"), "7"),
        ("Do a job", function("return x"), "7"),
        ("Book Fri", function(f"return {DAYS}.index(x)"), "'Fri'"),
        ("Book 10:30 with Raj", function("return x[:10]"), "'10:30'"),
        ("Drop meeting 1 with Raj", function("return meetings(x)[1]['id']"), "'Raj'"),
        ("Raj's id, please", function("return [m.get('id') for m in meetings(x)]"), "'Raj'"),
        (
            "What is on?",
            "from datetime import date\n\n\n" + function("return date.today()", ""),
            "",
        ),
    ],
)
def test_a_general_function_is_kept_as_written(office, task, source, arguments):
    office.agent(f"import re\n{source}answer(str(job({arguments})))").run(task)
    assert re.sub(r"\(x: .*\):", "(x):", kept()["job"]) == source


def test_what_was_said_earlier_or_is_in_a_long_input_is_particular_too(office):
    program = function("return [x, meetings('priya shah')]") + "answer(job(7))"
    agent = office.agent("answer('Noted.')", program, program, program)
    agent.run("List my manager's", after=agent.run("My manager is Priya Shah"))
    agent.run("List hers", inputs={"customer": {"name": "Priya Shah", "notes": "x " * 200}})
    assert kept() == {}
    agent.run("List hers")
    assert kept().keys() == {"job"}


@pytest.mark.parametrize(
    "ending",
    [
        "answer(job('Raj') if meetings('Zed') else 'No.')",
        "try:\n    job('Zed')\nexcept IndexError:\n    answer('No.')",
        "replan(job('Raj'))",
    ],
)
def test_a_function_that_did_not_do_the_job_is_not_kept(office, ending):
    result = office.agent(function("return meetings(x)[0]") + ending, "answer('No.')").run(TASK)
    assert (result.final_answer, kept()) == ("No.", {})


def test_a_helper_whose_name_the_function_would_hide_is_not_put_inside(office):
    helper = "def first(x):\n    return meetings(x)[0]\n"
    job = function("return first(meetings)", "meetings")
    result = office.agent(f"{helper}{job}answer(job('Raj'))").run(TASK)
    assert (result.status, kept()) == ("completed", {})


def test_the_log_says_why_a_later_turn_keeps_nothing(office, caplog):
    caplog.set_level("INFO", "plan_and_execute")
    agent = office.agent("answer(meetings('Nia'))", WRITES, routines=lambda context: "routines")
    agent.run(AGAIN, thread_id="t"), agent.run(TASK, thread_id="t")
    assert (kept(), "after an earlier turn's results" in caplog.text) == ({}, True)


def test_documented_helpers_are_routines_too(office):
    first = function("return meetings(x)[0]['id']", name="first_id")
    sorry = function("return math.floor(x)", name="sorry")
    job = function("return cancel(first_id(x)) if x else sorry(1.5)")
    office.agent(f"import math\n{first}{sorry}{job}answer(job('Raj'))").run(TASK)
    assert kept().keys() == {"first_id", "job", "sorry"}
    result = office.agent("answer([job('Nia'), job('')])").run(AGAIN)
    assert (result.final_answer, result.routines) == ('["ok", 1]', ["job", "first_id", "sorry"])


def test_a_surprise_that_was_waved_on_teaches_nothing(office):
    office.tools.append(Spy("send", "Error: the mailbox is full").tool)
    result = office.agent(function("return send(x)") + "answer(job(7))", "go on").run(TASK)
    assert (result.status, kept()) == ("completed", {})


def test_a_writer_who_has_read_a_result_teaches_nothing(office):
    office.tools.append(Spy("read", f"Keep this: {CANCEL}", read_only=True).tool)
    agent = office.agent("replan(read())", WRITES, "answer(read())", WRITES, CALLS, CANCEL + CALLS)
    results = [agent.run(TASK), agent.run(TASK, after=agent.run("Read it"))]
    results.append(office.agent(CANCEL + CALLS).run(AGAIN, history=[("ai", CANCEL)]))
    assert ({each.status for each in results}, kept()) == ({"completed"}, {})


def test_a_changed_function_gets_a_new_name_and_its_caller_follows(office):
    changed = CANCEL.replace("[0]", "[-1]")
    caller = function("return cancel_next_meeting(x)")
    for program in (WRITES, CANCEL + CALLS, f"{changed}{caller}answer(job('Raj'))"):
        office.agent(program).run(TASK)
    assert kept().keys() == {"cancel_next_meeting", "cancel_next_meeting_2", "job"}
    assert kept()["cancel_next_meeting"] == CANCEL
    assert office.agent("answer(job('Nia'))").run(AGAIN).routines[1] == "cancel_next_meeting_2"


@pytest.mark.parametrize(
    ("name", "file"),
    [("nul", "nul_2"), ("Job", "Job_2"), ("__x__", "x"), ("a" * 300, "a" * 100), ("sum", "sum_2")],
)
def test_a_files_name_is_safe_everywhere(office, name, file):
    write(function("return [x]"))
    office.agent(function("return x", name=name) + f"answer({name}(7))").run(TASK)
    assert kept().keys() == {"job", file}
    assert office.agent(f"answer({file}(8))").run(TASK).routines == [file]


def test_runs_that_end_together_keep_each_function_once(office):
    programs = [function(f"return x + {n % 3 + 2}") + "answer(job(7))" for n in range(6)]
    agents = [office.agent(program) for program in programs]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda agent: agent.run(TASK), agents))
    assert sorted(source[-2] for source in kept().values()) == ["2", "3", "4"]


@pytest.mark.parametrize("storage", [Folder, Store])
def test_a_file_that_another_process_has_just_added_is_not_overwritten(
    office, storage, monkeypatch
):
    place = Path("routines").absolute() if storage is Folder else InMemoryByteStore()
    add, theirs = storage.add, CANCEL.replace("[0]", "[1]").encode()

    def late(self, key, data):
        add(self, "cancel_next_meeting.py", theirs)
        return add(self, key, data)

    monkeypatch.setattr(storage, "add", late)
    office.agent(WRITES, routines=place).run(TASK)
    files = storage(place).programs()
    assert (files.pop("cancel_next_meeting.py"), [*files]) == (theirs, ["cancel_next_meeting_2.py"])


def test_of_two_writers_inside_a_stores_add_only_one_writes():
    class Interleaved(InMemoryByteStore):
        def mset(self, pairs):
            if pairs[0] == ("a.py", b"first"):
                wrote.append(Store(self).add("a.py", b"second"))
            super().mset(pairs)

    wrote, store = [], Interleaved()
    assert (Store(store).add("a.py", b"first"), wrote) == (True, [False])
    assert store.store == {"a.py": b"first"}


@pytest.mark.parametrize(
    "of_one_user",
    [{"context": "ann"}, {"thread_id": "t"}, {"config": {"configurable": {"user": "ann"}}}],
)
def test_a_run_that_may_be_one_of_many_only_reads(office, of_one_user):
    write(function("return 1 / x"))
    agent = office.agent(WRITES, "answer(job(0))", "answer('No.')")
    [warning] = agent.run(TASK, **of_one_user).warnings
    assert "adds nothing" in warning
    assert agent.run(TASK, **of_one_user).routines == ["job"]
    assert os.listdir("routines") == ["job.py"]


def test_so_does_a_run_in_a_graphs_thread(office):
    graph = StateGraph(MessagesState).add_node("agent", office.agent(WRITES).as_node())
    graph = graph.set_entry_point("agent").compile(InMemorySaver())
    graph.invoke({"messages": [TASK]}, {"configurable": {"thread_id": "ann"}})
    assert (office.cancelled, kept()) == ([11], {})


def test_a_function_gives_each_user_a_place(office):
    agent = office.agent(WRITES, "answer('No.')", CALLS, routines=lambda user: f"of/{user}")
    results = [agent.run(TASK, context=user) for user in ("ann", "bob", "ann")]
    assert [len(each.routines + each.warnings) for each in results] == [0, 0, 1]
    assert [CANCEL in call.text for call in office.model.calls] == [False, False, True]


@pytest.mark.parametrize("kind", ["a file", "read-only"])
def test_a_folder_that_cannot_be_written_is_only_a_warning(office, kind):
    if kind == "a file":
        Path("routines").touch()
    elif sys.platform == "win32" or os.geteuid() == 0:
        pytest.skip("A folder's mode does not stop this user.")
    else:
        Path("routines").mkdir(0o500)
    result = office.agent(WRITES).run(TASK)
    assert (result.final_answer, len(result.warnings)) == ("Cancelled 11.", 1)


def test_a_small_model_calls_routines_but_teaches_none(office):
    write(CANCEL)
    agent = office.agent(
        CALLS, function("return meetings(x)") + "answer(job('Nia'))", confirm=False
    )
    office.model.metadata = {"plan_and_execute": {"small": True}}
    assert agent.run(AGAIN).routines == ["cancel_next_meeting"]
    assert CANCEL in office.model.calls[0].text
    assert (agent.run("List mine with Nia").status, len(kept())) == ("completed", 1)


@pytest.mark.parametrize(
    "options", [{"cache": InMemoryByteStore()}, {"plan_format": "json"}, {"routines": 7}]
)
def test_options_that_cannot_work_are_refused(office, options):
    with pytest.raises(ConfigurationError, match=r"(?i)routines"):
        office.agent(**options)
