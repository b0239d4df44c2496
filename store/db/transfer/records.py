"""The records of an export, version 3. docs/exporting.md explains each field.

Users rely on this format, so it is spelled out here and not drawn from the models. A new field
needs a new version, because earlier releases refuse fields that they do not know.
"""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from store import inputs
from store.errors import InvalidInputError

Record = dict[str, Any]
Check = Callable[[Any], Any]

# The store wraps some content, such as a tool's result, a few levels deeper than it was given.
_WRAPPING = 10


class ExportLine(NamedTuple):
    """A record as a file has it."""

    number: int
    characters: int
    record: Record


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError
    return value


def _text(value: Any) -> str:
    return inputs.clean(_exactly(str, value))


def _key(value: Any) -> str:
    return inputs.key(_exactly(str, value))


def _flag(value: Any) -> Any:
    return _exactly(bool, value)


def _whole(value: Any) -> Any:
    if abs(_exactly(int, value)) >= 2**63:
        raise ValueError
    return value


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(value):
        raise ValueError
    return float(value)


def _time(value: Any) -> datetime:
    moment = datetime.fromisoformat(value)
    if moment.tzinfo is None:
        raise ValueError
    return inputs.in_utc(moment, "The time")


def _json(value: Any) -> Any:
    return inputs.plain(value, "It", -_WRAPPING)


def _object(value: Any) -> Any:
    return _json(_exactly(dict, value))


def _blocks(value: Any) -> Any:
    return _json([_exactly(dict, block) for block in _exactly(list, value)])


class RecordType:
    """The fields of one type of record, in the order that they are written, with their checks."""

    def __init__(self, *, required: str, **checks: Check) -> None:
        self.required = required.split()
        self.checks = checks
        self.blank = dict.fromkeys(checks)


# In the order of an export. Whatever a record refers to comes before it.
RECORD_TYPES = {
    "channel": RecordType(
        required="channel last_seq total_tokens reset_seq",
        channel=_key,
        title=_text,
        owner_id=_text,
        is_dm=_flag,
        guild_id=_text,
        metadata=_object,
        active_at=_time,
        listed=_flag,
        origin_key=_text,
        title_from=_text,
        metadata_from=_text,
        last_seq=_whole,
        total_tokens=_whole,
        reset_seq=_whole,
        rewound_seq=_whole,
        ratios=_json,
        pruning=_json,
        past_author_id=_text,
    ),
    "message": RecordType(
        required="channel seq role text stored_at tokens tokens_estimated running_tokens",
        channel=_key,
        seq=_whole,
        role=inputs.role,
        author=_text,
        author_id=_text,
        text=_text,
        format=_text,
        content=_blocks,
        metadata=_object,
        message_id=_text,
        reply_to=_text,
        sent_at=_time,
        edited_at=_time,
        stored_at=_time,
        stop_reason=_text,
        response_id=_text,
        question_seq=_whole,
        asker_id=_text,
        pinned=_flag,
        rewound=_flag,
        tokens=_whole,
        tokens_estimated=_flag,
        running_tokens=_whole,
        after_seq=_whole,
        fingerprint=_text,
    ),
    "message_id": RecordType(
        required="channel message_id", channel=_key, message_id=_text, seq=_whole
    ),
    "summary": RecordType(
        required="channel first_seq last_seq text tokens stored_at",
        channel=_key,
        first_seq=_whole,
        last_seq=_whole,
        text=_text,
        tokens=_whole,
        stored_at=_time,
    ),
    "import": RecordType(
        required="channel first_seq last_seq digest",
        channel=_key,
        first_seq=_whole,
        last_seq=_whole,
        digest=_text,
    ),
    "turn": RecordType(
        required="called_at",
        channel=_key,
        seq=_whole,
        message_id=_text,
        author_id=_text,
        guild_id=_text,
        called_at=_time,
        provider=_text,
        model=_text,
        label=_text,
        input_tokens=_whole,
        cache_read_tokens=_whole,
        cache_write_tokens=_whole,
        output_tokens=_whole,
        reasoning_tokens=_whole,
        cost_usd=_number,
        estimated=_flag,
        latency_ms=_whole,
        question_seq=_whole,
        first_seq=_whole,
        dropped=_whole,
        context_tokens=_whole,
        system_digest=_text,
        token_ratio=_number,
        summary_seq=_whole,
        start_seq=_whole,
        earlier_seqs=_text,
        stop_reason=_text,
        response_id=_text,
        raw_usage=_object,
    ),
    "ratio": RecordType(required="model size ratio", model=_text, size=_whole, ratio=_number),
    "preference": RecordType(
        required="author_id", author_id=_text, max_messages=_whole, max_tokens=_whole
    ),
    "fact": RecordType(
        required="author_id key text everywhere stored_at",
        author_id=_key,
        key=_key,
        text=_text,
        everywhere=_flag,
        stored_at=_time,
        source_channel=_key,
        source_seq=_whole,
    ),
}


def checked(line: ExportLine) -> tuple[str, Record]:
    """A record's type, and all the fields of that type as Python values. Absent ones are None."""
    given = line.record
    type = given.pop("type", None)
    if not isinstance(type, str) or type not in RECORD_TYPES:
        raise InvalidInputError(f"line {line.number}: This is no record of an export.")
    kind, name = RECORD_TYPES[type], ""
    fields = kind.blank.copy()
    try:
        for name, value in given.items():
            if value is not None:
                fields[name] = kind.checks[name](value)
        for name in kind.required:
            if fields[name] is None:
                raise ValueError
    except (KeyError, ValueError, TypeError, OverflowError, InvalidInputError):
        raise wrong_field(line.number, name) from None
    return type, fields


def wrong_field(number: int, name: str) -> InvalidInputError:
    return InvalidInputError(
        f"line {number}: The field {name[:40]!r} is missing, unknown or not as an export writes "
        "it. Export the store again."
    )
