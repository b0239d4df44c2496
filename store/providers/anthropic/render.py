"""Writing a request for the Messages API."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, assert_never

from store.providers.anthropic.parse import THINKING, is_thinking, result_block
from store.providers.entries import Entry, Target
from store.providers.interface import ToolSpec
from store.providers.parts import (
    Attachment,
    CallPart,
    FieldsPart,
    FilePart,
    ImagePart,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    arguments,
    calls_in,
    text_of,
    words,
)
from store.providers.requests import prefixes
from store.providers.requests.rules import Rules
from store.values import Block

# To a type checker a rendered message is the SDK's own. At run time no SDK is imported.
if TYPE_CHECKING:
    from anthropic.types import MessageParam

    AnthropicMessage = MessageParam
else:
    AnthropicMessage = dict[str, Any]

# What MCP, frameworks and applications add to a text block, and the API refuses.
_ADDED = ("annotations", "_meta", "meta", "metadata", "id", "index", "extras")


def render(entries: list[Entry], target: Target, rules: Rules) -> list[Block]:
    messages, made_after, transient = draft(entries, target)
    messages = prefixes.with_valid_thinking(messages, made_after, target, is_thinking)
    if target.cache:
        most = rules.cache_markers
        for number, index in prefixes.marker_places(
            messages, transient, most, target, can_be_marked
        ):
            content = messages[number]["content"]
            content[index] = marked(content[index])
    return messages


def draft(entries: list[Entry], target: Target) -> tuple[list[Block], list[str | None], int]:
    """Messages with all their thinking, its fingerprints, and how many blocks will not recur."""
    messages: list[Block] = []
    made_after, transient, has_private = [], 0, False
    asked: list[Block] | None = None  # the content of the last message, if it is a user's
    for entry in entries:
        if entry.plain:
            blocks = [{"type": "text", "text": words(entry.parts)}]
        else:
            blocks = [*map(_block, entry.parts)]
        if entry.this_request_only:
            transient += len(blocks)
        if entry.role == "assistant":
            messages.append({"role": "assistant", "content": blocks})
            asked = None
            if entry.plain:
                continue
            has_private = has_private or any(isinstance(part, OpaquePart) for part in entry.parts)
            if any(map(is_thinking, blocks)):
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
    return messages, made_after, transient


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
        raw = prefixes.unmarked(result.raw) or result_block(result.id, "", False)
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
            is_joined = follows_gap and kept and all(map(is_thinking, (kept[-1], block)))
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


def define_tools(tools: Sequence[ToolSpec]) -> list[Block]:
    return [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in tools
    ]
