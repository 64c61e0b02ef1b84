"""An executor's tools, in whatever form they were given, made uniform. They are never changed."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import Parameter
from typing import Any, NoReturn, TypeAlias

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from plan_and_execute._plan.arguments import without_null
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.langchain_internals import has_own_async, has_own_sync
from plan_and_execute._toolbox.classic import protect_stdout
from plan_and_execute._toolbox.mcp import has_own_server, hints_of, is_from_mcp_tools
from plan_and_execute._toolbox.schemas import describe, injected_arguments

ToolLike: TypeAlias = BaseTool | Callable[..., Any] | Runnable[Any, Any]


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


@dataclass(eq=False)
class RegisteredTool:
    """A tool, with what we have worked out about it."""

    tool: BaseTool
    spec: ToolSpec
    guarded_by: set[JobContext] = field(default_factory=set)
    """The overrides under way that may call it only through our checks."""
    only_hinted: frozenset[str] = frozenset()
    """The fields of `spec` that are true only on the word of someone else's MCP server."""

    @classmethod
    def of(cls, tool: BaseTool, read_only: bool = False) -> "RegisteredTool":
        declared = {**(tool.metadata or {}), **({"read_only": True} if read_only else {})}
        hints = hints_of(tool)
        facts = {name: declared.get(name, hint) is True for name, hint in hints.items()}
        hinted = frozenset(name for name, hint in hints.items() if hint and name not in declared)
        only_hinted = frozenset() if hinted and has_own_server(tool) else hinted
        return cls(tool, describe(tool, **facts), only_hinted=only_hinted)

    @classmethod
    def described_by(cls, spec: ToolSpec) -> "RegisteredTool":
        """For a tool that we know of but do not have. It can be judged, and never invoked."""
        return cls(StructuredTool(name=spec.name, args_schema={}), spec)

    @cached_property
    def injected(self) -> tuple[str, ...]:
        return injected_arguments(self.tool, self.spec)

    @cached_property
    def needs_call(self) -> bool:
        """Whether it is to be invoked with a whole tool call, and not only its arguments."""
        return bool(self.injected) or is_from_mcp_tools(self.tool)

    @cached_property
    def runs_blocking(self) -> bool:
        return has_own_sync(self.tool)

    @cached_property
    def runs_async(self) -> bool:
        return has_own_async(self.tool)

    @cached_property
    def _has_json_schema(self) -> bool:
        try:
            convert_to_openai_tool(self.tool)
        except Exception:  # such as a DataFrame parameter
            return False
        return True

    def shown_as(self, name: str) -> BaseTool:
        """The tool as a model is shown it: itself, or a stand-in if that would be refused."""
        if name == self.spec.name and self._has_json_schema:
            return self.tool
        spec = self.spec
        own_name = "" if name == spec.name else f"{spec.name}: "
        return StructuredTool(
            name=name,
            description=own_name + spec.description,
            args_schema={
                "type": "object",
                "properties": {name: _as_offered(each) for name, each in spec.parameters.items()},
                "required": list(spec.required),
            },
        )


def _as_offered(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """A model cannot write an object such as a DataFrame, and providers want a type."""
    if not (kind := without_null(schema).get("x-python-type")):
        return schema
    about = f'A {kind}: a reference to the step that has it, such as "${{1}}".'
    return {"type": "string", "description": f"{schema.get('description', '')} {about}".strip()}


class Toolbox:
    """Tools by name, each with its description for plans. Raises if two share a name."""

    def __init__(self, tools: Iterable[ToolLike], read_only: bool | Collection[str] = ()) -> None:
        protect_stdout()
        self.entries: dict[str, RegisteredTool] = {}
        for tool in as_tools(tools):
            if tool.name in self.entries:
                raise ConfigurationError(f"Two tools are named {tool.name!r}. Rename one of them.")
            is_listed = read_only if isinstance(read_only, bool) else tool.name in read_only
            self.entries[tool.name] = RegisteredTool.of(tool, is_listed)
        self.tools = [entry.tool for entry in self.entries.values()]
        self.specs = tuple(entry.spec for entry in self.entries.values())

    def entry_for(self, tool: BaseTool) -> RegisteredTool:
        """Middleware may bring in a tool that we have not seen, nor put under `confirm`."""
        if (known := self.entries.get(tool.name)) is not None and known.tool is tool:
            return known
        entry = RegisteredTool.of(tool)
        if "read_only" in entry.only_hinted:
            entry.spec = replace(entry.spec, read_only=False)
        return entry

    def check_names(self, option: str, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self.entries]:
            raise ConfigurationError(
                f"{option} names {unknown[0]!r}, which is not a tool. "
                f"Tools: {', '.join(self.entries) or 'none'}."
            )


def tool_names(option: str, names: Any) -> tuple[str, ...]:
    """The names in an option such as `confirm`, where a tool may stand for its name."""
    if isinstance(names, str | BaseTool):
        names = [names]
    if isinstance(names, Mapping) or not isinstance(names, Iterable):  # its keys would all count
        raise ConfigurationError(f"{option} must be a list of tool names, not {names!r}.")
    return tuple(name if isinstance(name, str) else _as_tool(name).name for name in names)


def as_tools(tools: Iterable[ToolLike] | None) -> list[BaseTool]:
    _refuse_toolkit(tools)
    if isinstance(tools, str | Runnable) or not isinstance(tools, Iterable | None):
        raise ConfigurationError(f"tools must be a list of tools, not a {type(tools).__name__}.")
    return [_as_tool(tool) for tool in tools or ()]


def _as_tool(tool: ToolLike) -> BaseTool:
    if isinstance(tool, BaseTool):
        return tool
    if isinstance(tool, Runnable):
        return tool.as_tool()
    _refuse_toolkit(tool)
    if isinstance(tool, type) or not hasattr(tool, "__name__") or not callable(tool):
        raise ConfigurationError(
            f"{tool!r} is not a tool. Pass a named function or an instance of BaseTool."
        )
    return function_tool(tool)


def _refuse_toolkit(given: object) -> None:
    if hasattr(given, "get_tools"):
        raise ConfigurationError(f"A {type(given).__name__} is not a tool. Pass its .get_tools().")


@contextmanager
def guarding(context: JobContext, toolbox: Toolbox | None) -> Iterator[None]:
    """While an override runs, refuse a guarded tool to code that has lost sight of the run."""
    entries = toolbox.entries.values() if toolbox else ()
    guarded = [entry for entry in entries if context.guards(entry.spec.name)]
    for entry in guarded:
        entry.guarded_by.add(context)
    try:
        yield
    finally:
        for entry in guarded:
            entry.guarded_by.discard(context)


def refuse_outside_run(entry: RegisteredTool) -> NoReturn:
    error = ConfigurationError(
        f"{entry.spec.name!r} was called on a thread that cannot see the run, so confirm and a "
        "step's tools cannot be enforced. Start the thread with contextvars.copy_context().run."
    )
    for context in list(entry.guarded_by):
        context.error_to_raise = error
    raise error
