"""The tool that middleware and LangGraph's tool node are handed: invoking it goes to the gate."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from plan_and_execute._agent.user_middleware import reply_for
from plan_and_execute._runtime.context import JobContext, PendingCall
from plan_and_execute._runtime.failures import FailureError
from plan_and_execute._runtime.modes import Mode, call_in_thread, run_blocking
from plan_and_execute._runtime.tool_gate import ToolGate
from plan_and_execute._runtime.toolbox import RegisteredTool


class _GatedInvoker:
    """The `invoke` and `ainvoke` of a gated copy."""

    def __init__(self, context: JobContext, call: PendingCall, entry: RegisteredTool) -> None:
        self._context, self._call, self.entry = context, call, entry
        self.copy = entry.tool.model_copy()
        vars(self.copy).update(invoke=self.invoke, ainvoke=self.ainvoke)

    def invoke(self, input: Any, config: RunnableConfig | None = None) -> Any:
        # The node's own thread is joined at exit, so a tool that hangs must not hold it.
        return call_in_thread(lambda: run_blocking(self._make(Mode.BLOCKING, input, config)))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None) -> Any:
        return await self._make(Mode.ASYNC, input, config)

    async def _make(self, mode: Mode, given: Any, config: RunnableConfig | None) -> Any:
        """As a tool does, it gives a message for a tool call, and a value for plain arguments."""
        is_tool_call = isinstance(given, dict) and given.get("type") == "tool_call"
        if not isinstance(given, dict):
            given = dict.fromkeys(list(self.entry.spec.parameters)[:1], given)
        args, call_id = (given["args"], given["id"]) if is_tool_call else (given, None)
        with self._context.inside(self._call):  # middleware may have changed threads
            gate = ToolGate(self._context)
            result = await gate.make(mode, self._call, self.entry, args, call_id, config)
        if is_tool_call:
            return reply_for(result, call_id, self.entry.spec.name)
        if result.failure is not None:
            raise FailureError(result.failure)
        return result.value


def gated(context: JobContext, call: PendingCall, entry: RegisteredTool) -> BaseTool:
    """An equal copy of a tool that keeps the gate's rules, whoever invokes it."""
    return _GatedInvoker(context, call, entry).copy


def ungated(tool: BaseTool) -> BaseTool:
    """The tool behind a gated copy, with any changes that middleware made in a copy of its own."""
    invoker = getattr(vars(tool).get("invoke"), "__self__", None)
    if not isinstance(invoker, _GatedInvoker):
        return tool
    if tool is invoker.copy:
        return invoker.entry.tool
    plain = tool.model_copy()
    del vars(plain)["invoke"], vars(plain)["ainvoke"]
    return plain
