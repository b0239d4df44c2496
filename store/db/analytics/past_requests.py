"""Which messages a past request held, from the few numbers that its reply keeps."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from store.db.analytics import transcripts
from store.db.analytics.transcripts import HeldMessages, TranscriptEntry
from store.db.rows import messages


class PastRequest(NamedTuple):
    """`last_spared` is the last message up to the reply that no rewind has hidden."""

    reply: TranscriptEntry
    held: HeldMessages
    last_spared: int

    def holds(self, entry: TranscriptEntry) -> bool:
        seq = entry.message.seq
        # A rewind hides all later messages too. So if it spared one, it came before the reply.
        if entry.hidden_by == "rewind" and seq < self.last_spared:
            return False
        return self.held.start <= seq <= self.held.last or seq in self.held.earlier


def of_reply(conn: Connection, channel: Row[Any], seq: int) -> PastRequest | None:
    """None if the reply is gone, or was stored without its context."""
    reply = transcripts.whole(conn, channel, seq)
    if reply is None or reply.call.held is None:
        return None
    spared = select(messages.c.seq).filter_by(channel_id=channel.id, rewound=None)
    spared = spared.where(messages.c.seq <= seq).order_by(messages.c.seq.desc()).limit(1)
    return PastRequest(reply, reply.call.held, conn.scalar(spared) or 0)
