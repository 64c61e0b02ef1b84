"""More input than a model can take."""

import pandas as pd
import pytest
from langchain.agents.middleware import ModelFallbackMiddleware

from plan_and_execute import Executor, Limits, PlanAndExecuteAgent, ProgramPlanner
from plan_and_execute.testing import ScriptedModel, tool_call
from plan_and_execute.tools import chart
from tests.support.builders import Spy, agent_with, call, calls_to, plan, think

HUGE = "word " * 50_000
LOAD_HUGE = Spy("load", HUGE, read_only=True).tool


def with_window(tokens):
    model = ScriptedModel("Seen.")
    model.profile = {"max_input_tokens": tokens}
    return model


def sees_all(text, model, **options):
    agent = agent_with([Spy("load", text).tool], model, **options)
    result = agent.run("t", plan=plan(call("load"), think("Read", tools=[]), answer="${2}"))
    return result.status == "completed"


def run_program(*programs, tools, **options):
    model = ScriptedModel("Seen.", planner=list(programs))
    agent = PlanAndExecuteAgent(ProgramPlanner(model), Executor(model, tools), **options)
    return agent.run("t"), model


@pytest.mark.parametrize(
    ("tokens", "text", "fits"),
    [
        (None, "word " * 38_000, True),
        (None, HUGE, False),
        (400_000, HUGE, True),
        (10_000, "word " * 3_500, True),
        (10_000, "word " * 8_000, False),
        (10_000, "字" * 5_000, True),
        (10_000, "字" * 9_000, False),
        (10_000, "7, " * 4_000, False),
    ],
    ids=range(8),
)
def test_the_budget_follows_the_window_and_the_kind_of_text(tokens, text, fits):
    assert sees_all(text, with_window(tokens)) == fits


def test_the_smallest_window_counts_unless_the_user_gives_a_budget():
    text, small, large = "word " * 8_000, with_window(10_000), with_window(400_000)
    assert not sees_all(text, large, summarizer=large.with_fallbacks([small.bind(stop=["x"])]))
    assert not sees_all(text, large, middleware=[ModelFallbackMiddleware(small)])
    assert sees_all(text, small, limits=Limits(max_context_chars=50_000))


def test_a_local_model_has_a_budget_of_its_own():
    model = ScriptedModel("Seen.")
    model.metadata = {"plan_and_execute": {"context_tokens": 8192}}
    assert sees_all("word " * 4_700, model) and not sees_all("word " * 4_900, model)


@pytest.mark.parametrize(("window", "words"), [("", 2_400), ("8192", 4_800)])
def test_ollamas_window_is_its_least_unless_a_setting_says_more(window, words, monkeypatch):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", window)
    model = ScriptedModel("Seen.")
    model.metadata = agent_with([], "ollama:any").executor.llm.metadata
    assert sees_all("word " * (words - 100), model) and not sees_all("word " * (words + 100), model)


@pytest.mark.parametrize(
    "reader", [think("Read"), think("Read ${1}"), {"code": "ask('Read', ${1})"}], ids=range(3)
)
def test_a_step_that_cannot_see_it_all_fails_before_any_use(place, reader):
    write, model = Spy("write", "ok"), ScriptedModel("Seen.")
    result = place.run(
        lambda **options: agent_with([LOAD_HUGE, write.tool], model, **options),
        plan=plan(call("load"), reader, call("write", x="${2}"), answer="Done."),
    )
    assert result.status == "partial" and "max_context_chars=200000" in result.error
    assert not write.calls and not calls_to(model, "executor")


def test_a_replan_can_split_the_work():
    pieces = "[ask('Read', text[n : n + 100000]) for n in range(0, len(text), 100000)]"
    result, model = run_program(
        "text = load()\nanswer(ask('Read', text))",
        f"seen = {pieces}\nanswer(f'Read {{len(seen)}} pieces.')",
        tools=[LOAD_HUGE],
    )
    assert (result.status, result.final_answer) == ("completed", "Read 3 pieces.")
    told = calls_to(model, "planner")[1].text
    assert "Split the work" in told and len(told) < 40_000


def test_a_summary_of_a_part_is_partial(place):
    model = ScriptedModel("Nothing is odd.")
    result = place.run(lambda **o: agent_with([LOAD_HUGE], model, **o), plan=plan(call("load")))
    assert (result.status, result.final_answer) == ("partial", "Nothing is odd.")
    assert "only a part" in result.error == place.get_run().error


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("text = load()\nreplan()", "answer('Nothing is odd.')", "partial"),
        ("text = load()\nreplan(text)", "answer('Nothing is odd.')", "partial"),
        ("text = load()\nprint(text)\nreplan()", "answer('Nothing is odd.')", "partial"),
        ("text = load()\nreplan()", "note('None odd')\nanswer('Nothing is odd.')", "partial"),
        ("text = load()\nreplan(text)", "answer(f'{len(text)} letters')", "completed"),
        ("text = load()\nreplan(len(text))", "answer('It is long.')", "completed"),
        ("for _ in [1]:\n    text = load()\nreplan(len(text))", "answer('Long.')", "completed"),
    ],
)
def test_a_replans_answer_may_not_rest_on_a_part(first, second, status):
    result, _ = run_program(first, second, tools=[Spy("load", HUGE).tool, Spy("note", "ok").tool])
    assert result.status == status, result.error


@pytest.mark.parametrize("words", [8_000, 50_000])
def test_a_used_result_is_shown_whole_or_by_its_shape(words):
    text, model = "word " * words, ScriptedModel("Seen.")
    agent = agent_with([Spy("load", text).tool, Spy("size", len).tool], model)
    result = agent.run("t", plan=plan(call("load"), call("size", x="${1}"), think("Comment")))
    assert result.status == "completed" and not result.warnings and len(model.calls) == 2
    for asked in model.calls:
        assert text in asked.text if words == 8_000 else len(asked.text) < 2_000


@pytest.mark.parametrize("kind", [pd.DataFrame, lambda columns: {"rows": pd.DataFrame(columns)}])
@pytest.mark.parametrize(("rows", "status"), [(10_500, "completed"), (30_000, "partial")])
def test_a_table_is_shown_whole_while_it_fits(kind, rows, status):
    table, model = kind({"n": [f"r{n:05}" for n in range(rows)]}), ScriptedModel("Seen.")
    result = agent_with([Spy("load", lambda x: table).tool], model).run(
        "t", plan=plan(call("load"))
    )
    assert result.status == status
    assert (f"r{rows - 1}" in model.calls[0].text) == (status == "completed")


@pytest.mark.parametrize("passes_it", [True, False])
def test_a_step_that_is_shown_a_shape_must_pass_the_result_on(place, passes_it):
    def total(rows: list[int]) -> int:
        """Add up."""
        return sum(rows)

    model = ScriptedModel([tool_call("total", rows="${1}")] * passes_it + ["Added."])
    tools = [Spy("load", lambda x: [1] * 80_000).tool, total]
    steps = plan(call("load"), think("Add it up"), answer="Total: ${2}")
    result = place.run(lambda **o: agent_with(tools, model, **o), plan=steps)
    assert (result.status == "completed") == passes_it and len(model.calls[0].text) < 2_000


@pytest.mark.parametrize(("count", "status"), [(20, "completed"), (21, "partial")])
@pytest.mark.parametrize("reader", [think("Add up"), {"code": "ask('Add up', ${1})"}], ids=range(2))
def test_too_many_pictures_fail_the_step(reader, count, status):
    photos = [{"type": "image", "base64": f"P{n}", "mime_type": "image/png"} for n in range(count)]
    agent = agent_with([Spy("load", lambda x: photos).tool], ScriptedModel("120"))
    assert agent.run("t", plan=plan(call("load"), reader, answer="${2}")).status == status


@pytest.mark.parametrize("value", [HUGE, pd.DataFrame({"n": range(50_000)})], ids=range(2))
def test_a_model_may_go_on_from_an_excerpt_that_it_fetched_and_the_caller_is_told(value):
    steps = {"steps": [think("Fetch")], "answer": "${1}"}
    model = ScriptedModel([tool_call("load"), "Seen."], planner=steps)
    reply = agent_with([Spy("load", lambda x: value).tool], model).as_tool().invoke({"task": "t"})
    assert reply.startswith("Seen.\n\nWarning: Step 1 saw only a part")
    assert "truncated" in model.calls[-1].tool_results[0]


def page(n: int) -> str:
    """Read a page."""
    return "word " * 4_000 + f"<page {n}>" + " word" * 4_000


PHOTO = {"type": "image", "base64": "iVBORw==", "mime_type": "image/png"}
LOAD_PHOTO = Spy("load", lambda x: {"name": "a", "photo": [PHOTO]}, read_only=True).tool


@pytest.mark.parametrize(("pages", "status"), [(4, "completed"), (6, "partial")])
@pytest.mark.parametrize(
    "program",
    [
        "docs = []\nfor n in range(N):\n    docs.append(page(n))",
        "t = ''\nfor n in range(N):\n    t += page(n)",
        "t = ''.join(page(n) for n in range(N))\nt = t.strip()",
        "rows = [{'n': n} for n in range(N)]\nfor r in rows:\n    r['text'] = page(r['n'])",
    ],
    ids=range(4),
)
def test_what_code_only_gathers_is_read_whole_or_the_run_is_partial(program, pages, status):
    result, model = run_program(program.replace("N", str(pages)), tools=[page])
    assert result.status == status, result.error
    if status == "completed":
        assert all(page(n).strip() in model.calls[-1].text for n in range(pages))
    else:
        assert "one piece at a time" in result.error and "raise Limits(" in result.error


@pytest.mark.parametrize("pages", [4, 6])
def test_a_used_variable_is_shown_whole_while_it_fits(pages):
    program = f"t = ''.join(page(n) for n in range({pages}))\nsize = len(t)"
    result, model = run_program(program, tools=[Spy("page", page, read_only=True).tool])
    assert result.status == "completed"
    assert (page(2) in model.calls[-1].text) == (pages == 4)


@pytest.mark.parametrize(("rows", "status"), [(3_000, "completed"), (30_000, "partial")])
def test_a_table_that_code_leaves_unused_is_read_whole(rows, status):
    load = Spy("load", lambda x: pd.DataFrame({"n": [f"r{n:05}" for n in range(rows)]})).tool
    result, model = run_program("for _ in [1]:\n    table = load()", tools=[load])
    assert result.status == status and "r01500" in model.calls[-1].text


@pytest.mark.parametrize(
    "first",
    [
        "text = load()\nreplan(text)",
        "for _ in [1]:\n    text = load()\nreplan(text)",
        "for _ in [1]:\n    text = load()\nanswer(ask('Read', text))",
    ],
    ids=range(3),
)
@pytest.mark.parametrize(
    ("second", "status"),
    [
        ("answer(note('None odd'))", "partial"),
        ("v = 'none odd'\nanswer(v.upper())", "partial"),
        ("note('None odd')", "partial"),
        ("answer(search('odd'))", "completed"),
        ("answer(ask('Read', text.count('odd')))", "completed"),
        ("again = load()\nanswer(again.count('odd'))", "completed"),
        ("seen = [ask('Read', text[:150000]), ask('Read', text[150000:])]", "completed"),
    ],
    ids=range(7),
)
def test_a_replan_that_saw_a_part_must_go_back_to_the_data(first, second, status):
    tools = [LOAD_HUGE, Spy("note").tool, Spy("search", read_only=True).tool]
    result, _ = run_program(first, second, tools=tools)
    assert result.status == status, result.error


@pytest.mark.parametrize("text", [page(2), HUGE], ids=range(2))
def test_a_step_sees_an_earlier_turns_result_or_is_told_that_it_cannot(text):
    model = ScriptedModel("Seen.")
    agent = agent_with([Spy("load", text).tool], model)
    first = agent.run("Load", plan=plan(call("load"), answer="Loaded."))
    agent.run("Look", plan=plan(think("Read"), answer="${1}"), after=first)
    asked = calls_to(model, "executor")[0].text
    assert (text in asked, "only the shape" in asked) == (text != HUGE, text == HUGE)


def test_a_step_is_told_when_it_sees_only_a_shape():
    model = ScriptedModel("Seen.")
    steps = plan(call("load"), {"code": "len(${1})"}, think("Read", tools=[]), answer="${3}")
    agent_with([LOAD_HUGE], model).run("t", plan=steps)
    assert "only the shape" in model.calls[0].text


@pytest.mark.parametrize(
    "programs",
    [
        ["x = load()"],
        ["for _ in [1]:\n    x = load()"],
        ["answer(ask('Describe', load()))"],
        ["x = load()\nreplan(x)", "answer(ask('Describe', x))"],
    ],
    ids=range(4),
)
def test_the_model_that_answers_gets_the_picture(programs):
    result, model = run_program(*programs, tools=[LOAD_PHOTO])
    assert result.status == "completed" and PHOTO in model.calls[-1].messages[-1].content


def test_a_summary_of_too_many_pictures_is_partial(place):
    load = Spy("load", lambda x: [PHOTO | {"base64": f"P{n}"} for n in range(21)]).tool
    model = ScriptedModel("Cats.")
    result = place.run(lambda **o: agent_with([load], model, **o), plan=plan(call("load")))
    assert result.status == "partial" and len(model.calls[0].messages[-1].content) == 1 + 20


@pytest.mark.parametrize("first", ["replan(load())", "x = load()\nreplan()"])
def test_a_replan_cannot_answer_from_a_picture(first):
    result, model = run_program(first, "answer('A cat.')", tools=[LOAD_PHOTO])
    assert result.status == "partial" and "cannot see pictures" in model.calls[-1].text


@pytest.mark.parametrize("first", ["note('old')", "for x in ['o' + 'ld']:\n    note(x)"])
def test_models_are_shown_an_edited_call_as_it_was_made(first):
    result, model = run_program(
        f"{first}\nreplan()",
        "size = 1",
        tools=[Spy("note", "ok").tool],
        confirm=True,
        on_pause=lambda pause: {"x": "new"},
    )
    assert result.status == "completed" and len(model.calls) == 3
    for asked in model.calls[1:]:
        assert 'note(x="new")' in asked.text
        assert "note(old)" not in asked.text and 'note(x="old")' not in asked.text


@pytest.mark.parametrize(
    ("program", "if_too_long"),
    [
        ("t = load()\nchart(t, 'line', 'x', 'y')", "partial"),
        ("t = load(1 + 1)\nfigure = chart(table=t, kind='line', x='x', y='y')", "partial"),
        ("chart(load(1 + 1), 'line', 'x', 'y')", "partial"),
        ("t = load(1 + 1)\nlast = t[-1].x\nchart(t, 'line', 'x', 'y')", "completed"),
    ],
    ids=range(4),
)
@pytest.mark.parametrize("rows", [48, 30_000])
def test_drawing_a_table_does_not_hide_its_rows(program, if_too_long, rows):
    table = pd.DataFrame({"x": range(rows), "y": 7})
    load = Spy("load", lambda x: table, read_only=True).tool
    result, model = run_program(program, tools=[load, chart])
    assert result.status == ("completed" if rows == 48 else if_too_long)
    assert rows > 48 or all(f"| {n} | 7 |" in model.calls[-1].text for n in range(rows))
