"""Our two layers around the user's middleware.

    Keeper -> the user's middleware -> Gate -> the model or tool

The first is outside, so that a replayed call never reaches the user's middleware and an error
reaches it before we handle it. The last is inside, so that it judges the call that is really made.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from plan_and_execute._agent.llm.replies import why_no_answer
from plan_and_execute._agent.llm.tool_calling import AskModel, ModelCaller, ToolCalling, valid_calls
from plan_and_execute._core.arguments import unknown_arguments
from plan_and_execute._core.text import excerpt, length_cap
from plan_and_execute._engine.jobs import Failure, StepJob
from plan_and_execute._engine.retry import retry_delay
from plan_and_execute._runtime.context import JobContext, PausedError, current_context, current_job
from plan_and_execute._runtime.failures import FailureError, must_raise, to_failure
from plan_and_execute._runtime.invoking import ToolResult, new_call_id
from plan_and_execute._runtime.modes import Mode, call_in_thread, run_blocking
from plan_and_execute._runtime.tool_gate import call_tool
from plan_and_execute._runtime.toolbox import RegisteredTool, Toolbox
from plan_and_execute.events import Retrying

T = TypeVar("T")
ToolReply: TypeAlias = ToolMessage | Command[Any]
AskTool: TypeAlias = Callable[[ToolCallRequest], Awaitable[ToolReply]]


class _SyncAsyncMiddleware(AgentMiddleware[Any, Any]):
    """LangChain's four hooks, for a subclass that writes each of its two once."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def model(self, mode: Mode, request: ModelRequest[Any], ask: AskModel) -> Any:
        raise NotImplementedError

    async def tool(self, mode: Mode, request: ToolCallRequest, ask: AskTool) -> ToolReply:
        raise NotImplementedError

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return run_blocking(self.model(Mode.BLOCKING, request, _awaitable(handler)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self.model(Mode.ASYNC, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> ToolReply:
        return run_blocking(self.tool(Mode.BLOCKING, request, _awaitable(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> ToolReply:
        return await self.tool(Mode.ASYNC, request, handler)


def _awaitable(handler: Callable[[Any], T]) -> Callable[[Any], Awaitable[T]]:
    async def call(request: Any) -> T:
        return handler(request)

    return call


class TranscriptMiddleware(_SyncAsyncMiddleware):
    """Keeps the step's transcript and replays it, retries, and records failures."""

    async def model(self, mode: Mode, request: ModelRequest[Any], ask: AskModel) -> Any:
        scope = current_job(StepJob) or JobContext()
        scope.raise_if_over()
        if scope.requests:
            raise PausedError("The step is waiting for a decision.")
        if scope.direct_call is not None:
            messages = [_stand_in_reply(scope)]
        elif scope.turn < len(scope.transcript.replies):
            messages = scope.transcript.replies[scope.turn]
        else:
            messages = await self._new_reply(mode, scope, request, ask)
        scope.turn += 1
        reply = messages[0]
        scope.sites = {
            str(c["id"]): f"{scope.turn:04}.{n:03}" for n, c in enumerate(reply.tool_calls)
        }
        if scope.direct_call is None and not reply.tool_calls:
            why = why_no_answer(reply)
            scope.failure = Failure(why) if why else None
        # Copies, because middleware edits messages in place.
        return ModelResponse([message.model_copy() for message in messages])

    async def _new_reply(
        self, mode: Mode, scope: JobContext, request: ModelRequest[Any], ask: AskModel
    ) -> list[Any]:
        try:
            response = await _retrying(mode, scope, request.model, lambda: ask(request))
        except GraphBubbleUp:
            raise
        except Exception as error:
            scope.note(error, request.model)
            raise
        messages = [_with_distinct_call_ids(response.result[0]), *response.result[1:]]
        scope.transcript.replies.append(messages)
        return messages

    async def tool(self, mode: Mode, request: ToolCallRequest, ask: AskTool) -> ToolReply:
        scope, call = current_job(StepJob), request.tool_call
        if scope is None:  # the agent is being used on its own
            with (alone := JobContext()).entered(), alone.at_site(""):
                return await ask(request)
        site = scope.sites.get(call["id"] or "", f"{scope.turn:04}.{call['id']}")
        if site in scope.transcript.results:
            replayed: ToolReply = scope.transcript.results[site]
            return replayed
        with scope.at_site(site):
            reply = await self._new_result(mode, scope, request, ask)
        if site not in scope.requests and scope.direct_call is None:
            scope.transcript.results[site] = reply
        return reply

    async def _new_result(
        self, mode: Mode, scope: JobContext, request: ToolCallRequest, ask: AskTool
    ) -> ToolReply:
        """An error becomes a message for the model. So does a pause, while siblings finish."""
        is_read_only = request.tool and self._toolbox.entry_for(request.tool).spec.read_only
        try:
            if is_read_only and scope.direct_call is None:  # the machine retries tool steps
                return await _retrying(mode, scope, request.tool, lambda: ask(request))
            return await ask(request)
        except Exception as error:
            failure = to_failure(error, request.tool)
            if scope.direct_call is not None:
                scope.direct_call.failure = failure
            return _error_reply(request.tool_call, failure.message)


async def _retrying(
    mode: Mode, scope: JobContext, source: Any, call: Callable[[], Awaitable[T]]
) -> T:
    """Retry one call in place. Retrying the whole step would repeat the calls before it."""
    tried = 0
    step_id = scope.step_job.step.id if scope.step_job else None
    while True:
        try:
            return await call()
        except Exception as error:
            failure = to_failure(error, source)
            if failure.kind != "transient" or must_raise(error):
                raise
            tried += failure.tries
            delay = retry_delay(failure, tried, scope.limits.retries, f"{id(scope)}/{scope.site}")
            if delay is None:
                raise FailureError(replace(failure, kind="error")) from error
        scope.emit(Retrying, step_id=step_id, attempt=tried + 1, delay=delay, error=failure.message)
        await mode.sleep(delay)


def _stand_in_reply(scope: JobContext) -> AIMessage:
    """What a model would say in a tool step: the one call, and then nothing more."""
    call = scope.direct_call
    if call is None or call.is_sent:
        return AIMessage("Done.")
    call.is_sent = True
    return AIMessage("", tool_calls=[ToolCall(name=call.tool, args=call.args, id=new_call_id())])


def _with_distinct_call_ids(reply: Any) -> Any:
    ids = [call["id"] for call in reply.tool_calls]
    if all(ids) and len(set(ids)) == len(ids):
        return reply
    calls = [{**call, "id": new_call_id()} for call in reply.tool_calls]
    return reply.model_copy(update={"tool_calls": calls})


def _error_reply(call: ToolCall, message: str) -> ToolMessage:
    return ToolMessage(
        f"Error: {message}", tool_call_id=call["id"], name=call["name"], status="error"
    )


class ToolGateMiddleware(_SyncAsyncMiddleware):
    """Holds a step to its tools and its context size, and makes the real calls."""

    def __init__(self, toolbox: Toolbox, tool_calling: ToolCalling) -> None:
        super().__init__(toolbox)
        self._wire = ModelCaller(toolbox, tool_calling)

    async def model(self, mode: Mode, request: ModelRequest[Any], ask: AskModel) -> Any:
        scope = current_job(StepJob) or JobContext()
        tools = [tool for tool in request.tools if scope.allows(getattr(tool, "name", ""))]
        request = request.override(tools=tools, messages=_within_budget(request.messages, scope))
        return await self._wire.turn(mode, scope, request, ask)

    async def tool(self, mode: Mode, request: ToolCallRequest, ask: AskTool) -> ToolReply:
        scope, call = current_context() or JobContext(), request.tool_call
        if request.tool is None or not scope.allows(request.tool.name):
            usable = [e for name, e in self._toolbox.entries.items() if scope.allows(name)]
            return _error_reply(call, f"{call['name']!r} is not available. {valid_calls(usable)}")
        entry = self._toolbox.entry_for(request.tool)
        given = {name: value for name, value in call["args"].items() if name not in entry.injected}
        if scope.direct_call is None and (unknown := unknown_arguments(given, entry.spec)):
            # LangChain would drop it silently, and call the tool with a default.
            advice = valid_calls([entry])
            return _error_reply(call, f"There is no argument {unknown[0]!r}. {advice}")
        relay: Any = _Relay(scope, entry)
        return await ask(request.override(tool=relay))


def _within_budget(messages: list[AnyMessage], scope: JobContext) -> list[AnyMessage]:
    """Cut tool results, and with them the step's context, to share `max_context_chars`."""
    budget, job = scope.limits.max_context_chars, scope.step_job
    shared = [message for message in messages if isinstance(message, ToolMessage)]
    prompts = [m for m in messages if shared and job and job.context and job.context in m.text]
    lengths = [len(message.text) for message in shared]
    # The task and the step's own words are not results, and are never the part that goes.
    own = 4 * (len(scope.settings.task) + len(job.step.description)) + 400 if job else 0
    share = length_cap([*lengths, *(max(len(m.text) - own, 0) for m in prompts)], budget)
    most = {id(m): share for m in shared} | {id(m): share + own for m in prompts}
    return [
        message.model_copy(update={"content": excerpt(message.text, most[id(message)])})
        if len(message.text) > most.get(id(message), math.inf)
        else message
        for message in messages
    ]


class _Relay:
    """Stands in for a tool in LangGraph's tool node, which has injected its arguments by now."""

    def __init__(self, scope: JobContext, entry: RegisteredTool) -> None:
        self._scope, self._entry = scope, entry

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry.tool, name)

    def invoke(self, call: ToolCall, config: RunnableConfig) -> ToolReply:
        # The node's own thread is joined at exit, so a tool that hangs must not hold it.
        return call_in_thread(lambda: run_blocking(self._call(Mode.BLOCKING, call, config)))

    async def ainvoke(self, call: ToolCall, config: RunnableConfig) -> ToolReply:
        return await self._call(Mode.ASYNC, call, config)

    async def _call(self, mode: Mode, call: ToolCall, config: RunnableConfig) -> ToolReply:
        scope, tool = self._scope, self._entry.tool
        returned = await call_tool(mode, scope, self._entry, call["args"], call["id"], config)
        if scope.direct_call is not None or tool.return_direct:
            scope.output = (returned.value, returned.text)
        return returned.message or _as_message(returned, tool, call)


def _as_message(returned: ToolResult, tool: BaseTool, call: ToolCall) -> ToolMessage:
    blocks = returned.value if isinstance(returned.value, list) else []
    kinds = {block.get("type") if isinstance(block, dict) else None for block in blocks}
    has_images = kinds - {"text"} and kinds <= {"text", "image", "image_url"}
    content = blocks if has_images else returned.text
    return ToolMessage(content, tool_call_id=call["id"], name=tool.name)
