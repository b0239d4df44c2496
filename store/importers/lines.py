"""A message as its source states it, and the plain values that sources are made of."""

import dataclasses
import math
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from enum import Enum
from operator import attrgetter
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.importers.values import ChatDetails
from store.providers.frameworks import pydantic_ai
from store.values import ModelCall

SEQUENCES = (list, tuple, deque)
SCALARS = (str, int, float, date, bytes, type(None))
# Marks a message whose pair had nothing else, so that LegacyHistory can read the pair back.
BLANK_HALF = "blank_half"

_FLAGS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "y", "t"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "n", "f"), False),
}
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
# As a spreadsheet shows a whole number. "42.000" could be either, so it stays as it is.
_GROUPED = re.compile(r"-?\d{1,3}([, '\xa0\u202f]\d{3})+")
_WITH_DECIMALS = re.compile(r"(?!-?\d{1,3}\.000$)(-?\d+)[.,]0+")


class NoHistoryError(InvalidInputError):
    """Nothing here looks like a conversation. In a folder, such a file is passed over."""


@dataclass(slots=True)
class Line:
    """Nothing here is settled yet: `role` may be a name, and `at` any spelling of a time."""

    place: str
    content: Any
    role: str | None = None
    author: str | None = None
    handle: str | None = None  # another name that --assistant may use
    author_id: str | None = None
    is_bot: bool | None = None  # as our own bot marked it
    some_bot: bool = False  # as a platform marked it, which says nothing of whose it is
    paired: bool = False
    wire: dict[str, Any] | None = None  # the message in a provider's form, in place of `content`
    at: object = None
    edited_at: object = None
    channel: str | None = None
    fallback: str | None = None  # the channel, if it has no other and no person's
    in_session: bool = False  # `channel` is a session's id
    guild_id: str | None = None
    dm: bool | None = None
    message_id: str | None = None
    reply_to: str | None = None
    metadata: dict[str, Any] | None = None
    heading: ChatDetails | None = None
    turn: ModelCall | None = None

    def beside(self, content: object) -> "Line":
        """Another message out of the same record."""
        other = Line(*_ALL_FIELDS(self))  # several times as fast as `dataclasses.replace`
        other.content = content
        other.wire = other.message_id = other.turn = None
        return other

    def with_names_as_text(self) -> "Line":
        """A named format copies these fields from the file, where they may hold anything."""
        for name in _NAMES:
            if not isinstance(value := getattr(self, name), str | None):
                setattr(self, name, as_id(value, name))
        return self


_NAMES = ("role", "author", "handle", "author_id", "channel", "guild_id", "message_id", "reply_to")
_ALL_FIELDS = attrgetter(*(field.name for field in dataclasses.fields(Line)))


def at_place(place: str, error: InvalidInputError) -> InvalidInputError:
    return type(error)(f"{place}: {error}" if place else str(error))


def unwrap(value: Any) -> Any:
    """A live object as the dict or list that it stands for, one level deep."""
    if type(value) in (dict, list, str):
        return value
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, SEQUENCES):
        return list(value)
    if isinstance(value, (*SCALARS, type)):
        return value
    if dataclasses.is_dataclass(value):
        if dump := pydantic_ai.FRAMEWORK.unwrap(value):
            return dump
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        # The dump leaves out defaults, and a class may give its role as one.
        kinds = {name: getattr(value, name) for name in ("role", "type") if hasattr(value, name)}
        dumped = value.model_dump(by_alias=True, exclude_unset=True, warnings=False)
        return kinds | dumped if isinstance(dumped, dict) else dumped
    known = ("role", "content", "parts", "text", "history", "messages")
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    found = {name: getattr(value, name) for name in known if hasattr(value, name)}
    # Any other object, such as a client kept beside the history, is not searched.
    return public | found if found else value


def is_blank(content: object) -> bool:
    if isinstance(content, str):
        return not content or content.isspace()
    return content is None or content == [] or content != content  # NaN: pandas' empty cell


def as_id(value: object, what: str) -> str | None:
    if type(value) is int and value.bit_length() <= 64:
        return str(value)
    if isinstance(value, float):
        if math.isnan(value):
            return None
        value = f"{value:e}" if abs(value) > 2**53 else repr(value)
    if not isinstance(value, str):
        return inputs.optional_id(value, what)
    text = value.strip()
    if not text.isalnum():
        if _ROUNDED.fullmatch(text):
            raise InvalidInputError(
                f"{what} {text} has lost digits, as long numbers do in a spreadsheet. "
                "Import the original file, or save the column as text."
            )
        if _GROUPED.fullmatch(text):
            return re.sub(r"[^\d-]", "", text)
        if match := _WITH_DECIMALS.fullmatch(text):
            return match[1]
    return text or None


def as_flag(value: object) -> bool | None:
    return _FLAGS.get(str(value).strip().casefold()) if isinstance(value, SCALARS) else None


def as_metadata(value: object, depth: int = 0) -> Any:
    """Extra fields never stop an import: what JSON cannot express is kept as text."""
    value = unwrap(value)
    if isinstance(value, str | date | None):
        return value
    if isinstance(value, int):
        return inputs.plain(value, "A field")
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, bytes):
        return f"[{len(value):,} bytes]"
    if depth >= inputs.MAX_DEPTH:
        raise InvalidInputError(f"A field is nested deeper than {inputs.MAX_DEPTH} levels.")
    if isinstance(value, dict):
        return {str(key): as_metadata(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | set | frozenset):
        return [as_metadata(item, depth + 1) for item in value]
    return str(value)
