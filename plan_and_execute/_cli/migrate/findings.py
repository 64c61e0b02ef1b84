"""What migrating some code produced, and how it can fail."""

from dataclasses import dataclass, field

from plan_and_execute._core.errors import PlanAndExecuteError


class MigrationError(PlanAndExecuteError):
    """A file cannot be read, understood or written. It is left as it was."""


@dataclass(frozen=True, slots=True, order=True)
class Leftover:
    """Something that has to be changed by hand."""

    line: int
    message: str


@dataclass(slots=True)
class Rewrite:
    """A script or a notebook's cell, before and after."""

    before: str
    after: str
    cell: int | None = None
    leftovers: list[Leftover] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)
    """Packages that are not installed here, so that imports from them were taken on trust."""
