"""Whether a tool's result is a surprise: an error or a refusal, or not of the declared kind.

This only decides whether a model looks at the result, so it leans towards yes. What a read gives
is mostly data, and takes plain bad news to surprise. What an effect gives is a remark about the
call, where any negation will do.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from plan_and_execute._plan.arguments import json_types
from plan_and_execute._plan.resolving import fields_of, from_json_text, is_record
from plan_and_execute._plan.tools import ToolSpec

_REMARK_CHARS = 240
"""A text this short is about the call, wherever in it the bad news stands."""
_MESSAGE_CHARS = 4000
"""What a read gives beyond this is a document, such as a log, unless it opens with `Error:`.

That is how tools mark their errors, which may quote a long query or page.
"""
_BATCH_ITEMS = 1000
_DEPTH = 3
_OPENING = re.compile(
    r"""\W{0,4}(?:
        (?:\w+\ ){0,2} [\w.]*(?:error|exception) (?:\ ?[:：(\]!] | \ -?\d{3} | \ \w+ing\ [^\n]*:)
      | (?:an?\ )?(?:\w+\ )?(?:error|exception)\ (?:has\ )?(?:occurred|while|in\ \S+:)
      | (?:fatal|failed|failure)\ ?: | (?:failed|unable)\ to\ | could\ not\ | access\ denied
      | \d+\ validation\ errors?\ for | (?:http\S*\ |status\ ?(?:code)?:?\ )[45]\d\d\b
      | (?:错误|失败|异常|出错了?)[:：,，!！]
    )""",
    re.VERBOSE,
)
_PAGE = re.compile(r"\A\s*traceback \(most|<title>\s*(?:[45]\d\d [a-z]|error\s*<)")
_COMMAND_FAILED = re.compile(r"^(?:error:|fatal:|nothing to commit|no changes added)", re.MULTILINE)
_FIRST_SENTENCE = re.compile(r"[^\n]{1,120}?(?:[.:!]\s|[。：！])")
_BAD_NEWS = re.compile(
    r"""\b(?: errors?\b(?!\ rate) | fail(?:ed|ure|\Z) | denied | declined | refused | rejected
          | sorry | forbidden | unauthori[sz]ed | invalid | unavailable | insufficient
          | unsuccessful | exceeded | expired | timed\ out | timeout
          | bad\ (?:gateway|request|credentials)
          | rate.limit(?:ed)? | too\ many | out\ of\ stock | already\ \w+(?:ed|ts|en|id) | eacces
          | enoent | no\ such | no\ [\w\ -]{1,30}\ (?:found|left|available|named|with\ id)
          | can(?:not|.t) | could(?:\ not|n.t) | does(?:\ not|n.t)\ exist | unknown\ \w+\ ?[:'"]
          | not\ (?:found|allowed|permitted|auth\w+|available|supported|enough|a\ valid|logged)
          | unable\ to | went\ wrong | try\ again | no\ (?:results|matches) | econn\w+
          | (?:ok|success)':\ false | exit(?:ed)?\ (?:with\ )?(?:code|status):?\ -?[1-9]\d*
        )\b
      | 错误|失败|出错|异常|拒绝|超时|无效|无法|抱歉|禁止|不足|已存在|已过期|不存在|不允许|不可用
      | [未没]有?找到|找不到|[无没]有?权限|未授权""",
    re.VERBOSE | re.ASCII,
)
_REFUSAL = re.compile(
    r"""\b(?: not | no(?!\.?\ ?\d) | never | nothing | \w+n['’]t | already | must | please
          | required | missing | unknown | conflict | aborted | blocked | locked | exists | quota
          | read.only | full\W*\Z | is\ full | taken | duplicate | too\ \w+ | requires | frozen
          | suspended | discontinued | sold\ out | limit\ reached | only\ \d | minimum | 0\ rows
        )\b | [未没不无]|请先|已被|"""
    + _BAD_NEWS.pattern,
    re.VERBOSE | re.ASCII,
)
_GOOD_NEWS = re.compile(
    r"\b(?:0|no|zero|without) (?:\w+ )?(?:errors?|fail\w+|issues|problems|warnings)(?: found)?"
    r"|no (?:further )?action (?:is )?(?:required|needed)"
    r"|(?:errors?|fail\w+|错误|失败)['\"]?\s*[:：=]?\s*(?:0|none|null|false)(?![\w.]\d)"
    r"|(?:0 ?[个条项]?|无|没有|未发现)(?:错误|失败|异常)"
)
_JOINT = re.compile(r"_|(?<=[a-z])(?=[A-Z])")
_STATUS = r"(?:\A\W*|(?:http\S*|status|code|error|returned)\W{1,4})"
_IN_DOUBT = re.compile(
    rf"""timed[ _-]?out | time[ _-]?out (?!\w*['"`]?\ ?(?:=|must|should|is\ ))
      | deadline.exceeded | bad.gateway | gateway.error | {_STATUS}(?:408|50[24]|52[04])\b
      | connection.(?:was\ )?(?:reset|aborted|closed|lost|broken) | (?:closed|lost)\ connection
      | disconnected | econnreset | econnaborted | epipe | broken\ pipe | socket\ hang\ up
      | 超时|网关|连接(?:已|被)?(?:中断|断开|重置)""",
    re.IGNORECASE | re.ASCII | re.VERBOSE,
)
_NUMBER = re.compile(rf"({_STATUS}\d+)|(?<!\d)(?!0(?![\d.]))\d+(?:\.\d+)?", re.IGNORECASE)
_NO_MATCHES = re.compile(
    r"\s*(?:no [\w -]{1,40} (?:found|match(?:ed|es)?)\b|no (?:results?|matches)\b|nothing found"
    r"|[未没]有?找到(?:任何|相关|匹配|符合)|暂无)",
    re.IGNORECASE,
)
_NOT_SET_UP = re.compile(
    r"no [\w -]{0,20}\b(?:key|token|credential|auth|config|session|connection|driver|module)"
    r"|[.:;,] (?:please )?(?:set|install|run|configure|log ?in|sign in)\b|权限",
    re.IGNORECASE,
)
_LOOKS_UP = re.compile(
    r"(?!.* (?:and|or) )(?:(?:find|list|get|read|query|lookup)\b|.*\bsearch$|search)"
)
_SELECT = re.compile(r"(?is)\s*select\s(?![^;]*;\s*\S)(?!.*\binto\b).*\sfrom\s")
# The names of fields, in lower case and without their joints.
_ERRORS = re.compile(r"(?:is|has)?err(?:or)?s?(?:messages?|msg|code|type|description)?|错误")
_OUTCOMES = frozenset({"ok", "success", "succeeded", "successful", "成功"})
_CODES = frozenset({"status", "statuscode", "code"})
_EXITS = frozenset({"exitcode", "exitstatus", "returncode"})
_REMARKS = re.compile(r"\w*(?:status|outcome|状态)|state|message|msg|detail|reason|消息")
_FAILURES = re.compile(r"(?:num)?fail(?:ed|ures)(?:count)?|失败数?")
_ENVELOPES = frozenset({"result", "content", "output", "text", "data", "response"})
_KINDS = {str: "string", list: "array", dict: "object", type(None): "null"}


def is_surprise(value: Any, tool: ToolSpec, args: Collection[Any] = ()) -> bool:
    """`args` are the call's. What a result merely repeats of them is no news."""
    if type(value) in (int, float):
        return False
    return reads_as_error(value, tool, args) or is_of_another_kind(value, tool)


def reads_as_error(value: Any, tool: ToolSpec, args: Collection[Any] = ()) -> bool:
    """Not if the tool has `fails_if`, or is a read whose description quotes that text."""
    if tool.has_fails_if or not _Reader(tool, args).is_bad(_data_in(value)):
        return False
    is_text = tool.read_only and isinstance(value, str)
    return not (is_text and value.strip(" \n.。").casefold() in tool.description.casefold())


def is_error(value: Any, tool: ToolSpec, args: Collection[Any] = ()) -> bool:
    """Whether it reads as one, whatever the tool declares. A read that finds nothing is none."""
    return _Reader(tool, args).is_bad(_data_in(value)) and not says_nothing_matches(value, tool)


def _data_in(value: Any) -> Any:
    is_message = isinstance(value, str) and len(value) <= _MESSAGE_CHARS
    return from_json_text(value) if is_message else value


def says_nothing_matches(value: Any, tool: ToolSpec) -> bool:
    """Whether it stands where an empty list might, as "No events found." does."""
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    if not isinstance(value, str) or len(value) > _REMARK_CHARS or _NOT_SET_UP.search(value):
        return False
    return bool(_NO_MATCHES.match(value) and gives_data(tool))


def leaves_doubt(text: str) -> bool:
    """Whether an error's text says that the call may have got through all the same."""
    return _IN_DOUBT.search(text) is not None


def gist(text: str, args: Collection[Any]) -> str:
    """The text without the call's own arguments, and with no number but 0 and a status."""
    for given in (each for each in args if isinstance(each, str) and 0 < len(each) < len(text)):
        if given in text and not given.isdigit():
            text = re.sub(rf"(?a)(?<!\w){re.escape(given)}(?!\w)", "#", text)
    return _NUMBER.sub(lambda found: found[1] or "#", text)


def is_verdict(key: Any) -> bool:
    """Whether a field of that name says how a call went."""
    name = _name(key)
    kinds = (_ERRORS, _REMARKS, _FAILURES)
    return name in _OUTCOMES | _CODES | _EXITS or any(kind.fullmatch(name) for kind in kinds)


def gives_data(tool: ToolSpec, args: Collection[Any] = ()) -> bool:
    """Whether it is called for its result.

    Its name or its SQL can say so, though not that it has no effects.
    """
    if tool.read_only or _LOOKS_UP.match(_words(tool.name)):
        return True
    return len(args) == 1 and all(isinstance(sql, str) and _SELECT.match(sql) for sql in args)


def _name(key: Any) -> str:
    return key.casefold().replace("_", "") if isinstance(key, str) else ""


def _words(text: str) -> str:
    return _JOINT.sub(" ", text).casefold()


def _opens_badly(text: str) -> bool:
    return bool(_OPENING.match(text) and _OPENING.match(_GOOD_NEWS.sub(" ", text)))


@dataclass(slots=True)
class _Reader:
    """Reads the result of one call."""

    tool: ToolSpec
    args: Collection[Any]
    is_read: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_read = gives_data(self.tool, self.args)

    def is_bad(self, value: Any, depth: int = 0) -> bool:
        if isinstance(value, str):
            return self._is_bad_text(value)
        if isinstance(value, int | float | None) or depth > _DEPTH:
            return value is False and not (depth or self.is_read)
        if isinstance(value, list | tuple):
            return self._has_bad_item(value, depth)
        fields = fields_of(value) if is_record(value) else value
        return isinstance(fields, Mapping) and any(
            self._is_bad_field(_name(key), each, fields, depth) for key, each in fields.items()
        )

    def _has_bad_item(self, items: list[Any] | tuple[Any, ...], depth: int) -> bool:
        match items:
            case [only]:
                return self.is_bad(only, depth + 1)
            case [False, str()] if not depth:
                return True
            case [None | int(), str(remark)] if not depth:
                return self._is_bad_text(remark)
        return not (self.is_read or len(items) > _BATCH_ITEMS) and any(
            _OPENING.match(each[:_REMARK_CHARS].casefold())
            if isinstance(each, str)
            else self.is_bad(each, depth + 1)
            for each in items
        )

    def _is_bad_field(self, name: str, value: Any, fields: Mapping[Any, Any], depth: int) -> bool:
        is_read, is_false = self.is_read, value is False
        if name in _OUTCOMES and (is_false or (isinstance(value, str) and _name(value) == "false")):
            return True
        if _ERRORS.fullmatch(name) or name in _EXITS:
            is_set = isinstance(value, str | int | list | dict) and bool(value)
            return is_set and _name(value) not in ("0", "none", "ok", "success")
        if is_read and "id" in fields:  # a record that was found may have a `status` of its own
            return False
        if name in _CODES and isinstance(value, int | str) and str(value).isdecimal():
            return 400 <= int(value) < 600 or (int(value) >= 1000 and "msg" in fields)
        if is_false:  # as in `"sent": false`
            is_own_verb = any(word[:3] == name[:3] for word in _words(self.tool.name).split())
            is_remark = not (is_read or depth) and (is_own_verb or "id" not in fields)
            return is_remark and name.endswith(("ed", "sent", "paid"))
        if _FAILURES.fullmatch(name) and not is_read:
            return isinstance(value, int | list) and bool(value)
        if _REMARKS.fullmatch(name) or (name in _ENVELOPES and len(fields) <= 3):
            return self.is_bad(value, depth + 1)
        return not is_read and isinstance(value, list | dict) and self.is_bad(value, depth + 1)

    def _is_bad_text(self, text: str) -> bool:
        is_read, start = self.is_read, text[:_REMARK_CHARS].casefold()
        if _PAGE.search(start):
            return True
        is_message = len(text) <= _MESSAGE_CHARS
        if is_read and not (is_message or text.startswith("Error:")):
            return False
        given = [each[:_REMARK_CHARS].casefold() for each in self.args if isinstance(each, str)]
        if _opens_badly(start) and not any(map(_opens_badly, given)):
            return True
        if not is_read and is_message and _COMMAND_FAILED.search(text):
            return True
        if len(text) > _REMARK_CHARS:
            start = found[0] if (found := _FIRST_SENTENCE.match(start)) else ""
        elif is_read and start.strip().count("\n") > 1:
            start = start.strip().partition("\n")[0]
        elif text.isidentifier() and start not in given:
            start = _words(text)
        if not (self._has_bad_word(start) or _opens_badly(start)):
            return False
        for each in given:
            if each in start and (self._has_bad_word(each) or _opens_badly(each)):
                start = " ".join(start.rsplit(each, 1))
        return _opens_badly(start) or self._has_bad_word(self._without_own_words(start))

    def _has_bad_word(self, text: str) -> bool:
        words = _BAD_NEWS if self.is_read else _REFUSAL
        return bool(words.search(text) and words.search(_GOOD_NEWS.sub(" ", text)))

    def _without_own_words(self, text: str) -> str:
        """To say "rejected" is the job of `reject_request`, and "errors" that of `count_errors`.

        Of a description only the opening verb counts, since the rest may tell how the tool fails.
        """
        named = _words(self.tool.name).split()
        verbs = [*named, *self.tool.description.casefold().split()[:1]]
        own = {re.sub("e?s?$", "", re.sub("y$", "i", verb), count=1) + "ed" for verb in verbs}
        own.update(named if self.is_read else ())
        own = set(filter(self._has_bad_word, own))  # any other may be part of a bad phrase
        return re.sub(r"\w+", lambda word: "it" if word[0] in own else word[0], text)


def is_of_another_kind(value: Any, tool: ToolSpec) -> bool:
    """Numbers pass for anything, and an effect need not return what it says that it will."""
    if tool.has_fails_if or not (tool.output_schema or tool.seen_types):
        return False
    kind, declared = _KINDS.get(type(value)), json_types(tool.output_schema or {})
    declared |= {*tool.seen_types}
    if kind is None or not declared or kind in declared or (value is None and not tool.read_only):
        return False
    if isinstance(value, str) and declared & {"integer", "number"}:
        return not re.fullmatch(r"\s*-?[\d.]+\s*", value)
    return _KINDS.get(type(from_json_text(value))) not in declared
