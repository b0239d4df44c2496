"""Deleting one conversation at once, while its spending goes on counting for its people."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, func, select

from store.db import directory
from store.db.engine.statements import insert_many
from store.db.erasure import rewriting
from store.db.rows import askers, messages, turns
from store.db.search import index
from store.values import ReplyBasis

# How many of a channel's last questions may have a reply on its way, and for how long.
_OPEN_QUESTIONS = 5
_LONGEST_CALL = timedelta(hours=6)


def delete(conn: Connection, bot: str, key: str) -> int:
    channel = directory.find_channel(conn, bot, key, lock=True)
    if channel is None:
        return 0
    count = select(func.count()).where(messages.c.channel_id == channel.id)
    gone = conn.execute(count).scalar_one()
    _note_askers(conn, bot, channel.id)
    index.drop_channels(conn, [channel.id])
    conn.execute(turns.update().filter_by(channel_id=channel.id).values(seq=None, message_id=None))
    directory.remove_channels(conn, [channel.id])
    rewriting.owe(conn)
    return gone


def asker(conn: Connection, seen: ReplyBasis) -> str | None:
    """Whom a reply answers, if its channel has been deleted. None if they have been forgotten."""
    query = select(askers.c.author_id).filter_by(channel_id=seen.channel_id, seq=seen.question_seq)
    # The lock makes a `forget` wait for this reply's turn, so that it finds the name there.
    found: str | None = conn.scalar(query.with_for_update(read=True))
    return found


def _note_askers(conn: Connection, bot: str, channel_id: int) -> None:
    now = datetime.now(UTC)
    conn.execute(askers.delete().where(askers.c.deleted_at < now - _LONGEST_CALL))
    questions = (
        select(*messages.c["channel_id", "seq", "author_id"])
        .filter_by(channel_id=channel_id, role="user")
        .order_by(messages.c.seq.desc())
        .limit(_OPEN_QUESTIONS)
    )
    known = [row._asdict() for row in conn.execute(questions) if row.author_id]
    insert_many(conn, askers, [row | {"bot": bot, "deleted_at": now} for row in known])
