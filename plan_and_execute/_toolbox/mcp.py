"""What MCP says about a tool and its results, whether we loaded the tool or LangChain did."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.tools import BaseTool

from plan_and_execute._engine.jobs import ToolResult
from plan_and_execute._plan.values.blocks import blocks_text, is_inline, readable
from plan_and_execute._plan.values.classes import is_one_of
from plan_and_execute._runtime.langchain_internals import listed_mcp_tool, mcp_transport

_HINTS = {"read_only": "readOnlyHint", "idempotent": "idempotentHint"}
_ON_THIS_MACHINE = ("StdioTransport", "FastMCPTransport")


def is_mcp_tool(tool: BaseTool) -> bool:
    """Whether `langchain.mcp` made it."""
    return "mcp" in (tool.metadata or {}) and tool.response_format == "content_and_artifact"


def is_from_mcp_tools(tool: BaseTool) -> bool:
    """Whether our own `mcp_tools` made it."""
    return "_mcp_output_schema" in (tool.__pydantic_private__ or ())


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
    if _is_wrapper(schema):
        return {**schema["properties"]["result"], "$defs": schema.get("$defs", {})}
    return schema


def _is_wrapper(schema: Mapping[str, Any]) -> bool:
    """Python servers wrap what is not an object as `{"result": value}`. A record has a title."""
    title = str(schema.get("title", ""))
    is_sdks = title.endswith("Output") or (not title and schema.get("required") == ["result"])
    is_marked = is_sdks or schema.get("x-fastmcp-wrap-result")
    inner = schema.get("properties", {})
    return bool(is_marked) and list(inner) == ["result"] and isinstance(inner["result"], Mapping)


def as_ours(result: ToolResult, tool: BaseTool) -> ToolResult:
    """The result of one of LangChain's MCP tools, read as that of `mcp_tools` would be."""
    message = result.message
    blocks = message.content
    if not isinstance(blocks, list):
        blocks = [{"type": "text", "text": blocks}]
    read = read_reply(tool, blocks, message.artifact)
    if not all(map(is_inline, blocks)):
        message = message.model_copy(update={"content": read.text})
    return replace(read, message=message)


def read_reply(tool: BaseTool, blocks: list[Any], artifact: Any) -> ToolResult:
    """The value and the text in what a tool of `langchain.mcp` returned.

    The value fits `output_schema_of(tool)`. The text also has what the server wrote beside it.
    """
    if not isinstance(artifact, dict) or "structured_content" not in artifact:
        return ToolResult(text := blocks_text(blocks), text)
    value = content = artifact["structured_content"]
    if _is_wrapper(getattr(listed_mcp_tool(tool), "output_schema", None) or {}):
        value = content.get("result")
    texts = [blocks_text([block]) for block in blocks]
    parts = list(value.values()) if isinstance(value, dict) else value
    is_repeated = any(_spell(texts, values) for values in ([], [content], [value], parts))
    return ToolResult(value, "\n".join([*([] if is_repeated else texts), readable(value)]))


def _spell(texts: list[str], values: Any) -> bool:
    """Whether each text is its value, as it is or as JSON."""
    with suppress(TypeError, ValueError):
        pairs = zip(texts, values, strict=True)
        return all(text == value or json.loads(text) == value for text, value in pairs)
    return False
