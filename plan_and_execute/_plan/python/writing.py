"""Steps written as Python: for a `.py` plan file, and for a planner that writes programs."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.scope import identifier
from plan_and_execute._plan.python.syntax import python_tree
from plan_and_execute._plan.references import (
    Reference,
    replace_in_code,
    split,
    steps_referred_to,
    templates_of,
)
from plan_and_execute._plan.step import PlanLike, Step

_TEXT_IN_PLAN = '''\
def text_in_plan(value):
    """A value as a plan writes it inside a longer text."""
    import json

    if value is None:
        raise ValueError("A value inside a text is missing.")
    if isinstance(value, (dict, list, tuple, bool)):
        return json.dumps(value, ensure_ascii=False, default=text_in_plan)
    return str(value).replace(" ", "T") if type(value).__name__ == "datetime" else str(value)

'''
_TYPE_NAMES = ("str", "int", "float", "bool", "list", "dict")


def name_of_result(step_id: int) -> str:
    """For the output of a step that has no variable."""
    return f"result_{step_id}"


def as_python(step: Step, names: Mapping[int, str] | None = None) -> str:
    """What a step does. `names` has the variables that hold steps' outputs."""
    return _Writer(names or {}).step(step)


def write_program(plan: PlanLike) -> str:
    """The plan as one program. Raises `PlanError` if a program would mean something else."""
    used = steps_referred_to([plan.answer, *map(templates_of, plan.steps)])
    variables = [step.variable for step in plan.steps]
    names = {
        step.id: step.variable
        if step.variable and variables.count(step.variable) == 1
        else name_of_result(step.id)
        for step in plan.steps
        if step.id in used or step.variable
    }
    lines, last_code, writer = [], None, _Writer(names, is_exact=True)
    for step in plan.steps:
        if problem := next(_unwritable(step, step.id in used, last_code), None):
            raise PlanError(f"Step {step.id}: a program cannot hold {problem}. Use a .json file.")
        lines.append(writer.step(step))
        last_code = last_code if step.kind != "code" else step.id
    if plan.answer is not None:
        lines.append(f"answer({writer.value(plan.answer)})")
    if writer.has_texts:
        lines.insert(0, _TEXT_IN_PLAN)
    return "\n".join(lines) + "\n"


def _unwritable(step: Step, is_used: bool, last_code: int | None) -> Iterator[str]:
    if step.replan:
        yield "a replan step"
    if step.kind in ("agent", "replan") and (step.tools is None or step.depends_on != []):
        yield "an agent step that sees other steps' results, or every tool"
    if step.kind == "code" and (is_used or step.for_each is not None):
        yield "a code step that is repeated or referred to"
    if step.kind == "code" and step.continues != last_code:
        yield "code steps that keep their variables apart"


class _Writer:
    def __init__(self, names: Mapping[int, str], *, is_exact: bool = False) -> None:
        self._names, self._is_exact = names, is_exact
        self.has_texts = False

    def step(self, step: Step) -> str:
        if step.code is not None:
            given = [(name, self.value(value)) for name, value in step.args.items()]
            lines = [f"{name} = {value}" for name, value in given if self._names and name != value]
            return "\n".join([*lines, replace_in_code(step.code, self.reference).strip()])
        call = "replan()" if step.replan else self.call(step)
        if step.for_each is not None:
            call = f"[{call} for each_item in {self.value(step.for_each)}]"
        name = self._names.get(step.id, step.variable)
        return call if name is None else f"{name} = {call}"

    def call(self, step: Step) -> str:
        if step.tool is not None:
            args = (f"{identifier(name)}={self.value(value)}" for name, value in step.args.items())
            return f"{identifier(step.tool)}({', '.join(args)})"
        parts = [self.value(line) for line in _question_and_data(step.description)]
        parts += [f"returns={_shape(step.returns)}"] if step.returns else []
        parts += [f"tools=[{', '.join(map(identifier, step.tools))}]"] if step.tools else []
        return f"ask({', '.join(parts)})"

    def reference(self, found: Reference) -> str:
        root = {"item": "each_item", "inputs": "inputs"}.get(str(found.root))
        if isinstance(found.root, int):
            root = self._names.get(found.root, name_of_result(found.root))
        return f"{root}{''.join(f'[{key!r}]' for key in found.path)}"

    def value(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{k!r}: {self.value(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(self.value, value)) + "]"
        if not isinstance(value, str):
            return repr(value)
        pieces = split(value)
        if not any(isinstance(piece, Reference) for piece in pieces):
            return repr("".join(map(str, pieces)))
        written = [repr(p) if isinstance(p, str) else self.reference(p) for p in pieces]
        if len(pieces) == 1:
            return written[0]
        if self._is_exact:  # an f-string alone would write {'ok': True} where the plan has JSON
            self.has_texts = True
            written = [f"text_in_plan({text})" for text in written]
        return _as_f_string(pieces, written)


def _as_f_string(pieces: tuple[str | Reference, ...], written: list[str]) -> str:
    parts: list[ast.expr] = [
        ast.Constant(piece)
        if isinstance(piece, str)
        else ast.FormattedValue(python_tree(text, "eval").body, -1, None)
        for piece, text in zip(pieces, written, strict=True)
    ]
    try:
        return ast.unparse(ast.JoinedStr(parts))
    except ValueError:  # a backslash in a key, before Python 3.12
        return f"''.join(map(str, [{', '.join(written)}]))"


def _question_and_data(description: str) -> list[str]:
    """The closing lines that are one reference each were passed as data."""
    lines, data = description.split("\n"), list[str]()
    while len(lines) > 1 and [type(piece) for piece in split(lines[-1])] == [Reference]:
        data.insert(0, lines.pop())
    return ["\n".join(lines), *data]


def _shape(wanted: Any) -> str:
    if isinstance(wanted, dict):
        return "{" + ", ".join(f"{name!r}: {_shape(each)}" for name, each in wanted.items()) + "}"
    if isinstance(wanted, list):
        return "[" + ", ".join(map(_shape, wanted)) + "]"
    return wanted if wanted in _TYPE_NAMES else repr(wanted)
