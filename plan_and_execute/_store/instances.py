"""Taking instances of users' classes apart, and putting them together again.

Stored data names a class, but cannot cause it to be imported or called. It is looked up among
the loaded classes of its kind, and filled in without `__init__`, so no validator runs twice.
"""

import dataclasses
import enum
import functools
import importlib
import sys
from collections.abc import Callable, Collection
from typing import Any, get_args
from weakref import WeakValueDictionary

from pydantic import BaseModel

from plan_and_execute._plan import result_parts
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.limits import Limits
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.classes import class_name, subclasses
from plan_and_execute.events import Event

Parts = dict[str, Any]
"""An instance's `fields` by name, and whatever else its kind needs."""

# LangChain imports these on first use, which in a resumed process may not have come yet.
_LAZY_MODULES = {
    "langchain_core.documents.base",
    *(f"langchain_core.messages.{name}" for name in ("ai", "chat", "human", "system", "tool")),
}
_RESULT_PARTS = ("CallRecord", "ComingCall", "Done", "Pause", "Skip", "StepRecord", "Usage")
# Our own classes keep the names under which they were first stored, wherever their code is now.
_OWN_CLASSES: dict[str, type] = {
    "plan_and_execute.limits:Limits": Limits,
    "plan_and_execute.plan.models:Plan": Plan,
    "plan_and_execute.plan.models:Step": Step,
    **{f"plan_and_execute.result:{name}": getattr(result_parts, name) for name in _RESULT_PARTS},
    **{f"plan_and_execute.events:{kind.__name__}": kind for kind in get_args(Event)},
}
_OWN_NAMES = {kind: name for name, kind in _OWN_CLASSES.items()}
_last_stored: WeakValueDictionary[str, type] = WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class Kind:
    """A family of classes whose instances are stored alike."""

    base: type
    includes: Callable[[Any], bool]
    field_names: Callable[[Any], Collection[str]]
    take_apart: Callable[[Any], Parts]
    put_together: Callable[[Any, Parts], Any]


def name_class(cls: type) -> str:
    """The name under which `find_class` will find this class."""
    name = _name(cls)
    _last_stored[name] = cls
    return name


def find_class(name: str, kind: Kind, fields: Collection[str]) -> type | None:
    """The loaded class of that name. Among namesakes, the one that has these fields."""
    if name in _OWN_CLASSES:
        return _OWN_CLASSES[name]
    module, _, qualname = name.partition(":")
    if module in _LAZY_MODULES:
        importlib.import_module(module)

    def fits(cls: type) -> bool:
        return set(kind.field_names(cls)) == set(fields)

    # Not getattr of the class's name: a module's own __getattr__ may import.
    in_module = getattr(sys.modules.get(module), "__dict__", {}).get(qualname)
    for likely in (in_module, _last_stored.get(name)):
        if isinstance(likely, type) and _is_of_kind(likely, kind) and fits(likely):
            return likely
    loaded = [
        cls for cls in subclasses(kind.base) if cls.__qualname__ == qualname and kind.includes(cls)
    ]
    named = [cls for cls in loaded if cls.__module__ == module]
    # One file is `__main__` when run as a script, and has its own name when imported.
    moved = [cls for cls in loaded if "__main__" in (module, cls.__module__) and fits(cls)]
    if found := [*filter(fits, named), *named, *moved]:
        return found[0]
    # `Page[Item]` exists only once some code has written it; `Page` holds the same data.
    return find_class(name.partition("[")[0], kind, fields) if "[" in qualname else None


def _name(cls: type) -> str:
    return _OWN_NAMES.get(cls) or class_name(cls)


def _is_of_kind(cls: type, kind: Kind) -> bool:
    return issubclass(cls, kind.base) and kind.includes(cls)


def _changed(cls: type, change: str) -> RunError:
    return RunError(f"The class {_name(cls)} has changed since the run was saved: {change}.")


def _take_model_apart(model: BaseModel) -> Parts:
    known = type(model).model_fields
    fields = {name: value for name, value in vars(model).items() if name in known}
    rest = {
        "unset": [name for name in fields if name not in model.model_fields_set],
        "extra": model.__pydantic_extra__,
        "private": model.__pydantic_private__,
    }
    return {"fields": fields, **{name: part for name, part in rest.items() if part}}


def _put_model_together(cls: type[BaseModel], parts: Parts) -> BaseModel:
    stored, extra = parts["fields"], parts.get("extra", {})
    fields: dict[str, Any] = {}
    for name, field in cls.model_fields.items():
        if name in stored:
            fields[name] = stored[name]
        elif field.is_required():
            raise _changed(cls, f"its field {name!r} needs a default")
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    private = parts.get("private", {})
    were_set = (stored.keys() & fields.keys()).difference(parts.get("unset", ())).union(extra)
    state = {
        "__dict__": fields,
        "__pydantic_fields_set__": were_set,
        "__pydantic_extra__": extra if extra or cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": private if private or cls.__private_attributes__ else None,
    }
    return _filled(cls, state)  # type: ignore[no-any-return]


def _filled(cls: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def _is_plain_dataclass(cls: type) -> bool:
    has_builtin_base = any(base.__module__ == "builtins" for base in cls.__mro__[1:-1])
    return dataclasses.is_dataclass(cls) and not has_builtin_base


def _dataclass_fields(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def _take_dataclass_apart(value: Any) -> Parts:
    names = _dataclass_fields(value)
    fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    extra = {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }
    return {"fields": fields, "extra": extra} if extra else {"fields": fields}


def _put_dataclass_together(cls: Any, parts: Parts) -> Any:
    stored, fields = parts["fields"], {}
    for field in dataclasses.fields(cls):
        if field.name in stored:
            fields[field.name] = stored[field.name]
        elif field.default is not dataclasses.MISSING:
            fields[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            fields[field.name] = field.default_factory()
        elif field.init:
            raise _changed(cls, f"its field {field.name!r} needs a default")
    instance = _filled(cls, fields)
    if "extra" in parts:
        vars(instance).update(parts["extra"])
    return instance


def _put_namedtuple_together(cls: Any, parts: Parts) -> Any:
    fields = {**cls._field_defaults, **parts["fields"]}
    if missing := [name for name in cls._fields if name not in fields]:
        raise _changed(cls, f"its field {missing[0]!r} needs a default")
    return tuple.__new__(cls, [fields[name] for name in cls._fields])


def _find_member(cls: type[enum.Enum], parts: Parts) -> enum.Enum:
    name, value = parts["fields"]["name"], parts["fields"]["value"]
    if name in cls.__members__:
        return cls.__members__[name]
    if issubclass(cls, enum.Flag):
        return cls(value)  # a combination has no member of its own
    raise _changed(cls, f"it has no member {name!r}")


KINDS = {
    "model": Kind(
        base=BaseModel,
        includes=lambda cls: cls is not BaseModel,
        field_names=lambda cls: cls.model_fields,
        take_apart=_take_model_apart,
        put_together=_put_model_together,
    ),
    "enum": Kind(
        base=enum.Enum,
        includes=lambda cls: True,
        field_names=lambda cls: ("name", "value"),
        take_apart=lambda member: {"fields": {"name": member.name, "value": member.value}},
        put_together=_find_member,
    ),
    "namedtuple": Kind(
        base=tuple,
        includes=lambda cls: hasattr(cls, "_field_defaults"),
        field_names=lambda cls: cls._fields,
        take_apart=lambda row: {"fields": dict(zip(row._fields, row, strict=True))},
        put_together=_put_namedtuple_together,
    ),
    "dataclass": Kind(
        base=object,
        includes=_is_plain_dataclass,
        field_names=_dataclass_fields,
        take_apart=_take_dataclass_apart,
        put_together=_put_dataclass_together,
    ),
}


def kind_of(cls: type) -> str | None:
    """The key in `KINDS` that covers this class, if any."""
    return next((name for name, kind in KINDS.items() if _is_of_kind(cls, kind)), None)
