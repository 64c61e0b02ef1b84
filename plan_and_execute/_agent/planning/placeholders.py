"""References in other notations than ours, which would reach a tool or the user as plain text."""

import ast
import re
from collections.abc import Collection, Iterator
from typing import Any

from plan_and_execute._core.program.syntax import bindings, shared_tree
from plan_and_execute._core.references import map_strings, references_in
from plan_and_execute._core.step import Step

_STEP = r"(?:steps?|task|result|output)[ ._\[-]?\d+\]?"
_RESULT = r"(?:(?:prev(?:ious)?|last|step)[ _]?)?(?:result|output|answer)|prev(?:ious)?(?:_step)?"
_PATH = r"(?:[._\[][\w.\[\]'\"]{0,80})?"
_ANYWHERE = re.compile(
    rf"""(?<![${{])\{{\{{?\ ?(?:{_STEP}{_PATH}|inputs\.\w+)\ ?\}}\}}? | \${_STEP}{_PATH}
       | <[\w\ ]{{0,40}}(?<![a-z])step[ _]?\d+[\w\ .']{{0,40}}>""",
    re.VERBOSE | re.IGNORECASE,
)
# These may well be text, so they count only where they name an earlier step.
_BY_NUMBER = re.compile(
    rf"(?<![\w$\\}}\])^{{.])(?:\#E|\{{\{{?\ ?(?=\d+{_PATH}\ ?\}}))(\d{{1,9}})\b"
    rf"{_PATH}(?:\ ?\}}\}}?)?"
)
# Within a longer argument, these are more likely a script's own variables.
_IN_DOLLARS = re.compile(rf"\$\{{(?:{_RESULT}){_PATH}\}}")
_WHOLE = re.compile(rf"\$?\{{\{{?\ ?(?:{_RESULT}){_PATH}\ ?\}}\}}?")
_ITEM = re.compile(r"(?<![${])\{\{?\ ?item(?:[.\[][^{}]{0,80})?\ ?\}\}?|\$item\b")
_FIELD = re.compile(r"(?<![{\w\\])\{([^\W\d]\w*)[^{}\s]{0,80}\}")


def in_step(step: Step, earlier: Collection[int], told: str) -> Iterator[str]:
    """A problem for each placeholder that a step passes on. What the planner was `told` is text."""
    for text in _texts([step.args, step.for_each]):
        found = _in_text(text, earlier) + (_ITEM.findall(text) if step.for_each else [])
        yield from _problems(f"Step {step.id}", found, told)
    for text in _passed_by(shared_tree(step.code)) if step.code is not None else ():
        quoted = [each.text for each in references_in(text) if each.root in earlier]
        yield from _problems(f"Step {step.id}", _in_text(text, earlier), told)
        for written in (written for written in quoted if written not in told):
            yield f"Step {step.id}: inside quotes, {written} is only text. Join it with +."


def in_answer(answer: str | None, steps: Collection[int], told: str) -> Iterator[str]:
    """The same for the answer."""
    if answer and steps:
        found = _in_text(answer, steps) + _IN_DOLLARS.findall(answer)
        yield from _problems("The answer", found, told)


def in_program(program: str, told: str) -> Iterator[str]:
    """A problem for each string that names a variable in braces, and is no f-string."""
    tree = shared_tree(program)
    variables = {name for name, _ in bindings(tree)}
    for text in _passed_by(tree):
        for field in _FIELD.finditer(text):
            if field[1] in variables and field[0] not in told:
                yield f"{field[0]} would stay as text. Put an f before the string's first quote."


def _in_text(text: str, earlier: Collection[int]) -> list[str]:
    found = _ANYWHERE.findall(text)
    if "{0}" not in text:  # or it is a template for `format`
        found += [each[0] for each in _BY_NUMBER.finditer(text) if int(each[1]) in earlier]
    return [*found, text] if earlier and _WHOLE.fullmatch(text) else found


def _problems(where: str, placeholders: list[str], told: str) -> Iterator[str]:
    for written in dict.fromkeys(placeholders):
        if written.rstrip(".") not in told:
            yield (
                f"{where}: {written} is not a reference, and would stay as text. "
                "Write ${1}, ${1.field}, ${item} or ${inputs.name}."
            )


def _passed_by(tree: ast.Module) -> Iterator[str]:
    """The plain strings that code gives straight to a function."""
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            for given in [*call.args, *(keyword.value for keyword in call.keywords)]:
                if isinstance(given, ast.Constant) and isinstance(given.value, str):
                    yield given.value


def _texts(value: Any) -> list[str]:
    found: list[str] = []
    map_strings(value, found.append)
    return found
