"""How many tokens the pieces of a request count for."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, assert_never

from store import tokens
from store.providers import opaque, system_text
from store.providers.media.tokens import IMAGE_TOKENS, attachment_tokens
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
    inner_parts,
    text_of,
)
from store.reasoning import without_reasoning
from store.values import Block, ParsedMessage

# The framing of a message, and that of a tool call or result with its id.
MESSAGE_TOKENS = 4
TOOL_TOKENS = 12
# What the short form of an old step keeps: of a message, of a call's arguments or the words beside
# it, and in place of a result.
SHORT_MESSAGE = 1000
SHORT_CALL = 50
NOTE_TOKENS = 14


def body_tokens(body: ParsedMessage) -> int:
    if body.blocks is None:
        return tokens.count(body.text)
    return total(body.parts)


def total(parts: Iterable[Part]) -> int:
    return sum(map(part_tokens, parts))


def part_tokens(part: Part) -> int:
    match part:
        case TextPart() | ReasoningPart():
            return tokens.count(part.text)
        case ImagePart() | FilePart():
            return tokens.count(text) if (text := text_of(part)) else attachment_tokens(part)
        case CallPart():
            return TOOL_TOKENS + tokens.count(part.name) + tokens.count(part.arguments)
        case ResultPart():
            return TOOL_TOKENS + total(part.parts)
        case ThinkingPart(signed=True):
            return 0  # like the signature that is on a call
        case ThinkingPart() | OpaquePart() | FieldsPart():
            return _opaque_tokens(part)
        case _:
            assert_never(part)


def preamble_tokens(system: str | list[Block], tools: list[Block] | None) -> int:
    count = MESSAGE_TOKENS + tokens.count_recurring(system_text(system)) if system else 0
    return count + (tokens.count_recurring(json.dumps(tools, ensure_ascii=False)) if tools else 0)


def _opaque_tokens(part: Part) -> int:
    if inner := inner_parts(part):
        return TOOL_TOKENS + total(inner)
    held = opaque.contents(part)
    sizes = held.images * IMAGE_TOKENS + sum(attachment_tokens(FilePart(f)) for f in held.files)
    return held.other_tokens + sizes + sum(map(tokens.count, held.texts))


def short_tokens(row: Mapping[str, Any], calls: Sequence[tuple[str, str, str]]) -> int:
    """About how many tokens a row of `history_messages` has once a window has shortened it.

    Each row stores its channel's running total of these. That total only spaces the places where
    a window may start, and says how far back to read. `calls` are (id, name, arguments).
    """
    count: int = row["tokens"]
    role, text = row["role"], row["text"]
    if role == "tool":
        return min(count, TOOL_TOKENS + NOTE_TOKENS)
    said = without_reasoning(text) if role == "assistant" else text
    if calls:
        pieces = [said, *[arguments for _, _, arguments in calls]]
        kept = sum([min(len(piece) // 3, SHORT_CALL) for piece in pieces])
        return min(count, kept + TOOL_TOKENS * len(calls))
    if row["blocks"] or len(said) < len(text):  # attachments and reasoning do not count
        count = min(count, tokens.count(said[: SHORT_MESSAGE * 6]))
    return min(count, SHORT_MESSAGE)
