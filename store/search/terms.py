"""From text to the terms that the search index holds, alike for both databases."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from datetime import date
from functools import lru_cache
from itertools import chain, islice

import Stemmer  # type: ignore[import-not-found]

from store import threads

# Raise this when `entry` changes, here and in the index `history_channels_unindexed`. Each channel
# is then indexed anew at its next search.
VERSION = 2

# Terms about a message, and not from its text, start with a sign that no word can hold.
SPEAKER = "§"
_TAG = "¶"
SYSTEM = f"{_TAG}system"
ASKS = f"{_TAG}asks"

MAX_TERMS = 100_000
_MAX_WORD = 64

# Scripts that do not set words apart: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u1049\u1050-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out their vowel signs
_EMOJI = (
    "\u2194-\u21aa\u231a-\u23ff\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
    "\U0001f000-\U0001f3fa\U0001f400-\U0001faff"
)
_LETTER = rf"[^\W_{_UNSPACED}]|[{_INDIC}]"
# Accents, Hebrew and Arabic vowel points, and invisible marks that can stand inside a word.
_MARK = "[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c2\u0640\u064b-\u065f\xad\u200d]"
_MARKS = re.compile(f"(?!(?<=и)\u0306){_MARK}")  # Cyrillic "й" is a letter of its own
# Long text is taken in steps, since one long call into C would hold up the caller's event loop.
# The steps are short, because normalising a run of combining marks takes quadratic time.
_PARTS = re.compile(r".{1,500}\S{0,200}", re.DOTALL)
_GAP = rf"[^\w{_UNSPACED}{_INDIC}{_EMOJI}]{{1,20000}}"
_PIECES = re.compile(rf"([{_UNSPACED}]+)|((?:{_LETTER})++|[{_EMOJI}])|{_GAP}")
_ASCII_WORDS = re.compile("[^a-z0-9]{0,20000}([a-z0-9]*)")
_AS_WRITTEN = re.compile(rf"([{_UNSPACED}]+)|(?:{_LETTER}|{_MARK})++|[{_EMOJI}]")
_SIGN = re.compile(r"[^\w\s]|_")
_JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[\\nrtbf])+")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})

# A word's first letter chooses its stemmer. Any other script has the English one.
_SCRIPTS = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}
_stemmers = {name: Stemmer.Stemmer(name, 0) for name in ("english", *_SCRIPTS.values())}
_stemming = threads.Lock()  # a stemmer has state


def fold(text: str) -> str:
    """Text without its case and accents."""
    if text.isascii():
        return text.lower()
    return "".join(map(_fold_part, _PARTS.findall(text)))


def _fold_part(text: str) -> str:
    # Decomposed, "™" would join the word before it as two letters.
    apart = unicodedata.normalize("NFKD", text.replace("™", " ")).casefold()
    return unicodedata.normalize("NFC", _MARKS.sub("", apart)).translate(_PLAIN_LETTERS)


def split(text: str, *, characters: bool = False) -> list[str]:
    """The terms of a text, in order.

    A script without spaces gives each pair of characters, and each single one if `characters`.
    """
    return list(_terms(text, characters=characters))


def _terms(text: str, *, characters: bool) -> Iterator[str]:
    folded = fold(text)
    if folded.isascii():
        yield from (stem(match[1]) for match in _ASCII_WORDS.finditer(folded) if match[1])
        return
    for run, word in map(re.Match.groups, _PIECES.finditer(folded)):
        if word:
            yield stem(word)
        elif run:
            yield from (run[place : place + 2] for place in range(len(run) - 1))
            if characters or len(run) == 1:
                yield from (character for character in run)  # in steps: see _PARTS


def spans(text: str, wanted: Collection[str]) -> Iterator[tuple[int, int]]:
    """Where a text, as it is written, has any of these terms. Neighbours may overlap."""
    for piece in _AS_WRITTEN.finditer(text):
        if not piece[1]:
            if any(term in wanted for term in _terms(piece[0], characters=True)):
                yield piece.span()
            continue
        for start in range(*piece.span()):
            for end in (min(start + 2, piece.end()), start + 1):
                if fold(text[start:end]) in wanted:
                    yield start, end
                    break


def may_hold(text: str, wanted: Collection[str]) -> bool:
    """A quick test that most texts without these terms fail, and that all with them pass."""
    if "\\" in text:  # see `unescaped`
        return True
    folded = fold(text)
    # An English stem is the start of its word, but for its last two letters: "dying" gives "die".
    return all((term[:-2] or term[0]) in folded for term in wanted if term.isascii())


def has_punctuation(text: str) -> bool:
    """Whether a text has characters that its terms leave out, as "C++" has."""
    return bool(_SIGN.search(text))


def stem(word: str) -> str:
    return _stem(word[:_MAX_WORD])


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    script = unicodedata.name(word[0], "").partition(" ")[0]
    with _stemming:
        return str(_stemmers[_SCRIPTS.get(script, "english")].stemWord(word)) or word


def unescaped(text: str) -> str:
    """A tool's JSON result without its escapes, which would join or hide its words."""
    if not text.startswith(("{", "[", '"')):
        return text
    return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def entry(text: str, role: str, author: str | None, day: date | None) -> str:
    """What the index holds for a message: terms with spaces between."""
    rest = _terms(unescaped(text) if role == "tool" else text, characters=True)
    found = list(islice(rest, MAX_TERMS + 1))
    if len(found) > MAX_TERMS:
        found = list(dict.fromkeys(chain(found, rest)))[:MAX_TERMS]
    found += [SPEAKER + term for term in split(author or "")]
    if day:
        found += [year(day.year), month(day.month)]
    if role == "system":
        found.append(SYSTEM)
    if "?" in text or "？" in text:
        found.append(ASKS)
    return " ".join(found)


def speaker_of(entry: str) -> str:
    """The part of an entry that came from the author's name."""
    return entry.partition(SPEAKER)[2].partition(_TAG)[0].rstrip()


def of_text(entry: str) -> str:
    """The part of an entry that came from the message's text."""
    return entry.partition(SPEAKER)[0].partition(_TAG)[0].rstrip()


def year(number: int) -> str:
    return f"{_TAG}y{number}"


def month(number: int) -> str:
    return f"{_TAG}m{number}"
