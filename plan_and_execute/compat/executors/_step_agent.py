"""The agent of a 0.x step: asking the model, and reading its reply as an action."""

import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from langchain_classic.agents.agent import AgentOutputParser, BaseSingleActionAgent
from langchain_classic.chains.llm import LLMChain
from langchain_core.agents import AgentAction, AgentActionMessageLog, AgentFinish
from langchain_core.callbacks import Callbacks
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from plan_and_execute._engine.shortening import Shortener
from plan_and_execute._engine.step_inputs import room_for_turn
from plan_and_execute._models.replies import (
    early_end,
    has_broken_calls,
    raise_if_broken_off,
    visible_text,
)
from plan_and_execute._models.sending import (
    provider_safe_names,
    with_budget,
    with_distinct_call_ids,
)
from plan_and_execute._models.text_protocol import (
    BROKEN_CALL,
    Answer,
    ProtocolError,
    calls_in_words,
    instructions,
    read_action,
    refuses_tools,
    write_action,
)
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._runtime.callbacks import ending_of
from plan_and_execute._runtime.context import JobContext, current_context
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._toolbox.invoking import content_for
from plan_and_execute.compat._prompting import current_run_info, render, sending, with_background

logger = logging.getLogger(__name__)

Work = Sequence[tuple[AgentAction, Any]]
"""The actions taken for a step so far, each with what came of it."""
Decision = AgentAction | AgentFinish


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
            found = read_action(text, self.tools, as_in_0x=True)
        except ProtocolError as error:
            raise unreadable(text, str(error)) from None
        if isinstance(found, Answer):
            return AgentFinish({"output": found.text}, text)
        given = found.input if isinstance(found.input, dict) else to_text(found.input)
        written = write_action(found.tool, found.input)
        return TextAction(tool=found.tool, tool_input=given, log=text, written=written)


def unreadable(reply: str, advice: str) -> OutputParserException:
    error = f"Could not parse LLM output: {reply}"
    return OutputParserException(error, advice, reply, send_to_llm=True)


def check_reply(reply: AIMessage) -> None:
    """Refuse a reply unless it, and each of its tool calls, is whole."""
    if has_broken_calls(reply) or not all(call["name"] for call in reply.tool_calls):
        raise unreadable(calls_in_words(reply), BROKEN_CALL)
    if not reply.tool_calls and (end := early_end(reply)):
        error = f"{end.value} It began: {excerpt(reply.text, 300)}"
        advice = "Your reply did not reach its end. Give it again, shorter."
        raise OutputParserException(error, advice, reply.text or "...", send_to_llm=True)


def native_action(message: AIMessage, position: int, tools: Sequence[str]) -> NativeAction:
    """The call at `position`, under its tool's own name if the model was given another."""
    call, names = message.tool_calls[position], provider_safe_names(tools)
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


def transcript(work: Work, llm: Any, *, native: bool) -> Iterator[BaseMessage]:
    """The work so far as a conversation."""
    for index, (action, result) in enumerate(work):
        # `trim_intermediate_steps` can drop a message's first calls; providers refuse the rest.
        if native and isinstance(action, NativeAction) and _is_whole(action, index, work):
            if action.position == 0:
                yield action.message
            call = action.message.tool_calls[action.position]
            content = content_for(result, _shown(result, llm))
            yield ToolMessage(content, tool_call_id=call["id"] or "", name=call["name"])
        else:
            yield AIMessage(action.written if isinstance(action, TextAction) else action.log)
            yield HumanMessage(f"Observation: {_shown(result, llm)}")


def _shown(result: Any, llm: Any) -> str:
    """The whole result, or a marked excerpt if the model has no room for it."""
    context = current_context() or JobContext()
    shortener = Shortener(with_budget(context.settings, [llm]))
    text = shortener.one(shortener.text_of(result), room_for_turn(shortener.budget, 0))
    if shortener.has_cut:
        context.note_cut()
        logger.warning("A tool's result is too long for the model, which sees only a part of it.")
    return text


def _is_whole(action: NativeAction, index: int, work: Work) -> bool:
    first, count = index - action.position, len(action.message.tool_calls)
    siblings = [other for other, _ in work[max(first, 0) : first + count]]
    return len(siblings) == count and all(
        isinstance(other, NativeAction) and other.message == action.message for other in siblings
    )


class StepAgent(BaseSingleActionAgent):
    """Reads `llm_chain` afresh for every call, so that edits to its prompt or model take effect."""

    llm_chain: LLMChain
    tools: list[BaseTool]
    output_parser: AgentOutputParser = Field(default_factory=ActionParser)
    tool_calling: Literal["auto", "native", "text"] = "auto"
    task_prefix: str = ""
    """Shows the `objective`, if there is one and the prompt does not."""

    _refused_by: object = None
    """The model that refused tools, which is not offered them again."""

    @property
    def input_keys(self) -> list[str]:
        return [key for key in self.llm_chain.input_keys if key != "agent_scratchpad"]

    @property
    def allowed_tools(self) -> list[str]:
        return [tool.name for tool in self.tools]

    def tool_run_logging_kwargs(self) -> dict[str, str]:
        return {"llm_prefix": "Thought:", "observation_prefix": "Observation: "}

    def plan(
        self, intermediate_steps: Work, callbacks: Callbacks = None, **kwargs: Any
    ) -> Decision:
        return run_blocking(self._decide(Mode.BLOCKING, intermediate_steps, kwargs, callbacks))

    async def aplan(
        self, intermediate_steps: Work, callbacks: Callbacks = None, **kwargs: Any
    ) -> Decision:
        return await self._decide(Mode.ASYNC, intermediate_steps, kwargs, callbacks)

    def return_stopped_response(
        self, early_stopping_method: str, intermediate_steps: Any, **kwargs: Any
    ) -> AgentFinish:
        if early_stopping_method == "generate":
            ask = "Use no more tools. Give the best result you can from the work so far."
            llm = self.llm_chain.llm
            so_far = transcript(intermediate_steps, llm, native=False)
            messages = [*self._request(kwargs), *so_far, SystemMessage(ask)]
            reply = run_blocking(self._send(Mode.BLOCKING, messages, llm, None))
            if isinstance(decision := self._read(reply, native=False), AgentFinish):
                return decision
            early_stopping_method = "force"
        return super().return_stopped_response(early_stopping_method, intermediate_steps, **kwargs)

    async def _decide(
        self, mode: Mode, work: Work, inputs: dict[str, Any], callbacks: Callbacks
    ) -> Decision:
        last = work[-1][0] if work else None
        if isinstance(last, NativeAction) and last.position + 1 < len(last.message.tool_calls):
            return native_action(last.message, last.position + 1, self.allowed_tools)
        request = self._request(inputs)
        reply, native = await self._ask(mode, request, work, callbacks)
        try:
            return self._read(reply, native=native)
        except OutputParserException as error:
            # One repair is free. After it, `handle_parsing_errors` decides.
            attempt = AgentAction("", "", error.llm_output or reply.text)
            work = [*work, (attempt, error.observation or str(error))]
        reply, native = await self._ask(mode, request, work, callbacks)
        return self._read(reply, native=native)

    def _request(self, inputs: dict[str, Any]) -> list[BaseMessage]:
        shown = self.llm_chain.input_keys
        # The work so far follows as messages, which is the only form that native calls have.
        messages = render(self.llm_chain, {**inputs, "agent_scratchpad": ""})
        hidden_task = "objective" in inputs and "objective" not in shown
        task = self.task_prefix.format_map(inputs).strip() if hidden_task else ""
        return with_background(messages, current_run_info().about_memory(shown), task)

    async def _ask(
        self, mode: Mode, request: list[BaseMessage], work: Work, callbacks: Callbacks
    ) -> tuple[AIMessage, bool]:
        """The model's reply, and whether it was asked without the text protocol."""
        llm = self.llm_chain.llm
        if not self.tools or (self.tool_calling != "text" and self._refused_by is not llm):
            try:
                bound = _bind(llm, self.tools) if self.tools else llm
                messages = [*request, *transcript(work, llm, native=True)]
                return await self._send(mode, messages, bound, callbacks), True
            except Exception as error:
                if self.tool_calling == "native" or not (self.tools and refuses_tools(error)):
                    raise
                self._refused_by = llm
        protocol = instructions(self.tools)
        if not isinstance(self.output_parser, ActionParser):
            protocol += "\nPut the JSON in a ```json code fence."  # langchain's parsers need one
        messages = [*request, SystemMessage(protocol), *transcript(work, llm, native=False)]
        return await self._send(mode, messages, llm, callbacks), False

    async def _send(
        self, mode: Mode, messages: list[BaseMessage], llm: object, callbacks: Callbacks
    ) -> AIMessage:
        chain = sending(self.llm_chain, messages, llm=llm, return_final_only=False, memory=None)
        outputs = await mode.method(chain, "invoke", {}, {"callbacks": callbacks})
        generation = outputs["full_generation"][0]
        message = getattr(generation, "message", None)
        if not isinstance(message, AIMessage):
            return AIMessage(generation.text, response_metadata=ending_of(generation))
        raise_if_broken_off(message, llm, was_streamed=False)
        return message

    def _read(self, reply: AIMessage, *, native: bool) -> Decision:
        check_reply(reply)
        if reply.tool_calls:
            return native_action(with_distinct_call_ids(reply), 0, self.allowed_tools)
        text = str(reply.text)
        if native and "action_input" not in text and '"action"' in text:
            return AgentFinish({"output": visible_text(reply)}, text)  # JSON with such a key
        parser = self.output_parser
        if isinstance(parser, ActionParser):
            parser = parser.model_copy(update={"tools": self.allowed_tools})
        decision: Decision = parser.parse(text)
        return decision


def _bind(llm: Any, tools: Sequence[BaseTool]) -> Any:
    """The model with the tools bound, under names that providers accept."""
    if isinstance(llm, RunnableBinding):  # its `bind_tools` would forget what is already bound
        kept = {key: value for key, value in llm.kwargs.items() if not key.startswith("tool")}
        return llm.model_copy(update={"bound": _bind(llm.bound, tools), "kwargs": kept})
    by_name = {tool.name: tool for tool in tools}
    return llm.bind_tools(
        [_offer(by_name[own], wire) for own, wire in provider_safe_names(by_name).items()]
    )


def _offer(tool: BaseTool, name: str) -> dict[str, Any]:
    function = {**convert_to_openai_tool(tool)["function"], "name": name}
    if name != tool.name:  # the plan calls it by its own name
        function["description"] = f"{tool.name}: {tool.description}"
    return {"type": "function", "function": function}
