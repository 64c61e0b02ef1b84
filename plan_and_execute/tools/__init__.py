"""Ready-made tools, and `adapt` for other people's. Each is loaded when it is first asked for."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plan_and_execute.tools._adapt import adapt
    from plan_and_execute.tools._analysis import chart, query
    from plan_and_execute.tools._ask_user import ask_user
    from plan_and_execute.tools._calculator import calculator
    from plan_and_execute.tools._mcp import mcp_tools
    from plan_and_execute.tools._search import web_search

__all__ = ["adapt", "ask_user", "calculator", "chart", "mcp_tools", "query", "web_search"]

_MODULES = {
    "adapt": "_adapt",
    "ask_user": "_ask_user",
    "calculator": "_calculator",
    "chart": "_analysis",
    "mcp_tools": "_mcp",
    "query": "_analysis",
    "web_search": "_search",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
