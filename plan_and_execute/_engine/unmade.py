"""The effects that an agent step's model asked for and did not get, and who must hear of them.

The model has read each error, but its last words do not say for certain whether the step did its
job: a file that is missing may be the answer, and a mail that bounced is not.
"""

from plan_and_execute._engine.jobs import Failure, Outcome, Surprise
from plan_and_execute._engine.ledger import Call
from plan_and_execute._engine.state import RunState, StepState, WorkItem
from plan_and_execute._engine.tries import has_failed
from plan_and_execute._plan.python.scope import functions_of, outline, tools_of_asks
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.surprises import gist
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import call_text, excerpt, listed, to_text

_SHOWN_CHARS = 200


def unmade_lines(state: StepState, run: RunState) -> list[str]:
    """What a model must be told before it answers for a step that has completed."""
    works = state.works.values()
    lines = [failure_line(call) for work in works for call in _unmade_by(work, run)]
    for work in works:
        for key, result in run.log.transcripts[work.id].results.items():
            if key.turn >= 0 and result.is_made_up and not run.log.at(work.id, key):
                lines.append(f"Middleware answered in place of a tool: {excerpt(result.text, 500)}")
    called = {call.start.tool for call in run.calls_of(state)}
    for tools in _lent_by(state.step, run) if state.spend.calls else ():
        if tools and run.settings.read_only.isdisjoint(tools) and called.isdisjoint(tools):
            lines.append(f"Its model made no call of {listed(tools)}, whatever it says.")
    return lines


def _lent_by(step: Step, run: RunState) -> list[list[str]]:
    """The tools that an agent step names, or those of each `ask` in code."""
    if step.code is None or run.settings.edition == 2:
        return [[*(step.tools or ())]]
    functions = functions_of(run.settings.tools or ())
    lent = filter(None, tools_of_asks(outline(step.code).tree))
    return [[functions[n].name if n in functions else n for n in names] for names in lent]


def made_lines(state: StepState, run: RunState) -> list[str]:
    """What a model or a sub-plan had done in a step that then failed. The plan does not show it."""
    calls = (call for work in state.works.values() for call in _effects_of(work, run))
    lines = dict.fromkeys(
        f"{call_text(c.start.tool, c.start.args)} -> {excerpt(c.result.text, _SHOWN_CHARS)}"
        for c in calls
        if c.status == "completed" and not has_failed(c, run.settings, run.log)
    )
    return ["It had made these calls. Do not repeat them:", *lines] if lines else []


def _unmade_by(work: WorkItem, run: RunState) -> list[Call]:
    """Those that failed or gave an error, and were not then made. A model's in code count too."""
    unmade: dict[str, Call] = {}
    for call in _effects_of(work, run):
        unmade.pop(call.start.asked, None)
        if call.start.key.turn >= 0 and has_failed(call, run.settings, run.log):
            unmade[call.start.asked] = call
    return [*unmade.values()]


def failure_line(call: Call) -> str:
    failure, what = call.result.failure, call_text(call.start.tool, call.start.args)
    return f"{what} failed: {excerpt(failure.message if failure else call.result.text, 500)}"


def stop_for_unmade(work: WorkItem, outcome: Outcome, run: RunState) -> Failure | None:
    """The surprise at which an agent step that has ended in words is to stop, if any.

    It stops before a planned effect. Otherwise it goes on if its model went on to another effect,
    or was free to choose its tools and is itself the one to answer.
    """
    step, answer = work.state.step, ((run.plan and run.plan.answer) or "").strip()
    if step.kind != "agent" or run.settings.edition == 2 or outcome.is_recovered:
        return None
    for call in _unmade_by(work, run):
        start = call.start
        name = digest([start.tool, gist(failure_line(call), start.args.values()), step.id])
        later = (s.step for s in run.current_steps if s.position > work.state.position)
        is_acted_on = any(map(run.settings.calls_effects, (s for s in later if s.tool or s.code)))
        after = (each for each in _effects_of(work, run) if _follows(each, call))
        has_gone_on = not all(has_failed(each, run.settings, run.log) for each in after)
        # A text that only reads as an error may be data, and the summarizer is told of it.
        is_read = answer == f"${{{step.id}}}" or not (answer or call.result.failure)
        is_free = step.tools is None and is_read
        is_seen = name in run.log.expected or start.key == outcome.from_call
        if not is_seen and (is_acted_on or not (has_gone_on or is_free)):
            words = excerpt(to_text(outcome.value), _SHOWN_CHARS)
            message = f"{failure_line(call)}\nThe step's model then said: {words}"
            return Failure(message, surprise=Surprise(start.key, start.tool, name, "unmade"))
    return None


def _effects_of(work: WorkItem, run: RunState) -> list[Call]:
    """A model's, and a sub-plan's, which may make up for those."""
    calls = (c for c in run.log.of(work.id) if c.start.key.turn >= 0 or c.start.key.is_nested)
    return sorted((c for c in calls if not c.start.is_read), key=lambda call: call.number)


def _follows(later: Call, call: Call) -> bool:
    """Whether it was asked for once the call's result was known."""
    one, other = later.start.key, call.start.key
    return one.turn > other.turn if one.place == other.place else later.number > call.number
