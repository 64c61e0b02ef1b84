"""The code in the manual runs, its links lead somewhere, and it names the whole public surface."""

import asyncio
import dataclasses
import importlib
import inspect
import operator
import os
import re
import sys
import types
from pathlib import Path

import pytest

import plan_and_execute
from plan_and_execute._models import local, resolve
from plan_and_execute.testing import ScriptedModel

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
READMES = sorted(ROOT.glob("README*.md"))
BLOCK = re.compile(r"^```python ?(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def stand_in_for_the_embedded_model(*args, **options):
    def program(asked):
        is_bulk_job = "reminder" in asked.messages[-1].text
        late = "for i in list_invoices() if i.days_late > 30"
        done = f"len([send_reminder(i.id) {late}])" if is_bulk_job else f"sum(i.amount {late})"
        return f"answer({done})"

    return ScriptedModel(planner=program, summarizer="A scripted reply.")


def cases():
    for page in (page for page in PAGES if page not in READMES):
        for needs in sorted({needs for needs, _ in blocks(page)}):
            marks = [getattr(pytest.mark, needs)] if needs else []
            yield pytest.param(page, needs, marks=marks, id=f"{page.name} {needs}".strip())


@pytest.mark.parametrize(("page", "needs"), list(cases()))
def test_the_code_on_a_page_runs(page, needs, monkeypatch):
    if needs == "temporal":
        monkeypatch.setenv("TEMPORAL_ADDRESS", os.environ["TEST_TEMPORAL_ADDRESS"])
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    module.llm = ScriptedModel("A scripted reply.", planner="1. Do the task")
    monkeypatch.setattr(local, "load_local", stand_in_for_the_embedded_model)
    for kind, code in blocks(page):
        if kind in ("", needs):
            exec(compile(code, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", READMES, ids=lambda page: page.name)
def test_the_readme_keeps_its_routine_and_uses_it_again(page, monkeypatch, capsys):
    example, routine, *others = (code for _, code in blocks(page))
    again = re.search(r"`(answer\(.*\))`", page.read_text(encoding="utf-8"))[1]
    first = routine + 'answer(count_files_mentioning("Temporal", "*.md"))'
    monkeypatch.setattr(resolve, "connect", lambda *_: ScriptedModel(planner=[first, again]))
    for name, text in {
        "a.md": "Temporal",
        "b.md": "Temporal",
        "c.md": "",
        "d.py": "asyncio",
    }.items():
        Path(name).write_text(text)
    exec("".join([example, *others]), {})
    assert capsys.readouterr().out == "2\n1\n"
    assert Path("routines/count_files_mentioning.py").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", ["", ".events", ".testing", ".tools"])
def test_the_reference_names_every_public_name(name):
    pages = ["api.md", "notebooks.md"] if name == ".events" else ["api.md"]
    reference = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in pages)
    public = importlib.import_module(f"plan_and_execute{name}").__all__
    assert [each for each in public if f"`{each}" not in reference] == []


@pytest.mark.parametrize(
    "name",
    [
        *("create_plan_and_execute_agent", "PlanAndExecuteAgent", "Planner", "Executor"),
        *("Summarizer", "PlanAndExecuteAgent.run", "PlanAndExecuteAgent.resume"),
    ],
)
def test_the_reference_has_the_real_parameters_and_defaults(name):
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    section = page.split(f"### `{name}`\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| `(\w+)` \| `.+?` \| (?:`(.+?)` )?\|", section, re.MULTILINE)
    parameters = inspect.signature(operator.attrgetter(name)(plan_and_execute)).parameters
    assert rows == [
        (each.name, "" if each.default is each.empty else repr(each.default).replace("'", '"'))
        for each in parameters.values()
        if each.name not in ("self", "options")
    ]


def test_the_table_of_limits_has_the_real_defaults():
    page = (ROOT / "docs/faults.md").read_text(encoding="utf-8")
    for field in dataclasses.fields(plan_and_execute.Limits):
        assert f"| `{field.name}` | `{field.default}` |" in page


def test_the_architecture_names_real_files_and_every_folder():
    page, package = (
        (ROOT / "docs/architecture.md").read_text(encoding="utf-8"),
        ROOT / "plan_and_execute",
    )
    paths = re.findall(r"`((?:_\w+|temporal|tests)/[\w/.]*)`", page)
    assert [
        path for path in paths if not ((package / path).exists() or (ROOT / path).exists())
    ] == []
    assert [f for f in package.glob("*/__init__.py") if f"`{f.parent.name}/`" not in page] == []


def test_the_walk_through_a_run_names_functions_in_the_order_they_are_entered():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    walk = page[page.index("**1. The caller's") : page.index("Other runs differ")]
    trees = "".join(re.findall(r"```text\n(.*?)```", walk, re.DOTALL))
    named = [line.split()[0] for line in trees.splitlines()]
    assert all(
        (ROOT / "plan_and_execute" / path).exists() for path in re.findall(r"\S+\.py", trees)
    )

    async def pay(amount: int) -> str:
        return "paid"

    agent = plan_and_execute.PlanAndExecuteAgent(None, plan_and_execute.Executor(None, [pay]))
    plan = plan_and_execute.Plan(
        steps=[{"id": 1, "tool": "pay", "args": {"amount": 5}}], answer="${1}"
    )
    entered = ["PlanAndExecuteAgent.run"]  # `arun` keeps the same path on one thread
    sys.setprofile(
        lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_qualname)
    )
    try:
        asyncio.run(agent.arun("Pay.", plan=plan))
    finally:
        sys.setprofile(None)
    remaining = iter(entered)
    assert [name for name in named if name not in remaining] == []
