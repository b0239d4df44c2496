"""How many tokens the pieces of a request count for."""

import json
from collections.abc import Iterable
from typing import Any

from store.context import tokens
from store.providers import anthropic, parts_of
from store.providers.parts import Part
from store.values import Block, Body

# About the most that a provider charges for an image at its usual resolution.
IMAGE_TOKENS = 1_600
# A page or two of a PDF. Its bytes say little about its length.
FILE_TOKENS = 3_000
# The framing of a message, and that of a tool call or result with its id.
MESSAGE_TOKENS = 4
TOOL_TOKENS = 12
# Sealed text is base64, and the model reads what is inside.
_SEALED = (
    "signature",
    "data",
    "encrypted_content",
    "encrypted_index",
    "encrypted_stdout",
    "result",
)
_SEALED_CHARS_PER_TOKEN = 5


def body_tokens(body: Body) -> int:
    if body.blocks is None:
        return tokens.count(body.text)
    return total(parts_of(body.blocks, body.format))


def total(parts: Iterable[Part]) -> int:
    return sum(map(part_tokens, parts))


def part_tokens(part: Part) -> int:
    match part.kind:
        case "text":
            return tokens.count(part.text)
        case "image":
            return IMAGE_TOKENS
        case "file":
            return FILE_TOKENS
        case "call":
            return TOOL_TOKENS + tokens.count(part.name) + tokens.count(part.text)
        case "result":
            return TOOL_TOKENS + total(part.parts)
        case "fields":
            return _opaque_tokens(
                [value for key, value in (part.raw or {}).items() if key != "role"]
            )
        case _:
            return _opaque_tokens(part.raw)


def preamble_tokens(system: str | list[Block], tools: list[Block] | None) -> int:
    count = MESSAGE_TOKENS + tokens.count(anthropic.system_text(system)) if system else 0
    return count + (tokens.count(json.dumps(tools, ensure_ascii=False)) if tools else 0)


def _opaque_tokens(value: Any, key: str = "") -> int:
    if isinstance(value, dict):
        if value.get("type") == "base64":
            return FILE_TOKENS
        if value.get("type") in ("image_generation_call", "image_url"):
            return IMAGE_TOKENS
        return sum(1 + _opaque_tokens(item, name) for name, item in value.items())
    if isinstance(value, list):
        return sum(map(_opaque_tokens, value))
    if key in _SEALED and isinstance(value, str) and value.isascii() and " " not in value:
        return len(value) // _SEALED_CHARS_PER_TOKEN
    return 0 if value is None else tokens.count(str(value))
