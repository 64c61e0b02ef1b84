"""Calls of methods that LangChain's models and retrievers no longer have."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from plan_and_execute._cli.migrate.findings import Leftover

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
