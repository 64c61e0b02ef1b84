"""A plan's JSON as a model writes it. Each key is one that we know, or the plan goes back."""

from typing import Any

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.document import from_document, normalize_key
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import excerpt, to_text

FORM = '{"steps": [...]}'


def _by_name(**names: str) -> dict[str, str]:
    return {
        normalize_key(name): key for key, others in names.items() for name in (key, *others.split())
    }


_PLAN_KEYS = _by_name(steps="plan tasks 步骤", answer="final_answer 答案")
_STEP_KEYS = _by_name(**dict.fromkeys(Step.model_fields, "")) | _by_name(
    id="step step_id step_number task_id 序号",
    description="task action instruction text 描述",
    tool="tool_name",
    args="arguments parameters",
    depends_on="dependencies",
)
_REMARKS = _by_name(
    remark="goal objective task title name description summary thought reason reasoning "
    "rationale note notes assumptions expected_output version"
)
"""Keys that hold no work, and are passed over where they have no other meaning."""

_STEP_ADVICE = (
    'A step\'s keys are "tool", "args", "code", "description", "tools", "returns", "for_each", '
    '"depends_on" and "replan". A tool\'s arguments go in "args". To branch, loop or filter, write '
    'a "code" step, or end the plan with {"replan": true}.'
)
_LEFT_OUT = ("...", "…")


def plan_from(data: Any, first_id: int) -> Plan:
    """The plan in an object with steps or an answer, or in a list of steps.

    Raises:
        PlanError: It is neither, or a part of it would be lost.
    """
    if not isinstance(data, dict | list):
        raise PlanError(f"The reply holds no plan. Expected JSON such as {FORM}.")
    advice = f"Write {FORM}, with every step in that one list."
    fields = {"steps": data} if isinstance(data, list) else _fields(data, _PLAN_KEYS, advice)
    written, answer = fields.get("steps", []), fields.get("answer")
    if fields.keys() == {"steps"} and isinstance(written, dict):  # as in {"plan": {"steps": []}}
        return plan_from(written, first_id)
    if not (fields and isinstance(written, list)):
        raise PlanError(f"The reply has no list of steps. {advice}")
    if answer in _LEFT_OUT:
        raise PlanError(f'Write out "answer" in place of {answer!r}, or omit it.')
    reader = StepReader(first_id)
    steps = [reader.read(item) for item in written]
    return Plan(steps=steps, answer=None if answer is None else to_text(answer))


class StepReader:
    """Reads one plan's steps in order. How a step is read never depends on a later one."""

    def __init__(self, first_id: int) -> None:
        self._next_id = first_id
        self._ids: set[int] = set()

    def read(self, written: Any) -> Step:
        """The next step, from an object or a sentence. Raises `PlanError` if it is neither."""
        where = f"Step {self._next_id}"
        if isinstance(written, str) and not written.startswith("{"):
            written = {"description": written}
        if not isinstance(written, dict):
            shown = excerpt(to_text(written), 80)
            raise PlanError(f"{where} must be an object in the list {FORM}, not {shown!r}.")
        # "step" is the step's number, or else what it does.
        is_numbered = to_text(written.get("step", 0)).isdecimal()
        keys = _STEP_KEYS if is_numbered else _STEP_KEYS | {"step": "description"}
        fields = _fields(written, keys, _STEP_ADVICE, where)
        [step] = from_document([{"id": self._next_id} | fields]).steps
        step.description = step.description.strip()
        if step.kind == "agent" and step.description in ("", *_LEFT_OUT):
            raise PlanError(f"{where} needs a description or a tool.")
        if step.kind == "agent" and step.args:
            raise PlanError(f'{where} has "args", so it needs a "tool".')
        if step.id in self._ids:
            raise PlanError(f"Two steps have the id {step.id}. Give each its own.")
        self._ids.add(step.id)
        self._next_id = step.id + 1
        return step


def _fields(
    written: dict[str, Any], keys: dict[str, str], advice: str, where: str = "The plan"
) -> dict[str, Any]:
    """The members under their proper keys, without remarks and empty ones."""
    given = {name: value for name, value in written.items() if value not in (None, "")}
    # Beside a tool, a remark such as "reason" may be an argument that has strayed.
    is_call = any(keys.get(normalize_key(name)) == "tool" for name in given)
    fields: dict[str, Any] = {}
    for name, value in given.items():
        key = keys.get(folded := normalize_key(name))
        if key in fields:
            raise PlanError(f'{where} has "{key}" twice, once as "{name}". {advice}')
        if key is not None:
            fields[key] = value
        elif value not in ([], {}) and (is_call or folded not in _REMARKS):
            raise PlanError(f'{where} has the unknown key "{name[:80]}". {advice}')
    return fields
