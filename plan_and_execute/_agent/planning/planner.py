"""`Planner`: turns a task into a plan."""

import logging
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import Runnable
from langchain_core.stores import BaseStore

from plan_and_execute._agent.llm import Model, replies
from plan_and_execute._agent.llm.resolve import resolve_model
from plan_and_execute._agent.planning import prompts
from plan_and_execute._agent.planning.cache import cache_key, keep, recall
from plan_and_execute._agent.planning.reading import PlanReader
from plan_and_execute._core.errors import ConfigurationError, PlanError
from plan_and_execute._core.plan import Plan, plan_json
from plan_and_execute._core.references import escape
from plan_and_execute._core.replies.plan import CutOffError, read_json
from plan_and_execute._core.step import Step
from plan_and_execute._engine.jobs import PlanJob
from plan_and_execute._runtime.callbacks import check_budget
from plan_and_execute._runtime.context import JobContext, current_job
from plan_and_execute._runtime.failures import safe_message
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._runtime.overrides import call_default_or_override, default_hook

logger = logging.getLogger("plan_and_execute")


class Planner:
    """Asks a model for a plan, as JSON in ordinary text.

    A reply that is no usable plan goes back to the model once, with the errors. After that comes
    the default plan: the whole task as one step, with `fallback` saying why.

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

    def __init__(
        self,
        llm: Model | None = None,
        *,
        system_prompt: str | None = None,
        examples: Sequence[tuple[str, Plan]] | None = None,
        cache: BaseStore[str, Any] | None = None,
    ) -> None:
        if cache is not None and not hasattr(cache, "mget"):
            raise ConfigurationError(
                f"cache must be a LangChain store, like InMemoryStore(), not {type(cache)}."
            )
        self.llm = resolve_model(llm)
        self._system_prompt, self._cache = system_prompt, cache
        self._examples = [_example(example) for example in examples or ()]

    @property
    def prompt(self) -> BasePromptTemplate[Any]:
        """Needs only `input`. One of your own may also use `tools` (text) and `history`."""
        if self._own_prompt is not None:
            return self._own_prompt
        return _PROMPT.partial(
            instructions=_joined(prompts.INSTRUCTIONS, self._system_prompt),
            examples=_turns(self._examples),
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
        reader = PlanReader(context.settings, job)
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
        variables = _variables(context, task)
        chain = self._own_chain
        asked = [self.prompt.invoke(variables).to_string(), variables["tools"], repr(chain)]
        key = cache_key(self.llm, [*asked, [message.text for message in variables["history"]]])
        plan = await recall(mode, cache, key) or await self._write(mode, context, reader, task)
        if plan.fallback is None and (plan.steps or plan.answer):
            context.cache_entry = (key, plan_json(plan, ids=True))
            if context.job is None:  # in a run, it is kept once it has worked
                await keep(mode, cache, *context.cache_entry)
        return plan

    async def _write(
        self, mode: Mode, context: JobContext, reader: PlanReader, input_str: str
    ) -> Plan:
        asked = input_str
        for _ in range(2):
            reply = await self._ask(mode, context, reader, asked)
            try:
                return self._read(context, reader, reply)
            except CutOffError:
                problem, advice = replies.CUT_OFF, "It was cut off, so make it shorter."
            except PlanError as error:
                problem = advice = str(error)
            text = plan_json(reply, ids=True) if isinstance(reply, Plan) else reply.text
            asked = prompts.repair_request(input_str, text, advice)
        why = safe_message(problem)
        logger.warning("The planner wrote no usable plan: %r", why)
        task = context.settings.task or input_str
        return Plan(steps=[Step(id=reader.first_id, description=escape(task))], fallback=why)

    async def _ask(
        self, mode: Mode, context: JobContext, reader: PlanReader, asked: str
    ) -> AIMessage | Plan:
        check_budget(context)
        variables, model = _variables(context, asked), self.llm
        streams, context.streams = context.streams, False  # only a first reply starts steps
        if self._is_for_small_model(context):
            # Imported here, since most programs never need it and start-up has a budget.
            from plan_and_execute._agent.planning.small_models import small_model_request

            small = small_model_request(
                context.settings.task, reader.tools, first_id=reader.first_id
            )
            variables["instructions"] = _joined(small.system, self._system_prompt)
            variables |= {"tools": "", "examples": _turns(small.examples)}
            model = model.bind(**small.options)
        elif streams and self._own_chain is None and replies.may_stream(model):
            chain = self.prompt | replies.with_streamed_usage(model)
            feed = reader.drafts(context.post)
            if reply := await replies.stream_reply(mode, context, chain, variables, feed):
                return reply
        output = await replies.invoke(mode, self._own_chain or self.prompt | model, variables)
        return output if isinstance(output, Plan) else replies.as_message(output)

    def _read(self, context: JobContext, reader: PlanReader, reply: AIMessage | Plan) -> Plan:
        if isinstance(reply, Plan):
            return reader.accept(reply)
        text = str(reply.text)
        if not _is_whole_json(text):  # a list gives no sign of being cut off
            replies.raise_if_broken_off(context, reply)
            if replies.why_unfinished(reply):
                raise CutOffError(replies.CUT_OFF)
        if self._is_for_small_model(context):
            from plan_and_execute._agent.planning.small_models import tidy

            text = tidy(text, context.settings.task, reader.tools, first_id=reader.first_id)
        return reader.read(text)

    def _is_for_small_model(self, context: JobContext) -> bool:
        """Its grammar has room for the tools, but not for inputs or for examples in JSON."""
        is_stock = self._own_prompt is None and self._own_chain is None and not self._examples
        fits = context.settings.tools is not None and not context.settings.inputs
        return is_stock and fits and bool(replies.model_hints(self.llm).get("small"))


def _is_whole_json(text: str) -> bool:
    """Whether a reply has closed its plan, so that it is whole however it ended."""
    try:
        data = read_json(text)
    except PlanError:
        return False
    return isinstance(data, dict) and ("steps" in data or "answer" in data)


def _variables(context: JobContext, input_str: str) -> dict[str, Any]:
    tools, history = prompts.describe_run(context.settings), list(context.settings.history)
    return {"input": input_str, "tools": tools, "history": history}


def _of_this_run(name: str) -> Any:
    """A default that also serves a subclass which calls `self.chain` with `input` alone."""
    return lambda: _variables(current_job(PlanJob) or JobContext(), "")[name]


_PROMPT = ChatPromptTemplate.from_messages(
    [
        ("system", "{instructions}\n{tools}"),
        MessagesPlaceholder("examples", optional=True),
        MessagesPlaceholder("history", optional=True),
        ("human", "{input}"),
    ]
).partial(tools=_of_this_run("tools"), history=_of_this_run("history"))


def _joined(ours: str, theirs: str | None) -> str:
    return f"{ours}\n\n{theirs}\n" if theirs else ours


def _example(example: tuple[str, Plan]) -> tuple[str, str]:
    match example:
        case (str(task), Plan() as plan):
            return task, plan_json(plan)
    raise ConfigurationError(f"Each example must be a (task, Plan) pair, not {example!r}.")


def _turns(examples: Sequence[tuple[str, str]]) -> list[BaseMessage]:
    return [turn for task, reply in examples for turn in (HumanMessage(task), AIMessage(reply))]
