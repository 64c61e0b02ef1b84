"""What the user's middleware means for how a step is run and read."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from langchain.agents.middleware import AgentMiddleware

from plan_and_execute._core.values import from_json_text
from plan_and_execute._runtime.modes import Mode

Layers: TypeAlias = Sequence[AgentMiddleware[Any, Any]]

_WRAPPING_HOOKS = ("wrap_model_call", "wrap_tool_call")
_HOOKS = (*_WRAPPING_HOOKS, "before_agent", "before_model", "after_model", "after_agent")


def runs_in(mode: Mode, layers: Layers) -> bool:
    """Middleware that wrote only one twin of a hook decides which way the graph runs."""
    ours, other = ("", "a") if mode is Mode.BLOCKING else ("a", "")
    return not any(
        _writes(layer, other + hook) and not _writes(layer, ours + hook)
        for layer in layers
        for hook in (_WRAPPING_HOOKS if mode is Mode.ASYNC else _HOOKS)
    )


def _writes(layer: AgentMiddleware[Any, Any], hook: str) -> bool:
    return getattr(type(layer), hook) is not getattr(AgentMiddleware, hook)


def output_after(layers: Layers, output: tuple[Any, str] | None, text: str) -> tuple[Any, str]:
    """A tool's value and text, given the text that came out of the middleware.

    Middleware has the last word: what it redacted must not live on in the real value.
    """
    if output is None:
        return text, text
    value, written = output
    # HumanInTheLoopMiddleware puts a note for the model before an edited call's result.
    notices = tuple(filter(None, (getattr(layer, "edit_notice", None) for layer in layers)))
    if text in ("", written) or (text.startswith(notices) and text.endswith(written)):
        return output
    if isinstance(value, str):
        return text, text
    return (value if written in text else from_json_text(text)), text
