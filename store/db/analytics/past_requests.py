"""Which messages a past request held, from the few numbers that its reply keeps."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from store.db.analytics import transcripts
from store.db.analytics.transcripts import TranscriptEntry
from store.db.rows import turns


class PastRequest(NamedTuple):
    """It held every message from `start` to `last`, and the `earlier` ones, such as pins."""

    reply: TranscriptEntry
    first: int
    start: int
    last: int
    earlier: list[str]

    def holds(self, entry: TranscriptEntry) -> bool:
        seq = entry.message.seq
        # A rewind hides all later messages too. So if it spared the reply, it came before it.
        if entry.hidden_by == "rewind" and self.reply.hidden_by != "rewind":
            return False
        return self.start <= seq <= self.last or str(seq) in self.earlier


def of_reply(conn: Connection, channel: Row[Any], seq: int) -> PastRequest | None:
    """None if the reply is gone, or was stored without its context."""
    reply = transcripts.whole(conn, channel, seq)
    if reply is None or (first := reply.call.first_seq) is None:
        return None
    its_call = select(turns.c.start_seq, turns.c.earlier_seqs).filter_by(channel_id=channel.id)
    start, earlier = conn.execute(its_call.filter_by(seq=seq)).one()
    last = reply.call.last_seq or seq - 1
    return PastRequest(reply, first, max(start or first, first), last, (earlier or "").split(","))
