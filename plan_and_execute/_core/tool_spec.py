"""What a plan needs to know about a tool."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str = ""
    parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The JSON schema of each argument that a model may write, with no `$ref` left in it."""
    required: tuple[str, ...] = ()
    returns: str | None = None
    """The return annotation as short text, such as `list[{id: int, name: str}]`."""
    read_only: bool = False
    single_input: bool = False
    """Takes one string, under any name."""
    open_ended: bool = False
    """Takes arguments beyond `parameters`."""
    output_schema: Mapping[str, Any] | None = None
    """The JSON schema of the return annotation, with no `$ref` left in it."""
