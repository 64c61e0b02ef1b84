"""The slips that a small model makes in a program, such as reading a field that is not there.

A tool may return more than it declares, and branches are not told apart, so a finding is a doubt
and not a proof.
"""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

from plan_and_execute._plan.arguments import has_other_fields, without_null
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import ANSWER, MODULES, types_with_method
from plan_and_execute._plan.python.scope import Scope
from plan_and_execute._plan.python.syntax import Comprehension, at_line, called_name, shared_tree
from plan_and_execute._plan.tools import Notation
from plan_and_execute._plan.values.text import listed
from plan_and_execute._planner.plan_reply import program_in

Schema: TypeAlias = Mapping[str, Any]
"""The JSON schema of a value. It is empty if nothing is known."""
Variables: TypeAlias = dict[str, Schema]

_WITHOUT_FIELDS = ("array", "boolean", "integer", "number", "string")
_GIVE_AN_ITEM = ("max", "min", "next")
_GIVE_THE_ITEMS = ("list", "reversed", "sorted")
_CONDITION = re.compile(r"\b(\w+) is [^.,:;\n]+")
"""As the worked examples' comments state one."""
_NAME_IN_SENTENCE = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+\b")


def undeclared_fields(scope: Scope) -> list[str]:
    """A sentence for each such field in the scope's last piece of code."""
    finder = _FieldFinder(scope)
    finder.type_of(scope.trees[-1], {})
    return list(dict.fromkeys(finder.found))


def declared_fields(returned: Schema | None) -> list[str]:
    """Those of a record, or of the records in a list."""
    schema = without_null(returned)
    return list((_item(schema) or schema).get("properties") or ())


class _FieldFinder:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        nodes = (node for node in ast.walk(scope.trees[-1]) if isinstance(node, ast.Subscript))
        stored = (node.slice for node in nodes if isinstance(node.ctx, ast.Store))
        self._added = {key.value for key in stored if isinstance(key, ast.Constant)}
        self.found: list[str] = []

    def type_of(self, node: ast.AST, variables: Variables) -> Schema:
        """Looks through the node, and keeps `variables` up to date."""
        match node:
            case ast.Name(name, ast.Load()):
                return variables.get(name, {})
            case ast.Name(name) | ast.arg(name):
                variables[name] = {}
            case ast.Assign([target], value):
                self._assign(target, self.type_of(value, variables), variables)
            case ast.For(target, items) | ast.comprehension(target, items):
                self._assign(target, _item(self.type_of(items, variables)), variables)
                self._look_inside(node, variables, but=[target, items])
            case ast.Subscript(whole, ast.Constant(str(field))):
                return self._field(whole, field, variables)
            case ast.Call(ast.Attribute(whole, "get"), [ast.Constant(str(field)), *_]):
                self._field(whole, field, variables)
            case ast.Attribute(whole, field):
                return self._field(whole, field, variables, may_be_own=True)
            case ast.Subscript(whole, index):
                schema = self.type_of(whole, variables)
                self.type_of(index, variables)
                return schema if isinstance(index, ast.Slice) else _item(schema)
            case ast.Call():
                return self._result(node, variables)
            case _ if isinstance(node, Comprehension):
                return self._collected(node, dict(variables))
            case ast.FunctionDef() | ast.Lambda():
                self._look_inside(node, dict(variables))
            case _:
                self._look_inside(node, variables)
        return {}

    def _look_inside(self, node: ast.AST, variables: Variables, but: Any = ()) -> None:
        for child in ast.iter_child_nodes(node):
            if child not in but:
                self.type_of(child, variables)

    def _assign(self, target: ast.expr, schema: Schema, variables: Variables) -> None:
        self.type_of(target, variables)
        if isinstance(target, ast.Name):
            variables[target.id] = schema

    def _collected(self, node: Comprehension, variables: Variables) -> Schema:
        for clause in node.generators:
            self.type_of(clause, variables)
        if isinstance(node, ast.DictComp):
            self._look_inside(node, variables, but=node.generators)
            return {}
        return {"type": "array", "items": self.type_of(node.elt, variables)}

    def _result(self, call: ast.Call, variables: Variables) -> Schema:
        given = [self.type_of(argument, variables) for argument in call.args]
        items = given[0] if len(given) == 1 else {}
        builtin = self._scope.library_name(call.func)
        for part in (call.func, *(keyword.value for keyword in call.keywords)):
            match part:
                case ast.Lambda(ast.arguments(args=[ast.arg(name)]), body) if builtin:
                    self.type_of(body, variables | {name: _item(items)})
                case _:
                    self.type_of(part, variables)
        if tool := self._scope.tool(called_name(call)):
            return without_null(tool.output_schema)
        if builtin in _GIVE_THE_ITEMS:
            return {"type": "array", "items": _item(items)}
        return _item(items) if builtin in _GIVE_AN_ITEM else {}

    def _field(
        self, whole: ast.expr, field: str, variables: Variables, may_be_own: bool = False
    ) -> Schema:
        """With `may_be_own`, it could be a method, or a part of a date or the like."""
        schema = self.type_of(whole, variables)
        fields = schema.get("properties") or {}
        if field in fields:
            return without_null(fields[field])
        if field in self._added or (may_be_own and (types_with_method(field) or not fields)):
            return {}
        if fields and not has_other_fields(schema):
            self.found.append(
                f'{ast.unparse(whole)} has no "{field}", only {listed(fields)}.{self._hint(field)}'
            )
        elif schema.get("type") in _WITHOUT_FIELDS:
            kind = Notation(is_python=True).type_text(schema)
            self.found.append(
                f'{ast.unparse(whole)} is a {kind}, so it has no "{field}".{self._hint(field)}'
            )
        return {}

    def _hint(self, field: str) -> str:
        for name, tool in self._scope.tools.items():
            if field == name or field in declared_fields(tool.output_schema):
                return f" Get it from {name}({', '.join(tool.parameters)})."
        return ""


def _item(schema: Schema) -> Schema:
    return without_null(schema.get("items"))


def missing_imports(scope: Scope, variables: Collection[str | None]) -> str:
    """The lines that the program lacks. The model forgets them even when it is told."""
    modules = {
        node.value.id
        for node in ast.walk(scope.trees[-1])
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
        if node.attr in MODULES.get(node.value.id, ())
    }
    taken = {*scope.bound, *scope.tools, *variables}
    return "".join(f"import {name}\n" for name in sorted(modules - taken))


def check_loops(program: str, scope: Scope) -> None:
    """A loop that answers would make its first effect and leave out the rest, with no error."""
    for loop in (node for node in ast.walk(scope.trees[-1]) if isinstance(node, ast.For)):
        called = {name for statement in loop.body for name in _called(statement)}
        is_search = any(isinstance(node, ast.Break) for node in ast.walk(loop))
        if ANSWER in called and _has_effect(called, scope) and not is_search:
            problem = "answer() would end this loop early. Call it once, after the loop."
            raise PlanError(at_line(program, loop.lineno, problem))


def doubts(program: str, scope: Scope, task: str, done: str = "") -> list[str]:
    """What is probably wrong, in words for the model. A right program may raise one too.

    `done` is the code that has run before a replan, and may have dealt with a part of the task.
    """
    return [
        *undeclared_fields(scope),
        *_forgotten_conditions(program, scope),
        *_forgotten_names(scope, task, done),
    ]


def is_worth_mending(reply: str) -> bool:
    """Shown a reply that is not even Python, the model copies it. It does better afresh."""
    try:
        shared_tree(program_in(reply) or reply)
    except PlanError:
        return False
    return True


def _forgotten_conditions(program: str, scope: Scope) -> Iterator[str]:
    comment = program.partition("\n")[0] if program.startswith("#") else ""
    tools = list(filter(None, map(scope.tool, _called(scope.trees[-1]))))
    fields = {field for tool in tools for field in declared_fields(tool.output_schema)}
    fields -= {name for tool in tools for name in tool.parameters}  # these need no filter
    used = _words(scope.trees[-1])
    for stated in _CONDITION.finditer(comment):
        if stated[1] in fields and stated[1].lower() not in used:
            yield f'The code never checks that {stated[0]}. Filter on "{stated[1]}" first.'


def _forgotten_names(scope: Scope, task: str, done: str) -> Iterator[str]:
    """A capital is a weak sign, and worth a second try only ahead of an effect."""
    if _has_effect(_called(scope.trees[-1]), scope):
        used = {*_words(scope.trees[-1]), *re.findall(r"\w+", done.lower())}
        for name in dict.fromkeys(_NAME_IN_SENTENCE.findall(task)):
            if name.lower() not in used:
                yield f'The code never checks for "{name}". Filter on "{name}" first.'


def _words(tree: ast.AST) -> set[str]:
    """Those that bear on what it does, in lower case: not its variables, nor its answer's text."""
    texts, said = [*_called(tree)], set[ast.AST]()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name), [reply]) if name == ANSWER:
                said.update(reply.values if isinstance(reply, ast.JoinedStr) else [reply])
            case ast.Constant(str(text)) if node not in said:
                texts.append(text)
            case ast.Attribute(attr=text):
                texts.append(text)
    return {word for text in texts for word in re.findall(r"\w+", text.lower())}


def _called(node: ast.AST) -> set[str]:
    return set(filter(None, map(called_name, ast.walk(node))))


def _has_effect(called: Collection[str], scope: Scope) -> bool:
    return not all(tool.read_only for tool in filter(None, map(scope.tool, called)))
