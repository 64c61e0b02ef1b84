"""What MCP says about a tool and its results, whether we loaded the tool or LangChain did."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.tools import BaseTool

from plan_and_execute._engine.jobs import ToolResult
from plan_and_execute._plan.resolving import from_json_text
from plan_and_execute._plan.values.blocks import blocks_text, is_inline
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.langchain_internals import listed_mcp_tool


def is_mcp_tool(tool: BaseTool) -> bool:
    """Whether `langchain.mcp` made it."""
    return "mcp" in (tool.metadata or {}) and tool.response_format == "content_and_artifact"


def is_hinted_read_only(tool: BaseTool) -> bool:
    hints: Any = tool.metadata
    for key in ("mcp", "tool", "annotations", "read_only_hint"):
        hints = hints.get(key) if isinstance(hints, Mapping) else None
    return hints is True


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
