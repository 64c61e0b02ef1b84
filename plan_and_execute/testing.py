"""A scripted model, for testing your agents with no provider."""

import itertools
import json
import re
import threading
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, PrivateAttr

from plan_and_execute._engine.jobs import PlanJob, StepJob, SummaryJob
from plan_and_execute._gate.new_effects import ASKS_ABOUT
from plan_and_execute._plan.plan import Plan, plan_json
from plan_and_execute._plan.python.scope import identifier
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.context import current_context
from plan_and_execute._runtime.modes import Mode, run_blocking

__all__ = ["ScriptedCall", "ScriptedModel", "tool_call"]

_ROLES = {PlanJob: "planner", StepJob: "executor", SummaryJob: "summarizer"}
_call_ids = itertools.count(1)


def tool_call(name: str, /, **args: Any) -> AIMessage:
    """A reply that calls a tool."""
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call_{next(_call_ids)}"}])


@dataclass(frozen=True)
class ScriptedCall:
    """What the model was asked."""

    messages: list[BaseMessage]
    tools: list[str]
    """The names of the tools on offer."""
    role: str | None
    """`"planner"`, `"executor"` or `"summarizer"`; `None` outside a run and within a tool call."""
    step: str | None
    """For the executor: the step's description, with its values in place."""

    @property
    def text(self) -> str:
        """All the messages' text."""
        return "\n".join(message.text for message in self.messages)

    @property
    def tool_results(self) -> list[str]:
        return [str(message.text) for message in self.messages if isinstance(message, ToolMessage)]


class ScriptedModel(BaseChatModel):
    """A chat model that replies from a script. It calls tools, streams, and is thread-safe.

    A reply is a string, a `Plan`, a dict (sent as JSON), an `AIMessage` such as `tool_call(...)`,
    an exception to raise, or a function from a `ScriptedCall` to any of these. A list of replies
    is used in order; any other reply is given every time.

    Asked whether the task may need a tool that the first plan did not name, it answers by itself:
    yes if a reply that is written out in its script calls that tool. Asked to read a person's
    reply, it says "go on", unless it has a function or a further reply in a list for the planner.

    Args:
        replies: For any call that the others do not cover.
        planner: For the planner.
        steps: For agent steps, by a piece of their description; the longest match wins.
            Parallel steps ask in no fixed order, so this is how to script them.
        summarizer: For the summarizer.

    Raises:
        AssertionError: When it is called and has no reply left.
    """

    model_config = ConfigDict(extra="forbid")

    _scripts: dict[tuple[str, str], Any] = PrivateAttr(default_factory=dict)
    _written: list[Any] = PrivateAttr(default_factory=list)
    _calls: list[ScriptedCall] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(
        self,
        replies: Any = None,
        *,
        planner: Any = None,
        steps: Mapping[str, Any] | None = None,
        summarizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        longest_first = sorted((steps or {}).items(), key=lambda step: -len(step[0]))
        scripts = {("executor", words): script for words, script in longest_first}
        scripts |= {("planner", ""): planner, ("summarizer", ""): summarizer, ("", ""): replies}
        self._scripts = {
            key: list(script) if isinstance(script, list) else script
            for key, script in scripts.items()
            if script is not None
        }
        for script in self._scripts.values():
            self._written += script if isinstance(script, list) else [script]

    @property
    def calls(self) -> list[ScriptedCall]:
        """Every call so far, in order."""
        return self._calls

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> ChatResult:
        return _result(run_blocking(self._reply(Mode.BLOCKING, messages, kwargs)))

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> ChatResult:
        return _result(await self._reply(Mode.ASYNC, messages, kwargs))

    def _stream(
        self, messages: list[BaseMessage], *_: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        yield from _chunks(run_blocking(self._reply(Mode.BLOCKING, messages, kwargs)))

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in _chunks(await self._reply(Mode.ASYNC, messages, kwargs)):
            yield chunk

    async def _reply(
        self, mode: Mode, messages: list[BaseMessage], options: Mapping[str, Any]
    ) -> AIMessage:
        job = context.job if (context := current_context()) and context.call is None else None
        call = ScriptedCall(
            messages=list(messages),
            tools=[tool["function"]["name"] for tool in options.get("tools", ())],
            role=_ROLES.get(type(job)) if job else None,
            step=job.description if isinstance(job, StepJob) else None,
        )
        reply = self._next(call)
        if iscoroutinefunction(reply):
            reply = await mode.call(None, reply, call)
        elif callable(reply):
            reply = await mode.call(reply, None, call)
        if isinstance(reply, BaseException):
            raise reply
        reply = _as_message(reply)
        written = "".join(to_text(each["args"]) for each in reply.tool_calls)
        asked, said = len(call.text) // 4 + 1, len(reply.text + written) // 4 + 1
        usage = {"input_tokens": asked, "output_tokens": said, "total_tokens": asked + said}
        metadata = {"model_name": "scripted", **reply.response_metadata}
        return reply.model_copy(
            update={"usage_metadata": reply.usage_metadata or usage, "response_metadata": metadata}
        )

    def _next(self, call: ScriptedCall) -> Any:
        reads_reply = getattr(getattr(current_context(), "job", None), "looks_at", "") == "reply"
        with self._lock:
            self._calls.append(call)
            if call.messages and (tool := call.messages[-1].response_metadata.get(ASKS_ABOUT)):
                return "yes" if any(_calls_tool(reply, tool) for reply in self._written) else "no"
            for (role, words), script in self._scripts.items():
                if role in ("", call.role) and words in (call.step or "") and script != []:
                    if reads_reply and not (role and (callable(script) or type(script) is list)):
                        break
                    return script.pop(0) if isinstance(script, list) else script
        if reads_reply:
            return "go on"
        raise AssertionError(
            f"The script has no reply for the {call.role or 'call'}: {call.text[-300:]}"
        )


def _as_message(reply: Any) -> AIMessage:
    if isinstance(reply, AIMessage):
        return reply
    return AIMessage(plan_json(reply, ids=True) if isinstance(reply, Plan) else to_text(reply))


def _calls_tool(reply: Any, tool: str) -> bool:
    """Whether a reply has the tool as a call, as a step's or an action's, in `tools` or in code."""
    if callable(reply) or isinstance(reply, BaseException):
        return False
    message, name = _as_message(reply), f"(?:{re.escape(tool)}|{identifier(tool)})"
    after_key = rf"""\b(?:(?:tool|action)\W+|tools\W*\[[^\]]*(?<![\w-])){name}(?![\w-])"""
    is_in_text = re.search(rf"{after_key}|(?<![\w.]){name}\(", message.text, re.IGNORECASE)
    return bool(is_in_text) or any(call["name"] == tool for call in message.tool_calls)


def _result(reply: AIMessage) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=reply)])


def _chunks(reply: AIMessage) -> Iterator[ChatGenerationChunk]:
    for piece in re.findall(r".{1,16}", reply.text, re.DOTALL):
        yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
    calls: list[Any] = [{**call, "args": json.dumps(call["args"])} for call in reply.tool_calls]
    last = AIMessageChunk(
        content="",
        tool_call_chunks=[
            {"name": call["name"], "args": call["args"], "id": call["id"], "index": index}
            for index, call in enumerate([*calls, *reply.invalid_tool_calls])
        ],
        additional_kwargs=reply.additional_kwargs,
        usage_metadata=reply.usage_metadata,
        response_metadata=reply.response_metadata,
    )
    yield ChatGenerationChunk(message=last)
