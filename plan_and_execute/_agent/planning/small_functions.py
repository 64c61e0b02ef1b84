"""Tools as a small model sees them: Python functions whose results have a known shape."""

import keyword
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from plan_and_execute._core.arguments import json_types
from plan_and_execute._core.signatures import type_text
from plan_and_execute._core.tool_spec import ToolSpec

Kind = Literal["number", "text", "record", "list", "unknown"]

_NUMBER_TYPES = {"int", "float", "number", "Decimal"}
_CALCULATOR_NAME = re.compile(r"(?:\w*_)?(?:calc|calculator|calculate|math)(?:_tool)?", re.I)
_FIELD = re.compile(r"([^:]+?)\??: (.*?)(?: \(.*\))?", re.DOTALL)
_MAX_DESCRIPTION_CHARS = 200


@dataclass(frozen=True, slots=True)
class Shape:
    kind: Kind = "unknown"
    fields: Mapping[str, "Shape"] = field(default_factory=dict)
    """A record's fields, if they are declared."""
    item: "Shape | None" = None
    """What a list holds."""


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    tool: ToolSpec
    returns: Shape

    @property
    def positional(self) -> list[str]:
        """The required parameters, which are written without their names."""
        tool = self.tool
        return [name for name in tool.parameters if tool.single_input or name in tool.required]

    @property
    def keywords(self) -> dict[str, str]:
        """The other parameters, by the names that Python can spell."""
        others = (name for name in self.tool.parameters if name not in self.positional)
        return {_identifier(name): name for name in others}

    def __str__(self) -> str:
        types = {name: type_text(schema) for name, schema in self.tool.parameters.items()}
        parameters = [f"{_identifier(name)}: {types[name]}" for name in self.positional]
        parameters += [f"{alias}: {types[name]} = ..." for alias, name in self.keywords.items()]
        returns = "" if self.returns.kind == "unknown" else f" -> {_written(self.returns)}"
        about = " ".join(self.tool.description.split())[:_MAX_DESCRIPTION_CHARS]
        return f"{self.name}({', '.join(parameters)}){returns}  # {about}".removesuffix("  # ")


def find_calculator(tools: Sequence[ToolSpec]) -> ToolSpec | None:
    """The tool that evaluates arithmetic. The model writes operators instead of calling it."""
    for tool in tools:
        takes_text = [json_types(schema) for schema in tool.parameters.values()] == [{"string"}]
        if takes_text and (_CALCULATOR_NAME.fullmatch(tool.name) or _takes_arithmetic(tool)):
            return tool
    return None


def _takes_arithmetic(tool: ToolSpec) -> bool:
    is_about_sums = re.search(r"arithmetic|math", tool.description, re.IGNORECASE)
    return "expression" in tool.parameters and bool(is_about_sums)


def functions_of(tools: Sequence[ToolSpec]) -> dict[str, Function]:
    """Every tool but the calculator, by a name that Python can spell."""
    calculator = find_calculator(tools)
    functions: dict[str, Function] = {}
    for tool in tools:
        name = _identifier(tool.name)
        while name in functions:
            name += "_"
        if tool is not calculator:
            functions[name] = Function(name, tool, read_shape(tool.returns))
    return functions


def _identifier(name: str) -> str:
    letters = unicodedata.normalize("NFKC", name)
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"


def read_shape(returns: str | None) -> Shape:
    """The shape that a `ToolSpec.returns`, such as `list[{id: int}]|null`, describes."""
    options = [text for text in _split(returns or "", "|") if text not in ("null", "None")]
    if options and set(options) <= _NUMBER_TYPES:
        return Shape("number")
    if options and all(text == "str" or text.startswith('"') for text in options):
        return Shape("text")
    text = options[0] if len(options) == 1 else ""
    if text.startswith("{"):
        fields = filter(None, map(_FIELD.fullmatch, _split(text[1:-1], ",")))
        return Shape("record", {found[1]: read_shape(found[2]) for found in fields})
    if text.startswith("list"):
        return Shape("list", item=read_shape(text[len("list[") : -1]))
    return Shape("record" if text.startswith("dict") else "unknown")


def _split(text: str, separator: str) -> Iterator[str]:
    """The parts of `text` between the separators that are outside all brackets."""
    depth = start = 0
    for position, letter in enumerate(text + separator):
        depth += (letter in "([{") - (letter in ")]}")
        if letter == separator and depth <= 0:
            yield text[start:position].strip()
            start = position + 1


def _written(shape: Shape) -> str:
    if shape.fields:
        return "{" + ", ".join(f'"{k}": {_written(v)}' for k, v in shape.fields.items()) + "}"
    if shape.item:
        return f"list[{_written(shape.item)}]"
    return {"number": "float", "text": "str", "record": "dict"}.get(shape.kind, "Any")
