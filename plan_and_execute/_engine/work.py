"""The parts of a run's state that belong to one step. Only `RunState.apply` changes them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from plan_and_execute._core.blocks import readable
from plan_and_execute._core.step import Step, StepStatus
from plan_and_execute._core.text import excerpt
from plan_and_execute._engine.jobs import Failure, PauseRequest, TokenUsage
from plan_and_execute._engine.records import WorkId


@dataclass(eq=False, slots=True)
class StepState:
    """How far one step has got. `position` orders the steps; `round` counts the plans."""

    step: Step
    position: int
    round: int
    status: StepStatus = "pending"
    text: str | None = None
    failure: Failure | None = None
    attempts: int = 0
    started: float | None = None
    finished: float | None = None
    spend: TokenUsage = field(default_factory=TokenUsage)
    tools_used: dict[str, None] = field(default_factory=dict)
    works: dict[int | None, "WorkItem"] = field(default_factory=dict)
    items: list[Any] | None = None
    """The `for_each` list, once it is known."""
    item_outputs: dict[int, Any] = field(default_factory=dict)
    item_texts: dict[int, str] = field(default_factory=dict)
    item_failures: dict[int, Failure] = field(default_factory=dict)
    shared_args: dict[str, Any] = field(default_factory=dict)
    """Large arguments that are the same for every item, so that its calls hold one copy."""
    is_input_cut: bool = False

    @property
    def failure_text(self) -> str:
        return "" if self.failure is None else f"Step {self.step.id} failed: {self.failure.message}"

    def work(self, item: int | None = None) -> "WorkItem":
        if item not in self.works:
            self.works[item] = WorkItem(self, item)
        return self.works[item]

    def open_items(self, start: int = 0) -> Iterator[int]:
        """The items that have not ended, in order."""
        items = range(start, len(self.items or ()))
        return (n for n in items if n not in self.item_outputs and n not in self.item_failures)

    def item_name(self, index: int) -> str:
        return excerpt(readable((self.items or [])[index]), 80)


@dataclass(eq=False, slots=True)
class WorkItem:
    """What one job works on: a step, or one item of a `for_each` step."""

    state: StepState
    item: int | None = None
    attempts: int = 0
    is_in_own_code: bool = False
    """An override's own code was running when it was last heard of."""
    is_in_doubt: bool = False
    """Such code was cut off, and nobody has said what became of it."""

    @property
    def id(self) -> WorkId:
        return self.state.step.id, self.item

    def __lt__(self, other: "WorkItem") -> bool:
        return (self.state.position, self.item or 0) < (other.state.position, other.item or 0)


@dataclass(frozen=True, slots=True)
class WaitingPause:
    """A pause, and the work that it holds up. With none, it holds up the plan or the answer."""

    number: int
    request: PauseRequest
    work: WorkItem | None = None
