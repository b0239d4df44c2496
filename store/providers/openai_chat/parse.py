"""Recognising and reading the messages and responses of Chat Completions."""

import re
from collections.abc import Iterator

from store import inputs
from store.errors import InvalidInputError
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
    FieldsPart,
    ImagePart,
    Media,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
)
from store.values import Block, StopReason

FORMAT = "chat"
_FILES = ("file", "input_audio", "audio_url", "video_url", "document_url")
REASONING = ("reasoning_content", "reasoning", "reasoning_text")
SEALED = ("reasoning_details", "thinking_blocks", "reasoning_opaque")
# Strict servers refuse a message with any field that they do not know.
_FIELDS = {"role", "content", "name", "cache_control"}
_REPLY_FIELDS = _FIELDS | {"refusal", "annotations", "audio", "function_call"}
_REPLY_FIELDS |= {"extra_content", "provider_specific_fields"}
_RESULT_ROLES = ("tool", "function")
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
STOPS: dict[str, StopReason] = {
    "stop": "end",
    "eos": "end",
    "tool_calls": "tool_call",
    "function_call": "tool_call",
    "length": "length",
    "model_length": "length",
    "content_filter": "refused",
    # Some gateways pass on the reason that the model's own API gave.
    "end_turn": "end",
    "max_tokens": "length",
    "MAX_TOKENS": "length",
    "refusal": "refused",
    "sensitive": "refused",
    "error": "interrupted",
    "abort": "interrupted",
    "insufficient_system_resource": "interrupted",
}


def knows_block(block: Block) -> bool:
    if "type" not in block:
        return "role" in block and "phase" not in block  # a whole message, as it is stored
    if block["type"] == "input_audio":
        return "input_audio" in block  # another API has the type too, with other fields
    is_mistrals = block["type"] == "thinking" and isinstance(block.get("thinking"), list)
    return block["type"] in ("text", "refusal", "image_url", *_FILES) or is_mistrals


def is_attachment(block: Block) -> bool:
    match block:
        case (
            {"type": "image_url", "image_url": str() | {"url": str()}}
            | {"type": "file", "file": {"file_id": str()} | {"file_data": str()}}
            | {"type": "input_audio", "input_audio": {"data": str()}}
        ):
            return True
    return False


def owns_message(message: Block) -> bool:
    is_result = message.get("role") in _RESULT_ROLES and "parts" not in message
    return is_result or "tool_calls" in message


def is_event(data: Block) -> bool:
    match data:
        case {"object": "chat.completion.chunk"} | {"type": "chunk", "chunk": dict()}:
            return True
        case {"choices": [{"delta": dict()} as choice, *_]}:
            return "message" not in choice
    return False


def owns_response(data: Block) -> bool:
    return isinstance(data.get("choices"), list)


def read_message(message: Block) -> list[RawMessage]:
    given = message.get("role")
    role = inputs.role({"developer": "system", "function": "tool"}.get(str(given), given))
    if not message.keys() & {"content", "tool_calls", "function_call", "refusal"}:
        raise InvalidInputError("A message has no 'content', and is in no provider's form.")
    if isinstance(calls := message.get("tool_calls"), list):
        message = message | {"tool_calls": [*map(_tidy_call, calls)]}
    return [RawMessage(role, [without_parsed(message)], FORMAT)]


def _tidy_call(call: Block) -> Block:
    """Some servers give no type, no id, or arguments that are an object.

    A call with no id goes by its tool's name, which is how Ollama's results refer to it.
    """
    if isinstance(call, dict) and call.get("type") == "custom":
        return call
    function = field(call, "function", dict, "A tool call")
    if isinstance(function.get("arguments"), dict):
        written = inputs.encode(function["arguments"], "A tool call")
        function = {"name": function.get("name"), "arguments": written}
    id = function.get("name") if call.get("id") is None else call["id"]
    return call | {"id": id, "type": "function", "function": function}


def read_reply(message: Block) -> RawMessage:
    content = message.get("content")
    if isinstance(content, str | None) and filled(message) - {"parsed"} <= {"role", "content"}:
        return RawMessage("assistant", content or "")
    whole = message | {"role": "assistant"}
    return read_message(whole if "tool_calls" in whole else {"content": None} | whole)[0]


def read_response(data: Block) -> RawReply:
    choice: Block = next(iter(blocks_in(data["choices"], "choices")), {"message": {}})
    message = field(choice, "message", dict, "The response's choice")
    stop = "refused" if message.get("refusal") else stop_reason(choice.get("finish_reason"), STOPS)
    match message:
        case {"content": [*_, {"type": "refusal"}]}:
            stop = "refused"
    return RawReply(read_reply(message), data.get("model"), stop, data.get("id"))


def read(blocks: list[Block]) -> list[Part]:
    return [
        part
        for block in blocks
        for part in (_read_whole(block) if "role" in block else [_read_content(block)])
    ]


def _read_content(block: Block) -> Part:
    kind = field(block, "type", str, "A block")
    if kind in ("text", "refusal"):
        return TextPart(field(block, kind, str, "A text block"), FORMAT, block)
    if kind == "image_url":
        image = field(block, kind, dict | str, "An image block")
        if isinstance(image, str):
            return ImagePart(attachments.at_url(image))
        media = attachments.at_url(field(image, "url", str, "An image block"))
        return ImagePart(media, FORMAT, block)
    if kind in _FILES:
        return attachments.file_part(_media(block.get(kind)), FORMAT, block)
    return OpaquePart(FORMAT, block)


def _media(file: object) -> Media:
    match file:
        case {"file_id": str()}:
            return Media(held=True)
        case {"file_data": str(data), **rest}:
            return attachments.in_file_data(data, rest.get("filename"))
        case {"data": data, "format": str(extension)}:
            return attachments.inline(attachments.TYPES.get(extension, f"audio/{extension}"), data)
        case {"url": url} | str(url):
            return attachments.at_url(url)
    return Media()


def _read_whole(message: Block) -> list[Part]:
    audio = message.get("audio")
    spoken = audio.get("transcript") if isinstance(audio, dict) else None
    content = read_inner(message.get("content") or message.get("refusal") or spoken, read)
    if message["role"] in _RESULT_ROLES:
        key = "tool_call_id" if message["role"] == "tool" else "name"
        id = call_id(field(message, key, str, "A tool message"))
        failed = bool(message.get("is_error"))
        return [ResultPart(id, tuple(content), failed, FORMAT, message)]
    calls = field(message, "tool_calls", list | None, "A message") or []
    if message.get("function_call"):  # the old form of a call, which goes by its tool's name
        calls = calls or [_tidy_call({"function": message["function_call"]})]
        message = {key: value for key, value in message.items() if key != "function_call"}
    if message["role"] != "assistant":
        return [_fields(message, _FIELDS), *content, *map(_read_call, calls)]
    # The id of a spoken reply expires, so its transcript stands for it.
    parts: list[Part] = [_fields(message, _REPLY_FIELDS - {"audio"} if spoken else _REPLY_FIELDS)]
    for key, value in message.items():
        if key in SEALED and value:
            # The whole value comes second, and takes the signatures' place unless it is cut.
            if signatures := _signatures(value):
                parts.append(ThinkingPart(FORMAT, {key: signatures}, signed=True))
            parts.append(ThinkingPart(FORMAT, {key: value}))
        elif key in (*REASONING, "thinking") and isinstance(value, str):
            # Only Ollama's own API knows `thinking`.
            format = "ollama" if key == "thinking" else FORMAT
            parts.append(ReasoningPart(value, key, format))
        elif key == "images" and isinstance(value, list):  # OpenRouter's, made by the model
            content += (_read_content(each) for each in value if is_attachment(each))
    return [*parts, *content, *map(_read_call, calls)]


def _signatures(details: object) -> list[Block]:
    """OpenRouter keeps the signatures of Gemini's calls among the details of its reasoning."""
    return [
        detail
        for detail in (details if isinstance(details, list) else ())
        if isinstance(detail, dict)
        and detail.get("type") == "reasoning.encrypted"
        and "gemini" in str(detail.get("format"))
    ]


def _fields(message: Block, known: set[str]) -> Part:
    fields = {key: value for key, value in message.items() if key in known}
    if fields.get("content"):
        del fields["content"]
    if not NAME.fullmatch(str(fields.get("name") or "")):
        fields.pop("name", None)
    return FieldsPart(FORMAT, fields)


def _read_call(call: Block) -> Part:
    what = "A tool call"
    custom = isinstance(call, dict) and call.get("type") == "custom"
    tool = field(call, "custom" if custom else "function", dict, what)
    written = field(tool, "input" if custom else "arguments", str | None, what) or ""
    id, name = call_id(call.get("id")), field(tool, "name", str, what)
    return CallPart(id, name, written, FORMAT, call, signed=not custom)


def result_block(id: str, content: str | list[Block], failed: bool) -> Block:
    block = {"role": "tool", "tool_call_id": id, "content": content}
    return block | {"is_error": True} if failed else block


def thoughts(block: Block) -> Iterator[object]:
    match block:
        case {"role": "assistant"}:
            texts = map(block.get, (*REASONING, "thinking"))
            yield from (text for text in texts if isinstance(text, str))
            lists = map(block.get, ("reasoning_details", "thinking_blocks", "content"))
            yield from (inner for inner in lists if isinstance(inner, list))
        case {"type": "reasoning.text", "text": str(text)} | {
            "type": "reasoning.summary",
            "summary": str(text),
        }:
            yield text
        case {"type": "thinking", "thinking": list(inner)}:  # Mistral's
            yield from texts_in(inner)
