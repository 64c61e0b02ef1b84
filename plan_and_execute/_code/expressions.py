"""Rewriting expressions so that the evaluator gives them CPython's meaning, and records' fields.

`prelude.monty` has the functions that the new expressions call. They are slow, so an expression
that can bring in no new value is also written as it is, for as long as all values are plain.
"""

import ast
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from plan_and_execute._code.crossing import MAY_BE_JSON
from plan_and_execute._code.support import SHORT_TEXT, mended_methods
from plan_and_execute._plan.python import library
from plan_and_execute._plan.python.library import ANSWER, ASK
from plan_and_execute._plan.python.scope import Scope
from plan_and_execute._plan.python.syntax import OURS, called_name, python_tree


def ours(name: str, ctx: ast.expr_context | None = None) -> ast.Name:
    return ast.Name(OURS + name, ctx or ast.Load())


def call(function: str, *args: Any) -> ast.Call:
    """A call of one of the prelude's functions. An argument may be a node or a plain value."""
    return ast.Call(ours(function), [node(arg) for arg in args], [])


def node(value: Any) -> ast.expr:
    if isinstance(value, ast.expr):
        return value
    if isinstance(value, list | tuple):
        return ast.List([node(item) for item in value], ast.Load())
    return ast.Constant(value)


def function(body: ast.expr, *parameters: str) -> ast.Lambda:
    arguments = ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])
    return ast.Lambda(arguments, body)


def statements(source: str) -> list[ast.stmt]:
    """Statements in which `@` starts a name of ours."""
    tree: ast.Module = python_tree(source.replace("@", OURS))
    return tree.body


def expression(source: str) -> ast.expr:
    tree: ast.Expression = python_tree(source.replace("@", OURS), "eval")
    return tree.body


def assign(target: ast.expr, value: ast.expr) -> ast.Assign:
    return ast.Assign([target], value, lineno=0)


def guarded(body: list[ast.stmt], handler: list[ast.stmt]) -> ast.Try:
    """The statements, in a `try` that gives `handler` any error as `@error`."""
    catch = ast.ExceptHandler(ours("BaseException"), f"{OURS}error", handler)
    return ast.Try(body, [catch], [], [])


_FIRST_GOES_THROUGH = {
    **dict.fromkeys(["str", "format"], "to_be_text"),
    **dict.fromkeys(["complex", "float", "int"], "with_ascii_digits"),
    "bool": "tested",
    "dict": "as_pairs",
}
_REAL_CLASSES = {f"datetime.{name}" for name in library.REAL["datetime"]}
OPERATORS = {ast.Add: "plus", ast.Sub: "minus", ast.Mult: "times", ast.Div: "divided"}
"""Those that the evaluator lacks, or has otherwise, for dates in a zone, durations and paths."""
_MAPPING_METHODS = ("items", "keys", "values")
# These read a generator to its end, and the evaluator cannot call a tool from inside them.
_READ_TO_THE_END = ("list", "tuple", "set", "frozenset", "bytes")
_READ_TO_THE_END_IN = ("statistics.", "collections.", "math.", "csv.", "itertools.product")
_METHODS_THAT_READ_TO_THE_END = frozenset(
    {"join", "update", "symmetric_difference", "isdisjoint", "issubset", "issuperset"}
    | {"fromkeys", "subtract", "extendleft", "writerows"}
)
_LOOP_OVER_ALL = {f"itertools.{name}" for name in ("chain", "compress", "product", "zip_longest")}
_LOOP_OVER = {
    **{f"itertools.{name}": 0 for name in ("combinations", "cycle", "pairwise", "permutations")},
    **{f"itertools.{name}": 0 for name in ("batched", "combinations_with_replacement", "tee")},
    **{f"random.{name}": 0 for name in ("choice", "choices", "sample")},
}
"""The evaluator's own functions that loop over an argument, with its position."""
_BRING_IN_NOTHING = ("abs", "float", "int", "len", "ord", "round", "str")
_HAS_OWN_CODE = ast.Lambda | ast.NamedExpr | ast.comprehension
_OPERATIONS = ast.BinOp | ast.BoolOp | ast.Compare | ast.Subscript
_ORDERINGS = ast.Lt | ast.LtE | ast.Gt | ast.GtE
_MIND_DATES = {ours(name).id for name in ("equal", "is_among", "times", "divided")}
_NEVER_LAZY = ast.Constant | ast.List | ast.Tuple | ast.Dict | ast.Set | ast.ListComp | ast.BinOp


def _unless(test: ast.expr, quick: ast.expr, careful: ast.expr) -> ast.expr:
    """Both hold the same operands, so nesting this would double the code at each level."""
    is_nested = any(isinstance(each, ast.IfExp) for each in ast.walk(quick))
    return careful if is_nested else ast.IfExp(test, careful, quick)


def write_for_reader(answer: ast.expr, begins_line: bool = True) -> None:
    """Have an answer's f-strings write rows as a table, and not as Python would."""
    match answer:
        case ast.JoinedStr(parts):
            for part in parts:
                match part:
                    case ast.FormattedValue(value, -1, None):
                        part.value = call("in_answer", value, begins_line)
                begins_line = isinstance(part, ast.Constant) and str(part.value).endswith("\n")
        case ast.BinOp(first, ast.Add(), second) | ast.IfExp(_, first, second):
            write_for_reader(first, begins_line)
            write_for_reader(second, begins_line and isinstance(answer, ast.IfExp))


class ExpressionRewriter(ast.NodeTransformer):
    """Changes a tree in place."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._is_plain: bool | None = None
        """Which form of an expression is being written, if it gets two."""
        self._only_compared: set[ast.expr] = set()
        """No text that these make can reach a tool."""

    def visit(self, part: ast.AST) -> Any:
        is_operation = isinstance(part, _OPERATIONS) or called_name(part) == "len"
        if is_operation and isinstance(getattr(part, "ctx", ast.Load()), ast.Load):
            return self._in_two_forms(part, super().visit)
        return super().visit(part)

    def _in_two_forms(self, part: Any, rewrite: Callable[[Any], ast.expr]) -> ast.expr:
        if self._is_plain is not None or any(map(self._may_bring_in, ast.walk(part))):
            return rewrite(part)
        forms = []
        for self._is_plain in (True, False):
            forms.append(rewrite(deepcopy(part)))
        self._is_plain = None
        if ast.dump(forms[0]) == ast.dump(forms[1]):
            return forms[0]
        minds_dates = not _MIND_DATES.isdisjoint(map(called_name, ast.walk(forms[1])))
        return ast.IfExp(ours("is_plain_and_dateless" if minds_dates else "is_plain"), *forms)

    def _may_bring_in(self, part: ast.AST) -> bool:
        if isinstance(part, ast.Call):
            return self._scope.library_name(part.func) not in _BRING_IN_NOTHING
        return isinstance(part, _HAS_OWN_CODE)

    def _test(self, test: ast.expr) -> ast.expr:
        """An expression whose truth is wanted."""
        if isinstance(test, ast.Compare | ast.UnaryOp | ast.Constant) or self._is_plain:
            rewritten: ast.expr = self.visit(test)
            return rewritten
        if isinstance(test, ast.BoolOp):
            return ast.BoolOp(test.op, [*map(self._test, test.values)])
        return self._in_two_forms(
            test,
            lambda each: self.visit(each) if self._is_plain else call("tested", self.visit(each)),
        )

    def _with_test(self, part: Any, name: str = "test") -> Any:
        test = getattr(part, name)
        setattr(part, name, None)
        self.generic_visit(part)
        setattr(part, name, test and self._test(test))
        return part

    def visit_If(self, choice: ast.If) -> Any:
        return self._with_test(choice)

    def visit_IfExp(self, choice: ast.IfExp) -> Any:
        return self._with_test(choice)

    def visit_match_case(self, case: ast.match_case) -> Any:
        return self._with_test(case, "guard")

    def visit_UnaryOp(self, operation: ast.UnaryOp) -> Any:
        is_test = isinstance(operation.op, ast.Not)
        return self._with_test(operation, "operand") if is_test else self.generic_visit(operation)

    def visit_BoolOp(self, choice: ast.BoolOp) -> ast.expr:
        *tests, last = choice.values
        return ast.BoolOp(choice.op, [*map(self._test, tests), self.visit(last)])

    def visit_For(self, loop: ast.For) -> ast.stmt:
        self.generic_visit(loop)
        loop.iter = call("looped", loop.iter)
        return loop

    def visit_comprehension(self, clause: ast.comprehension) -> ast.comprehension:
        source, tests = call("looped", self.visit(clause.iter)), [*map(self._test, clause.ifs)]
        return ast.comprehension(self.visit(clause.target), source, tests, 0)

    def visit_Constant(self, constant: ast.Constant) -> ast.expr:
        """`json_text.monty` says why."""
        text = constant.value
        if isinstance(text, str) and len(text) < SHORT_TEXT and MAY_BE_JSON.match(text):
            return ast.Call(ast.Attribute(node(""), "join", ast.Load()), [node([text])], [])
        return constant

    def _read_out(self, value: ast.expr) -> ast.expr:
        if isinstance(value, _NEVER_LAZY | ast.Starred):
            return value
        return call("read_out", value)

    def visit_Name(self, name: ast.Name) -> ast.expr:
        if isinstance(name.ctx, ast.Load) and self._scope.is_deleted(name.id):
            return call("unless_deleted", name, name.id)
        return name

    def visit_Attribute(self, attribute: ast.Attribute) -> ast.expr:
        if self._scope.library_name(attribute.value) in library.MODULES:
            return attribute
        match attribute:
            case ast.Attribute(ast.Call(kind, [value], []), "__name__", ast.Load()):
                if self._scope.library_name(kind) == "type":
                    return call("type_name", self.visit(value))
        owner, name = self.visit(attribute.value), attribute.attr
        if not isinstance(attribute.ctx, ast.Load):
            return ast.Subscript(call("fields", owner, name), node(name), attribute.ctx)
        return call("field", owner, name)

    def visit_Subscript(self, part: ast.Subscript) -> ast.expr:
        self.generic_visit(part)
        key = part.slice
        if isinstance(key, ast.Slice):
            key = call("slice", key.lower, key.upper, key.step)
        is_read = isinstance(part.ctx, ast.Load) and not isinstance(key, ast.Tuple)
        is_read &= not self._is_plain or isinstance(getattr(key, "value", None), str)
        return call("item", part.value, key) if is_read else part

    def visit_Starred(self, starred: ast.Starred) -> ast.expr:
        self.generic_visit(starred)
        if isinstance(starred.ctx, ast.Load):
            starred.value = self._read_out(starred.value)
        return starred

    def visit_JoinedStr(self, text: ast.JoinedStr) -> ast.expr:
        """As a call, since before Python 3.12 an f-string cannot hold every expression."""
        return call("joined", [self.visit(part) for part in text.values])

    def visit_FormattedValue(self, part: ast.FormattedValue) -> ast.expr:
        conversion = "" if part.conversion < 0 else chr(part.conversion)
        value = self.visit(part.value)
        return call("formatted", value, conversion, self.visit(part.format_spec or node("")))

    def visit_BinOp(self, operation: ast.BinOp) -> ast.expr:
        sides = operation.left, operation.right
        self.generic_visit(operation)
        has_list = any(isinstance(each, ast.List) for each in sides)
        if isinstance(operation.op, ast.Mult) or (isinstance(operation.op, ast.Add) and has_list):
            visited = operation.left, operation.right
            operation.left, operation.right = map(self._unless_array, visited)
        is_harmless = operation in self._only_compared or isinstance(operation.right, ast.Constant)
        if isinstance(operation.op, ast.Mod) and not is_harmless:
            careful, right = call("modulo", operation.left, operation.right), operation.right
            is_text = ast.UnaryOp(ast.Not(), call("isinstance", right, ours("int")))
            return _unless(is_text, operation, careful) if isinstance(right, ast.Name) else careful
        sides = operation.left, operation.right
        if self._is_plain or not self._may_need_mending(operation.op, *sides):
            return operation
        return call(OPERATORS[type(operation.op)], *sides)

    def _unless_array(self, operand: ast.expr) -> ast.expr:
        """`prices * 2` and `table.status == "late"` would run, but not as in pandas."""
        is_known = isinstance(operand, _NEVER_LAZY) or called_name(operand) in _BRING_IN_NOTHING
        if self._is_plain or is_known:
            return operand
        checked = call("unless_array", operand)
        is_cheap = isinstance(operand, ast.Name)
        return ast.IfExp(ours("arrays"), checked, operand) if is_cheap else checked

    def _may_need_mending(self, operator: ast.operator, *operands: ast.expr) -> bool:
        if isinstance(operator, ast.Add | ast.Sub):
            return not any(isinstance(each, ast.Constant | ast.List) for each in operands)
        is_product = isinstance(operator, ast.Mult) and self._scope.has_durations
        return is_product or isinstance(operator, ast.Div)

    def visit_Compare(self, test: ast.Compare) -> ast.expr:
        self._only_compared.add(test.left)
        self.generic_visit(test)
        [operator, *more], [other, *_] = test.ops, test.comparators
        sides = [test.left, *(getattr(other, "elts", None) or [other])]
        constants = [each.value for each in sides if isinstance(each, ast.Constant)]
        may_be_dates = all(isinstance(each, str) and each[:4].isdigit() for each in constants)
        is_written_out = isinstance(other, ast.Constant | ast.List | ast.Tuple | ast.Set)
        is_search = isinstance(operator, ast.In | ast.NotIn) and not more
        may_be_table = isinstance(test.left, ast.Name) and any(type(c) is str for c in constants)
        may_differ = may_be_dates or may_be_table
        if is_search and (may_differ or not is_written_out):
            found: ast.expr = call("is_among", test.left, other)
            if self._is_plain and isinstance(other, ast.Name):
                quick = ast.Compare(test.left, [ast.In()], [other])
                found = _unless(call("isinstance", other, ours("Lazy")), quick, found)
        elif isinstance(operator, ast.Eq | ast.NotEq) and not more and may_differ:
            if self._is_plain:
                return test
            found = call("equal", test.left, other)
        else:
            is_equality = isinstance(operator, ast.Eq | ast.NotEq)  # or else a constant raises
            if is_equality or (isinstance(operator, _ORDERINGS) and not constants):
                test.left, test.comparators[0] = map(self._unless_array, (test.left, other))
            return test
        return found if isinstance(operator, ast.In | ast.Eq) else ast.UnaryOp(ast.Not(), found)

    def visit_Call(self, made: ast.Call) -> ast.expr:
        own, name = self._scope.library_name(made.func), called_name(made)
        is_in_module = own is not None and own.rpartition(".")[0] in library.MODULES
        method = None if is_in_module else getattr(made.func, "attr", None)
        if name == ANSWER and made.args:
            write_for_reader(made.args[0])
        made.args = [self.visit(arg) for arg in made.args]
        for keyword in made.keywords:
            is_shape = name == ASK and keyword.arg == "returns"
            keyword.value = self._shape(keyword.value) if is_shape else self.visit(keyword.value)
        if own in library.ERRORS:
            return call("new_error", made.func, *made.args)
        if (
            own in _READ_TO_THE_END
            or (own or "").startswith(_READ_TO_THE_END_IN)
            or method in _METHODS_THAT_READ_TO_THE_END
        ):
            most = {"fromkeys": 1, "bytes": len(made.args) == 1}.get(method or own or "")
            made.args[:most] = map(self._read_out, made.args[:most])
        for place, arg in enumerate(made.args):
            if own in _LOOP_OVER_ALL and isinstance(arg, ast.Starred):
                arg.value = call("read_out", call("map_", ours("looped"), arg.value))
            elif own == "itertools.chain.from_iterable":
                made.args[place] = call("map_", ours("looped"), arg)
            elif own in _LOOP_OVER_ALL or _LOOP_OVER.get(own or "") == place:
                made.args[place] = arg if isinstance(arg, ast.Starred) else call("looped", arg)
        if own in _FIRST_GOES_THROUGH and made.args and not isinstance(made.args[0], ast.Starred):
            made.args[0] = call(_FIRST_GOES_THROUGH[own], made.args[0])
        if own in _REAL_CLASSES:
            made.func = call("real_function", own, made.func)
        elif own == "len" and self._is_plain:
            made.func = ours("len")
        elif name == ANSWER:  # which may be a variable too
            made.func = ours(f"{ANSWER}_")
        elif isinstance(made.func, ast.Attribute) and method is not None:
            self._rewrite_method(made, made.func)
        else:
            made.func = self.visit(made.func)
        return call("as_ordered", made) if (own or "").startswith(library.ORDERED) else made

    def _rewrite_method(self, made: ast.Call, method: ast.Attribute) -> None:
        is_on_type = (self._scope.library_name(method.value) or "").split(".")[-1] in library.KINDS
        owner = self.visit(method.value)
        if is_on_type:
            made.func = call("field", owner, method.attr)
        elif method.attr in mended_methods():
            made.func, made.args = call("method", method.attr), [owner, *made.args]
        else:
            method.value = call("as_data", owner) if method.attr in _MAPPING_METHODS else owner

    def _shape(self, wanted: ast.expr) -> ast.expr:
        """`list[str]` as `[str]`, and `int | None` as `"int?"`."""
        if isinstance(wanted, ast.BinOp) and ast.unparse(wanted.right) == "None":
            return node(f"{ast.unparse(wanted.left)}?")
        if isinstance(wanted, ast.Subscript) and ast.unparse(wanted.value).lower() == "list":
            return node([self._shape(wanted.slice)])
        if isinstance(wanted, ast.Subscript) and ast.unparse(wanted.value).lower() == "dict":
            return ours("dict")
        if isinstance(wanted, ast.List):
            return node([self._shape(item) for item in wanted.elts])
        if isinstance(wanted, ast.Dict):
            keys = [key and self.visit(key) for key in wanted.keys]
            return ast.Dict(keys, [self._shape(value) for value in wanted.values])
        shape: ast.expr = self.visit(wanted)
        return shape

    def visit_ListComp(self, whole: ast.ListComp) -> ast.expr:
        """A filter of a table keeps its columns, even if it leaves no row."""
        self.generic_visit(whole)
        first, *inner = whole.generators
        kept = getattr(whole.elt, "id", None)
        if inner or kept is None or kept != getattr(first.target, "id", None):
            return whole
        first.iter = call("to_filter", first.iter, id(whole))
        return call("filtered", whole, id(whole))

    def visit_GeneratorExp(self, whole: ast.GeneratorExp) -> ast.expr:
        """The evaluator's own generators are eager. Ours take one turn at a time."""
        first, *inner = whole.generators
        value = self.visit(ast.GeneratorExp(whole.elt, inner) if inner else whole.elt)
        tests = [*map(self._test, first.ifs)]
        once = ast.comprehension(self.visit(first.target), node([ours("each")]), tests, 0)
        turn = function(ast.ListComp(value, [once]), f"{OURS}each")
        return call("Lazy", self.visit(first.iter), turn, True, bool(inner))
