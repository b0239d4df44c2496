"""Recognising and reading the messages and responses of the Messages API."""

import base64
from collections.abc import Iterator

from store import inputs
from store.providers.blocks import (
    blocks_in,
    call_id,
    field,
    filled,
    read_inner,
    texts_in,
    without_parsed,
)
from store.providers.interface import RawMessage, RawReply, stop_reason
from store.providers.media import attachments
from store.providers.parts import (
    CallPart,
    ImagePart,
    Media,
    OpaquePart,
    Part,
    ResultPart,
    TextPart,
    ThinkingPart,
    attachments_in,
)
from store.values import Block, StopReason

FORMAT = "anthropic"
THINKING = ("thinking", "redacted_thinking")
_TYPES = {
    *("text", *THINKING, "search_result", "container_upload", "browser_state"),
    *("tool_reference", "tool_addition", "tool_removal", "mcp_tool_listing"),
    *("compaction", "fallback", "connector_text"),
}
_EVENTS = {
    *("message_start", "message_delta", "message_stop", "ping"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
    *("text", "thinking", "signature", "citation", "input_json"),  # from the SDK's own helper
}
STOPS: dict[str, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refused",
    "pause_turn": "interrupted",
    "compaction": "interrupted",
    "server_timeout": "interrupted",
    "schema_enforcement_failed": "interrupted",
}
# What a model wrote before it handed over to its fallback, and the API does not take back.
_DECLINED = (*THINKING, "connector_text", "tool_use")


def knows_block(block: Block) -> bool:
    if _is_for_one_turn(block):
        return True
    kind = str(block.get("type"))
    if kind in ("image", "document"):
        return not block.keys() & {"data", "uri"}  # other formats have those in place of a source
    return kind in _TYPES or kind.endswith(("tool_use", "tool_result"))


def _is_for_one_turn(message: Block) -> bool:
    """Such a system message is stored whole and with no text, so that it never is the prompt."""
    return message.get("clear_at") == "next_user_message"


def is_attachment(block: Block) -> bool:
    match block:
        case {"type": "image" | "document", "source": {"type": kind}}:
            return kind in ("base64", "url", "file", "text", "content")
        case {"type": "search_result", "source": str(), "title": str(), "content": list()} | {
            "type": "tool_reference",
            "tool_name": str(),
        }:
            return True
    return False


def owns_response(data: Block) -> bool:
    return isinstance(data.get("content"), list) and data.get("type") in (None, "message")


def owns_message(message: Block) -> bool:
    is_response = owns_response(message) and bool(message.keys() & {"stop_reason", "usage"})
    return is_response or "clear_at" in message


def is_event(data: Block) -> bool:
    return str(data.get("type")) in _EVENTS


def is_thinking(block: Block) -> bool:
    return block.get("type") in THINKING


def read_message(message: Block) -> list[RawMessage]:
    role = inputs.role(message.get("role"))
    content = field(message, "content", str | list, "A message")
    if role == "system" and _is_for_one_turn(message):
        return [RawMessage(role, [message], FORMAT)]
    if isinstance(content, str):
        return [RawMessage(role, content)]
    return [RawMessage(role, without_parsed(blocks_in(content, "content")), FORMAT)]


def read_response(data: Block) -> RawReply:
    blocks = blocks_in(data["content"], "content")
    if len(blocks) == 1 and filled(blocks[0]) - {"parsed_output"} == {"type", "text"}:
        said = RawMessage("assistant", field(blocks[0], "text", str, "A text block"))
    else:
        said = RawMessage("assistant", without_parsed(blocks), FORMAT)
    stop = stop_reason(data.get("stop_reason"), STOPS)
    return RawReply(said, data.get("model"), stop, data.get("id"))


def read(blocks: list[Block]) -> list[Part]:
    if len(blocks) == 1:
        return [_read(blocks[0])]
    handover = max((n for n, b in enumerate(blocks) if b.get("type") == "fallback"), default=0)
    parts: list[Part] = []
    for number, block in enumerate(blocks):
        if number < handover and block.get("type") in _DECLINED:
            continue
        part = _read(block)
        # Citations split a sentence into several blocks.
        if isinstance(part, TextPart) and number and blocks[number - 1].get("type") == "text":
            is_cited = any(
                each.get("citations") for each in blocks[max(number - 2, 0) : number + 2]
            )
            part = part._replace(joins=True) if is_cited else part
        parts.append(part)
    return parts


def _read(block: Block) -> Part:
    if _is_for_one_turn(block):
        return OpaquePart(FORMAT, block)
    kind = field(block, "type", str, "A block")
    if kind == "text":
        return TextPart(field(block, "text", str, "A text block"), FORMAT, block)
    if kind == "tool_use":
        what = "A tool_use block"
        written = inputs.encode(field(block, "input", dict, what), what)
        id, name = call_id(field(block, "id", str, what)), field(block, "name", str, what)
        return CallPart(id, name, written, FORMAT, block)
    if kind == "tool_result":
        id = call_id(field(block, "tool_use_id", str, "A tool_result block"))
        inner = tuple(read_inner(block.get("content"), read))
        failed = bool(block.get("is_error")) or block.get("status") == "failed"
        is_running = block.get("status") == "running"
        return ResultPart(id, inner, failed, FORMAT, block, running=is_running)
    if kind in THINKING:
        if block.get("signature") or block.get("data"):
            return ThinkingPart(FORMAT, block, prefix_bound=True)
        return ThinkingPart()  # nobody takes it back unsigned
    if kind == "compaction" and block.get("signature"):
        # This kind is taken only as a request's very first block, so its summary goes as text.
        return OpaquePart(text=str(block.get("content") or ""))
    if kind == "image":
        media = _media(field(block, "source", dict, "An image block"), None)
        return ImagePart(media, FORMAT, block)
    source = block.get("source")
    if isinstance(source, dict) and source.get("type") in ("base64", "text", "url", "file"):
        media = _media(source, block.get("title"))
        return attachments.file_part(
            media._replace(type=media.type or "application/pdf"), FORMAT, block
        )
    return OpaquePart(FORMAT, block, _passages(block), _illustrated(source))


def _media(source: Block, name: object) -> Media:
    match source.get("type"):
        case "base64":
            return attachments.inline(source.get("media_type"), source.get("data"), name)
        case "text":
            data = base64.b64encode(str(source.get("data") or "").encode()).decode()
            return attachments.inline("text/plain", data, name)
        case "url":
            return attachments.at_url(source.get("url"), name=name)._replace(held=False)
    return Media(held=bool(source.get("file_id")))


def _illustrated(source: object) -> tuple[Part, ...]:
    """What a document is made of, if there are images in it, which must be fitted like any."""
    inner = source.get("content") if isinstance(source, dict) else None
    parts = []
    for block in inner if isinstance(inner, list) else ():
        match block:
            case {"type": "text", "text": str()} | {"type": "image", "source": dict()}:
                parts.append(_read(block))
    return tuple(parts) if attachments_in(parts) else ()


def _passages(block: Block) -> str:
    """The text of a search result, or of a document that is made of blocks."""
    match block:
        case {"type": "search_result", "content": list(inner)} | {
            "source": {"content": list(inner)}
        }:
            return "\n".join(texts_in(inner))
    return ""


def result_block(id: str, content: str | list[Block], failed: bool) -> Block:
    block = {"type": "tool_result", "tool_use_id": id, "content": content}
    return block | {"is_error": True} if failed else block


def thoughts(block: Block) -> Iterator[object]:
    match block:
        case {"type": "thinking", "thinking": str(text)}:
            yield text


def thinking_part(text: object, signature: str, *, redacted: bool = False) -> Part:
    """From the pieces that a framework kept."""
    block = {"type": "thinking", "thinking": text or "", "signature": signature}
    sealed = {"type": "redacted_thinking", "data": signature}
    return read([sealed if redacted else block])[0]
