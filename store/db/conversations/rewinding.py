"""Taking a conversation back to an earlier point. The log keeps what is hidden."""

from sqlalchemy import Connection, select

from store.db.directory import ChannelState
from store.db.memory import summaries
from store.db.messages import lookup
from store.db.rows import channels, messages

_IS_REWOUND = messages.c.rewound.is_not(None)  # as the partial index has it


def rewind(conn: Connection, bot: str, key: str, target: lookup.Target) -> int:
    channel, row = lookup.locate(conn, bot, key, target, lock=True)
    if channel is None or row is None:
        return 0
    hide = messages.update().values(rewound=True).filter_by(channel_id=channel.id, rewound=None)
    count = conn.execute(hide.where(messages.c.seq >= max(row.seq, channel.reset_seq + 1))).rowcount
    conn.execute(channels.update().filter_by(id=channel.id).values(rewound_seq=channel.last_seq))
    summaries.withdraw(conn, channel.id, row.seq)
    return count


def rewound_seqs(conn: Connection, channel: ChannelState) -> set[int]:
    """The messages since any reset that `rewind` has hidden."""
    query = select(messages.c.seq).filter_by(channel_id=channel.id)
    return set(conn.scalars(query.where(_IS_REWOUND, messages.c.seq > channel.reset_seq)))
