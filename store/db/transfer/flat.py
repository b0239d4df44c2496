"""A bot's history for other tools: the log as one table, or conversation by conversation."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, case, false, func, select

from store.db.rows import channels, messages, turns
from store.db.transfer.dumps import (
    ExportFilter,
    channel_conditions,
    message_conditions,
    same_message,
    stream,
)

_PERSON = func.coalesce(
    messages.c.author_id,
    messages.c.author,
    channels.c.owner_id,
    case((channels.c.is_dm, channels.c.key)),
    type_=Text,
)
# A message's columns, with those of its channel and of the model call that made it.
COLUMNS: dict[str, ColumnElement[Any]] = {
    **turns.c,
    **messages.c,
    **{name: channels.c[name] for name in ("bot", "guild_id", "is_dm", "title", "owner_id")},
    "channel": channels.c.key,
    "person": case((messages.c.role == "user", _PERSON)),
    "pinned": messages.c.pinned.is_not(None),
    "estimated": func.coalesce(turns.c.estimated, false()),
    "hidden": messages.c.rewound.is_not(None) | (messages.c.seq <= channels.c.reset_seq),
}
IS_DM = func.coalesce(channels.c.is_dm, false())  # as the views have it


def log(
    conn: Connection, bot: str, wanted: ExportFilter, columns: Sequence[ColumnElement[Any]]
) -> Iterator[Sequence[Any]]:
    query = (
        select(*columns)
        .select_from(messages.join(channels).outerjoin(turns, same_message(turns)))
        .where(channels.c.bot == bot, *channel_conditions(wanted), *message_conditions(wanted))
        .order_by(messages.c.channel_id, messages.c.seq)
    )
    return stream(conn, query)


def conversations(conn: Connection, bot: str, wanted: ExportFilter) -> Sequence[str]:
    """The keys of the channels that hold a wanted message."""
    held = select(messages.c.seq).where(messages.c.channel_id == channels.c.id)
    query = select(channels.c.key).where(channels.c.bot == bot, *channel_conditions(wanted))
    query = query.where(held.where(*message_conditions(wanted)).exists())
    return conn.scalars(query.order_by(channels.c.id)).all()
