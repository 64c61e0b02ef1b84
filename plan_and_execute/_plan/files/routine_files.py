"""A routine's file as a plan."""

import ast
import json
from pathlib import Path

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import read_text
from plan_and_execute._plan.python.library import ANSWER, INPUTS
from plan_and_execute._plan.python.linking import linked
from plan_and_execute._plan.python.routine import Routine, function_in, top_level
from plan_and_execute._plan.python.scope import identifier
from plan_and_execute._plan.python.syntax import names_read, shared_tree

LEARNED = ".learned/"
"""Beside the routines, it starts each key that is ours."""


def note_key(version: str) -> str:
    return f"{LEARNED}{version}.json"


def as_program(source: str, folder: Path) -> tuple[str, dict[str, str]]:
    """A routine, after those that it calls from `folder`, and then its call with the inputs.

    The version of each routine comes with it. Any other source stays as it is.

    Raises:
        PlanError: One of those files cannot be used, or the source only defines things.
    """
    if function_in(tree := shared_tree(source)) is None and not _only_defines(tree):
        return source, {}
    first = Routine.of(source)
    routines, beside = {first.name: first}, {path.stem: path for path in folder.glob("*.py")}
    for caller in (waiting := [first]):
        wanted = caller.needs - _tools_of(caller, folder) - routines.keys()
        for name in sorted(wanted & beside.keys()):
            try:
                function = function_in(shared_tree(text := read_text(beside[name])))
                if function is not None and function.name == name:
                    routines[name] = Routine.of(text)
                    waiting.append(routines[name])
            except PlanError as error:
                raise PlanError(f"It calls {beside[name].name}: {error}") from None
    return linked(f"{ANSWER}({first.name}(**{INPUTS}))", routines, (), ())


def _only_defines(tree: ast.Module) -> bool:
    """Whether it is functions, imports and constants, which as a program would do nothing."""
    body = tree.body[ast.get_docstring(tree) is not None :]
    kinds = ast.FunctionDef | ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign
    functions = [each for each in body if isinstance(each, ast.FunctionDef)]
    if not functions or not all(isinstance(each, kinds) for each in body):
        return False
    after = ast.Module(body[body.index(functions[-1]) + 1 :], [])
    return not names_read(after) and ANSWER not in dict(top_level(tree))


def _tools_of(routine: Routine, folder: Path) -> set[str]:
    """The names that were tools' when it last worked, and so are not those of files."""
    try:
        note = json.loads((folder / note_key(routine.version)).read_bytes())
        return {*map(identifier, note["tools"])}
    except (OSError, ValueError, LookupError, TypeError):
        return set()
