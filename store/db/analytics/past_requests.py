"""Which messages a past request held, worked out from the few numbers that its reply keeps."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from store.db.analytics import transcripts
from store.db.analytics.transcripts import TranscriptEntry
from store.db.rows import messages


class PastRequest(NamedTuple):
    """It held every message from `start` to `last`, and before those the pins and the question."""

    reply: TranscriptEntry
    first: int
    start: int
    last: int

    def holds(self, entry: TranscriptEntry) -> bool:
        seq = entry.message.seq
        # A rewind hides all later messages too. So if it spared the reply, it came before it.
        if entry.hidden_by == "rewind" and self.reply.hidden_by != "rewind":
            return False
        is_kept = entry.pinned or seq in (self.first, self.reply.message.question_seq)
        return (self.first if is_kept else self.start) <= seq <= self.last


def of_reply(conn: Connection, channel: Row[Any], seq: int) -> PastRequest | None:
    """None if the reply is gone, or was stored without its context."""
    reply = transcripts.whole(conn, channel, seq)
    if reply is None or (first := reply.call.first_seq) is None:
        return None
    last = reply.call.last_seq or seq - 1
    place, here = messages.c.seq, messages.c.channel_id == channel.id
    may_be_dropped = messages.c.pinned.is_(None) & (place != (reply.message.question_seq or 0))
    if conn.scalar(select(may_be_dropped).where(here, place == first)) is not False:
        return PastRequest(reply, first, first, last)
    # The first message is a pin or the question, so some of the dropped ones may come after it.
    droppable = select(place).where(here, may_be_dropped, messages.c.role != "system")
    droppable = droppable.where(place > (channel.reset_seq if seq > channel.reset_seq else 0))
    if reply.hidden_by != "rewind":
        droppable = droppable.where(messages.c.rewound.is_(None))
    start = conn.scalar(droppable.order_by(place).offset(reply.call.dropped).limit(1))
    return PastRequest(reply, first, max(start or last, first), last)
