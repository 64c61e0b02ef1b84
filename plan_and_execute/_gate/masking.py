"""`apply_to_tool_results` for a result that holds a table.

`PIIMiddleware` sees only a result's text, which has the first rows and cannot be read back as a
table. So its rule is applied again to the value, cell by cell.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

from langchain.agents.middleware import PIIMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.runtime import Runtime

from plan_and_execute._engine.jobs import ToolResult
from plan_and_execute._gate.model_calls import Layers
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.rebuilding import rebuilt
from plan_and_execute._plan.values.tables import Table, TableRows, cell_text, data_class, is_table
from plan_and_execute._plan.values.text import to_text, with_every_field

Mask: TypeAlias = Callable[[str], str]


def mask_of(layers: Layers) -> Mask | None:
    """What the layers make of a text in a tool's result. It raises if one of them blocks."""
    screens = [m for m in layers if isinstance(m, PIIMiddleware) and m.apply_to_tool_results]

    def mask(text: str) -> str:
        for layer in reversed(screens):  # as a result passes them
            if layer.detector(text):
                state: Any = {"messages": [AIMessage(""), ToolMessage(text, tool_call_id="")]}
                text = (layer.before_model(state, Runtime()) or state)["messages"][-1].content
        return text

    return cache(mask) if screens else None


def holds_table(value: Any) -> bool:
    parts, seen = [with_every_field(value)], set()
    for part in parts:
        if isinstance(part, dict | list) and id(part) not in seen:
            seen.add(id(part))
            parts += part.values() if isinstance(part, dict) else part
    return any(map(is_table, parts))


def with_cells_masked(result: ToolResult, mask: Mask) -> ToolResult:
    """Raises `PlanError` if no table can stand for what the layers let pass."""
    value = _masked(result.value, mask)
    if mask(shown := readable(value)) != shown:
        raise PlanError("What PIIMiddleware finds in it is not within one cell.")
    if value is result.value:
        return result
    text, message = result.text.replace(mask(readable(result.value)), shown), result.message
    if isinstance(message, ToolMessage) and message.artifact is not None:
        message = message.model_copy(update={"artifact": value})
    return replace(result, value=value, text=text, message=message)


def _masked(value: Any, mask: Mask) -> Any:
    """The value itself if there is nothing to mask. A number that is masked becomes text."""
    if isinstance(value, str):
        return value if mask(value) == value else mask(value)
    if is_table(value):
        return _masked_table(Table(value), mask)
    parts = value if isinstance(value, Mapping | list | tuple) else with_every_field(value)
    if isinstance(parts, Mapping):
        keys, items = _masked_names([*parts], mask), _masked(old := [*parts.values()], mask)
        return value if items is old and keys == [*parts] else dict(zip(keys, items, strict=True))
    if isinstance(parts, list | tuple):
        items = [_masked(each, mask) for each in parts]
        return value if all(a is b for a, b in zip(items, parts, strict=True)) else items
    return value if mask(text := cell_text(value, to_text)) == text else mask(text)


def _masked_names(names: list[Any], mask: Mask) -> list[Any]:
    """Two that are masked alike are still two."""
    taken: dict[Any, None] = {}
    for name in names:
        name = _masked(name, mask)
        while name in taken:
            name = f"{name}_"
        taken[name] = None
    return [*taken]


def _masked_table(table: Table, mask: Mask) -> Any:
    names = _masked_names(table.names, mask)
    columns = [*map(table.column, table.names)] or [table.rows()]
    if (masked := _masked(columns, mask)) is columns and names == table.names:
        return table.source
    cells = zip(*masked, strict=True)
    rows = [dict(zip(names, row, strict=True)) for row in cells] if names else masked[0]
    library, kind = data_class(table.source)
    if kind not in ("DataFrame", "Series") or not rows:
        return rows
    kind = kind if names == table.names else "DataFrame"
    return rebuilt(library, kind, rows, TableRows.of(table.source))
