"""Messages in the terminal, with their tool calls, results and attachments."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import tzinfo
from itertools import groupby
from typing import assert_never

from store import inputs
from store.analytics import formats
from store.db.analytics import days, transcripts
from store.providers.parts import (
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
    calls_in,
    words,
)
from store.sync import SyncHistoryStore, database_of
from store.values import Block, Message

_LONGEST_BLOCK = 300  # in characters. A web search alone can bring 100,000.
_LABELS = ("type", "id", "call_id", "tool_use_id")
_SEALED = re.compile("^encrypted_|^thought_signature$")
_EARLY_STOPS = ("length", "refused", "interrupted")


def in_zone(message: Message, zone: tzinfo) -> Message:
    at, edited = (time and days.in_zone(time, zone) for time in (message.at, message.edited_at))
    return replace(message, at=at, edited_at=edited)


def with_all_parts(history: SyncHistoryStore, channel: str, limit: int | None) -> list[Message]:
    """The last `limit` messages, or all. Each `text` also describes calls, results and files."""
    database, limit = database_of(history), inputs.optional_count(limit, "limit")
    row = database.read(transcripts.channel_row, history.bot, inputs.key(channel)).result()
    if row is None:
        return []
    waiting: list[CallPart] = []
    found = []
    for entry in database.read_long(transcripts.latest, row, limit).result():
        waiting[:0] = calls_in(entry.parts)
        said = [*_lines(entry.parts, waiting), *_warnings(entry)]
        found.append(replace(entry.message, text="\n".join(said)))
    return found


def _warnings(entry: transcripts.TranscriptEntry) -> Iterator[str]:
    if entry.message.stop_reason in _EARLY_STOPS:
        yield f"[stop reason: {entry.message.stop_reason}]"
    if entry.hidden_by:
        yield f"[hidden by {entry.hidden_by}]"
    if entry.pinned:
        yield "[pinned]"


def _lines(parts: Sequence[Part], waiting: list[CallPart]) -> Iterator[str]:
    """`waiting` has the calls that have no result yet, those of the latest message first."""
    for is_text, run in groupby(parts, lambda part: isinstance(part, TextPart)):
        alike = list(run)
        yield from filter(None, [words(alike)] if is_text else (_line(p, waiting) for p in alike))


def _tool_of(result: ResultPart, waiting: list[CallPart]) -> str:
    """Ids repeat, and some servers give none, so each call takes only one result."""
    for place, call in enumerate(waiting):
        if result.id in (call.id, call.name):
            return waiting.pop(place).name
    return result.id


def _line(part: Part, waiting: list[CallPart]) -> str:
    match part:
        case TextPart():
            return part.text
        case CallPart():
            return f"[call] {part.name} {part.arguments or '{}'}"
        case ResultPart():
            kind, tool = "error" if part.is_error else "result", _tool_of(part, waiting)
            return f"[{kind}{tool and ' of '}{tool}] " + "\n".join(_lines(part.parts, waiting))
        case ImagePart() | FilePart():
            kind, media = "image" if isinstance(part, ImagePart) else "file", part.media
            about = ", ".join(filter(None, (media.name, media.type, media.url)))
            return f"[{kind}{about and ': '}{about}]"
        case OpaquePart():
            return part.text or _provider_block(part.raw or {})
        case ThinkingPart() | ReasoningPart():
            return "[reasoning]"
        case FieldsPart():
            return ""
        case _:
            assert_never(part)


def _provider_block(block: Block) -> str:
    """Such as a call to a tool that the provider runs itself, or its result."""
    fields = {key: value for key, value in block.items() if key not in _LABELS}
    told = json.dumps(_readable(fields), ensure_ascii=False)
    rest = "…" if len(told) > _LONGEST_BLOCK else ""
    return f"[{formats.block_name(block)}] {told[:_LONGEST_BLOCK]}{rest}"


def _readable(value: object) -> object:
    if isinstance(value, dict):
        return {key: _readable(item) for key, item in value.items() if not _SEALED.search(key)}
    return [*map(_readable, value)] if isinstance(value, list) else value
