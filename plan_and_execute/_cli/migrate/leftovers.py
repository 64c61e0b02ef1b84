"""What migrating some code produced, and what is left for a person: old methods, and Pydantic 1."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from plan_and_execute._plan.errors import PlanAndExecuteError

_TEXT = "invoke(...), and take .text of a chat model's reply"
_GONE = {
    "predict_messages": "invoke(...)",
    "apredict_messages": "ainvoke(...)",
    "call_as_llm": _TEXT,
    "bind_functions": "bind_tools(...)",
    "get_relevant_documents": "invoke(...)",
    "aget_relevant_documents": "ainvoke(...)",
}
# Chains still have these, and so have other libraries' models.
_GONE_FROM_MODELS = {"predict": _TEXT, "apredict": f"a{_TEXT}"}
_MODEL_MODULE = re.compile(r"langchain\w*\.(?:llms|chat_models)\b")
_MODEL_CLASS = re.compile(
    r"(?:Azure|Base)?Chat(?!Prompt|Message|Generation|Result|Agent|Session|Memory|Vector)\w+"
    r"|(?:Azure)?OpenAI|\w+LLM|BaseLanguageModel"
)
_TOOL_FIELDS = {
    "name": "str",
    "description": "str",
    "args_schema": "type",
    "return_direct": "bool",
    "verbose": "bool",
}


class MigrationError(PlanAndExecuteError):
    """A file cannot be read, understood or written. It is left as it was."""


@dataclass(frozen=True, slots=True, order=True)
class Leftover:
    """Something that has to be changed by hand."""

    line: int
    message: str


@dataclass(slots=True)
class Rewrite:
    """A script or a notebook's cell, before and after."""

    before: str
    after: str
    cell: int | None = None
    leftovers: list[Leftover] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    unchecked: set[str] = field(default_factory=set)
    """Packages that are not installed here, so that imports from them were taken on trust."""


def models_in(trees: Iterable[ast.Module]) -> frozenset[str]:
    """The names of LangChain's model classes in the code, and of variables that hold a model."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    classes = {
        name.asname or name.name
        for node in nodes
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("langchain")
        for name in node.names
        if _MODEL_MODULE.match(node.module or "") or _MODEL_CLASS.fullmatch(name.name)
    }
    made = {f"{name}()" for name in classes}
    variables, others = set[str](), set[str]()
    for node in nodes:
        match node:
            case ast.Assign(targets=targets, value=value) if _written(value) in made:
                variables.update(map(_written, targets))
            case ast.Assign(targets=targets, value=ast.Call(func=ast.Name())):
                others.update(map(_written, targets))
            case ast.AnnAssign(target=target, value=value, annotation=kind):
                if _written(kind) in classes or _written(value) in made:
                    variables.add(_written(target))
            case ast.arg(arg=name, annotation=kind) if _written(kind) in classes:
                variables.add(name)
    return frozenset(made | variables) - others - {""}


def method_leftovers(tree: ast.Module, models: Collection[str]) -> Iterator[Leftover]:
    own = {n.name for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=callee) if _written(callee) in models:
                yield Leftover(node.lineno, f"A model can no longer be called. Use its {_TEXT}.")
            case ast.Call(func=ast.Attribute(value=owner, attr=name) as method):
                gone = _GONE_FROM_MODELS | _GONE if _written(owner) in models else _GONE
                if name in gone and (name not in own or _written(owner) in models):
                    line = method.end_lineno or node.lineno
                    yield Leftover(line, f".{name}() is gone. Use .{gone[name]}.")


def _written(node: ast.expr | None) -> str:
    """A name, an attribute of one, or a call of one without its arguments."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return f"{owner}.{name}"
        case ast.Call(func=ast.Name(id=name)):
            return f"{name}()"
    return ""


def pydantic_leftovers(tree: ast.Module) -> Iterator[Leftover]:
    """Tools' fields with no annotation, and root validators that lack an argument."""
    origins = {
        alias.asname or alias.name: (node.module or "", alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }

    def names(node: ast.expr, *wanted: str) -> bool:
        # A notebook's cell may use what another has imported.
        written = _last_name(node)
        module, name = origins.get(written, ("langchain", written))
        return name in wanted and (module == "pydantic" or module.startswith("langchain"))

    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    is_tool: dict[str, bool] = {}
    for node in sorted(classes, key=lambda node: node.lineno):
        is_tool[node.name] = any(
            is_tool.get(_last_name(base), names(base, "BaseTool", "StructuredTool"))
            for base in node.bases
        )
        if is_tool[node.name]:
            yield from _unannotated(node)
        methods = (member for member in node.body if isinstance(member, ast.FunctionDef))
        for decorator in (each for method in methods for each in method.decorator_list):
            called = decorator.func if isinstance(decorator, ast.Call) else decorator
            if names(called, "root_validator") and not _is_accepted(decorator):
                advice = "Pydantic 2 needs @root_validator(skip_on_failure=True), or pre=True."
                yield Leftover(decorator.lineno, advice)


def _unannotated(tool: ast.ClassDef) -> Iterator[Leftover]:
    for member in tool.body:
        match member:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name[0] != "_":
                is_data = isinstance(value, ast.Constant | ast.List | ast.Dict | ast.Tuple)
                if name in _TOOL_FIELDS or (is_data and name != "model_config"):
                    yield Leftover(
                        member.lineno,
                        f"Pydantic 2 needs a type on {tool.name}.{name}. "
                        f"Write `{name}: {_TOOL_FIELDS.get(name, 'TYPE')} = ...`.",
                    )


def _is_accepted(validator: ast.expr) -> bool:
    keywords = validator.keywords if isinstance(validator, ast.Call) else []
    return any(
        keyword.arg in ("pre", "skip_on_failure") and getattr(keyword.value, "value", True)
        for keyword in keywords
    )


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))
