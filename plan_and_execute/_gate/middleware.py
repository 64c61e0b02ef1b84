"""Our two layers around the user's middleware, which bring an agent step's calls to the gate.

TranscriptMiddleware -> the user's middleware -> ToolGateMiddleware -> the model or tool

The first is outside, so that a replay never reaches the user's middleware and an error reaches it
before we handle it. The last is inside, so that it sees the call that is really made.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelRequest,
    ModelResponse,
)
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, ToolCall, ToolMessage
from langgraph.errors import GraphBubbleUp

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Failure, StepJob, ToolResult
from plan_and_execute._engine.records import ModelReplied
from plan_and_execute._gate.gate import ToolGate
from plan_and_execute._gate.many_tools import with_shortlist
from plan_and_execute._gate.model_calls import Layers, for_runs, messages_in
from plan_and_execute._gate.tool_steps import stand_in_reply
from plan_and_execute._gate.user_middleware import (
    ToolReply,
    gated,
    kept_alike,
    reply_for,
    result_of_call,
    ungated,
)
from plan_and_execute._models.cache_marks import marked, needs_marks
from plan_and_execute._models.replies import why_no_answer
from plan_and_execute._models.sending import with_distinct_call_ids, within_budget
from plan_and_execute._models.tool_calling import AskModel, ModelCaller, ToolCalling, valid_calls
from plan_and_execute._plan.arguments import (
    accepts_text,
    fit_arguments,
    takes_table,
    unknown_arguments,
)
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.inputs import tables_given
from plan_and_execute._plan.references import Reference, split
from plan_and_execute._plan.resolving import ReferenceResolver, copy_data, is_passed_whole
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import excerpt, listed
from plan_and_execute._runtime.context import (
    JobContext,
    PendingCall,
    current_context,
    current_job,
    our_code,
)
from plan_and_execute._runtime.failures import to_failure
from plan_and_execute._runtime.interrupts import note_calls, note_interrupt
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._runtime.retrying import retrying
from plan_and_execute._toolbox.shortlist import are_too_many
from plan_and_execute._toolbox.toolbox import RegisteredTool, Toolbox

T = TypeVar("T")
_BY_MIDDLEWARE = "plan_and_execute_by_middleware"
"""In the `response_metadata` of a last reply that the model did not give, for a replay to see."""
AskTool: TypeAlias = Callable[[ToolCallRequest], Awaitable[ToolReply]]


def around(layers: Layers, toolbox: Toolbox, tool_calling: ToolCalling) -> Layers:
    """The user's middleware with ours around it."""
    inner: list[AgentMiddleware[Any, Any]] = []
    for layer in layers:
        if isinstance(layer, HumanInTheLoopMiddleware):
            inner += [_CallUnderReview(len(inner)), layer, _ReplyUnderReview(len(inner))]
        else:
            inner.append(for_runs(layer))
    return [
        TranscriptMiddleware(toolbox, layers),
        *inner,
        ToolGateMiddleware(toolbox, tool_calling),
    ]


class _SyncAsyncMiddleware(AgentMiddleware[Any, Any]):
    """LangChain's four hooks, for a subclass that writes each of its two once."""

    async def model(self, mode: Mode, request: ModelRequest[Any], ask: AskModel) -> Any:
        return await ask(request)

    async def tool(self, mode: Mode, request: ToolCallRequest, ask: AskTool) -> ToolReply:
        raise NotImplementedError

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return run_blocking(self.model(Mode.BLOCKING, request, _awaitable(handler)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self.model(Mode.ASYNC, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return run_blocking(self.tool(Mode.BLOCKING, request, _awaitable(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return await self.tool(Mode.ASYNC, request, handler)


def _awaitable(handler: Callable[[Any], T]) -> Callable[[Any], Awaitable[T]]:
    async def call(request: Any) -> T:
        return handler(request)

    return call


class TranscriptMiddleware(_SyncAsyncMiddleware):
    """Records and replays the model's replies, and takes each tool call to `ToolGate.call`."""

    def __init__(self, toolbox: Toolbox, layers: Layers) -> None:
        self._toolbox, self._layers = toolbox, layers

    async def model(self, mode: Mode, request: ModelRequest[Any], ask: AskModel) -> Any:
        context = current_job(StepJob) or JobContext()
        context.raise_if_over()
        context.raise_if_waiting()
        if context.stand_in is not None:
            messages = [stand_in_reply(context.stand_in)]
        else:
            messages = await self._next_reply(mode, context, request, ask)
        note_calls(context, copy_data(messages[0].tool_calls))
        return ModelResponse(list(messages))

    async def _next_reply(
        self, mode: Mode, context: JobContext, request: ModelRequest[Any], ask: AskModel
    ) -> list[Any]:
        journal = context.journal
        if (messages := context.recorded_reply()) is not None:
            context.models.own_calls += context.is_part
        else:
            question = _question(context, request)
            messages = journal.kept_reply(question) or await _new_reply(mode, context, request, ask)
            calls, spend = context.models.own_calls, context.take_spend()
            key = context.turn_key if context.is_part else CallId()
            journal.write(ModelReplied(*journal.work, messages, calls, spend, key, question))
        context.exchange.turn += 1
        reply = messages[0]
        context.exchange.call_ids = {
            str(call["id"]): context.turn_key.call(n) for n, call in enumerate(reply.tool_calls)
        }
        is_own = _BY_MIDDLEWARE not in reply.response_metadata
        context.exchange.has_own_answer = is_own and not reply.tool_calls
        if not reply.tool_calls:
            why = why_no_answer(reply)
            context.last_failure = Failure(why) if why else None
        # Copies, because middleware edits messages in place.
        return [copy_data(message) for message in messages]

    async def tool(self, mode: Mode, request: ToolCallRequest, ask: AskTool) -> ToolReply:
        context, asked = current_job(StepJob), request.tool_call
        if context is None:  # the agent is being used on its own
            with (alone := JobContext()).entered():
                call = PendingCall(CallId(), asked["name"], asked["args"], "")
                return await self._pass_on(alone, call, request, ask)
        try:
            if context.stand_in is not None:  # the gate is around the whole graph
                return await self._pass_on(context, context.stand_in.call, request, ask)
            result = await self._through_gate(mode, context, request, ask)
        except Exception as error:  # a pause too becomes a message, so that other calls finish
            if context.stand_in is not None:
                context.stand_in.error = error
                note_interrupt(context, error, context.stand_in.call)
            result = ToolResult(failure=to_failure(error, request.tool))
        reply = reply_for(result, asked["id"], asked["name"])
        return _telling_of_retry(reply) if result.tells_of_retry else reply

    async def _through_gate(
        self, mode: Mode, context: JobContext, request: ToolCallRequest, ask: AskTool
    ) -> ToolResult:
        async def through(call: PendingCall) -> ToolResult:
            reply = await self._pass_on(context, call, request, ask)
            return result_of_call(reply, call, self._layers)

        name = request.tool_call["name"]
        entry = self._toolbox.entry_for(request.tool) if request.tool else None
        entry = entry or RegisteredTool.described_by(ToolSpec(name))
        key, after = self._place_of(context, request)
        gate = ToolGate(context)
        try:
            real = with_real_values(request.tool_call["args"], entry.spec, context)
        except PlanError as error:
            async with gate.in_turn(mode, key, entry.spec, after):  # a later call waits for this
                return ToolResult(failure=Failure(str(error)))
        args = fit_arguments(real, entry.spec)
        if any(real[name] is not given for name, given in request.tool_call["args"].items()):
            request = request.override(tool_call={**request.tool_call, "args": args})
        context.exchange.held_calls[key] = name, args
        async with gate.in_turn(mode, key, entry.spec, after):
            answer = await gate.call(mode, key, entry, args, through)
        context.exchange.held_calls.pop(key, None)
        if (result := answer.result).failure is None:
            context.exchange.has_acted |= not (entry.spec.read_only or result.is_made_up)
            context.exchange.found.append(f"{name}: {excerpt(result.text, 500)}")
            if entry.tool.return_direct and result.missing is None:
                context.exchange.direct = answer._replace(call=(name, args))
        return result

    def _place_of(
        self, context: JobContext, request: ToolCallRequest
    ) -> tuple[CallId, CallId | None]:
        """The call's key, and that of the call before it that is on its way here too."""
        turn, after = context.turn_key, None
        for position, call in enumerate(_unanswered_calls(request.state["messages"])):
            # Middleware may have added the call, with an id that is new on each replay.
            own = context.exchange.call_ids.get(str(call["id"]), turn.call(position, is_added=True))
            if call["id"] == request.tool_call["id"]:
                return own, after
            after = own
        return CallId.parse(f"{turn}.{request.tool_call['id']}"), None

    async def _pass_on(
        self, context: JobContext, call: PendingCall, request: ToolCallRequest, ask: AskTool
    ) -> ToolReply:
        if request.tool is not None:
            tool = gated(context, call, self._toolbox.entry_for(request.tool))
            request = request.override(tool=tool)
        with context.inside(call), kept_alike(request.tool):
            return await ask(request)


async def _new_reply(
    mode: Mode, context: JobContext, request: ModelRequest[Any], ask: AskModel
) -> list[Any]:
    await ToolGate(context).save(mode, is_for_effect=False)  # is the run still ours?
    context.exchange.has_own_answer = False
    try:
        with our_code():
            response = await retrying(mode, context, request.model, lambda: ask(request))
    except GraphBubbleUp:
        raise
    except Exception as error:
        context.record_error(error, request.model)
        raise
    reply = with_distinct_call_ids(response.result[0])
    if not (reply.tool_calls or context.exchange.has_own_answer):
        details = {**reply.response_metadata, _BY_MIDDLEWARE: True}
        reply = reply.model_copy(update={"response_metadata": details})
    return [reply, *response.result[1:]]


def _question(context: JobContext, request: ModelRequest[Any]) -> str:
    """Equal where a step is asked the same again, and it and its tools have the same data."""
    if (job := context.step_job) is None:
        return ""
    results = [each.content for each in request.messages if isinstance(each, ToolMessage)]
    asked = [context.settings.task, job.description, job.step.returns, job.step.tools]
    return digest([asked, job.data, job.media, results, context.exchange.turn])


def _telling_of_retry(reply: ToolReply) -> ToolReply:
    """The note goes at the end of the conversation, so that no earlier turn is rewritten."""
    if not isinstance(reply, ToolMessage):
        return reply
    note = (
        "\n\nThe user has now asked to retry this step, so the cause of its errors may be gone. "
        "If a call that failed is still needed, make it again."
    )
    content = reply.content
    longer = (
        content + note if isinstance(content, str) else [*content, {"type": "text", "text": note}]
    )
    return reply.model_copy(update={"content": longer})


def _unanswered_calls(messages: list[AnyMessage]) -> list[ToolCall]:
    """The calls of the latest reply that the graph is sending to its tools."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered]
        answered.add(getattr(message, "tool_call_id", None))
    return []


class _Numbered(AgentMiddleware[Any, Any]):
    """`create_agent` refuses two layers with one name."""

    def __init__(self, position: int) -> None:
        self._position = position

    @property
    def name(self) -> str:
        return f"{type(self).__name__.lstrip('_')}{self._position}"


class _CallUnderReview(_Numbered, _SyncAsyncMiddleware):
    """Notes each call as it reaches `HumanInTheLoopMiddleware`, to tie an approval to it."""

    async def tool(self, mode: Mode, request: ToolCallRequest, ask: AskTool) -> ToolReply:
        if (context := current_context()) is not None:
            note_calls(context, [copy_data(request.tool_call)])
        return await ask(request)


class _ReplyUnderReview(_Numbered):
    """The same for its batched mode. `after_model` hooks run last to first, so this follows it."""

    def after_model(self, state: Any, runtime: Any) -> None:
        if (context := current_context()) is not None:
            note_calls(context, copy_data(_unanswered_calls(state["messages"])))

    async def aafter_model(self, state: Any, runtime: Any) -> None:
        self.after_model(state, runtime)


class ToolGateMiddleware(_SyncAsyncMiddleware):
    """Shows the model only the step's tools, and takes each tool call to `ToolGate.make`."""

    def __init__(self, toolbox: Toolbox, tool_calling: ToolCalling) -> None:
        self._toolbox = toolbox
        self._caller = ModelCaller(toolbox, tool_calling)

    async def model(self, mode: Mode, request: ModelRequest[Any], ask: AskModel) -> Any:
        context = current_job(StepJob) or JobContext()
        tools = [tool for tool in request.tools if context.allows(getattr(tool, "name", ""))]
        messages = within_budget(request.messages, context, request.model)
        request = request.override(tools=tools, messages=messages)

        def turn(request: ModelRequest[Any]) -> Awaitable[ModelResponse[Any]]:
            if request.system_message is not None and needs_marks(request.model):
                system = marked(messages_in(request), 0, request.model, request.model_settings)
                others = [m for m in request.messages if not isinstance(m, SystemMessage)]
                request = request.override(system_message=system, messages=[*others])
            return self._caller.turn(mode, context, request, ask)

        response = await with_shortlist(context, self._toolbox, request, turn)
        context.exchange.has_own_answer = not getattr(response.result[0], "tool_calls", ())
        return response

    async def tool(self, mode: Mode, request: ToolCallRequest, ask: AskTool) -> ToolReply:
        context, asked = current_context() or JobContext(), request.tool_call
        entry = None if request.tool is None else self._toolbox.entry_for(ungated(request.tool))
        if problem := self._problem(context, entry, asked):
            return reply_for(ToolResult(failure=Failure(problem)), asked["id"], asked["name"])
        assert entry is not None and request.tool is not None
        if context.call is None and request.tool is not ungated(request.tool):
            return await ask(request)  # on a thread that lost the context; its tool has kept it
        call = context.call or PendingCall(CallId(), asked["name"], asked["args"], "")
        with kept_alike(request.tool):
            return await ask(request.override(tool=gated(context, call, entry)))

    def _problem(self, context: JobContext, entry: RegisteredTool | None, call: ToolCall) -> str:
        """What is wrong with a call, in words that tell a model how to put it right."""
        if entry is None or not context.allows(entry.spec.name):
            usable = [e for name, e in self._toolbox.entries.items() if context.allows(name)]
            advice = "" if are_too_many(e.spec for e in usable) else valid_calls(usable)
            return f"{call['name']!r} is not available. {advice}".strip()
        given = {name: value for name, value in call["args"].items() if name not in entry.injected}
        if context.stand_in is None and (unknown := unknown_arguments(given, entry.spec)):
            # LangChain would drop it silently, and call the tool with a default.
            return f"There is no argument {next(iter(unknown))!r}. {valid_calls([entry])}"
        return ""


def with_real_values(
    args: Mapping[str, Any], tool: ToolSpec, context: JobContext
) -> dict[str, Any]:
    """The arguments, with the real value for each whole reference.

    Where text would do, `${1}` may be meant as text, as in a regular expression's replacement.
    It is then a reference only to a result that the model was to pass on whole. A parameter for
    a table, or for a dict of them, can also have one of the run's inputs.

    Raises:
        PlanError: It is to a step that this one does not depend on, or its path leads nowhere.
    """
    sees = context.step_job.sees if context.step_job else ()
    inputs = tables_given(context.settings.inputs)

    def real(given: Any, schema: Mapping[str, Any]) -> Any:
        if isinstance(given, dict) and takes_table(inner := schema.get("additionalProperties")):
            return {key: real(item, inner or {}) for key, item in given.items()}
        pieces = split(given.strip()) if isinstance(given, str) else ()
        if len(pieces) != 1 or not isinstance(found := pieces[0], Reference):
            return given
        is_offered = found.root in sees and is_passed_whole(context.run.outputs.get(found.root))
        if not is_offered and accepts_text(schema):
            return given
        if found.root not in sees and not (found.root == "inputs" and takes_table(schema)):
            raise PlanError(f"{found.text} is not available. You can use steps: {listed(sees)}.")
        return ReferenceResolver(context.run.outputs, inputs).lookup(found)

    return {name: real(given, tool.parameters.get(name, {})) for name, given in args.items()}
