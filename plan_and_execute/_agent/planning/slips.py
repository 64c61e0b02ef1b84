"""The slips that a small model makes in a program. Each `scope` ends with that program."""

import ast
import re
from collections.abc import Collection, Iterator

from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.program.fields import declared_fields, undeclared_fields
from plan_and_execute._core.program.library import ANSWER, MODULES
from plan_and_execute._core.program.scope import Scope
from plan_and_execute._core.program.syntax import at_line, called_name, shared_tree
from plan_and_execute._core.replies.program import program_in

_CONDITION = re.compile(r"\b(\w+) is [^.,:;\n]+")
"""As the worked examples' comments state one."""
_NAME_IN_SENTENCE = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+\b")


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


def doubts(program: str, scope: Scope, task: str) -> list[str]:
    """What is probably wrong, in words for the model. A right program may raise one too."""
    return [
        *undeclared_fields(scope),
        *_forgotten_conditions(program, scope),
        *_forgotten_names(scope, task),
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


def _forgotten_names(scope: Scope, task: str) -> Iterator[str]:
    """A capital is a weak sign, and worth a second try only ahead of an effect."""
    if _has_effect(_called(scope.trees[-1]), scope):
        used = _words(scope.trees[-1])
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
