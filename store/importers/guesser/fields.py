"""What the values in a record's fields say of its message: speaker, time, ids and extras."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from store.errors import InvalidInputError
from store.importers import names
from store.importers.guesser.layouts import RecordLayout
from store.importers.lines import SCALARS, Line, as_flag, as_id, as_metadata, unwrap
from store.importers.names import role_word

_SNOWFLAKE_DIGITS = 17
_ID_PARTS = ("id", "$oid", "$numberLong")  # the last two are mongoexport's
_IDS = {name: name for name in ("channel", "author_id", "message_id", "reply_to")} | {
    "guild": "guild_id"
}


def line_of(record: dict[Any, Any], layout: RecordLayout, place: str) -> Line:
    line = _line(record, layout, place)
    if layout.clock_field and isinstance(line.at, str):
        line.at = f"{line.at} {record[layout.clock_field] or ''}"
    if layout.extra:
        _keep_extras(line, record, layout)
    if layout.other_channels:
        _refine_channel(line, record, layout)
    line.in_session = layout.guessed.get("channel") in ("session", "sessionid")
    return line


def _line(record: dict[Any, Any], layout: RecordLayout, place: str) -> Line:
    line = Line(place, None)
    for meaning, name in layout.fields.items():
        value = record[name]
        if value is None:
            continue
        if meaning == "text":
            line.content = value
        elif meaning == "time":
            line.at = value
        elif meaning == "role":
            line.role = (value if type(value) is str else str(unwrap(value))).strip() or None
        elif meaning == "author":
            _set_author(line, value)
        elif meaning in _IDS:
            setattr(line, _IDS[meaning], _reference(value, meaning))
            if type(value) is list and len(value) > 1:
                line.metadata = {str(name): as_metadata(value)}
        elif meaning == "edited":
            line.edited_at = value
        elif meaning == "dm":
            line.dm = as_flag(value)
        elif meaning in ("is_bot", "is_user"):
            flag = _speaker_flag(value)
            line.is_bot = flag if flag is None or meaning == "is_bot" else not flag
    return line


def _speaker_flag(value: object) -> bool | None:
    flag = as_flag(value)
    if flag is None and str(value).strip():
        raise InvalidInputError(
            "The field that marks the bot's messages is neither true nor false. If it holds "
            "the reply, give --field reply=NAME; to ignore it, give --field is_bot="
        )
    return flag


def _part(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _reference(value: object, what: str) -> str | None:
    """An id, or an object that has one. Of the messages that one replies to, the last counts."""
    if type(value) is int and 0 < value < 2**64:
        return str(value)
    if type(value) is str and value.isdigit() and value != "0":
        return value
    if what == "reply_to" and isinstance(value, list | tuple):
        value = value[-1] if value else None
    if not isinstance(value, SCALARS):
        value = next(filter(None, (_part(value, name) for name in _ID_PARTS)), value)
    id = as_id(value, what)
    is_placeholder = id == "0" and what in ("message_id", "guild")
    return None if id is None or is_placeholder or id.casefold() in names.ABSENT else id


def _set_author(line: Line, value: Any) -> None:
    if isinstance(value, str):
        line.author = value.strip() or None
    elif isinstance(value, bool):
        raise InvalidInputError(
            "The field for the author is true or false. Give --field is_user=NAME if true "
            "marks the user's messages, or --field is_bot=NAME if it marks the bot's."
        )
    elif isinstance(value, int | float):
        line.author_id = line.author_id or as_id(value, "The author")
    else:
        get = partial(_part, value)
        spellings = ("display_name", "nickname", "global_name", "first_name", "name", "username")
        if known := [str(name) for name in map(get, spellings) if name]:
            line.author, line.handle = known[0], known[-1]
        line.author_id = line.author_id or as_id(get("id") or get("$oid"), "The author's id")
        line.role = line.role or get("role")
        line.some_bot = any(get(name) is True for name in ("bot", "is_bot", "isBot"))


def _keep_extras(line: Line, record: dict[Any, Any], layout: RecordLayout) -> None:
    extras = {name: record[name] for name in layout.extra}
    for name in layout.kind_fields:
        if line.role is None and role_word(extras[name]):
            line.role = extras.pop(name)
    # A short `id` is often a row number, which the next dump would give to another message.
    own_id = str(extras.get("id"))
    if line.message_id is None and own_id.isdigit() and len(own_id) >= _SNOWFLAKE_DIGITS:
        line.message_id = str(extras.pop("id"))
    line.metadata = (line.metadata or {}) | {
        str(name): as_metadata(value)
        for name, value in extras.items()
        if value not in (None, "", [], {}) and name not in names.TOOL_FIELDS
    } or None


def _refine_channel(line: Line, record: dict[Any, Any], layout: RecordLayout) -> None:
    others = {
        name: _reference(record[field], "channel")
        for name, field in layout.other_channels.items()
        if type(record[field]) in (str, int)
    }
    chat = others.get("chatid")
    # A thread's number is unique only within its chat.
    if chat and layout.guessed["channel"] == "threadid" and (line.channel or "0").isdigit():
        line.channel = f"{chat}/{line.channel}" if line.channel else chat
    line.fallback = next(filter(None, others.values()), None)
