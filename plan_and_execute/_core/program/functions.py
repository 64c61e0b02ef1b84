"""Tools as the functions that code calls."""

import keyword
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.program.library import OWN_NAMES
from plan_and_execute._core.text import listed
from plan_and_execute._core.tool_spec import ToolSpec

T = TypeVar("T")


def identifier(name: str) -> str:
    """The name as Python can spell it."""
    letters = unicodedata.normalize("NFKC", name)
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
    name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in OWN_NAMES else name


def functions_of(tools: Iterable[ToolSpec]) -> dict[str, ToolSpec]:
    """The tools by their names in code. One that needs no other name keeps its own."""
    functions: dict[str, ToolSpec] = {}
    for tool in sorted(tools, key=lambda tool: identifier(tool.name) != tool.name):
        name = identifier(tool.name)
        while name in functions:
            name += "_"
        functions[name] = tool
    return functions


def named_arguments(
    tool: ToolSpec, positional: Sequence[T], named: Mapping[str, T]
) -> dict[str, T]:
    """A call's arguments by the tool's own names. Raises `PlanError` if they do not fit."""
    takes = f"It takes: {listed(tool.parameters)}."
    if len(positional) > len(tool.parameters):
        raise PlanError(f"{tool.name} got {len(positional)} arguments. {takes}")
    args = dict(zip(tool.parameters, positional, strict=False))
    proper = {identifier(name): name for name in tool.parameters}
    for written, value in named.items():
        name = written if written in tool.parameters else proper.get(written, written)
        if name in args:
            raise PlanError(f"{tool.name} got the argument {name!r} twice. {takes}")
        args[name] = value
    return args
