"""Checks on what callers pass in, so that both databases accept the same things."""

import base64
import json
import math
import re
from collections import deque
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import Any, cast, get_args
from uuid import UUID
from zoneinfo import ZoneInfo

from store.errors import InvalidInputError
from store.values import Role

MAX_MESSAGE_BYTES = 20_000_000
MAX_ID_LENGTH = 256
MAX_DEPTH = 100
MAX_CHANNELS = 10_000
MAX_COUNT = 2**31 - 1

_INT_ID_LIMIT = 10 ** (MAX_ID_LENGTH - 1)
_MAX_INT_BITS = 14_280  # 4,300 digits
_SURELY_SMALL = MAX_MESSAGE_BYTES // 4  # in characters
# A response may hold its content twice, and only one copy is stored.
_SURELY_TOO_LARGE = MAX_MESSAGE_BYTES * 5 // 2
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_ROLES = get_args(Role)
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?")
# asyncpg takes the very first and last moments for infinity, which has no time zone.
_FIRST_MOMENT = datetime.min.replace(tzinfo=UTC) + datetime.resolution
_LAST_MOMENT = datetime.max.replace(tzinfo=UTC) - datetime.resolution


def clean(text: str) -> str:
    """Put U+FFFD in place of NUL and of lone surrogates, which a database would refuse."""
    if not text.isascii():
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return str.replace(text, "\0", "\ufffd")  # a plain str, whatever subclass came


def identifier(value: object, what: str) -> str:
    """An id as text, so that 123 and "123" are the same."""
    if isinstance(value, int) and not isinstance(value, bool):
        if abs(value) < _INT_ID_LIMIT:
            return str(int(value))
    elif not isinstance(value, str):
        if isinstance(value, UUID):
            return str(value)
        kind = type(value).__name__
        raise InvalidInputError(f"{what} must be an int, a str or a UUID, not {kind}.")
    elif not value:
        raise InvalidInputError(f"{what} is empty.")
    elif len(value) <= MAX_ID_LENGTH:
        return clean(value)
    raise InvalidInputError(f"{what} is longer than the limit of {MAX_ID_LENGTH} characters.")


def key(channel: object) -> str:
    return identifier(channel, "channel")


def keys(channels: object) -> list[str]:
    """One channel or a list of them, each once."""
    if isinstance(channels, str | bytes) or not isinstance(channels, Iterable):
        return [key(channels)]
    given = list(islice(channels, MAX_CHANNELS + 1))
    if len(given) > MAX_CHANNELS:
        raise InvalidInputError(f"The list is longer than the limit of {MAX_CHANNELS:,} channels.")
    return list(dict.fromkeys(map(key, given)))


def optional_key(channel: object) -> str | None:
    return None if channel is None else key(channel)


def optional_id(value: object, what: str) -> str | None:
    """As `identifier`, for an id or a name that may be absent."""
    return None if value is None or value == "" else identifier(value, what)


def id_filter(value: object, what: str) -> str | None:
    """An id to narrow a query by. An empty one is an error, or it would match everybody's rows."""
    return None if value is None else identifier(value, what)


def role(value: object) -> Role:
    if value not in _ROLES:
        raise InvalidInputError(f"role must be one of: {', '.join(_ROLES)}.")
    return cast(Role, value)


def flag(value: object, what: str) -> bool | None:
    if value not in (None, True, False):
        raise InvalidInputError(f"{what} must be True, False or None.")
    return None if value is None else bool(value)


def count(value: object, what: str, minimum: int = 0) -> int:
    """A limit or a budget. One beyond what a database can bind means "all"."""
    if not isinstance(value, int) or isinstance(value, bool) or value < minimum:
        raise InvalidInputError(f"{what} must be a whole number, {minimum} or more.")
    return min(value, MAX_COUNT)


def optional_count(value: object, what: str, minimum: int = 0) -> int | None:
    return None if value is None else count(value, what, minimum)


def non_negative(value: object, what: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= MAX_COUNT:
        raise InvalidInputError(f"{what} must be a number from 0 to {MAX_COUNT}.")
    return float(value)


def moment(value: object, what: str) -> datetime | None:
    """A time in UTC. A naive one is local time, as everywhere in Python."""
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise InvalidInputError(f"{what} must be a datetime, not {type(value).__name__}.")
    return in_utc(value, what)


def in_utc(value: datetime, what: str) -> datetime:
    try:
        utc = value.astimezone(UTC)
    except (OverflowError, ValueError, OSError):
        raise InvalidInputError(f"{what} is outside the years 1 to 9999 in UTC.") from None
    return utc if 1 < utc.year < 9999 else min(max(utc, _FIRST_MOMENT), _LAST_MOMENT)


def zone(given: str | tzinfo | None) -> tzinfo:
    """A time zone from its name, or from an offset such as +01:00. None means UTC."""
    if isinstance(given, tzinfo):
        return given
    if given is None or str(given).upper() in ("UTC", "Z"):
        return UTC
    try:
        if match := _OFFSET.fullmatch(given):
            offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
            return timezone(-offset if match[1] == "-" else offset)
        return ZoneInfo(given)
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidInputError(
            f"{given!r} is no known time zone. Give a name like Europe/Berlin, or +01:00."
        ) from None


def within_size(text: str, what: str) -> str:
    might_exceed = len(text) * 4 > MAX_MESSAGE_BYTES
    if might_exceed and (
        len(text) > MAX_MESSAGE_BYTES
        or len(text.encode(errors="surrogatepass")) > MAX_MESSAGE_BYTES
    ):
        raise _too_large(what)
    return text


def _too_large(what: str) -> InvalidInputError:
    return InvalidInputError(
        f"{what} is larger than the limit of {MAX_MESSAGE_BYTES // 10**6} MB. "
        "Keep it elsewhere, and store a link to it."
    )


def plain(
    value: object, what: str, depth: int = 0, *, own: bool = False, binary: Container[str] = ()
) -> Any:
    """A clean copy of one message's `value`, made of JSON's types.

    A pydantic model becomes what an SDK would send for it, or keeps its defaults if it is the
    caller's `own` data. Bytes become base64 under the keys in `binary`, and are refused elsewhere.
    """
    return _Copier(what, own, binary).copy(value, depth)


@dataclass(slots=True)
class _Copier:
    """It counts as it goes, so that a huge value is refused before it has filled the memory."""

    what: str
    own: bool
    binary: Container[str]
    characters: int = 0

    def copy(self, value: object, depth: int) -> Any:
        what = self.what
        if isinstance(value, str):
            self.characters += len(value)
            if self.characters > _SURELY_TOO_LARGE:
                raise _too_large(what)
            return clean(value if len(value) < _SURELY_SMALL else within_size(value, what))
        if value is None or isinstance(value, (int, float)):
            return value and _number(value, what)
        if depth >= MAX_DEPTH:
            raise InvalidInputError(
                f"{what} is nested deeper than the limit of {MAX_DEPTH} levels."
            )
        if isinstance(value, (list, tuple, deque)):
            return [self.copy(item, depth + 1) for item in value]
        if isinstance(value, (dict, Mapping)):
            return {
                clean(key) if type(key) is str else _key(key, what): self.copy(
                    _base64(item) if key in self.binary else item, depth + 1
                )
                for key, item in value.items()
            }
        return self.copy(_simpler(value, what, self.own), depth)


def _number(value: float, what: str) -> float:
    if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
        raise InvalidInputError(f"{what} holds a number too long for Python to write as JSON.")
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInputError(f"{what} holds NaN or infinity, which JSON cannot express.")
    return value


def _base64(value: object, *, inner: bool = False) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, list | tuple) and not inner:
        return [_base64(item, inner=True) for item in value]
    return value


def _key(key: object, what: str) -> str:
    if not isinstance(key, str | int):
        raise InvalidInputError(f"{what} has a key of type {type(key).__name__}; use text.")
    return clean(str(key))


def _simpler(value: Any, what: str, own: bool) -> object:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal | PurePath):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "model_dump"):
        # For an SDK's model a plain dump invents null fields, and `exclude_none` drops real ones.
        try:
            dump = value.model_dump(
                mode="json", by_alias=True, exclude_unset=not own, warnings=False
            )
        except ValueError:
            pass  # its message may quote the text
        else:
            # These say what a model is, even where they are left at its class's default.
            unset = (tag for tag in ("type", "role") if isinstance(dump, dict) and tag not in dump)
            tags = {
                tag: found for tag in unset if (found := getattr(value, "__dict__", {}).get(tag))
            }
            return tags | dump if tags else dump
    elif is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    raise InvalidInputError(f"{what} holds a {type(value).__name__}, which JSON cannot express.")


def metadata(value: object) -> str:
    """The caller's own data about a message or a channel, as JSON."""
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"metadata must be a dict, not {type(value).__name__}.")
    return encode(plain(value, "metadata", own=True), "metadata")


def encode(value: Any, what: str) -> str:
    """JSON for the result of `plain`, with keys in their order."""
    return within_size(_ENCODER.encode(value), what)
