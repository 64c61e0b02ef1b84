"""Turning a small model's Python expression into steps. The expression is read, never run."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from plan_and_execute._agent.planning.small_functions import (
    Function,
    Shape,
    find_calculator,
    functions_of,
    read_shape,
)
from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.references import escape
from plan_and_execute._core.step import Step
from plan_and_execute._core.text import to_text
from plan_and_execute._core.tool_spec import ToolSpec

_NUMBER = Shape("number")
# For those who bring a tool for each operation instead of a calculator.
_OPERATOR_TOOLS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}


@dataclass(frozen=True, slots=True)
class Result:
    """What a step will give, or a part of it."""

    step: int
    shape: Shape
    source: str
    """The expression that stands for it."""
    path: str = ""
    about: str = ""
    """The description of the tool that it came from."""

    def __str__(self) -> str:
        return f"${{{self.step}{self.path}}}"


@dataclass
class Compiler:
    """Collects in `steps` what the expressions given to `value` need, innermost call first."""

    tools: Sequence[ToolSpec]
    first_id: int
    steps: list[Step] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._functions = functions_of(self.tools)
        self._calculator = find_calculator(self.tools)

    def value(self, node: ast.expr, *, as_number: bool = False) -> Any:
        """A `Result`, or a value that is ready to be an argument."""
        match node:
            case ast.Constant(value=str(text)):
                return escape(text)
            case ast.Constant(value=constant):
                return constant
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(n) | float(n))):
                return -n
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._argument(item) for item in items]
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                return {_key(key): self._argument(value) for key, value in pairs}
            case ast.BinOp(op=ast.Add(), left=left, right=right) if _is_text(node):
                return f"{self.value(left)}{self.value(right)}"
            case ast.Call(func=ast.Name(id=name)) if name in self._functions:
                result = self._call(self._functions[name], node)
            case ast.Subscript():
                return self._part(node, as_number)
            case _:
                return self._arithmetic(node)
        return self._as_number(result) if as_number else result

    def _argument(self, node: ast.expr, *, as_number: bool = False) -> Any:
        value = self.value(node, as_number=as_number)
        return str(value) if isinstance(value, Result) else value

    def _call(self, function: Function, node: ast.Call) -> Result:
        tool = function.tool
        names = [*function.positional, *function.keywords.values()]
        if len(node.args) > len(names):
            raise PlanError(f"Too many arguments for {function}")
        given = dict(zip(names, node.args, strict=False))
        given |= {function.keywords.get(k.arg, k.arg): k.value for k in node.keywords if k.arg}
        numeric = {n for n, p in tool.parameters.items() if p.get("type") in ("number", "integer")}
        args = {name: self._argument(arg, as_number=name in numeric) for name, arg in given.items()}
        same = (step.id for step in self.steps if (step.tool, step.args) == (tool.name, args))
        step = (tool.read_only and next(same, None)) or self._add(tool=tool.name, args=args)
        return Result(step, function.returns, ast.unparse(node), about=tool.description)

    def _part(self, node: ast.Subscript, as_number: bool) -> Result:
        whole, key, source = self.value(node.value), _key(node.slice), ast.unparse(node)
        if not isinstance(whole, Result):
            raise PlanError(f"{source}: only a function's result has parts.")
        shape = whole.shape
        if shape.item and isinstance(key, str):
            return self._column(whole, key, source)
        is_documented = self.first_id == 1 and re.search(
            rf"""["'`]{re.escape(str(key))}["'`]|\b{re.escape(str(key))}:""", whole.about
        )
        if not (shape.item or key in shape.fields or is_documented):
            return self._read(whole, str(key), as_number)  # The key is the model's guess.
        part = shape.item or shape.fields.get(key, Shape())
        result = Result(whole.step, part, source, whole.path + _path(key), whole.about)
        return self._as_number(result) if as_number else result

    def _column(self, records: Result, key: str, source: str) -> Result:
        """One numeric field of each record in a list."""
        if self._calculator is None:
            return self._read(records, key, as_number=False)
        step = self._calculate(self._calculator, f"${{item{_path(key)}}}", for_each=str(records))
        return Result(step, Shape("list", item=_NUMBER), source)

    def _as_number(self, result: Result) -> Result:
        """A result with no declared type is taken for a number, until a plan has failed."""
        kind = result.shape.kind
        if kind in ("number", "list") or (kind == "unknown" and self.first_id == 1):
            return result
        return self._read(result, result.source.partition("(")[0], as_number=True)

    def _read(self, result: Result, name: str, as_number: bool) -> Result:
        """An agent step that picks one value out of a result."""
        name = re.sub(r"\W+", "_", name).removeprefix("get_") or "value"
        step = self._add(
            description=f'{escape(result.source)} returned "{result}". Copy the {name} from that.',
            tools=[],
            returns={name: "number" if as_number else "value"},
            depends_on=[result.step],
        )
        return Result(step, _NUMBER if as_number else Shape("text"), result.source, _path(name))

    def _arithmetic(self, node: ast.expr) -> Result:
        source = ast.unparse(node)
        if self._calculator is not None:
            step = self._calculate(self._calculator, self._formula(node))
            return Result(step, read_shape(self._calculator.returns), source)
        if isinstance(node, ast.BinOp):
            function = self._functions.get(_OPERATOR_TOOLS.get(type(node.op), ""))
            if function and len(function.positional) == 2:
                call = ast.Call(ast.Name(function.name), [node.left, node.right], [])
                return self._call(function, call)
        description = f"Calculate {self._formula(node)}"
        step = self._add(description=description, tools=[], returns={"result": "number"})
        return Result(step, _NUMBER, source, ".result")

    def _formula(self, node: ast.expr) -> str:
        return ast.unparse(self._with_references(node))

    def _with_references(self, node: ast.expr) -> ast.expr:
        """The arithmetic in `node`, with a reference in place of each result."""
        match node:
            case ast.BinOp(left=left, op=op, right=right):
                return ast.BinOp(self._with_references(left), op, self._with_references(right))
            case ast.UnaryOp(op=op, operand=operand):
                return ast.UnaryOp(op, self._with_references(operand))
            case ast.Call(func=ast.Name(id=name), args=args) if name not in self._functions:
                return ast.Call(node.func, [self._operand(arg, name) for arg in args], [])
            case ast.Call(func=ast.Name()) | ast.Subscript() | ast.Constant() | ast.List():
                return ast.Name(to_text(self._argument(node, as_number=True)))
        raise PlanError(f"{ast.unparse(node)} is neither arithmetic nor a call of a function.")

    def _operand(self, node: ast.expr, builtin: str) -> ast.expr:
        if builtin != "len":
            return self._with_references(node)
        items = self.value(node)
        if not isinstance(items, Result) or self._calculator is None:
            return ast.Name(str(items))
        ones = self._calculate(self._calculator, "1", for_each=str(items))  # It counts numbers.
        return ast.Name(f"${{{ones}}}")

    def _calculate(self, calculator: ToolSpec, formula: str, for_each: str | None = None) -> int:
        args = dict.fromkeys(calculator.parameters, formula)
        return self._add(tool=calculator.name, args=args, for_each=for_each)

    def _add(self, **fields: Any) -> int:
        self.steps.append(Step(id=self.first_id + len(self.steps), **fields))
        return self.steps[-1].id


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Add) and (_is_text(node.left) or _is_text(node.right))
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _key(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str(key) | int(key)):
            return key
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(index))):
            return -index
    raise PlanError("A key must be a string or a whole number.")


def _path(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    return f".{key}" if key.isidentifier() else '["{}"]'.format(re.sub(r'(["\\])', r"\\\1", key))
