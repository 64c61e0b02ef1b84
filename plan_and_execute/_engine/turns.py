"""What a run leaves for the turns that follow it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from plan_and_execute._core.step import Step, StepStatus
from plan_and_execute._core.text import to_text
from plan_and_execute._engine.jobs import Transcript


@dataclass(frozen=True, slots=True)
class KeptStep:
    """A step of an earlier run, with what came of it."""

    step: Step
    status: StepStatus = "completed"
    value: Any = None
    text: str | None = None
    """The value for readers, where that is not simply its text."""
    transcript: Transcript | None = None
    """Of a code step. Replaying it brings back its variables."""
    made_effects: bool = False
    skipped: tuple[str, ...] = ()
    """A line for each of its calls that a person skipped."""
    is_input_cut: bool = False
    is_replaced: bool = False
    """It failed or asked for a replan, and the steps of a later plan took its place."""

    @property
    def shown(self) -> str:
        return to_text(self.value) if self.text is None else self.text


@dataclass(eq=False)
class Turn:
    """One run of a conversation. `history` and `inputs` are only those that it added."""

    task: str
    reply: str
    steps: tuple[KeptStep, ...] = ()
    history: Sequence[Any] = ()
    inputs: dict[str, Any] = field(default_factory=dict)
    input_digests: dict[str, str] = field(default_factory=dict)
    """As in `RunSettings`."""
    model_calls: int = 0
    tool_calls: dict[str, int] = field(default_factory=dict)
    """Both are counted over the conversation so far, for the limits on a thread."""
    tools: dict[str, bool] = field(default_factory=dict)
    """Whether each tool that its code could call was read-only. A later turn may have others."""
    digest: str | None = field(default=None, compare=False)
    """Its name in a store, once it has been saved or read."""


@dataclass(frozen=True, slots=True)
class Conversation:
    """A run's own turn, last, after those that it followed."""

    turns: tuple[Turn, ...]

    def __deepcopy__(self, memo: object) -> "Conversation":
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """It is left out of a pickled result, since it may hold inputs such as a connection."""
        return type(None), ()


def latest(turns: Sequence[Turn], reuse: Turn | None) -> Turn:
    """The run that came just before a new one, or a blank."""
    return reuse or (turns[-1] if turns else Turn("", ""))


def inputs_of(turns: Iterable[Turn]) -> dict[str, Any]:
    """Inputs live on from turn to turn, until one of the same name is given."""
    return {name: value for turn in turns for name, value in turn.inputs.items()}


def added_inputs(inputs: Mapping[str, Any], turns: Iterable[Turn]) -> dict[str, Any]:
    """Those that the turns do not already hold."""
    held = inputs_of(turns)
    return {n: value for n, value in inputs.items() if n not in held or held[n] is not value}
