"""Taking messages out of their channels, with all that was made from them.

Their platform ids stay remembered, and their turns stay counted. The number of statements does not
grow with the number of channels.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import (
    Connection,
    Integer,
    Row,
    Text,
    bindparam,
    exists,
    func,
    literal_column,
    select,
)

from store.db.directory import ChannelState
from store.db.engine.statements import Statement
from store.db.erasure import scrubbing
from store.db.memory import facts, summaries
from store.db.messages import calls, media
from store.db.rows import channels, messages, tool_calls, turns
from store.db.search import index

BATCH = 500

# What `remove` needs to know of each message.
GOING = select(
    *messages.c["channel_id", "seq", "role", "author_id", "message_id", "blocks", "format"]
)
_DETACH_TURN = Statement(
    turns.update()
    .where(turns.c.channel_id == bindparam("channel"), turns.c.seq == bindparam("at"))
    .values(seq=None, message_id=bindparam("id_it_had", type_=Text))
)
_DELETE = Statement(
    messages.delete().where(
        messages.c.channel_id == bindparam("channel"), messages.c.seq == bindparam("at")
    )
)
_NOTE_ASKER = Statement(
    messages.update()
    .where(
        messages.c.channel_id == bindparam("channel"), messages.c.question_seq == bindparam("at")
    )
    .values(asker_id=bindparam("person"))
)
_NOTE_PAST_AUTHOR = Statement(
    channels.update()
    .where(channels.c.id == bindparam("channel"))
    .values(past_author_id=bindparam("person"))
)
_IN_CHANNEL = messages.c.channel_id == bindparam("channel")
_LAST_TIME = (
    select(func.coalesce(messages.c.sent_at, messages.c.stored_at))
    .where(_IN_CHANNEL)
    .order_by(messages.c.seq.desc())
    .limit(literal_column("1", Integer))
    .scalar_subquery()
)
# A channel that has lost its end was last active at the message that now ends it.
_TURN_BACK_ACTIVITY = Statement(
    channels.update()
    .where(channels.c.id == bindparam("channel"), channels.c.active_at > _LAST_TIME)
    .where(~exists().where(_IN_CHANNEL, messages.c.seq > bindparam("at")))
    .values(active_at=_LAST_TIME)
)


def remove_seqs(conn: Connection, channel: ChannelState, seqs: Iterable[int]) -> None:
    """Remove messages from one locked channel."""
    rest = iter(sorted(set(seqs)))
    while batch := list(islice(rest, BATCH)):
        chosen = GOING.where(messages.c.channel_id == channel.id, messages.c.seq.in_(batch))
        remove(conn, [channel], conn.execute(chosen).all())


def remove(conn: Connection, locked: Iterable[ChannelState], going: Sequence[Row[Any]]) -> None:
    """Remove these rows of `GOING` from their channels."""
    if not going:
        return
    by_id = {channel.id: channel for channel in locked}
    by_channel = defaultdict(list)
    for row in going:
        by_channel[by_id[row.channel_id]].append(row)
    places = [{"channel": r.channel_id, "at": r.seq, "id_it_had": r.message_id} for r in going]
    index.remove(conn, [(by_id[row.channel_id], row.seq) for row in going])
    facts.remove_with_messages(conn, [(row.channel_id, row.seq) for row in going])
    _DETACH_TURN.run_many(conn, places)
    _DELETE.run_many(conn, places)
    ends = [{"channel": c.id, "at": max(r.seq for r in rows)} for c, rows in by_channel.items()]
    _TURN_BACK_ACTIVITY.run_many(conn, ends)
    media.release(conn, going)
    _note_authors(conn, by_id, going)
    summaries.withdraw_many(
        conn, {c.id: min(r.seq for r in rows) for c, rows in by_channel.items()}
    )
    _recount_calls(conn, {channel.id: rows for channel, rows in by_channel.items()})
    scrubbing.mark_needed(conn)


def _note_authors(
    conn: Connection, by_id: dict[int, ChannelState], gone: Sequence[Row[Any]]
) -> None:
    """A later `forget` must still find the answers to removed lines, and the DM that held them."""
    lines = [
        {"channel": row.channel_id, "at": row.seq, "person": row.author_id}
        for row in gone
        if row.role == "user" and row.author_id
    ]
    _NOTE_ASKER.run_many(conn, lines)
    in_dms = {line["channel"]: line for line in lines if by_id[line["channel"]].is_dm}
    _NOTE_PAST_AUTHOR.run_many(conn, list(in_dms.values()))


def _recount_calls(conn: Connection, gone: dict[int, list[Row[Any]]]) -> None:
    mentioned = {id: ids for id, rows in gone.items() if (ids := calls.mentioned(rows))}
    if mentioned:
        left = select(tool_calls.c.channel_id).where(tool_calls.c.channel_id.in_(mentioned))
        for id in conn.scalars(left.distinct()).all():
            calls.recount(conn, id, mentioned[id], max(row.seq for row in gone[id]))
