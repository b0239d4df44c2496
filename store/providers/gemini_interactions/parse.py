"""Recognising and reading the steps and responses of the Interactions API."""

from collections.abc import Iterator
from typing import Any

from store import inputs
from store.providers.blocks import blocks_in, call_id, field, read_inner, texts_in
from store.providers.gemini.parse import at_uri
from store.providers.interface import RawMessage, RawReply, stop_reason
from store.providers.media import attachments
from store.providers.parts import (
    Attachment,
    CallPart,
    ImagePart,
    OpaquePart,
    Part,
    ResultPart,
    TextPart,
    ThinkingPart,
)
from store.values import Block, Role, StopReason

FORMAT = "interactions"
MEDIA_TYPES = ("image", "audio", "video", "document")
_MEDIA_FIELDS = {
    *("type", "data", "uri", "mime_type", "name", "annotations"),
    *("resolution", "processing", "channels", "sample_rate"),
}
_ROLES: dict[str, Role] = {
    "user_input": "user",
    "system_input": "system",
    "model_output": "assistant",
}
_HOSTED_TOOLS = (
    *("code_execution", "file_search", "google_maps", "google_search", "mcp_server_tool"),
    *("processing", "retrieval", "tool_search", "url_context"),
)
_HOSTED_STEPS = {f"{tool}_{half}" for tool in _HOSTED_TOOLS for half in ("call", "result")}
_STOPS: dict[str, StopReason] = {
    "completed": "end",
    "requires_action": "tool_call",
    **dict.fromkeys(("incomplete", "budget_exceeded", "requires_continuation"), "length"),
    **dict.fromkeys(("failed", "cancelled", "queued", "in_progress"), "interrupted"),
}


def is_step(block: Block) -> bool:
    """Three types of step have a namesake in another API, and only their fields tell them apart."""
    kind = str(block.get("type"))
    if kind == "function_call":
        return "call_id" not in block and isinstance(block.get("arguments"), dict | None)
    if kind in ("file_search_call", "tool_search_call"):
        return "signature" in block or block.keys() == {"type", "id"}
    return kind in (*_ROLES, "thought", "function_result") or kind in _HOSTED_STEPS


def is_attachment(block: Block) -> bool:
    has_source = isinstance(block.get("data") or block.get("uri"), str)
    return block.get("type") in MEDIA_TYPES and has_source and block.keys() <= _MEDIA_FIELDS


def knows_block(block: Block) -> bool:
    return block.get("type") == "text" or is_attachment(block) or is_step(block)


def owns_response(data: Block) -> bool:
    return data.get("object") == "interaction" or (
        "status" in data and isinstance(data.get("steps"), list)
    )


def is_event(data: Block) -> bool:
    return str(data.get("event_type")).startswith(("interaction.", "step."))


def read_message(step: Block) -> list[RawMessage]:
    role = _ROLES.get(field(step, "type", str, "A step"), "assistant")
    match step:
        # The model's text stays a step, which joins it to the thought and the calls around it.
        case {"content": [{"type": "text", "text": str(text), **rest}]} if (
            role != "assistant" and not rest
        ):
            return [RawMessage(role, text)]
    return [RawMessage(role, [step], FORMAT)]


def read_response(data: Block) -> RawReply:
    steps = blocks_in(data.get("steps") or [], "steps")
    # An interaction that is fetched by its id begins with its input.
    given = ("user_input", "system_input", "function_result")
    start = max((n + 1 for n, step in enumerate(steps) if step.get("type") in given), default=0)
    message = RawMessage("assistant", steps[start:], FORMAT)
    stop = stop_reason(data.get("status"), _STOPS)
    return RawReply(message, data.get("model") or data.get("agent"), stop, data.get("id"))


def read(blocks: list[Block]) -> list[Part]:
    return [part for block in blocks for part in _read(block)]


def _read(block: Block) -> list[Part]:
    kind = field(block, "type", str, "A step")
    if kind == "text":
        return [TextPart(field(block, "text", str, "A text block"), FORMAT, block)]
    if kind in MEDIA_TYPES:
        return [_read_media(block)]
    if kind in _ROLES:
        parts = read_inner(block.get("content"), read)
        return _joined(parts) if kind == "model_output" else parts
    if kind == "thought":
        return _read_thought(block)
    if kind == "function_call":
        what = "A function_call step"
        name = field(block, "name", str, what)
        written = inputs.encode(field(block, "arguments", dict | None, what) or {}, what)
        return [CallPart(call_id(block.get("id") or name), name, written, FORMAT, block, True)]
    if kind == "function_result":
        id = call_id(field(block, "call_id", str, "A function_result step"))
        return [ResultPart(id, read_result(block), bool(block.get("is_error")), FORMAT, block)]
    return [OpaquePart(FORMAT, block)]


def _joined(output: list[Part]) -> list[Part]:
    """The model's text may be cut into blocks anywhere."""
    for number in range(1, len(output)):
        before, part = output[number - 1 : number + 1]
        if isinstance(before, TextPart) and isinstance(part, TextPart):
            output[number] = part._replace(joins=True)
    return output


def _read_media(block: Block) -> Attachment:
    type, uri = block.get("mime_type"), block.get("uri")
    if isinstance(uri, str) and not block.get("data"):
        media = at_uri(uri, type)
    else:
        media = attachments.inline(type, block.get("data"), block.get("name"))
    if block["type"] == "image":
        return ImagePart(media, FORMAT, block)
    return attachments.file_part(media, FORMAT, block)


def _read_thought(step: Block) -> list[Part]:
    """The calls after a thought need its signature, which stays when its summary is cut."""
    if not step.get("signature"):
        return [ThinkingPart()]  # it is refused unsigned
    signature = {"type": "thought", "signature": step["signature"]}
    whole = [ThinkingPart(FORMAT, step)] if step != signature else []
    return [ThinkingPart(FORMAT, signature, signed=True), *whole]


def read_result(step: Block) -> tuple[Part, ...]:
    """A result is text, blocks, or any other JSON."""
    result = step.get("result")
    is_content = isinstance(result, list) and all(
        isinstance(block, dict) and block.get("type") in ("text", *MEDIA_TYPES) for block in result
    )
    if not (is_content or isinstance(result, str | None)):
        result = inputs.encode(result, "A tool's result")
    return tuple(read_inner(result, read))


def result_block(id: str, content: object, failed: bool) -> Block:
    step = {"type": "function_result", "call_id": id, "result": content}
    return step | {"is_error": True} if failed else step


def as_result(value: Any, id: str) -> Block | None:
    match value:
        case {"type": "function_result", "call_id": str(), "result": _}:
            return dict(value, call_id=id)
    return None


def thoughts(block: Block) -> Iterator[object]:
    if block.get("type") == "thought":
        yield from texts_in(block.get("summary"))
