"""Who said what in a group, written so that nobody can speak for another."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from store.providers.parts import Part, is_blank
from store.values import Message

_COLONS = ":：﹕︓∶꞉ː˸։׃"
_LINE_END = r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]"
_BREAK = re.compile(rf"\r\n|{_LINE_END}")
# A colon may end a speaker's name, and a bracket may open one of our notices.
_SUSPECT = re.compile(rf"[{_COLONS}]|{_LINE_END}[ \t]*\[")
_QUOTE = "| "


def quoted(text: str) -> str:
    """Mark the lines after the first, if one of them could pass for someone else's."""
    first = _BREAK.search(text)
    if first is None or not _SUSPECT.search(text, first.start()):
        return text
    return _BREAK.sub(rf"\g<0>{_QUOTE}", text)


@lru_cache(maxsize=4096)
def name(author: str) -> str:
    """A name on one line, with nothing in it that could end it early."""
    visible = (char for char in author if unicodedata.category(char) != "Cf")
    spaced = (" " if char in _COLONS or not char.isprintable() else char for char in visible)
    return " ".join("".join(spaced).split()) or "Someone"


def labels(messages: Iterable[Message]) -> dict[int, str]:
    """Each message's label by its seq. A second person of the same name becomes "Alice (2)"."""
    owners: dict[str, str] = {}
    found = {}
    for message in messages:
        if message.author is None:
            continue
        label = plain = name(message.author)
        number = 1
        while (
            message.author_id and owners.setdefault(label, message.author_id) != message.author_id
        ):
            number += 1
            label = f"{plain} ({number})"
        found[message.seq] = label
    return found


def attributed(parts: Sequence[Part], label: str) -> list[Part]:
    """The label goes before each text, since providers show separate blocks as separate lines."""
    said = [
        part._replace(text=f"{label}: {part.text}") if part.kind == "text" else part
        for part in parts
        if not is_blank(part)
    ]
    return said if any(part.kind == "text" for part in said) else [Part("text", f"{label}:"), *said]
