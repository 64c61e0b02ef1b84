"""A routine's file, which is one documented function with its imports, and its use as a plan."""

import ast
from pathlib import Path

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import read_text
from plan_and_execute._plan.python.library import ANSWER, INPUTS
from plan_and_execute._plan.python.scope import outline
from plan_and_execute._plan.python.syntax import shared_tree


def routine_in(source: str) -> ast.FunctionDef | None:
    """The function, if the source is a routine. Raises `PlanError` if it is not Python."""
    tree = shared_tree(source)
    body = tree.body[ast.get_docstring(tree) is not None :]
    match [each for each in body if not isinstance(each, ast.Import | ast.ImportFrom)]:
        case [ast.FunctionDef(decorator_list=[]) as function] if ast.get_docstring(function):
            return function
    return None


def as_program(source: str, folder: Path) -> str:
    """A routine, after those that it calls from `folder`, and then its call with the inputs.

    Any other source stays as it is. Raises `PlanError` if one of those files cannot be read.
    """
    if (function := routine_in(source)) is None:
        return source
    sources, waiting = {function.name: source}, [source]
    beside = {path.stem: path for path in folder.glob("*.py")}
    for caller in map(outline, waiting):
        outside = caller.read - {name for name, _ in caller.bindings} - sources.keys()
        for name in sorted(outside & beside.keys()):
            try:
                called = routine_in(text := read_text(beside[name]))
            except PlanError as error:
                raise PlanError(f"It calls {beside[name].name}: {error}") from None
            if called is not None and called.name == name:
                sources[name] = text
                waiting.append(text)
    pieces = [text.strip() for text in reversed(sources.values())]
    return "\n\n\n".join([*pieces, f"{ANSWER}({function.name}(**{INPUTS}))"])
