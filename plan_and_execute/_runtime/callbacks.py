"""A callback handler that sees every model and tool call of a job, whoever makes it.

Our middleware covers the stock agent. This covers the rest: overrides, replaced agents, and
models inside tools.
"""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from plan_and_execute._core.errors import ConfigurationError
from plan_and_execute._core.text import excerpt
from plan_and_execute._engine.jobs import Failure, Spend
from plan_and_execute._runtime.context import Scope

_CHARS_PER_TOKEN = 4


def check_budget(scope: Scope) -> None:
    """Raise if one more model call would break a limit."""
    scope.raise_if_over()
    limits, spent = scope.limits, scope.run.spend
    if limits.max_model_calls is not None and spent.calls >= limits.max_model_calls:
        raise scope.condemn(
            Failure(f"Stopped at max_model_calls={limits.max_model_calls}.", "limit")
        )
    if limits.max_tokens is not None and spent.tokens >= limits.max_tokens:
        raise scope.condemn(Failure(f"Stopped at max_tokens={limits.max_tokens}.", "limit"))
    if _is_step_itself(scope) and scope.transcript.calls >= limits.max_step_calls:
        raise scope.condemn(out_of_calls(scope))


def out_of_calls(scope: Scope) -> Failure:
    found = excerpt("; ".join(dict.fromkeys(scope.findings)), 1500) or "nothing"
    return Failure(f"Stopped at max_step_calls={scope.limits.max_step_calls}. Found: {found}")


def _is_step_itself(scope: Scope) -> bool:
    return scope.site is None and (scope.job is None or scope.step_job is not None)


class Watcher(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._prompt_chars: dict[UUID, int] = {}
        self._streamed: dict[UUID, dict[Any, list[str]]] = {}
        self._graph_nodes: set[UUID] = set()
        self._own_tool_calls: dict[UUID, str] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._begin_call(run_id, sum(len(message.text) for batch in messages for message in batch))

    def on_llm_start(
        self, serialized: Any, prompts: list[str], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._begin_call(run_id, sum(map(len, prompts)))

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **kwargs: Any) -> None:
        # LangChain completes streamed arguments that were cut off, so we keep them as they came.
        calls = self._streamed.setdefault(run_id, {})
        message = getattr(kwargs.get("chunk"), "message", None)
        for piece in getattr(message, "tool_call_chunks", ()):
            place = object() if piece["index"] is None else piece["index"]
            calls.setdefault(place, []).append(piece["args"] or "")

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._end_call(_tokens(response, self._prompt_chars.get(run_id, 0)), run_id, None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end_call(Spend(), run_id, error if isinstance(error, Exception) else None)

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        is_node = any(tag.startswith("graph:step:") for tag in kwargs.get("tags") or ())
        if is_node and self._scope.site is None:
            self._graph_nodes.add(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._graph_nodes and isinstance(error, Exception):
            self._scope.error = error

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any
    ) -> None:
        scope, name = self._scope, serialized.get("name", "")
        scope.raise_if_over()
        if scope.site is not None or scope.step_job is None:
            return
        if scope.guards(name):
            scope.fatal = ConfigurationError(
                f"The executor called {name!r} itself, so confirm and a step's tools cannot be "
                "enforced. Call tools through super().execute_step() or self.agent."
            )
            raise scope.fatal
        scope.tools_used[name] = None
        self._own_tool_calls[run_id] = name

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        name = self._own_tool_calls.pop(run_id, None)
        if name is not None:
            self._scope.findings.append(excerpt(str(getattr(output, "content", output)), 500))
            self._scope.made_untracked_effect |= name not in self._scope.settings.read_only

    def _begin_call(self, run_id: UUID, chars: int) -> None:
        scope = self._scope
        with scope.run.lock:
            check_budget(scope)
            self._add(Spend(calls=1))
            scope.transcript.calls += _is_step_itself(scope)
            scope.models_running += 1
        self._prompt_chars[run_id] = chars

    def _end_call(self, tokens: Spend, run_id: UUID, error: Exception | None) -> None:
        if self._prompt_chars.pop(run_id, None) is None:
            return
        with self._scope.run.lock:
            self._add(tokens)
            self._scope.models_running -= 1
        calls = self._streamed.pop(run_id, None)
        if self._scope.site is None:
            self._scope.error = error
            self._scope.streamed_args = None if calls is None else [*map("".join, calls.values())]

    def _add(self, spend: Spend) -> None:
        self._scope.spend += spend
        self._scope.run.spend += spend


def _tokens(response: LLMResult, prompt_chars: int) -> Spend:
    replies = [generation for batch in response.generations for generation in batch[:1]]
    message = getattr(replies[0], "message", None) if replies else None
    if usage := getattr(message, "usage_metadata", None):
        return Spend(0, usage["input_tokens"], usage["output_tokens"])
    usage = (response.llm_output or {}).get("token_usage")
    if isinstance(usage, Mapping) and usage.get("prompt_tokens"):
        return Spend(0, usage["prompt_tokens"], usage.get("completion_tokens") or 0)
    chars = prompt_chars + sum(len(reply.text) for reply in replies)
    return Spend(guessed_tokens=chars // _CHARS_PER_TOKEN)
