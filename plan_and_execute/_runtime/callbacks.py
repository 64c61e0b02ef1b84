"""LangChain's callbacks: a run as one trace, and a handler that sees every call of a job.

Our middleware covers the stock agent. This covers the rest: overrides, replaced agents, and
models inside tools.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import Generation, LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
)
from langgraph.errors import GraphBubbleUp

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.calls import Confirm, Reuse
from plan_and_execute._engine.jobs import Failure, TokenUsage, ToolResult
from plan_and_execute._engine.records import CallEnded, CallStarted
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.resolving import copy_data
from plan_and_execute._plan.values.fingerprints import fingerprint
from plan_and_execute._plan.values.redaction import secrets_in
from plan_and_execute._plan.values.text import call_text, excerpt, to_text
from plan_and_execute._runtime.client_errors import may_have_happened
from plan_and_execute._runtime.context import JobContext, in_own_code, jobs_around
from plan_and_execute._runtime.failures import to_failure
from plan_and_execute._runtime.interrupts import note_calls, note_interrupt
from plan_and_execute._runtime.langchain_internals import is_graph_node, outside_graph
from plan_and_execute._runtime.modes import AbandonedError, Mode

ROLE_KEY = "plan_and_execute_role"
"""In the metadata of a model call or a streamed token: the role that wrote it."""
_RUN_KEY = "plan_and_execute_run_id"
_CHARS_PER_TOKEN = 4


@dataclass(frozen=True, slots=True)
class Span:
    """A chain run. With no handler to tell there is no manager, and a span costs nothing."""

    _config: RunnableConfig
    _manager: Any = None

    @classmethod
    async def root(
        cls,
        mode: Mode,
        config: RunnableConfig | None,
        name: str,
        settings: RunSettings,
        context: Any = None,
    ) -> "Span":
        config, inputs = ensure_config(config), {"input": settings.task}
        # A graph's server, or a run that this one is a tool of, may have a `run_id` of its own.
        own = settings.run_id
        config["metadata"] = {"run_id": own, **config["metadata"], _RUN_KEY: own}
        name, run_id = config.pop("run_name", "") or name, config.pop("run_id", None)
        config["configurable"] = outside_graph(config.get("configurable", {}), context)
        if mode is Mode.ASYNC:
            return await cls._start(
                mode, config, get_async_callback_manager_for_config(config), name, inputs, run_id
            )
        callbacks = get_callback_manager_for_config(config)
        return await cls._start(mode, config, callbacks, name, inputs, run_id)

    @classmethod
    async def _start(
        cls, mode: Mode, config: RunnableConfig, callbacks: Any, name: str, inputs: Any, run_id: Any
    ) -> "Span":
        if not callbacks.handlers:
            return cls(config)
        started = callbacks.on_chain_start(None, inputs, run_id=run_id, name=name)
        return cls(config, await _settled(mode, started))

    async def child(self, mode: Mode, name: str, inputs: dict[str, Any]) -> "Span":
        if self._manager is None:
            return self
        return await self._start(mode, self._config, self._manager.get_child(), name, inputs, None)

    @property
    def secrets(self) -> list[str]:
        """Those in the caller's `configurable`."""
        return secrets_in(self._config.get("configurable", {}))

    def tagged(self, tag: str) -> "Span":
        """The same span, with a tag on the calls made inside it."""
        return Span({**self._config, "tags": [*self._config.get("tags", ()), tag]}, self._manager)

    def config(self, context: JobContext) -> RunnableConfig:
        """The config for a job's calls inside this span, with our own handlers."""
        handlers: list[BaseCallbackHandler] = [JobCallbackHandler(context)]
        if context.run.raise_if_lost is not None:
            handlers.append(_StillOurs(context, context.run.raise_if_lost))
        if self._manager is None:
            return {**self._config, "callbacks": handlers}
        callbacks = self._manager.get_child()
        for handler in handlers:
            callbacks.add_handler(handler)
        return {**self._config, "callbacks": callbacks}

    async def end(self, mode: Mode, output: Any) -> None:
        if self._manager is not None:
            await _settled(mode, self._manager.on_chain_end(output))

    async def fail(self, mode: Mode, error: BaseException) -> None:
        if self._manager is not None:
            await _settled(mode, self._manager.on_chain_error(error))


async def _settled(mode: Mode, called: Any) -> Any:
    return await called if mode is Mode.ASYNC else called


def check_budget(context: JobContext) -> None:
    """Raise if one more model call would break a limit."""
    context.raise_if_over()
    limits, spent = context.limits, context.run.spend
    if limits.max_model_calls is not None and spent.calls >= limits.max_model_calls:
        raise context.fail_at_limit(
            Failure(f"Stopped at max_model_calls={limits.max_model_calls}.", "limit")
        )
    if limits.max_tokens is not None and spent.tokens >= limits.max_tokens:
        raise context.fail_at_limit(Failure(f"Stopped at max_tokens={limits.max_tokens}.", "limit"))
    if _is_step_itself(context) and context.models.own_calls >= limits.max_step_calls:
        raise context.fail_at_limit(out_of_calls(context))


def out_of_calls(context: JobContext) -> Failure:
    found = excerpt("; ".join(dict.fromkeys(context.exchange.found)), 1500) or "nothing"
    return Failure(f"Stopped at max_step_calls={context.limits.max_step_calls}. Found: {found}")


def _is_step_itself(context: JobContext) -> bool:
    """Whether a model call counts for `max_step_calls`. During a replay, it has been counted."""
    if context.call is not None or context.recorded_reply() is not None:
        return False
    return context.job is None or context.step_job is not None


class _StillOurs(BaseCallbackHandler):
    """Asks the store before a chat model or a tool starts, since another process may cancel.

    It is not inline, so LangChain keeps it off an event loop, and it hears nothing else.
    """

    raise_error = ignore_llm = ignore_chain = ignore_retriever = True

    def __init__(self, context: JobContext, raise_if_lost: Callable[[], None]) -> None:
        self._context, self._raise_if_lost = context, raise_if_lost

    @property
    def ignore_agent(self) -> bool:
        """It covers tools. The gate checks for its own, when it saves the start of the call."""
        call = self._context.call
        return call is not None and call.is_in_tool and call.tools_started == 1

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self._raise_if_lost()

    on_tool_start = on_chat_model_start


class JobCallbackHandler(BaseCallbackHandler):
    """Counts model calls against the limits, and notes what goes round our middleware."""

    raise_error = True
    run_inline = True

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._begun: dict[UUID, tuple[str, int]] = {}
        """Of each model call under way: the model's name, and the prompt's length."""
        self._streamed: dict[UUID, dict[Any, list[str]]] = {}
        self._graph_nodes: set[UUID] = set()
        self._own_tool_calls: dict[UUID, CallStarted] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._refuse_unmasked(message for batch in messages for message in batch)
        chars = sum(len(message.text) for batch in messages for message in batch)
        self._begin_call(run_id, _model_name(serialized, kwargs), chars)
        if self._context.call is None:
            self._context.models.provider = (kwargs.get("metadata") or {}).get("ls_provider")

    def on_llm_start(
        self, serialized: Any, prompts: list[str], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._refuse_unmasked(map(HumanMessage, prompts))
        self._begin_call(run_id, _model_name(serialized, kwargs), sum(map(len, prompts)))

    def _refuse_unmasked(self, messages: Iterable[BaseMessage]) -> None:
        """A model that an override holds itself cannot be sent anything else from here."""
        context, screen = self._context, self._context.safeguards.screen_message
        if in_own_code() is context and any(screen(m).content != m.content for m in messages):
            context.error_to_raise = ConfigurationError(
                "An override was about to send a model what PIIMiddleware would mask. Call it as "
                "self.llm, or as Planner(model).llm, so that the call passes the middleware."
            )
            raise context.error_to_raise

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **kwargs: Any) -> None:
        # LangChain completes streamed arguments that were cut off, so we keep them as they came.
        calls = self._streamed.setdefault(run_id, {})
        message = getattr(kwargs.get("chunk"), "message", None)
        for piece in getattr(message, "tool_call_chunks", ()):
            place = object() if piece["index"] is None else piece["index"]
            calls.setdefault(place, []).append(piece["args"] or "")

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        replies = (
            getattr(each, "message", None) for batch in response.generations for each in batch
        )
        if calls := [call for reply in replies for call in getattr(reply, "tool_calls", ())]:
            note_calls(self._context, copy_data(calls))
        self._end_call(_tokens(response, self._begun.get(run_id, ("", 0))[1]), run_id, None)
        if self._context.call is None and response.generations and response.generations[0]:
            self._context.models.ending = ending_of(response.generations[0][0])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end_call(TokenUsage(), run_id, error if isinstance(error, Exception) else None)

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if self._context.call is None and is_graph_node(kwargs.get("tags")):
            self._graph_nodes.add(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        note_interrupt(self._context, error)
        if run_id in self._graph_nodes and isinstance(error, Exception):
            self._context.swallowed_error = error

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any
    ) -> None:
        context, name = self._context, serialized.get("name", "")
        call = context.call
        if any(job.stop.done() for job in jobs_around()):
            raise AbandonedError
        if call is not None and call.is_in_tool:
            call.tools_started += 1
            return  # the gate has let it pass, and what a tool calls is the tool's own business
        context.raise_if_over()
        if context.step_job is None:
            return
        if context.is_looking and name not in context.settings.read_only:
            raise context.fail_at_limit(Failure(f"{name} is not called while looking ahead."))
        if context.guards(name):
            who = "The executor" if call is None else "Middleware"
            way = "super().execute_step() or self.agent" if call is None else "its handler"
            context.error_to_raise = ConfigurationError(
                f"{who} called {name!r} itself, so confirm and a step's tools cannot be "
                f"enforced. Call tools through {way}."
            )
            raise context.error_to_raise
        if call is None:
            args = copy_data(kwargs.get("inputs") or {"input": input_str})
            self._own_tool_calls[run_id] = _own_call(context, name, args, run_id)
            context.own_code.tools_used.append(name)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._own_tool_calls:
            value = output.content if isinstance(output, ToolMessage) else output
            result = ToolResult(value, to_text(value))
            self._context.exchange.found.append(excerpt(result.text, 500))
            self._record_own_call(run_id, result)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        note_interrupt(self._context, error)
        if run_id in self._own_tool_calls and not isinstance(error, GraphBubbleUp):
            is_unknown = may_have_happened(error) or not isinstance(error, Exception)
            self._record_own_call(run_id, ToolResult(failure=to_failure(error)), is_unknown)

    def _record_own_call(self, run_id: UUID, result: ToolResult, is_unknown: bool = False) -> None:
        """A call that went round the gate is listed once it has ended, and is never replayed."""
        context, journal = self._context, self._context.journal
        start = self._own_tool_calls.pop(run_id)
        status: Any = "failed" if result.failure else "completed"
        if not start.is_read and (is_unknown or not result.failure):
            context.own_code.has_made_effect, status = True, "unknown" if is_unknown else status
        with suppress(AbandonedError):
            journal.write(start)
            journal.write(CallEnded(*journal.work, start.key, status=status, result=result))

    def _begin_call(self, run_id: UUID, model: str, chars: int) -> None:
        context = self._context
        with context.run.lock:
            check_budget(context)
            self._add(TokenUsage(calls=1).spent_by(model))
            context.models.own_calls += _is_step_itself(context)
            context.models.running += 1
            context.models.provider = None
        self._begun[run_id] = model, chars

    def _end_call(self, tokens: TokenUsage, run_id: UUID, error: Exception | None) -> None:
        if (begun := self._begun.pop(run_id, None)) is None:
            return
        with self._context.run.lock:
            self._add(tokens.spent_by(begun[0]))
            self._context.models.running -= 1
        calls = self._streamed.pop(run_id, None)
        if self._context.call is None:
            self._context.swallowed_error = error
            self._context.models.streamed_args = (
                None if calls is None else [*map("".join, calls.values())]
            )

    def _add(self, spend: TokenUsage) -> None:
        self._context.models.unrecorded += spend
        self._context.run.spend += spend


def _is_news(record: logging.LogRecord) -> bool:
    """Our handlers stop a call by raising, which LangChain would log as a fault of theirs."""
    handler = next(iter(record.args or ()), None)
    return handler not in (_StillOurs.__name__, JobCallbackHandler.__name__)


logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_news)


def _own_call(context: JobContext, name: str, args: dict[str, Any], run_id: UUID) -> CallStarted:
    """A call that goes round the gate. It cannot be given an old result, so a repeat is refused.

    A tool step's call has been judged already, and so has a step that a person said to run again.
    """
    journal, spec, key = context.journal, context.settings.spec_of(name), run_id.hex[-12:]
    start = CallStarted(
        *journal.work, CallId.own(key), tool=name, args=args, is_read=spec.read_only
    )
    if spec.read_only or spec.idempotent or (context.step_job and context.step_job.step.tool):
        return start
    start = replace(start, fingerprint=(mark := fingerprint(args, spec)), asked=mark)
    verdict = journal.judge(start)
    is_repeat = isinstance(verdict, Reuse) or (isinstance(verdict, Confirm) and verdict.made_before)
    if is_repeat and not journal.transcript.decisions:
        raise context.fail_at_limit(
            Failure(
                f"An earlier plan has made {call_text(name, args)}, so it is not made again. Use "
                "that step's result. If the tool is safe to repeat, declare it read-only."
            )
        )
    return start


def ending_of(generation: Generation) -> dict[str, Any]:
    """What the provider said about a reply, of a chat model or a completion model."""
    details = getattr(getattr(generation, "message", None), "response_metadata", {})
    return {**(generation.generation_info or {}), **details}


def _model_name(serialized: Any, call: Mapping[str, Any]) -> str:
    """The name that the model was asked for by, or else its class's."""
    name = (call.get("metadata") or {}).get("ls_model_name") or (serialized or {}).get("name")
    return str(name or "model")


def _detail(details: Mapping[str, int | None] | None, name: str) -> int:
    """OpenAI's client puts a service tier before the name, as in `flex_cache_read`."""
    return sum(count or 0 for key, count in (details or {}).items() if key.endswith(name))


def _tokens(response: LLMResult, prompt_chars: int) -> TokenUsage:
    replies = [generation for batch in response.generations for generation in batch[:1]]
    message = getattr(replies[0], "message", None) if replies else None
    if usage := getattr(message, "usage_metadata", None):
        return TokenUsage(
            input_tokens=usage["input_tokens"],
            output_tokens=usage["output_tokens"],
            cached_tokens=_detail(usage.get("input_token_details"), "cache_read"),
            reasoning_tokens=_detail(usage.get("output_token_details"), "reasoning"),
        )
    usage = (response.llm_output or {}).get("token_usage")
    if isinstance(usage, Mapping) and usage.get("prompt_tokens"):
        return TokenUsage(0, usage["prompt_tokens"], usage.get("completion_tokens") or 0)
    chars = prompt_chars + sum(len(reply.text) for reply in replies)
    return TokenUsage(guessed_tokens=chars // _CHARS_PER_TOKEN)
