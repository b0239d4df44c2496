"""What the drop-in classes need besides a channel's tail."""

from sqlalchemy import Connection, exists, select

from store.db.directory import find_channel, id_of
from store.db.memory import summaries
from store.db.messages.tail import KINDS
from store.db.rows import channels, messages


def keys(conn: Connection, bot: str, only: str | None, *, of_pairs: bool) -> list[str]:
    """The channels that have visible messages, in the order that they began. Pairs are in DMs."""
    has_tail = exists().where(
        messages.c.channel_id == channels.c.id,
        messages.c.seq > channels.c.reset_seq,
        messages.c.rewound.is_(None),
        KINDS["said" if of_pairs else "all"],
    )
    query = select(channels.c.key).where(channels.c.bot == bot, has_tail)
    if of_pairs:
        query = query.where(channels.c.is_dm)
    if only is not None:
        query = query.where(channels.c.key == only)
    return list(conn.scalars(query.order_by(channels.c.id)))


def authors(conn: Connection, bot: str, key: str) -> set[str]:
    """Every name that the channel's messages were stored under."""
    query = select(messages.c.author).filter_by(channel_id=id_of(conn, bot, key)).distinct()
    return set(filter(None, conn.scalars(query)))


def hide_through(conn: Connection, bot: str, key: str, seq: int) -> None:
    """A reset that stops short of the newest message."""
    channel = find_channel(conn, bot, key, lock=True)
    if channel and seq > channel.reset_seq:
        conn.execute(channels.update().where(channels.c.id == channel.id).values(reset_seq=seq))
        summaries.withdraw(conn, channel.id, 0)
