"""Saving `current_run().state` as it changes, in proportion to the change."""

import json
from collections.abc import Mapping
from typing import Any

from plan_and_execute._plan.errors import RunError
from plan_and_execute._store import codec

_OTHER_KEY = "$key "  # JSON has only strings for keys
_LOST = "lost"


class LostStateError(RunError):
    """A value that could not be saved is needed where it is not to be had."""


class StateChanges:
    """Follows a run's `state`, and tells how its stored form has changed."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self.unsaved: dict[str, tuple[Any, Any]] = {}
        """By stored name: the key and the value of each entry that has no stored form."""
        self._saved: dict[str, Any] = {}
        self._saved = self._encoded()

    def since_last(self) -> dict[str, Any]:
        """The changes, for `with_changes`. Empty if there are none."""
        if not self._state and not self._saved:
            return {}
        before, self._saved = self._saved, self._encoded()
        changes = {
            "state": {name: new for name, new in self._saved.items() if name not in before},
            "patches": {
                name: _patch(before[name], new)
                for name, new in self._saved.items()
                if name in before and _differ(before[name], new)
            },
            "unset": [name for name in before if name not in self._saved],
        }
        return {kind: change for kind, change in changes.items() if change}

    def _encoded(self) -> dict[str, Any]:
        encoded, self.unsaved = {}, {}
        for key, value in dict(self._state).items():
            name = str(key)
            try:
                name = key if type(key) is str else _OTHER_KEY + json.dumps(codec.encode(key))
                encoded[name] = codec.encode(value)
            except RuntimeError:  # a running step is changing it, and will finish later
                encoded |= {name: self._saved[name]} if name in self._saved else {}
            except codec.UnstorableError as error:
                encoded[name], self.unsaved[name] = {"$": _LOST, "value": str(error)}, (key, value)
        return encoded


def decoded(encoded: Mapping[str, Any], unsaved: Mapping[str, Any] | None = None) -> dict[Any, Any]:
    """The state that has this stored form, given what `StateChanges` could not save of it."""
    state = []
    for name, data in encoded.items():
        if not (isinstance(data, dict) and data.get("$") == _LOST):
            state.append((_key(name), codec.decode(data)))
        elif unsaved and name in unsaved:
            state.append(unsaved[name])
        else:
            raise LostStateError(
                f"The run cannot go on here, since its state[{name!r}] was not saved. "
                f"{data['value']}"
            )
    return dict(state)


def _key(name: str) -> Any:
    is_text = not name.startswith(_OTHER_KEY)
    return name if is_text else codec.decode(json.loads(name.removeprefix(_OTHER_KEY)))


def with_changes(encoded: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The stored form of a state after some changes. The one before is left as it is."""
    kept = {name: data for name, data in encoded.items() if name not in changes.get("unset", ())}
    patched = {name: _patched(kept[name], p) for name, p in changes.get("patches", {}).items()}
    return {**kept, **changes.get("state", {}), **patched}


def merged(old: Any, ours: Any, theirs: Any) -> Any:
    """Two changes to one stored value, as if they had been made in turn.

    Raises:
        LostStateError: That is not certain. It is for additions to a list, and for different keys.
    """
    if not _differ(old, ours) or not _differ(old, theirs):
        return ours if _differ(old, ours) else theirs
    kind = type(ours)
    old = kind() if old is None and kind in (list, dict) else old
    if kind is type(theirs) is type(old) is list and ours[: len(old)] == old:
        return theirs + ours[len(old) :]
    if kind is type(theirs) is type(old) is dict and "$" not in ours | theirs:
        kept = (key for key in theirs | ours if key not in old or (key in ours and key in theirs))
        return {key: merged(old.get(key), ours.get(key), theirs.get(key)) for key in kept}
    if kind in (str, bool) and ours == theirs:  # not a number, since each may have added 1
        return ours
    raise LostStateError


def _patch(old: Any, new: Any) -> dict[str, Any]:
    if isinstance(old, str) and isinstance(new, str) and new.startswith(old):
        return {"append": new[len(old) :]}
    if isinstance(old, list) and isinstance(new, list):
        start = _common_length(old, new)
        end = _common_length(old[start:][::-1], new[start:][::-1])
        removed, added = len(old) - start - end, new[start : len(new) - end]
        if removed == len(added) == 1:
            return {"index": start, "patch": _patch(old[start], added[0])}
        return {"from": start, "remove": removed, "insert": added}
    if isinstance(old, dict) and isinstance(new, dict):
        kept = [key for key in old if key in new]
        if list(new)[: len(kept)] == kept:  # the order of the keys is part of the value
            changed = (key for key in new if key not in old or _differ(old[key], new[key]))
            keys = {key: _patch(old.get(key), new[key]) for key in changed}
            return {"keys": keys, "drop": [key for key in old if key not in new]}
    return {"set": new}


def _differ(old: Any, new: Any) -> bool:
    """`==` alone takes 1 for `True`, and is blind to the order of keys."""
    return bool(old != new) or repr(old) != repr(new)


def _common_length(first: list[Any], second: list[Any]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if _differ(a, b))
    return next(differing, min(len(first), len(second)))


def _patched(old: Any, patch: Mapping[str, Any]) -> Any:
    match patch:
        case {"append": text}:
            return old + text
        case {"index": index, "patch": inner}:
            return [*old[:index], _patched(old[index], inner), *old[index + 1 :]]
        case {"from": start, "remove": removed, "insert": added}:
            return [*old[:start], *added, *old[start + removed :]]
        case {"keys": keys, "drop": dropped}:
            kept = {key: item for key, item in old.items() if key not in dropped}
            return kept | {key: _patched(old.get(key), inner) for key, inner in keys.items()}
    return patch["set"]
