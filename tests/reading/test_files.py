"""Plan files: read exactly or refused, and saved without loss."""

import datetime
import json
import os
from pathlib import Path

import pytest

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.json_yaml import read_jsonc, read_scalar
from plan_and_execute._plan.files.text_files import read_text
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import WrittenFloat, to_text

FIXTURES = Path(__file__).parent / "fixtures"
ARGS = {
    "country": "NO",
    "branch": "007",
    "release": WrittenFloat("1.10"),
    "city": "${inputs.city}",
    "filter": {"paid": True, "sizes": [1, 2.5, None]},
}
FULL = Plan(
    steps=[
        Step(id=1, tool="orders", args=ARGS),
        Step(
            id=2,
            description='找出 ${item["unit price"]} 的税率',
            tools=["search"],
            returns={"rate": "number"},
            for_each="${1.items}",
            depends_on=[],
        ),
        Step(id=4, depends_on=[1, 2], replan=True),
    ],
    answer="The rates are ${2}.",
)
SENTENCES = Plan(
    steps=[
        Step(id=1, description="Find the price of a café crème in Paris"),
        Step(id=2, description="把 ${1} 换算成人民币"),
        Step(id=3, description="Say how many 100 RMB buys"),
    ]
)
VERSION_1 = {"json": FULL, "yaml": FULL, "md": SENTENCES, "txt": SENTENCES}


@pytest.fixture
def load(tmp_path):
    def load(extension, text, encoding="utf-8"):
        path = tmp_path / f"plan.{extension}"
        path.write_bytes(text.encode(encoding))
        return Plan.load(path)

    return load


@pytest.mark.parametrize("extension", VERSION_1)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_version_1_files_open_for_ever(load, extension, encoding, newline):
    text = (FIXTURES / f"version-1.{extension}").read_text(encoding="utf-8")
    assert load(extension.upper(), text.replace("\n", newline), encoding) == VERSION_1[extension]


@pytest.mark.parametrize("extension", VERSION_1)
def test_what_is_saved(tmp_path, extension):
    plan = VERSION_1[extension].model_copy(deep=True)
    plan.steps[0].status = "completed"
    plan.save(path := tmp_path / f"version-1.{extension}")
    assert read_text(path) == read_text(FIXTURES / path.name)
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize(
    ("extension", "text"),
    [
        ("json", '// Mine\n{"Steps": [{"ID": 1.0, "Description": "Get",}, /* x */ "Sum",],}'),
        ("json", '```json\n["Get", "Sum"]\n```\n'),
        ("yaml", "# Mine\n---\nSTEPS:\n  - Description: Get # it\n    Depends-On:\n  - Sum\n"),
        ("yaml", "steps:\n\xa0\xa0-\xa0description:\xa0Get\n\xa0\xa0-\xa0Sum"),
        ("yml", "- &a {description: Get}\n- <<: *a\n  description: Sum"),
        (
            "md",
            "---\ntags:\n- x\n---\n# Task 1: roses\n\nDo this:\n\n1. Get\n<!-- 2. No -->\n1. Sum",
        ),
        ("md", "Roses\n=====\n\n- [ ] Get\n- [ ] Sum\n\n## Notes\n- mind the tax"),
        ("md", "## Step 1\nGet\n\n## Step 2\nSum\n"),
        ("txt", "MY PLAN\n1) Get\n# 2) No\n// nor this\n2) Sum\n\nNote: mind the tax"),
        ("txt", "STEP 1: Get\nstep 2: Sum"),
    ],
)
def test_files_as_people_type_them(load, extension, text):
    steps = [Step(id=1, description="Get"), Step(id=2, description="Sum")]
    assert load(extension, text) == Plan(steps=steps)


@pytest.mark.parametrize(
    "typed", ["NO", "yes", "off", "007", "12:30", "2024-01-02", "1_000", "0x1F", "+1", "~", "1e999"]
)
def test_doubtful_scalars_stay_text(load, typed):
    assert read_scalar(typed) == typed
    assert load("yaml", f"- tool: t\n  args:\n    On: {typed}").steps[0].args == {"On": typed}


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("true", True),
        ("False", False),
        ("null", None),
        ("-12", -12),
        ("2.5", 2.5),
        ('["a", 1]', ["a", 1]),
    ],
)
def test_plain_scalars_are_typed(load, typed, value):
    for read in (
        read_scalar(typed),
        load("yaml", f"- tool: t\n  args:\n    x: {typed}").steps[0].args["x"],
    ):
        assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize("typed", ["['a','b']", "[a,b]", "[a]", '["a"', "{a:1}", "'[1]'", "('a',)"])
def test_a_broken_list_is_not_taken_for_text(typed):
    with pytest.raises(PlanError, match="Write a list as"):
        read_scalar(typed)
    assert read_scalar(json.dumps(typed)) == typed


@pytest.mark.parametrize("line", ["   //server/a.txt", "//server/a.txt", "  #news", "#news"])
def test_a_path_or_a_tag_in_a_step_is_no_comment(load, line):
    first, _ = load("md", f"*Mine*\n1. Use this:\n{line}\n   # not this\n2. Tell Ann").steps
    assert first.description == f"Use this: {line.strip()}"


def test_a_number_keeps_its_spelling():
    assert [to_text(read_scalar(text)) for text in ("1.10", "1e5")] == ["1.10", "1e5"]
    assert read_scalar("[draft] notes") == "[draft] notes"


def test_yaml_takes_references_in_flow_style_and_booleans_in_any_case(load):
    plan = load("yaml", "- Get\n- {tool: t, args: {x: ${1.a[0]} * 2, y: False}}")
    assert plan.steps[1].args == {"x": "${1.a[0]} * 2", "y": False}


@pytest.mark.parametrize(
    ("extension", "text", "message"),
    [
        ("json", '["a", {"descripton": "b"}]', "Step 2: unknown key 'descripton'.*'description'"),
        ("yaml", "- id: 7\n  tool: t\n  arg: {}", "Step 7: .*Did you mean 'args'"),
        ("yaml", "step:\n- a", "Did you mean 'steps'"),
        ("yaml", "- Find it: now", "Step 1: .*put it in quotes"),
        ("json", '[{"tool": "a", "Tool": "b"}]', "Step 1: the key 'Tool' is written twice"),
        ("json", '[{"tool": "a", "args": {"q": 1, "q": 2}}]', "Step 1: the key 'q' is written"),
        ("yaml", "- a\n- tool: a\n  tool: b", "Step 2: the key 'tool' is written twice"),
        ("yaml", "- {id: 1, tool: a}\n- {id: 1, tool: b}", "Step 1: .*same id"),
        ("yaml", "- Use ${2}\n- b", r"Step 1: \$\{2\}"),
        ("yaml", "- a\n- {tool: t, depends_on: [3]}", "Step 2: depends_on has 3"),
        ("yaml", "steps: [a]\nanswer: ${2}", "The answer"),
        ("yaml", "- {tool: t, args: roses}", "Step 1: args must be"),
        ("yaml", "- {id: true, tool: t}", "Step 1: id must be"),
        ("yaml", "- {replan: maybe}", "Step 1: replan must be true or false"),
        ("yaml", "- !!python/object/apply:os.getcwd []", "line 1, the tag"),
        ("yaml", "- &a [*a]", "no earlier anchor"),
        ("yaml", "- a\n---\n- b", "several YAML documents"),
        ("yaml", '- "cut of', "Not valid YAML"),
        ("json", '{"steps": [{"tool": "a"}', "cut off"),
        ("json", '{"steps": [,]}', "line 1, column 12"),
        ("json", '{"version": 3, "stages": []}', "version 3.*upgrade"),
        ("md", "<!-- plan format: 3 -->\n1. a", "version 3.*upgrade"),
        ("json", "{}", "neither"),
        ("txt", " \n", "empty"),
        ("txt", "Just do it.", "no list"),
        ("txt", "1. a\n2. b\n2. c", "Step 2: .*same id"),
        ("txt", "1. a\n2 b\n3. c", "Step 1 runs on"),
        ("txt", "1 a\n2. b", "where step 1 should"),
        ("txt", "1. a\n2.", "Step 2: it needs"),
        ("md", "1. a\n\nThen email it.", "follows the last step"),
        ("md", "1. a\n\nAnd:\n1. b", "second list"),
        ("md", "1. a\n   tool: search", "Step 1: a list cannot hold"),
        ("txt", "steps:\n- tool: a", "JSON or YAML"),
        ("txt", "-Back up\n- Delete", "Line 1, '-Back up', may be a step"),
        ("md", "<!-- a\nb -->\n* Look\n*Back up\n* Delete", "Line 4, .*may be a step"),
        ("md", "- [ ] Get\n- [X] Pay", "Line 2, .*marked as done"),
        ("md", "1. [x] Pay\n2. Tell", "Line 1, .*marked as done"),
        ("md", "1. ~~Pay~~\n2. Tell", "Line 1, .*marked as done"),
        ("toml", "", r"ends in \.json"),
    ],
)
def test_a_file_is_never_half_guessed(load, extension, text, message):
    with pytest.raises(PlanError, match=rf"plan\.{extension}: .*{message}"):
        load(extension, text)


def test_files_that_cannot_be_read(load, tmp_path):
    with pytest.raises(PlanError, match="line 2, is not UTF-8"):
        load("txt", "1. a\n2. café au lait", "cp1252")
    with pytest.raises(PlanError, match=r"Cannot read .*absent\.json"):
        Plan.load(tmp_path / "absent.json")


def test_json_errors_do_not_carry_the_text():
    with pytest.raises(PlanError) as raised:
        read_jsonc('{"key": "secret" "url": "http://a//b"}')
    assert "secret" not in str(raised.value)
    assert raised.value.__context__ is None


def call(value):
    return Plan(steps=[Step(id=1, tool="t", args={"x": value})])


@pytest.mark.parametrize(
    ("name", "plan", "message"),
    [
        ("p.md", call(1), "Step 1: a list cannot hold args, tool"),
        ("p.txt", Plan(answer="Hi"), "cannot hold the plan's answer"),
        ("p.md", Plan(steps=[Step(id=1, description="a\nb")]), "Step 1 would not read back"),
        ("p.json", call(datetime.date(2024, 1, 2)), "Step 1: .*date"),
        ("p.yaml", call(float("nan")), "Step 1: .*float"),
        ("p.json", call({1: "a"}), "Step 1: .*key 1"),
        ("p.json", call("x" * 2**20), "1 MB"),
    ],
)
def test_what_would_be_lost_is_not_saved(tmp_path, name, plan, message):
    (tmp_path / name).write_text("before")
    with pytest.raises(PlanError, match=message):
        plan.save(tmp_path / name)
    assert (tmp_path / name).read_text() == "before"


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    SENTENCES.save(tmp_path / "p.json")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(PlanError, match="No space left"):
        FULL.save(tmp_path / "p.json")
    assert Plan.load(tmp_path / "p.json") == SENTENCES
    assert os.listdir(tmp_path) == ["p.json"]


@pytest.mark.skipif(os.name == "nt", reason="POSIX links and modes")
def test_saving_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(mode=0o600)
    link.symlink_to(real)
    FULL.save(link)
    assert (Plan.load(real), real.stat().st_mode & 0o777) == (FULL, 0o600)
