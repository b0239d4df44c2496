"""Amazon Bedrock's Converse API. A block is a dict with one key, which names its kind.

boto3 takes media as bytes. They are stored as base64, and rendered as bytes again.
"""

import base64
import re
from collections.abc import Iterator
from typing import Any, assert_never

from store import inputs
from store.providers.blocks import blocks_in, call_id, field
from store.providers.entries import Entry, Target
from store.providers.interface import Format, Reply, Said, stop_reason
from store.providers.media import attachments
from store.providers.parts import (
    NO_OUTPUT,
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
    calls_in,
    outcome,
    text_of,
    without_raw,
    words,
)
from store.providers.requests import prefixes
from store.providers.requests.families import Accepts
from store.providers.requests.repairs import has_odd_key
from store.values import Block, StopReason

FORMAT = "bedrock"
_MEDIA = ("image", "document", "video", "audio")
_KINDS = {
    *("text", "json", *_MEDIA, "toolUse", "toolResult", "reasoningContent", "cachePoint"),
    *("guardContent", "citationsContent", "searchResult", "toolAddition", "toolRemoval"),
}
_BINARY = frozenset({"bytes", "redactedContent"})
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
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9()\[\]-]+")
_DOCUMENT = "[A document is attached.]"


def _knows_block(block: Block) -> bool:
    return len(block) == 1 and not _KINDS.isdisjoint(block)


def _is_attachment(block: Block) -> bool:
    match [*block.items()]:
        case [(kind, {"source": {"bytes": str()} | {"s3Location": dict()}})]:
            return kind in _MEDIA
    return False


def _owns_response(data: Block) -> bool:
    return isinstance(data.get("output"), dict) and "message" in data["output"]


def _read_message(message: Block) -> list[Said]:
    role = inputs.role(message.get("role"))
    blocks = blocks_in(message.get("content"), "A Bedrock message's content")
    match blocks:
        case [{"text": str(text), **rest}] if not rest:
            return [Said(role, text)]
    return [Said(role, blocks, FORMAT)]


def _read_response(data: Block) -> Reply:
    message = field(data["output"], "message", dict, "The response's output")
    [said] = _read_message(message | {"role": "assistant"})
    model = id = None
    match data:
        case {"trace": {"promptRouter": {"invokedModelId": invoked}}}:
            model = invoked
    match data:
        case {"ResponseMetadata": {"RequestId": request}}:
            id = request
    return Reply(said, model, stop_reason(data.get("stopReason"), STOPS), id)


def read(blocks: list[Block]) -> list[Part]:
    # Stored cache points would add up to more than a request may hold.
    parts = [_read(block) for block in blocks if block and "cachePoint" not in block]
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


def _read(block: Block) -> Part:
    match block:
        case {"text": _}:
            return TextPart(field(block, "text", str, "A text block"))
        case {"json": value}:
            return TextPart(inputs.encode(value, "A json block"), FORMAT, block)
        case {"guardContent": {"text": {"text": str(text)}}}:
            return TextPart(text, FORMAT, block)
        case {"citationsContent": {"content": list(cited)}}:
            return TextPart("".join(_texts(cited)))
        case {"searchResult": {"content": list(found)}}:
            return OpaquePart(FORMAT, block, "\n".join(_texts(found)))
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
    for kind in _MEDIA:
        if kind in block:
            media = _media(field(block, kind, dict, f"A {kind} block"), kind)
            part = attachments.part_of(media, FORMAT, block)
            return part if _kind(media) == kind or media.held else without_raw(part)
    return OpaquePart(FORMAT, block)


def _texts(blocks: list[Any]) -> Iterator[str]:
    return (str(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block)


def _kind(media: Media) -> str:
    """Of the block that it belongs in."""
    kind = media.type.partition("/")[0]
    return kind if kind in _MEDIA else "document"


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


def _result_block(id: str, content: list[Block], failed: bool) -> Block:
    status = "error" if failed else "success"
    return {"toolResult": {"toolUseId": id, "content": content, "status": status}}


def render(entries: list[Entry], target: Target, rules: Accepts) -> list[Block]:
    messages: list[Block] = []
    made_after, passing = [], 0
    writer = _Writer(rules)
    for entry in entries:
        blocks = [*map(writer.block, entry.parts)]
        if not entry.plain:
            if messages and messages[-1]["role"] == entry.role:
                # Runs of one role are merged, which puts this thinking after another prefix.
                blocks = [block for block in blocks if not prefixes.is_thinking(block)]
            if all(map(prefixes.is_thinking, blocks)):
                continue
            if any(map(prefixes.is_thinking, blocks)):
                made_after.append(entry.fingerprint)
            if any("document" in b for b in blocks) and not any("text" in b for b in blocks):
                blocks.insert(0, {"text": _DOCUMENT})  # a document needs text beside it
        passing += len(blocks) if entry.this_request_only else 0
        if messages and messages[-1]["role"] == entry.role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": entry.role, "content": blocks})
        if entry.results:
            messages.append({"role": "user", "content": [*map(writer.result, entry.results)]})
    messages = prefixes.with_valid_thinking(messages, made_after, target)
    if target.cache:
        places = prefixes.marker_places(
            messages, passing, rules.cache_markers, target, _can_precede
        )
        for number, index in places:
            messages[number]["content"].insert(index + 1, {"cachePoint": {"type": "default"}})
    return messages


def _can_precede(block: Block) -> bool:
    """Whether a cache point may come right after this."""
    return not block.keys() & {"document", "video", "reasoningContent"}


class _Writer:
    """Writes the blocks of one request, in which no two documents may have the same name."""

    def __init__(self, rules: Accepts) -> None:
        self._rules = rules
        self._names: set[str] = set()

    def block(self, part: Part) -> Block:
        match part:
            case TextPart(raw={"guardContent": {"text": guarded}}):
                return {"guardContent": {"text": guarded | {"text": part.text}}}
            case TextPart():
                return {"text": part.text}
            case CallPart():
                call = {"toolUseId": part.id, "name": part.name, "input": arguments(part)}
                return {"toolUse": call}
            case ImagePart() | FilePart():
                return self._attachment(part)
            case OpaquePart() | ThinkingPart() | ReasoningPart() | ResultPart() | FieldsPart():
                block: Block = _with_bytes(part.raw)
                return block
            case _:
                assert_never(part)

    def result(self, result: ResultPart) -> Block:
        content = [self._inner(part) for part in result.parts] or [{"text": NO_OUTPUT}]
        block = {"toolUseId": result.id, "content": content}
        was_flagged = result.raw and "status" in result.raw["toolResult"]
        if self._rules.error_flag and (result.is_error or was_flagged):
            return {"toolResult": block | {"status": "error" if result.is_error else "success"}}
        if result.is_error:
            text = {"text": outcome(result, words(result.parts))}
            block["content"] = [text, *(b for b in content if not b.keys() & {"text", "json"})]
        return {"toolResult": block}

    def _inner(self, part: Part) -> Block:
        if not isinstance(part, TextPart):
            return self.block(part)
        raw = part.raw or {}
        is_whole = isinstance(raw.get("json"), dict) and text_of(_read(raw)) == part.text
        if is_whole and not has_odd_key(part.text, self._rules):
            return raw
        return {"text": part.text}

    def _attachment(self, part: Attachment) -> Block:
        media = part.media
        if part.raw:
            kind = next(kind for kind in _MEDIA if kind in part.raw)
            file = dict(part.raw[kind])
        else:
            kind = _kind(media)
            file = {"format": attachments.EXTENSIONS[media.type], "source": {"bytes": b""}}
        if "bytes" in file["source"]:
            file["source"] = {"bytes": base64.b64decode(media.data)}
        if kind == "image" and media.type in attachments.EXTENSIONS:
            file["format"] = attachments.EXTENSIONS[media.type]
        if kind == "document":
            file["name"] = self._name(media.name)
        return {kind: file}

    def _name(self, wanted: str) -> str:
        name = stem = _NOT_IN_NAMES.sub(" ", wanted)[:180].strip() or "Document"
        number = 1
        while name in self._names:
            number += 1
            name = f"{stem} ({number})"
        self._names.add(name)
        return name


def _with_bytes(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {k: item if k == "input" else _with_bytes(item, k) for k, item in value.items()}
    if isinstance(value, list):
        return [*map(_with_bytes, value)]
    return base64.b64decode(attachments.inline("", value).data) if key in _BINARY else value


WIRE = Format(
    name=FORMAT,
    stored=FORMAT,
    provider="bedrock",
    binary=_BINARY,
    knows_block=_knows_block,
    is_attachment=_is_attachment,
    owns_response=_owns_response,
    is_event=lambda data: not _EVENTS.isdisjoint(data) or data.keys() == {"metadata"},
    read=read,
    read_message=_read_message,
    read_response=_read_response,
    result_block=_result_block,
    render=render,
)
