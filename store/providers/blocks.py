"""Checks and small steps that the parsers of all formats share."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.providers.parts import CallPart, Part, TextPart
from store.values import Block


def field(block: Any, key: str, expected: Any, what: str) -> Any:
    """A value that a block must have."""
    if not isinstance(block, dict) or not isinstance(block.get(key), expected):
        raise InvalidInputError(f"{what} lacks a valid '{key}'. Pass it as the provider sends it.")
    return block.get(key)


def blocks_in(value: Any, what: str) -> list[Block]:
    if not isinstance(value, list) or not all(isinstance(block, dict) for block in value):
        raise InvalidInputError(f"{what} must be a list of dicts or SDK objects.")
    return value


def filled(block: Block) -> set[str]:
    return {key for key, value in block.items() if value}


def call_id(value: object) -> str:
    """The key that pairs a call with its result. Some servers give their calls no id.

    LiteLLM puts a whole signature into an id, which is more than a database can index.
    """
    if isinstance(value, str) and len(value) <= inputs.MAX_ID_LENGTH:
        return inputs.clean(value)
    if isinstance(value, str):
        value = f"{value[:200]}~{hashlib.sha256(inputs.clean(value).encode()).hexdigest()[:32]}"
    return inputs.optional_id(value, "A tool call's id") or ""


def read_inner(content: Any, read: Callable[[list[Block]], list[Part]]) -> list[Part]:
    """The parts of a `content` field, which is text, blocks or nothing."""
    if content is None or isinstance(content, str):
        return [TextPart(content)] if content else []
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        raise InvalidInputError("content must be text or a list of blocks (dicts or SDK objects).")
    return read(content)


def without_parsed(value: Any) -> Any:
    """Without what the SDKs' `parse` and `stream` helpers add, which their own APIs reject."""
    if isinstance(value, list):
        return [*map(without_parsed, value)]
    if not isinstance(value, dict):
        return value
    return {
        key: without_parsed(item) if key in ("content", "tool_calls", "function") else item
        for key, item in value.items()
        if key not in ("parsed", "parsed_arguments", "parsed_output")
    }


def texts_in(blocks: object) -> Iterator[str]:
    """The `text` of each block in a list, where there is one."""
    for block in blocks if isinstance(blocks, list) else ():
        if isinstance(block, dict) and block.get("text") is not None:
            yield str(block["text"])


def call_part(id: object, name: str, given: object) -> CallPart:
    """A call with no block of its own. `given` is its arguments, parsed or as they were written."""
    written = given if isinstance(given, str) else inputs.encode(given or {}, "A tool call")
    return CallPart(call_id(id or name), name, written)
