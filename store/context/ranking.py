"""Putting matches in order."""

from collections.abc import Mapping, Sequence

from store.context import terms
from store.values import Message


def by_match(
    wanted: Sequence[str], entries: Mapping[tuple[int, int], str]
) -> list[tuple[int, int]]:
    return sorted(entries, reverse=True)


def literal_first(query: str, found: Sequence[Message]) -> list[Message]:
    literal = terms.fold(query).strip()
    return sorted(found, key=lambda message: literal not in terms.fold(message.text))
