"""The way through the user's `wrap_model_call` for a model call that no agent's graph makes.

The planner, the summarizer and the question about a new effect all take it.
"""

import copy
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from langchain.agents.middleware import (
    AgentMiddleware,
    LLMToolSelectorMiddleware,
    ModelRequest,
    ModelResponse,
    PIIMiddleware,
    ProviderToolSearchMiddleware,
    ToolSearchMiddleware,
)
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.tools import BaseTool
from langgraph.runtime import get_runtime
from langgraph.types import Command

from plan_and_execute._models import replies
from plan_and_execute._models.cache_marks import marked
from plan_and_execute._models.sending import sendable
from plan_and_execute._runtime.context import JobContext, current_context
from plan_and_execute._runtime.modes import Mode, run_blocking

Layers: TypeAlias = Sequence[AgentMiddleware[Any, Any]]
Send: TypeAlias = Callable[[Mode, ModelRequest[Any]], Awaitable[AIMessage]]
_Handler: TypeAlias = Callable[[Mode, ModelRequest[Any]], Coroutine[Any, Any, ModelResponse[Any]]]
_WRAP = "wrap_model_call"
_LEAVE_REPLY_ALONE = (
    "AgentMiddleware.",
    "AnthropicPromptCachingMiddleware.",
    "BedrockPromptCachingMiddleware.",
    "ContextEditingMiddleware.",
    "LLMToolSelectorMiddleware.",
    "ModelFallbackMiddleware.",
    "ModelRetryMiddleware.",
    "ProviderToolSearchMiddleware.",
    "TodoListMiddleware.",
    "ToolSearchMiddleware.",
    "dynamic_prompt.",
)
"""Where the hooks are defined that are known to pass on what a model wrote."""


def writes(layer: AgentMiddleware[Any, Any], hook: str) -> bool:
    return getattr(type(layer), hook) is not getattr(AgentMiddleware, hook)


def wrapping(context: JobContext) -> Layers:
    """The layers that wrap a model call.

    `PIIMiddleware` does so only to screen the reply. A plan is no output, and `Safeguards` screens
    the answer, whoever wrote it.
    """
    return [
        layer
        for layer in context.safeguards.layers
        if (writes(layer, _WRAP) or writes(layer, f"a{_WRAP}"))
        and type(layer).wrap_model_call is not PIIMiddleware.wrap_model_call
    ]


async def ask_model(
    mode: Mode,
    context: JobContext,
    model: Any,
    messages: Sequence[BaseMessage],
    send: Send,
    tools: Sequence[BaseTool] = (),
) -> AIMessage:
    """The reply that comes out of the middleware. `send` makes each call that it passes on."""
    said = sendable(messages)
    system = said.pop(0) if said and isinstance(said[0], SystemMessage) else None
    request: ModelRequest[Any] = ModelRequest(
        model=model, messages=said, system_message=system, tools=[*tools]
    )
    if not (layers := wrapping(context)):
        return await send(mode, request)
    # Nothing may be shown, or started, that middleware might yet take back.
    hooks = (getattr(type(layer), hook) for layer in layers for hook in (_WRAP, f"a{_WRAP}"))
    context.streams &= all(
        getattr(hook, "__qualname__", "").startswith(_LEAVE_REPLY_ALONE) for hook in hooks
    )
    errors: dict[int, Exception] = {}

    async def innermost(mode: Mode, request: ModelRequest[Any]) -> ModelResponse[Any]:
        errors.clear()
        try:
            return ModelResponse([await send(mode, request)])
        except Exception as error:
            errors[context.models.unrecorded.calls] = error
            raise

    handler: _Handler = innermost
    for layer in reversed(layers):
        if tools or not isinstance(layer, ProviderToolSearchMiddleware):  # which would raise
            handler = partial(_through, for_runs(layer), handler)
    request = await _with_state(mode, context.safeguards.layers, request)
    response = await handler(mode, request)
    # No model has been asked since, so the reply is only a notice, like `ModelRetryMiddleware`'s.
    if (error := errors.get(context.models.unrecorded.calls)) is not None:
        raise error
    return replies.as_message(response.result[0])


async def _through(
    layer: AgentMiddleware[Any, Any], inner: _Handler, mode: Mode, request: ModelRequest[Any]
) -> ModelResponse[Any]:
    def blocking() -> Any:
        return layer.wrap_model_call(request, lambda r: run_blocking(inner(Mode.BLOCKING, r)))

    def awaitable() -> Awaitable[Any]:
        return layer.awrap_model_call(request, partial(inner, Mode.ASYNC))

    result = await mode.call(
        blocking if writes(layer, _WRAP) else None,
        awaitable if writes(layer, f"a{_WRAP}") else None,
    )
    result = getattr(result, "model_response", result)
    return result if isinstance(result, ModelResponse) else ModelResponse([result])


async def _with_state(mode: Mode, layers: Layers, request: ModelRequest[Any]) -> ModelRequest[Any]:
    """A layer with state of its own sets that first, since `wrap_model_call` may read it.

    One with an `after_agent` is left out, as what it opens would never be closed.
    """
    state: Any = {"messages": request.messages}
    runtime = get_runtime()
    stateful = [
        layer
        for layer in layers
        if layer.state_schema is not AgentMiddleware().state_schema
        and not (writes(layer, "after_agent") or writes(layer, "aafter_agent"))
    ]
    for hook, layer in ((h, each) for h in ("before_agent", "before_model") for each in stateful):
        blocking, awaitable = (
            getattr(layer, name) if writes(layer, name) else None for name in (hook, f"a{hook}")
        )
        if method := blocking or awaitable:
            given = [state, runtime][: len(inspect.signature(method).parameters)]
            update = await mode.call(blocking, awaitable, *given)
            update = update.update if isinstance(update, Command) else update
            state |= {**(update or {}), "messages": request.messages}
    return replace(request, state=state, runtime=runtime)


def for_runs(layer: AgentMiddleware[Any, Any]) -> AgentMiddleware[Any, Any]:
    """The layer. If it narrows down the tools, a copy that does not where a plan has done that."""
    if isinstance(layer, LLMToolSelectorMiddleware):
        return _selecting_once(layer)
    return _searching_in_open_steps(layer) if isinstance(layer, ToolSearchMiddleware) else layer


def _selecting_once(layer: AgentMiddleware[Any, Any]) -> AgentMiddleware[Any, Any]:
    """Its model is not asked for a step that names its tools, nor again for the same plan."""

    def wrap(hook: Callable[..., Any], request: ModelRequest[Any], handler: Any) -> Any:
        context = current_context() or JobContext()
        job = context.step_job
        if not context.has_offer and (job is None or job.step.tools is None):
            return hook(request, handler)
        tools = [t for t in request.tools if not context.withholds(getattr(t, "name", ""))]
        return handler(request.override(tools=tools))

    async def awrap(request: ModelRequest[Any], handler: Any) -> Any:
        return await wrap(layer.awrap_model_call, request, handler)

    own = copy.copy(layer)
    vars(own).update(wrap_model_call=partial(wrap, layer.wrap_model_call), awrap_model_call=awrap)
    return own


def _searching_in_open_steps(layer: Any) -> Any:
    """It holds tools back only from a model that can search for them.

    A step that names its tools is offered them. For the planner, we note which they are.
    """

    def prepare_request(request: ModelRequest[Any], catalog: Mapping[str, BaseTool]) -> Any:
        context = current_context() or JobContext()
        job = context.step_job
        if context.job is None or (job is not None and job.step.tools is None):
            return layer.prepare_request(request, catalog)
        context.held_back.update(catalog)
        return layer.prepare_request(request, {})

    own = copy.copy(layer)
    vars(own)["prepare_request"] = prepare_request
    return own


def messages_in(request: ModelRequest[Any], rules: str = "") -> list[BaseMessage]:
    """A request's messages. Middleware may replace the system prompt, but not our `rules`."""
    system = [request.system_message] if request.system_message else []
    is_lost = rules and not any(rules in message.text for message in system)
    return sendable([*[SystemMessage(rules)] * bool(is_lost), *system, *request.messages])


def ready(request: ModelRequest[Any], messages: list[BaseMessage]) -> list[BaseMessage]:
    """The messages, with cache marks after the system prompt and before the last message."""
    for at in sorted({0, len(messages) - 2} if len(messages) > 1 else ()):
        own = marked(messages, at, request.model, request.model_settings)
        messages = [*messages[:at], own, *messages[at + 1 :]]
    return messages


def model_in(request: ModelRequest[Any]) -> Any:
    settings = request.model_settings
    return request.model.bind(**settings) if settings else request.model
