"""Reading a planner's reply: its one plan, whole, or the reason to send it back.

Nothing here chooses between plans. A reply that could be read in two ways goes back to the model,
so every error is in words that a model can act on.
"""

import ast
import re
import textwrap
from contextlib import suppress
from typing import Any

from plan_and_execute._engine.surprises import GO_ON, says_go_on
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.document import from_document, normalize_key
from plan_and_execute._plan.files.json_yaml import YAML_START
from plan_and_execute._plan.files.lists import TextList, find_lists
from plan_and_execute._plan.files.text_files import CutOffError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.syntax import shared_tree
from plan_and_execute._plan.replies.json_values import (
    PLACE,
    JsonSpan,
    ProseError,
    only_value,
    split_json,
)
from plan_and_execute._plan.replies.reasoning import refuse_thinking, without_thinking
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import excerpt, to_text

FORM = '{"steps": [...]}'
END_OF_PLAN = "<END_OF_PLAN>"
_NO_PLAN = f"The reply holds no plan. Expected JSON such as {FORM}."
_ONE_PLAN = f"Write one plan, as {FORM} with every step in that list, and nothing else."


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
        raise PlanError(_NO_PLAN)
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
        if step.kind == "agent" and (title := _title_of(written)) not in step.description:
            step.description = f"{title}: {step.description}".removesuffix(": ")
        if step.kind == "agent" and step.description in ("", *_LEFT_OUT):
            raise PlanError(f"{where} needs a description or a tool.")
        if step.kind == "agent" and step.args:
            raise PlanError(f'{where} has "args", so it needs a "tool".')
        if step.id in self._ids:
            raise PlanError(f"Two steps have the id {step.id}. Give each its own.")
        self._ids.add(step.id)
        self._next_id = step.id + 1
        return step


def _title_of(written: dict[str, Any]) -> str:
    """A title may say what is to be done, and the description only how."""
    titles = (v for name, v in written.items() if normalize_key(name) in ("title", "name", "goal"))
    return next((title.strip() for title in titles if isinstance(title, str)), "")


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


_FENCE_OR_TAG = re.compile(r"(?:```|~~~)\w*+|</?[\w|]++>")
_STEPS_KEY = re.compile(r"""["'{]\s*+(?:steps|plan)["']?\s*+:""", re.IGNORECASE)
_ANSWER_KEY = re.compile(r"""["'{]\s*+answer["']?\s*+:""", re.IGNORECASE)

_NAMES_PLAN = re.compile(r"\b(?:plan|steps?|how|here you (?:are|go))\b|计划|步", re.IGNORECASE)
_GIVES_ADVICE = re.compile(
    r"\b(?:sorry|unable|I (?:can ?not|can.t|won.t|do(?:n.t| not) have))\b(?!.*\bplan\b)"
    r"|\byou(?:rself| can| could| should| may| might| must|(?: will|.ll)? (?:need|have) to)\b"
    r"|抱歉|无法|[你您]可以",
    re.IGNORECASE,
)
_AMENDS = re.compile(
    r"^[^\w\n]*+(?:(?:oh|but|and)\W++)?(?:(?:actually|wait|correction|on second|scratch|instead"
    r"|also|then|afterwards?|(?:after|before) (?:that|this)|however|p\.?s|one more|skip|ignore"
    r"|omit|(?:do not|don.t)(?! hesitate)|only|make sure|remember)\b"
    r"|然后|之后|另外|此外|不过|其实|等等|不要|跳过)"
    r"|\b(?:skip|ignore|omit|drop|remove|replace|(?:not|n.t) (?:do|run)) (?:\w++ ){0,2}steps?\b",
    re.IGNORECASE | re.MULTILINE,
)
_NAMES_NOTES = re.compile(r"\W*+(?:notes?|assumptions|注意|注意事项|备注)\W*+", re.IGNORECASE)
_TITLE_BEFORE_1 = re.compile(r"\A[^\n\d]{0,80}?[:：]\**+ *+(?=1[.)、]\D)")
_CLOSING_MARK = re.compile(r"(?:</\w++>|<\|\w++\|>)\Z")
_SECOND_STEP = re.compile(r"[\s;；。，](?:2[.)、:]\D|第二步|步骤 ?2)")
_LEAD_ONLY = re.compile(r"\*\*[^*\n]++\*\*:?|[^\n]*:")
_UNFINISHED = re.compile(r"(?:[,，、]|\n\d++)\Z")

# Strings and comments are matched to step over the fences in them.
_BLOCK = re.compile(
    r"""^[ \t]*+ (?: `{3,}+(?P<language>[^`\n]*+)\n | <code> )
        (?P<code>(?: (?P<quotes>"{3}|'{3}) (?:\\.|(?!(?P=quotes)).)*+ (?P=quotes)?
                   | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'? | \#[^\n]*+
                   | (?!```|</code>). )*)
        (?:`++|</code>|\Z)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_JSON_PLAN = re.compile(r"""\s*+\{\s*+"(?:steps|answer)"\s*+:""")
_CALLS_OR_ASSIGNS = re.compile(r"\w\(|=")
_CODE_LINE = re.compile(r"```py|^(?:[\w.]++\(.*\)$|\w++ = )", re.MULTILINE)


def parse_plan(text: str) -> Plan:
    """Read a model's reply as a plan: one JSON value, or one numbered or bulleted list.

    Tool names and references are not checked here.

    Raises:
        PlanError: The reply holds no plan or may hold several, is broken or cut off, or is over
            1 MB or 100 levels deep.
    """
    return Plan(answer=GO_ON) if says_go_on(text) else read_reply(text)


def read_reply(reply: str, *, first_id: int = 1, asked_for_list: bool = False) -> Plan:
    """`parse_plan`, for a planner that knows where its ids start and what it asked for.

    Raises:
        CutOffError: The reply stops inside the plan, or inside its reasoning.
        ProseError: It has neither JSON nor a list that is given as a plan.
        PlanError: It cannot be read for certain.
    """
    prose, spans = split_json(reply)
    lists = _lists_in(prose)
    if spans and not lists:
        plan = plan_from(_json_plan(prose, spans), first_id)
        _refuse_amendment(prose.rpartition(PLACE)[2])
        return plan
    if not lists:
        raise ProseError(_NO_PLAN if prose else "The reply is empty.")
    if (yaml := YAML_START.search(prose)) and not yaml["may_be_list"]:
        raise PlanError(f"The reply is YAML. {_ONE_PLAN}")
    if len(lists) > 1:
        second = lists[1].first.text[:80]
        raise PlanError(f"The reply holds several lists; one starts at {second!r}. {_ONE_PLAN}")
    [found] = lists
    texts = _with_json([item.text for item in found.items], spans)
    if not _is_given_as_plan(found, first_id, asked_for_list or END_OF_PLAN in prose):
        raise ProseError(_NO_PLAN)
    refuse_thinking("\n".join(found.before))
    if not texts[-1] or (not any(found.after) and _UNFINISHED.search(prose[-20:])):
        raise CutOffError("The reply was cut off in its last step.")
    if any(found.after) and _LEAD_ONLY.fullmatch(texts[-1]):
        raise PlanError(f"It is not clear where the last step ends. {_ONE_PLAN}")
    _refuse_amendment("\n".join(found.after))
    if not _is_in_order(found, first_id):
        raise PlanError(f"The steps are not numbered in order, one to a line. {_ONE_PLAN}")
    return plan_from(texts, first_id if (start := found.numbers()[0]) is None else start)


def _refuse_amendment(after: str) -> None:
    """Words after a plan are mostly courtesies. Some add to it, or take a part of it back."""
    if _AMENDS.search(after[:2000]):
        raise PlanError(f"The words after the plan may change it. {_ONE_PLAN}")


def is_json_plan(reply: str) -> bool:
    """Whether a reply has closed a plan in JSON, so that it is whole however it ended."""
    try:
        prose, spans = split_json(reply)
        return not _lists_in(prose) and isinstance(_json_plan(prose, spans), dict)
    except PlanError:
        return False


def _json_plan(prose: str, spans: list[JsonSpan]) -> Any:
    """Among other words, JSON may be a quotation unless it calls itself a plan."""
    value = only_value(prose, spans)
    if re.search(r"\w", _FENCE_OR_TAG.sub("", prose)) and not _STEPS_KEY.search(spans[0].source):
        raise PlanError(f"The reply has JSON among other text, but no plan. {_ONE_PLAN}")
    return value


def _lists_in(prose: str) -> list[TextList]:
    """The lists, less any under a heading that says only "Notes"."""
    body = _CLOSING_MARK.sub("", prose.partition(END_OF_PLAN)[0])
    lists = find_lists(_TITLE_BEFORE_1.sub("\\g<0>\n", body))
    return [found for found in lists if not _NAMES_NOTES.fullmatch(found.title)]


def _with_json(texts: list[str], spans: list[JsonSpan]) -> list[str]:
    """A list's steps, with the JSON that they quote put back. Any other JSON is a rival plan."""
    for span in spans:
        if isinstance(span.error, CutOffError):
            raise span.error
    may_be_plan = any(_STEPS_KEY.search(s.source) or _ANSWER_KEY.search(s.source) for s in spans)
    # JSON that is never closed has taken in the steps after it.
    may_hide_steps = any(span.error and find_lists(span.source) for span in spans)
    if may_be_plan or may_hide_steps or "".join(texts).count(PLACE) != len(spans):
        raise PlanError(f"The reply holds both a list and JSON. {_ONE_PLAN}")
    sources = (span.source for span in spans)
    return [re.sub(PLACE, lambda _: next(sources), text) for text in texts]


def _is_given_as_plan(found: TextList, first_id: int, is_expected: bool) -> bool:
    """Refusals, questions and answers have lists too. So words before one must call it a plan."""
    number, style = found.first.number, found.first.style
    if len(found.items) == 1 and (style == "ordinal" or number not in (None, 1, first_id)):
        return False  # "First, thank you.", or "1969. That was the year."
    lead_in = _FENCE_OR_TAG.sub("", "".join(found.before)).strip()
    if _GIVES_ADVICE.search(lead_in) and not is_expected:
        return False
    is_named = style in ("step", "第") or bool(_NAMES_PLAN.search(lead_in))
    return is_named or not lead_in or (is_expected and number is not None)


def _is_in_order(found: TextList, first_id: int) -> bool:
    """Otherwise a step may be hidden in another, or in the words before the list."""
    if len(found.items) == 1:
        return not _SECOND_STEP.search(found.items[0].text)
    numbers = found.numbers()
    if (start := numbers[0]) is None:
        return True
    is_from_start = start in (0, 1, first_id) or not any(found.before)
    return is_from_start and numbers == list(range(start, start + len(numbers)))


def program_in(reply: str) -> str | None:
    """The reply's one code block, or else all of it. `None` if it is a plan in JSON.

    Raises:
        PlanError: It is empty, or holds several programs.
    """
    text = without_thinking(reply, _is_in_program)
    blocks = _blocks_in(text)
    programs = {textwrap.dedent(block["code"]).rstrip() for block in blocks}
    if len(programs) > 1 or (blocks and _CODE_LINE.search(_BLOCK.sub("\n", text))):
        raise PlanError("The reply has code in several places. Write the program as one block.")
    if blocks:
        refuse_thinking(text[: blocks[0].start()])
    if not (program := programs.pop() if programs else text).strip():
        raise PlanError("The reply is empty.")
    if _only_defines(program):
        raise PlanError("The program only defines a function. Call it.")
    return None if _JSON_PLAN.match(program) else program


def _only_defines(program: str) -> bool:
    with suppress(PlanError):  # its syntax is judged later, with the rest
        kinds = {type(statement) for statement in shared_tree(program).body}
        return kinds - {ast.Import, ast.ImportFrom} == {ast.FunctionDef}
    return False


def _blocks_in(text: str) -> list[re.Match[str]]:
    before = re.split("```|<code>", text, maxsplit=1)[0]
    if before.count('"""') % 2 or before.count("'''") % 2:
        return []  # the fence is in a long string of a bare program
    return list(filter(_may_be_plan, _BLOCK.finditer(text)))


def _may_be_plan(block: re.Match[str]) -> bool:
    """A block with no label that neither calls nor assigns is a quotation."""
    language, code = (block["language"] or "").strip().lower(), block["code"]
    if language.startswith("py") or _JSON_PLAN.match(code):
        return True
    return not language and bool(_CALLS_OR_ASSIGNS.search(code))


def _is_in_program(text: str, position: int) -> bool:
    around = (b["code"] for b in _blocks_in(text) if b.start() <= position < b.end())
    try:
        shared_tree(textwrap.dedent(next(around, text)))
    except PlanError:
        return False
    return True
