"""Declaring what a tool's author did not."""

import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import patch_config
from langchain_core.tools import BaseTool, ToolException

from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._toolbox.adapting import Adaptation, adaptations_of
from plan_and_execute._toolbox.invoking import content_for, invoke_tool
from plan_and_execute._toolbox.toolbox import RegisteredTool, ToolLike, as_tools


def adapt(
    tool: ToolLike,
    *,
    returns: Any = None,
    parse: Callable[[Any], Any] | None = None,
    fails_if: Callable[[Any], Any] | None = None,
    read_only: bool | None = None,
    idempotent: bool | None = None,
    name: str | None = None,
    description: str | None = None,
) -> BaseTool:
    """A copy of a tool that declares what its author did not. What is left out stays as it was.

    If `fails_if` or `parse` raises, the outcome of the call is unknown.

    Args:
        tool: Any kind of tool that an agent takes. It is not changed.
        returns: The type of the result, which the planner is shown. By default, that of `parse`.
        parse: Turns what the tool returned into the result.
        fails_if: Whether what the tool returned, before `parse`, means that it did nothing.
        read_only: Whether it has no effects.
        idempotent: Whether calling it twice leaves things as calling it once does.
        name: A new name.
        description: A new description.

    Raises:
        ConfigurationError: An argument is of the wrong kind.
    """
    [original] = as_tools([tool])
    facts = _given(bool, "True or False", read_only=read_only, idempotent=idempotent)
    words = _given(str, "text", name=name, description=description)
    functions = _given(Callable, "a function", parse=parse, fails_if=fails_if)
    copy = original.model_copy(update={**words, "metadata": {**(original.metadata or {}), **facts}})
    if returns is None and parse is not None:
        returns = _type_given_by(parse)
    vars(copy).update(
        _adaptations=(*adaptations_of(original), Adaptation(returns, **functions)),
        run=lambda *args, **kwargs: run_blocking(_run(Mode.BLOCKING, copy, *args, **kwargs)),
        arun=partial(_run, Mode.ASYNC, copy),
    )
    return copy


def _given(kind: Any, in_words: str, **arguments: Any) -> dict[str, Any]:
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, value in given.items():
        if not isinstance(value, kind):
            raise ConfigurationError(f"adapt's {name} must be {in_words}, not {value!r}.")
    return given


def _type_given_by(parse: Callable[[Any], Any]) -> Any:
    if isinstance(parse, type):
        return parse
    with suppress(NameError, TypeError):  # its annotations cannot be read
        return typing.get_type_hints(parse).get("return", Any)
    return Any


async def _run(
    mode: Mode,
    tool: BaseTool,
    tool_input: Any,
    *,
    tool_call_id: str | None = None,
    **options: Any,
) -> Any:
    """`BaseTool.run` for a caller other than our gate, such as `invoke` or another agent."""
    entry = RegisteredTool.of(tool)
    if not isinstance(tool_input, dict):
        tool_input = dict.fromkeys(list(entry.spec.parameters)[:1], tool_input)
    config = patch_config(options.get("config"), callbacks=options.get("callbacks"))
    try:
        result = await invoke_tool(mode, entry, tool_input, tool_call_id, config)
    except FailureError as error:
        if tool_call_id is None:
            raise ToolException(str(error)) from error
        return ToolMessage(str(error), tool_call_id=tool_call_id, name=tool.name, status="error")
    if tool_call_id is None:
        return result.value
    content = content_for(result.value, result.text)
    return result.message or ToolMessage(content, tool_call_id=tool_call_id, name=tool.name)
