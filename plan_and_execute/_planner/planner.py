"""`Planner`: turns a task into a plan, written as JSON or as a program."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import Runnable
from langchain_core.stores import BaseStore

from plan_and_execute._engine.jobs import PlanJob
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._models import replies
from plan_and_execute._models.replies import EarlyEnd, early_end
from plan_and_execute._models.resolve import Model, resolve_model
from plan_and_execute._models.sending import encodable, history_of, sendable
from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.files.text_files import CutOffError
from plan_and_execute._plan.plan import Plan, plan_json, repeatable
from plan_and_execute._plan.python.writing import write_program
from plan_and_execute._plan.references import escape
from plan_and_execute._plan.replies.reasoning import split_leading_thinking
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute._planner import prompts, slips, small_models
from plan_and_execute._planner.cache import cache_key, keep, recall
from plan_and_execute._planner.plan_reply import is_json_plan
from plan_and_execute._planner.programs import ProgramReader
from plan_and_execute._planner.reading import PlanReader
from plan_and_execute._runtime.callbacks import check_budget
from plan_and_execute._runtime.context import JobContext, current_job
from plan_and_execute._runtime.failures import safe_message
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._runtime.overrides import call_default_or_override, default_hook

PlanFormat = Literal["json", "python"]
_QUOTED_CHARS = 900
logger = logging.getLogger("plan_and_execute")


@dataclass(frozen=True)
class PlanSyntax:
    instructions: str
    describe_run: Callable[[RunSettings], str]
    write_example: Callable[[Plan], str]
    reader: type[PlanReader]


JSON = PlanSyntax(prompts.INSTRUCTIONS, prompts.describe_run, plan_json, PlanReader)
PYTHON = PlanSyntax(
    prompts.PROGRAM_INSTRUCTIONS, prompts.describe_run_in_python, write_program, ProgramReader
)


class Planner:
    """Asks a model for a plan, as JSON in ordinary text. A small local model writes Python.

    A reply that is no usable plan goes back to the model once, with the errors. After that comes
    the default plan: the whole task as one step, with `fallback` saying why, and what was said.

    Args:
        llm: Any chat or completion model, or its name. By default, the one that is configured.
        system_prompt: Your own instructions, added to ours. Set `prompt` to replace ours.
        examples: Pairs of a task and its `Plan`, shown to the model.
        cache: A LangChain store that takes bytes. Plans that worked are kept there and reused.
    """

    # Class-level defaults let a subclass skip `__init__`.
    llm: Any = None
    _system_prompt: str | None = None
    _examples: Sequence[tuple[str, str]] = ()
    _cache: BaseStore[str, Any] | None = None
    _own_prompt: BasePromptTemplate[Any] | None = None
    _own_chain: Runnable[Any, Any] | None = None
    _fixed_syntax: PlanSyntax | None = None

    def __init__(
        self,
        llm: Model | None = None,
        *,
        system_prompt: str | None = None,
        examples: Sequence[tuple[str, Plan | str]] | None = None,
        cache: BaseStore[str, Any] | None = None,
    ) -> None:
        if cache is not None and not hasattr(cache, "mget"):
            raise ConfigurationError(
                f"cache must be a LangChain store, like InMemoryStore(), not {type(cache)}."
            )
        self.llm = resolve_model(llm)
        self._system_prompt, self._cache = system_prompt, cache
        self._examples = [self._example(example) for example in examples or ()]

    @property
    def prompt(self) -> BasePromptTemplate[Any]:
        """Needs only `input`. One of your own may also use `tools` (text) and `history`."""
        if self._own_prompt is not None:
            return self._own_prompt
        # As defaults, these also serve a subclass that calls `self.chain` with `input` alone.
        return _PROMPT.partial(
            instructions=lambda: _joined(self._syntax_now().instructions, self._system_prompt),
            examples=_turns(self._examples),
            tools=lambda: self._syntax_now().describe_run(_settings_now()),
            history=lambda: history_of(_settings_now()),
        )

    @prompt.setter
    def prompt(self, prompt: BasePromptTemplate[Any]) -> None:
        self._own_prompt = prompt

    @property
    def chain(self) -> Runnable[Any, Any]:
        """`prompt | llm`, unless it is replaced. It may give a message, text or a `Plan`."""
        return self.prompt | self.llm if self._own_chain is None else self._own_chain

    @chain.setter
    def chain(self, chain: Runnable[Any, Any]) -> None:
        self._own_chain = chain

    @default_hook
    def plan(self, input_str: str) -> Plan:
        """A plan for the task. For a replan, the task is followed by what has happened."""
        return run_blocking(
            call_default_or_override(Mode.BLOCKING, self, "plan", self._plan, input_str)
        )

    @default_hook
    async def aplan(self, input_str: str) -> Plan:
        """The async twin of `plan`. A subclass needs only one of the two."""
        return await call_default_or_override(Mode.ASYNC, self, "plan", self._plan, input_str)

    async def _plan(self, mode: Mode, input_str: str) -> Plan:
        context = current_job(PlanJob) or JobContext()
        job = context.job if isinstance(context.job, PlanJob) else None
        reader = self._syntax_now().reader(context.settings, job)
        if isinstance(reader, ProgramReader):
            reader.expects_slips = replies.is_small(self.llm)
        try:
            if self._cache is None or (job and not job.is_first):
                return await self._write(mode, context, reader, input_str)
            return await self._recall_or_write(mode, context, reader, input_str, self._cache)
        except Exception as error:
            context.record_error(error, self.llm)
            raise

    async def _recall_or_write(
        self,
        mode: Mode,
        context: JobContext,
        reader: PlanReader,
        task: str,
        cache: BaseStore[str, Any],
    ) -> Plan:
        variables = self._variables(context, task)
        chain = self._own_chain
        asked = [self.prompt.invoke(variables).to_string(), variables["tools"], repr(chain)]
        history = [[m.type, m.content, getattr(m, "tool_calls", ())] for m in variables["history"]]
        key = cache_key(self.llm, [*asked, history])
        plan = await recall(mode, cache, key) or await self._write(mode, context, reader, task)
        if plan.fallback is None and (plan.steps or plan.answer):
            context.plans_written.append((plan, (entry := (key, plan_json(plan, ids=True)))))
            if context.job is None:  # in a run, it is kept once it has worked
                await keep(mode, cache, *entry)
        return plan

    async def _write(
        self, mode: Mode, context: JobContext, reader: PlanReader, input_str: str
    ) -> Plan:
        asked, said = input_str, []
        is_replan = isinstance(context.job, PlanJob) and not context.job.is_first
        for is_second_try in (is_replan, True):
            reply = await self._ask(mode, context, reader, asked, is_second_try)
            end = None if isinstance(reply, Plan) else early_end(reply)
            if end is EarlyEnd.FILTERED:  # the default plan would only ask the same again
                raise PlanError(end.value)
            try:
                return self._read(context, reader, reply)
            except CutOffError as error:
                problem = (end or EarlyEnd.CUT_OFF).value
                advice = "It was cut off, so make it shorter." if end else str(error)
            except PlanError as error:
                problem = advice = str(error)
            text = plan_json(reply, ids=True) if isinstance(reply, Plan) else reply.text
            said.append(split_leading_thinking(text)[0].strip())
            will_be_warmer = self._is_guided(reader) and not is_second_try
            if not will_be_warmer or slips.is_worth_mending(text):
                may_decline = not replies.is_small(self.llm)
                asked = prompts.repair_request(input_str, text, advice, may_decline)
        why = safe_message(problem)
        logger.warning("The planner wrote no usable plan: %r", why)
        if any(said) and not is_replan:
            quotes = (excerpt(text, _QUOTED_CHARS) for text in dict.fromkeys(said) if text)
            why += "\nThe planner said: " + safe_message("\nThen: ".join(quotes))
        task = context.settings.task or input_str
        return Plan(steps=[Step(id=reader.first_id, description=escape(task))], fallback=why)

    async def _ask(
        self, mode: Mode, context: JobContext, reader: PlanReader, asked: str, is_second_try: bool
    ) -> AIMessage | Plan:
        check_budget(context)
        variables = self._variables(context, asked)
        if is_guided := self._is_guided(reader):
            # The tools come last, so that the model's prompt cache serves all before them.
            tools = encodable(small_models.describe_run(context.settings))
            examples = [*small_models.EXAMPLES, small_models.introduction(tools)]
            variables["instructions"] = _joined(small_models.INSTRUCTIONS, self._system_prompt)
            variables |= {"tools": "", "examples": _turns(examples)}
        if self._own_chain is not None:
            return await _invoke(mode, context, self._own_chain, variables)
        given = await mode.method(self.prompt, "invoke", variables)
        given = sendable(given.messages) if isinstance(given, ChatPromptValue) else given

        async def ask(model: Any) -> AIMessage | Plan:
            if is_guided and replies.is_small(model):
                model = small_models.held_to_programs(model, is_second_try=is_second_try)
            streams, context.streams = context.streams, False  # only a first reply starts steps
            if streams and replies.may_stream(model):
                feed = reader.drafts(context.post)
                if reply := await replies.stream_reply(mode, context, model, given, feed):
                    return reply
            return await _invoke(mode, context, model, given)

        return await context.safeguards.with_fallbacks(self.llm, ask)

    def _read(self, context: JobContext, reader: PlanReader, reply: AIMessage | Plan) -> Plan:
        if isinstance(reply, Plan):
            return reader.accept(reply)
        text = str(reply.text)
        # A list or a program gives no sign of being cut off.
        if isinstance(reader, ProgramReader) or not is_json_plan(text):
            model = self.llm if self._own_chain is None else getattr(self._own_chain, "last", None)
            replies.raise_if_latest_broke_off(context, reply, model)
            if (end := early_end(reply)) in (EarlyEnd.CUT_OFF, EarlyEnd.OUT_OF_CONTEXT):
                raise CutOffError(end.value)
            if end is not None:
                raise PlanError(end.value)
        return reader.read(text)

    @property
    def _needs_worked_examples(self) -> bool:
        is_stock = self._own_prompt is None and self._own_chain is None and not self._examples
        return is_stock and replies.is_small(self.llm)

    def _is_guided(self, reader: PlanReader) -> bool:
        return self._needs_worked_examples and isinstance(reader, ProgramReader)

    def _syntax(self, can_run_code: bool) -> PlanSyntax:
        """A small model loses its way in numbered steps, but has read a great deal of Python."""
        if self._fixed_syntax is not None:
            return self._fixed_syntax
        return PYTHON if can_run_code and self._needs_worked_examples else JSON

    def _syntax_now(self) -> PlanSyntax:
        settings = _settings_now()
        return self._syntax(settings.can_scope_tools and settings.tools is not None)

    def _variables(self, context: JobContext, input_str: str) -> dict[str, Any]:
        tools = self._syntax_now().describe_run(context.settings)
        history = history_of(context.settings)
        return {"input": encodable(input_str), "tools": encodable(tools), "history": history}

    def _example(self, example: tuple[str, Plan | str]) -> tuple[str, str]:
        syntax = self._fixed_syntax or JSON
        match example:
            case (str(task), Plan() as plan):
                return task, syntax.write_example(repeatable(plan))
            case (str(task), str(program)) if syntax is PYTHON:
                return task, program
        raise ConfigurationError(f"Each example must be a (task, Plan) pair, not {example!r}.")


class ProgramPlanner(Planner):
    """A `Planner` whose model writes the whole plan as Python, which is then cut into steps.

    It takes the same arguments. In `examples`, a program's text may stand for a `Plan`.
    """

    _fixed_syntax = PYTHON


def stock_planner(
    llm: Model | None, plan_format: PlanFormat | None = None, **options: Any
) -> Planner:
    """The planner for a format. With none given, a small local model writes Python."""
    if plan_format not in (None, *get_args(PlanFormat)):
        raise ConfigurationError(f'plan_format must be "json" or "python", not {plan_format!r}.')
    llm = resolve_model(llm)
    if plan_format == "python" or (plan_format is None and replies.is_small(llm)):
        return ProgramPlanner(llm, **options)
    planner = Planner(llm, **options)
    planner._fixed_syntax = JSON if plan_format else None
    return planner


def writes_programs(planner: Any, can_run_code: bool) -> bool:
    return isinstance(planner, Planner) and planner._syntax(can_run_code) is PYTHON


async def _invoke(mode: Mode, context: JobContext, chain: Any, given: Any) -> AIMessage | Plan:
    output = await replies.invoke(mode, chain, given)
    return output if isinstance(output, Plan) else replies.as_reply(context, output)


def _settings_now() -> RunSettings:
    return (current_job(PlanJob) or JobContext()).settings


class _StockPrompt(ChatPromptTemplate):
    """Its messages can be sent as they are, since a subclass may call `chain` itself."""

    def format_messages(self, **kwargs: Any) -> list[BaseMessage]:
        return sendable(super().format_messages(**kwargs))

    async def aformat_messages(self, **kwargs: Any) -> list[BaseMessage]:
        return self.format_messages(**kwargs)


_PROMPT = _StockPrompt.from_messages(
    [
        ("system", "{instructions}\n{tools}"),
        MessagesPlaceholder("examples", optional=True),
        MessagesPlaceholder("history", optional=True),
        ("human", "{input}"),
    ]
)


def _joined(ours: str, theirs: str | None) -> str:
    return f"{ours}\n\n{theirs}\n" if theirs else ours


def _turns(examples: Sequence[tuple[str, str]]) -> list[BaseMessage]:
    return [turn for task, reply in examples for turn in (HumanMessage(task), AIMessage(reply))]
