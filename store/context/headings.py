"""What may stand before a person's message: a quote of what it answers, and when it was sent.

A heading depends only on the log and never on the present time, so the prompt cache stays warm.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import NamedTuple

from store.context import speakers
from store.db.memory.quotes import QUOTED_CHARACTERS, Quoted
from store.providers.parts import Part, TextPart
from store.values import Message

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")  # strftime's follow the locale
# What a heading is taken to cost, for the purpose of spacing window starts.
_TIME_TOKENS = 14
_QUOTE_TOKENS = 20
_NO_BRACKETS = str.maketrans("[]［］", "()()")  # or a name could end the heading
_LOOKALIKE = re.compile(r"[^\w|]{0,20}?\[\W{0,5}(?:in reply to|(?:\w+ )?\d{4}-\d\d-\d\d)", re.I)


class Heading(NamedTuple):
    quoted: Quoted | None
    time: str
    speaker: str | None  # the quoted person's label, in a group

    def __str__(self) -> str:
        if self.quoted is None:
            return self.time
        if self.quoted.role == "assistant":
            source = "your message"
        else:
            name = self.speaker and self.speaker.translate(_NO_BRACKETS)
            source = f"a message by {name}" if name else "an earlier message"
        # On one line and in escaped quotes, so that it cannot end the heading or start a speech.
        words = " ".join(self.quoted.text.split())
        short = f"{words[:QUOTED_CHARACTERS]}…" if len(words) > QUOTED_CHARACTERS else words
        return f"[In reply to {source}: {json.dumps(short, ensure_ascii=False)}]\n{self.time}"


class Headings(NamedTuple):
    """Which headings a request has. `quotes` holds, by platform id, what may be quoted."""

    zone: tzinfo | None
    quotes: Mapping[str, Quoted] | None

    @property
    def usual_tokens(self) -> int:
        return _TIME_TOKENS * (self.zone is not None) + _QUOTE_TOKENS * (self.quotes is not None)

    def of(self, message: Message, group: bool) -> Heading:
        quoted = (self.quotes or {}).get(message.reply_to or "")
        if quoted and (quoted.seq == message.seq or not quoted.text.strip()):
            quoted = None
        speaker = speakers.name(quoted.author) if group and quoted and quoted.author else None
        time = ""
        if self.zone and message.at:
            at = local(message.at, self.zone)
            time = f"[{_WEEKDAYS[at.weekday()]} {at.date()} {at.hour:02}:{at.minute:02}] "
        return Heading(quoted, time, speaker)


def local(at: datetime, zone: tzinfo | None) -> datetime:
    with suppress(OverflowError):  # within a day of the year 1 or 9999
        return at.astimezone(zone) if zone else at
    return at


def headed(parts: Sequence[Part], heading: str) -> list[Part]:
    """Put a heading before the first text, and mark the lines that could pass for a heading."""
    found = []
    for part in parts:
        if isinstance(part, TextPart):
            part, heading = part._replace(text=heading + _marked(part.text)), ""
        found.append(part)
    return [TextPart(heading.rstrip()), *found] if heading else found


def _marked(text: str) -> str:
    if "[" not in text:
        return text
    lines = text.splitlines(keepends=True)
    return "".join([speakers.MARK + line if _LOOKALIKE.match(line) else line for line in lines])
