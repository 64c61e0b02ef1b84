"""The real standard library, computing for code what the evaluator cannot.

`library.py` lists what may be asked. Each function is pure, so nothing is recorded: a replay asks
again. It runs in our own process, where nothing could stop it, so its work must follow from the
size of its arguments. `_COSTS` has those for which it does not. `real.monty` has the other half.
"""

import builtins
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from importlib import import_module
from pathlib import PurePath
from typing import Any

from plan_and_execute._code.crossing import CodePath, Crossed, restored
from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.syntax import literal

_IN_PLACE_OF: dict[str, Any] = {"ast.literal_eval": literal, "pathlib.Path": CodePath}
_OF_ANY_OBJECT: dict[str, Callable[..., bool]] = {
    "==": lambda left, right: bool(left == right),
    "class has": lambda owner, name: hasattr(type(owner), name),
}


def _longest(value: Any) -> int:
    """About how long the longest text or number in it is, written out."""
    if isinstance(value, Mapping | list | tuple):
        parts = [*value, *value.values()] if isinstance(value, Mapping) else value
        return max(map(_longest, parts), default=1)
    if isinstance(value, Decimal):
        return abs(value.adjusted()) + len(str(value))
    return value.bit_length() // 3 + 1 if isinstance(value, int) else len(str(value))


def _of_wrapping(text: str, *args: Any, tabsize: int = 8, **named: Any) -> int:
    """Each line gets the indent, and a word that is too long is copied for each of its lines."""
    indent = _longest([each for each in (*args, *named.values()) if isinstance(each, str)])
    word = _longest(re.findall(r"\S+|\s+", text))
    return len(text) * (indent + word // 10) + text.count("\t") * tabsize


def _of_coding(text: str, encoding: str = "", errors: str = "") -> int:
    return len(text) ** 2 if re.search("(?i)idna|puny", encoding) else 0


_COSTS: dict[str, Callable[..., int]] = {
    r"\.translate": lambda text, table: len(text) * _longest(table),
    r"\.(safe_)?substitute": lambda *a, **k: a[0].template.count("$") * len(str([a, k])),
    r"\.to_bytes": lambda *a, **k: a[1] if a[1:] else k.get("length", 1),
    r"\.(en|de)code": _of_coding,
    r"\.(parents|(is_)?relative_to)": lambda *a, **k: len(a[0].parts) * len(str(a[0])),
    r"ast\.literal_eval": lambda text: len(text) * 200,
    r"statistics\..*": lambda *a, **k: len(str([a, k])) * _longest([a, k]),
    r"textwrap\..*": _of_wrapping,
    r"urllib\.parse\.urlencode": lambda *a, **k: str([a, k]).count(",") * _longest([a, k]),
}
"""About how many bytes a call could take, or steps, by the pattern of its name."""


def computed(name: str, given: Any, originals: dict[str, tuple[Any, Any]], most: int) -> Any:
    """The reply to code that asks for `module.member`, or for the `.member` of its first argument.

    `most` is the code's limit on memory, in bytes. What the result holds is added to `originals`.
    """
    args, named = restored(given, originals)
    args = [CodePath(each.as_posix()) if isinstance(each, PurePath) else each for each in args]
    try:
        member = _member(name, args)
        costs = (cost for pattern, cost in _COSTS.items() if re.fullmatch(pattern, name))
        if any(cost(*args, **named) > most for cost in costs):
            raise NotImplementedError(f"{name} of so much data, within max_code_megabytes")
        value = member(*args[name.startswith(".") :], **named) if callable(member) else member
        if hasattr(value, "__getitem__") and not hasattr(builtins, type(value).__name__):
            value = value if isinstance(value, tuple) else [*value]  # months, or a path's parents
    except NotImplementedError as error:
        return "lacking", str(error)
    except Exception as error:
        text = error.args[0] if isinstance(error, KeyError) else error
        classes = [kind.__name__ for kind in type(error).__mro__]
        return "error", classes, str(text).encode(errors="replace").decode(), None, None
    crossed = Crossed.of(value, name)
    originals.update(crossed.originals)
    return "value", replace(crossed, has_json=False).sent  # such text is the code's own


def _member(name: str, args: list[Any]) -> Any:
    if name in _OF_ANY_OBJECT:
        return _OF_ANY_OBJECT[name]
    module, _, member = name.rpartition(".")
    if member in library.REAL.get(module, ()):
        return _IN_PLACE_OF.get(name) or getattr(import_module(library.home_of(module)), member)
    kind = None if module else library.kind_of(args[0])
    if kind is not None:
        found = getattr(args[0], member)
        is_data = not callable(found) and not member.startswith("_")
        if is_data or member in library.REAL_METHODS.get(kind, ()):
            return found
    raise NotImplementedError(f"{name} of a {type(args[0]).__name__}" if args else name)
