"""Telling when an effect rests on something that is no longer so.

A retry replays old reads, and a plan's words were written before a person changed a call. This
only decides whether the effect waits for approval.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from plan_and_execute._engine.jobs import OldRead
from plan_and_execute._engine.ledger import Ledger
from plan_and_execute._engine.records import CallStarted
from plan_and_execute._engine.rereads import entries_of, name_of_read, words_in
from plan_and_execute._engine.state import RunState
from plan_and_execute._plan.references import map_strings, needs
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import call_text, to_json_data

_PROSE = re.compile(r"\w\s+\w|[^\W\x00-\x7f]{4}")


def why_outdated(call: CallStarted, is_confirmed: bool, log: Ledger) -> str:
    """Why a person should see this effect first. Empty if there is no reason."""
    if changed := log.changed_reads.get(call.step):
        return f"It may rest on {changed}, which has given something else since the run failed."
    if lookup := _old_lookup_in(call, log):
        return (
            f"It passes on what {call_text(lookup.tool, lookup.args)} gave before the run failed. "
            "That was not looked up again, since the tool is not declared read-only."
        )
    if is_confirmed or call.key.turn >= 0:  # a model has seen what came of the changed calls
        return ""
    texts: list[str] = []
    map_strings(call.args, texts.append)
    words, has_prose = words_in(call.args), call.planned or any(map(_PROSE.search, texts))
    for tool, changed_calls in log.changed_calls.items():
        made = (c for c in log.calls if c.start.tool == tool and c.status == "completed")
        true = set[str]().union(*(each.words for each in made))
        said_true, said_else = words & true, words - true
        for args, old in changed_calls if tool != call.tool else ():
            # It quotes what was not done, or has words that are not about another call.
            if said_else & old or (has_prose and said_true <= old):
                return f"It was written before you skipped or changed {call_text(tool, args)}."
    return ""


def _old_lookup_in(call: CallStarted, log: Ledger) -> CallStarted | None:
    """The undeclared lookup from before a retry, if this is the first effect to hold its result."""
    for old in log.old_lookups:
        if _holds(call, old.result.value):
            later = (each for each in log.calls[old.number + 1 :] if each.is_finished_effect)
            if not any(_holds(each.start, old.result.value) for each in later):
                return old.start
    return None


def _holds(call: CallStarted, value: Any) -> bool:
    """Whether an argument is that number, or has all of that text. One word is likely an id."""
    if isinstance(value, str) and re.search(r"\S\s", value):
        return any(isinstance(each, str) and value in each for each in call.args.values())
    return type(value) in (int, float) and any(
        type(each) in (int, float) and each == value for each in call.args.values()
    )


def reads_to_check(step: Step, run: RunState) -> tuple[OldRead, ...]:
    """The reads from before a retry on which the step's effects may rest, if it has yet to check.

    What finished effects have dealt with is left out, since they may have changed it themselves.
    """
    log, settings = run.log, run.settings
    is_due = log.old_reads and step.id not in log.changed_reads and settings.calls_effects(step)
    if not (is_due and settings.can_scope_tools and settings.edition > 2):
        return ()
    sources = _sources_of(step, run)
    to_do = {trait for call in log.calls if call.is_retried for trait in call.traits}
    done: set[str] = set()
    reads: dict[str, OldRead | None] = {}
    for call in reversed(log.calls):
        start, value = call.start, call.result.value
        if call.is_finished_effect:
            done.update(call.traits)
        elif call in log.old_reads and start.step in sources:
            rows = [dict(_cells(entry)) for entry in entries_of(value)]
            times = Counter(cell for row in rows for cell in {*row.values()})
            ids = {cell for cell in times if times[cell] == 1 and cell in done}
            keys = tuple(sorted(key for row in rows for key, cell in row.items() if cell in ids))
            is_dealt_with = any(each in done and each not in to_do for each in call.traits)
            read = OldRead(start.tool, start.args, keys, digest_without(keys, value))
            reads.setdefault(name_of_read(start), None if is_dealt_with else read)
    return tuple(filter(None, reversed(reads.values())))


def digest_without(keys: Collection[str], value: Any) -> str:
    """Of a result, less each entry that has one of these keys of `_cells`."""
    left_out = {*keys}
    return digest([each for each in entries_of(value) if left_out.isdisjoint(dict(_cells(each)))])


def _cells(entry: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """The digest of each value, after a key that also has its column: an id of 1 is no age of 1."""
    if isinstance(data := to_json_data(entry), dict | list):
        for name, each in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _cells(each, f"{place}/{name}")
    else:
        yield digest([place, data]), digest(data)


def _sources_of(step: Step, run: RunState) -> set[int | None]:
    sources: set[int | None] = {step.id}
    sees_all = False
    for each in (state.step for state in reversed([*run])):
        if sees_all or each.id in sources:
            sources |= {each.id, each.continues, *needs(each)}
            sees_all |= each.kind == "agent" and each.depends_on is None
    return sources
