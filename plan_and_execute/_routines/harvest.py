"""The functions of a program that worked, made into routines that stand by themselves."""

import ast
import logging
import re
import textwrap
from collections import Counter
from collections.abc import Collection

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import ASK, BUILTINS, CATCHABLE_ONLY
from plan_and_execute._plan.python.routine import (
    Import,
    Routine,
    globals_of,
    top_level,
    with_callees,
)
from plan_and_execute._plan.python.scope import functions_of, outline
from plan_and_execute._plan.python.syntax import bindings, lines_of, names_read, outside_functions
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._routines.particulars import Particulars
from plan_and_execute._routines.spelling import spelt_out
from plan_and_execute._runtime.context import screened

logger = logging.getLogger("plan_and_execute")
_SHORT_INPUT_CHARS, _INPUT_CHARS = 200, 4000
_QUOTES_AND_SMALL_NUMBERS = re.compile(r"""["']|(?<![\w@])\d{1,3}(?![\w@])""")
"""Any table has these, so they say nothing of where a constant came from."""


def routines_in(
    program: str, called: Collection[str], linked: Collection[str], settings: RunSettings
) -> list[Routine]:
    """Those that can be kept, each after the ones that it calls. `linked` are routines already."""
    tree = outline(program).tree
    own = {s.name: s for s in tree.body if isinstance(s, ast.FunctionDef) and s.name not in linked}
    # Where an error may have been caught, a function that was called may not have worked.
    if not own or any(isinstance(node, ast.Try) for node in outside_functions(tree)):
        why = "catches errors outside its functions" if own else "has no new function"
        logger.info("No routine is kept, since the program %s.", why)
        return []
    inner = {n: each for n, each in own.items() if n not in called and not ast.get_docstring(each)}
    times_bound = Counter(n for n, node in top_level(tree) if not isinstance(node, ast.alias))
    bound = {name for name, _ in top_level(tree)}
    tools = {name: t for name, t in functions_of(settings.tools or ()).items() if name not in bound}
    known = ({*BUILTINS, *CATCHABLE_ONLY, ASK, *tools} - bound) | {*linked}
    particulars, fit = _particulars(tree, settings), {}
    for name in (name for name in own if name not in inner):
        try:
            routine = Routine.of(_source(program, own[name], inner))
            if value := particulars.held_by(routine):
                raise PlanError(f"It holds {value!r}, which is particular to its task.")
            if unused := {n for n, _ in bindings(own[name].args)} - names_read(own[name]):
                raise PlanError(f"It does not use its parameter {min(unused)}.")
            if any(times_bound[each] > 1 for each in outline(routine.source).names & own.keys()):
                raise PlanError("The program gives one of its names two meanings.")
            fit[name] = spelt_out(routine, tree, settings.inputs, tools)
        except PlanError as error:
            logger.info("%s is not kept as a routine. %s", name, error)
    kept: dict[str, Routine] = {}
    while ready := {n: r for n, r in fit.items() if n not in kept and r.needs <= known | {*kept}}:
        kept |= ready
    for name in fit.keys() - kept.keys():
        lacking = {n for each in with_callees([name], fit).values() for n in each.needs} - known
        logger.info("%s is not kept as a routine. It needs %s.", name, ", ".join(sorted(lacking)))
    wanted = with_callees([name for name in kept if name in called], kept)
    return [routine for name, routine in kept.items() if name in wanted]


def _source(program: str, function: ast.FunctionDef, inner: dict[str, ast.FunctionDef]) -> str:
    """With its imports. A helper that is no routine, having no docstring, goes inside."""
    lines, tree = lines_of(program), outline(program).tree
    first = min([function.lineno, *(each.lineno for each in function.decorator_list)])
    split = function.body[0].end_lineno
    head, rest = lines[first - 1 : split], lines[split : function.end_lineno]
    helpers: dict[str, str] = {}
    while True:
        text = "\n".join([*head, *helpers.values(), *rest])
        needs = globals_of(ast.unparse(outline(text).tree))
        if not (more := sorted(needs & inner.keys() - helpers.keys())):
            break
        indent = lines[function.body[0].lineno - 1][: function.body[0].col_offset]
        helpers |= {name: textwrap.indent(ast.unparse(inner[name]), indent) for name in more}
    outer = {name for each in helpers for name in globals_of(ast.unparse(inner[each]))}
    if hidden := outer & {name for name, _ in bindings(function)} - {function.name}:
        raise PlanError(f"It and its helper mean different things by {min(hidden)}.")
    imports = set()
    for statement in (each for each in tree.body if isinstance(each, Import)):
        start = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
        wanted = (alias for name, alias in bindings(statement) if name in needs)
        imports |= {f"{start}import {ast.unparse(alias)}" for alias in wanted}
    return "\n\n\n".join(filter(None, ["\n".join(sorted(imports, reverse=True)), text]))


def _particulars(tree: ast.Module, settings: RunSettings) -> Particulars:
    outside = (node for node in outside_functions(tree) if isinstance(node, ast.Constant))
    inputs, given = [*settings.inputs.values()], [screened(settings.task)]
    given += (message.text for message in settings.history)
    for turn in settings.turns:
        given += [turn.task, turn.reply, *(message.text for message in turn.history)]
        inputs += turn.inputs.values()
    for text in (to_text(value)[:_INPUT_CHARS] for value in inputs):
        is_short = len(text) <= _SHORT_INPUT_CHARS
        given.append(f"'{text}'" if is_short else _QUOTES_AND_SMALL_NUMBERS.sub(" ", text))
    general = " ".join(
        f"{t.name} {t.description} {t.parameters} {t.returns} {t.seen}"
        for t in settings.tools or ()
    )
    return Particulars(settings.task, given, [node.value for node in outside], general)
