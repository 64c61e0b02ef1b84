"""What is fixed when a run begins."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from plan_and_execute._core.limits import Limits
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.program.scope import tools_called_by
from plan_and_execute._core.step import Step, StepStatus
from plan_and_execute._core.tool_spec import ToolSpec
from plan_and_execute._engine.turns import KeptStep, Turn

ReplanPolicy = Literal["on_failure", "always", "never"]


@dataclass(frozen=True, slots=True)
class CallLimit:
    """The most calls that a run may make of one tool, or with `None` of all together."""

    tool: str | None
    most: int
    ends_run: bool = False
    """If not, only the call that is too many fails."""

    def covers(self, tool: str) -> bool:
        return self.tool in (None, tool)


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
    jobs_share_memory: bool = True
    """If not, jobs take turns wherever they would draw on one budget or one reusable call."""
    writes_programs: bool = False
    """The planner writes Python, and is told of the run in those terms."""
    confirms_all: bool = False
    """`confirm` also covers effects that are not in `tools`, such as those of middleware."""
    confirms_in_turn: bool = False
    """Reads under `confirm` take turns as effects do, so that one pause can list them."""
    thread_id: str | None = None
    turns: tuple[Turn, ...] = ()
    """The conversation's earlier turns, oldest first."""
    reuse: Turn | None = None
    """The run whose unchanged steps are not done again."""
    input_digests: dict[str, str] = field(default_factory=dict)
    """Of the inputs that can be changed in place, as they were when the run began."""
    is_scoped: bool = False
    """`tools` are those that the caller chose, and no other may be called."""
    call_limits: tuple[CallLimit, ...] = ()
    screens_answer: bool = False
    """Middleware must see the answer first, whoever wrote it."""

    @cached_property
    def earlier(self) -> dict[int, KeptStep]:
        """The steps of the earlier turns, by id."""
        return {kept.step.id: kept for turn in self.turns for kept in turn.steps}

    def earlier_steps(self, status: StepStatus) -> list[Step]:
        return [kept.step for kept in self.earlier.values() if kept.status == status]

    @cached_property
    def tool_named(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.tools or ()}

    @cached_property
    def read_only(self) -> frozenset[str]:
        return frozenset(tool.name for tool in self.tools or () if tool.read_only)

    @property
    def max_parallel_jobs(self) -> int:
        """How many steps and items may run at once."""
        has_budget = self.limits.max_model_calls is not None or self.limits.max_tokens is not None
        has_budget = has_budget or bool(self.call_limits)
        return 1 if has_budget and not self.jobs_share_memory else self.limits.max_concurrency

    def hides(self, tool: str) -> bool:
        return self.is_scoped and tool not in self.tool_named

    def spec_of(self, tool: str) -> ToolSpec:
        return self.tool_named.get(tool) or ToolSpec(tool)

    def usable_by(self, step: Step) -> Collection[str]:
        """The names of the tools that a step can call."""
        if step.tool is not None or step.replan:
            return [step.tool] if step.tool else []
        if step.code is not None:
            return tools_called_by(step, self.tools or ())
        return self.tool_named if step.tools is None else step.tools

    def calls_effects(self, step: Step) -> bool:
        """Whether the step can call a tool that is not declared read-only."""
        return self.tools is None or not self.read_only.issuperset(self.usable_by(step))

    def confirms(self, tool: str, *, is_read: bool) -> bool:
        return tool in self.confirm or (self.confirms_all and not is_read)

    def calls_confirmed(self, step: Step) -> bool:
        """Whether the step can call a tool under `confirm`."""
        return any(tool in self.confirm for tool in self.usable_by(step))

    def takes_turns(self, step: Step) -> bool:
        """Whether the step's items go one at a time."""
        return self.calls_effects(step) or (self.confirms_in_turn and self.calls_confirmed(step))

    def has_effects(self, step: Step) -> bool:
        """Whether doing the step twice might do harm."""
        declares_nothing = self.custom_executor and not self.read_only
        return declares_nothing or self.calls_effects(step)
