"""Showing a model the earlier messages that bear on a question."""

from collections.abc import Iterable

from store import inputs, sizes, tokens
from store.context import headings, speakers, trimming
from store.context.request import Request
from store.values import Message

_SHORTEST_LINE = 24
_HEADING = "[Earlier messages that may be relevant]"


def most(room: int) -> int:
    return room // 5


def least(room: int) -> int:
    """What a window makes way for. It is small, so that asking seldom moves the window."""
    return max(room // 20, min(150, most(room)))


def passage(best_first: Iterable[Message], limit: int, request: Request) -> str | None:
    """As many as fit in `limit` tokens, in the order in which they were said."""
    left = limit - sizes.MESSAGE_TOKENS - tokens.count(_HEADING)
    longest = max(left // 3, min(left - 1, 200))
    lines: dict[tuple[float, str, int], str] = {}
    times: dict[str, float] = {}  # each channel's lines stay together, placed by its best one
    for message in best_first:
        if left < _SHORTEST_LINE:
            break
        time = times.setdefault(message.channel, message.at.timestamp() if message.at else 0)
        place = time, message.channel, message.seq
        if message.text.strip() and place not in lines:
            lines[place] = trimming.shorten(_line(message, request), min(longest, left - 1))
            left -= tokens.count(lines[place]) + 1
    return "\n".join([_HEADING, *(lines[place] for place in sorted(lines))]) if lines else None


def _line(message: Message, request: Request) -> str:
    day = f"[{headings.local(message.at, request.timestamps).date()}] " if message.at else ""
    has_name = message.role == "user" and message.author
    speaker = speakers.name(message.author) if has_name else f"({message.role})"
    return f"{day}{speaker}: {speakers.quoted(inputs.clean(message.text[: request.max_chars]))}"
