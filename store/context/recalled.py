"""Showing a model the earlier messages that bear on a question."""

import json
from collections.abc import Iterable
from datetime import tzinfo

from store import inputs, sizes, tokens
from store.context import headings, speakers
from store.context.request import Request
from store.context.window.cuts import cut_text
from store.search import terms
from store.search.questions import RecallQuery
from store.values import Message

_SHORTEST_LINE = 24
_EXCERPT = 500  # characters
_SEARCHED = 200_000  # how far into a text the match for its excerpt is looked for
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
            lines[place] = cut_text(_line(message, request), min(longest, left - 1))
            left -= tokens.count(lines[place]) + 1
    return "\n".join([_HEADING, *(lines[place] for place in sorted(lines))]) if lines else None


def search_hit(message: Message, question: RecallQuery, *, has_number: bool) -> str:
    """A line for the model's own search. Of a long text, it has the part around a match."""
    text = message.text
    if len(text) > _EXCERPT:
        wanted = {form for word in question.words for form in word.forms}
        match, _ = next(terms.spans(text[:_SEARCHED], wanted), (0, 0))
        start = max(0, match - _EXCERPT // 4)
        cut = f"characters {start} to {min(start + _EXCERPT, len(text))} of {len(text)}"
        text = f"{text[start : start + _EXCERPT]} ({cut})"
    place = f"#{message.seq}" if has_number else "(another chat)"
    return f"{place} {_label(message, None)}{speakers.quoted(text)}"


def with_calls(message: Message) -> str:
    calls = (
        f"[Tool call: {call.name}({json.dumps(call.arguments, ensure_ascii=False)})]"
        for call in message.tool_calls
    )
    return "\n".join(filter(None, [message.text, *calls]))


def page(message: Message, text: str) -> str:
    """A part of one message. A person's is marked, as in a window, and any other is exact."""
    return _label(message, None) + speakers.quoted(text) if message.role == "user" else text


def _line(message: Message, request: Request) -> str:
    text = inputs.clean(message.text[: request.max_chars])
    return _label(message, request.timestamps) + speakers.quoted(text)


def _label(message: Message, zone: tzinfo | None) -> str:
    day = f"[{headings.local(message.at, zone).date()}] " if message.at else ""
    has_name = message.role == "user" and message.author
    return f"{day}{speakers.name(message.author) if has_name else f'({message.role})'}: "
