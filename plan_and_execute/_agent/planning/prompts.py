"""What the planner is told. Every word is paid for on every task, and the fixed part is first."""

from plan_and_execute._core.signatures import signature
from plan_and_execute._core.text import excerpt, to_text
from plan_and_execute._core.tool_spec import ToolSpec
from plan_and_execute._core.values import shape
from plan_and_execute._engine.settings import RunSettings

INSTRUCTIONS = """\
Plan the task. Reply with only compact JSON: {"steps":[...],"answer":"..."}
Steps count from 1; omit ids. A step is one of:
{"tool":"name","args":{...}} calls a tool. Prefer this.
{"description":"...","tools":[],"returns":{"field":"number"}} has a model read or judge, \
with those tools. "returns" names what later steps need.
{"replan":true} comes last if the rest cannot be planned yet.
Use a result as "${1}" or "${1.key[0]}" in any string; never guess one.
"for_each":"${1}", or a list, repeats a step for each "${item}".
Steps run in order, but read-only tools overlap. "depends_on":[ids] makes a step wait only for \
those and its references: give other independent steps [].
"answer" is the reply in the user's language, with references. Omit it if results need \
interpreting: a reply is then written from them. If no tool is needed, give only "answer"."""

_INPUT_CHARS = 200


def describe_run(settings: RunSettings) -> str:
    """The tools, and whatever else about this run a plan must respect."""
    lines = []
    if settings.tools is not None:
        reads = [tool for tool in settings.tools if tool.read_only]
        others = [tool for tool in settings.tools if not tool.read_only]
        lines += _listed("Read-only tools:", reads)
        lines += _listed("Tools (for_each calls these one at a time):", others)
        lines = lines or ["There are no tools."]
    elif settings.run_id:
        lines.append("The tools are not known, so write steps with a description.")
    if not settings.can_scope_tools:
        lines.append('Do not use "tools".')
    if settings.replan == "never":
        lines.append('Do not use "replan".')
    for name, value in settings.inputs.items():
        text = to_text(value)
        shown = text if len(text) <= _INPUT_CHARS else shape(value)
        path = f".{name}" if name.isidentifier() else f'["{name}"]'
        lines.append(f"${{inputs{path}}} is {shown}")
    return "\n".join(lines)


def _listed(heading: str, tools: list[ToolSpec]) -> list[str]:
    lines = [f"{signature(tool)}: {' '.join(tool.description.split())}" for tool in tools]
    return [heading, *lines] if tools else []


def repair_request(input_str: str, reply: str, problem: str) -> str:
    return (
        f"{input_str}\n\nYour last reply:\n{excerpt(reply, 4000)}\n\n"
        f"It cannot be used. {problem}\nReply with the whole plan again, corrected."
    )
