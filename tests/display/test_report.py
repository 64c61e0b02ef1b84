import pytest
from markdown_it import MarkdownIt

from plan_and_execute._plan.drawing.plain import inert
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._progress.report import check_report_path, result_to_markdown, write_report
from tests.display import samples


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.html", "<!doctype"), ("a.MD", "# Run"), ("a.svg", "<svg"), ("a.mmd", "flowchart")],
)
def test_the_extension_chooses_the_format(tmp_path, name, start):
    write_report(samples.finished(), tmp_path / name)
    text = (tmp_path / name).read_text(encoding="utf-8")
    assert text.startswith(start)
    assert "上海" in text
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("run.pdf", ".html or .md"),
        ("missing/run.md", "there is no folder"),
        ("folder.md", "it is a folder"),
        ("nul\0.md", "null"),
    ],
)
def test_a_bad_path_is_refused_with_advice(tmp_path, name, advice):
    (tmp_path / "folder.md").mkdir()
    with pytest.raises(ConfigurationError, match=advice):
        check_report_path(tmp_path / name)


def test_a_write_that_fails_keeps_the_old_report(tmp_path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    report = tmp_path / "run.md"
    report.write_text("old")
    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(ConfigurationError, match="No space left"):
        write_report(samples.finished(), report)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "text", [*samples.AWKWARD, "a\n===", "a\n\n    b", "1) a", "- a", "`a", "[a]: b", "a\n:-:"]
)
def test_text_stays_text_in_markdown(text):
    blocks = MarkdownIt("js-default", {"html": True}).parse(
        result_to_markdown(samples.result_saying(text))
    )
    spans = [span for block in blocks for span in block.children or ()]
    assert sum(block.type == "heading_open" for block in blocks) == 8
    assert sum(block.type == "bullet_list_open" for block in blocks) == 2
    assert {block.tag for block in blocks} <= {"", "h1", "h2", "p", "ul", "li", "code"}
    assert not {"html_block", "code_block"} & {block.type for block in blocks}
    assert {span.type for span in spans} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert inert(text) in [block.content.removesuffix("\n") for block in blocks]


def test_an_ordinary_answer_is_a_paragraph():
    assert "## Answer\n\n100 RMB buys 2 bouquets.\n" in result_to_markdown(samples.finished())
