"""Steps as models write them, under whatever keys and ids, turned into `Step`s."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.document import normalize_key
from plan_and_execute._plan.files.json_yaml import read_scalar
from plan_and_execute._plan.files.lists import marker_of
from plan_and_execute._plan.files.text_files import unfenced
from plan_and_execute._plan.references import map_strings
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.text import listed, to_text

# Each field's names, folded, with the most trusted first.
_NAMES = {
    "id": "id stepid taskid stepnumber stepnum stepno number no index order 序号 编号",
    "description": "description desc stepdescription taskdescription 描述 步骤描述",
    "tool": "tool toolname usetool function functionname toolcall 工具",
    "args": "args arguments parameters params toolinput toolargs actioninput kwargs 参数",
    "tools": "tools allowedtools",
    "returns": "returns",
    "for_each": "foreach",
    "depends_on": "dependson dependencies depends deps dep dependency after requires 依赖",
    "replan": "replan",
}
# With no description, these say what a step does.
_WORDING = (
    "step task action name title instruction instructions text content details detail objective "
    "goal summary value subtask 步骤 任务 内容 操作 动作 标题 说明"
)
_IGNORED = "status fallback type reason reasoning thought why note notes expectedoutput"
_KEYS = {field: names.split() for field, names in _NAMES.items()}
_STEP_KEYS = frozenset(" ".join([*_NAMES.values(), _WORDING]).split())
_ANSWER_KEYS = ("answer", "finalanswer", "答案", "最终答案")

_NOTHING = ("", "none", "null", "n/a", "无")
_TOOL_NAME = re.compile(r"[\w.-]+")
_NUMBERED = re.compile(r"\D{0,20}?(\d{1,18})(?:\.0)?[^\d\s]?")
_STEP_NUMBER = re.compile(r"(?:step|task|步骤|第|#)?[ _-]?(\d{1,18})[步.]?", re.IGNORECASE)
_NAMED_REFERENCE = re.compile(r"(?<!\\)\$\{\s*+((?!\d)[\w#-]{1,60}+(?: \d++)?)(?=\s*+[.\[}])")
_PLACEHOLDER = re.compile(
    r"[.…\s]+|<[^<>]*>|string|str|x{3,}|tool_name|what to do\W*"
    r"|(?:step |task )?description(?: of [\w ]*step.*| here)?\W*|(?:步骤|任务)?描述\W*",
    re.IGNORECASE,
)
_FILLER = re.compile(
    r"(?:\w+ )?step(?: ?\d| one| two)?(?: here| description)?\W*|description ?\d|text"
    r"|(?:第.步|步骤 ?\d?)的?(?:描述|内容)?\W*",
    re.IGNORECASE,
)

# Structure that models put inside a step, and that a plan has no place for.
_CONDITIONS = "if when condition conditions precondition onlyif runif onlywhen guard 条件 如果"
_OTHER_CONTROL = (
    "unless skipif else elif elseif otherwise iftrue iffalse branch branches switch goto "
    "loop while until repeat repeatuntil 否则 循环"
)
_FILTERS = (
    "where filter filters filterby limit top topk topn maxitems take skip offset select distinct "
    "sort sortby orderby groupby 筛选 过滤 排序"
)
# For each key, the values that change nothing.
_HARMLESS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_CONDITIONS.split(), (True, "true", "always")),
    **dict.fromkeys(_OTHER_CONTROL.split(), (False, "false", "never")),
}
_EMPTY: tuple[Any, ...] = (None, "", [], {}, "none", "null", "n/a", "无")

GROUP_KEYS = ("steps", "tasks", "actions", "步骤")
_CONTROL_KEYS = _HARMLESS.keys()
_SUB_STEP_KEYS = ("substeps", "subtasks", "children", "子步骤", "子任务")


class RawPlan(NamedTuple):
    """A plan whose steps are still as they were written."""

    steps: list[Any]
    answer: str | None = None


def folded(mapping: dict[str, Any]) -> dict[str, Any]:
    return {normalize_key(key): value for key, value in mapping.items()}


def answer_in(mapping: dict[str, Any]) -> str | None:
    fields = folded(mapping)
    given = (fields[key] for key in _ANSWER_KEYS if fields.get(key) not in (None, ""))
    return next(map(to_text, given), None)


def is_step(value: Any) -> bool:
    """Whether an object that stands outside any list of steps is one all the same."""
    if not isinstance(value, dict):
        return False
    keys = folded(value).keys()
    telling = {"description", "tool", "step", "task", "action", "replan", "code", "步骤", "描述"}
    is_schema = "properties" in keys or value.get("type") == "array"
    return not is_schema and bool(keys & telling or len(keys & _STEP_KEYS) > 1)


def is_placeholder(step: Step) -> bool:
    """Whether the step only shows where its text would go, as "..." does."""
    return bool(_PLACEHOLDER.fullmatch((step.tool or step.description)[:100]))


def looks_like_filler(step: Step) -> bool:
    """Whether the step is a placeholder, or is as empty of content as "First step"."""
    return is_placeholder(step) or bool(not step.tool and _FILLER.fullmatch(step.description[:100]))


class StepReader:
    """Reads one plan's steps in order. How a step is read never depends on a later one.

    `tools` are the tools' names, or better, their `ToolSpec`s by name.
    """

    def __init__(self, first_id: int, tools: Collection[str] | None) -> None:
        self._next_id = first_id
        self._tools = tools
        self._ids: dict[str, int] = {}
        self._named_ids: set[int] = set()
        self._unknown_names: set[str] = set()

    def read(self, draft: Any) -> Step:
        """The next step.

        Raises:
            PlanError: It says nothing, or a field makes no sense.
        """
        if isinstance(draft, str):
            draft = _from_sentence(draft)
        if not isinstance(draft, dict):
            raise PlanError(f"Step {self._next_id} must be an object, not {to_text(draft)[:80]}.")
        try:
            fields = _Draft(draft, self._tools).fields()
        except _Unsupported as reason:
            raise PlanError(f"Step {self._next_id} {reason}") from None
        label = fields.pop("id")
        number = self._number(label)
        try:
            for name in ("description", "args", "for_each"):
                fields[name] = self.with_numbers(fields[name])
            fields["depends_on"] = self._dependencies(fields["depends_on"], number)
            step = Step(id=number, **fields)
        except ValidationError as error:
            problem = error.errors()[0]
            raise PlanError(f"Step {number}, {problem['loc'][0]}: {problem['msg']}.") from None
        if not (step.description or step.tool or step.replan or step.code):
            raise PlanError(f"Step {number} needs a description or a tool.")
        self._remember(label, number)
        return step

    def with_numbers(self, value: Any) -> Any:
        """The value with references such as `${step_1}` written as `${1}`."""

        def numbered(reference: re.Match[str]) -> str:
            name = reference[1]
            number = None if name in ("item", "inputs") else self._id_of(name)
            if number is None:
                self._unknown_names.add(name)
            return reference[0] if number is None else f"${{{number}"

        return map_strings(value, lambda text: _NAMED_REFERENCE.sub(numbered, text))

    def _number(self, label: Any) -> int:
        if label is None:
            return self._next_id
        match = _NUMBERED.fullmatch(to_text(label).strip())
        if match is None or (isinstance(label, str) and int(match[1]) in self._named_ids):
            return self._ids.get(normalize_key(to_text(label)), self._next_id)
        return int(match[1])

    def _remember(self, label: Any, number: int) -> None:
        self._next_id = number + 1
        if label is None or isinstance(label, int):
            return
        name = to_text(label)
        if name in self._unknown_names and name not in ("item", "inputs"):
            raise PlanError(f"Step {name[:80]!r} is referred to before it has run.")
        self._ids[normalize_key(name)] = number
        self._named_ids.add(number)

    def _id_of(self, name: str) -> int | None:
        match = _STEP_NUMBER.fullmatch(name)
        return self._ids.get(normalize_key(name), int(match[1]) if match else None)

    def _dependencies(self, written: Any, number: int) -> list[int] | None:
        if written is None:
            return None
        if isinstance(written, str):
            written = written.strip("[]").split(",")
        ids = []
        for item in written if isinstance(written, list) else [written]:
            name = to_text(item).strip("${} ").removesuffix(".0")
            if (earlier := self._id_of(name)) is not None:
                ids.append(earlier)
            elif name.lower() not in _NOTHING:
                raise PlanError(
                    f"Step {number} depends on {name[:80]!r}, which is no earlier step."
                )
        return ids


class _Unsupported(Exception):
    """A step holds something that would be lost. The message goes on from "Step 2"."""


class _Draft:
    """One step's object. Each field takes the keys that it uses, and leaves the rest."""

    def __init__(self, written: dict[str, Any], tools: Collection[str] | None) -> None:
        self._written = written
        self._left = folded(written)
        self._tools = tools
        if key := control_key(self._left):
            raise _Unsupported(
                f'has "{key}", but steps cannot be conditional or loop. To branch, write a "code" '
                'step, or end the plan with a {"replan": true} step. To repeat over a list, use '
                '"for_each". A tool\'s arguments go in "args".'
            )

    def fields(self) -> dict[str, Any]:
        fields = {name: self._take(keys) for name, keys in _KEYS.items()}
        for key in ("step", "步骤", "task"):
            if key in self._left and _STEP_NUMBER.fullmatch(to_text(self._left[key])):
                label = self._left.pop(key)
                fields["id"] = label if fields["id"] is None else fields["id"]
        tool, args = self._call(fields["tool"], fields["args"])
        description = _as_sentence(fields["description"]) or self._wording()
        if description or args is not None or not tool:  # or else the other keys are arguments
            self._refuse_filters()
            fields |= self._of_programs()
            description = "\n".join([description, *self._sub_steps(tool)]).strip()
        if not description and args is None:
            if tool:
                args = self._unknown()
            elif not (fields["replan"] or fields.get("code")):
                description, tool, args = self._lone_member()
        if isinstance(self._tools, Mapping) and isinstance(tool, str):
            for spec in self._tools.values():
                if normalize_key(spec.name) == normalize_key(tool):
                    self._refuse_lost_arguments(spec, tool, args)
        return fields | {
            "description": description,
            "tool": tool,
            "args": _as_args(args),
            "tools": _as_tools(fields["tools"]),
            "returns": _as_returns(fields["returns"]),
            "for_each": None if fields["for_each"] in ("", False) else fields["for_each"],
            "replan": fields["replan"] or False,
        }

    def _refuse_lost_arguments(self, spec: ToolSpec, name: str, args: Any) -> None:
        """A key beside the arguments may be one, and without it the tool would use its default."""
        given = {normalize_key(key) for key in _as_args(args)}
        unset = {normalize_key(key) for key in spec.parameters} - given
        unknown = {normalize_key(key) for key in self._unknown()} - _STEP_KEYS - given
        for key, value in self._written.items():
            is_call = value == name or (value is args and isinstance(args, dict))
            if is_call or key in Step.model_fields or value in (None, "", [], {}):
                continue
            if normalize_key(key) in unset or (unset and normalize_key(key) in unknown):
                raise _Unsupported(
                    f'has "{key[:80]}" outside "args". Put all of {spec.name}\'s arguments in '
                    f'"args", and leave out other keys. It takes: {listed(spec.parameters)}.'
                )

    def _refuse_filters(self) -> None:
        for key in _FILTERS.split():
            if self._left.get(key) not in _EMPTY and self._left[key] is not False:
                raise _Unsupported(
                    f'has "{key}", which is no key of a step. To filter, sort or limit, write a '
                    '"code" step. A tool\'s arguments go in "args".'
                )

    def _of_programs(self) -> dict[str, Any]:
        code = self._take(["code", "python"])
        if isinstance(code, list) and all(isinstance(line, str) for line in code):
            code = "\n".join(code)
        if code in _EMPTY:
            code = None
        return {
            "code": unfenced(code) if isinstance(code, str) else code,
            "continues": self._take(["continues"]),
            "variable": self._take(["variable"]),
        }

    def _take(self, keys: list[str]) -> Any:
        values = [self._left.pop(key) for key in keys if key in self._left]
        return next((value for value in values if value is not None), None)

    def _call(self, tool: Any, args: Any) -> tuple[Any, Any]:
        if tool is None and isinstance(self._left.get("action"), dict):
            tool = self._left.pop("action")
        if isinstance(tool, dict):
            inner = _Draft(tool, self._tools)
            tool = inner._take(["name", "tool"])
            args = inner._take([*_KEYS["args"], "input"]) or args
        has_args = args is not None or "input" in self._left
        for key in ("action", "name"):
            if tool is None and self._names_tool(self._left.get(key), has_args):
                tool = self._left.pop(key)
        if tool is False or (isinstance(tool, str) and tool.strip().lower() in _NOTHING):
            tool = None
        return tool, self._take(["input", "inputs"]) if tool and args is None else args

    def _names_tool(self, name: Any, has_args: bool) -> bool:
        if not isinstance(name, str):
            return False
        return name in (self._tools or ()) or (has_args and bool(_TOOL_NAME.fullmatch(name)))

    def _wording(self) -> str:
        keys = _WORDING.split()
        return ": ".join(
            filter(None, (_as_sentence(v) for k, v in self._left.items() if k in keys))
        )

    def _sub_steps(self, tool: Any) -> list[str]:
        """The steps within this one, as lines of its description."""
        lines = []
        for item in _steps_within(self._left):
            written = item if isinstance(item, dict) else {"description": to_text(item)}
            fields = _Draft(written, self._tools).fields()
            if tool or any(map(fields.get, ("tool", "code", "replan", "for_each"))):
                raise _Unsupported('has steps inside it. Put them all in one flat "steps" list.')
            lines.append("- " + fields["description"].replace("\n", "\n  "))
        return lines

    def _unknown(self) -> dict[str, Any]:
        left = self._left.keys() - _IGNORED.split() - _CONTROL_KEYS
        return {key: value for key, value in self._written.items() if normalize_key(key) in left}

    def _lone_member(self) -> tuple[str, str | None, Any]:
        """Description, tool and arguments from `{"step_1": "..."}` or `{"search": {...}}`."""
        members = list(self._unknown().items())
        if len(members) != 1 or normalize_key(members[0][0]) in _ANSWER_KEYS:
            return "", None, None
        key, value = members[0]
        if key in (self._tools or ()):
            return "", key, value
        text = _as_sentence(value)
        # YAML reads the item "Look it up: the price" as a key and a value.
        is_cut_at_colon = text and " " in key and not _STEP_NUMBER.fullmatch(key)
        return f"{key}: {text}" if is_cut_at_colon else text, None, None


def _from_sentence(text: str) -> Any:
    if text.startswith("{") and is_step(inner := read_scalar(text)):
        return inner
    marker = marker_of(text)
    if marker and marker.text and marker.number is not None:
        return {"id": marker.number, "description": marker.text}
    return {"description": text}


def _as_sentence(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(item for item in value if isinstance(item, str))
    return value.strip() if isinstance(value, str) else ""


def _as_args(value: Any) -> dict[str, Any]:
    if value in (None, "", []):
        return {}
    parsed = read_scalar(value) if isinstance(value, str) else value
    return parsed if isinstance(parsed, dict) else {"input": value}


def _as_tools(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    names = [name.strip() for name in value.split(",")]
    return None if value in ("all", "*") else [n for n in names if n.lower() not in _NOTHING]


def _as_returns(value: Any) -> dict[str, Any] | None:
    if isinstance(value, list) and value and all(isinstance(name, str) for name in value):
        return dict.fromkeys(value, "any")
    return value if isinstance(value, dict) else None  # a sentence here is only a remark


def _steps_within(fields: dict[str, Any]) -> list[Any]:
    """The steps within a step, whose keys are folded."""
    found: list[Any] = []
    for key, value in fields.items():
        if key in (*GROUP_KEYS, *_SUB_STEP_KEYS) and isinstance(value, list):
            found += value
        elif key in _SUB_STEP_KEYS and isinstance(value, dict | str) and value not in _EMPTY:
            found += value.values() if isinstance(value, dict) else [value]
    return found


def control_key(fields: dict[str, Any]) -> str | None:
    """The folded key, if there is one, that makes a step conditional or repeats it."""
    for key, value in fields.items():
        written = value.strip().lower() if isinstance(value, str) else value
        if key in _HARMLESS and written not in (*_EMPTY, *_HARMLESS[key]):
            return key
        if key == "then" and value and isinstance(value, dict | list):
            return key
    return None
