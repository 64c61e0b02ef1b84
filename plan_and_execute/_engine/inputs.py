"""What the machine is told. A run is its settings and these facts, in order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from plan_and_execute._core.limits import Limits
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.step import Step
from plan_and_execute._core.tool_spec import ToolSpec
from plan_and_execute._engine.jobs import Outcome

ReplanPolicy = Literal["on_failure", "always", "never"]


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """Everything about a run that is fixed when it begins."""

    run_id: str
    task: str
    plan: Plan | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    history: Sequence[Any] = ()
    limits: Limits = field(default_factory=Limits)
    replan: ReplanPolicy = "on_failure"
    approve: bool = False
    confirm: tuple[str, ...] = ()
    tools: tuple[ToolSpec, ...] | None = ()
    """`None` if the executor does not say which it has."""
    custom_executor: bool = False
    """Steps run through the user's own code, which may do anything."""
    can_scope_tools: bool = True
    """Whether a step's `tools` can be enforced."""
    start_early: bool = False
    plan_only: bool = False
    has_summarizer: bool = False
    structured: bool = False
    shares_budget: bool = True
    """Jobs can count model calls together. If not, budgeted jobs take turns."""

    @cached_property
    def tool_named(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.tools or ()}

    @cached_property
    def read_only(self) -> frozenset[str]:
        return frozenset(tool.name for tool in self.tools or () if tool.read_only)

    @property
    def room(self) -> int:
        """How many steps and items may run at once."""
        has_budget = self.limits.max_model_calls is not None or self.limits.max_tokens is not None
        return 1 if has_budget and not self.shares_budget else self.limits.max_concurrency

    def usable_by(self, step: Step) -> Collection[str]:
        if step.tool is not None or step.replan:
            return [step.tool] if step.tool else []
        return self.tool_named if step.tools is None else step.tools

    def calls_effects(self, step: Step) -> bool:
        """Whether the step can call a tool that is not declared read-only."""
        return self.tools is None or not self.read_only.issuperset(self.usable_by(step))

    def has_effects(self, step: Step) -> bool:
        """Whether doing the step twice might do harm."""
        declares_nothing = self.custom_executor and not self.read_only
        return declares_nothing or self.calls_effects(step)


@dataclass(frozen=True, slots=True)
class RunOpened:
    """The run begins, or is taken up again. Jobs that were running before are lost."""

    at: float


@dataclass(frozen=True, slots=True)
class StepStreamed:
    """A checked step has arrived in a plan that is still streaming."""

    at: float
    key: str
    step: Step


@dataclass(frozen=True, slots=True)
class JobFinished:
    at: float
    key: str
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class PauseDecided:
    """The standing pause is decided."""

    at: float
    decision: Any


@dataclass(frozen=True, slots=True)
class RunSuspended:
    """Start nothing until the run is opened again. The jobs in `unstarted` never began."""

    at: float
    unstarted: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RunAborted:
    """End the run for good, with this error, as soon as its running jobs have finished."""

    at: float
    reason: str


Input: TypeAlias = RunOpened | StepStreamed | JobFinished | PauseDecided | RunSuspended | RunAborted
