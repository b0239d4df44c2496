"""Writing a request for Converse."""

import base64
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, assert_never

from store.providers.bedrock.parse import BINARY, MEDIA_KINDS, block_kind, is_thinking, read_block
from store.providers.entries import Entry, Target
from store.providers.interface import ToolSpec
from store.providers.media import attachments
from store.providers.parts import (
    NO_OUTPUT,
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
    outcome,
    text_of,
    words,
)
from store.providers.requests import prefixes
from store.providers.requests.repairs import has_odd_key
from store.providers.requests.rules import Rules
from store.values import Block

# To a type checker a rendered message is the SDK's own. At run time no SDK is imported.
if TYPE_CHECKING:
    from types_boto3_bedrock_runtime.type_defs import MessageTypeDef

    BedrockMessage = MessageTypeDef
else:
    BedrockMessage = dict[str, Any]

_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9()\[\]-]+")
_NOT_BEFORE_POINTS = {"document", "video", "reasoningContent"}
_DOCUMENT = "[A document is attached.]"


def render(entries: list[Entry], target: Target, rules: Rules) -> list[Block]:
    messages: list[Block] = []
    made_after, transient = [], 0
    writer = _Writer(rules)
    for entry in entries:
        blocks = [*map(writer.block, entry.parts)]
        if not entry.plain:
            if messages and messages[-1]["role"] == entry.role:
                # Runs of one role are merged, which puts this thinking after another prefix.
                blocks = [block for block in blocks if not is_thinking(block)]
            if all(map(is_thinking, blocks)):
                continue
            if any(map(is_thinking, blocks)):
                made_after.append(entry.fingerprint)
            if any("document" in b for b in blocks) and not any("text" in b for b in blocks):
                blocks.insert(0, {"text": _DOCUMENT})  # a document needs text beside it
        transient += len(blocks) if entry.this_request_only else 0
        if messages and messages[-1]["role"] == entry.role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": entry.role, "content": blocks})
        if entry.results:
            messages.append({"role": "user", "content": [*map(writer.result, entry.results)]})
    messages = prefixes.with_valid_thinking(messages, made_after, target, is_thinking)
    if target.cache:
        places = prefixes.marker_places(
            messages, transient, rules.cache_markers, target, _may_precede_point(messages, rules)
        )
        for number, index in places:
            messages[number]["content"].insert(index + 1, {"cachePoint": {"type": "default"}})
    return messages


def _may_precede_point(messages: list[Block], rules: Rules) -> Callable[[Block], bool]:
    """A test of whether a cache point may come right after a block of these messages."""
    barred = {
        id(block)
        for message in ([] if rules.marks_tool_turns else messages)
        if any(block.keys() & {"toolUse", "toolResult"} for block in message["content"])
        for block in message["content"]
    }
    return lambda block: id(block) not in barred and _NOT_BEFORE_POINTS.isdisjoint(block)


class _Writer:
    """Writes the blocks of one request, in which no two documents may have the same name."""

    def __init__(self, rules: Rules) -> None:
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
        is_whole = isinstance(raw.get("json"), dict) and text_of(read_block(raw)) == part.text
        if is_whole and not has_odd_key(part.text, self._rules):
            return raw
        return {"text": part.text}

    def _attachment(self, part: Attachment) -> Block:
        media = part.media
        if part.raw:
            kind = next(kind for kind in MEDIA_KINDS if kind in part.raw)
            file = dict(part.raw[kind])
        else:
            kind = block_kind(media)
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
    return base64.b64decode(attachments.inline("", value).data) if key in BINARY else value


def define_tools(tools: Sequence[ToolSpec]) -> list[Block]:
    """The `tools` of a `toolConfig`."""
    return [
        {
            "toolSpec": {
                "name": tool.name,
                "description": tool.description,
                "inputSchema": {"json": tool.parameters},
            }
        }
        for tool in tools
    ]
