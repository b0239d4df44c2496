"""Anthropic's Messages API."""

import base64
from collections.abc import Iterable
from typing import assert_never

from store import inputs
from store.providers.blocks import blocks_in, call_id, field, filled, read_inner, without_parsed
from store.providers.entries import Entry, Target
from store.providers.interface import Format, Reply, Said, stop_reason
from store.providers.media import attachments
from store.providers.parts import (
    Attachment,
    CallPart,
    FieldsPart,
    FilePart,
    ImagePart,
    Media,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    arguments,
    attachments_in,
    calls_in,
    text_of,
    words,
)
from store.providers.requests import prefixes
from store.providers.requests.families import Accepts
from store.providers.requests.prefixes import THINKING
from store.values import Block, StopReason

FORMAT = "anthropic"
_TYPES = {
    *("text", *THINKING, "document", "search_result", "container_upload", "browser_state"),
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
# What MCP, frameworks and applications add to a text block, and the API refuses.
_ADDED = ("annotations", "_meta", "meta", "metadata", "id", "index", "extras")


def _knows_block(block: Block) -> bool:
    kind = str(block.get("type"))
    if kind == "image":
        return "data" not in block  # MCP's has that
    return kind in _TYPES or kind.endswith(("tool_use", "tool_result"))


def _is_attachment(block: Block) -> bool:
    match block:
        case {"type": "image" | "document", "source": {"type": kind}}:
            return kind in ("base64", "url", "file", "text", "content")
        case {"type": "search_result", "source": str(), "title": str(), "content": list()} | {
            "type": "tool_reference",
            "tool_name": str(),
        }:
            return True
    return False


def _owns_response(data: Block) -> bool:
    return isinstance(data.get("content"), list) and data.get("type") in (None, "message")


def _read_message(message: Block) -> list[Said]:
    role = inputs.role(message.get("role"))
    content = field(message, "content", str | list, "A message")
    if isinstance(content, str):
        return [Said(role, content)]
    return [Said(role, without_parsed(blocks_in(content, "content")), FORMAT)]


def _read_response(data: Block) -> Reply:
    blocks = blocks_in(data["content"], "content")
    if len(blocks) == 1 and filled(blocks[0]) - {"parsed_output"} == {"type", "text"}:
        said = Said("assistant", field(blocks[0], "text", str, "A text block"))
    else:
        said = Said("assistant", without_parsed(blocks), FORMAT)
    stop = stop_reason(data.get("stop_reason"), STOPS)
    return Reply(said, data.get("model"), stop, data.get("id"))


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
            return "\n".join(str(b["text"]) for b in inner if isinstance(b, dict) and "text" in b)
    return ""


def _result_block(id: str, content: str | list[Block], failed: bool) -> Block:
    block = {"type": "tool_result", "tool_use_id": id, "content": content}
    return block | {"is_error": True} if failed else block


def render(entries: list[Entry], target: Target, rules: Accepts) -> list[Block]:
    messages, made_after, passing = draft(entries, target)
    messages = prefixes.with_valid_thinking(messages, made_after, target)
    if target.cache:
        most = rules.cache_markers
        for number, index in prefixes.marker_places(messages, passing, most, target, can_be_marked):
            content = messages[number]["content"]
            content[index] = marked(content[index])
    return messages


def draft(entries: list[Entry], target: Target) -> tuple[list[Block], list[str | None], int]:
    """Messages with all their thinking, its fingerprints, and how many last blocks are passing."""
    messages: list[Block] = []
    made_after, passing, has_private = [], 0, False
    asked: list[Block] | None = None  # the content of the last message, if it is a user's
    for entry in entries:
        if entry.plain:
            blocks = [{"type": "text", "text": words(entry.parts)}]
        else:
            blocks = [*map(_block, entry.parts)]
        if entry.this_request_only:
            passing += len(blocks)
        if entry.role == "assistant":
            messages.append({"role": "assistant", "content": blocks})
            asked = None
            if entry.plain:
                continue
            has_private = has_private or any(isinstance(part, OpaquePart) for part in entry.parts)
            if any(map(prefixes.is_thinking, blocks)):
                made_after.append(entry.fingerprint)
            _keep_defined(blocks, target.tools)
            blocks = _results(entry, target.tools)
        if asked is not None:
            asked += blocks
        elif blocks:
            asked = blocks
            messages.append({"role": "user", "content": blocks})
    if has_private:
        messages = _without(_broken_server_calls(messages, target.tools), messages)
    return messages, made_after, passing


def _block(part: Part) -> Block:
    # Stored markers would add up to more than a request may hold.
    raw: Block = prefixes.unmarked(part.raw) if part.raw else {}
    match part:
        case TextPart():
            if raw.get("text") != part.text:
                return {"type": "text", "text": part.text}
            return {key: value for key, value in raw.items() if key not in _ADDED}
        case CallPart():
            call = {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments(part)}
            return raw | call
        case ImagePart() | FilePart():
            return _attachment(part, raw)
        case OpaquePart() if part.parts:
            return raw | {"source": {"type": "content", "content": [*map(_block, part.parts)]}}
        case OpaquePart() | ThinkingPart() | ReasoningPart() | ResultPart() | FieldsPart():
            return raw
        case _:
            assert_never(part)


def _attachment(part: Attachment, raw: Block) -> Block:
    media = part.media
    source = {"type": "base64", "media_type": media.type, "data": media.data}
    if not raw:
        kind = "image" if isinstance(part, ImagePart) else "document"
        return {"type": kind, "source": source if media.data else {"type": "url", "url": media.url}}
    if not media.data or raw.get("source", {}).get("type") not in ("base64", "url"):
        return raw
    if text := text_of(part):  # a text file is refused in base64
        source = {"type": "text", "media_type": "text/plain", "data": text}
    return raw | {"source": source}


def _results(entry: Entry, tools: list[Block] | None) -> list[Block]:
    toolsets = {part.id: part.raw.get("toolset_name") for part in calls_in(entry.parts) if part.raw}
    blocks = []
    for result in entry.results:
        raw = prefixes.unmarked(result.raw) or _result_block(result.id, "", False)
        block = raw | {"tool_use_id": result.id}
        inner = _defined(map(_block, result.parts), tools)
        only_text = [item["type"] for item in inner] in ([], ["text"])
        if isinstance(block.get("content"), list) or not only_text:
            block["content"] = inner
        elif "content" in block:
            block["content"] = words(result.parts)
        if result.is_error:
            block |= {} if block.get("status") else {"is_error": True}  # never both
            block["content"] = block.get("content") or "Error"  # a failure may not be empty
        if toolset := toolsets.get(result.id):
            block["toolset_name"] = toolset
        blocks.append(block)
    return blocks


def _defined(blocks: Iterable[Block], tools: list[Block] | None) -> list[Block]:
    """Without references to tools that the request does not define, where that can be told."""
    if tools is None or not all("name" in tool for tool in tools):  # a toolset names no member
        return list(blocks)
    return [
        block
        for block in blocks
        if block.get("type") != "tool_reference"
        or any(tool["name"] == block.get("tool_name") for tool in tools)
    ]


def _keep_defined(reply: list[Block], tools: list[Block] | None) -> None:
    """The same, for what a search for tools on the server found."""
    for block in reply:
        match block:
            case {"content": {"tool_references": list(found)}}:
                kept = _defined((each for each in found if isinstance(each, dict)), tools)
                block["content"]["tool_references"] = kept


def _broken_server_calls(messages: list[Block], tools: list[Block] | None) -> list[Block]:
    """Calls that were interrupted or are for an advisor that is gone, and results with no call."""
    has_advisor = tools is None or any(tool.get("name") == "advisor" for tool in tools)
    pending: dict[str, Block] = {}
    broken: list[Block] = []
    for message in messages:
        for block in message["content"]:
            if message["role"] == "user":
                if pending and block["type"] != "tool_result":
                    broken += pending.values()
                    pending.clear()
            elif not has_advisor and _is_advisor_call(block):
                broken.append(block)
            elif prefixes.is_server_call(block):
                pending[str(block.get("id"))] = block
            elif block["type"] == "fallback":
                broken += pending.values()
                pending.clear()
            elif "tool_use_id" in block and not pending.pop(str(block["tool_use_id"]), None):
                broken.append(block)
    return broken


def _is_advisor_call(block: Block) -> bool:
    return block["type"] == "server_tool_use" and block.get("name") == "advisor"


def _without(broken: list[Block], messages: list[Block]) -> list[Block]:
    """Thinking goes too where it would come to stand right after other thinking."""
    if not broken:
        return messages
    gone, ids = {id(block) for block in broken}, [block.get("id") for block in broken]
    for message in messages:
        kept: list[Block] = []
        follows_gap = False
        for block in message["content"]:
            is_joined = follows_gap and kept and all(map(prefixes.is_thinking, (kept[-1], block)))
            follows_gap = bool(id(block) in gone or is_joined)
            if not follows_gap:
                kept.append(block)
            caller = block.get("caller")
            if isinstance(caller, dict) and caller.get("tool_id", "") in ids:
                del block["caller"]
        message["content"] = kept
    return [message for message in messages if message["content"]]


def can_be_marked(block: Block) -> bool:
    kind = block.get("type")
    return kind not in (*THINKING, "fallback") and (kind != "text" or bool(block["text"].strip()))


def marked(block: Block) -> Block:
    return block | {"cache_control": {"type": "ephemeral"}}


WIRE = Format(
    name=FORMAT,
    stored=FORMAT,
    provider="anthropic",
    knows_block=_knows_block,
    is_attachment=_is_attachment,
    owns_message=lambda data: _owns_response(data) and bool(data.keys() & {"stop_reason", "usage"}),
    owns_response=_owns_response,
    is_event=lambda data: str(data.get("type")) in _EVENTS,
    read=read,
    read_message=_read_message,
    read_response=_read_response,
    result_block=_result_block,
    render=render,
)
