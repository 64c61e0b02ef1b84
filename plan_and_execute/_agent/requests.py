"""What a caller asks of an agent: to start a run, or to go on with one."""

import secrets
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, get_args

from langchain_core.messages import convert_to_messages

from plan_and_execute._agent.options import AgentOptions
from plan_and_execute._engine.planning import check_enforceable, checked
from plan_and_execute._engine.reuse import check_repeats_nothing, input_digests, without_replaced
from plan_and_execute._engine.settings import (
    EDITION,
    Conversation,
    Inheritance,
    RunSettings,
    Turn,
    inputs_of,
    undeleted,
)
from plan_and_execute._plan.errors import ConfigurationError, RunError, StillPausedError
from plan_and_execute._plan.inputs import with_inputs
from plan_and_execute._plan.plan import Plan, renumber, repeatable
from plan_and_execute._plan.result import RunResult, RunStatus
from plan_and_execute._plan.values.fingerprints import digest

_MAX_THREAD_ID = 255


@dataclass(frozen=True)
class StartRequest:
    """The arguments of `run`, not yet checked."""

    task: str
    plan: Plan | None = None
    inputs: Mapping[str, Any] | None = None
    history: Sequence[Any] | None = None
    run_id: str | None = None
    after: RunResult | None = None
    thread_id: str | None = None
    reuse: RunResult | None = None
    tools: Collection[str] | None = None
    context: Any = None
    plan_only: bool = False
    as_message: bool = False
    """The caller passed messages, and so wants one back."""
    clears_error: bool = False
    """The caller passed a graph's state, whose `error` must not outlive this run."""
    chat: Conversation | None = None
    """The unfinished work that a reply in `history` tells of."""
    has_output_key: bool = False
    """The caller reads `"output"` from a plain copy of the result."""

    def settings(
        self,
        options: AgentOptions,
        last: RunResult | None = None,
        caller: Mapping[str, tuple[str, Any]] | None = None,
    ) -> RunSettings:
        """Raises if the run cannot work, before any of it does. `last` is the thread's."""
        self.check_types()
        turns, reuse = self._turns(last)
        held = [*turns, *filter(None, [reuse])]
        inputs, injected = self._inputs(held, options.injected)
        given = self.plan
        if given is not None:
            kept = reuse.inputs if reuse else ()
            given, inputs = with_inputs(given, inputs, self.inputs or (), kept)
        deleted = inputs_of(turn for turn in held if turn.is_deleted)
        dropped = (name for name in inputs_of(held) if name in deleted or name in injected)
        settings = options.settings(
            self.tools,
            run_id=uuid.uuid4().hex[:16] if self.run_id is None else self.run_id,
            task=self.task,
            inputs=inputs,
            injected=injected,
            dropped_inputs=tuple(dropped),
            input_digests=input_digests(inputs),
            history=reuse.history if reuse and self.history is None else self.messages(),
            plan_only=self.plan_only,
            thread_id=None if self.plan_only else self.thread_id,
            turns=turns,
            reuse=reuse,
            inherited=self._inheritance(last),
            edition=EDITION,
            nonce=secrets.token_hex(4),
        )
        if self.reuse is not None and reuse is not None:
            then = self.reuse._conversation.caller
            changed = [n for n, now in (caller or {}).items() if then.get(n, "?")[0] != now[0]]
            settings = replace(settings, reuse=_still_valid(reuse, settings, options, changed))
        if given is None:
            return settings
        check_enforceable(given, settings.can_scope_tools)
        plan = repeatable(given) if reuse is None else given
        plan = renumber(plan, settings.earlier) if settings.earlier else plan
        if reuse is not None:
            plan = without_replaced(plan, reuse)
            check_repeats_nothing(plan, reuse, settings.custom_executor)
        return replace(settings, plan=checked(plan, settings))

    def again(self, run_id: str, injected: set[str], *, is_retry: bool = False) -> "ResumeRequest":
        """The request to take up the run that this one has already started."""
        inputs = {name: value for name, value in (self.inputs or {}).items() if name in injected}
        return ResumeRequest(
            run_id, None, None, self.context, inputs, is_retry, self.as_message, self.clears_error
        )

    def _inheritance(self, last: RunResult | None) -> Inheritance:
        if self.reuse is not None:
            return _conversation_of(self.reuse, "reuse").inheritance()
        before = self._before(last)
        return Inheritance() if before is None else before.left_over()

    def _before(self, last: RunResult | None) -> Conversation | None:
        before = last if self.after is None else self.after
        return self.chat if before is None else _conversation_of(before, "after")

    def _inputs(self, held: list[Turn], for_tools: set[str]) -> tuple[dict[str, Any], ...]:
        """The inputs that a plan can use and the injected ones, with those that live on."""
        before, given = held[-1].injected if held else {}, self.inputs or {}
        kept = {name: value for name, value in before.items() if value is not None}
        if lost := sorted(for_tools & before.keys() - kept.keys() - given.keys()):
            raise ConfigurationError(
                f"An earlier turn had the injected input {lost[0]!r}, which is never stored. "
                "Pass it in inputs again."
            )
        every = {**inputs_of(undeleted(held)), **kept, **given}
        hidden = for_tools | before.keys()
        injected = {n: value for n, value in every.items() if n in hidden and value is not None}
        return {n: value for n, value in every.items() if n not in injected}, injected

    def _turns(self, last: RunResult | None) -> tuple[tuple[Turn, ...], Turn | None]:
        """The turns that this run follows, and the one that it takes the place of."""
        turns = () if (before := self._before(last)) is None else before.turns
        if self.reuse is None:
            return turns, None
        reused = _conversation_of(self.reuse, "reuse")
        if turns and (self.reuse.thread_id != self.thread_id or len(reused.turns) != len(turns)):
            raise ConfigurationError(
                f"Run {self.reuse.run_id!r} is not the last turn of thread {self.thread_id!r}, and "
                "replacing it would lose those that followed. Leave out thread_id."
            )
        return reused.turns[:-1], reused.turns[-1]

    def messages(self) -> tuple[Any, ...]:
        try:
            return tuple(convert_to_messages(self.history or ()))
        except (NotImplementedError, TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise ConfigurationError(f"history must be a list of messages. {reason}") from None

    def check_types(self) -> None:
        if not isinstance(self.task, str):
            raise ConfigurationError(
                f"The task must be a string, not a {type(self.task).__name__}. "
                'For {"input": task} or {"messages": [...]}, use agent.invoke.'
            )
        if not self.task.strip() and self.plan is None:
            raise ConfigurationError("The task is empty. Say what is to be done.")
        if not isinstance(self.plan, Plan | None):
            raise ConfigurationError(
                "plan must be a Plan. Use Plan.load(path) or parse_plan(text)."
            )
        if not isinstance(self.inputs, Mapping | None):
            raise ConfigurationError("inputs must be a dict of names and values.")
        if isinstance(self.history, str | Mapping):
            raise ConfigurationError(
                "history must be a list of messages. A 0.x memory gives one if it is built with "
                "return_messages=True."
            )
        if not isinstance(self.run_id, str | None) or self.run_id == "":
            raise ConfigurationError(f"run_id must be a non-empty string, not {self.run_id!r}.")
        if names := [name for name in self.inputs or () if not isinstance(name, str)]:
            raise ConfigurationError(
                f"The names in inputs must be strings, not {names[0]!r}. To go on from a run's "
                "outputs, pass after=result."
            )
        if self.after is not None and (self.thread_id is not None or self.reuse is not None):
            raise ConfigurationError(
                "after cannot go with thread_id or reuse, which say themselves what came before."
            )
        _check_thread_id(self.thread_id)


@dataclass(frozen=True)
class ResumeRequest:
    """The arguments of `resume` or `retry`."""

    run_id: str
    decision: Any = None
    pause_id: str | None = None
    context: Any = None
    inputs: Mapping[str, Any] | None = None
    is_retry: bool = False
    as_message: bool = False
    clears_error: bool = False


def check_listing(status: Any, thread_id: Any, before: Any, limit: Any) -> None:
    """The arguments of `list_runs`."""
    if status is not None and status not in (known := (*get_args(RunStatus), "cancelled")):
        raise ConfigurationError(f"status must be one of {', '.join(known)}, not {status!r}.")
    if before is not None and not (isinstance(before, datetime) and before.utcoffset() is not None):
        raise ConfigurationError(
            "before must be a datetime with a time zone, such as a run's created_at or "
            f"datetime.now(UTC), not {before!r:.80}."
        )
    if type(limit) is not int or limit < 1:
        raise ConfigurationError(f"limit must be a whole number above 0, not {limit!r}.")
    _check_thread_id(thread_id)


def _check_thread_id(value: object) -> None:
    is_name = isinstance(value, str) and value.isprintable() and 0 < len(value) <= _MAX_THREAD_ID
    if value is not None and not is_name:
        raise ConfigurationError(
            f"thread_id is 1 to {_MAX_THREAD_ID} printable characters, not {value!r:.80}."
        )


def _still_valid(old: Turn, new: RunSettings, options: AgentOptions, of_caller: list[str]) -> Turn:
    """The reused turn, in which no step is finished that may have acted for someone else.

    `of_caller` names what has changed for every tool. An injected input counts for its own tools.
    """
    then, now = old.inputs | old.injected, new.injected
    changed = {n for n in options.injected if digest(then.get(n)) != digest(now.get(n))}
    tools = options.tools_taking(changed)
    if not (tools or of_caller):
        return old
    for tool in (call.start.tool for call in new.inherited.calls):
        if of_caller or tool in tools:
            what = f"{of_caller[0]} is" if of_caller else "injected inputs are"
            raise ConfigurationError(
                f"The run in reuse= called {tool!r}, and its {what} not known to be the same now. "
                "Leave out reuse to make its effects anew, or go on with retry or after=."
            )
    steps = (
        replace(kept, status="pending")
        if of_caller or tools & {*new.usable_by(kept.step)}
        else kept
        for kept in old.steps
    )
    return replace(old, steps=tuple(steps), digest=None)


def _conversation_of(result: Any, option: str) -> Conversation:
    conversation = getattr(result, "_conversation", None)
    if not isinstance(result, RunResult) or not isinstance(conversation, Conversation):
        raise ConfigurationError(
            f"{option} takes a result as an agent's run, resume or get_run returned it. "
            "One that came from JSON, a pickle or Temporal has lost its variables."
        )
    if result.status == "running":
        raise RunError(f"Run {result.run_id!r} was still running. Wait for it, and read it again.")
    if result.pause is not None:
        raise StillPausedError(
            f"Run {result.run_id!r} is paused, so nothing can follow it yet. See what it asks with "
            f"agent.get_run({result.run_id!r}). Decide it with "
            f"agent.resume({result.run_id!r}, decision), and go on from what that returns."
        )
    return conversation
