"""One turn of a step's model, through native tool calling or the text protocol."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseLLM
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.tools import BaseTool

from plan_and_execute._engine.jobs import Failure
from plan_and_execute._models import replies, text_protocol
from plan_and_execute._models.replies import EarlyEnd, early_end, has_broken_calls, visible_text
from plan_and_execute._models.sending import provider_safe_names, sendable
from plan_and_execute._models.text_protocol import ARGUMENT_KEYS, BROKEN_CALL, calls_in_words
from plan_and_execute._plan.plan import is_there_for_tools
from plan_and_execute._plan.tools import signature
from plan_and_execute._runtime.callbacks import check_budget, out_of_calls
from plan_and_execute._runtime.client_errors import unwrapped
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._toolbox.invoking import new_call_id
from plan_and_execute._toolbox.toolbox import RegisteredTool, Toolbox

ToolCalling: TypeAlias = Literal["auto", "native", "text"]
AskModel: TypeAlias = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_ADDRESSES = ("openai_api_base", "base_url")
_EXCHANGE = "plan_and_execute_exchange"
_CALL_AS_TEXT = (
    "Nothing was done: you wrote a tool call as text. Make each call as a real call. "
    "If that text is your result, end it with a sentence."
)
_KEEPS_WRITING_CALLS = (
    "The model writes its tool calls as text, so none was made. Turn on the server's tool-call "
    'parser, or give the Executor tool_calling="text".'
)


class ModelCaller:
    """The rest of the agent sees real tool names and real tool calls, whatever the model speaks."""

    def __init__(self, toolbox: Toolbox, tool_calling: ToolCalling) -> None:
        self._toolbox = toolbox
        self._tool_calling = tool_calling
        self._refusing: list[Any] = []
        self._calling: list[Any] = []
        """The models that have made a native call."""

    async def turn(
        self, mode: Mode, context: JobContext, request: ModelRequest[Any], ask: AskModel
    ) -> ModelResponse[Any]:
        """A reply that is an answer or has a readable call. Others go back with a correction."""
        entries = [self._toolbox.entry_for(t) for t in request.tools if isinstance(t, BaseTool)]
        system = filter(None, [request.system_message])
        earlier = [*system, *_as_it_was_said(request.messages)]
        exchange: list[AnyMessage] = []
        for _ in range(context.limits.max_step_calls):
            check_budget(context)
            sent = _with_messages(request, sendable([*earlier, *exchange]))
            response, correction = await self._ask(mode, context, sent, entries, ask)
            if not correction:
                return _remembering(response, exchange)
            if correction[-1].text == _CALL_AS_TEXT and correction[-1] in exchange:
                raise FailureError(Failure(_KEEPS_WRITING_CALLS))
            exchange += correction
        raise context.fail_at_limit(out_of_calls(context))

    async def _ask(
        self,
        mode: Mode,
        context: JobContext,
        request: ModelRequest[Any],
        entries: list[RegisteredTool],
        ask: AskModel,
    ) -> tuple[ModelResponse[Any], list[AnyMessage]]:
        if mode is Mode.ASYNC and replies.is_sync_only(request.model):
            ask = _on_own_thread
        may_switch = self._tool_calling == "auto" and entries
        if not self._speaks_text(request.model):
            try:
                native = await _ask_natively(context, request, entries, ask)
            except Exception as error:
                if not (may_switch and text_protocol.refuses_tools(error)):
                    raise
                self._refusing = [*self._refusing[-7:], request.model]
                check_budget(context)
            else:
                reply, correction = native
                if correction or not (may_switch and self._may_lack_tools(context, request, reply)):
                    return native
                check_budget(context)
                in_text = await _ask_in_text(mode, context, request, entries)
                if not _calls_in(in_text[0]):
                    return native
                self._refusing = [*self._refusing[-7:], request.model]
                return in_text
        return await _ask_in_text(mode, context, request, entries)

    def _may_lack_tools(
        self, context: JobContext, request: ModelRequest[Any], response: ModelResponse[Any]
    ) -> bool:
        """Whether a step that is there for its tools was answered by a server that may drop them.

        Some servers that people run themselves do that with no error.
        """
        model, job = request.model, context.step_job
        if job is None or any(model is each for each in self._calling):
            return False
        if _calls_in(response) or isinstance(request.messages[-1], ToolMessage):
            self._calling = [*self._calling[-7:], model]
            return False
        has_address = any(getattr(unwrapped(model), name, None) for name in _ADDRESSES)
        return has_address and is_there_for_tools(job.step, context.run.plan())

    def _speaks_text(self, model: Any) -> bool:
        if self._tool_calling != "auto":
            return self._tool_calling == "text"
        return (
            isinstance(unwrapped(model), BaseLLM)
            or not hasattr(model, "bind_tools")
            or replies.model_hints(model).get("tool_calling") == "text"
            or any(model is refusing for refusing in self._refusing)
        )


def _calls_in(response: ModelResponse[Any]) -> bool:
    return bool(getattr(response.result[0], "tool_calls", None))


def _with_messages(request: ModelRequest[Any], messages: list[Any]) -> ModelRequest[Any]:
    if messages and isinstance(messages[0], SystemMessage):
        return request.override(system_message=messages[0], messages=messages[1:])
    return request.override(messages=messages)


def _remembering(response: ModelResponse[Any], exchange: list[AnyMessage]) -> ModelResponse[Any]:
    """The reply keeps the corrections that led to it, since later requests must have them too."""
    if not exchange:
        return response
    reply, *rest = response.result
    details = {**reply.response_metadata, _EXCHANGE: messages_to_dict(exchange)}
    reply = reply.model_copy(update={"response_metadata": details})
    return ModelResponse([reply, *rest], response.structured_response)


def _as_it_was_said(messages: Sequence[AnyMessage]) -> Iterator[BaseMessage]:
    for message in messages:
        yield from messages_from_dict(message.response_metadata.get(_EXCHANGE, ()))
        yield message


async def _on_own_thread(request: ModelRequest[Any]) -> ModelResponse[Any]:
    """What the graph's own handler does, but clear of asyncio's pool."""
    model, options = request.model, request.model_settings
    if request.tools:
        bound = model.bind_tools(request.tools, tool_choice=request.tool_choice, **options)
    else:
        bound = model.bind(**options)
    messages = [*filter(None, [request.system_message]), *request.messages]
    return ModelResponse([await replies.invoke(Mode.ASYNC, bound, messages)])


async def _ask_natively(
    context: JobContext, request: ModelRequest[Any], entries: list[RegisteredTool], ask: AskModel
) -> tuple[ModelResponse[Any], list[AnyMessage]]:
    calls = (call for m in request.messages if isinstance(m, AIMessage) for call in m.tool_calls)
    wired = provider_safe_names(
        [*(entry.spec.name for entry in entries), *(call["name"] for call in calls)]
    )
    provider_tools = [tool for tool in request.tools if not isinstance(tool, BaseTool)]
    response = await ask(
        request.override(
            tools=[*(entry.shown_as(wired[entry.spec.name]) for entry in entries), *provider_tools],
            messages=[_renamed(message, wired) for message in request.messages],
        )
    )
    reply = _renamed(response.result[0], {alias: name for name, alias in wired.items()})
    response = ModelResponse([reply, *response.result[1:]], response.structured_response)
    replies.raise_if_latest_broke_off(context, reply, request.model)
    if reply.tool_calls and early_end(reply) is EarlyEnd.FILTERED:
        raise FailureError(Failure(EarlyEnd.FILTERED.value))
    names = [name for entry in entries for name in (entry.spec.name, wired[entry.spec.name])]
    if has_broken_calls(reply, context.models.streamed_args):
        advice = f"{BROKEN_CALL} {valid_calls(entries)}"
    elif reply.tool_calls and not (entries and all(call["name"] for call in reply.tool_calls)):
        advice = f"There is no such tool. {valid_calls(entries)}"
    elif reply.tool_calls:
        made = [
            text_protocol.Action(name, call["args"])
            for call in reply.tool_calls
            for name in (call["name"], wired.get(call["name"], ""))
        ]
        if not text_protocol.has_other_call(visible_text(reply), names, made):
            return response, []
        advice = _CALL_AS_TEXT
    elif early_end(reply) is EarlyEnd.PAUSED:  # the model goes on from its own words
        return response, [reply]
    elif text_protocol.is_any_call(visible_text(reply), names) and not _returns_a_call(context):
        advice = _CALL_AS_TEXT
    else:
        return response, []
    return response, [AIMessage(calls_in_words(reply)), HumanMessage(advice)]


def _returns_a_call(context: JobContext) -> bool:
    """Whether the step was asked for JSON that looks like one."""
    returns = context.step_job.step.returns if context.step_job else None
    return isinstance(returns, dict) and not returns.keys().isdisjoint(ARGUMENT_KEYS)


def valid_calls(entries: Sequence[RegisteredTool]) -> str:
    if not entries:
        return "You have no tools in this step."
    return "You can call: " + "; ".join(signature(entry.spec) for entry in entries)


def _renamed(message: Any, names: Mapping[str, str]) -> Any:
    if (
        isinstance(message, ToolMessage)
        and names.get(message.name or "", message.name) != message.name
    ):
        return message.model_copy(update={"name": names[message.name or ""]})
    if not isinstance(message, AIMessage):
        return message
    calls = [{**call, "name": names.get(call["name"], call["name"])} for call in message.tool_calls]
    is_same = all(
        new["name"] == old["name"] for new, old in zip(calls, message.tool_calls, strict=True)
    )
    return message if is_same else message.model_copy(update={"tool_calls": calls})


async def _ask_in_text(
    mode: Mode, context: JobContext, request: ModelRequest[Any], entries: list[RegisteredTool]
) -> tuple[ModelResponse[Any], list[AnyMessage]]:
    system = [str(request.system_message.text)] if request.system_message else []
    if entries:
        system.append(text_protocol.instructions([e.shown_as(e.spec.name) for e in entries]))
    messages = [SystemMessage("\n\n".join(system)), *map(_in_text, request.messages)]
    reply = replies.as_reply(context, await replies.invoke(mode, request.model, messages))
    replies.raise_if_latest_broke_off(context, reply, request.model)
    if early_end(reply) is EarlyEnd.PAUSED:
        return ModelResponse([reply]), [reply]
    if early_end(reply) is EarlyEnd.FILTERED or (not entries and "action_input" not in reply.text):
        return ModelResponse([reply]), []
    seen = "\n".join(m.text for m in request.messages if not isinstance(m, AIMessage))
    try:
        action = text_protocol.read_action(reply.text, [e.spec.name for e in entries], seen=seen)
    except text_protocol.ProtocolError as error:
        return ModelResponse([reply]), [reply, HumanMessage(str(error))]
    if isinstance(action, text_protocol.Answer):
        return ModelResponse([reply.model_copy(update={"content": action.text})]), []
    if not entries:
        return ModelResponse([reply]), [reply, HumanMessage(valid_calls(entries))]
    call = _as_call(action, entries)
    return ModelResponse([reply.model_copy(update={"content": "", "tool_calls": [call]})]), []


def _as_call(action: text_protocol.Action, entries: list[RegisteredTool]) -> ToolCall:
    args = action.input
    if not isinstance(args, dict):
        spec = next((entry.spec for entry in entries if entry.spec.name == action.tool), None)
        names = [*spec.required, *spec.parameters] if spec else ["input"]
        args = dict.fromkeys(names[:1], args)
    return ToolCall(name=action.tool, args=args, id=new_call_id(), type="tool_call")


def _in_text(message: AnyMessage) -> AnyMessage:
    if isinstance(message, ToolMessage):
        return HumanMessage(f"Observation: {message.text}")
    if isinstance(message, AIMessage) and message.tool_calls:
        actions = (text_protocol.write_action(c["name"], c["args"]) for c in message.tool_calls)
        return AIMessage("\n".join(actions))
    return message
