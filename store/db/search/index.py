"""The search index, and keeping it up to date with the log.

Appends leave it alone, which keeps them fast. A search first indexes whatever has arrived since
the last. Edits and deletions change it in their own transaction, under the channel's lock.
Where the database cannot be written to, `unindexed` makes up for what the index lacks.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Protocol

from sqlalchemy import Connection, bindparam, select

from store.db.directory import ChannelState, find_channels
from store.db.engine.database import Database
from store.db.engine.statements import Statement
from store.db.rows import channels, messages
from store.db.search import backlog, index_postgres, index_sqlite, vectors
from store.db.search.backlog import Span
from store.db.search.scope import SearchScope
from store.errors import StorageError
from store.search import terms
from store.search.ranking import Place

_log = logging.getLogger("store")

_ADVANCE = Statement(
    channels.update()
    .where(channels.c.id == bindparam("channel_id"))
    .values(indexed_seq=bindparam("upto"), terms_version=terms.VERSION)
)


class IndexReader(Protocol):
    """Looking into one channel. An entry is what `terms.entry` makes of a message."""

    def postings(
        self,
        conn: Connection,
        channel_id: int,
        groups: Sequence[Sequence[str]],
        seqs: range,
        limit: int,
    ) -> list[list[int]]:
        """For each group, the last `limit` of `seqs` that hold all its terms, newest first."""

    def entries(self, conn: Connection, channel_id: int, seqs: Sequence[int]) -> dict[int, str]: ...


class SearchIndex(IndexReader, Protocol):
    """What each kind of database provides."""

    def is_writable(self, conn: Connection) -> bool: ...

    def insert(self, conn: Connection, entries: dict[Place, str]) -> None: ...

    def remove(self, conn: Connection, places: Sequence[Place]) -> None: ...

    def drop_channels(self, conn: Connection, ids: Sequence[int]) -> None: ...

    def purge(self, conn: Connection) -> None: ...

    def matching(
        self, conn: Connection, scope: SearchScope, terms: Sequence[str], limit: int
    ) -> dict[Place, str]:
        """Of the entries that hold all the terms, the `limit` with the highest places."""


def of(conn: Connection) -> SearchIndex:
    return index_sqlite if conn.dialect.name == "sqlite" else index_postgres


def remove(conn: Connection, going: Iterable[tuple[ChannelState, int]]) -> None:
    """Take out messages that are being deleted, each given by its channel and seq."""
    if indexed := [(channel.id, seq) for channel, seq in going if seq <= channel.indexed_seq]:
        of(conn).remove(conn, indexed)


def reindex(conn: Connection, channel: ChannelState, seq: int) -> None:
    """Follow an edit. The new text gets its vector when it is next needed."""
    vectors.remove(conn, channel.id, seq)
    if seq <= channel.indexed_seq:
        remove(conn, [(channel, seq)])
        edited = messages.c.channel_id == channel.id, messages.c.seq == seq
        source = conn.execute(select(*backlog.SOURCE).where(*edited)).one()
        of(conn).insert(conn, {(channel.id, seq): terms.entry(*source)})


def drop_channels(conn: Connection, ids: Sequence[int]) -> None:
    of(conn).drop_channels(conn, ids)


def purge(conn: Connection) -> None:
    """Rewrite the index without the words of removed entries, which FTS5 only marks as gone."""
    of(conn).purge(conn)


def catch_up(database: Database, scope: SearchScope) -> bool:
    """Index all that some channels hold now. False if the index cannot be written to."""
    left, allowed = database.read(_outstanding, scope).result()
    while left and allowed:
        batch = database.read(backlog.take, left).result()
        # The entries are made while no lock is held, which also gives other writers their turn.
        entry = cache(terms.entry)
        for source in database.read(backlog.sources, batch).result():
            entry(*source[3:])
        try:
            database.write(_store, scope.bot, batch, entry).result()
        except StorageError as error:  # as on a full disk
            _log.warning("Searching without the index, which could not be updated: %s", error)
            return False
    return not left


def _outstanding(conn: Connection, scope: SearchScope) -> tuple[deque[Span], bool]:
    left = backlog.spans(conn, scope)
    return left, bool(left) and of(conn).is_writable(conn)


def _store(conn: Connection, bot: str, batch: list[Span], entry: Callable[..., str]) -> None:
    """`entry` has cached its results, so only a message edited meanwhile costs time here."""
    locked = find_channels(conn, bot, [span.key for span in batch], lock=True)
    due, outdated = [], []
    for span in batch:
        # Another process may have indexed it, or erased it and begun a new one under its key.
        channel = locked.get(span.key)
        if channel and channel.id == span.channel_id and backlog.indexed(channel) < span.upto:
            due.append(span._replace(after=backlog.indexed(channel)))
            if channel.indexed_seq != backlog.indexed(channel):
                outdated.append(channel.id)
    if outdated:
        drop_channels(conn, outdated)
    if entries := {(row[0], row[1]): entry(*row[3:]) for row in backlog.sources(conn, due)}:
        of(conn).insert(conn, entries)
    _ADVANCE.run_many(conn, [span._asdict() for span in due])
