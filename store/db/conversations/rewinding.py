"""Taking a conversation back to an earlier point. The log keeps what is hidden."""

from sqlalchemy import Connection, select

from store.db.directory import ChannelState
from store.db.memory import summaries
from store.db.messages import lookup
from store.db.rows import channels, messages, tool_calls
from store.values import MessageDraft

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


def follows_rewound(conn: Connection, channel: ChannelState, draft: MessageDraft) -> bool:
    """Whether a reply's context, or a tool result's call, was rewound while it was on its way.

    A rewind hides everything from some point on, so the newest message of a context decides.
    """
    seq = None
    if draft.basis and draft.basis.channel_id == channel.id:
        if draft.basis.last_seq <= (channel.rewound_seq or 0):
            seq = draft.basis.newest_seq
    elif draft.body.role == "tool" and draft.body.results:
        call = {"channel_id": channel.id, "call_id": draft.body.results[0].id}
        nearest = select(tool_calls.c.seq).filter_by(**call).order_by(tool_calls.c.seq.desc())
        seq = conn.scalar(nearest.limit(1))
    return seq is not None and bool(
        conn.scalar(select(messages.c.rewound).filter_by(channel_id=channel.id, seq=seq))
    )
