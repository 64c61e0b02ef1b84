"""A tool step: one call, with no model."""

from collections.abc import Awaitable, Callable
from dataclasses import astuple
from typing import Any, TypeAlias

from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

from plan_and_execute._agent.user_middleware import Layers, output_after
from plan_and_execute._engine.jobs import Failure
from plan_and_execute._runtime.context import DirectCall, JobContext
from plan_and_execute._runtime.failures import FailureError, safe_message, to_failure
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.tool_gate import call_tool
from plan_and_execute._runtime.toolbox import RegisteredTool

InvokeAgent: TypeAlias = Callable[[list[AnyMessage]], Awaitable[list[AnyMessage]]]

_TURNS_PER_CALL = 10


async def carry_out(
    mode: Mode,
    scope: JobContext,
    entry: RegisteredTool,
    args: dict[str, Any],
    layers: Layers,
    agent: InvokeAgent,
) -> str:
    """Make the call, and leave its real value in the scope. Raises `FailureError`.

    An override may ask more than once. Each call is kept, so that a pause repeats none of them.
    """
    scope.direct_calls += 1
    scope.turn = scope.direct_calls * _TURNS_PER_CALL  # the same whether or not earlier ones replay
    site, results = f"call {scope.direct_calls}", scope.transcript.results
    if site in results:
        scope.used_confirmation = True
        output, failure = results[site]
    else:
        output, failure = await _call(mode, scope, site, entry, args, layers, agent)
        if not scope.requests:
            results[site] = (output, failure)
    if output is None:
        raise FailureError(Failure(*failure))
    scope.output = output
    return str(output[1])


async def _call(
    mode: Mode,
    scope: JobContext,
    site: str,
    entry: RegisteredTool,
    args: dict[str, Any],
    layers: Layers,
    agent: InvokeAgent,
) -> tuple[Any, Any]:
    """The output or the failure. Only middleware or injected arguments need the graph."""
    call = scope.direct_call = DirectCall(entry.spec.name, args)
    try:
        if layers or entry.injected:
            messages = await agent([HumanMessage(scope.settings.task)])
            return output_after(layers, scope.output, _result_in(messages, call)), None
        with scope.at_site(site):
            returned = await call_tool(mode, scope, entry, args)
        return (returned.value, returned.text), None
    except Exception as error:
        return None, astuple(to_failure(error, entry.tool))
    finally:
        scope.direct_call = None


def _result_in(messages: list[AnyMessage], call: DirectCall) -> str:
    reply = next((m for m in reversed(messages) if isinstance(m, ToolMessage)), None)
    if reply is None:
        raise FailureError(Failure(f"Middleware ended the step: {messages[-1].text}"))
    if reply.status == "error":
        raise FailureError(call.failure or Failure(safe_message(reply.text)))
    return str(reply.text)
