"""The tables, and how a message's row becomes a `Message`."""

import json
from collections.abc import Sequence
from typing import Any, cast

from sqlalchemy import Boolean, ColumnElement, FromClause, Select, Table, false, func, select

from store import models
from store.values import Message, Usage

keys = cast(Table, models.KeyRow.__table__)
channels = cast(Table, models.ChannelRow.__table__)
messages = cast(Table, models.MessageRow.__table__)
message_ids = cast(Table, models.MessageIdRow.__table__)
media = cast(Table, models.MediaRow.__table__)
message_media = cast(Table, models.MessageMediaRow.__table__)
tool_calls = cast(Table, models.ToolCallRow.__table__)
turns = cast(Table, models.TurnRow.__table__)
askers = cast(Table, models.AskerRow.__table__)
erasures = cast(Table, models.ErasureRow.__table__)
ratios = cast(Table, models.RatioRow.__table__)
summaries = cast(Table, models.SummaryRow.__table__)
import_runs = cast(Table, models.ImportRow.__table__)
preferences = cast(Table, models.PreferenceRow.__table__)
facts = cast(Table, models.FactRow.__table__)
embedders = cast(Table, models.EmbedderRow.__table__)
vectors = cast(Table, models.VectorRow.__table__)
rewrites = cast(Table, models.RewriteRow.__table__)

# A field of `Message` or `Usage` is read from the column of its name, unless it is listed here.
_RENAMED = {"content": messages.c.blocks, "at": messages.c.sent_at, "usage": turns.c.id}
_FIELDS = [name for name in Message.__match_args__ if name in _RENAMED or name in messages.c]
USAGE_COLUMNS = Usage.__match_args__
_USAGE = slice(len(_FIELDS), len(_FIELDS) + len(USAGE_COLUMNS))


def _field(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """A flag that is NULL in the table is False in Python."""
    if isinstance(column.type, Boolean) and column.nullable:
        return func.coalesce(column, false()).label(column.name)
    return column


def with_turn(turn: FromClause, is_its_turn: ColumnElement[bool]) -> Select[Any]:
    """What `to_message` reads. Columns may be added after these."""
    renamed = _RENAMED | {"usage": turn.c.id}
    return select(
        *(renamed[name] if name in renamed else _field(messages.c[name]) for name in _FIELDS),
        *(_field(turn.c[name]) for name in USAGE_COLUMNS),
    ).outerjoin_from(messages, turn, is_its_turn)


MESSAGES = with_turn(
    turns, (turns.c.channel_id == messages.c.channel_id) & (turns.c.seq == messages.c.seq)
)


def to_message(channel: str, row: Sequence[Any]) -> Message:
    fields = {
        "channel": channel,
        "seq": row[0],
        "role": row[1],
        "text": row[2],
        "content": row[2] if row[3] is None else json.loads(row[3]),
        "author": row[4],
        "author_id": row[5],
        "message_id": row[6],
        "reply_to": row[7],
        "at": row[8],
        "edited_at": row[9],
        "tokens": row[10],
        "tokens_estimated": row[11],
        "usage": None if row[12] is None else Usage(*row[_USAGE]),
        "metadata": None if row[13] is None else json.loads(row[13]),
        "stop_reason": row[14],
        "response_id": row[15],
        "format": row[16],
        "question_seq": row[17],
        "pinned": row[18],
    }
    # A turn spends much of its time here, and a frozen class's __init__ is five times as slow as
    # handing it its attributes. Spelling them out is twice as quick as zipping them.
    message = object.__new__(Message)
    object.__setattr__(message, "__dict__", fields)
    return message
