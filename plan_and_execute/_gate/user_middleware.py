"""The user's middleware: the tool that it is handed, and what its replies mean for a call."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from langchain.agents.middleware import LLMToolEmulator, TodoListMiddleware, ToolSearchMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.types import Command

from plan_and_execute._engine.jobs import Failure, ToolResult
from plan_and_execute._gate.gate import ToolGate
from plan_and_execute._gate.masking import holds_table, mask_of, with_cells_masked
from plan_and_execute._gate.model_calls import Layers, writes
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.values.blocks import readable
from plan_and_execute._plan.values.text import TABLE_CHARS
from plan_and_execute._runtime.context import JobContext, PendingCall
from plan_and_execute._runtime.failures import FailureError, safe_message
from plan_and_execute._runtime.langchain_internals import without_edit_notice
from plan_and_execute._runtime.modes import Mode, call_in_thread, run_blocking
from plan_and_execute._toolbox.invoking import content_for, messages_in, read_result, text_of
from plan_and_execute._toolbox.toolbox import RegisteredTool, Toolbox, as_tools

ToolReply: TypeAlias = ToolMessage | Command[Any] | list[Any]

_WRAPPING_HOOKS = ("wrap_model_call", "wrap_tool_call")
_HOOKS = (*_WRAPPING_HOOKS, "before_agent", "before_model", "after_model", "after_agent")


def runs_in(mode: Mode, layers: Layers) -> bool:
    """Middleware that wrote only one twin of a hook decides which way the graph runs."""
    ours, other = ("", "a") if mode is Mode.BLOCKING else ("a", "")
    return not any(
        writes(layer, other + hook) and not writes(layer, ours + hook)
        for layer in layers
        for hook in (_WRAPPING_HOOKS if mode is Mode.ASYNC else _HOOKS)
    )


def toolbox_with(
    layers: Layers, tools: Sequence[Any], read_only: bool | Collection[str]
) -> Toolbox:
    """The user's tools, and those that layers bring. `read_only=True` speaks only of the first."""
    own = as_tools(tools)
    names = {tool.name for tool in own}
    bringing = (layer for layer in layers if not isinstance(layer, ToolSearchMiddleware))
    brought = {tool.name: tool for layer in bringing for tool in getattr(layer, "tools", ())}
    others = [tool for name, tool in brought.items() if name not in names]
    # A to-do list is only in the step's own state.
    notes = {
        t.name for layer in layers if isinstance(layer, TodoListMiddleware) for t in layer.tools
    }
    reads = names if read_only is True else read_only or ()
    return Toolbox([*own, *others], {*reads, *(notes - names)})


def reply_for(result: ToolResult, call_id: str | None, name: str) -> ToolReply:
    """A call's result, as middleware and the model get it."""
    message = result.message
    if isinstance(message, ToolMessage):
        return message.model_copy(update={"tool_call_id": call_id, "id": None})
    if message is not None:
        is_list = isinstance(message, list)
        return (
            [_answering(m, call_id) for m in message] if is_list else _answering(message, call_id)
        )
    if result.failure is not None:
        text = f"Error: {result.failure.message}"
        return ToolMessage(text, tool_call_id=call_id, name=name, status="error")
    return ToolMessage(content_for(result.value, result.text), tool_call_id=call_id, name=name)


def _answering(reply: Any, call_id: str | None) -> Any:
    """A command that is reused from another call must answer this one."""
    replies = messages_in(reply)
    if not replies or any(each.tool_call_id == call_id for each in replies):
        return reply
    moved = replies[-1].model_copy(update={"tool_call_id": call_id, "id": None})
    if isinstance(reply, ToolMessage):
        return moved
    messages = [moved if each is replies[-1] else each for each in reply.update["messages"]]
    return replace(reply, update={**reply.update, "messages": messages})


def result_of_call(reply: Any, call: PendingCall, layers: Layers) -> ToolResult:
    """The reply as a result. It is marked if it says that an effect worked and no tool said so."""
    try:
        result = _result_of_reply(reply, call.last, layers)
        if (mask := mask_of(layers)) and holds_table(result.value):
            result = with_cells_masked(result, mask)
    except PlanError as error:
        why = f"The tool ran, but its table cannot pass the middleware. {error}"
        return ToolResult(failure=Failure(why))
    has_worked = call.last is not None and call.last.failure is None
    if has_worked or not call.asked or result.failure is not None:
        return result
    emulators = (layer for layer in layers if isinstance(layer, LLMToolEmulator))
    is_emulated = any(e.emulate_all or call.tool in e.tools_to_emulate for e in emulators)
    return replace(result, is_made_up=not is_emulated)


def _result_of_reply(reply: Any, given: ToolResult | None, layers: Layers) -> ToolResult:
    """What came out of the middleware, which was `given` a result if it passed the call on.

    Middleware has the last word: what it redacted must not live on in the real value.
    """
    if not isinstance(reply, ToolMessage):
        is_ours = given is not None and read_result(reply).text == given.text
        return replace(given, message=reply) if given and is_ours else read_result(reply)
    text = without_edit_notice(text_of(reply) if reply.content else "", layers)
    sent = reply_for(given, reply.tool_call_id, reply.name or "") if given else None
    if given is not None and _is_same(reply, sent):
        return given
    if reply.status == "error":
        return ToolResult(text=text, failure=Failure(safe_message(text)), message=reply)
    if given is None or given.failure is not None:
        return read_result(reply)
    if text == given.text and text != text_of(reply):
        return replace(given, message=reply)
    old = (None, given.value, getattr(sent, "artifact", None))
    is_replaced = all(reply.artifact is not each for each in old)
    value = reply.artifact if is_replaced else _value_in(text, given, layers)
    if reply.artifact is not None:
        reply = reply.model_copy(update={"artifact": value})
    is_only_text = reply.content == text and reply.artifact is None
    return ToolResult(value, text, message=None if is_only_text else reply)


def _is_same(reply: ToolMessage, sent: ToolReply | None) -> bool:
    if not isinstance(sent, ToolMessage):
        return reply.text == read_result(sent).text
    is_same_artifact = reply.artifact is sent.artifact
    return is_same_artifact and (reply.content, reply.status) == (sent.content, sent.status)


def _value_in(text: str, given: ToolResult, layers: Layers) -> Any:
    """The value in a text that middleware rewrote. A note beside the old text leaves the old.

    Raises `PlanError` if a table would be lost. What PII layers mask in one is masked afterwards.
    """
    if isinstance(given.value, str):
        return text
    if has_table := holds_table(given.value):
        if _is_in((mask_of(layers) or str)(given.text), text):
            return given.value
        if readable(given.value) != readable(given.value, 2 * TABLE_CHARS):
            raise PlanError("Its text was rewritten, which has only the first rows. Fetch fewer.")
    try:
        return given.value if text == given.text else json.loads(text)
    except (ValueError, RecursionError):
        if has_table:
            raise PlanError("Its text was rewritten, and cannot be read back as rows.") from None
        return given.value if _is_in(given.text, text) else text


def _is_in(old: str, text: str) -> bool:
    return old == text or bool(re.search(rf"(?<![\w.]){re.escape(old)}(?![\w*]|\.\d)", text))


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
