"""OpenAI's Chat Completions, which local servers speak too.

A message with more than a role and content is stored whole, as a list of one block.
"""

from collections.abc import Iterable, Sequence

from store.providers.parts import (
    OPENING,
    Entry,
    Part,
    call_id,
    field,
    is_blank,
    outcome,
    portable,
    read_inner,
    with_unique_ids,
    words,
)
from store.values import Block

FORMAT = "chat"
_FILES = ("file", "input_audio", "audio_url", "video_url")
_MAX_ID = 40
_ACKNOWLEDGED = "[Noted.]"


def owns(block: Block) -> bool:
    if "type" not in block:
        return block.get("role") == "tool" or "tool_calls" in block
    return block["type"] in ("image_url", *_FILES)


def read(blocks: list[Block]) -> list[Part]:
    return [
        part
        for block in blocks
        for part in (_read_message(block) if "role" in block else [_read_content(block)])
    ]


def _read_content(block: Block) -> Part:
    kind = field(block, "type", str, "A block")
    if kind in ("text", "refusal"):
        return Part("text", field(block, kind, str, "A text block"), FORMAT, block)
    if kind == "image_url":
        image = field(block, kind, dict | str, "An image block")
        if isinstance(image, str):
            return Part("image", image)
        return Part("image", field(image, "url", str, "An image block"), FORMAT, block)
    return Part("file" if kind in _FILES else "private", "", FORMAT, block)


def _read_message(message: Block) -> list[Part]:
    audio = message.get("audio")
    spoken = audio.get("transcript") if isinstance(audio, dict) else None
    content = read_inner(message.get("content") or message.get("refusal") or spoken, read)
    if message["role"] == "tool":
        id = call_id(field(message, "tool_call_id", str, "A tool message"))
        failed = bool(message.get("is_error"))
        return [Part("result", "", FORMAT, message, id, "", failed, tuple(content))]
    calls = field(message, "tool_calls", list | None, "A message") or []
    # The server refuses an empty list of calls, though some send one. The id of a spoken reply
    # expires, so its transcript stands for it. Only Ollama's own API knows `thinking`.
    unsent = ("tool_calls", "thinking", *(["audio"] if spoken else []))
    fields = {
        key: value
        for key, value in message.items()
        if key not in unsent and not (key == "content" and value)
    }
    return [Part("fields", "", FORMAT, fields), *content, *map(_read_call, calls)]


def _read_call(call: Block) -> Part:
    what = "A tool call"
    custom = isinstance(call, dict) and call.get("type") == "custom"
    tool = field(call, "custom" if custom else "function", dict, what)
    arguments = field(tool, "input" if custom else "arguments", str | None, what) or ""
    name = field(tool, "name", str, what)
    return Part("call", arguments, FORMAT, call, call_id(call.get("id")), name)


def result_block(id: str, content: str | list[Block]) -> Block:
    return {"role": "tool", "tool_call_id": id, "content": content}


def render(system: str, entries: Iterable[Entry], *, alternate: bool = False) -> list[Block]:
    messages: list[Block] = []
    for entry in with_unique_ids(entries, _spell_id, per_message=True):
        parts = portable(entry.parts, FORMAT, entry.role)
        messages += _results(parts) if entry.role == "tool" else _message(entry.role, parts)
    if alternate:
        messages = _alternating(messages)
    return [{"role": "system", "content": system}, *messages] if system else messages


def _spell_id(call: Part) -> str:
    return call.id if call.format == FORMAT else call.id[:_MAX_ID]


def _message(role: str, parts: Sequence[Part]) -> list[Block]:
    calls = [_call(part) for part in parts if part.kind == "call"]
    content = [part for part in parts if part.kind not in ("call", "fields")]
    if not calls and all(map(is_blank, content)):
        return []
    fields = next((part.raw for part in parts if part.kind == "fields"), None)
    message: Block = dict(fields or {"role": role, "content": None})
    if content:
        message["content"] = _content(content)
    return [message | {"tool_calls": calls} if calls else message]


def _content(parts: Sequence[Part]) -> str | list[Block]:
    if all(part.kind == "text" and part.format != FORMAT for part in parts):
        return words(parts)
    return [_block(part) for part in parts if not is_blank(part)]


def _block(part: Part) -> Block:
    raw = part.native(FORMAT)
    if part.kind == "text":
        return raw if raw and raw[raw["type"]] == part.text else _text(part.text)
    return raw or {"type": "image_url", "image_url": {"url": part.text}}


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _call(part: Part) -> Block:
    function = {"name": part.name, "arguments": part.text}
    call = part.native(FORMAT) or {"id": part.id, "type": "function", "function": function}
    return call | {"id": part.id}


def _results(results: Sequence[Part]) -> list[Block]:
    """A tool message holds only text, so its attachments follow in a message of their own."""
    messages: list[Block] = []
    attachments: list[Part] = []
    for result in results:
        inner = portable(result.parts, FORMAT, "tool")
        attachments += [part for part in inner if part.kind != "text"]
        message = (result.native(FORMAT) or {}) | result_block(
            result.id, outcome(result, words(inner))
        )
        message.pop("is_error", None)
        messages.append(message)
    return messages + _message("user", attachments)


def _alternating(messages: list[Block]) -> list[Block]:
    """User first, no role twice in a row, and the assistant's word after any tool results."""
    merged: list[Block] = []
    for message in messages:
        role, previous = message["role"], merged[-1]["role"] if merged else None
        if role == previous != "tool":
            earlier = merged.pop()
            message = message | {"content": _joined(earlier["content"], message.get("content"))}
        elif role == "user" and previous == "tool":
            merged.append({"role": "assistant", "content": _ACKNOWLEDGED})
        elif role == "assistant" and previous is None:
            merged.append({"role": "user", "content": OPENING})
        merged.append(message)
    return merged


def _joined(*contents: str | list[Block] | None) -> str | list[Block]:
    present = [content for content in contents if content]
    if all(isinstance(content, str) for content in present):
        return "\n\n".join(map(str, present))
    return [block for c in present for block in ([_text(c)] if isinstance(c, str) else c)]
