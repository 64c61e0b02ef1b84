"""What `adapt` declares about a tool's results, and how that is applied to one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from plan_and_execute._engine.jobs import Failure, ToolResult
from plan_and_execute._plan.surprises import reads_as_error, says_nothing_matches
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute._runtime.client_errors import NotMadeError, UnreadableResultError
from plan_and_execute._runtime.failures import FailureError, safe_message


@dataclass(frozen=True)
class Adaptation:
    """The arguments of one call of `adapt` that are about results."""

    returns: Any = None
    parse: Callable[[Any], Any] | None = None
    fails_if: Callable[[Any], Any] | None = None


def adaptations_of(tool: BaseTool) -> tuple[Adaptation, ...]:
    """Innermost first. They are on the tool itself, so that any copy of it has them too."""
    found: tuple[Adaptation, ...] = vars(tool).get("_adaptations", ())
    return found


def unadapted(tool: BaseTool) -> BaseTool:
    """A copy that gives what the tool's author returns."""
    plain = tool.model_copy()
    for name in ("_adaptations", "run", "arun"):
        del vars(plain)[name]
    return plain


async def adapted(result: ToolResult, tool: BaseTool, call: Callable[..., Any]) -> ToolResult:
    """The result as the tool's adaptations make it. `call(function, value)` runs one of them.

    Raises:
        FailureError: `fails_if` says that the call failed.
        UnreadableResultError: `fails_if` or `parse` raised, so nobody knows what the call did.
    """

    async def apply(name: str, function: Callable[[Any], Any]) -> Any:
        try:
            value = await call(function, result.value)
            return bool(value) if name == "fails_if" else value
        except Exception as error:
            got = excerpt(safe_message(result.text, tool), 500)
            raise UnreadableResultError(f"{name} raised {error!r} for the result: {got}") from error

    for each in adaptations_of(tool):
        if each.fails_if and await apply("fails_if", each.fails_if):
            why = result.text or "The tool's empty result counts as a failure."
            raise FailureError(Failure(safe_message(why, tool))) from NotMadeError()
        if each.parse:
            result = _with_value(result, await apply("parse", each.parse))
    return result


def hides_error(raw: Any, parsed: Any, spec: ToolSpec, args: Collection[Any]) -> bool:
    """To make an empty list of "No events found." hides nothing."""
    is_empty = parsed is None or (isinstance(parsed, list | tuple | dict) and not parsed)
    return reads_as_error(raw, spec, args) and not (is_empty and says_nothing_matches(raw, spec))


def _with_value(result: ToolResult, value: Any) -> ToolResult:
    """What the tool wrote for models, beside an artifact or in a command, stays."""
    message = result.message
    if isinstance(message, ToolMessage) and message.artifact is result.value:
        return replace(result, value=value, message=message.model_copy(update={"artifact": value}))
    if message is None or isinstance(message, ToolMessage):
        return ToolResult(value, readable(value))
    return replace(result, value=value)
