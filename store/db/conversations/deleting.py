"""Deleting one conversation at once, while its spending goes on counting for its people."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from store.db import directory
from store.db.erasure import scrubbing
from store.db.memory import facts
from store.db.rows import messages, turns
from store.db.search import index
from store.db.writing import late

_OPEN_QUESTIONS = 5


def delete(conn: Connection, bot: str, key: str) -> int:
    channel = directory.find_channel(conn, bot, key, lock=True)
    if channel is None:
        return 0
    count = select(func.count()).where(messages.c.channel_id == channel.id)
    gone = conn.execute(count).scalar_one()
    late.note_askers(conn, bot, _last_questions(conn, channel.id))
    late.expect(conn, bot, [channel])
    index.drop_channels(conn, [channel.id])
    facts.remove_with_channel(conn, channel.id)
    detached = {"seq": None, "message_id": None, "guild_id": channel.guild_id}
    conn.execute(turns.update().filter_by(channel_id=channel.id).values(detached))
    directory.remove_channels(conn, [channel.id])
    scrubbing.mark_needed(conn)
    return gone


def _last_questions(conn: Connection, channel_id: int) -> Sequence[Row[Any]]:
    """Those that may have a reply on its way. A tool run's question may be older than those."""
    here = select(*messages.c["channel_id", "seq", "role", "author_id"]).filter_by(
        channel_id=channel_id
    )
    latest = here.filter_by(role="user").order_by(messages.c.seq.desc()).limit(_OPEN_QUESTIONS)
    answered = select(func.max(messages.c.question_seq)).filter_by(channel_id=channel_id)
    worked_on = here.filter_by(
        seq=conn.scalar(answered.where(messages.c.question_seq.is_not(None)))
    )
    return [*conn.execute(latest), *conn.execute(worked_on)]
