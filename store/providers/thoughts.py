"""A reply's reasoning as text for people to read, as far as its provider sent any."""

from collections.abc import Iterator
from typing import Any

from store.providers import registry
from store.values import Block


def thoughts(content: str | list[Block]) -> str:
    found = [] if isinstance(content, str) else _texts(content)
    return "\n\n".join(dict.fromkeys(filter(None, found)))  # some gateways send it twice


def _texts(blocks: list[Any]) -> Iterator[str]:
    """Every format is asked, since gateways and frameworks hold one's blocks inside another's."""
    for block in (each for each in blocks if isinstance(each, dict)):
        for format in registry.BLOCK_FORMATS:
            for found in format.thoughts(block):
                yield from _texts(found) if isinstance(found, list) else [str(found)]
