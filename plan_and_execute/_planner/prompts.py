"""What the planner is told. Every word is paid for on every task, and the fixed part is first."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import Any

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.arguments import takes_table
from plan_and_execute._plan.inputs import tables_given
from plan_and_execute._plan.python.library import importable_modules
from plan_and_execute._plan.python.scope import functions_of, identifier
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import Notation, ToolSpec
from plan_and_execute._plan.values.classes import is_type
from plan_and_execute._plan.values.describing import described
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._runtime.context import SharedRunData, screened
from plan_and_execute._toolbox.schemas import schema_of

_BRIEFLY = """\
Each word that you write makes the user wait. So use short names and positional arguments, and \
write no comments, type checks or error handling: if a call fails, or returns an error or a \
surprise, the run stops before any further effect, and you see why."""
_IMPORTS = f"You can import only {', '.join(importable_modules())}."

INSTRUCTIONS = f"""\
Plan the task. Reply with only compact JSON: {{"steps":[...],"answer":"..."}}
Steps count from 1; omit ids. A step is one of:
{{"tool":"name","args":{{...}}}} calls a tool, if its arguments are known or are references.
{{"code":"xs=[x for x in find('a') if x.n>5]\\nfor x in xs:drop(x.id)\\n\
answer(f'Dropped {{len(xs)}}.')"}} runs Python. To filter, count, branch or page, write the whole \
job as one such step: tools are functions, effects too, and answer(text) ends the run with that \
reply. Otherwise the last expression is the step's result. {_IMPORTS}
{{"description":"...","tools":[],"returns":{{"field":"number"}}}} has a model read or judge, \
with those tools. "returns" names what later steps need; "number?" may be null.
{{"replan":true}} comes last if the rest cannot be planned yet.
Use a result as "${{1}}" or "${{1.key[0]}}" in any string; never guess one.
"for_each":"${{1}}", or a list, repeats a step for each "${{item}}".
Steps run in order, but read-only tools overlap. "depends_on":[ids] makes a step wait only for \
those and its references: give other independent steps [].
"answer" is a short reply in the user's language, with references. Give it, or call answer in \
code, unless results need interpreting: a model then writes the reply, which is slow. \
If no tool is needed, give only "answer".
{_BRIEFLY}"""

PROGRAM_INSTRUCTIONS = f"""\
Do the task with a short, plain Python program. Reply with only the code.
The tools below are functions: call them, never define them or guess their results. \
Read fields as x.name or x["any key"]. {_IMPORTS}
ask(question, *data, returns=str) has a model read, judge or write. returns may be a type, or a \
dict or list of types.
answer(text) stops the program, with a short reply in the user's language. Omit it only if \
results need interpreting: a model then writes the reply, which is slow.
replan(*data) stops it and shows you data, if the rest cannot be written yet.
{_BRIEFLY}"""

_HEADINGS = "Read-only tools:", "Tools (for_each calls these one at a time):"
_PYTHON_HEADINGS = "Tools:", "Tools to call only if the task tells you to:"
NOT_SEEN = "You had not seen the description of each tool in it. Check it against those below."
LOOKED_UP = "The tools that you asked for are described by now, if they exist. Write the plan."
_TABLES = (
    "Pass a table (DataFrame) whole to tools. Otherwise it is a list of records, with no pandas "
    "methods, and its .name is a column. A text parameter gets it as Markdown; for CSV, use code "
    "with csv.DictWriter(out, table.columns) and writerows(table)."
)
_INPUT_CHARS, _LEAST_TABLE_CHARS, _MOST_RESULTS, _SHORT_TABLE_ROWS = 200, 600, 4, 20


def describe_tools(
    settings: RunSettings,
    is_python: bool,
    *,
    marks_effects: bool = False,
    written: Mapping[str, ToolSpec] | None = None,
) -> str:
    """The run's tools, under their `written` names if those are not the usual ones.

    In a program, effects can be marked only if some tools are known to be reads.
    """
    if settings.tools is None:
        is_told = settings.run_id and not is_python
        return "The tools are not known, so write steps with a description." if is_told else ""
    notation = Notation(is_python=True, spell=identifier) if is_python else Notation()
    notation.name_shapes(settings.tools)
    tools = written or (functions_of(settings.tools) if is_python else settings.tool_named)
    is_split = not is_python or (marks_effects and settings.read_only)
    effects = {name: tool for name, tool in tools.items() if is_split and not tool.read_only}
    others = {name: tool for name, tool in tools.items() if name not in effects}
    first, second = _PYTHON_HEADINGS if is_python else _HEADINGS
    lines = [*_listed(first, others, notation), *_listed(second, effects, notation)]
    return "\n".join([*notation.definitions, *lines]) or "There are no tools."


def only_named(names: Iterable[str], is_python: bool) -> str:
    request = "TOOLS: name, name" if is_python else '{"answer":"TOOLS: name, name"}'
    return (
        "These tools are listed by name. To use one that is not described, first reply with only "
        f"{request}\n{', '.join(names)}"
    )


def describe_run(run: SharedRunData, is_python: bool, is_replan: bool) -> str:
    """What else about this run a plan must respect. It changes from run to run."""
    settings, lines = run.settings, []
    has_tables = settings.has_tables
    results = _tables_so_far(run, is_replan) if has_tables else []
    if not settings.can_scope_tools and not is_python:
        lines.append('Do not use "tools" or "code".')
    if settings.replan == "never":
        lines.append("Do not use replan." if is_python else 'Do not use "replan".')
    most = _room_for(len(results) + len(tables_given(settings.inputs)), settings)
    lines += _inputs(settings.inputs, settings, is_python, most)
    for step, table in results:
        lines.append(f"Step {step} gave {screened(described(table, most))}")
    return "\n".join([*lines, *[_TABLES] * has_tables, f"Today is {today()}."])


def _listed(heading: str, tools: dict[str, ToolSpec], notation: Notation) -> list[str]:
    lines = [
        f"{notation.signature(tool, name)}: {' '.join(tool.description.split())}"
        for name, tool in tools.items()
    ]
    return [heading, *lines] if tools else []


def tables_for_step(settings: RunSettings, step: Step) -> str:
    """For a step's model: the inputs that it can pass on, if one of its tools takes a table."""
    tables = tables_given(settings.inputs)
    tools = map(settings.spec_of, settings.usable_by(step) if tables else ())
    if not any(takes_table(schema) for tool in tools for schema in tool.parameters.values()):
        return ""
    lines = _inputs(tables, settings, False, _room_for(len(tables), settings))
    return "\n".join(["To pass one of these to a tool, write its reference as a string:", *lines])


def _room_for(tables: int, settings: RunSettings) -> int:
    return max(settings.brief_chars // 4 // (tables or 1), _LEAST_TABLE_CHARS)


def _inputs(
    inputs: Mapping[str, Any], settings: RunSettings, is_python: bool, most: int
) -> Iterator[str]:
    for name, value in inputs.items():
        path = f"inputs.{name}" if name.isidentifier() else f'inputs["{name}"]'
        yield f"{path if is_python else f'${{{path}}}'} is {_input(value, settings, most)}"


def _input(value: Any, settings: RunSettings, most: int) -> str:
    if settings.plan_only and is_type(value):
        kind = Notation(is_python=True).type_text(schema_of(value))
        return f"of type {kind}, and is given later. Use it."
    is_long = is_table(value) or (isinstance(value, list) and len(value) > _INPUT_CHARS)
    is_whole = not is_long and len(text := to_text(value)) <= _INPUT_CHARS
    return screened(text if is_whole else described(value, most))


def _tables_so_far(run: SharedRunData, is_replan: bool) -> list[tuple[int, Any]]:
    """The newest results that are tables, by step. A replan is shown its short ones whole."""
    found: list[tuple[int, Any, int]] = []
    for kept in run.settings.remembered:
        results = kept.transcript.results.values() if kept.transcript else ()
        found += [(kept.step.id, each, 0) for each in [*(r.value for r in results), kept.value]]
    if is_replan and run.result is not None:
        found += [(c.step_id, c.result, _SHORT_TABLE_ROWS) for c in run.result().calls]
    tables = {id(v): (step, v) for step, v, rows in found if is_table(v) and len(v) > rows}
    return [*tables.values()][-_MOST_RESULTS:]


def today() -> str:
    """It is part of the cache's key too, so no plan outlives the dates that it worked out."""
    return f"{date.today():%A %Y-%m-%d}"


def repair_request(input_str: str, reply: str, problem: str, may_decline: bool) -> str:
    """The way out keeps a model that has refused, or asked something, from planning after all."""
    way_out = " If you meant to decline, or to ask the user, give that as the answer, and no more."
    return (
        f"{input_str}\n\nYour last reply:\n{excerpt(reply, 4000)}\n\n"
        f"It cannot be used. {problem}\nReply with the whole plan again, corrected."
    ) + way_out * may_decline
