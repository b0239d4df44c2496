"""The messages that are not in the search index yet, read in batches of bounded size."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Integer, Row, Select, bindparam, case, literal_column, select

from store.db.directory import ChannelState
from store.db.rows import channels, messages
from store.db.search.scope import SearchScope
from store.search import terms

# The limits of one batch. A bot's writes wait while one is stored.
_CHANNELS = 500
_MESSAGES = 1000
_TOKENS = 100_000

# Literals, or the planner would not use the index `history_channels_unindexed`.
_VERSION = literal_column(str(terms.VERSION), Integer)
_IS_BEHIND = (channels.c.last_seq > literal_column("0")) & (
    (channels.c.indexed_seq < channels.c.last_seq) | (channels.c.terms_version != _VERSION)
)
_INDEXED = case((channels.c.terms_version == _VERSION, channels.c.indexed_seq), else_=0)
_PENDING = (
    select(messages.c.channel_id, messages.c.seq)
    .join_from(channels, messages, messages.c.channel_id == channels.c.id)
    .where(channels.c.id.in_(bindparam("ids", expanding=True)), messages.c.seq > _INDEXED)
    .where(messages.c.seq > bindparam("after"), messages.c.seq <= bindparam("upto"))
)
_SIZES = _PENDING.add_columns(messages.c.tokens)
SOURCE = messages.c["text", "role", "author", "day"]  # the arguments of `terms.entry`
_SOURCES = _PENDING.add_columns(messages.c.author_id, *SOURCE)

# A message's channel id, seq and author's id, and then its `SOURCE`.
EntrySource = Row[*tuple[Any, ...]]


class Span(NamedTuple):
    """A channel's messages that follow the seq `after`, up to and including `upto`."""

    channel_id: int
    key: str
    after: int
    upto: int


def indexed(channel: ChannelState) -> int:
    """How far a channel's entries reach. Those of another version count for nothing."""
    return channel.indexed_seq if channel.terms_version == terms.VERSION else 0


def spans(conn: Connection, scope: SearchScope) -> deque[Span]:
    """What each channel is behind by, in order of their ids."""
    query = select(channels.c.id, channels.c.key, _INDEXED, channels.c.last_seq)
    return deque(sorted(map(Span._make, conn.execute(query.where(_IS_BEHIND, *scope.channels())))))


def take(conn: Connection, left: deque[Span]) -> list[Span]:
    """Take one batch off the front: some whole spans, or else the start of a long one."""
    offered: list[Span] = []
    count = 0
    for span in left:
        count += span.upto - span.after
        if count > _MESSAGES or len(offered) == _CHANNELS:
            break
        offered.append(span)
    offered = offered or [left[0]._replace(upto=left[0].after + _MESSAGES)]
    last = _last_that_fits(conn, offered)
    batch = [span for span in offered if (span.channel_id, span.upto) <= last]
    batch = batch or [offered[0]._replace(upto=last[1])]
    for span in batch:
        if (whole := left.popleft()) != span:
            left.appendleft(whole._replace(after=span.upto))
    return batch


def _last_that_fits(conn: Connection, batch: list[Span]) -> tuple[int, int]:
    room = _TOKENS
    for channel_id, seq, tokens in sorted(_read(conn, _SIZES, batch)):
        if (room := room - tokens) <= 0:
            return channel_id, seq
    return batch[-1].channel_id, batch[-1].upto


def sources(conn: Connection, batch: Sequence[Span]) -> list[EntrySource]:
    return _read(conn, _SOURCES, batch) if batch else []


def each_source(conn: Connection, left: deque[Span]) -> Iterator[EntrySource]:
    """In order of channel id and seq."""
    while left:
        yield from sorted(sources(conn, take(conn, left)), key=lambda source: source[:2])


def _read(conn: Connection, query: Select[*tuple[Any, ...]], batch: Sequence[Span]) -> list[Any]:
    by_id = {span.channel_id: span for span in batch}
    bounds = {"after": min(span.after for span in batch), "upto": max(span.upto for span in batch)}
    rows = conn.execute(query, {"ids": list(by_id), **bounds})
    return [row for row in rows if by_id[row[0]].after < row[1] <= by_id[row[0]].upto]
