"""An agent's parts and options, checked, as they stand when a run begins."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

from langchain_core.runnables import Runnable
from pydantic import BaseModel

from plan_and_execute._agent.executor import Executor, has_default_agent, toolbox_of
from plan_and_execute._agent.summarizer import Summarizer
from plan_and_execute._engine.pauses import checked_decision
from plan_and_execute._engine.settings import ReplanPolicy, RunSettings, latest
from plan_and_execute._engine.state import RunState
from plan_and_execute._gate.rules import Rule
from plan_and_execute._models.replies import is_small
from plan_and_execute._models.sending import with_budget
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.limits import Limits
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._planner.planner import routines_of, writes_programs
from plan_and_execute._planner.prompts import today
from plan_and_execute._runtime.context import jobs_around
from plan_and_execute._runtime.langchain_internals import filled_by_graph
from plan_and_execute._runtime.overrides import has_hook, is_overridden
from plan_and_execute._runtime.safeguards import Safeguards
from plan_and_execute._store.memory import MemoryRuns
from plan_and_execute._toolbox.toolbox import Toolbox, tool_names

if TYPE_CHECKING:
    from plan_and_execute._store.runs import StoredRuns

Runs: TypeAlias = "MemoryRuns | StoredRuns"
ConfirmOption: TypeAlias = (
    bool | Collection[str] | Mapping[str, bool | Callable[[dict[str, Any]], bool]]
)
Waives: TypeAlias = Callable[..., bool]


def open_runs(store: str | os.PathLike[str] | None) -> Runs:
    if store is None:
        return MemoryRuns()
    from plan_and_execute._store.runs import StoredRuns

    return StoredRuns(store)


@dataclass(frozen=True)
class AgentOptions:
    """What one run uses of its agent. Users may change an agent's attributes between runs.

    `of` raises `ConfigurationError` for a part or an option that cannot work.
    """

    agent: Any
    planner: Any
    executor: Any
    summarizer: Any
    toolbox: Toolbox | None
    confirm: tuple[str, ...]
    safeguards: Safeguards
    rules: dict[str, Waives]

    @classmethod
    def of(cls, agent: Any) -> "AgentOptions":
        planner = _adapted(agent.planner, "planner", "plan") if agent.planner is not None else None
        executor = _adapted(agent.executor, "executor", "execute_step")
        summarizer = _summarizer(agent.summarizer, planner, executor)
        toolbox = toolbox_of(executor)
        confirm = _confirmed(agent.confirm, toolbox)
        safeguards = Safeguards(executor._middleware if isinstance(executor, Executor) else ())
        confirm, rules = _under_outer_runs(confirm, _rules(agent.confirm, toolbox), toolbox)
        options = cls(agent, planner, executor, summarizer, toolbox, confirm, safeguards, rules)
        options._check_options()
        options._check_confirm(confirm)
        return options

    def settings(self, tools: Collection[str] | None = None, **of_run: Any) -> RunSettings:
        is_stock_agent = has_default_agent(self.executor)
        before = latest(of_run.get("turns", ()), of_run.get("reuse"))
        has_small_model = any(is_small(model_of(part)) for part in (self.planner, self.executor))
        by_default = self.agent.confirm is None and has_small_model
        if by_default and not is_stock_agent and _confirmed(True, self.toolbox):
            why = _UNENFORCEABLE.format("A small model's effects wait for approval. That")
            raise ConfigurationError(f"{why} Or declare your reads, or pass confirm=False.")
        by_default = by_default and is_stock_agent
        every_effect = _confirmed(by_default, self.toolbox)
        confirm = tuple(dict.fromkeys([*every_effect, *self.confirm]))
        has_planner_model = model_of(self.planner) is not None
        settings = RunSettings(
            limits=self.safeguards.limits_within(self.agent.limits, before.model_calls),
            call_limits=self.safeguards.call_limits(before.tool_calls),
            screens_answer=self.safeguards.screens_answer,
            replan=self.agent.replan,
            approve=self.agent.approve,
            confirm=confirm,
            rules=tuple(name for name in self.rules if name not in every_effect),
            confirms_all=self.agent.confirm is True or by_default,
            confirms_in_turn=bool(confirm),
            confirms_by_default=by_default,
            checks_new_effects=has_planner_model and self.agent.confirm is not False,
            tools=self._specs(tools),
            is_scoped=tools is not None,
            custom_executor=not is_stock_agent or is_overridden(self.executor, "execute_step"),
            can_scope_tools=is_stock_agent,
            has_summarizer=self.summarizer is not None,
            structured=self.agent.response_format is not None,
            writes_programs=writes_programs(self.planner, is_stock_agent),
            today=today(),
            has_review=is_overridden(self.planner, "review") and not of_run.get("plan_only"),
            has_routines=routines_of(self.planner) is not None and not of_run.get("plan_only"),
            **of_run,
        )
        models = [getattr(p, "llm", None) for p in (self.planner, self.executor, self.summarizer)]
        return with_budget(settings, [*models, *self.safeguards.fallback_models])

    def rules_of(self, run: RunSettings) -> dict[str, Waives]:
        """This agent's rules for the tools that had one when the run began."""
        return {name: waives for name, waives in self.rules.items() if name in run.rules}

    @property
    def injected(self) -> set[str]:
        """The names of the tools' parameters that are filled from a run's inputs."""
        entries = self.toolbox.entries.values() if self.toolbox else ()
        return {n for e in entries for n in e.injected if n not in filled_by_graph(e.tool)}

    def tools_taking(self, injected: set[str]) -> set[str]:
        entries = self.toolbox.entries.items() if self.toolbox and injected else ()
        return {name for name, entry in entries if injected.intersection(entry.injected)}

    def _specs(self, chosen: Collection[str] | None) -> tuple[ToolSpec, ...] | None:
        specs = tuple(
            replace(entry.spec, idempotent=False)  # or its pause would not say that it is a repeat
            if name in self.confirm and "idempotent" in entry.only_hinted
            else entry.spec
            for name, entry in (self.toolbox.entries.items() if self.toolbox else ())
        )
        if chosen is None:
            return specs if self.toolbox else None
        if self.toolbox is None or not has_default_agent(self.executor):
            raise ConfigurationError(_UNENFORCEABLE.format("A run's tools"))
        self.toolbox.check_names("tools", names := tool_names("tools", chosen))
        return tuple(spec for spec in specs if spec.name in names)

    def check_can_resume(self, began: RunSettings, steps: Iterable[Step]) -> None:
        """A run goes on under the options it began with, so this agent must be able to."""
        now = self.settings(run_id="", task="")
        needed = (name for step in steps for name in began.usable_by(step))
        if missing := [name for name in needed if began.tools and name not in now.tool_named]:
            problem = f"needs the tool {missing[0]!r}, which this agent lacks"
        elif extra := [
            name
            for name in self.confirm
            if not began.confirms(name, is_read=name in now.read_only and not now.confirms_all)
        ]:
            problem = f"began without confirm for {extra[0]!r}"
        elif began.can_scope_tools and not now.can_scope_tools:
            problem = "began on the stock agent, which this executor has replaced"
        elif began.structured and not now.structured:
            problem = "needs its response_format"
        elif began.has_summarizer and not now.has_summarizer and began.plan is None:
            problem = "needs a model"
        else:
            return
        raise ConfigurationError(
            f"Run {began.run_id!r} {problem}. Resume it with the tools and options it began with."
        )

    def checked_decision(self, run: RunState, decision: Any, pause_id: str | None = None) -> Any:
        """Raises, and so leaves the pause standing, unless this agent can act on the decision."""
        return checked_decision(run, decision, pause_id, has_planner=self.planner is not None)

    def _check_options(self) -> None:
        agent, schema = self.agent, self.agent.response_format
        if not isinstance(agent.limits, Limits):
            raise ConfigurationError(f"limits must be a Limits(...), not {agent.limits!r}.")
        if agent.replan not in get_args(ReplanPolicy):
            raise ConfigurationError(
                f'replan must be "on_failure", "always" or "never", not {agent.replan!r}.'
            )
        if not isinstance(agent.approve, bool):
            raise ConfigurationError("approve must be True or False. A function goes in on_pause.")
        if agent.on_pause is not None and not callable(agent.on_pause):
            raise ConfigurationError("on_pause must be a function that takes the pause.")
        if schema is not None and not (isinstance(schema, type) and issubclass(schema, BaseModel)):
            raise ConfigurationError(
                f"response_format must be a Pydantic model class, not {schema!r}."
            )
        if writes_programs(self.planner, False) and not has_default_agent(self.executor):
            raise ConfigurationError(
                "A ProgramPlanner's code needs an Executor whose agent is not replaced. With this "
                "executor, use a Planner."
            )
        if schema is not None and self.summarizer is None:
            raise ConfigurationError("response_format needs a model. Pass one as summarizer.")

    def _check_confirm(self, confirm: tuple[str, ...]) -> None:
        is_wanted = confirm or self.agent.confirm is True
        if is_wanted and (self.toolbox is None or not has_default_agent(self.executor)):
            raise ConfigurationError(_UNENFORCEABLE.format("confirm and a step's tools"))
        if self.toolbox is not None:
            self.toolbox.check_names("confirm", confirm)


_UNENFORCEABLE = (
    "{} cannot be enforced on this executor, because its tool calls do "
    "not pass through our agent. Use an Executor whose agent is not replaced."
)


def _confirmed(given: Any, toolbox: Toolbox | None) -> tuple[str, ...]:
    if given is True:
        entries = toolbox.entries.items() if toolbox else ()
        return tuple(n for n, e in entries if not e.spec.read_only or "read_only" in e.only_hinted)
    if isinstance(given, Mapping):
        given = [name for name, value in given.items() if value is not False]
    return tool_names("confirm", given or ())


def _rules(given: Any, toolbox: Toolbox | None) -> dict[str, Waives]:
    if not isinstance(given, Mapping) or toolbox is None:
        return {}
    by_name = dict(zip(tool_names("confirm", list(given)), given.values(), strict=True))
    toolbox.check_names("confirm", by_name)
    for name, value in by_name.items():
        if not (isinstance(value, bool) or callable(value)):
            raise ConfigurationError(
                f"confirm[{name!r}] must be True, False or a function of the call's arguments, "
                f"not {value!r:.80}."
            )
    return {n: Rule(toolbox.entries[n], f).waives for n, f in by_name.items() if callable(f)}


def _under_outer_runs(
    confirm: tuple[str, ...], rules: dict[str, Waives], toolbox: Toolbox | None
) -> tuple[tuple[str, ...], dict[str, Waives]]:
    """Inside another run's tool, what that run's `confirm` names needs a person here too.

    `confirm=True` names nothing, and has asked about the tool that this agent is in.
    """
    for job in jobs_around() if toolbox else ():
        named = () if job.settings.confirms_all else job.settings.confirm
        for name in (name for name in named if toolbox and name in toolbox.entries):
            own, outer = rules.pop(name, None), job.rules.get(name)
            if outer is not None and (own is not None or name not in confirm):
                rules[name] = outer if own is None else partial(_both_waive, own, outer)
            confirm += (name,) * (name not in confirm)
    return confirm, rules


def _both_waive(first: Waives, second: Waives, *call: Any) -> bool:
    return first(*call) and second(*call)


def _adapted(part: Any, role: str, hook: str) -> Any:
    """The 0.x planners and executors bring their own adapter."""
    if hasattr(type(part), f"_as_{role}"):
        part = getattr(part, f"_as_{role}")()
    if isinstance(part, type) or not has_hook(part, hook):
        raise ConfigurationError(
            f"The {role} must be an object with a {hook} or a{hook} method, such as "
            f"{role.capitalize()}(llm, ...), not a {type(part).__name__}."
        )
    return part


def model_of(part: Any) -> Runnable[Any, Any] | None:
    """The model of a planner or an executor, if it has one."""
    model = getattr(part, "llm", None)
    return model if isinstance(model, Runnable) else None


def _summarizer(given: Any, planner: Any, executor: Any) -> Any:
    if given is None:
        given = model_of(planner) or model_of(executor)
    if given is None or has_hook(given, "summarize"):
        return given
    if not isinstance(given, Runnable | str):
        raise ConfigurationError(f"summarizer must be a model or a Summarizer, not {given!r}.")
    return Summarizer(given)
