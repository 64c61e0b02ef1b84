"""The model calls of an override's own code: through the middleware, and once in each step."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseLanguageModel, BaseLLM
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.records import ModelReplied
from plan_and_execute._gate.model_calls import ask_model, messages_in, model_in
from plan_and_execute._models.replies import as_message
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.resolving import copy_data
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._runtime.client_errors import unwrapped
from plan_and_execute._runtime.context import JobContext, in_own_code, our_code
from plan_and_execute._runtime.modes import Mode, run_blocking

_ROUND_MIDDLEWARE = ("generate", "agenerate", "generate_prompt", "agenerate_prompt")


class ModelAttribute:
    """The `llm` of a planner, an executor or a summarizer.

    To an override that a run has called, it is a `RunModel`. To all other code it is the model.
    """

    def __get__(self, part: Any, kind: Any = None) -> Any:
        model = None if part is None else vars(part).get("llm")
        context = in_own_code()
        has_duty = context is not None and (context.step_job or context.safeguards.layers)
        return _in_run(model) if has_duty else model

    def __set__(self, part: Any, model: Any) -> None:
        vars(part)["llm"] = model.bound if isinstance(model, RunModel) else model


def _in_run(chain: Any) -> Any:
    """The chain with a `RunModel` for its model, wherever `with_structured_output` puts that."""
    match chain:
        case RunnableSequence():
            return chain.model_copy(update={"first": _in_run(chain.first)})
        case RunnableParallel():
            return RunnableParallel({name: _in_run(each) for name, each in chain.steps__.items()})
        case RunnableWithFallbacks():
            first, *others = map(_in_run, chain.runnables)
            return chain.model_copy(update={"runnable": first, "fallbacks": others})
    return RunModel(chain) if isinstance(unwrapped(chain), BaseLanguageModel) else chain


class RunModel(Runnable[Any, Any]):
    """Stands for a model, and has its attributes. A reply arrives whole, even from `stream`."""

    def __init__(self, model: Any) -> None:
        vars(self)["bound"] = model

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.bound, name, value)

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "bound"), name)
        if name in ("bind_tools", "with_structured_output"):
            return lambda *args, **kwargs: _in_run(found(*args, **kwargs))
        context = in_own_code()
        if name in _ROUND_MIDDLEWARE and context is not None and context.safeguards.layers:
            raise ConfigurationError(
                f"self.llm.{name} would pass none of the run's middleware. Use invoke or batch."
            )
        return found

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_blocking(self._reply(Mode.BLOCKING, input, config, kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._reply(Mode.ASYNC, input, config, kwargs)

    async def _reply(self, mode: Mode, given: Any, config: Any, options: dict[str, Any]) -> Any:
        if (context := in_own_code()) is None:
            return await mode.method(self.bound, "invoke", given, config, **options)
        is_completion = isinstance(unwrapped(self.bound), BaseLLM)
        if isinstance(given, PromptValue):
            given = given.to_string() if is_completion else given.to_messages()
        messages = [HumanMessage(given)] if isinstance(given, str) else convert_to_messages(given)

        async def send(mode: Mode, request: ModelRequest[Any]) -> AIMessage:
            sent: Any = messages_in(request)
            sent = (
                sent[0].text if is_completion and isinstance(given, str) and not sent[1:] else sent
            )
            return as_message(
                await mode.method(model_in(request), "invoke", sent, config, **options)
            )

        async def ask() -> AIMessage:
            screened = [*map(context.safeguards.screen_message, messages)]
            with our_code():
                return await ask_model(mode, context, self.bound, screened, send)

        reply = await asked_once(context, [[each.type, each.content] for each in messages], ask)
        return str(reply.text) if is_completion else reply


async def asked_once(
    context: JobContext, about: Any, ask: Callable[[], Awaitable[AIMessage]]
) -> AIMessage:
    """The reply that this step got when it last came to this question, or else a new one.

    A question is known by what it is `about`, so no reply is ever given to another.
    """
    if context.step_job is None:
        return await ask()
    journal, question = context.journal, digest(about)
    with journal.lock:
        key = CallId.own_reply(context.place, context.own_code.next_name(question))
    if (kept := journal.transcript.results.get(key)) is not None:
        messages = kept.value
    else:
        try:
            messages = journal.kept_reply(question) or [await ask()]
        except Exception:
            context.own_code.give_up_name(question)  # or a replay would not find the next reply
            raise
        journal.write(ModelReplied(*journal.work, messages, 0, context.take_spend(), key, question))
    reply: AIMessage = copy_data(messages[0])
    return reply
