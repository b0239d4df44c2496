"""Showing a model the earlier messages that bear on a question."""

from collections.abc import Iterable

from store.context import sizes, speakers, tokens, trimming
from store.values import Message

CANDIDATES = 20
_SHORTEST_LINE = 24
_HEADING = "[Earlier messages that may be relevant]"


def most(room: int) -> int:
    return room // 5


def least(room: int) -> int:
    """What a window makes way for. It is small, so that asking seldom moves the window."""
    return max(room // 20, min(150, most(room)))


def passage(best_first: Iterable[Message], limit: int, max_chars: int | None) -> str | None:
    """As many as fit in `limit` tokens, in the order in which they were said."""
    left = limit - sizes.MESSAGE_TOKENS - tokens.count(_HEADING)
    longest = max(left // 3, min(left - 1, 200))
    lines = {}
    for message in best_first:
        if left < _SHORTEST_LINE:
            break
        line = trimming.shorten(_line(message, max_chars), min(longest, left - 1))
        lines[message.seq] = line
        left -= tokens.count(line) + 1
    return "\n".join([_HEADING, *(lines[seq] for seq in sorted(lines))]) if lines else None


def _line(message: Message, max_chars: int | None) -> str:
    day = f"[{message.at.date()}] " if message.at else ""
    has_name = message.role == "user" and message.author
    speaker = speakers.name(message.author) if has_name else f"({message.role})"
    return f"{day}{speaker}: {speakers.quoted(message.text[:max_chars])}"
