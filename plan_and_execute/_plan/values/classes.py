"""Naming a class, and finding it again by its name, without importing anything."""

from collections.abc import Collection, Iterator
from types import UnionType
from typing import get_origin

# Stored runs name the errors that tools raised, so ours keep the module that they first had.
_STORED_AS = {"plan_and_execute._plan.errors": "plan_and_execute._core.errors"}


def class_name(cls: type) -> str:
    return f"{_STORED_AS.get(cls.__module__, cls.__module__)}:{cls.__qualname__}"


def subclasses(base: type) -> Iterator[type]:
    """Every loaded subclass; among siblings, the newest first."""
    waiting, seen = [base], set()
    while waiting:
        cls = waiting.pop()
        if id(cls) not in seen:
            seen.add(id(cls))
            yield cls
            waiting += type.__subclasses__(cls)


def is_one_of(value: object, names: Collection[str]) -> bool:
    """`isinstance`, for classes of packages that we do not import."""
    return any(kind.__name__ in names for kind in type(value).__mro__)


def is_type(value: object) -> bool:
    """Whether an input is a type, such as `str` or `list[int]`, in the place of a value."""
    return isinstance(value, type | UnionType) or get_origin(value) is not None
