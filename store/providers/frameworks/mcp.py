"""The content that a Model Context Protocol tool returns. It is read, and never rendered."""

from typing import Any

from store import inputs
from store.providers.blocks import call_id, field, filled
from store.providers.interface import BlockFormat
from store.providers.media import attachments
from store.providers.parts import Part, ResultPart, TextPart
from store.values import Block

FORMAT = "mcp"
_RESULT = "mcp_result"  # our own block, since MCP's result does not say which call it answers
# The wire's names, and those of a dump that the Python SDK makes without aliases.
_RESULT_FIELDS = {
    *("content", "structuredContent", "isError", "_meta", "resultType"),
    *("structured_content", "is_error", "meta", "result_type"),
}
_BLOCK_FIELDS = {"type", "annotations", "_meta", "meta"}


def _is_attachment(block: Block) -> bool:
    # The SDK leaves out a type that was not given, in a block inside a result.
    kind, own = block.get("type"), filled(block) - _BLOCK_FIELDS
    match block:
        case {"data": str(), "mimeType": str(type)} | {"data": str(), "mime_type": str(type)}:
            is_media = kind in ("image", "audio") if kind else type.startswith(("image/", "audio/"))
            return is_media and own <= {"data", "mimeType", "mime_type"}
        case {"resource": {"uri": str()} as resource}:
            has_body = bool(resource.keys() & {"text", "blob"})
            return kind in ("resource", None) and has_body and own == {"resource"}
    return kind == "resource_link" and isinstance(block.get("uri"), str)


def _is_text(block: Block) -> bool:
    return block.get("type") in ("text", None) and isinstance(block.get("text"), str)


def _knows_block(block: Block) -> bool:
    return _is_text(block) or _is_attachment(block) or block.get("type") == _RESULT


def unwrapped(value: Any) -> tuple[Any, bool] | None:
    """What a whole `CallToolResult` holds, and whether it is a failure."""
    content = value.get("content") if isinstance(value, dict) else None
    if not isinstance(content, list) or not filled(value) <= _RESULT_FIELDS:
        return None
    failed = bool(value.get("isError") or value.get("is_error"))
    if not content:
        data = value.get("structuredContent") or value.get("structured_content")
        return (inputs.encode(data, "content") if data else "", failed) if data or failed else None
    if not all(isinstance(b, dict) and (_is_text(b) or _is_attachment(b)) for b in content):
        return None
    return [block | {"type": "text"} if _is_text(block) else block for block in content], failed


def read(blocks: list[Block]) -> list[Part]:
    return [*map(_read, blocks)]


def _read(block: Block) -> Part:
    match block:
        case {"type": "mcp_result", "id": id, "content": list(content), "is_error": failed}:
            return ResultPart(call_id(id), tuple(read(content)), failed)
        case {"resource": {"text": str(text)}}:
            return TextPart(text)
        case {"resource": dict(file)} | ({"data": _} as file):
            type = file.get("mimeType") or file.get("mime_type")
            return attachments.part_of(
                attachments.inline(type, file.get("blob") or file.get("data"))
            )
        case {"uri": str(uri)}:
            return TextPart(f"{block.get('name') or 'Link'}: {uri}")
    return TextPart(field(block, "text", str, "A text block"))


def _result_block(id: str, content: list[Block], failed: bool) -> Block:
    return {"type": _RESULT, "id": id, "content": content, "is_error": failed}


BLOCKS = BlockFormat(
    name=FORMAT,
    stored=FORMAT,
    binary=frozenset({"data"}),
    knows_block=_knows_block,
    is_attachment=_is_attachment,
    read=read,
    result_block=_result_block,
)
