"""The grammar, in llama.cpp's GBNF, of what a small model may reply.

It allows only real tools, with the arguments that they take and the fields that they return.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from plan_and_execute.plan.arguments import json_types
from plan_and_execute.planning.small_functions import Function, Shape

_COMMON = r"""
root ::= "# " [^\n]{1,160} "\nanswer = " (number "\n" sentence | value (", " value){0,7})
sentence ::= "print(f\"" words "{answer}" words "\")"
words ::= [^"{}\\\n]{0,120}
value ::= number | text | whole
number ::= term (" " ("+" | "-" | "*" | "/" | "//" | "%" | "**") " " term){0,15}
term ::= "-"? [0-9]{1,40} ("." [0-9]{1,20})? | "(" number ")" | builtin | amount
builtin ::= ("floor" | "ceil" | "round" | "sqrt" | "abs" | "log" | "factorial" | "min" | "max"
  | "sum" | "mean") "(" (number (", " number){0,15} | column) ")" | "len(" (whole | column) ")"
text ::= (string | label) | string (" + " (string | label | term)){1,8}
string ::= "\"" ([^"\\\n] | "\\" ["\\n])* "\""
key ::= "[" string "]"
bool ::= "True" | "False"
dict ::= "{" (string ": " any (", " string ": " any){0,15})? "}" | whole
list ::= "[" (any (", " any){0,31})? "]" | whole
any ::= number | text | bool | dict | list
"""
_RULE_FOR_TYPE = {
    "string": "text",
    "number": "number",
    "integer": "number",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}
_NOTHING = r'"\x01"'  # GBNF has no rule that never matches; no model writes this character.


def grammar(functions: Iterable[Function]) -> str:
    """`amount` is a result used as a number, `label` as text, `column` as a list of numbers."""
    uses: dict[str, list[str]] = {"whole": [], "amount": [], "label": [], "column": []}
    rules = []
    for number, function in enumerate(functions):
        call = f"call{number}"
        rules.append(f"{call} ::= {_call(function)}")
        uses["whole"].append(call)
        for use, path in _uses(function.returns, is_field=False):
            uses[use].append(f"{call} {path}")
    rules += [f"{use} ::= {' | '.join(ways) or _NOTHING}" for use, ways in uses.items()]
    return _COMMON + "\n".join(rules) + "\n"


def _call(function: Function) -> str:
    schemas = function.tool.parameters
    required = ' ", " '.join(_argument(schemas[name]) for name in function.positional)
    optional = " | ".join(
        f"{_literal(alias + '=')} {_argument(schemas[name])}"
        for alias, name in function.keywords.items()
    )
    if optional:
        more = f'(", " ({optional}))*'
        optional = more if required else f"(({optional}) {more})?"
    return f'{_literal(function.name + "(")} {required} {optional} ")"'


def _argument(schema: Mapping[str, Any]) -> str:
    choices = schema.get("enum") or ()
    if choices and all(isinstance(choice, str) for choice in choices):
        return f"({' | '.join(_literal(_quoted(choice)) for choice in choices)} | label)"
    rules = {_RULE_FOR_TYPE[kind] for kind in json_types(schema) if kind in _RULE_FOR_TYPE}
    return f"({' | '.join(sorted(rules))})" if rules else "any"


def _uses(shape: Shape, is_field: bool) -> Iterator[tuple[str, str]]:
    """Each way to use a value of this shape, with the path that leads to what is used."""
    if shape.fields:
        for name, field in shape.fields.items():
            key = _literal(f"[{_quoted(name)}]")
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
    return json.dumps(text, ensure_ascii=False)


_literal = _quoted  # GBNF writes text as JSON does.
