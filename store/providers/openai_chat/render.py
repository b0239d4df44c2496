"""Writing a request for Chat Completions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, assert_never

from store.providers.blocks import call_id, filled
from store.providers.entries import Entry, Target, system_text
from store.providers.gemini.render import NO_SIGNATURE
from store.providers.interface import ToolSpec
from store.providers.media import attachments
from store.providers.openai_chat.parse import REASONING, SEALED, result_block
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
    arguments_text,
    calls_in,
    outcome,
    words,
)
from store.providers.requests import prefixes
from store.providers.requests.rules import Rules
from store.values import Block

# To a type checker a rendered message is the SDK's own. At run time no SDK is imported.
if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionMessageParam

    ChatMessage = ChatCompletionMessageParam
else:
    ChatMessage = dict[str, Any]


def render(entries: list[Entry], target: Target, rules: Rules) -> list[Block]:
    system = system_text(target.system)
    messages: list[Block] = [{"role": "system", "content": system}] if system else []
    for entry in entries:
        if entry.plain:
            message: Block = {"role": entry.role, "content": words(entry.parts)}
        else:
            message = _message(entry, rules)
        messages.append(message)
        if entry.results:
            ids = {part.id: _whole_id(part) for part in calls_in(entry.parts)}
            messages += (_result(result, ids[result.id]) for result in entry.results)
    if not all(entry.plain for entry in entries):
        _limit_markers(messages, rules.cache_markers - prefixes.count_markers(target.tools))
    return messages


def _limit_markers(messages: list[Block], room: int) -> None:
    """Gateways pass cache markers on to Claude, so only the last few that were stored may stay."""
    for message in reversed(messages):
        if "cache_control" in message and (room := room - 1) < 0:
            del message["cache_control"]
        blocks = message["content"] if isinstance(message["content"], list) else []
        for index in reversed(range(len(blocks))):
            markers = prefixes.count_markers(blocks[index])
            room -= markers
            if markers and room < 0:
                blocks[index] = prefixes.unmarked(blocks[index])


def _message(entry: Entry, rules: Rules) -> Block:
    message: Block = {"role": entry.role, "content": None}
    content: list[Part] = []
    calls = []
    for part in entry.parts:
        match part:
            case FieldsPart() | ThinkingPart():
                message |= part.raw or {}
            case ReasoningPart():
                message[part.key] = part.text
            case CallPart():
                calls.append(_call(part))
            case TextPart() | ImagePart() | FilePart() | OpaquePart() | ResultPart():
                content.append(part)
            case _:
                assert_never(part)
    message["role"] = entry.role
    if content or not calls:
        message["content"] = _content(content)
    if calls:
        message["tool_calls"] = calls
        if rules.needs_reasoning and not filled(message) & {*REASONING, *SEALED}:
            message["reasoning_content"] = " "  # Kimi takes an empty one for none
        if (
            rules.needs_signature
            and not _is_signed(calls[0])
            and "reasoning_details" not in message
        ):
            calls[0]["extra_content"] = {"google": {"thought_signature": NO_SIGNATURE}}
    return message


def _is_signed(call: Block) -> bool:
    return "__thought__" in call["id"] or bool(
        filled(call) & {"extra_content", "provider_specific_fields"}
    )


def _content(parts: Sequence[Part]) -> str | list[Block]:
    if all(isinstance(part, TextPart) and part.raw is None for part in parts):
        return words(parts)
    return [*map(_block, parts)]


def _block(part: Part) -> Block:
    raw = part.raw
    if isinstance(part, TextPart):
        return raw if raw and raw[raw["type"]] == part.text else _text(part.text)
    if not isinstance(part, Attachment):
        return raw or {}
    media = part.media
    if raw:
        return attachments.written_into(raw, media)
    if isinstance(part, ImagePart):
        return {"type": "image_url", "image_url": {"url": attachments.url_of(media)}}
    if media.type.startswith("audio/"):
        audio = {"data": media.data, "format": attachments.EXTENSIONS[media.type]}
        return {"type": "input_audio", "input_audio": audio}
    file = {"filename": attachments.file_name(media), "file_data": attachments.url_of(media)}
    return {"type": "file", "file": file}


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _whole_id(call: CallPart) -> str:
    """A part holds only the start of a very long id. One that needed no repair goes back whole."""
    id = call.raw.get("id") if call.raw else None
    return id if isinstance(id, str) and call_id(id) == call.id else call.id


def _call(part: CallPart) -> Block:
    call: Block = (part.raw or {}) | {"id": _whole_id(part)}
    if call.get("type") == "custom":  # its input is free text
        return call | {"custom": call["custom"] | {"name": part.name}}
    function = call.get("function", {}) | {"name": part.name, "arguments": arguments_text(part)}
    return call | {"type": "function", "function": function}


def _result(result: ResultPart, id: str) -> Block:
    name = {"name": result.name} if result.raw and result.raw.get("name") else {}
    return result_block(id, outcome(result, words(result.parts)), False) | name


def define_tools(tools: Sequence[ToolSpec]) -> list[Block]:
    return [{"type": "function", "function": tool._asdict()} for tool in tools]
