"""One method makes a subclass: whichever twin was overridden, every caller reaches it."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

from plan_and_execute._runtime.context import our_code, own_code
from plan_and_execute._runtime.modes import Mode

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_MISSING = 1 << 30
_entered: ContextVar[tuple[int, ...]] = ContextVar("entered_hooks", default=())
_contexts: dict[int, Context] = {}


def default_hook(method: F) -> F:
    """Mark a method as ours, so that an override of it can be recognised."""
    method.is_stock = True  # type: ignore[attr-defined]
    return method


def is_overridden(owner: Any, name: str) -> bool:
    return _override(owner, name) is not None or _override(owner, f"a{name}") is not None


def has_hook(owner: Any, name: str) -> bool:
    return any(callable(getattr(owner, twin, None)) for twin in (name, f"a{name}"))


async def call_hook(mode: Mode, owner: Any, name: str, *args: Any) -> Any:
    """Call the most derived of `owner.name` and its async twin."""
    blocking, awaitable = getattr(owner, name, None), getattr(owner, f"a{name}", None)
    lead = _depth(owner, f"a{name}") - _depth(owner, name)
    blocking, awaitable = None if lead < 0 else blocking, None if lead > 0 else awaitable
    token = _entered.set((*_entered.get(), id(owner)))
    try:
        is_own = is_overridden(owner, name)
        with own_code(is_own=is_own), _traceable(args if is_own else ()) as own_args:
            return await mode.settle(await mode.call(blocking, awaitable, *(own_args or args)))
    finally:
        _entered.reset(token)


async def call_default_or_override(
    mode: Mode, owner: Any, name: str, ours: Callable[..., Awaitable[T]], *args: Any
) -> T:
    """The body of a stock method: ours, unless only its twin is overridden and has yet to run."""
    own, twin = (name, f"a{name}") if mode is Mode.BLOCKING else (f"a{name}", name)
    with _in_context_of(() if id(owner) in _entered.get() else args):
        if id(owner) not in _entered.get() and _override(owner, twin) and not _override(owner, own):
            result: T = await call_hook(mode, owner, name, *args)
            return result
        with our_code():
            return await ours(mode, *args)


@contextmanager
def _traceable(args: Sequence[Any]) -> Iterator[list[Any]]:
    """Copies of the arguments, by whose identity the call can be found again.

    An override that hands `super()` to a plain thread loses the context, and with it the run.
    """
    copies = [(arg + " ")[:-1] if type(arg) is str else arg for arg in args]
    unique = [
        id(copy) for copy, arg in zip(copies, args, strict=True) if copy is not arg and copy[1:]
    ]
    _contexts.update(dict.fromkeys(unique, copy_context()))
    try:
        yield copies
    finally:
        for key in unique:
            del _contexts[key]


@contextmanager
def _in_context_of(args: Sequence[Any]) -> Iterator[None]:
    found = next(filter(None, (_contexts.get(id(arg)) for arg in args)), Context())
    tokens = [variable.set(value) for variable, value in found.items()]
    try:
        yield
    finally:
        for token in reversed(tokens):
            token.var.reset(token)


def _override(owner: Any, name: str) -> Any:
    method = getattr(owner, name, None)
    return None if getattr(method, "is_stock", False) is True else method


def _depth(owner: Any, name: str) -> int:
    """How far up the class tree a method was written."""
    if getattr(owner, name, None) is None:
        return _MISSING
    homes = [getattr(owner, "__dict__", {}), *map(vars, type(owner).__mro__)]
    return next((depth for depth, home in enumerate(homes) if name in home), len(homes))
