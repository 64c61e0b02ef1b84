"""What tools have returned: learned from runs, and shown to the planner."""

from pathlib import Path

import pytest
from langchain.agents.middleware import PIIMiddleware
from langchain_classic.storage import LocalFileStore
from langchain_core.stores import InMemoryByteStore

from plan_and_execute import Plan, Step
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.shapes import in_words, shape_of
from plan_and_execute._routines import shapes
from plan_and_execute._routines.storage import storage_at
from tests.routines.office import Office, write

EVENT = {"id": "007", "start": "2025-03-01 09:00:00", "owner": "Raj"}
SEEN = "so far list[{id: str(digits), owner: str, start: str(YYYY-MM-DD HH:MM:SS)}]"
NONE = "No events found."


class Calendar(Office):
    def __init__(self):
        super().__init__()
        self.gives = [EVENT]

        def meetings(name: str):
            """The meetings with a person."""
            if isinstance(self.gives, Exception):
                raise self.gives
            return self.gives

        self.tools[0] = meetings

    def read(self, gives, *names, run={}, **options):  # noqa: B006
        """A run whose code tests each result."""
        self.gives = gives
        program = f"n = 0\nfor x in {[*names] or ['Raj']}:\n  if meetings(x): n += 1\nanswer(n)"
        return self.agent(program, "answer('No.')", **options).run("Count.", **run)


@pytest.fixture
def office():
    return Calendar()


def files():
    return {p: (p.read_text(), p.stat().st_ino) for p in Path("routines").rglob("results/*")}


def test_the_next_plan_is_shown_what_came_back(place, office):
    assert place.run(office.builder("answer(len(meetings('Raj')))")).warnings == []
    assert "so far" not in office.model.calls[0].text and "Raj" not in str(files())
    office.builder("answer('Hi.')")().plan("Greet.")
    assert f"meetings(name: str) -> any, {SEEN}: The" in office.model.calls[0].text


def test_a_stock_text_that_the_planner_was_shown_is_no_surprise(place, office):
    office.read(NONE, "Raj"), office.read(NONE, "Nia")
    result = place.run(office.builder("answer(meetings('Bo'))"))
    assert (result.final_answer, result.usage.model_calls) == (NONE, 1)
    assert f'so far str(e.g. "{NONE}")' in office.model.calls[0].text


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("len(r)", 0),
        ("[each.id for each in r]", []),
        ("'busy' if r else 'free'", "free"),
        ("min(r[:2], default=7)", 7),
        ("'events' in r and r.upper()", NONE.upper()),
    ],
)
@pytest.mark.parametrize("program", ["answer(look('Bo'))", "r = meetings('Bo')\nanswer({})"])
def test_a_stock_text_for_no_matches_acts_as_an_empty_list(place, office, program, code, value):
    write(f'def look(name):\n    "Look at meetings."\n    r = meetings(name)\n    return {code}')
    office.read([EVENT]), office.read(NONE, "Raj"), office.read(NONE, "Nia")
    result = place.run(office.builder(program.format(code)))
    assert (result.final_answer, result.usage.model_calls) == (str(value), 1)


def test_it_stays_text_from_a_tool_that_never_gave_a_list(office):
    office.read(NONE, "Raj"), office.read(NONE, "Nia")
    assert office.agent("answer(meetings('Bo')[:9])").run("Look.").final_answer == "No events"


@pytest.mark.parametrize(
    "program", ["tell('Bo')", "send(meetings('Bo'))", "send(f'See {meetings(\"Bo\")}')"]
)
def test_it_gets_to_an_effect_only_once_the_planner_has_seen_it(place, office, program):
    sent = []

    def send(text: str) -> None:
        """Send a text."""
        sent.append(text)

    office.tools.append(send)
    write('def tell(name):\n    "Tell of meetings."\n    send(meetings(name))')
    office.read([EVENT]), office.read(NONE, "Raj"), office.read(NONE, "Nia")
    result = place.run(office.builder(program, f"send('Free. {NONE}')\nanswer('Told.')"))
    assert (result.final_answer, sent) == ("Told.", [f"Free. {NONE}"])


def test_a_text_that_stopped_a_run_is_learned_too(office):
    office.gives = NONE
    for name in ("Raj", "Nia"):
        office.agent(f"answer(len(meetings('{name}')))", "answer('None.')").run("Count.")
    assert NONE in office.shown()


@pytest.mark.parametrize("before", [[EVENT], NONE, "Nothing found", "Try a longer name"])
def test_another_kind_than_was_shown_is_a_surprise_each_time(office, before):
    office.read([EVENT]), office.read(before, "Raj"), office.read(before, "Nia")
    office.gives = "Try a longer name"
    for _ in range(2):
        result = office.agent("answer(len(meetings('B')))", "answer('Which?')").run("Count.")
        assert result.final_answer == "Which?"


def test_a_value_that_ends_in_a_name_is_not_kept(office):
    states = ["In Progress", "Waiting on Priya Shah", "waiting on maria", "Waiting on customer"]
    office.read([{"id": n, "status": states[n % 4]} for n in range(20)])
    assert 'status: str(e.g. "In Progress", "Waiting on customer")' in office.shown()


@pytest.mark.parametrize(
    "gives", ["Error: not found", "Access not allowed.", {"ok": False}, ValueError("No events")]
)
def test_errors_teach_nothing(office, gives):
    office.read(gives, "Raj", "Nia"), office.read(gives, "Bo")
    assert not files()


def test_nothing_is_rewritten_when_nothing_is_new(office):
    office.read([EVENT])
    before = files()
    office.read([{**EVENT, "id": "8", "owner": "Nia"}] * 2, "Nia")
    assert files() == before
    office.read([{"id": "9"}])
    assert len(files()) == 1 and "owner?: str" in office.shown()


def test_it_is_forgotten_when_the_tool_changes(office):
    office.read([EVENT])
    office.tools[0].__doc__ = "The ids of the meetings with a person."
    assert "so far" not in office.shown()
    office.read([1])
    assert "so far list[int]:" in office.shown() and len(files()) == 1


def test_a_tool_that_declares_its_fields_is_left_alone(office):
    def meetings(name: str) -> Step:
        """A record."""
        return Step(id=1)

    office.tools[0] = meetings
    assert office.read(None).final_answer == "1" and not files()


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", '{"texts": ["a b c d e f"]}', "[]"])
def test_a_broken_file_is_a_warning_and_is_learned_again(office, text):
    office.read([EVENT])
    next(iter(files())).write_text(text)
    [warning] = office.read([EVENT]).warnings
    assert "results/meetings-" in warning and "so far" not in office.model.calls[0].text
    assert office.read([EVENT]).warnings == [] and SEEN in office.model.calls[0].text


@pytest.mark.parametrize("run", [{"context": "ann"}, {"thread_id": "ann"}])
def test_one_user_among_many_reads_and_adds_nothing(office, run):
    office.read([EVENT])
    before = files()
    office.read([{"title": "x"}], run=run)
    assert SEEN in office.model.calls[0].text and files() == before


def test_a_function_gives_each_user_a_place(office):
    for user, is_shown in [("ann", False), ("bo", False), ("ann", True)]:
        office.read([EVENT], run={"context": user}, routines=lambda user: f"routines/{user}")
        assert (SEEN in office.model.calls[0].text) == is_shown


def test_a_plan_that_the_user_passed_teaches_too(office):
    plan = Plan(steps=[Step(id=1, tool="meetings", args={"name": "Raj"})], answer="${1}")
    office.agent().run("Read.", plan=plan)
    assert SEEN in office.shown()


def test_secrets_and_what_middleware_masks_are_not_kept(office, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "opensesame")
    tiers = ["gold", "opensesame"], ["gold", "diabetic"], ["gold", "blue"]
    pii = PIIMiddleware("health", detector="diabetic", apply_to_input=False, apply_to_output=True)
    for values in tiers:
        office.read([{"id": n, "tier": values[n % 2]} for n in range(20)], middleware=[pii])
    assert 'tier: str(e.g. "blue", "gold")' in office.shown()


@pytest.mark.parametrize(
    "make", [lambda: "routines", InMemoryByteStore, lambda: LocalFileStore("routines")]
)
def test_writers_that_do_not_see_each_other_lose_nothing(make, monkeypatch):
    monkeypatch.setattr(shapes, "_is_private", lambda text: False)
    storage, tool = storage_at(make()), ToolSpec("日历.find/all")
    first, second = shapes.Shapes(storage), shapes.Shapes(storage)
    first.add(tool, shape_of(tool, [({}, {"id": 1})]))
    second.add(tool, shape_of(tool, [({}, {"title": "x"})]))
    assert in_words(shapes.Shapes(storage).of(tool)) == "{id?: int, title?: str}"


def test_a_routines_file_runs_in_each_place_and_teaches(place, office):
    job = Plan.load(write('def count(n: int):\n    "Count."\n    return n + len(meetings("Bo"))'))
    result = place.run(office.builder(), plan=job, inputs={"n": "2"})
    assert (result.final_answer, result.routines, office.model.calls) == ("3", ["count"], [])
    assert SEEN in office.shown()
