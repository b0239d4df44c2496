"""Messages as they are placed in a request, and what the request is for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from store.providers.parts import Part, ResultPart, TextPart
from store.values import Block, Message, Role

# In place of a fingerprint: one that matches every prefix, and one that matches none.
UNCHANGED = "unchanged"
UNKNOWN = "unknown"


@dataclass(slots=True, eq=False)
class Entry:
    """A user's or the assistant's message in a request, with a result for each call in it."""

    role: Role
    parts: Sequence[Part]
    plain: bool = False  # whether it was stored as text alone, so that no repair can apply
    messages: Sequence[Message] = ()  # the stored ones that it shows
    format: str | None = None  # the one that they are stored in
    fingerprint: str | None = None  # of the request that a reply with bound thinking answered
    results: Sequence[ResultPart] = ()
    this_request_only: bool = False  # such as a note, which must follow the cache marker

    @property
    def model(self) -> str | None:
        """The model that wrote a reply, if that is known."""
        usage = self.messages[0].usage if self.messages else None
        return usage.model if usage else None

    def showing(self, parts: Sequence[Part], results: Sequence[ResultPart]) -> "Entry":
        """A copy with other contents. `dataclasses.replace` takes several times as long."""
        return Entry(
            self.role,
            parts,
            False,
            self.messages,
            self.format,
            self.fingerprint,
            results,
            self.this_request_only,
        )

    def is_older(self, age: timedelta, now: datetime) -> bool:
        """A message with no time counts as old."""
        at = self.messages[0].at if self.messages else None
        return at is None or now - at > age


def text_entry(role: Role, text: str, *, this_request_only: bool = False) -> Entry:
    return Entry(role, (TextPart(text),), True, this_request_only=this_request_only)


class Target(NamedTuple):
    """What a request is for, beside its messages."""

    system: str | list[Block]
    tools: list[Block] | None
    model: str | None
    now: datetime
    cache: bool = False
    alternate: bool = False
    max_bytes: int | None = None  # in place of the provider's own limit
    keeps_turns: bool = False  # whether to merge no messages, and add no opening, for any model
    # The latest replies will soon be shortened, so what precedes them is worth a cache marker of
    # its own. Each number is how many replies follow such a part.
    lasting: tuple[int, ...] = ()


def system_text(system: str | list[Block]) -> str:
    return system if isinstance(system, str) else "\n\n".join(_texts(system))


def _texts(blocks: Iterable[object]) -> Iterator[str]:
    """A guarded text lies inside its block."""
    for block in blocks:
        match block:
            case {"text": str(text)}:
                yield text
            case dict():
                yield from _texts(block.values())
