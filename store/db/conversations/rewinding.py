"""Taking a conversation back to an earlier point. The log keeps what is hidden."""

from sqlalchemy import Connection, select

from store.db.directory import ChannelState
from store.db.memory import summaries
from store.db.messages import lookup
from store.db.messages.tail import IS_REWOUND
from store.db.rows import channels, messages


def rewind(conn: Connection, bot: str, key: str, target: lookup.Target) -> int:
    channel, row = lookup.locate(conn, bot, key, target, lock=True)
    if channel is None or row is None:
        return 0
    return hide(conn, channel.id, max(row.seq, channel.reset_seq + 1), channel.last_seq)


def hide(conn: Connection, channel_id: int, first: int, last: int) -> int:
    """Hide the messages from seq `first` to `last` of a locked channel, and say how many."""
    visible = messages.update().filter_by(channel_id=channel_id, rewound=None)
    hidden = conn.execute(visible.where(messages.c.seq.between(first, last)), {"rewound": True})
    conn.execute(channels.update().filter_by(id=channel_id).values(rewound_seq=last))
    summaries.withdraw(conn, channel_id, first)
    return hidden.rowcount


def rewound_seqs(conn: Connection, channel: ChannelState) -> set[int]:
    """The messages since any reset that `rewind` has hidden."""
    query = select(messages.c.seq).filter_by(channel_id=channel.id)
    return set(conn.scalars(query.where(IS_REWOUND, messages.c.seq > channel.reset_seq)))
