"""The user's tools, agent and model, as the command's arguments name them."""

import importlib
import importlib.util
import inspect
import os
import sys
from argparse import Namespace
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.tools import BaseTool

from plan_and_execute import tools as built_in
from plan_and_execute._cli.output import say
from plan_and_execute._cli.prompts import confirm, has_terminal
from plan_and_execute._models.resolve import NoModelError, resolve_model
from plan_and_execute._plan.errors import ConfigurationError, MissingExtraError
from plan_and_execute._toolbox.toolbox import as_tools


def load_model(options: Namespace, *, is_needed: bool) -> Any:
    """The configured model; else the embedded one, or `None` if the run can do without."""
    ask = confirm if has_terminal() else None
    try:
        return resolve_model(options.model, confirm_download=ask, notify=say)
    except NoModelError:
        if not is_needed:
            return None
    say("No model is configured, so the embedded one is used. It is small: check its answers.")
    return resolve_model("local", confirm_download=ask, notify=say)


def load_tools(options: Namespace) -> list[BaseTool]:
    """The tools that are named, or else web search if it has a key; and a calculator."""
    tools = [tool for source in options.tools for tool in _tools_in(source)]
    tools += [tool for path in options.mcp for tool in built_in.mcp_tools(path)]
    if not options.tools and not options.mcp:
        try:
            tools.append(built_in.web_search())
        except MissingExtraError as error:
            say(f"There is no web search. {error}")
        except ConfigurationError:
            pass  # no key is set
    has_calculator = any(tool.name.casefold() == "calculator" for tool in tools)
    return tools if has_calculator else [*tools, built_in.calculator]


def load_object(source: str) -> Any:
    """What `module`, `module:name`, `file.py` or `file.py:name` names."""
    where, _, name = source.rpartition(":")
    if not (where and name.isidentifier()):
        return _import(source)
    module = _import(where)
    if not hasattr(module, name):
        raise ConfigurationError(f"{where} has nothing named {name!r}.")
    return getattr(module, name)


def _tools_in(source: str) -> list[BaseTool]:
    found = load_object(source)
    if isinstance(found, ModuleType):
        found = _tools_of(found)
    if not found:
        raise ConfigurationError(f"{source} has no tools. Define a list named tools, or use @tool.")
    return as_tools(found if isinstance(found, list | tuple) else [found])


def _tools_of(module: ModuleType) -> Any:
    """Its `tools` list; else its `BaseTool`s; else its own public functions."""
    for name in ("tools", "TOOLS"):
        if isinstance(listed := getattr(module, name, None), list | tuple):
            return listed
    public = {id(value): value for name, value in vars(module).items() if name[0] != "_"}.values()
    functions = (f for f in public if inspect.isfunction(f) and f.__module__ == module.__name__)
    decorated = [value for value in public if isinstance(value, BaseTool)]
    return decorated or [function for function in functions if function.__name__ != "main"]


def _import(source: str) -> ModuleType:
    path = Path(source)
    is_file = path.suffix == ".py" or os.sep in source
    if is_file and not path.is_file():
        raise ConfigurationError(f"There is no file {source}.")
    sys.path.insert(0, str(path.resolve().parent if is_file else Path.cwd()))
    try:
        return _import_file(path) if is_file else importlib.import_module(source)
    except Exception as error:
        raise ConfigurationError(f"Cannot load {source}: {type(error).__name__}: {error}") from None


def _import_file(path: Path) -> ModuleType:
    # Under its own name where that is free, since saved runs know classes by their module's.
    name = f"{path.stem}_tools" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
