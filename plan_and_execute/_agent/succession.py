"""A run whose work another has taken up is marked, so that the work does not go on twice."""

from collections.abc import Callable

from plan_and_execute._agent.options import Runs
from plan_and_execute._agent.requests import StartRequest
from plan_and_execute._engine.records import RunTakenUp
from plan_and_execute._engine.settings import Conversation, RunSettings
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.step import Step
from plan_and_execute._runtime.journal import Hold, RunJournal
from plan_and_execute._runtime.safeguards import Safeguards


def brought_up_to_date(
    runs: Runs, request: StartRequest
) -> tuple[RunResult | None, RunResult | None]:
    """The request's `after` and `reuse` as they stand now. It blocks.

    Either may be from before a retry, and a run to reuse may have been replaced already.
    """
    reuse = _as_it_stands(runs, request.reuse)
    while (by := getattr(_conversation(reuse), "taken_up_by", None)) and runs.has(by):
        if not (successor := runs.read(by))._conversation.is_replacement:
            break
        if reuse and reuse._conversation.inheritance().calls:  # only the same caller gets these
            successor._conversation.caller = reuse._conversation.caller
        reuse = successor
    return _as_it_stands(runs, request.after), reuse


def _as_it_stands(runs: Runs, old: RunResult | None) -> RunResult | None:
    if old is None or (then := _conversation(old)) is None or not runs.has(old.run_id):
        return old
    new = runs.read(old.run_id)
    is_same_run = (new._conversation.nonce, new.input) == (then.nonce, old.input)
    has_moved_on = old.status != "completed" or new._conversation.taken_up_by
    has_moved_on = has_moved_on or any(turn.is_deleted for turn in new._conversation.turns)
    if not (is_same_run and has_moved_on):
        return old
    new._conversation.turns[-1].injected = then.turns[-1].injected  # a store has no values
    new._conversation.caller = then.caller
    return new


def _conversation(result: object) -> Conversation | None:
    """`None` for anything that `StartRequest` is about to refuse."""
    return getattr(result, "_conversation", None)


def run_taken_up(
    new: RunSettings, reused: RunResult | None, followed: RunResult | None, guards: Safeguards
) -> RunResult | None:
    """The run that a new one replaces, or follows after a failure, if it may make effects.

    Under a `thread_limit` any call counts, since the new run gets all that the old one left.
    """
    steps = new.plan.steps if new.plan and reused else [Step(id=0)]
    may_act = new.is_scoped or any(step.replan or new.has_effects(step) for step in steps)
    if new.plan_only or not (may_act or guards.has_thread_limit):
        return None
    return reused or (followed if followed and followed.error else None)


def taking_up(
    runs: Runs, old: RunResult, new: RunSettings, start: Callable[[], RunJournal]
) -> RunJournal:
    """Mark the old run, and start the new one. It blocks."""
    before = _mark(runs, old, new.run_id, must_be_first=new.reuse is not None)
    try:
        return start()
    except Exception:
        _mark(runs, old, before)
        raise


def _mark(runs: Runs, old: RunResult, by: str | None, *, must_be_first: bool = False) -> str | None:
    """Returns the mark that was there. The result has it too, since a run may not be kept."""
    hold, conversation = Hold(old.run_id), old._conversation
    try:
        journal = runs.claim(old.run_id, hold) if runs.has(old.run_id) else None
        if journal is not None and journal.run.settings.nonce != conversation.nonce:
            journal = None  # another run has had the id since
        before: str | None = journal.run.taken_up_by if journal else conversation.taken_up_by
        if must_be_first:
            raise_if_taken_up(runs, old.run_id, before, "reused")
        if journal is not None:
            journal.append(RunTakenUp(by))
    finally:
        runs.release(hold)
    conversation.taken_up_by = by
    return before


def raise_if_taken_up(runs: Runs, run_id: str, by: str | None, done_again: str) -> None:
    if by is not None:
        way = "That run is gone: start a new one"
        if runs.has(by):
            way = "Go on from that run instead: retry it, or ask for what is left in a new turn"
        raise RunError(
            f"Run {run_id!r} cannot be {done_again}: run {by!r} has taken up its work, so calls "
            f"could be repeated. {way}."
        )
