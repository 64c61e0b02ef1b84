"""Reading a planner's reply.

A reply may hold several things that look like a plan. In order of trust: JSON that calls itself
one, YAML, JSON that only has the shape of one, and a list in prose. Steps that the
choice would leave out, and that are no example, repeat or alternative, get the reply refused.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.json_yaml import YAML_START
from plan_and_execute._plan.files.lists import marker_of
from plan_and_execute._plan.files.text_files import CutOffError, LimitError
from plan_and_execute._plan.plan import Plan, renumber
from plan_and_execute._plan.replies.json_search import (
    json_values,
    line_before,
    read_json,
    unquoted,
    visible_text,
)
from plan_and_execute._plan.replies.prose import (
    ANNOUNCES_CORRECTION,
    ANNOUNCES_EXAMPLE,
    SeveralPlansError,
    announces_alternative,
    announces_more_steps,
    before_next_task,
    last_line,
    list_outline,
    outside_steps,
    refuse_steps_around,
)
from plan_and_execute._plan.replies.reasoning import without_thinking
from plan_and_execute._plan.replies.repair import JsonSpan
from plan_and_execute._plan.replies.shapes import (
    bare_outline,
    has_work,
    named_outline,
    outline_of,
    yaml_outline,
)
from plan_and_execute._plan.replies.steps import (
    RawPlan,
    StepReader,
    is_placeholder,
    is_step,
    looks_like_filler,
)

__all__ = ["CutOffError", "parse_plan", "read_json", "read_reply", "without_thinking"]

_NEW_TURN = re.compile(r"^\W{0,4}(?:human|user|task|question|用户|问题)[:：]|<\|", re.I | re.M)
_NAMES_STEPS = re.compile(r"""[{,，｛]\s*+\\?["'“]?(?:steps|plan|tasks)\b""", re.IGNORECASE)
_GOES_ON = re.compile(r"""[\s\]]*+,\s*+(?:"\w++"\s*+:|\{\s*+"(?!steps))""")
_INTRODUCES = re.compile(r"(?:[:：>`]|json|(?:plan|steps) (?:is|are|=)) ?$", re.IGNORECASE)
_MAX_YAML_BLOCKS = 10
_BETWEEN_STEPS = re.compile(r"(?:[\s,\d.):*#-]|```(?:json)?|</?tool_call>|step)*", re.IGNORECASE)


def parse_plan(text: str) -> Plan:
    """Read a model's reply as a plan: JSON (with slips), YAML, or a numbered or bulleted list.

    Tool names and references are not checked here.

    Raises:
        PlanError: The reply holds no plan or several, is cut off, or is over 1 MB or 100 levels
            deep.
    """
    return read_reply(text)


def read_reply(text: str, *, first_id: int = 1, tools: Collection[str] | None = None) -> Plan:
    """`parse_plan`, for a planner that knows where its ids start and which tools there are.

    Raises:
        CutOffError: The reply stops inside the plan, or inside its reasoning.
        PlanError: It holds no plan or several, or is past a limit.
    """
    text = before_next_task(unquoted(visible_text(text)), first_id)
    if not text:
        raise PlanError("The reply is empty.")
    reply = _Reply(text, first_id, tools)
    plan = (
        reply.choose(reply.named_plans())
        or reply.choose(reply.yaml_plans())
        or reply.choose(reply.bare_plans())
        or reply.plan_from(list_outline(text, first_id))
    )
    if plan is None:
        raise PlanError('The reply holds no plan. Expected JSON such as {"steps": [...]}.')
    return plan


@dataclass(frozen=True, slots=True)
class _Candidate:
    """JSON or YAML that may be the plan: the plan that it gives, or why it gives none."""

    outcome: Plan | PlanError
    lead_in: str
    """The prose since the JSON or YAML before it."""
    place: slice
    """Where it stands in the reply."""


def _is_in_doubt(candidate: _Candidate) -> bool:
    plan = candidate.outcome
    if isinstance(plan, PlanError) or _is_example(candidate):
        return True
    return plan.answer is None and all(map(looks_like_filler, plan.steps))


def _replaces(later: _Candidate, chosen: _Candidate) -> bool:
    if ANNOUNCES_CORRECTION.search(later.lead_in):
        return True
    # "Part two" does not stand in for a part one that is broken.
    is_part = isinstance(chosen.outcome, PlanError) and announces_more_steps(
        last_line(later.lead_in)
    )
    return _is_in_doubt(chosen) and not (_is_example(later) or is_part)


def _place(found: JsonSpan) -> slice:
    return slice(found.start, found.end)


def _is_example(candidate: _Candidate) -> bool:
    last_sentence = re.split(r"[.!。]\s", candidate.lead_in[-200:].replace("e.g.", "example"))[-1]
    is_announced = re.search(r"here(?: is|'s) (?:the|my) plan", last_sentence, re.IGNORECASE)
    return bool(ANNOUNCES_EXAMPLE.search(last_sentence)) and not is_announced


def _is_template(plan: Plan) -> bool:
    """Whether the model only repeated the format that it was asked for."""
    if not plan.steps:
        return plan.answer in ("...", "…")
    return all(map(is_placeholder, plan.steps))


class _Reply:
    """One reply: the candidates for its plan in the order written, and the choice among them."""

    def __init__(self, text: str, first_id: int, tools: Collection[str] | None) -> None:
        self._text = text
        self._first_id = first_id
        self._tools = tools
        self._values = outside_steps(text, list(json_values(text)), first_id)
        ends = [0, *(found.end for found in self._values)]
        self._lead_ins = [
            text[end : found.start] for end, found in zip(ends, self._values, strict=False)
        ]

    def plan_from(self, outline: RawPlan | None) -> Plan | None:
        if outline is None:
            return None
        reader = StepReader(self._first_id, self._tools)
        steps = [reader.read(draft) for draft in outline.steps]
        plan = Plan(steps=steps, answer=reader.with_numbers(outline.answer))
        return plan if len({step.id for step in steps}) == len(steps) else renumber(plan)

    def choose(self, candidates: list[_Candidate]) -> Plan | None:
        """The first plan, unless it is broken, was only an example, or a later one corrects it.

        Raises:
            SeveralPlansError: The reply has other steps, which would be lost.
            PlanError: The plan is broken.
        """
        if not candidates:
            return None
        chosen = candidates[0]
        for later in candidates[1:]:
            if _NEW_TURN.search(later.lead_in) and isinstance(chosen.outcome, Plan):
                break
            if _replaces(later, chosen):
                chosen = later
            elif self._adds_steps(later, chosen):
                raise SeveralPlansError(under=last_line(later.lead_in))
        if isinstance(chosen.outcome, PlanError):
            raise chosen.outcome
        self._refuse_other_forms(chosen)
        return chosen.outcome

    def _adds_steps(self, later: _Candidate, chosen: _Candidate) -> bool:
        if _is_example(later) or announces_alternative(last_line(later.lead_in)):
            return False
        if isinstance(later.outcome, PlanError):  # a repeat may run into the token limit
            first, second = ("".join(self._text[c.place].split()) for c in (chosen, later))
            return not first.startswith(second)
        is_repeat = isinstance(chosen.outcome, Plan) and later.outcome.steps == chosen.outcome.steps
        return not (is_repeat or all(map(looks_like_filler, later.outcome.steps)))

    def _refuse_other_forms(self, chosen: _Candidate) -> None:
        """Look for steps that were no candidates, because they are written in another form."""
        turn = _NEW_TURN.search(self._text, chosen.place.stop)
        end = turn.start() if turn else len(self._text)
        refuse_steps_around(chosen.lead_in, self._text[chosen.place.stop : end], self._first_id)
        for found, lead_in in zip(self._values, self._lead_ins, strict=True):
            is_list = isinstance(found.value, list) and has_work(found.value)
            if is_list and chosen.place.stop <= found.start < end and self._stands_alone(found):
                lists = self._candidates(bare_outline(found.value), lead_in, _place(found))
                if any(self._adds_steps(later, chosen) for later in lists):
                    raise SeveralPlansError(under=last_line(lead_in))

    def yaml_plans(self) -> list[_Candidate]:
        candidates: list[_Candidate] = []
        end = 0
        for _ in range(_MAX_YAML_BLOCKS):
            try:
                found = yaml_outline(self._text[end:], self._tools)
                plan = found and self.plan_from(found[0])
            except PlanError as error:
                if not candidates or isinstance(error, LimitError):
                    raise
                start = YAML_START.search(self._text, end)
                place = slice(start.start() if start else end, None)
                return [*candidates, _Candidate(error, self._text[end : place.start], place)]
            if found is None or plan is None:
                break
            place = slice(end + found[1].start, end + found[1].stop)
            candidates.append(_Candidate(plan, self._text[end : place.start], place))
            end = place.stop
        return candidates

    def named_plans(self) -> list[_Candidate]:
        candidates = []
        for found, lead_in in zip(self._values, self._lead_ins, strict=True):
            try:
                candidates += self._candidates(self._named_outline(found), lead_in, _place(found))
            except LimitError:
                raise
            except PlanError as error:
                candidates.append(_Candidate(error, lead_in, _place(found)))
        return candidates

    def _named_outline(self, found: JsonSpan) -> RawPlan | None:
        if found.error and _NAMES_STEPS.search(self._text, found.start, found.end):
            raise found.error
        outline = named_outline(found.value, self._tools)
        if outline and _GOES_ON.match(self._text, found.end):
            raise PlanError("The plan's JSON is closed too early: more of it follows.")
        return outline

    def bare_plans(self) -> list[_Candidate]:
        candidates: list[_Candidate] = []
        for run, lead_in in self._runs():
            place = slice(run[0].start, run[-1].end)
            if error := next((found.error for found in run if found.error), None):
                candidates.append(_Candidate(error, lead_in, place))
            elif self._text[run[-1].end :].strip() == ",":
                raise CutOffError("The reply was cut off between two steps.")
            elif len(run) > 1:
                candidates += self._candidates(
                    outline_of([found.value for found in run]), lead_in, place
                )
            else:
                candidates += self._candidates(bare_outline(run[0].value), lead_in, place)
        return candidates

    def _runs(self) -> list[tuple[list[JsonSpan], str]]:
        """The values that stand on their own, with steps that follow each other as one run."""
        runs: list[tuple[list[JsonSpan], str]] = []
        last = None
        for found, lead_in in zip(self._values, self._lead_ins, strict=True):
            if last and is_step(last.value) and _BETWEEN_STEPS.fullmatch(lead_in):
                runs[-1][0].append(found)
            elif self._stands_alone(found) and not named_outline(found.value, self._tools):
                runs.append(([found], lead_in))
            else:
                last = None
                continue
            last = found
        if sum(is_step(run[0].value) for run, _ in runs) > 1:
            raise PlanError('The steps are scattered through prose. Put them in one "steps" list.')
        return runs

    def _stands_alone(self, found: JsonSpan) -> bool:
        """False for JSON that is part of a sentence, or of a step in a list."""
        line = line_before(self._text, found.start)
        if marker := marker_of(line):
            return not marker.text
        if line.isspace():
            return not any(
                map(marker_of, self._text[max(found.start - 500, 0) : found.start].split("\n"))
            )
        is_object = self._text[found.start] == "{" or any(map(is_step, found.value or ()))
        return is_object or not line or bool(_INTRODUCES.search(line))

    def _candidates(self, outline: RawPlan | None, lead_in: str, place: slice) -> list[_Candidate]:
        plan = self.plan_from(outline)
        if plan is None or _is_template(plan):
            return []
        if any(step.description in ("...", "…") for step in plan.steps):
            return [_Candidate(PlanError("The plan leaves steps out, with '...'."), lead_in, place)]
        return [_Candidate(plan, lead_in, place)]
