"""Code that was written for Pydantic 1, and that Pydantic 2 refuses when the class is defined."""

import ast
from collections.abc import Iterator

from plan_and_execute._cli.migrate.findings import Leftover

_TOOL_FIELDS = {
    "name": "str",
    "description": "str",
    "args_schema": "type",
    "return_direct": "bool",
    "verbose": "bool",
}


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
