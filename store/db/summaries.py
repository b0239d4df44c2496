"""Stored summaries. Earlier ones are kept, to fall back on when a later one is withdrawn."""

from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from store.db.rows import summaries

_CURRENT = (
    select(summaries)
    .where(summaries.c.channel_id == bindparam("channel_id"))
    .order_by(summaries.c.last_seq.desc())
    .limit(1)
)


def current(conn: Connection, channel_id: int) -> Row[Any] | None:
    """The summary that reaches furthest."""
    return conn.execute(_CURRENT, {"channel_id": channel_id}).first()


def withdraw(conn: Connection, channel_id: int, from_seq: int) -> None:
    """Drop the summaries that reach this message. Each was written from the one before it."""
    conn.execute(
        summaries.delete().where(
            summaries.c.channel_id == channel_id, summaries.c.last_seq >= from_seq
        )
    )
