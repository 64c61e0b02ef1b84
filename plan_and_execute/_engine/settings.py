"""What is fixed when a run begins, its earlier turns included."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from plan_and_execute._engine.jobs import ToolResult, Transcript
from plan_and_execute._engine.records import CallStarted, CallStatus, ModelReplied
from plan_and_execute._plan.arguments import as_received
from plan_and_execute._plan.limits import BRIEF_CHARS, USUAL_CONTEXT_CHARS, Limits
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.scope import tools_called_by
from plan_and_execute._plan.step import Step, StepStatus
from plan_and_execute._plan.surprises import says_nothing_matches
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.tables import is_table
from plan_and_execute._plan.values.text import to_text

EDITION = 3
ReplanPolicy = Literal["on_failure", "always", "never"]
BudgetSource = Literal["user", "window", "default"]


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
    departures: tuple[str, ...] = ()
    """A line for each of its calls that a person changed, or that failed and was not mended."""

    @property
    def shown(self) -> str:
        return to_text(self.value) if self.text is None else self.text


@dataclass(frozen=True, slots=True)
class KeptCall:
    """An effect of an earlier run that was made, or may have been."""

    start: CallStarted
    status: CallStatus
    result: ToolResult
    is_of_earlier_turn: bool = False
    """It was made for another task, which did not complete, so a repeat may or may not be meant."""

    def for_later_turn(self) -> "KeptCall":
        """Its values stay with its own turn, which can be erased."""
        return KeptCall(replace(self.start, args={}), self.status, ToolResult(), True)


@dataclass(frozen=True, slots=True)
class Reading:
    """What a read gave, in digests."""

    name: str
    """Of its tool and arguments."""
    subjects: tuple[str, ...]
    """Its arguments' values."""
    entries: tuple[str, ...]
    """The items or lines of its result, or else the whole."""
    number: int
    """The calls from this number on came after it."""


@dataclass(frozen=True, slots=True)
class Inheritance:
    """What a run offers to the one that takes its place: its effects, and what led to them."""

    calls: tuple[KeptCall, ...] = ()
    replies: tuple[ModelReplied, ...] = ()
    readings: tuple[Reading, ...] = ()
    skipped: tuple[str, ...] = ()
    """As in `Ledger.ever_skipped`."""
    expected: tuple[str, ...] = ()
    """As in `Ledger`."""
    owed: tuple[str, ...] = ()
    """The `asked` of each effect that failed, and has not been made since."""
    is_mended: bool = False
    """The run has made every effect that earlier turns owed."""
    shown: tuple[str, ...] = ()
    """As in `Ledger.ever_shown`."""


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
    done: tuple[str, ...] = ()
    """If it did not complete: a line for each effect that it made, or may have."""
    digest: str | None = field(default=None, compare=False)
    """Its name in a store, once it has been saved or read."""
    injected: dict[str, Any] = field(default_factory=dict)
    """As in `RunSettings`, those of earlier turns included."""
    is_deleted: bool = False
    """No model is told of it. Its counts are left, and any results that a later run rests on."""
    run_id: str = field(default="", compare=False)
    left: Inheritance = Inheritance()
    """The calls in `done`, and the replies that led to them."""

    def delete(self, *, keeps_results: bool) -> None:
        self.task, self.reply, self.history, self.done, self.is_deleted = "", "", (), (), True
        self.left = Inheritance()
        if not keeps_results:
            self.steps, self.inputs, self.input_digests = (), {}, {}


@dataclass(slots=True)
class Conversation:
    """A run's own turn, last, after those that it followed."""

    turns: tuple[Turn, ...]
    nonce: str = ""
    is_replacement: bool = False
    inheritance: Callable[[], Inheritance] = Inheritance
    taken_up_by: str | None = None
    """The run that has gone on with this one's work, and may have made effects since."""
    caller: dict[str, tuple[str, Any]] = field(default_factory=dict)
    """As in `Brought.caller`. Only the result that the caller was given has it."""
    is_completed: bool = True

    def left_over(self) -> Inheritance:
        """What the next turn must not repeat unasked: the effects of work that is unfinished."""
        whole = self.inheritance()

        def is_left(call: KeptCall) -> bool:
            is_open = call.status != "completed" or not whole.is_mended
            return not self.is_completed or (call.is_of_earlier_turn and is_open)

        shown = () if self.is_completed else whole.shown
        if not (left := [number for number, call in enumerate(whole.calls) if is_left(call)]):
            return Inheritance(shown=shown)
        calls = tuple(whole.calls[number].for_later_turn() for number in left)
        before = (each for each in whole.readings if each.number <= left[-1])
        readings = tuple(replace(each, number=bisect_left(left, each.number)) for each in before)
        return Inheritance(calls, readings=readings, owed=whole.owed, shown=shown)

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


def unmended(turns: Iterable[Turn], left: Inheritance) -> list[Turn]:
    """The unfinished turns whose effects are still not to be repeated unasked."""
    names = {call.start.fingerprint for call in left.calls if call.is_of_earlier_turn}
    return [t for t in turns if any(call.start.fingerprint in names for call in t.left.calls)]


def undeleted(turns: Iterable[Turn]) -> list[Turn]:
    return [turn for turn in turns if not turn.is_deleted]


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
    inherited: Inheritance = Inheritance()
    """From the run in `reuse`, or from earlier turns that did not complete."""
    edition: int = 2
    """Of the rules that it began under. It keeps them, since Temporal replays it through them."""
    nonce: str = ""
    """Sets it apart from any other run that has had its id."""
    budget_from: BudgetSource = "user"
    """Where `limits.max_context_chars` came from."""
    injected: dict[str, Any] = field(default_factory=dict)
    """The inputs for `InjectedToolArg`s, which only tools see. A store keeps each as `None`."""
    brought: tuple[str, ...] = ()
    """The names of the caller's values that are never saved, and that the run cannot do without."""
    dropped_inputs: tuple[str, ...] = ()
    """Those of earlier turns that do not live on: a deleted turn's, and injected ones."""
    checks_new_effects: bool = False
    """An effect that the model's first plan did not name must be one that the task may need."""
    confirms_by_default: bool = False
    """The user passed no `confirm`, and the model is a small one."""
    today: str = ""
    """The day that it began, as a step is told it. A step's prompt must not change overnight."""
    has_routines: bool = False
    """Its planner has `routines=`, which is brought up to date when the run ends."""
    created_at: datetime | None = None
    """Set by whatever keeps the run. No two in one store or one agent's memory have the same."""
    rules: tuple[str, ...] = ()
    """The tools in `confirm` that have a rule. The agent that holds the run supplies the rule."""
    has_review: bool = False
    """Its planner overrides `review`, and must accept the result before the run completes."""

    @property
    def context_chars(self) -> int:
        """The budget: how much of the results one prompt may hold."""
        return self.limits.max_context_chars or USUAL_CONTEXT_CHARS

    @property
    def brief_chars(self) -> int:
        """The budget for history and excerpts, which do not grow with a model's window."""
        budget = self.context_chars
        return budget if self.budget_from == "user" else min(budget, BRIEF_CHARS)

    @property
    def stored_chars(self) -> int:
        """The budget for a text that is recorded for a model to read. It must fit in a payload."""
        return min(self.context_chars, USUAL_CONTEXT_CHARS)

    @property
    def held(self) -> list[Turn]:
        """The turns that it follows, and the one that it replaces."""
        return [*self.turns, *filter(None, [self.reuse])]

    @property
    def unmended(self) -> list[Turn]:
        return unmended(self.turns, self.inherited)

    @property
    def offered(self) -> Inheritance:
        """`inherited`, with what the earlier turns still hold of their calls and replies."""
        held = {call.start.fingerprint: call for turn in self.turns for call in turn.left.calls}
        calls = (
            replace(call, start=own.start, result=own.result)
            if call.is_of_earlier_turn and (own := held.get(call.start.fingerprint))
            else call
            for call in self.inherited.calls
        )
        unfinished = reversed(self.unmended)
        replies = (*self.inherited.replies, *(r for turn in unfinished for r in turn.left.replies))
        return replace(self.inherited, calls=tuple(calls), replies=replies)

    @cached_property
    def earlier(self) -> dict[int, KeptStep]:
        """The steps of the earlier turns, by id."""
        return {kept.step.id: kept for turn in self.turns for kept in turn.steps}

    def inputs_from(self, turns: Iterable[Turn]) -> dict[str, Any]:
        """Those that live on in this run."""
        return {n: value for n, value in inputs_of(turns).items() if n not in self.dropped_inputs}

    def inputs_beyond(self, turns: Iterable[Turn]) -> dict[str, Any]:
        """Those that the turns do not already hold."""
        held = self.inputs_from(turns)
        return {n: v for n, v in self.inputs.items() if n not in held or held[n] is not v}

    @property
    def remembered(self) -> list[KeptStep]:
        """Those of them that a model may be told of."""
        return [kept for turn in undeleted(self.turns) for kept in turn.steps]

    def earlier_steps(self, status: StepStatus) -> list[Step]:
        """One that was interrupted counts as failed, so that code goes on from its variables."""
        wanted = (status, "running") if status == "failed" else (status,)
        return [kept.step for kept in self.earlier.values() if kept.status in wanted]

    @cached_property
    def tool_named(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.tools or ()}

    @cached_property
    def read_only(self) -> frozenset[str]:
        return frozenset(tool.name for tool in self.tools or () if tool.read_only)

    @cached_property
    def stock_texts(self) -> tuple[str, ...]:
        """The texts for no matches that reads have given before, unless the task has them."""
        seen = ((text, t) for t in self.tools or () if t.read_only for text in t.seen_texts)
        return tuple(
            text
            for text, tool in seen
            if says_nothing_matches(text, tool) and text not in self.task
        )

    @property
    def max_parallel_jobs(self) -> int:
        """How many steps and items may run at once."""
        has_budget = self.limits.max_model_calls is not None or self.limits.max_tokens is not None
        has_budget = has_budget or bool(self.call_limits)
        return 1 if has_budget and not self.jobs_share_memory else self.limits.max_concurrency

    @cached_property
    def has_tables(self) -> bool:
        values = [*self.inputs.values(), *(kept.value for kept in self.earlier.values())]
        is_returned = any("DataFrame" in (tool.returns or "") for tool in self.tools or ())
        return is_returned or any(map(is_table, values))

    def only_draws(self, tool: str | None) -> bool:
        """No model sees a figure, so a result that such a tool was given is still unread."""
        return self.edition > 2 and self.spec_of(tool or "").returns == "Figure"

    def hides(self, tool: str) -> bool:
        return self.is_scoped and tool not in self.tool_named

    def spec_of(self, tool: str) -> ToolSpec:
        return self.tool_named.get(tool) or ToolSpec(tool)

    def shown(self, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments for the person who is to approve it."""
        return as_received(args, self.spec_of(tool)) if self.edition > 2 else args

    def usable_by(self, step: Step) -> Collection[str]:
        """The names of the tools that a step can call."""
        if step.kind == "tool" or step.replan:
            return [step.tool] if step.tool else []
        if step.kind == "code":
            return tools_called_by(step, self.tools or ())
        return self.tool_named if step.tools is None else step.tools

    def calls_effects(self, step: Step) -> bool:
        """Whether the step can call a tool that is not declared read-only."""
        return self.tools is None or not self.read_only.issuperset(self.usable_by(step))

    def confirms(self, tool: str, *, is_read: bool | None = None) -> bool:
        """Whether a person must approve its calls. `is_read` is for one that middleware brings."""
        is_read = tool in self.read_only if is_read is None else is_read
        return tool in self.confirm or (self.confirms_all and not is_read)

    def calls_confirmed(self, step: Step) -> bool:
        """Whether the step can call a tool under `confirm`."""
        return any(map(self.confirms, self.usable_by(step)))

    def takes_turns(self, step: Step) -> bool:
        """Whether the step's items go one at a time."""
        return self.calls_effects(step) or (self.confirms_in_turn and self.calls_confirmed(step))

    def has_effects(self, step: Step) -> bool:
        """Whether doing the step twice might do harm."""
        declares_nothing = self.custom_executor and not self.read_only
        return declares_nothing or self.calls_effects(step)
