"""`Planner`: turns a task into a plan, written as JSON or as a program."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, Literal, TypeVar, get_args

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.stores import BaseStore

from plan_and_execute._engine.jobs import Job, PlanJob
from plan_and_execute._gate.model_calls import ask_model, messages_in, model_in, ready, wrapping
from plan_and_execute._gate.own_models import ModelAttribute, asked_once
from plan_and_execute._models import replies
from plan_and_execute._models.cache_marks import blocks_of
from plan_and_execute._models.replies import EarlyEnd, early_end
from plan_and_execute._models.resolve import Model, resolve_model
from plan_and_execute._models.sending import encodable, history_of, joined_prompts, sendable
from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.files.text_files import CutOffError
from plan_and_execute._plan.plan import Plan, plan_json, repeatable
from plan_and_execute._plan.python.scope import tools_named_by
from plan_and_execute._plan.references import escape
from plan_and_execute._plan.replies.reasoning import split_leading_thinking
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.spellings import naming_ours
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute._planner import prompts, slips, small_models
from plan_and_execute._planner.cache import as_data, cache_key, keep, recall
from plan_and_execute._planner.offer import note_offer, offered_settings, tools_to_offer
from plan_and_execute._planner.plan_reply import is_json_plan, program_in
from plan_and_execute._planner.programs import ProgramReader
from plan_and_execute._planner.reading import PlanReader
from plan_and_execute._planner.routines import NONE_FITS, SAYS_NONE_FITS, on_offer
from plan_and_execute._planner.work import JSON, PYTHON, PlanSyntax, PlanWork
from plan_and_execute._routines.shelf import Source
from plan_and_execute._routines.storage import RoutinesOption, storage_at
from plan_and_execute._runtime.callbacks import check_budget
from plan_and_execute._runtime.context import JobContext, current_job, our_code, screened
from plan_and_execute._runtime.current_run import sub_plan_settings
from plan_and_execute._runtime.failures import safe_message
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._runtime.overrides import call_default_or_override, default_hook
from plan_and_execute._runtime.retrying import retrying

PlanFormat = Literal["json", "python"]
_QUOTED_CHARS = 900
_TRIES, _LOOKUPS = 2, 3
M = TypeVar("M", bound=BaseMessage)
logger = logging.getLogger("plan_and_execute")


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
    llm: Any = ModelAttribute()
    system_prompt: str | SystemMessage | None = None
    examples: Sequence[tuple[str, Plan | str]] = ()
    _cache: BaseStore[str, Any] | None = None
    _routines: Source | None = None
    _own_prompt: BasePromptTemplate[Any] | None = None
    _own_chain: Runnable[Any, Any] | None = None
    _fixed_syntax: PlanSyntax | None = None

    @naming_ours
    def __init__(
        self,
        llm: Model | None = None,
        *,
        system_prompt: str | SystemMessage | None = None,
        examples: Sequence[tuple[str, Plan | str]] | None = None,
        cache: BaseStore[str, Any] | None = None,
    ) -> None:
        if cache is not None and not hasattr(cache, "mget"):
            raise ConfigurationError(
                f"cache must be a LangChain store, like InMemoryStore(), not {type(cache)}."
            )
        self.llm = resolve_model(llm)
        self.system_prompt, self._cache = system_prompt or self.system_prompt, cache
        self.examples = list(self.examples if examples is None else examples)
        self._example_turns()  # so that a bad one is refused at once

    @property
    def prompt(self) -> BasePromptTemplate[Any]:
        """Needs only `input`. One of your own may also use `tools` (text) and `history`."""
        if self._own_prompt is not None:
            return self._own_prompt
        # As defaults, these also serve a subclass that calls `self.chain` with `input` alone.
        return _PROMPT.partial(
            instructions=lambda: _joined(self._syntax_now().instructions, self.system_prompt).text,
            examples=self._example_turns(),
            tools=self._describe_run,
            history=lambda: history_of(_context_now().settings),
        )

    @prompt.setter
    def prompt(self, prompt: BasePromptTemplate[Any]) -> None:
        self._own_prompt = prompt

    @property
    def chain(self) -> Runnable[Any, Any]:
        """`prompt | llm`, unless it is replaced. It may give a message, text or a `Plan`."""
        context = current_job(PlanJob)
        if self._own_chain is not None or context is None or not wrapping(context):
            return self.prompt | self.llm if self._own_chain is None else self._own_chain

        async def ask(variables: dict[str, Any], mode: Mode = Mode.ASYNC) -> AIMessage | Plan:
            work = PlanWork(context, None, self._syntax_now(), variables=variables)
            with our_code():
                return await self._ask(mode, work, self._conversation(work, variables["input"]))

        return RunnableLambda(lambda variables: run_blocking(ask(variables, Mode.BLOCKING)), ask)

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

    @default_hook
    def review(self, input_str: str, result: RunResult) -> str | None:
        """Sees a result before the run completes. `None` accepts it, and words ask for a replan."""
        return run_blocking(
            call_default_or_override(Mode.BLOCKING, self, "review", _accept, input_str, result)
        )

    @default_hook
    async def areview(self, input_str: str, result: RunResult) -> str | None:
        """The async twin of `review`. A subclass needs only one of the two."""
        return await call_default_or_override(
            Mode.ASYNC, self, "review", _accept, input_str, result
        )

    async def _plan(self, mode: Mode, input_str: str) -> Plan:
        outer = current_job(Job)
        if outer is not None and not isinstance(outer.job, PlanJob):
            return await self._plan_within(mode, outer, input_str)
        context = outer or JobContext()
        job = context.job if isinstance(context.job, PlanJob) else None
        work = PlanWork(context, job, self._syntax_now())
        work.cache = None if work.is_replan else self._cache
        steps = [*job.completed, *job.failed] if job else []
        work.wanted = {n for s in steps for n in tools_named_by(s, context.settings.tools or ())}
        if self._routines is not None:
            is_small, context.streams = replies.is_small(self.llm), False
            work.routines = await on_offer(mode, self._routines, context.settings, is_small)
            work.wanted |= work.routines.tools
        try:
            plan = await self._call_routines(mode, work, input_str)
            plan = plan or await self._write(mode, work, input_str)
        except Exception as error:
            context.record_error(error, self.llm)
            raise
        if (
            work.cache is not None
            and work.key
            and plan.fallback is None
            and (plan.steps or plan.answer)
        ):
            context.plans_written.append((plan, (entry := (work.key, plan_json(plan, ids=True)))))
            if job is None:  # in a run, it is kept once it has worked
                await keep(mode, work.cache, *entry)
        return plan

    async def _plan_within(self, mode: Mode, outer: JobContext, input_str: str) -> Plan:
        """A plan for another job's own code. A step gets the same again when it is replayed."""

        async def write() -> AIMessage:
            with (context := _context_now(input_str)).entered():
                try:
                    plan = await self._plan(mode, screened(input_str))
                finally:
                    outer.limit_failure = outer.limit_failure or context.limit_failure
            return AIMessage(plan.model_dump_json())

        ask = partial(retrying, mode, outer, self.llm, write)
        return Plan.model_validate_json((await asked_once(outer, ["plan", input_str], ask)).text)

    async def _call_routines(self, mode: Mode, work: PlanWork, input_str: str) -> Plan | None:
        """A plan from a short request that shows no tools, if one is worth a try and gives one."""
        routines, settings = work.routines, work.context.settings
        if routines is None or work.is_replan or not self._is_stock or not routines.may_suffice:
            return None
        routines.are_alone = True
        reply = await self._ask(mode, work, self._conversation(work, input_str))
        routines.are_alone = False
        if isinstance(reply, Plan) or early_end(reply):
            return None
        if SAYS_NONE_FITS.match(replies.visible_text(reply)):
            return None
        with suppress(PlanError):
            plan = self._read(work.context, self._reader(work), reply)
            own = Step(id=0, code=program_in(reply.text))
            if plan.routines and own.code and not tools_named_by(own, settings.tools or ()):
                return plan
        return None

    async def _write(self, mode: Mode, work: PlanWork, input_str: str) -> Plan:
        *earlier, first = self._conversation(work, input_str)
        asked, said, lookups = first, list[str](), 0
        may_decline = not replies.is_small(self.llm)
        while len(said) < _TRIES:
            work.is_second_try = work.is_replan or bool(said)
            reply = await self._ask(mode, work, [*earlier, asked])
            end = None if isinstance(reply, Plan) else early_end(reply)
            if end is EarlyEnd.FILTERED:  # the default plan would only ask the same again
                raise PlanError(end.value)
            text = plan_json(reply, ids=True) if isinstance(reply, Plan) else reply.text
            words, tools = split_leading_thinking(text)[0].strip(), work.catalogue()
            problem = advice = prompts.LOOKED_UP
            try:
                if (unseen := tools.asked_for(words)) is None:
                    plan = self._read(work.context, self._reader(work), reply)
                    if work.is_recalled or not (unseen := tools.unseen_in(plan.steps)):
                        return plan
                    problem = advice = prompts.NOT_SEEN
            except CutOffError as error:
                problem, unseen = (end or EarlyEnd.CUT_OFF).value, set()
                advice = "It was cut off, so make it shorter." if end else str(error)
            except PlanError as error:
                problem = advice = str(error)
                unseen = tools.unseen_in_text(words)
            work.wanted |= unseen
            if unseen and lookups < _LOOKUPS:  # it could not have known better
                lookups += 1
            else:
                said.append(words)
            will_be_warmer = self._is_guided(work) and not work.is_second_try and not unseen
            if not will_be_warmer or slips.is_worth_mending(text):
                asked = prompts.repair_request(first, text, advice, may_decline)
        why = safe_message(problem)
        logger.warning("The planner wrote no usable plan: %r", why)
        if any(said) and not work.is_replan:
            quotes = (excerpt(text, _QUOTED_CHARS) for text in dict.fromkeys(said) if text)
            why += "\nThe planner said: " + safe_message("\nThen: ".join(quotes))
        task = escape(work.context.settings.task or input_str)
        return Plan(steps=[Step(id=self._reader(work).first_id, description=task)], fallback=why)

    def _conversation(self, work: PlanWork, input_str: str) -> list[str]:
        """The turns from the task on. They are one, unless a replan can add to the first plan's."""
        if not self._is_stock or self._is_guided(work):
            return [input_str]
        safeguards, job, turns = work.context.safeguards, work.job, [input_str]
        is_told_in_turns = not (safeguards.selects_tools or replies.is_small(self.llm))
        if job and job.conversation and is_told_in_turns and input_str == screened(job.brief):
            turns = [*map(screened, job.conversation)]
        return [f"{work.notes}\n\n{turns[0]}", *turns[1:]]

    async def _ask(self, mode: Mode, work: PlanWork, turns: list[str]) -> AIMessage | Plan:
        """Middleware sees the tools in the request's `tools`. `_send` then writes them out."""
        context = work.context
        check_budget(context)
        if not self._is_stock:  # the notes end up in its `{tools}`, but may need masking
            opening: list[BaseMessage] = [HumanMessage(work.notes)]
        elif self._is_guided(work):
            system = joined_prompts(self.system_prompt)
            opening = [system, *_turns([small_models.introduction(work.notes)])]
        else:
            opening = [_joined(work.instructions, self.system_prompt)]
            opening += [] if work.shows_only_routines else self._example_turns()
        said = (kind(text) for kind, text in zip(cycle([HumanMessage, AIMessage]), turns))
        messages = [*opening, *history_of(context.settings), *said]
        work.asked, work.given, work.is_recalled, work.shown = turns, None, False, None
        send = partial(self._send, work)
        reply = await ask_model(mode, context, self.llm, messages, send, tools_to_offer(context))
        is_as_given = work.given is not None and reply.text == plan_json(work.given, ids=True)
        return work.given if work.given is not None and is_as_given else reply

    async def _send(self, work: PlanWork, mode: Mode, request: ModelRequest[Any]) -> AIMessage:
        context, model = work.context, model_in(request)
        note_offer(context, request)
        work.shown = None
        if work.routines is not None:
            request = work.routines.without_hidden(request, context.offered)
            if work.shows_only_routines and not work.routines.shown:
                return AIMessage(NONE_FITS)
        given = await self._prompt_for(mode, work, request)
        work.given = None
        if work.cache is not None and work.key is None:
            # Masking may make two tasks look alike, so the key has both forms.
            earlier = [work.notes, repr(self._own_chain), as_data(history_of(context.settings))]
            work.key = cache_key(self.llm, [work.asked, *earlier, as_data(given)])
            work.given = await recall(mode, work.cache, work.key)
        work.is_recalled = work.given is not None
        if self._is_guided(work) and replies.is_small(model):
            model = small_models.held_to_programs(model, is_second_try=work.is_second_try)
        streams, context.streams = context.streams, False  # only a first reply starts steps
        if work.given is None and self._own_chain is None and streams and replies.may_stream(model):
            feed = self._reader(work).drafts(work.poster())
            if reply := await replies.stream_reply(mode, context, model, given, feed):
                return reply
        if work.given is None:
            output = await replies.invoke(mode, self._own_chain or model, given)
            if not isinstance(output, Plan):
                return replies.as_reply(context, output)
            work.given = output
        return AIMessage(plan_json(work.given, ids=True))

    async def _prompt_for(self, mode: Mode, work: PlanWork, request: ModelRequest[Any]) -> Any:
        """What the model is sent, or a chain of the user's own, now that the tools are known."""
        tools = work.catalogue()
        if not self._is_stock:
            *earlier, last = request.messages
            told = _lines(tools.text, *(m.text for m in earlier[:1]))
            variables = work.variables | encodable({"input": last.text, "tools": told})
            variables["history"] = [*filter(None, [request.system_message]), *earlier[1:]]
            if self._own_chain is not None:
                return variables
            given = await mode.method(self.prompt, "invoke", variables)
            return sendable(given.messages) if isinstance(given, ChatPromptValue) else given
        if self._is_guided(work):
            # All that varies comes last, so that the model's prompt cache serves all before it.
            theirs, (first, *later) = request.system_message, request.messages
            listed = tools.text if tools.is_partial else small_models.describe_tools(tools.settings)
            introduction = HumanMessage(_lines(listed, first.text, theirs.text if theirs else None))
            ours = SystemMessage(f"{small_models.INSTRUCTIONS}\n")
            return sendable([ours, *_turns(small_models.EXAMPLES), introduction, *later])
        system, *rest = messages_in(request, work.instructions)
        if work.shows_only_routines:
            return sendable(ready(request, [system, *rest]))
        system, *rest = ready(request, [_with_text(system, f"\n{tools.fixed}"), *rest])
        if tools.for_task:
            system = _with_text(system, f"\n{tools.for_task}")
        if tools.for_request:
            rest[-1] = _with_text(rest[-1], f"\n\n{tools.for_request}")
        return sendable([system, *rest])

    def _reader(self, work: PlanWork) -> PlanReader:
        reader = work.syntax.reader(offered_settings(work.context), work.job)
        if isinstance(reader, ProgramReader):
            reader.expects_slips = replies.is_small(self.llm)
            reader.routines = work.routines.shown if work.routines else None
        return reader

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
    def _is_stock(self) -> bool:
        has_prompt = self._own_prompt is not None or type(self).prompt is not Planner.prompt
        return not has_prompt and self._own_chain is None

    @property
    def _needs_worked_examples(self) -> bool:
        return self._is_stock and not self.examples and replies.is_small(self.llm)

    def _is_guided(self, work: PlanWork) -> bool:
        return self._needs_worked_examples and work.syntax is PYTHON

    def _syntax(self, can_run_code: bool) -> PlanSyntax:
        """A small model loses its way in numbered steps, but has read a great deal of Python."""
        if self._fixed_syntax is not None:
            return self._fixed_syntax
        return PYTHON if can_run_code and self._needs_worked_examples else JSON

    def _syntax_now(self) -> PlanSyntax:
        settings = _context_now().settings
        return self._syntax(settings.can_scope_tools and settings.tools is not None)

    def _describe_run(self) -> str:
        work = PlanWork(_context_now(), None, self._syntax_now())
        return _lines(work.catalogue().text, work.notes)

    def _example_turns(self) -> list[BaseMessage]:
        return _turns([self._example(example) for example in self.examples or ()])

    def _example(self, example: tuple[str, Plan | str]) -> tuple[str, str]:
        syntax = self._fixed_syntax or JSON
        match example:
            case (str(task), Plan() as plan):
                return task, syntax.write_example(repeatable(plan))
            case (str(task), str(text)) if syntax is PYTHON or is_json_plan(text):
                return task, text
        raise ConfigurationError(f"Each example must be a (task, Plan) pair, not {example!r}.")


class ProgramPlanner(Planner):
    """A `Planner` whose model writes the whole plan as Python, which is then cut into steps.

    It takes the same arguments. In `examples`, a program's text may stand for a `Plan`.

    Args:
        routines: Where functions that worked are kept, for later tasks to call: a folder, a
            LangChain store that takes bytes, or a function from the run's `context` to either.
    """

    _fixed_syntax = PYTHON

    @naming_ours
    def __init__(
        self,
        llm: Model | None = None,
        *,
        system_prompt: str | SystemMessage | None = None,
        examples: Sequence[tuple[str, Plan | str]] | None = None,
        cache: BaseStore[str, Any] | None = None,
        routines: RoutinesOption | None = None,
    ) -> None:
        if routines is not None and cache is not None:
            raise ConfigurationError(
                "Pass routines or cache, not both: a cached plan would outlive a routine's edit."
            )
        super().__init__(llm, system_prompt=system_prompt, examples=examples, cache=cache)
        if routines is not None:
            self._routines = routines if callable(routines) else storage_at(routines)


def stock_planner(
    llm: Model | None,
    plan_format: PlanFormat | None = None,
    routines: RoutinesOption | None = None,
    **options: Any,
) -> Planner:
    """The planner for a format. With none given, a small local model writes Python."""
    if plan_format not in (None, *get_args(PlanFormat)):
        raise ConfigurationError(f'plan_format must be "json" or "python", not {plan_format!r}.')
    if plan_format == "json" and routines is not None:
        raise ConfigurationError('Routines are Python, so leave out plan_format="json".')
    llm = resolve_model(llm)
    is_implied = plan_format is None and (routines is not None or replies.is_small(llm))
    if plan_format == "python" or is_implied:
        return ProgramPlanner(llm, routines=routines, **options)
    planner = Planner(llm, **options)
    planner._fixed_syntax = JSON if plan_format else None
    return planner


def writes_programs(planner: Any, can_run_code: bool) -> bool:
    return isinstance(planner, Planner) and planner._syntax(can_run_code) is PYTHON


def routines_of(planner: Any) -> Source | None:
    return planner._routines if isinstance(planner, Planner) else None


async def _accept(mode: Mode, input_str: str, result: RunResult) -> str | None:
    return None


def _context_now(task: str = "") -> JobContext:
    """The planner's job. Within a job of another kind, it is one that plans for a sub-plan."""
    outer = current_job(Job)
    if outer is None or isinstance(outer.job, PlanJob):
        return outer or JobContext()
    context = JobContext(outer.run, PlanJob(brief=task))
    context.settings = replace(sub_plan_settings(outer), task=task)
    context.safeguards, context.models, context.stop = outer.safeguards, outer.models, outer.stop
    context.state = outer.state
    return context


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


def _joined(ours: str, theirs: str | SystemMessage | None) -> SystemMessage:
    return _with_text(joined_prompts(ours, theirs), "\n") if theirs else SystemMessage(ours)


def _lines(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))


def _with_text(message: M, text: str) -> M:
    """The message with more at its end. Claude refuses a block of only white space."""
    if isinstance(message.content, str):
        return message.model_copy(update={"content": message.content + text})
    blocks = blocks_of(text) if text.strip() else []
    return message.model_copy(update={"content": [*message.content, *blocks]})


def _turns(examples: Sequence[tuple[str, str]]) -> list[BaseMessage]:
    return [turn for task, reply in examples for turn in (HumanMessage(task), AIMessage(reply))]
