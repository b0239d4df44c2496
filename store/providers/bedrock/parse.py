"""Recognising and reading the messages and responses of Converse."""

import base64
from collections.abc import Iterator

from store import inputs
from store.providers.blocks import blocks_in, call_id, field, texts_in
from store.providers.interface import RawMessage, RawReply, stop_reason
from store.providers.media import attachments
from store.providers.parts import (
    CallPart,
    Media,
    OpaquePart,
    Part,
    ResultPart,
    TextPart,
    ThinkingPart,
    calls_in,
    without_raw,
)
from store.values import Block, StopReason

FORMAT = "bedrock"
MEDIA_KINDS = ("image", "document", "video", "audio")
_KINDS = {
    *("text", "json", *MEDIA_KINDS, "toolUse", "toolResult", "reasoningContent", "cachePoint"),
    *("guardContent", "citationsContent", "searchResult", "toolAddition", "toolRemoval"),
}
BINARY = frozenset({"bytes", "redactedContent"})
_EVENTS = {
    *("stream", "messageStart", "messageStop"),
    *("contentBlockStart", "contentBlockDelta", "contentBlockStop"),
}
STOPS: dict[str, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "refusal": "refused",
    "malformed_model_output": "interrupted",
    "malformed_tool_use": "interrupted",
}


def knows_block(block: Block) -> bool:
    return len(block) == 1 and not _KINDS.isdisjoint(block)


def is_attachment(block: Block) -> bool:
    match [*block.items()]:
        case [(kind, {"source": {"bytes": str()} | {"s3Location": dict()}})]:
            return kind in MEDIA_KINDS
    return False


def owns_response(data: Block) -> bool:
    return isinstance(data.get("output"), dict) and "message" in data["output"]


def is_event(data: Block) -> bool:
    return not _EVENTS.isdisjoint(data) or data.keys() == {"metadata"}


def is_thinking(block: Block) -> bool:
    return "reasoningContent" in block


def is_system_block(block: Block) -> bool:
    return "cachePoint" in block or "guardContent" in block


def read_message(message: Block) -> list[RawMessage]:
    role = inputs.role(message.get("role"))
    blocks = blocks_in(message.get("content"), "A Bedrock message's content")
    match blocks:
        case [{"text": str(text), **rest}] if not rest:
            return [RawMessage(role, text)]
    return [RawMessage(role, blocks, FORMAT)]


def read_response(data: Block) -> RawReply:
    message = field(data["output"], "message", dict, "The response's output")
    [said] = read_message(message | {"role": "assistant"})
    model = id = None
    match data:
        case {"trace": {"promptRouter": {"invokedModelId": invoked}}}:
            model = invoked
    match data:
        case {"ResponseMetadata": {"RequestId": request}}:
            id = request
    return RawReply(said, model, stop_reason(data.get("stopReason"), STOPS), id)


def read(blocks: list[Block]) -> list[Part]:
    # Stored cache points would add up to more than a request may hold.
    parts = [read_block(block) for block in blocks if block and "cachePoint" not in block]
    is_cited = any("citationsContent" in block for block in blocks)
    # Nova runs some tools itself, and their calls and results come in one reply.
    hosted = {p.id for p in calls_in(parts) if p.raw and _is_hosted(p.raw["toolUse"])}
    for number, part in enumerate(parts):
        if isinstance(part, CallPart | ResultPart) and part.id in hosted:
            parts[number] = OpaquePart(FORMAT, part.raw)
        elif (
            is_cited
            and number
            and isinstance(part, TextPart)
            and isinstance(parts[number - 1], TextPart)
        ):
            parts[number] = part._replace(joins=True)
    return parts


def _is_hosted(call: Block) -> bool:
    return call.get("type") == "server_tool_use"


def read_block(block: Block) -> Part:
    match block:
        case {"text": _}:
            return TextPart(field(block, "text", str, "A text block"))
        case {"json": value}:
            return TextPart(inputs.encode(value, "A json block"), FORMAT, block)
        case {"guardContent": {"text": {"text": str(text)}}}:
            return TextPart(text, FORMAT, block)
        case {"citationsContent": {"content": list(cited)}}:
            return TextPart("".join(texts_in(cited)))
        case {"searchResult": {"content": list(found)}}:
            return OpaquePart(FORMAT, block, "\n".join(texts_in(found)))
        case {"toolUse": call}:
            what = "A toolUse block"
            id, name = call_id(field(call, "toolUseId", str, what)), field(call, "name", str, what)
            written = call.get("input", {})  # it is text if it was cut off
            written = written if isinstance(written, str) else inputs.encode(written, what)
            return CallPart(id, name, written, FORMAT, block)
        case {"toolResult": result}:
            id = call_id(field(result, "toolUseId", str, "A toolResult block"))
            inner = tuple(read(blocks_in(result.get("content", []), "A toolResult's content")))
            return ResultPart(id, inner, result.get("status") == "error", FORMAT, block)
        case {
            "reasoningContent": {"reasoningText": {"signature": seal}} | {"redactedContent": seal}
        } if seal:
            return ThinkingPart(FORMAT, block, prefix_bound=True)
        case {"reasoningContent": _}:
            return ThinkingPart()  # nobody takes it back unsigned
    for kind in MEDIA_KINDS:
        if kind in block:
            media = _media(field(block, kind, dict, f"A {kind} block"), kind)
            part = attachments.part_of(media, FORMAT, block)
            return part if block_kind(media) == kind or media.held else without_raw(part)
    return OpaquePart(FORMAT, block)


def block_kind(media: Media) -> str:
    """Of the block that it belongs in."""
    kind = media.type.partition("/")[0]
    return kind if kind in MEDIA_KINDS else "document"


def _media(file: Block, kind: str) -> Media:
    extension = str(file.get("format") or "txt")
    type = attachments.TYPES.get(extension, "")
    if kind != "document" and not type.startswith(kind):
        type = f"{kind}/{extension}"
    source = field(file, "source", dict, f"A {kind} block")
    if isinstance(text := source.get("text"), str):
        return attachments.inline(type, base64.b64encode(text.encode()).decode(), file.get("name"))
    media = attachments.inline(type, source.get("bytes"), file.get("name"))
    return media._replace(held=bool(source.get("s3Location") or source.get("content")))


def result_block(id: str, content: list[Block], failed: bool) -> Block:
    status = "error" if failed else "success"
    return {"toolResult": {"toolUseId": id, "content": content, "status": status}}


def thoughts(block: Block) -> Iterator[object]:
    match block:
        case {"reasoningContent": {"reasoningText": {"text": str(text)}}}:
            yield text


def thinking_part(text: object, signature: str) -> Part:
    """From the pieces that a framework kept."""
    thought = {"reasoningText": {"text": text or "", "signature": signature}}
    return read([{"reasoningContent": thought}])[0]
