"""A tool step: one call through the gate, with no model.

LangChain's middleware and injected arguments work only inside an agent's graph. So where a step
needs them, the graph is run with a stand-in for the model, which asks for the one call.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Failure, ToolResult, cannot_be_saved
from plan_and_execute._gate.gate import ToolGate
from plan_and_execute._gate.model_calls import Layers
from plan_and_execute._gate.noticing import stock_text_in
from plan_and_execute._gate.user_middleware import result_of_call
from plan_and_execute._models.sending import history_of
from plan_and_execute._runtime.context import Answer, JobContext, PendingCall, StandIn
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._toolbox.invoking import new_call_id
from plan_and_execute._toolbox.toolbox import RegisteredTool

InvokeAgent: TypeAlias = Callable[[list[AnyMessage]], Awaitable[list[AnyMessage]]]


async def run_tool_step(
    mode: Mode,
    context: JobContext,
    entry: RegisteredTool,
    layers: Layers = (),
    agent: InvokeAgent | None = None,
) -> Answer:
    """What came of the job's call, which may be a failure.

    Raises:
        AwaitingDecision: It needs a person first.
    """
    assert context.step_job is not None
    if failure := stock_text_in(context.step_job, entry.spec):
        return Answer(ToolResult(failure=failure))
    through = None
    if agent is not None and (layers or entry.injected):
        through = partial(_through_graph, context, layers, agent)
        await ToolGate(context).save(mode, is_for_effect=False)  # the user's code comes next
    context.own_code.direct_calls += 1
    key = CallId.direct(context.place, context.own_code.direct_calls)
    # A large argument of the run's own plan is not recorded. A sub-plan's has to be.
    args = {**context.step_job.args} if context.run.depth else context.step_job.args
    answer = await ToolGate(context).call(mode, key, entry, args, through)
    context.swallowed_error = None  # the gate has made any error the result
    if answer.result.failure is None and answer.result.missing is not None:
        return Answer(ToolResult(failure=cannot_be_saved(answer.result.missing)))
    return answer


async def _through_graph(
    context: JobContext, layers: Layers, agent: InvokeAgent, call: PendingCall
) -> ToolResult:
    history = history_of(context.settings)
    stand_in = context.stand_in = StandIn(call)
    try:
        messages = await agent([*history, HumanMessage(context.settings.task)])
    finally:
        context.stand_in = None
    if stand_in.error is not None:
        raise stand_in.error
    old = {message.tool_call_id for message in history if isinstance(message, ToolMessage)}
    replies = (m for m in reversed(messages) if isinstance(m, ToolMessage))
    reply = next((m for m in replies if m.tool_call_id not in old), None)
    if reply is None:
        return ToolResult(failure=Failure(f"Middleware ended the step: {messages[-1].text}"))
    return result_of_call(reply, call, layers)


def stand_in_reply(stand_in: StandIn) -> AIMessage:
    """What a model would say in a tool step: the one call, and then nothing more."""
    if stand_in.has_asked:
        return AIMessage("Done.")
    stand_in.has_asked, call = True, stand_in.call
    return AIMessage("", tool_calls=[ToolCall(name=call.tool, args=call.args, id=new_call_id())])
