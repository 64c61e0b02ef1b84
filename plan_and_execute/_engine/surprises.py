"""Who must look at a surprising result, or a person's reply, before anything rests on it.

A job stops at one, with a failure that names it. From then on its call is in doubt. If the planner
or a person says to go on, the step is replayed, as after a pause. Otherwise the failure stands.
"""

import re
from typing import Any, Literal

from plan_and_execute._engine.calls import ask_about_surprise
from plan_and_execute._engine.jobs import Failure, PauseRequest, Surprise
from plan_and_execute._engine.state import RunState, WorkItem
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import ANSWER
from plan_and_execute._plan.python.scope import functions_of, outline
from plan_and_execute._plan.python.uses import ANY, uses_of
from plan_and_execute._plan.python.writing import as_python
from plan_and_execute._plan.references import needs, steps_referred_to
from plan_and_execute._plan.result_parts import Done
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import excerpt, to_text

GO_ON = "<go on>"
"""The `answer` of the plan that stands for those words."""
_GO_ON = re.compile(
    r"(?:```\w*\n)?\W*(?:answer\(\W+)?(?:go[ _-]?on|continue|继续)\W*", re.IGNORECASE
)
_CLAUSE_END = re.compile(r"[.!,;:\n—]| - ")
_CLAUSE = re.compile(r"\W*(?:so |please )?go on[\s*\"'`]*", re.IGNORECASE)
_MORE_THAN_A_REASON = re.compile(
    r"\{|^\s*[\w.]+(?:\(| =)|^\s*\d+[.)] |\b(?:but|if|unless|except|after|then|instead|with)\b",
    re.IGNORECASE | re.MULTILINE,
)
_IF_FINE = "reply with only the words: go on"
_MOST_SHOWN = 20
_SHOWN_CHARS = 500


def says_go_on(reply: str) -> bool:
    """The words alone, or before or after a reason that holds no plan and no condition."""
    if len(reply := reply.strip()) > 400:
        return False
    clauses = [each for each in _CLAUSE_END.split(reply) if each.strip()]
    is_said = any(map(_CLAUSE.fullmatch, clauses[:1] + clauses[-1:]))
    return bool(_GO_ON.fullmatch(reply)) or (is_said and not _MORE_THAN_A_REASON.search(reply))


def shown(run: RunState) -> dict[str, str]:
    """What the planner is told of the open surprises, by name. "Go on" covers no other."""
    messages: dict[str, str] = {}
    for work, doubt in run.log.doubts.items():
        failure = run.log.transcripts[work].results[doubt.surprise.key].failure
        if failure is not None and len(messages) < _MOST_SHOWN:
            messages.setdefault(doubt.surprise.name, excerpt(failure.message, _SHOWN_CHARS))
    return messages


def kind_in_doubt(run: RunState) -> Literal["", "result", "reply"]:
    """`"reply"` if each open surprise is a person's, and empty if there is none."""
    kinds = {doubt.surprise.kind for doubt in run.log.doubts.values()}
    return "reply" if kinds == {"reply"} else "result" if kinds else ""


def question_for_planner(run: RunState) -> str:
    """It ends in the middle of the second choice, which the advice on replans completes."""
    messages = [*shown(run).values()]
    each = "".join(f"{message}\n" for message in messages) * (len(messages) > 1)
    if kind_in_doubt(run) == "reply":
        return (
            f"{each}The plan stopped for you to read the user's reply. Do one of two things.\n"
            f"- If the rest of the plan can use it as it is, {_IF_FINE}\n"
            "- Otherwise do what the user now wants."
        )
    if all(doubt.surprise.kind == "unmade" for doubt in run.log.doubts.values()):
        return (
            f"{each}The plan stopped because a step ended although a call of it had failed. Do "
            f"one of two things.\n- If the step has done its job all the same, {_IF_FINE}\n"
            "- Otherwise find another way to do the task."
        )
    what = "each of those results, which look" if each else "a result that looks"
    return (
        f"{each}The plan stopped at {what} wrong. Do one of two things.\n"
        "- If the call did work, and the rest of the plan can use the result exactly as it is (a "
        f"text stays that text, and does not become an empty list), {_IF_FINE}\n"
        "- Otherwise find another way to do the task."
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
    value = run.log.transcripts[work.id].results[surprise.key].value
    if surprise.kind == "reply":
        has_effects = any(each.kind != "agent" and _acts(each, run) for each in [step, *later])
        if settings.plan is not None or not has_effects:
            return True
    elif surprise.tool not in settings.read_only:
        return False
    elif _was_foretold(surprise.tool, value, run) or (
        step.kind != "code" and _only_models_read(step, later, run)
    ):
        return True
    return _is_tested(work, later, surprise, ANY if surprise.kind == "reply" else value, run)


def _was_foretold(tool: str, value: Any, run: RunState) -> bool:
    """Whether it is a stock text that the planner was shown. A routine may be older than that."""
    spec, is_new_code = run.settings.spec_of(tool), run.plan is not None and not run.plan.routines
    texts = spec.seen_texts if is_new_code else spec.seen_for_empty
    return isinstance(value, str) and value in texts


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


def _is_tested(
    work: WorkItem, later: list[Step], surprise: Surprise, value: Any, run: RunState
) -> bool:
    """Whether code tests it first, or has no effects and only asks a model about it.

    It must never get to an effect, tested or not.
    """
    step, functions = work.state.step, functions_of(run.settings.tools or ())
    name = next((name for name, tool in functions.items() if tool.name == surprise.tool), "")
    effects = {name for name, tool in functions.items() if not tool.read_only}
    names = {n: f"result_{n}_" for n in (*run.settings.earlier, *run.steps)}
    own = as_python(step, names) if step.code is None else step.code
    used = ", ".join(names.get(n, "None") for n in steps_referred_to(run.plan and run.plan.answer))
    code = "\n".join([own, *(as_python(each, names) for each in later), f"{ANSWER}({used})"])
    args = (arg for call in run.log.at(work.id, surprise.key) for arg in call.start.args.values())
    try:
        uses = uses_of(code, name, surprise.line or 1, effects, value, " ".join(map(to_text, args)))
    except PlanError:  # the steps do not read as one program
        return False
    if not uses or any("effect" in each for each in uses):
        return False
    only_reads = effects.isdisjoint(outline(code).read)
    return all(each[:1] == ["test"] or (only_reads and {*each} == {"ask"}) for each in uses)
