"""Searching messages by reading them, with their entries made on the spot.

The results are those of the index. This is for the messages that it lacks, when a reader cannot
write to it, and for the few messages of one author.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import Connection, select

from store.db.directory import ChannelState
from store.db.rows import channels, messages
from store.db.search import backlog, index
from store.db.search.backlog import EntrySource, Span
from store.db.search.scope import SearchScope
from store.search import terms
from store.search.ranking import Place

# Reading this many of one author's messages is quicker than filtering a common word's matches.
_FEW_MESSAGES = 2000
_FEW_TOKENS = 200_000


def matching(
    conn: Connection, scope: SearchScope, wanted: Sequence[str], limit: int
) -> dict[Place, str]:
    """As `SearchIndex.matching`, for the messages that the index lacks."""
    sources = backlog.each_source(conn, backlog.spans(conn, scope))
    theirs = (source for source in sources if scope.author_id in (None, source.author_id))
    return dict(deque(_holding(theirs, wanted), maxlen=limit))


def of_author(
    conn: Connection, scope: SearchScope, wanted: Sequence[str], limit: int
) -> dict[Place, str] | None:
    """As `SearchIndex.matching`, or None if there is no author or they wrote too much to read."""
    if scope.author_id is None:
        return None
    theirs = select(messages.c.tokens).where(messages.c.author_id == scope.author_id)
    sizes = conn.scalars(theirs.limit(_FEW_MESSAGES + 1)).all()
    if len(sizes) > _FEW_MESSAGES or sum(sizes) > _FEW_TOKENS:
        return None
    in_scope = select(channels.c.id).where(
        channels.c.id == messages.c.channel_id, *scope.channels()
    )
    columns = *messages.c["channel_id", "seq", "author_id"], *backlog.SOURCE
    query = theirs.with_only_columns(*columns).where(in_scope.exists())
    return dict(sorted(_holding(conn.execute(query), wanted))[-limit:])


def _holding(sources: Iterable[EntrySource], wanted: Sequence[str]) -> Iterator[tuple[Place, str]]:
    for source in sources:
        if terms.may_hold(source.text, wanted):
            entry = terms.entry(*source[3:])
            if set(entry.split()).issuperset(wanted):
                yield (source.channel_id, source.seq), entry


def reader(conn: Connection, channel: ChannelState) -> index.IndexReader:
    """The index of a channel, as it would be if it had caught up."""
    after = backlog.indexed(channel)
    if after == channel.last_seq:
        return index.of(conn)
    left = deque([Span(channel.id, channel.key, after, channel.last_seq)])
    rest = {row.seq: terms.entry(*row[3:]) for row in backlog.each_source(conn, left)}
    return _IndexAndBacklog(after, rest)


class _IndexAndBacklog:
    """The stored entries up to the seq `indexed`, and `rest` for the later messages."""

    def __init__(self, indexed: int, rest: dict[int, str]) -> None:
        self._indexed = indexed
        self._rest = dict(reversed(rest.items()))

    def postings(
        self,
        conn: Connection,
        channel_id: int,
        groups: Sequence[Sequence[str]],
        seqs: range,
        limit: int,
    ) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in groups]
        for seq, entry in self._rest.items():
            held = set(entry.split()) if seq in seqs else set()
            for group, holders in zip(groups, found, strict=True):
                if held.issuperset(group):
                    holders.append(seq)
        if earlier := range(seqs.start, min(seqs.stop, self._indexed + 1)):
            stored = index.of(conn).postings(conn, channel_id, groups, earlier, limit)
            found = [new + old for new, old in zip(found, stored, strict=True)]
        return [holders[:limit] for holders in found]

    def entries(self, conn: Connection, channel_id: int, seqs: Sequence[int]) -> dict[int, str]:
        stored = index.of(conn).entries(conn, channel_id, [s for s in seqs if s <= self._indexed])
        return stored | {seq: self._rest[seq] for seq in seqs if seq in self._rest}
