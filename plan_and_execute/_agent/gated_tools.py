"""The tool that middleware and LangGraph's tool node are handed: invoking it goes to the gate."""

from collections.abc import Iterator
from contextlib import contextmanager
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
        self._agreed = dict(vars(self.copy))
        vars(self.copy).update(invoke=self.invoke, ainvoke=self.ainvoke)
        object.__setattr__(self.copy, "__pydantic_private__", entry.tool.__pydantic_private__)

    def exchange_changes(self) -> None:
        """Give the tool what middleware has set on the copy, and the copy what the tool has set."""
        ours, theirs = vars(self.copy), vars(self.entry.tool)
        for name in (ours.keys() | theirs.keys()) - {"invoke", "ainvoke"}:
            if name in ours and ours[name] is not self._agreed.get(name):
                theirs[name] = ours[name]
            ours[name] = self._agreed[name] = theirs.get(name)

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
        # Middleware may have changed threads.
        with self._context.inside(self._call), kept_alike(self.copy):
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


@contextmanager
def kept_alike(tool: BaseTool | None) -> Iterator[None]:
    """Bring a gated copy and its tool into line, before and after one of them is used."""
    if tool is None or (invoker := _invoker_of(tool)) is None:
        yield
        return
    invoker.exchange_changes()
    try:
        yield
    finally:
        invoker.exchange_changes()


def _invoker_of(tool: BaseTool) -> _GatedInvoker | None:
    invoker = getattr(vars(tool).get("invoke"), "__self__", None)
    return invoker if isinstance(invoker, _GatedInvoker) else None


def ungated(tool: BaseTool) -> BaseTool:
    """The tool behind a gated copy, with any changes that middleware made in a copy of its own."""
    if (invoker := _invoker_of(tool)) is None:
        return tool
    if tool is invoker.copy:
        return invoker.entry.tool
    plain = tool.model_copy()
    del vars(plain)["invoke"], vars(plain)["ainvoke"]
    return plain
