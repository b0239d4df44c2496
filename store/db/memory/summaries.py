"""Stored summaries. Earlier ones are kept, to fall back on when a later one is withdrawn."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, select

from store.db.engine.statements import Statement
from store.db.rows import MESSAGES, messages, summaries, to_message, turns
from store.values import Message

_CURRENT = Statement(
    select(summaries)
    .where(summaries.c.channel_id == bindparam("channel_id"))
    .order_by(summaries.c.last_seq.desc())
    .limit(1)
)
_WITHDRAW = Statement(
    summaries.delete().where(
        summaries.c.channel_id == bindparam("channel"), summaries.c.last_seq >= bindparam("seq")
    )
)


def current(conn: Connection, channel_id: int) -> Any:
    """The summary that reaches furthest, or None."""
    return _CURRENT.first(conn, {"channel_id": channel_id})


def add(
    conn: Connection, channel_id: int, first_seq: int, last_seq: int, text: str, tokens: int
) -> None:
    covered = {"channel_id": channel_id, "first_seq": first_seq, "last_seq": last_seq}
    said = {"text": text, "tokens": tokens, "stored_at": datetime.now(UTC)}
    conn.execute(summaries.insert(), covered | said)


def sizes_between(conn: Connection, channel_id: int, first: int, last: int, limit: int) -> Any:
    """The seq and tokens of the first visible messages between these seqs."""
    query = select(messages.c.seq, messages.c.tokens).where(*_visible(channel_id, first, last))
    return conn.execute(query.order_by(messages.c.seq).limit(limit)).all()


def messages_between(
    conn: Connection, channel_id: int, key: str, first: int, last: int
) -> list[Message]:
    query = MESSAGES.where(*_visible(channel_id, first, last)).order_by(messages.c.seq)
    return [to_message(key, row) for row in conn.execute(query)]


def _visible(channel_id: int, first: int, last: int) -> list[ColumnElement[bool]]:
    return [
        messages.c.channel_id == channel_id,
        messages.c.seq.between(first, last),
        messages.c.role != "system",
        messages.c.rewound.is_(None),
    ]


def latest_start(conn: Connection, channel_id: int) -> int | None:
    """Where the window of the latest reply started, if that is known."""
    query = select(turns.c.start_seq).filter_by(channel_id=channel_id).where(turns.c.seq > 0)
    start: int | None = conn.scalar(query.order_by(turns.c.seq.desc()).limit(1))
    return start


def withdraw(conn: Connection, channel_id: int, from_seq: int) -> None:
    """Drop the summaries that reach this message. Each was written from the one before it."""
    withdraw_many(conn, {channel_id: from_seq})


def withdraw_many(conn: Connection, from_seqs: dict[int, int]) -> None:
    _WITHDRAW.run_many(conn, [{"channel": id, "seq": seq} for id, seq in from_seqs.items()])
