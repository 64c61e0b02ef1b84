"""Between a model's messages and `AgentExecutor`'s actions, for native and text tool calls."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_classic.agents.agent import AgentOutputParser
from langchain_core.agents import AgentAction, AgentActionMessageLog, AgentFinish
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from plan_and_execute._agent.llm.endings import early_end, has_broken_calls
from plan_and_execute._agent.llm.stray_calls import BROKEN_CALL, calls_in_words
from plan_and_execute._agent.llm.text_protocol import (
    Answer,
    ProtocolError,
    read_action,
    write_action,
)
from plan_and_execute._core.blocks import readable
from plan_and_execute._core.text import excerpt, to_text
from plan_and_execute._runtime.tool_results import content_for

_RESULT_CHARS = 100_000

Work = Sequence[tuple[AgentAction, Any]]
"""The actions taken for a step so far, each with what came of it."""


class TextAction(AgentAction):
    """A tool call that was read from the text protocol."""

    written: str
    """The call alone. `log` is the whole reply, with any result that the model made up."""


class NativeAction(AgentActionMessageLog):
    """One of a message's tool calls. They run one at a time, as tools here always have."""

    position: int

    @property
    def message(self) -> AIMessage:
        message = self.message_log[0]
        assert isinstance(message, AIMessage)
        return message


class ActionParser(AgentOutputParser):
    """Reads the text protocol."""

    tools: list[str] | None = None

    def parse(self, text: str) -> AgentAction | AgentFinish:
        try:
            found = read_action(text, self.tools)
        except ProtocolError as error:
            raise unreadable(text, str(error)) from None
        if isinstance(found, Answer):
            return AgentFinish({"output": found.text}, text)
        given = found.input if isinstance(found.input, dict) else to_text(found.input)
        written = write_action(found.tool, found.input)
        return TextAction(tool=found.tool, tool_input=given, log=text, written=written)


def unreadable(reply: str, advice: str) -> OutputParserException:
    return OutputParserException(
        f"Could not parse LLM output: {reply}",
        observation=advice,
        llm_output=reply,
        send_to_llm=True,
    )


def check_reply(reply: AIMessage) -> None:
    """Refuse a reply unless it, and each of its tool calls, is whole."""
    if has_broken_calls(reply) or not all(call["name"] for call in reply.tool_calls):
        raise unreadable(calls_in_words(reply), BROKEN_CALL)
    if not reply.tool_calls and (end := early_end(reply)):
        error = f"{end.value} It began: {excerpt(reply.text, 300)}"
        advice = "Your reply did not reach its end. Give it again, shorter."
        raise OutputParserException(error, advice, reply.text or "...", send_to_llm=True)


def native_action(message: AIMessage, position: int, names: Mapping[str, str]) -> NativeAction:
    """The call at `position`. `names` maps the tools' own names to those the model was given."""
    call = message.tool_calls[position]
    name = next((own for own, wire in names.items() if wire == call["name"]), call["name"])
    thought = message.text if position == 0 else ""
    log = f"{thought}\n{name}: {json.dumps(call['args'], ensure_ascii=False, default=str)}\n"
    return NativeAction(
        tool=name,
        tool_input=call["args"],
        log=log.lstrip(),
        message_log=[message],
        position=position,
    )


def transcript(work: Work, *, native: bool) -> Iterator[BaseMessage]:
    """The work so far as a conversation."""
    for index, (action, result) in enumerate(work):
        # `trim_intermediate_steps` can drop a message's first calls; providers refuse the rest.
        if native and isinstance(action, NativeAction) and _is_whole(action, index, work):
            if action.position == 0:
                yield action.message
            call = action.message.tool_calls[action.position]
            content = content_for(result, _shown(result))
            yield ToolMessage(content, tool_call_id=call["id"] or "", name=call["name"])
        else:
            yield AIMessage(_as_written(action))
            yield HumanMessage(f"Observation: {_shown(result)}")


def _shown(result: Any) -> str:
    return excerpt(readable(result), _RESULT_CHARS)


def _is_whole(action: NativeAction, index: int, work: Work) -> bool:
    first, count = index - action.position, len(action.message.tool_calls)
    siblings = [other for other, _ in work[max(first, 0) : first + count]]
    return len(siblings) == count and all(
        isinstance(other, NativeAction) and other.message == action.message for other in siblings
    )


def _as_written(action: AgentAction) -> str:
    return action.written if isinstance(action, TextAction) else action.log
