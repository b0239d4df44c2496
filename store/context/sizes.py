"""How many tokens the pieces of a request count for."""

import json
import math
from collections.abc import Iterable

from store.context import tokens
from store.providers import attachments, opaque, parts_of, system_text
from store.providers.media.measuring import facts_of
from store.providers.parts import Facts, Media, Part
from store.values import Block, ParsedMessage

# For an image or a file of unknown extent, such as a link. A file's bytes say little about that.
IMAGE_TOKENS = 1_600
FILE_TOKENS = 3_000
# Claude charges the most for a large image: a token for each square of 28 pixels, once it has
# scaled the image down to its limits. Gemini charges the most for a small one.
_PATCH = 28
_LONGEST_SIDE = 2_576
_IMAGE_RANGE = 258, 4_784
_PAGE_TOKENS = 2_300  # a page goes to the model as its text and as a picture
_NOTE_TOKENS = 10
# The framing of a message, and that of a tool call or result with its id.
MESSAGE_TOKENS = 4
TOOL_TOKENS = 12


def body_tokens(body: ParsedMessage) -> int:
    if body.blocks is None:
        return tokens.count(body.text)
    return total(parts_of(body.blocks, body.format))


def total(parts: Iterable[Part]) -> int:
    return sum(map(part_tokens, parts))


def part_tokens(part: Part) -> int:
    match part.kind:
        case "text" | "reasoning":
            return tokens.count(part.text)
        case "image" | "file":
            return tokens.count(part.text) if part.text else _media_tokens(part.media, part.kind)
        case "call":
            return TOOL_TOKENS + tokens.count(part.name) + tokens.count(part.text)
        case "result":
            return TOOL_TOKENS + total(part.parts)
        case "thinking" if part.trait == "signed":
            return 0  # like the signature that is on a call
        case _:
            return _opaque_tokens(part)


def _media_tokens(media: Media | None, kind: str) -> int:
    facts = facts_of(media) if media else None
    if not (media and facts):
        return IMAGE_TOKENS if kind == "image" else FILE_TOKENS
    if facts.width:
        return _image_tokens(facts, media.side or _LONGEST_SIDE)
    if facts.pages:
        return facts.pages * _PAGE_TOKENS
    return _NOTE_TOKENS if kind == "image" or media.type == attachments.PDF else FILE_TOKENS


def _image_tokens(facts: Facts, side: int) -> int:
    scale = min(side / max(facts.width, facts.height), 1)
    across, down = (math.ceil(round(n * scale) / _PATCH) for n in (facts.width, facts.height))
    return min(max(across * down, _IMAGE_RANGE[0]), _IMAGE_RANGE[1])


def preamble_tokens(system: str | list[Block], tools: list[Block] | None) -> int:
    count = MESSAGE_TOKENS + tokens.count_recurring(system_text(system)) if system else 0
    return count + (tokens.count_recurring(json.dumps(tools, ensure_ascii=False)) if tools else 0)


def _opaque_tokens(part: Part) -> int:
    if part.parts:
        return TOOL_TOKENS + total(part.parts)
    held = opaque.contents(part)
    sizes = held.images * IMAGE_TOKENS + sum(_media_tokens(file, "file") for file in held.files)
    return held.other_tokens + sizes + sum(map(tokens.count, held.texts))
