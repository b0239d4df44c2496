"""Recognising and reading the messages and responses of `generateContent`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from store import inputs
from store.providers.blocks import blocks_in, call_id, field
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
    arguments,
    calls_in,
    words,
)
from store.values import Block, StopReason

FORMAT = "gemini"
_KINDS = {
    *("text", "inline_data", "file_data", "function_call", "function_response"),
    *("executable_code", "code_execution_result", "tool_call", "tool_response"),
    "thought_signature",
}
_MEDIA_FIELDS = {
    *("inline_data", "file_data", "media_resolution", "media_processing", "video_metadata"),
    *("part_metadata", "thought_signature"),
}
_CALLERS_OWN = ("args", "response", "part_metadata")  # whose keys are not Gemini's to respell
UPLOADS = "https://generativelanguage.googleapis.com/"
_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
STOPS: dict[str, StopReason] = {
    "STOP": "end",
    "MAX_TOKENS": "length",
    **dict.fromkeys((*_REFUSALS, "MODEL_ARMOR", "ESCALATION", "PUP_LIMITED_DISABLED"), "refused"),
    **dict.fromkeys((f"IMAGE_{reason}" for reason in _REFUSALS), "refused"),
}


@lru_cache(maxsize=512)
def _snake(key: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", key)


def _tidy(value: Any, depth: int = 4) -> Any:
    """In snake case, and without the nulls that the SDK's objects hold."""
    if isinstance(value, list) and depth:
        return [_tidy(item, depth) for item in value]
    if not isinstance(value, dict) or not depth:
        return value
    return {
        _snake(key): item if _snake(key) in _CALLERS_OWN else _tidy(item, depth - 1)
        for key, item in value.items()
        if item is not None
    }


def knows_block(block: Block) -> bool:
    return "type" not in block and "role" not in block and not _KINDS.isdisjoint(map(_snake, block))


def is_attachment(block: Block) -> bool:
    part: Block = _tidy(block, 2)
    match part:
        case {"inline_data": {"mime_type": str()}} | {"file_data": {"file_uri": str()}}:
            return part.keys() <= _MEDIA_FIELDS
    return False


def owns_message(message: Block) -> bool:
    """Other libraries have messages of a role and parts too, and their parts have a type."""
    parts = message.get("parts")
    if isinstance(parts, list) and parts:
        is_known = any(not isinstance(part, dict) or knows_block(part) for part in parts)
        return is_known and message.keys() <= {"role", "parts"}
    return "parts" in message and message.keys() <= {"role", "parts"}


def owns_response(data: Block) -> bool:
    found = _tidy(data, 1)
    return isinstance(found.get("candidates"), list) or "prompt_feedback" in found


def is_event(data: Block) -> bool:
    """A stream's chunks are shaped like a response, but only the last says why it finished."""
    match data:
        case {"candidates": [dict(first), *_]}:
            return "finish_reason" not in _tidy(first, 1)
    return False


def read_message(message: Block) -> list[RawMessage]:
    role = message.get("role") or "user"
    role = {"model": "assistant", "function": "user", "tool": "user"}.get(str(role), role)
    listed = field(message, "parts", list | str | None, "A Gemini message") or []
    listed = [listed] if isinstance(listed, str) else listed
    blocks = blocks_in([{"text": p} if isinstance(p, str) else p for p in listed], "parts")
    if "parts" not in message and message.keys() != {"role"}:
        field(message, "parts", list, "A Gemini message")
    match _tidy(blocks):
        case [{"text": str(text), **rest}] if not rest:
            return [RawMessage(inputs.role(role), text)]
    return [RawMessage(inputs.role(role), blocks, FORMAT)]


def read_response(response: Block) -> RawReply:
    data = _tidy(response, 1)
    first = _tidy(next(iter(blocks_in(data.get("candidates", []), "candidates")), {}), 1)
    content = field(first, "content", dict | None, "The response's candidate") or {}
    [said] = read_message({"role": "model", "parts": content.get("parts")})
    finish = first.get("finish_reason")
    stop = stop_reason(finish, STOPS) or ("interrupted" if finish else None)
    if not first and data.get("prompt_feedback"):
        stop = "refused"
    return RawReply(said, data.get("model_version"), stop, data.get("response_id"))


def read(blocks: list[Block]) -> list[Part]:
    parts = [_read(_tidy(block)) for block in blocks]
    # A reply may be cut into parts anywhere, and one that was signed is a reply.
    if any(
        isinstance(part, ThinkingPart) or "thought_signature" in (part.raw or ()) for part in parts
    ):
        for number in range(1, len(parts)):
            before, part = parts[number - 1 : number + 1]
            if isinstance(part, TextPart) and isinstance(before, TextPart):
                parts[number] = part._replace(joins=True)
    return parts


def _read(block: Block) -> Part:
    if block.get("thought"):
        return ThinkingPart(FORMAT, block)
    if "function_call" in block:
        what = "A function_call part"
        call = field(block, "function_call", dict, what)
        name = field(call, "name", str, what)
        written = inputs.encode(field(call, "args", dict | None, what) or {}, what)
        # A call with no id goes by its tool's name.
        id = call_id(call.get("id") or name)
        return CallPart(id, name, written, FORMAT, block, signed=True)
    if "function_response" in block:
        return _read_result(block)
    if "inline_data" in block or "file_data" in block:
        return attachments.part_of(_media(block), FORMAT, block)
    if "text" in block:
        text = field(block, "text", str, "A text part")
        if text.strip() or "thought_signature" not in block:
            return TextPart(text, FORMAT, block)
    if not block.keys() - {"thought_signature"} or _is_media_step(block):
        return TextPart("")  # Gemini sends these while it works on a video, and takes none back
    return OpaquePart(FORMAT, block)


def _is_media_step(block: Block) -> bool:
    step = block.get("tool_call", block.get("tool_response"))
    return isinstance(step, dict) and (
        step.keys() <= {"id"} or step.get("tool_type") == "MEDIA_PROCESSING"
    )


def _media(block: Block) -> Media:
    match block:
        case {"inline_data": dict(blob)}:
            return attachments.inline(
                blob.get("mime_type"), blob.get("data"), blob.get("display_name")
            )
        case {"file_data": {"file_uri": str(uri), **file}}:
            return at_uri(uri, file.get("mime_type"))
    return Media()


def at_uri(uri: str, type: object) -> Media:
    """An upload, or a file in Google's storage, is a link that nobody else can fetch."""
    media = attachments.at_url(uri, type)
    is_held = uri.startswith(UPLOADS) or not media.url
    return media._replace(url="", held=True) if is_held else media


def _read_result(block: Block) -> Part:
    what = "A function_response part"
    answer = field(block, "function_response", dict, what)
    name = field(answer, "name", str | None, what) or ""
    response = field(answer, "response", dict | None, what) or {}
    text = response_text(response)
    inner: list[Part] = [TextPart(text)] if text else []
    inner += map(_read, blocks_in(answer.get("parts", []), "A function_response's parts"))
    failed = bool(response.get("error")) and "output" not in response
    id = call_id(answer.get("id") or name)
    return ResultPart(id, tuple(inner), failed, FORMAT, block, name)


def response_text(response: Block) -> str:
    if len(response) == 1 and response.keys() <= {"output", "result", "error"}:
        [value] = response.values()
        if isinstance(value, str):
            return value
    return inputs.encode(response, "A tool's result") if response else ""


def as_result(value: Any, id: str) -> Block | None:
    """A `function_response` part as the answer to this call, if that is what the value is."""
    match _tidy(value, 2):
        case {"function_response": {"name": str()} as answer, **rest} if (
            not rest and answer.keys() & {"response", "parts"}
        ):
            return {"function_response": answer | {"id": id}}
    return None


def result_block(id: str, content: list[Block], failed: bool) -> Block:
    files = [block for block in content if "text" not in _tidy(block, 1)]
    text = words(read(content))
    return {"function_response": {"id": id, "response": response_of(text, failed), "parts": files}}


def response_of(text: str, failed: bool) -> Block:
    return {"error": text or "Error"} if failed else {"output": text}


def thoughts(block: Block) -> Iterator[object]:
    match block:
        case {"thought": True, "text": str(text)}:
            yield text


def signed(call: CallPart, signature: object) -> CallPart:
    """A call with the signature that a framework kept beside it, if it kept one."""
    if not isinstance(signature, str):
        return call
    function = {"id": call.id, "name": call.name, "args": arguments(call)}
    return calls_in(read([{"function_call": function, "thought_signature": signature}]))[0]
