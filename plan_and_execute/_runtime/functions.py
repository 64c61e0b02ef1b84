"""A plain function as a tool."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from plan_and_execute._core.errors import ConfigurationError


def function_tool(function: Callable[..., Any]) -> BaseTool:
    by_keyword = _called_by_keyword(function)
    is_async = inspect.iscoroutinefunction(function)
    return StructuredTool.from_function(
        func=None if is_async else by_keyword,
        coroutine=by_keyword if is_async else None,
        description=inspect.getdoc(function) or function.__name__.replace("_", " "),
    )


def _called_by_keyword(function: Callable[..., Any]) -> Callable[..., Any]:
    """LangChain passes only keywords, and would show `**options` as one more parameter."""
    signature = inspect.signature(function)
    for parameter in signature.parameters.values():
        _check(function, parameter)
    kept = [p for p in signature.parameters.values() if p.kind is not Parameter.VAR_KEYWORD]
    positional = [p.name for p in kept if p.kind is Parameter.POSITIONAL_ONLY]
    if not positional and len(kept) == len(signature.parameters):
        return function

    @functools.wraps(function)
    def call(**kwargs: Any) -> Any:
        leading = [kwargs.pop(name) for name in positional if name in kwargs]
        return function(*leading, **kwargs)

    keywords = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in kept]
    vars(call)["__signature__"] = signature.replace(parameters=keywords)
    return call


def _check(function: Callable[..., Any], parameter: Parameter) -> None:
    is_langchains = parameter.name == "callbacks" and "Callback" in str(parameter.annotation)
    is_reserved = parameter.name in ("args", "kwargs", "callbacks") and not is_langchains
    if parameter.kind is Parameter.VAR_POSITIONAL:
        fix = f"Take a list in place of *{parameter.name}."
    elif is_reserved and parameter.kind is not Parameter.VAR_KEYWORD:
        fix = f"Rename its parameter {parameter.name!r}, which LangChain reserves."
    else:
        return
    raise ConfigurationError(f"{function.__name__} cannot be a tool. {fix}")
