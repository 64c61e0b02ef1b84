"""What MCP says about a tool and its results, whether we loaded the tool or LangChain did."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.tools import BaseTool

from plan_and_execute._engine.jobs import ToolResult
from plan_and_execute._plan.resolving import from_json_text
from plan_and_execute._plan.values.blocks import blocks_text, is_inline
from plan_and_execute._plan.values.classes import is_one_of
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.langchain_internals import listed_mcp_tool, mcp_transport

_HINTS = {"read_only": "readOnlyHint", "idempotent": "idempotentHint"}
_ON_THIS_MACHINE = ("StdioTransport", "FastMCPTransport")


def is_mcp_tool(tool: BaseTool) -> bool:
    """Whether `langchain.mcp` made it."""
    return "mcp" in (tool.metadata or {}) and tool.response_format == "content_and_artifact"


def hints_of(tool: BaseTool) -> dict[str, bool]:
    """Whether its server calls it `read_only`, and `idempotent`."""
    metadata = tool.metadata or {}  # `langchain-mcp-adapters` puts the hints at the top
    hints: Any = metadata
    for key in ("mcp", "tool", "annotations"):
        hints = hints.get(key, {}) if isinstance(hints, Mapping) else {}
    return {
        name: hints.get(f"{name}_hint", metadata.get(spelt)) is True
        for name, spelt in _HINTS.items()
    }


def has_own_server(tool: BaseTool) -> bool:
    """Whether the user runs its server, which is then trusted as their own code is."""
    return is_mcp_tool(tool) and is_one_of(mcp_transport(tool), _ON_THIS_MACHINE)


def output_schema_of(tool: BaseTool) -> Mapping[str, Any] | None:
    """The schema of the value that plans get from the tool, if its server gives one."""
    if not is_mcp_tool(tool):
        return getattr(tool, "_mcp_output_schema", None)  # one of ours
    schema = getattr(listed_mcp_tool(tool), "output_schema", None)
    if not isinstance(schema, Mapping):
        return None
    is_wrapper = schema.get("x-fastmcp-wrap-result") or str(schema.get("title")).endswith("Output")
    inner = schema.get("properties", {})
    if is_wrapper and list(inner) == ["result"] and isinstance(inner["result"], Mapping):
        return {**inner["result"], "$defs": schema.get("$defs", {})}
    return schema


def as_ours(result: ToolResult) -> ToolResult:
    """The result of one of LangChain's MCP tools, read as that of `mcp_tools` would be."""
    message, value, text = result.message, result.value, result.text
    if isinstance(blocks := getattr(message, "content", None), list):
        text = blocks_text(blocks)
        has_links = not all(map(is_inline, blocks))
        message = message.model_copy(update={"content": text}) if has_links else message
    if isinstance(value, dict) and "structured_content" in value:
        content = unwrapped_content(value["structured_content"], text)
        return replace(result, value=content, text=text or to_text(content), message=message)
    return replace(result, value=text, text=text, message=message)


def unwrapped_content(content: Any, text: str) -> Any:
    """Python servers wrap what is not an object as `{"result": value}`, but not in the text."""
    is_wrapped = isinstance(content, dict) and list(content) == ["result"]
    return content["result"] if is_wrapped and from_json_text(text) != content else content
