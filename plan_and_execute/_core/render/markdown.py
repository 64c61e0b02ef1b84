"""A run as a Markdown document, in which no text of the run can become markup."""

import re

from plan_and_execute._core.records import StepRecord
from plan_and_execute._core.render import plain, run_text
from plan_and_execute._core.render.mermaid import plan_to_mermaid
from plan_and_execute._core.result import RunResult
from plan_and_execute._core.text import excerpt

# What CommonMark or GitHub reads as markup: anywhere, as a bare link, or at the start of a line.
_MARKUP = re.compile(
    r"[\\`*_\[\]<>&|~$#@]|:[\w/+-]|www\.|^[ \t]*[-+=:]|^[ \t]*\d+[.)](?!\S)|^[ \t]+\S",
    re.MULTILINE | re.IGNORECASE,
)
_RESULT_CHARS = 4_000


def result_to_markdown(result: RunResult) -> str:
    summary = f"{plain.seconds(result.duration)}, {run_text.usage_text(result.usage)}"
    blocks = [f"# Run {_code(result.run_id)}", f"**{result.status.capitalize()}**: {summary}"]
    blocks += ["## Task", _prose(result.input)]
    if result.error is not None:
        blocks += ["## Error", _fenced(result.error)]
    if result.pause is not None:
        blocks += ["## Waiting for a decision", _fenced(run_text.pause_text(result.pause))]
    if result.final_answer:
        blocks += [f"## {run_text.answer_heading(result.status)}", _prose(result.final_answer)]
    plan = result.pause.plan if result.pause and result.pause.plan else result.plan
    blocks.append("## Plan")
    if plan.steps:
        blocks.append(_fenced(plan_to_mermaid(plan.steps), "mermaid"))
    blocks.append(_fenced("\n".join(plain.plan_lines(plan))))
    for record in result.steps:
        blocks += _step(record)
    return "\n\n".join(blocks) + "\n"


def _step(record: StepRecord) -> list[str]:
    facts = [f"- {name}: {_code(value)}" for name, value in run_text.record_facts(record)]
    blocks = [
        f"## Step {record.id} ({run_text.outcome_text(record)})",
        _prose(excerpt(record.description, _RESULT_CHARS)),
        "\n".join(facts),
    ]
    for name, text in (("Error", record.error), ("Result", record.result)):
        if text:
            blocks += [f"{name}:", _fenced(excerpt(text, _RESULT_CHARS))]
    return [block for block in blocks if block]


def _prose(text: str) -> str:
    """Paragraphs where that is safe, else a code block. Escapes would spoil the file as text."""
    text = plain.inert(text).strip("\n")
    return _fenced(text) if _MARKUP.search(text) else re.sub(r"(?<=.)\n(?=.)", "  \n", text)


def _fenced(text: str, language: str = "text") -> str:
    fence = _backticks(text, at_least=3)
    body = plain.inert(text).rstrip("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def _code(text: str) -> str:
    ticks = _backticks(text, at_least=1)
    pad = " " if "`" in text else ""
    return f"{ticks}{pad}{plain.one_line(text)}{pad}{ticks}"


def _backticks(text: str, *, at_least: int) -> str:
    """More backticks than stand together anywhere in the text."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
