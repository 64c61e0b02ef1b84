"""Whether a tool's result is a surprise: an error or a refusal, or not of the declared kind.

This only decides whether a model looks at the result, so it leans towards yes.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from plan_and_execute._plan.arguments import json_types
from plan_and_execute._plan.resolving import fields_of, from_json_text, is_record
from plan_and_execute._plan.tools import ToolSpec

_REMARK_CHARS = 240
"""A text this short is about the call, wherever in it the bad news stands."""
_MESSAGE_CHARS = 4000
"""What a read gives beyond this is a document, even if it is a log that opens with an error."""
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
_BAD_NEWS = re.compile(
    r"""\b(?: errors?\b(?!\ rate) | fail(?:ed|ure) | denied | declined | refused | rejected | sorry
          | forbidden | unauthori[sz]ed | invalid | unavailable | insufficient | unsuccessful
          | exceeded | expired | timed\ out | timeout | bad\ (?:gateway|request) | unable\ to
          | rate.limit(?:ed)? | too\ many | out\ of\ stock | already\ \w+(?:ed|ts|en|id) | eacces
          | enoent | no\ such | no\ [\w\ ]{1,30}\ (?:found|left|available) | nothing\ to\ commit
          | can(?:not|.t) | could(?:\ not|n.t) | does(?:\ not|n.t)\ exist | unknown\ \w+\ ?[:'"]
          | not\ (?:found|allowed|permitted|authori[sz]ed|available|supported|enough|a\ valid)
        )\b
      | 错误|失败|出错|异常|拒绝|超时|无效|无法|抱歉|禁止|不足|已存在|已过期|不存在|不允许|不可用
      | [未没]有?找到|找不到|[无没]有?权限|未授权""",
    re.VERBOSE | re.ASCII,
)
_GOOD_NEWS = re.compile(
    r"\b(?:0|no|zero|without) (?:\w+ )?(?:errors?|fail\w+)(?: found)?"
    r"|(?:errors?|fail\w+|错误|失败)['\"]?\s*[:：=]?\s*(?:0|none|null|false)(?![\w.]\d)"
    r"|(?:0 ?[个条项]?|无|没有|未发现)(?:错误|失败|异常)"
)
_IN_DOUBT = re.compile(
    r"timed?[ _-]?out|gateway|connection (?:was )?(?:reset|aborted|closed|lost)"
    r"|\b(?:408|50[24]|52[04])\b|超时|网关",
    re.IGNORECASE | re.ASCII,
)
_NO_MATCHES = re.compile(
    r"\s*(?:no [\w -]{1,40} (?:found|match(?:ed|es)?)\b|no (?:results?|matches)\b|nothing found"
    r"|[未没]有?找到(?:任何|相关|匹配|符合)|暂无)",
    re.IGNORECASE,
)
_OUTCOMES = frozenset({"ok", "success", "succeeded", "successful", "成功"})
_ERRORS = frozenset({"error", "errors", "iserror", "is_error", "error_message", "errcode", "错误"})
_CODES = frozenset({"status", "status_code", "statuscode", "code"})
_REMARKS = frozenset({"status", "result", "message", "msg", "detail", "errmsg", "状态", "消息"})
_KINDS = {str: "string", list: "array", dict: "object", type(None): "null"}


def is_surprise(value: Any, tool: ToolSpec, args: Iterable[Any] = ()) -> bool:
    """`args` are the call's. What a result merely repeats of them is no news."""
    if tool.has_fails_if:
        return False
    if isinstance(value, str) and len(value) <= _MESSAGE_CHARS:
        if _reads_as_error(from_json_text(value), tool.read_only, args):
            stock = value.strip(" \n.。").casefold()
            return not (tool.read_only and stock in tool.description.casefold())
    elif _reads_as_error(value, tool.read_only, args):
        return True
    return bool(tool.output_schema or tool.seen_types) and _is_of_another_kind(value, tool)


def is_error(value: Any, tool: ToolSpec, args: Iterable[Any] = ()) -> bool:
    """Whether it reads as one, whatever the tool declares. A read that finds nothing is none."""
    if isinstance(value, str) and len(value) <= _MESSAGE_CHARS:
        if tool.read_only and says_nothing_matches(value):
            return False
        value = from_json_text(value)
    return _reads_as_error(value, tool.read_only, args)


def says_nothing_matches(text: str) -> bool:
    """Whether it stands where an empty list might, as "No events found." does."""
    return len(text) <= _REMARK_CHARS and _NO_MATCHES.match(text) is not None


def leaves_doubt(text: str) -> bool:
    """Whether an error's text says that the call may have got through all the same."""
    return _IN_DOUBT.search(text) is not None


def _reads_as_error(value: Any, is_read: bool, args: Iterable[Any]) -> bool:
    if isinstance(value, list | tuple) and len(value) == 1:
        [value] = value
    if isinstance(value, str):
        return _is_bad_text(value, is_read, args)
    if isinstance(value, int | float | None):
        return value is False and not is_read
    fields = fields_of(value) if is_record(value) else value
    return isinstance(fields, Mapping) and _is_bad_record(fields, is_read, args)


def _is_bad_text(text: str, is_read: bool, args: Iterable[Any]) -> bool:
    start = text[:_REMARK_CHARS].casefold()
    if len(text) > _REMARK_CHARS:
        is_message = len(text) <= _MESSAGE_CHARS or not is_read
        return bool(_PAGE.search(start) or (is_message and _OPENING.match(start)))
    if not (_BAD_NEWS.search(start) or _OPENING.match(start) or _PAGE.search(start)):
        return False
    for given in (each.casefold() for each in args if isinstance(each, str)):
        if _BAD_NEWS.search(given) or _OPENING.match(given):
            start = " ".join(start.rsplit(given, 1))
    start = _GOOD_NEWS.sub(" ", start)
    return bool(_BAD_NEWS.search(start) or _OPENING.match(start) or _PAGE.search(start))


def _is_bad_record(fields: Mapping[Any, Any], is_read: bool, args: Iterable[Any]) -> bool:
    """A record that a read has found may hold a `status` or a `message` of its own."""
    for key, value in fields.items():
        name = key.casefold() if isinstance(key, str) else ""
        if name in _OUTCOMES and value is False:
            return True
        if name in _ERRORS and isinstance(value, str | int | list | dict) and value:
            return True
        if (name in _CODES or name in _REMARKS) and not (is_read and "id" in fields):
            if name in _CODES and isinstance(value, int | str) and _is_error_status(value):
                return True
            if name in _REMARKS and isinstance(value, str) and _is_bad_text(value, is_read, args):
                return True
    return False


def _is_error_status(code: int | str) -> bool:
    return 400 <= code < 600 if isinstance(code, int) else bool(re.fullmatch(r"[45]\d\d", code))


def _is_of_another_kind(value: Any, tool: ToolSpec) -> bool:
    """Numbers pass for anything, and an effect need not return what it says that it will."""
    kind, declared = _KINDS.get(type(value)), json_types(tool.output_schema or {})
    declared |= {*tool.seen_types}
    if kind is None or not declared or kind in declared or (value is None and not tool.read_only):
        return False
    if isinstance(value, str) and declared & {"integer", "number"}:
        return not re.fullmatch(r"\s*-?[\d.]+\s*", value)
    return _KINDS.get(type(from_json_text(value))) not in declared
