"""Who said what in a group, written so that nobody can speak for another."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Protocol

_COLONS = ":：﹕︓∶꞉ː˸։׃"
_LINE_ENDS = r"\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
# A colon may end a speaker's name, and a bracket may open one of our notices.
_SUSPECT = re.compile(rf"[{_COLONS}]|[{_LINE_ENDS}][ \t]*\[")
_BEFORE_COLON = re.compile(rf"(?:\A|[{_LINE_ENDS}])([^{_COLONS}{_LINE_ENDS}]+)[{_COLONS}]")
MARK = "| "
UNNAMED = "(user): "


class Spoken(Protocol):
    @property
    def seq(self) -> int: ...
    @property
    def author(self) -> str | None: ...
    @property
    def author_id(self) -> str | None: ...


def quoted(text: str) -> str:
    """Mark the lines after the first, if one of them could pass for someone else's."""
    lines = text.splitlines(keepends=True)
    if len(lines) < 2 or not _SUSPECT.search(text, len(lines[0]) - 1):
        return text
    return MARK.join(lines)


@lru_cache(maxsize=4096)
def name(author: str) -> str:
    """A name on one line, with nothing in it that could end it early."""
    visible = (char for char in author if unicodedata.category(char) != "Cf")
    spaced = (" " if char in _COLONS or not char.isprintable() else char for char in visible)
    return " ".join("".join(spaced).split()) or "Someone"


def likeness(name: str) -> str:
    """What is the same in "Alice", "**alice**" and "Alice (2)"."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(filter(str.isalpha, plain)) or plain.strip()


def claimed(text: str) -> set[str]:
    """The likenesses of the names that a text's lines could be taken to start with."""
    return {*map(likeness, _BEFORE_COLON.findall(text))}


def labels(messages: Iterable[Spoken]) -> dict[int, str]:
    """By seq, the labels that are more than a name: a second Alice becomes "Alice (2)"."""
    owners: dict[str, str] = {}
    settled: dict[tuple[str, str], str] = {}
    found = {}
    for message in messages:
        if message.author is None or not message.author_id:
            continue
        speaker = message.author, message.author_id
        if speaker not in settled:
            label = plain = name(message.author)
            number = 1
            while owners.setdefault(label, message.author_id) != message.author_id:
                number += 1
                label = f"{plain} ({number})"
            settled[speaker] = label if number > 1 else ""
        if settled[speaker]:
            found[message.seq] = settled[speaker]
    return found


def label_of(author_id: str | None, messages: Sequence[Spoken]) -> str | None:
    """What a window of these messages last calls a person."""
    latest = next((m for m in reversed(messages) if m.author and m.author_id == author_id), None)
    return labels(messages).get(latest.seq, latest.author) if latest else None
