"""Starting a conversation as a copy of another.

The copies keep their seqs and their running totals, and the summaries come along. So the fork has
the same window as its source had, and its first request finds the provider's cache warm.
"""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, exists, func, select

from store.db import directory
from store.db.conversations import listing
from store.db.directory import ChannelState
from store.db.engine.statements import insert_many, upsert
from store.db.messages import calls, lookup, media, writer
from store.db.rows import channels, message_ids, messages, summaries
from store.errors import InvalidInputError
from store.values import Channel

_PAGE = 100
_INHERITED = ("is_dm", "guild_id", "title", "owner_id", "metadata", "past_author_id", "ratios")


def fork(conn: Connection, bot: str, key: str, new: str, through: lookup.Target | None) -> Channel:
    source, target = _lock_both(conn, bot, key, new)
    last = _last_seq(conn, source, through)
    after, total_tokens = source.reset_seq, 0
    while page := _page(conn, source.id, after, last):
        writer.write(conn, [_copy(conn, row, target.id) for row in page], ids_are_claimed=True)
        after, total_tokens = page[-1].seq, page[-1].running_tokens
    _copy_ids(conn, source.id, target.id, last)
    reached = select(summaries).filter_by(channel_id=source.id).where(summaries.c.last_seq <= last)
    kept = [row._asdict() | {"channel_id": target.id} for row in conn.execute(reached)]
    insert_many(conn, summaries, kept)
    _inherit(conn, source, target.id, last_seq=after, total_tokens=total_tokens)
    return listing.one(conn, target.id)


def _lock_both(conn: Connection, bot: str, key: str, new: str) -> tuple[ChannelState, ChannelState]:
    directory.create_channels(conn, bot, [new])
    locked = directory.find_channels(conn, bot, [key, new], lock=True)
    if key not in locked:
        raise InvalidInputError(f"There is no channel {key} to fork.")
    target = locked.get(new) or directory.lock_channel(conn, bot, new)
    if target.last_seq:
        raise InvalidInputError(
            f"Channel {new} has had messages already. Fork to a new key, or delete_channel first."
        )
    return locked[key], target


def _last_seq(conn: Connection, source: ChannelState, through: lookup.Target | None) -> int:
    if through is None:
        return source.last_seq
    row = lookup.find(conn, source.id, through)
    if row is None or row.rewound or row.seq <= source.reset_seq:
        raise InvalidInputError(
            f"That is no visible message of {source.key}. It may be deleted, rewound or reset."
        )
    return int(row.seq)


def _page(conn: Connection, channel_id: int, after: int, last: int) -> list[Row[Any]]:
    visible = select(messages).filter_by(channel_id=channel_id, rewound=None)
    query = visible.where(messages.c.seq.between(after + 1, last)).order_by(messages.c.seq)
    return media.first_few(conn.execute(query.limit(_PAGE)).all())


def _copy(conn: Connection, row: Row[Any], target_id: int) -> writer.New:
    blocks = media.original(conn, row.channel_id, row.blocks)
    return writer.New(row._asdict() | {"channel_id": target_id, "blocks": blocks}, *calls.uses(row))


def _copy_ids(conn: Connection, source_id: int, target_id: int, last: int) -> None:
    """A message may have several platform ids, and replies name it by any of them."""
    is_copied = exists().where(
        messages.c.channel_id == source_id,
        messages.c.seq == message_ids.c.seq,
        messages.c.rewound.is_(None),
    )
    ids = select(message_ids).filter_by(channel_id=source_id)
    found = conn.execute(ids.where(message_ids.c.seq <= last, is_copied))
    if rows := [row._asdict() | {"channel_id": target_id} for row in found]:
        claim, key = upsert(conn, message_ids), [*message_ids.primary_key]
        again = {"seq": claim.excluded.seq}
        conn.execute(claim.on_conflict_do_update(index_elements=key, set_=again), rows)


def _inherit(conn: Connection, source: ChannelState, target_id: int, **tip: int) -> None:
    """What `set_channel` has said of the new channel stands. The rest is as in the source."""
    row = conn.execute(select(channels).filter_by(id=source.id)).one()._mapping
    inherited = {
        name: func.coalesce(channels.c[name], row[name])
        for name in _INHERITED
        if row[name] is not None
    }
    own = {"listed": True, "active_at": datetime.now(UTC), "reset_seq": source.reset_seq}
    own["origin_key"] = row["origin_key"] or source.key
    conn.execute(channels.update().filter_by(id=target_id).values(**inherited, **own, **tip))
