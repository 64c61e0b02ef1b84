"""Tool calls written as text: by a model that has no tool calling, or by mistake.

The model replies with one `{"action": ..., "action_input": ...}` object at a time, and ends with
the action "Final Answer". A reply is never completed by guesswork: an amount cut off at `12`
must not reach a tool. Nor must a call that the model only quotes or thinks about.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from plan_and_execute._plan.errors import PlanAndExecuteError
from plan_and_execute._plan.files.text_files import LimitError, unfenced
from plan_and_execute._plan.replies.json_values import JsonSpan, span_at
from plan_and_execute._plan.replies.reasoning import (
    BLOCK_START,
    CLOSING,
    OPENING,
    end_of_block,
    split_leading_thinking,
)
from plan_and_execute._plan.resolving import from_json_text
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._runtime.client_errors import status_of

BROKEN_CALL = "No tool was called: a call was cut off, or its arguments were not valid JSON."

_QUOTE_CHARS = 2000
_MAX_TRIES = 10
_NAME_KEYS = ("name", "tool", "tool_name", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "tool_input")
# What chat templates put before a call, when the server has not taken it out.
_MARKER = re.compile(
    r"^[ \t]*(?:<[\w:|｜▁]{0,12}(?:tool[_▁]?calls?|function_calls?|python_tag)[\w|｜▁]{0,20}>"
    r"|\[TOOL_CALLS\]|(?=<function=|<invoke name=))",
    re.MULTILINE | re.IGNORECASE,
)
_JSON_START = re.compile(r"^[\[{]", re.MULTILINE)
_IN_PYTHON = re.compile(r"\[?\s*(?:print\()?(?:\w+\.)?([\w-]+)\(.*\)\s*\]?", re.DOTALL)
FINAL_ANSWER = "Final Answer"

_CALL_FORM = '{"action": "<tool name>", "action_input": {"<argument>": <value>}}'
_ANSWER_FORM = '{"action": "Final Answer", "action_input": "<your answer>"}'

_OBJECT_START = re.compile(r"""\{\s*(?:["'“]|action(?:_input)?\s*:)""")
_ACTION_KEY = re.compile(
    r"""[{,]\s*["'“]?action(?:_input)?["'”]?\s*[:：]|\{\s*["']action["']?\s*\Z"""
    r"""|\A\{\s*"tool"\s*:\s*"[^"]*"\s*,\s*"args"\s*:"""
)
_ACTION_NAME = re.compile(r"""["']action["']\s*:\s*["']([^"']*)["']""")
_LABELLED_CALL = re.compile(r"^Action:[ \t]*(?P<tool>\w[^\n]*)\n\s*Action Input:", re.MULTILINE)
_LABELLED_ANSWER = re.compile(r"\A(?:Thought:.*?\n)?\**Final Answer\**:\**", re.DOTALL | re.I)
_BEGUN_ACTION = re.compile(r"""^Action:\s*(?:```\w*\s*)?(?:\{\s*["']?\w*)?\Z""", re.MULTILINE)
_OBSERVATION = re.compile(r"^Observation:", re.MULTILINE)
_LANDMARK = re.compile(
    r"`[<\[][^`\n{]{1,60}`"  # a tag in inline code is matched only to step over it
    rf"|(?P<object>{_OBJECT_START.pattern})|(?P<labelled>{_LABELLED_CALL.pattern})"
    rf"|(?P<opening>(?i:{BLOCK_START.pattern}))|(?P<closing>(?i:{CLOSING.pattern}))",
    re.MULTILINE,
)

# What stands around an action without saying anything: fences, tags, tokens and list markers.
_WRAPPER = re.compile(
    r"```\w*+|~~~\w*+|</?[\w|｜▁-]{1,30}>|\[/?[A-Z_]{1,30}\]|[`*\[\]{}]|^[ ]*+(?:-|\d++[.)])[ ]",
    re.MULTILINE,
)
_WORD = re.compile(r"\w")
_SENTENCE_ENDS = tuple(".:!?。：！？")
_LEADS_ON = re.compile(r"[:,：，]\Z")
_LEADS_TO_QUOTE = re.compile(
    r"(?:\b(?:says?|said|reads|states?|contains?|contained|quote|example|e\.g\.|observation)"
    r"(?: this| the following)?|写着|写道|例如|示例)[:：,]?\Z",
    re.IGNORECASE,
)
_ACTION_LABEL = re.compile(r"(?:^|(?<=[.!?] ))[# ]{0,4}Action:?\s*+\Z", re.I | re.M)
_ANSWER_LABEL = re.compile(r"^[*# ]{0,4}Final Answer\**:", re.IGNORECASE | re.MULTILINE)
_NEXT_TURN = re.compile(
    r"\A\W*+Observation\b|^[*# ]{0,4}(?:Observation|Human|User|观察)\**(?:[:：]|\s*+\Z)"
    r"|<tool_response>|<\|(?:im_end|eot_id)\|>",
    re.IGNORECASE | re.MULTILINE,
)
_IN_DOUBT = (
    "Nothing was done: your reply has an action among other text, so it may be only a quote. "
    "Give exactly one action, alone. To quote one, put it inside your final answer."
)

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


def is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether a reply ends in a call of one of the tools, in the notation of some model or other.

    It is only recognised, never read: the same text could be a quotation.
    """
    text = unfenced(text.strip()).strip()
    if (marker := _MARKER.search(text)) and text.endswith((">", "}", "]", ")")):
        start = text[marker.end() : marker.end() + 2000]
        return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", start) for name in tools)
    if called := _IN_PYTHON.fullmatch(text):
        return called[1] in tools
    text = text.removesuffix("```").rstrip()
    starts = [found.start() for found in _JSON_START.finditer(text)][-_MAX_TRIES:]
    endings = (from_json_text(text[start:]) for start in starts)
    return any(
        _is_call(each[0] if isinstance(each, list) and each else each, tools) for each in endings
    )


def _is_call(data: Any, tools: Collection[str]) -> bool:
    if not isinstance(data, dict):
        return False
    data = data["function"] if isinstance(data.get("function"), dict) else data
    is_named = any(isinstance(data.get(key), str) and data[key] in tools for key in _NAME_KEYS)
    return is_named and "description" not in data and any(key in data for key in ARGUMENT_KEYS)


def calls_in_words(reply: AIMessage) -> str:
    """A reply whose calls were not made, as text. Servers refuse a broken call in a request."""
    calls = [*reply.tool_calls, *reply.invalid_tool_calls]
    tried = (
        f"I tried to call {call['name'] or 'a tool'} with: "
        + excerpt(to_text(call["args"] or {}), _QUOTE_CHARS)
        for call in calls
    )
    return "\n".join(filter(None, [reply.text.strip(), *tried])) or "I tried to call a tool."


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


class _Written(NamedTuple):
    """An action in a reply, or why it cannot be read, and the prose since the one before."""

    lead_in: str
    action: Action | Answer | ProtocolError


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


def read_action(
    text: str, tools: Collection[str] | None = None, *, as_in_0x: bool = False, seen: str = ""
) -> Action | Answer:
    """The one action in a reply, outside its reasoning. A reply without one is an answer.

    Given the `tools`' names, an object with no "action_input" whose "action" is none of them is
    taken for data. LangChain 0.x made a call after any words, and the first of a run of calls.
    With `as_in_0x` so do we, unless those words announce a quote.
    If the data that the model has `seen` holds a call of the same tool, its own must stand alone.

    Raises:
        ProtocolError: The action is broken or cut off, is one of several, or may be a quote.
    """
    text, is_thinking = split_leading_thinking(text)
    if is_thinking:
        raise ProtocolError("Your reply was cut off while you were thinking.")
    text = text.rstrip()
    written, last_words = _find_actions(text, tools)
    if not written:
        if _BEGUN_ACTION.search(text):
            raise ProtocolError("Your action was cut off.")
        if is_call_as_text(text, tools or ()):
            raise ProtocolError("Nothing was done: your tool call is not in the form asked for.")
        return Answer(_LABELLED_ANSWER.sub("", text).strip())
    action = written[0].action
    if isinstance(action, ProtocolError):
        raise action
    remarks, later = _rest_of_turn(written[1:], last_words)
    is_run = as_in_0x and isinstance(action, Action) and not _WORD.search(remarks)
    has_rival = any(isinstance(one, Answer) if is_run else one != action for one in later)
    leads_on = _LEADS_TO_QUOTE if as_in_0x else _LEADS_ON
    if (
        has_rival
        or _may_quote(written[0], remarks, seen)
        or not _stands_apart(written[0], remarks, leads_on)
    ):
        raise ProtocolError(_IN_DOUBT)
    return action


def is_any_call(text: str, tools: Collection[str]) -> bool:
    """Whether a reply ends in a call of one of the tools, in this protocol or any other."""
    with suppress(ProtocolError):
        written, last_words = _find_actions(text, tools)
        remarks, _ = _rest_of_turn(written[1:], last_words)
        if _calls_in(written, tools) and (
            not _WORD.search(remarks) or _stands_apart(written[0], remarks)
        ):
            return True
    return is_call_as_text(text, tools)


def has_other_call(text: str, tools: Collection[str], made: Sequence[Action]) -> bool:
    """Whether the text beside real calls has one more. Some servers leave a copy of each there."""
    with suppress(ProtocolError):
        if calls := _calls_in(_find_actions(text, tools)[0], tools):
            return any(call not in made for call in calls)
    return is_call_as_text(text, tools)


def _calls_in(written: list[_Written], tools: Collection[str]) -> list[Action]:
    return [each for _, each in written if isinstance(each, Action) and each.tool in tools]


def refuses_tools(error: BaseException) -> bool:
    """Whether this error, from binding tools or sending them, means "no tool calling here"."""
    if isinstance(error, NotImplementedError):
        return True
    if isinstance(error, AttributeError):
        return "bind_tools" in str(error)
    if isinstance(error, TypeError):
        return "unexpected keyword argument 'tools'" in str(error)
    is_about_request = status_of(error) in (400, 404, 422, 500, 501)
    return is_about_request and bool(_TOOLS_REFUSED.search(str(error)))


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


def _find_actions(text: str, tools: Collection[str] | None) -> tuple[list[_Written], str]:
    """The actions outside reasoning, and the prose after the last. A tag in an action is data."""
    written: list[_Written] = []
    prose: list[str] = []
    position = 0
    was_reasoning = False
    while mark := _LANDMARK.search(text, position):
        prose.append(text[position : mark.start()])
        action, position = None, mark.end()
        if mark["opening"]:
            if (end := end_of_block(mark)) is not None:
                position = end
                continue
            if _ACTION_KEY.search(text, position) or _LABELLED_CALL.search(text, position):
                raise ProtocolError("Your reply was cut off while you were thinking.")
            position = len(text)
        elif mark["closing"]:  # the chat template opened the block, so all so far was reasoning
            was_reasoning = was_reasoning or bool(written)
            written, prose = [], []
            continue
        elif mark["object"] or mark["labelled"]:
            action, position = _action_at(mark, tools)
        if action is None:
            prose.append(text[mark.start() : position])
        else:
            label = "Action:" if mark["labelled"] else ""
            written.append(_Written("".join([*prose, label]), action))
            prose = []
    if was_reasoning and not written:
        raise ProtocolError("Nothing was done: your action was inside your reasoning.")
    return written, "".join([*prose, text[position:]])


def _action_at(
    mark: re.Match[str], tools: Collection[str] | None
) -> tuple[Action | Answer | ProtocolError | None, int]:
    """What the object or the labelled call at a landmark is, and where it ends."""
    text = mark.string
    try:
        if mark["object"]:
            end = mark.start() + len((span := _span_at(text, mark.start())).source)
            return _object_action(span, tools), end
        observation = _OBSERVATION.search(text, mark.end())
        end = observation.start() if observation else len(text)
        return _labelled_action(mark["tool"], text[mark.end() : end].strip()), end
    except ProtocolError as error:
        return error, end


def _stands_apart(written: _Written, remarks: str, leads_on: re.Pattern[str] = _LEADS_ON) -> bool:
    """Whether an action is no part of a sentence, which might only be talking about it.

    A call ends the model's turn. Under an `Action:` label, remarks may follow on later lines.
    """
    lead_in = _WRAPPER.sub("", written.lead_in)
    label = _ACTION_LABEL.search(lead_in)
    lead_in = lead_in[: label.start()] if label else lead_in
    line = lead_in.rpartition("\n")[2].strip()
    is_in_sentence = bool(line) and not line.endswith(_SENTENCE_ENDS)
    is_led_up_to = is_in_sentence or leads_on.search(lead_in.rstrip()[-40:])
    if isinstance(written.action, Answer):
        return not (is_in_sentence and _WORD.search(remarks))
    is_followed = _WORD.search(remarks.partition("\n")[0] if label else remarks)
    return not (is_led_up_to or is_followed or _ANSWER_LABEL.search(f"{lead_in}\n{remarks}"))


def _may_quote(written: _Written, remarks: str, seen: str) -> bool:
    if not isinstance(action := written.action, Action):
        return False
    words = _ACTION_LABEL.sub("", _WRAPPER.sub("", written.lead_in)) + remarks
    call = rf"(?:action|name|tool)\W{{0,9}}:\W{{0,9}}{re.escape(action.tool)}(?!\w)"
    return bool(_WORD.search(words) and re.search(call, seen, re.IGNORECASE))


def _rest_of_turn(written: list[_Written], last_words: str) -> tuple[str, list[object]]:
    """The prose and the actions that come before the model makes up a result or a next turn."""
    prose: list[str] = []
    actions: list[object] = []
    for lead_in, action in [*written, (last_words, None)]:
        turn = _NEXT_TURN.search(lead_in)
        prose.append(lead_in[: turn.start()] if turn else lead_in)
        if turn or action is None:
            break
        actions.append(action)
    return _WRAPPER.sub("", "\n".join(prose)), actions


def _span_at(text: str, start: int = 0) -> JsonSpan:
    try:
        return span_at(text, start)
    except LimitError as error:
        return JsonSpan(text[start:], error=error)


def _object_action(span: JsonSpan, tools: Collection[str] | None) -> Action | Answer | None:
    """The action that an object is, if any. An unreadable one with an action key raises."""
    if span.error is None:
        return _as_action(span.value, tools)
    if _ACTION_KEY.search(span.source):
        is_closed = span.source.endswith("}") and "action_input" not in span.source
        named = is_closed and _ACTION_NAME.search(span.source)
        if not named or _may_be_called(named[1], tools):
            raise ProtocolError(f"Your action cannot be read. {span.error}")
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


def _labelled_action(name: str, written: str) -> Action | Answer:
    """The older `Action: name` and `Action Input: value` lines."""
    if not written.startswith(("{", "[", '"')):
        # Plain text has no end of its own, so it would swallow an answer or the end of reasoning.
        ends_reasoning = CLOSING.search(written) and not OPENING.search(written)
        if ends_reasoning or _ANSWER_LABEL.search(written) or f'"{FINAL_ANSWER}"' in written:
            raise ProtocolError(_IN_DOUBT)
        return _action(name, written)
    span = _span_at(written)
    if span.error or span.source != written:
        why = span.error or "More follows its JSON."
        raise ProtocolError(f"Your action's input cannot be read. {why}")
    return _action(name, span.value)


def _action(name: Any, value: Any) -> Action | Answer:
    if not isinstance(name, str) or not name.strip():
        raise ProtocolError('"action" must be the name of a tool, or "Final Answer".')
    if name.strip().casefold() != FINAL_ANSWER.casefold():
        return Action(name.strip(), {} if value is None else value)
    if value is None or value == {}:
        raise ProtocolError('Your final answer has nothing in "action_input".')
    return Answer(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
