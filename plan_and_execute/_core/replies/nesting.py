"""Structure that models put inside a step, and that a plan has no place for."""

from typing import Any

_CONDITIONS = "if when condition conditions precondition onlyif runif onlywhen guard 条件 如果"
_OTHER_CONTROL = (
    "unless skipif else elif elseif otherwise iftrue iffalse branch branches switch goto "
    "loop while until repeat repeatuntil 否则 循环"
)
# For each key, the values that change nothing.
_HARMLESS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_CONDITIONS.split(), (True, "true", "always")),
    **dict.fromkeys(_OTHER_CONTROL.split(), (False, "false", "never")),
}
_EMPTY: tuple[Any, ...] = (None, "", [], {}, "none", "null", "n/a", "无")

GROUP_KEYS = ("steps", "tasks", "actions", "步骤")
CONTROL_KEYS = _HARMLESS.keys()
_SUB_STEP_KEYS = ("substeps", "subtasks", "children", "子步骤", "子任务")


def sub_steps(fields: dict[str, Any]) -> list[Any]:
    """The steps within a step, whose keys are folded."""
    found: list[Any] = []
    for key, value in fields.items():
        if key in (*GROUP_KEYS, *_SUB_STEP_KEYS) and isinstance(value, list):
            found += value
        elif key in _SUB_STEP_KEYS and isinstance(value, dict | str) and value not in _EMPTY:
            found += value.values() if isinstance(value, dict) else [value]
    return found


def control_key(fields: dict[str, Any]) -> str | None:
    """The folded key, if there is one, that makes a step conditional or repeats it."""
    for key, value in fields.items():
        written = value.strip().lower() if isinstance(value, str) else value
        if key in _HARMLESS and written not in (*_EMPTY, *_HARMLESS[key]):
            return key
        if key == "then" and value and isinstance(value, dict | list):
            return key
    return None
