"""Content blocks in a tool's result: pictures, sounds and files, with the text beside them."""

import re
from collections.abc import Iterable
from typing import Any

from plan_and_execute._plan.values.text import MAX_DEPTH, TABLE_CHARS, excerpt, whole_text

MAX_MEDIA = 20
_KINDS = ("image", "image_url", "audio", "input_audio", "video", "file", "document")
_MAY_HOLD_MEDIA = re.compile(rf'"type": "(?:{"|".join(_KINDS)})"')
_PAYLOADS = {"base64", "data", "file_id", "source", "image_url", "input_audio", "file"}
_FIELDS = _PAYLOADS | {
    *("type", "id", "index", "url", "mime_type", "mimeType", "source_type", "filename", "title"),
    *("detail", "extras", "metadata", "cache_control", "citations", "context"),
}


def is_media(value: Any) -> bool:
    """Whether this is a block that is not text. A record such as a folder's entry is not one."""
    kind = value.get("type") if isinstance(value, dict) and value.keys() <= _FIELDS else None
    if not (isinstance(kind, str) and kind in _KINDS):
        return False
    is_link = "url" in value and (value["type"] == "image" or "mime_type" in value or "id" in value)
    return is_link or not _PAYLOADS.isdisjoint(value)


def is_inline(block: dict[str, Any]) -> bool:
    """Whether a block holds its data. Some clients would fetch a link, from this machine."""
    return str(block_fields(block).get("url") or "data:").startswith("data:")


def block_fields(block: dict[str, Any]) -> dict[str, Any]:
    inner = block.get(block["type"]) or block.get("source")
    return {**block, **inner} if isinstance(inner, dict) else {"url": inner, **block}


def has_media(value: Any) -> bool:
    """Whether this is a list of blocks, of which some are not text."""
    if not isinstance(value, list) or not all(_is_text(b) or is_media(b) for b in value):
        return False
    return any(map(is_media, value))


def media_in(values: Iterable[Any], depth: int = 6) -> tuple[Any, ...]:
    """The pictures and files among results, or in their lists and dicts."""
    found: list[Any] = []
    for value in values:
        if is_media(value) and is_inline(value):
            found.append(value)
        elif isinstance(value, list | tuple | dict) and depth:
            found += media_in(value.values() if isinstance(value, dict) else value, depth - 1)
    return tuple({id(block): block for block in found}.values())


def _is_text(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "text" and "text" in value


def blocks_text(blocks: list[Any]) -> str:
    """The blocks' text, with a mark such as `[image: image/png]` for each of the others."""
    return "\n".join(str(block["text"]) if _is_text(block) else _mark(block) for block in blocks)


def _mark(block: dict[str, Any]) -> str:
    kind, fields = block["type"], block_fields(block)
    about = (fields.get(name) for name in ("url", "filename", "mime_type", "media_type"))
    name = str(next(filter(None, about), "no text"))
    name = re.split("[;,]", name[5:200])[0] if name.startswith("data:") else name
    return f"[{kind.removesuffix('_url')}: {excerpt(name, 500)}]"


def readable(value: Any, most: int = TABLE_CHARS) -> str:
    """`whole_text` for a reader, who has no use for base64: media at any depth become marks."""
    text = whole_text(value, most)
    if isinstance(value, str) or not _MAY_HOLD_MEDIA.search(text):
        return text
    return whole_text(_with_marks(value, ()), most)


def _with_marks(value: Any, within: tuple[int, ...]) -> Any:
    if has_media(value) or is_media(value):
        return blocks_text(value if isinstance(value, list) else [value])
    if id(value) in within or len(within) > MAX_DEPTH:
        return "..."
    inside = (*within, id(value))
    if isinstance(value, dict):
        return {key: _with_marks(item, inside) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_marks(item, inside) for item in value]
    return value
