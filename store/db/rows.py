"""The tables, and how a message's row becomes a `Message`."""

import json
from collections.abc import Sequence
from typing import Any, cast

from sqlalchemy import Table, select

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
ratios = cast(Table, models.RatioRow.__table__)
summaries = cast(Table, models.SummaryRow.__table__)
import_runs = cast(Table, models.ImportRow.__table__)
preferences = cast(Table, models.PreferenceRow.__table__)
rewrites = cast(Table, models.RewriteRow.__table__)

_FIELDS = Message.__match_args__[1:]  # all but the channel
_RENAMED = {"content": messages.c.blocks, "at": messages.c.sent_at, "usage": turns.c.id}
USAGE_COLUMNS = Usage.__match_args__
_USAGE = slice(len(_FIELDS), len(_FIELDS) + len(USAGE_COLUMNS))

# What `to_message` reads. Columns may be added after these.
MESSAGES = select(
    *(_RENAMED[name] if name in _RENAMED else messages.c[name] for name in _FIELDS),
    *(turns.c[name] for name in USAGE_COLUMNS),
).outerjoin_from(
    messages, turns, (turns.c.channel_id == messages.c.channel_id) & (turns.c.seq == messages.c.seq)
)


def to_message(channel: str, row: Sequence[Any]) -> Message:
    # A turn spends much of its time here, and a frozen class's __init__ is five times as slow as
    # handing it its attributes.
    message = object.__new__(Message)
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
    }
    object.__setattr__(message, "__dict__", fields)
    return message
