"""Stored text as HTML. Nothing in it can run, or make the browser load anything."""

import json
import re
import zlib
from collections.abc import Collection
from itertools import islice
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from store.search import terms

LONGEST = 20_000  # characters. Of a longer text, a page shows the two ends and a link to the whole.
OUTSIDE = re.compile("https?://|mailto:", re.IGNORECASE)

_EXCERPT, _LEAD_IN = 320, 80
_MOST_MARKS = 200
_HUES = 8


class TextEnds(NamedTuple):
    start: str
    left_out: int = 0
    end: str = ""


def ends(text: str, whole: bool = False) -> TextEnds:
    if whole or len(text) <= LONGEST:
        return TextEnds(text)
    half = LONGEST // 2
    return TextEnds(text[:half], len(text) - LONGEST, text[-half:])


def outside_link(url: str, words: str) -> Markup:
    if not OUTSIDE.match(url):
        return escape(words)
    return Markup('<a href="{}" rel="noreferrer noopener" target="_blank">{}</a>').format(
        url, words
    )


def indented(value: object) -> str:
    """JSON laid out for reading. A text stays as it is, unless that can be done without loss."""
    if not isinstance(value, str):
        return json.dumps(value, indent=2, ensure_ascii=False)
    if len(value) <= LONGEST and value.startswith(("{", "[")):
        try:
            return indented(json.loads(value, object_pairs_hook=_all_keys, parse_float=_same_float))
        except (ValueError, RecursionError):
            pass
    return value


def _all_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def _same_float(written: str) -> float:
    if repr(number := float(written)) != written:
        raise ValueError("the number would be written differently")
    return number


def marked(text: str, wanted: Collection[str]) -> Markup:
    """The text, with the words marked that have any of these search terms."""
    pieces, place = [], 0
    for first, last in islice(terms.spans(text, wanted) if wanted else (), _MOST_MARKS):
        first = max(first, place)
        pieces += [text[place:first], Markup("<mark>{}</mark>").format(text[first:last])]
        place = last
    return Markup().join([*pieces, text[place:]]).replace(Markup("</mark><mark>"), "")


def excerpt(text: str, wanted: Collection[str]) -> Markup:
    """The stretch of a text around the first word that has one of these terms, marked."""
    first, _ = next(terms.spans(text, wanted), (0, 0))
    start = max(first - _LEAD_IN, 0)
    end = start + _EXCERPT
    return ("…" if start else "") + marked(text[start:end], wanted) + ("…" * (end < len(text)))


def hue(name: str) -> int:
    """One of the style sheet's colours, always the same for a name."""
    return zlib.crc32(name.encode()) % _HUES
