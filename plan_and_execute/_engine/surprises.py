"""Who must look at a surprising result, or a person's reply, before anything rests on it.

A job stops at one, with a failure that names it. From then on its call is in doubt. If the planner
or a person says to go on, the step is replayed, as after a pause. Otherwise the failure stands.
"""

import re
from typing import Literal

from plan_and_execute._engine.calls import ask_about_surprise
from plan_and_execute._engine.jobs import Failure, PauseRequest, Surprise
from plan_and_execute._engine.state import RunState, WorkItem
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import ANSWER
from plan_and_execute._plan.python.scope import functions_of, outline
from plan_and_execute._plan.python.uses import uses_of
from plan_and_execute._plan.python.writing import as_python
from plan_and_execute._plan.references import needs, steps_referred_to
from plan_and_execute._plan.result_parts import Done
from plan_and_execute._plan.step import Step

GO_ON = "<go on>"
"""The `answer` of the plan that stands for those words."""
_GO_ON = re.compile(
    r"(?:```\w*\n)?\W*(?:answer\(\W+)?(?:go[ _-]?on|continue|继续)\W*", re.IGNORECASE
)
_IF_FINE = "reply with only the words: go on"


def says_go_on(reply: str) -> bool:
    return len(reply) < 80 and _GO_ON.fullmatch(reply.strip()) is not None


def kind_in_doubt(run: RunState) -> Literal["", "result", "reply"]:
    """`"reply"` if each open surprise is a person's, and empty if there is none."""
    kinds = {doubt.surprise.kind for doubt in run.log.doubts.values()}
    return "reply" if kinds == {"reply"} else "result" if kinds else ""


def question_for_planner(run: RunState) -> str:
    if kind_in_doubt(run) == "reply":
        return (
            "The plan stopped for you to read the user's reply. If the rest of the plan can use it "
            f"as it is, {_IF_FINE}. Otherwise do what the user now wants."
        )
    return (
        "The plan stopped at a result that looks wrong. If the call did work, and the rest of the "
        f"plan can use that result as it is, {_IF_FINE}. Otherwise find another way to do the task."
    )


def question_for_person(work: WorkItem, failure: Failure, run: RunState) -> PauseRequest:
    """`True` approves the next call in that place."""
    surprise = failure.surprise
    assert surprise is not None
    calls = run.log.at(work.id, surprise.key)
    args, made = (calls[-1].start.args, calls[-1].start.fingerprint) if calls else ({}, "")
    key, message = surprise.key.approval(len(calls)), ask_about_surprise(failure)
    return PauseRequest("unknown", message, key, surprise.tool, args, fingerprint=made)


def is_vouched_for(work: WorkItem, surprise: Surprise, run: RunState) -> bool:
    """Whether it has been accepted since its job began, or a person gave it as the result."""
    decisions = run.log.transcripts[work.id].decisions.items()
    return (
        surprise.name in run.log.expected
        or any(call.is_given_by_hand for call in run.log.at(work.id, surprise.key)[-1:])
        or any(k.subject == surprise.key and isinstance(d.value, Done) for k, d in decisions)
    )


def needs_no_look(work: WorkItem, surprise: Surprise, run: RunState) -> bool:
    """Whether the plan deals with it. That is never so for an effect, on which the status rests."""
    settings, step = run.settings, work.state.step
    later = [each.step for each in run.current_steps if each.position > work.state.position]
    if surprise.kind == "reply":
        has_effects = any(each.kind != "agent" and _acts(each, run) for each in [step, *later])
        if settings.plan is not None or not has_effects:
            return True
    elif surprise.tool not in settings.read_only:
        return False
    elif _was_foretold(surprise, run) or (
        step.kind == "tool" and _only_models_read(step, later, run)
    ):
        return True
    return _is_tested(step, later, surprise, run)


def _was_foretold(surprise: Surprise, run: RunState) -> bool:
    """Whether it is a stock text that the planner was shown. A routine may be older than that."""
    texts = run.settings.spec_of(surprise.tool).seen_texts
    is_new_code = run.plan is not None and not run.plan.routines
    return is_new_code and any(surprise.name == Surprise.name_of(surprise.tool, t) for t in texts)


def _acts(step: Step, run: RunState) -> bool:
    return not step.replan and run.settings.calls_effects(step)


def _only_models_read(step: Step, later: list[Step], run: RunState) -> bool:
    answer = run.plan.answer if run.plan else None
    is_read = not answer and run.settings.has_summarizer
    for each in later:
        uses_it = step.id in needs(each)
        if each.replan or (each.kind == "agent" and (uses_it or each.depends_on is None)):
            is_read = True
        elif uses_it or each.kind == "code" or _acts(each, run):
            return False
    return is_read and step.id not in steps_referred_to(answer)


def _is_tested(step: Step, later: list[Step], surprise: Surprise, run: RunState) -> bool:
    """Whether code tests it first, or has no effects and only asks a model about it.

    A reply must never get to an effect, tested or not.
    """
    functions = functions_of(run.settings.tools or ())
    name = next((name for name, tool in functions.items() if tool.name == surprise.tool), "")
    effects = {name for name, tool in functions.items() if not tool.read_only}
    names = {n: f"result_{n}_" for n in (*run.settings.earlier, *run.steps)}
    own = as_python(step, names) if step.code is None else step.code
    used = ", ".join(names.get(n, "None") for n in steps_referred_to(run.plan and run.plan.answer))
    code = "\n".join([own, *(as_python(each, names) for each in later), f"{ANSWER}({used})"])
    try:
        uses = uses_of(code, name, surprise.line or 1, effects)
    except PlanError:  # the steps do not read as one program
        return False
    if not uses or (surprise.kind == "reply" and any("effect" in each for each in uses)):
        return False
    only_reads = effects.isdisjoint(outline(code).read)
    return all(each[:1] == ["test"] or (only_reads and {*each} == {"ask"}) for each in uses)
