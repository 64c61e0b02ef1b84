"""Tool calls written as text, for models and servers that have no tool calling.

The model replies with one `{"action": ..., "action_input": ...}` object at a time, and ends with
the action "Final Answer". A reply is never completed by guesswork: an amount cut off at `12`
must not reach a tool.
"""

import ast
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from plan_and_execute._core.errors import PlanAndExecuteError
from plan_and_execute._core.replies.repair import unescape

FINAL_ANSWER = "Final Answer"

_CALL_FORM = '{"action": "<tool name>", "action_input": {"<argument>": <value>}}'
_ANSWER_FORM = '{"action": "Final Answer", "action_input": "<your answer>"}'

_THOUGHT_START = re.compile(r"\s*<(think|thinking|reasoning)>", re.IGNORECASE)
_UNOPENED_THOUGHT_END = re.compile(r"</think>[ \t]*\r?\n")
_OBJECT_START = re.compile(r"""\{\s*(?:["'“]|action(?:_input)?\s*:)""")
_ACTION_KEY = re.compile(
    r"""[{,]\s*["'“]?action(?:_input)?["'”]?\s*[:：]|\{\s*["']action["']?\s*\Z"""
    r"""|\A\{\s*"tool"\s*:\s*"[^"]*"\s*,\s*"args"\s*:"""
)
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TOKEN = re.compile(rf"""{_STRING}|["'{{}}]""", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])", re.DOTALL)
_QUOTED = re.compile(_STRING, re.DOTALL)
_ACTION_NAME = re.compile(r"""["']action["']\s*:\s*["']([^"']*)["']""")
_LABELLED_CALL = re.compile(r"^Action:[ \t]*(\w[^\n]*)\n\s*Action Input:", re.MULTILINE)
_LABELLED_ANSWER = re.compile(r"\A(?:Thought:.*?\n)?\**Final Answer\**:\**", re.DOTALL | re.I)
_OBSERVATION = re.compile(r"^Observation:", re.MULTILINE)
_BEGUN_ACTION = re.compile(r"""^Action:\s*(?:```\w*\s*)?(?:\{\s*["']?\w*)?\Z""", re.MULTILINE)

_TOOLS = r"(?:tools?|tool[ _-]?(?:choice|use|call(?:s|ing)?)|functions|function[ _-]?call\w*)"
_REFUSAL = (
    r"(?:(?:not|n't) (?:\w+ )?(?:support|allow|permit|enable|implement|available|accept)"
    r"|unsupported|unrecognized|unknown (?:field|param|arg)|unexpected keyword|extra_forbidden"
    r"|requires? --|no endpoints|不支持)"
)
_NAMED_TOOLS = rf"(?<![a-z_]){_TOOLS}(?![a-z_\[]|\.\d)"
_TOOLS_REFUSED = re.compile(
    rf"{_NAMED_TOOLS}.{{0,80}}{_REFUSAL}|{_REFUSAL}.{{0,80}}{_NAMED_TOOLS}|不支持.{{0,20}}(?:工具|函数)",
    re.IGNORECASE | re.DOTALL,
)


class ProtocolError(PlanAndExecuteError, ValueError):
    """A reply tries to be an action and is not one. The message is written for the model."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} Reply with one complete JSON object: {_CALL_FORM} to use a tool, "
            f"or {_ANSWER_FORM} to finish."
        )


@dataclass(frozen=True, slots=True)
class Action:
    """A tool call. `input` is any JSON value, and neither it nor `tool` has been checked."""

    tool: str
    input: Any


@dataclass(frozen=True, slots=True)
class Answer:
    """The end of the work. An answer that was not a string is given as JSON."""

    text: str


def instructions(tools: Sequence[BaseTool]) -> str:
    """The tools and the protocol, for a system prompt. Plain text, not a template."""
    if not tools:
        return "You have no tools. Reply with the answer itself."
    listing = "\n".join(_describe(tool) for tool in tools)
    return (
        f"Tools:\n{listing}\n\n"
        f"To use a tool, reply with only this JSON, then wait for the result:\n{_CALL_FORM}\n"
        f"When you know the answer, reply with only this JSON:\n{_ANSWER_FORM}"
    )


def write_action(tool: str, input: Any) -> str:
    """An action as the model should write it."""
    return json.dumps({"action": tool, "action_input": input}, ensure_ascii=False, default=str)


def read_action(text: str, tools: Collection[str] | None = None) -> Action | Answer:
    """The first action in a reply. A reply without one is an answer.

    Given the `tools`' names, an object with no "action_input" whose "action" is none of them is
    taken for data.

    Raises:
        ProtocolError: The action is broken or cut off.
    """
    text = _after_thoughts(text).strip()
    labelled = _LABELLED_CALL.search(text)
    for start, fields in _objects(text, tools):
        if labelled and labelled.start() < start:
            break
        if action := _as_action(fields, tools):
            return action
    if labelled:
        return _labelled_action(labelled[1], text[labelled.end() :])
    if _BEGUN_ACTION.search(text):
        raise ProtocolError("Your action was cut off.")
    return Answer(_LABELLED_ANSWER.sub("", text).strip())


def refuses_tools(error: BaseException) -> bool:
    """Whether this error, from binding tools or sending them, means "no tool calling here"."""
    if isinstance(error, NotImplementedError):
        return True
    if isinstance(error, AttributeError):
        return "bind_tools" in str(error)
    if isinstance(error, TypeError):
        return "unexpected keyword argument 'tools'" in str(error)
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    return status in (400, 404, 422, 500, 501) and bool(_TOOLS_REFUSED.search(str(error)))


def _describe(tool: BaseTool) -> str:
    schema = convert_to_openai_tool(tool)["function"].get("parameters", {})
    arguments = schema.get("properties", {})
    if list(arguments) == ["__arg1"]:
        takes = "one string"
    else:
        takes = json.dumps(arguments, ensure_ascii=False, default=str)
        if optional := [name for name in arguments if name not in schema.get("required", ())]:
            takes += f" (optional: {', '.join(optional)})"
    return f"- {tool.name}: {tool.description.strip()}\n  action_input: {takes}"


def _after_thoughts(text: str) -> str:
    """Only leading thoughts go: the same tags inside a tool's input are data."""
    while opened := _THOUGHT_START.match(text):
        closed = re.search(f"</{opened[1]}>", text, re.IGNORECASE)
        if not closed:
            raise ProtocolError("Your reply was cut off while you were thinking.")
        text = text[closed.end() :]
    # Some chat templates open the block themselves.
    closed = _UNOPENED_THOUGHT_END.search(text)
    if closed and "<think>" not in text[: closed.start()]:
        return text[closed.end() :]
    return text


def _objects(text: str, tools: Collection[str] | None) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Each outermost object and where it starts. An unreadable one with an action key raises."""
    position = 0
    while found := _OBJECT_START.search(text, position):
        end = _object_end(text, found.start())
        source = text[found.start() : end]
        fields = _decode(source) if end else None
        if isinstance(fields, dict):
            yield found.start(), fields
        elif _ACTION_KEY.search(source):
            named = end and "action_input" not in source and _ACTION_NAME.search(source)
            if not named or _may_be_called(named[1], tools):
                raise ProtocolError("Your action was cut off or is not valid JSON.")
        position = end or len(text)


def _object_end(text: str, start: int) -> int | None:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("'", '"'):  # a string that never closes
            return None
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.end()
    return None


def _decode(source: str) -> Any:
    """JSON, forgiving only what has one reading: trailing commas, `\\d`, Python's spelling."""
    source = _QUOTED.sub(lambda s: json.dumps(unescape(s[0][1:-1]), ensure_ascii=False), source)
    try:
        return json.loads(_TRAILING_COMMA.sub(r"\1", source), strict=False)
    except (ValueError, RecursionError):
        pass
    try:
        return json.loads(json.dumps(ast.literal_eval(source)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _may_be_called(name: Any, tools: Collection[str] | None) -> bool:
    if tools is None:
        return True
    known = {tool.casefold() for tool in (*tools, FINAL_ANSWER)}
    return isinstance(name, str) and name.strip().casefold() in known


def _as_action(fields: Mapping[str, Any], tools: Collection[str] | None) -> Action | Answer | None:
    if fields.keys() == {"name", "arguments"}:  # the form that many models were trained on
        return _action(fields["name"], fields["arguments"])
    if fields.keys() == {"tool", "args"} and fields["tool"] in list(tools or ()):  # as in a plan
        return _action(fields["tool"], fields["args"])
    if "action_input" in fields:
        return _action(fields.get("action"), fields["action_input"])
    if "action" in fields and _may_be_called(fields["action"], tools):
        beside = {key: value for key, value in fields.items() if key not in ("action", "thought")}
        return _action(fields["action"], beside)
    return None


def _labelled_action(name: str, rest: str) -> Action | Answer:
    """The older `Action: name` and `Action Input: value` lines."""
    written = _OBSERVATION.split(rest, maxsplit=1)[0].strip()
    if not written.startswith(("{", "[", '"')):
        return _action(name, written)
    value = _decode(written)
    if value is None:
        raise ProtocolError("Your action's input was cut off or is not valid JSON.")
    return _action(name, value)


def _action(name: Any, value: Any) -> Action | Answer:
    if not isinstance(name, str) or not name.strip():
        raise ProtocolError('"action" must be the name of a tool, or "Final Answer".')
    if name.strip().casefold() != FINAL_ANSWER.casefold():
        return Action(name.strip(), {} if value is None else value)
    if value is None or value == {}:
        raise ProtocolError('Your final answer has nothing in "action_input".')
    return Answer(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
