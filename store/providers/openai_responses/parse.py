"""Recognising and reading the messages and responses of the Responses API."""

from collections.abc import Iterator
from typing import Any

from store import inputs
from store.providers.blocks import blocks_in, call_id, field, read_inner, texts_in, without_parsed
from store.providers.interface import RawMessage, RawReply, stop_reason
from store.providers.media import attachments
from store.providers.parts import (
    CallPart,
    FilePart,
    ImagePart,
    Media,
    OpaquePart,
    Part,
    ResultPart,
    TextPart,
    ThinkingPart,
    calls_in,
    results_in,
)
from store.values import Block, StopReason

FORMAT = "responses"
_TEXTS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}
_ATTACHMENTS = ("input_image", "input_file", "input_audio")
CONTENT = (*_TEXTS, *_ATTACHMENTS, "input_video_reference")
_ITEMS = {
    *("message", "reasoning", "item_reference", "compaction", "compaction_trigger", "program"),
    *("additional_tools", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
    *("configuration_update", "reasoning_deadline", "current_time_reminder"),
}
CALLERS_OWN = ("function_call", "custom_tool_call")
STOPS: dict[str, StopReason] = {
    "completed": "end",
    "max_output_tokens": "length",
    "content_filter": "refused",
    "incomplete": "interrupted",
    "failed": "interrupted",
    "cancelled": "interrupted",
}


def _is_item(block: Block) -> bool:
    kind = str(block.get("type"))
    return kind in _ITEMS or kind.endswith(("_call", "_output"))


def knows_block(block: Block) -> bool:
    if "type" not in block:  # a whole message or a reference, as it is stored
        return owns_message(block)
    return _is_item(block) or block["type"] in ("text", *CONTENT)


def is_attachment(block: Block) -> bool:
    sources = {"image_url", "file_id", "file_data", "file_url", "audio_url"}
    return block.get("type") in _ATTACHMENTS and not sources.isdisjoint(block)


def owns_message(message: Block) -> bool:
    """An item of a type that is new to us has an id, and no content that could be lost."""
    if _is_item(message) or "phase" in message:
        return True
    has_id = isinstance(message.get("id") or message.get("call_id"), str)
    is_typed = "type" in message or len(message) == 1
    return has_id and is_typed and not message.keys() & {"role", "content", "text", "data"}


def owns_response(data: Block) -> bool:
    return isinstance(data.get("output"), list)


def is_event(data: Block) -> bool:
    return str(data.get("type")).startswith("response.")


def read_message(item: Block) -> list[RawMessage]:
    if "role" not in item or item.get("type") not in (None, "message"):
        if "content" in item and not _is_item(item):
            field(item, "role", str, "A message")
        return [RawMessage("assistant", [without_parsed(item)], FORMAT)]
    field(item, "content", str | list, "A message")
    role = "system" if item["role"] == "developer" else inputs.role(item["role"])
    return [RawMessage(role, [without_parsed(item)], FORMAT)]


def read_response(data: Block) -> RawReply:
    output = without_parsed(blocks_in(data["output"], "output"))
    if data.get("object") == "response.compaction":
        # Its other items repeat the request, the user's own words among them.
        output = [item for item in output if item.get("type") == "compaction"]
    details = data.get("incomplete_details")
    reason = details.get("reason") if isinstance(details, dict) else None
    stop = stop_reason(reason, STOPS) or stop_reason(data.get("status"), STOPS)
    if data.get("status") in ("queued", "in_progress"):  # one that still runs in the background
        stop = "interrupted"
    for item in output:
        match item:
            case {"content": [*_, {"type": "refusal"}]}:
                stop = "refused"
    said = RawMessage("assistant", output, FORMAT)
    return RawReply(said, data.get("model"), stop, data.get("id"))


def read(blocks: list[Block]) -> list[Part]:
    parts = [part for block in blocks for part in read_block(block)]
    # A hosted tool's call and output come in one reply, and are none of the caller's business.
    hosted = {result.id for result in results_in(parts)}
    if hosted:
        hosted &= {call.id for call in calls_in(parts) if _type(call) not in CALLERS_OWN}
    return [
        OpaquePart(FORMAT, part.raw)
        if isinstance(part, CallPart | ResultPart) and part.id in hosted
        else part
        for part in parts
    ]


def _type(part: Part) -> object:
    return part.raw.get("type") if part.raw else None


def read_block(block: Block) -> list[Part]:
    if "role" in block and "content" in block:
        content = read_inner(block["content"], read)
        if block["role"] != "assistant":
            return content
        return [
            TextPart("".join(p.text for p in content if isinstance(p, TextPart)), FORMAT, block)
        ]
    if "type" not in block and "id" in block:  # a reference to an item that OpenAI holds
        return [OpaquePart(FORMAT, block)]
    return [_read_typed(block, field(block, "type", str, "An item"))]


def _read_typed(block: Block, kind: str) -> Part:
    if kind in _TEXTS or kind == "text":
        return TextPart(field(block, _TEXTS.get(kind, kind), str, "A text block"), FORMAT, block)
    if kind in ("input_image", "computer_screenshot"):
        field(block, "image_url", str | None, "An image block")
        return ImagePart(_media(block), FORMAT, block)
    if kind == "input_file":
        return attachments.file_part(_media(block), FORMAT, block)
    if kind == "input_audio":
        return _read_audio(block)
    if kind in ("function_call", "function_call_output"):
        field(block, "call_id", str, f"A {kind} item")
    if block.get("call_id") is not None and block.get("execution") != "server":
        id = call_id(block["call_id"])
        if kind.endswith("_call"):
            name = str(block.get("name") or kind.removesuffix("_call"))
            is_async = bool(block.get("async"))
            return CallPart(id, name, _arguments(block), FORMAT, block, is_async=is_async)
        if kind.endswith(("_call_output", "tool_search_output")):
            failed = bool(block.get("is_error"))
            return ResultPart(id, read_output(block), failed, FORMAT, block)
    if "content" in block and not block.get("id") and not _is_item(block):
        return OpaquePart()  # older databases hold LangChain's messages here, which are no items
    return ThinkingPart(FORMAT, block) if kind == "reasoning" else OpaquePart(FORMAT, block)


def _read_audio(block: Block) -> Part:
    """The SDK also has a type that nests the data, which a request does not take."""
    match block:
        case {"input_audio": {"data": data, "format": str(extension)}}:
            media = attachments.inline(attachments.TYPES.get(extension), data)
            flat = {"type": "input_audio", "audio_url": attachments.url_of(media)}
            return FilePart(media, "", FORMAT, flat)
    return FilePart(_media(block), "", FORMAT, block)


def _media(block: Block) -> Media:
    if block.get("file_id"):
        return Media(held=True)
    if isinstance(data := block.get("file_data"), str):
        return attachments.in_file_data(data, block.get("filename"))
    url = block.get("image_url") or block.get("file_url") or block.get("audio_url")
    return attachments.at_url(url)


def _arguments(call: Block) -> str:
    keys = ("arguments", "input", "action", "operation")
    value: Any = next((call[key] for key in keys if key in call), {})
    return value if isinstance(value, str) else inputs.encode(value, "A tool call")


def read_output(item: Block) -> tuple[Part, ...]:
    output = item.get("output", item.get("tools"))
    if isinstance(output, dict) and output.get("type") == "computer_screenshot":
        return (ImagePart(_media(output), FORMAT, output),)
    is_content = isinstance(output, list) and all(
        isinstance(block, dict) and block.get("type") in ("text", *CONTENT) for block in output
    )
    if not (is_content or output is None or isinstance(output, str)):
        output = inputs.encode(output, "A tool's output")
    return tuple(read_inner(output, read))


def result_block(id: str, content: str | list[Block], failed: bool) -> Block:
    block = {"type": "function_call_output", "call_id": id, "output": content}
    return block | {"is_error": True} if failed else block


def thoughts(block: Block) -> Iterator[object]:
    if block.get("type") == "reasoning":
        for key in ("summary", "content"):
            yield from texts_in(block.get(key))
