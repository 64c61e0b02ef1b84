"""The grammar, in llama.cpp's GBNF, of what a small model may reply.

It allows only real tools, with the arguments that they take and the fields that they return.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any

from plan_and_execute._agent.planning.small_functions import Function, Shape
from plan_and_execute._core.arguments import json_types

_COMMON = r"""
root ::= "# " comment "\nanswer = " (number0 "\n" sentence | value (", " value){0,7})
value ::= number0 | text0 | whole0
sentence ::= "print(f\"" words "{answer}" words "\")"
prose ::= [^\n]{0,100}
words ::= [^"{}\\\n]{0,120}
operator ::= " " ("+" | "-" | "*" | "/" | "//" | "%" | "**") " "
digits ::= "-"? [0-9]{1,40} ("." [0-9]{1,20})?
builtin ::= "floor" | "ceil" | "round" | "sqrt" | "abs" | "log" | "factorial" | "min" | "max" | (
  "sum" | "mean")
string ::= "\"" ([^"\\\n] | "\\" ["\\n])* "\""
key ::= "[" string "]"
"""
# Written once for each depth of call, as @: a model that is lost would nest calls for ever.
_AT_EACH_DEPTH = r"""
number@ ::= term@ (operator term@){0,15}
term@ ::= digits | amount@ | "(" number@ ")" | "len(" (whole@ | column@) ")" | (
  builtin "(" (number@ (", " number@){0,15} | column@) ")")
text@ ::= label@ | string (" + " (string | label@ | term@)){0,8}
bool@ ::= "True" | "False"
dict@ ::= "{" (string ": " any@ (", " string ": " any@){0,15})? "}" | whole@
list@ ::= "[" (any@ (", " any@){0,31})? "]" | whole@
any@ ::= number@ | text@ | bool@ | dict@ | list@
"""
_MAX_DEPTH = 3
# A quantity, and not part of a name, date or time such as B-42 or 10:30.
_NUMBER = re.compile(r"(?<![\w.,:/-])\d{1,20}(?:,\d{3})*(?:\.\d+)?(?![.,:/-]?\d)", re.ASCII)
_MAX_NUMBERS = 4
_RULE_FOR_TYPE = {
    "string": "text",
    "number": "number",
    "integer": "number",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}
_NOTHING = r'"\x01"'  # GBNF has no rule that never matches; no model writes this character.


def grammar(functions: Collection[Function], task: str) -> str:
    # With nothing to look up, it names the numbers in words, and made to go on it only rambles.
    rules = [_COMMON, *_comment(task if functions else "")]
    for depth in range(_MAX_DEPTH + 1):
        rules.append(_AT_EACH_DEPTH.replace("@", str(depth)))
        rules += _calls(functions if depth < _MAX_DEPTH else (), depth)
    return "\n".join(rules) + "\n"


def _comment(task: str) -> Iterator[str]:
    """The comment cannot end until it has named each number in the task, in any order.

    A small model's commonest slip is to stop with one of them unused.
    """
    numbers = list(dict.fromkeys(_NUMBER.findall(task)))
    if len(numbers) > _MAX_NUMBERS:
        numbers = []
    spellings = [" | ".join(map(_quoted, dict.fromkeys([n, n.replace(",", "")]))) for n in numbers]

    def rule(missing: Iterable[int]) -> str:
        return "missing" + "".join(map(str, missing))

    places = range(len(numbers))
    yield f"comment ::= {rule(places)}"
    yield f"{rule(())} ::= prose"
    for missing in (some for size in places for some in combinations(places, size + 1)):
        ways = (f"({spellings[n]}) {rule(m for m in missing if m != n)}" for n in missing)
        yield f"{rule(missing)} ::= (prose [^0-9\\n])? ({' | '.join(ways)})"


def _calls(functions: Collection[Function], depth: int) -> Iterator[str]:
    """`amount` is a result used as a number, `label` as text, `column` as a list of numbers."""
    uses: dict[str, list[str]] = {"whole": [], "amount": [], "label": [], "column": []}
    for number, function in enumerate(functions):
        call = f"call{depth}-{number}"
        yield f"{call} ::= {_call(function, depth + 1)}"
        uses["whole"].append(call)
        for use, path in _uses(function.returns, is_field=False):
            uses[use].append(f"{call} {path}")
    for use, ways in uses.items():
        yield f"{use}{depth} ::= {' | '.join(ways) or _NOTHING}"


def _call(function: Function, depth: int) -> str:
    arguments = {
        name: _argument(schema, depth) for name, schema in function.tool.parameters.items()
    }
    required = ' ", " '.join(arguments[name] for name in function.positional)
    optional = " | ".join(
        f"{_quoted(alias + '=')} {arguments[name]}" for alias, name in function.keywords.items()
    )
    if optional:
        more = f'(", " ({optional})){{0,{min(len(function.keywords), 8)}}}'
        optional = more if required else f"(({optional}) {more})?"
    return f'{_quoted(function.name + "(")} {required} {optional} ")"'


def _argument(schema: Mapping[str, Any], depth: int) -> str:
    choices = schema.get("enum") or ()
    if choices and all(isinstance(choice, str) for choice in choices):
        return f"({' | '.join(_quoted(_quoted(choice)) for choice in choices)} | label{depth})"
    rules = {_RULE_FOR_TYPE[kind] for kind in json_types(schema) if kind in _RULE_FOR_TYPE}
    return f"({' | '.join(f'{rule}{depth}' for rule in sorted(rules or ['any']))})"


def _uses(shape: Shape, is_field: bool) -> Iterator[tuple[str, str]]:
    """Each way to use a value of this shape, with the path that leads to what is used."""
    if shape.fields:
        for name, field in shape.fields.items():
            key = _quoted(f"[{_quoted(name)}]")
            yield from ((use, f"{key} {path}") for use, path in _uses(field, is_field=True))
    elif shape.item:
        for use, path in _uses(shape.item, is_field=True):
            yield use, f'("[0]" | "[1]" | "[-1]") {path}'
            if use == "amount":
                yield "column", path
    elif shape.kind == "number":
        yield "amount", ""
    elif shape.kind == "text":
        yield "label", ""
        if not is_field:  # A tool's text may state a number.
            yield "amount", ""
    else:
        path = "key" if shape.kind == "record" else "key?"
        yield from ((use, path) for use in ("amount", "label", "column"))


def _quoted(text: str) -> str:
    """The text as a literal, in Python and in GBNF alike."""
    return json.dumps(text, ensure_ascii=False)
