"""What the search page says about a hit, beyond the message itself."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from store.db.analytics.people import People
from store.db.analytics.transcripts import hidden_by
from store.db.analytics.views import log
from store.db.directory import id_of
from store.db.rows import channels, messages
from store.db.search import index
from store.db.search.scope import SearchScope
from store.values import Message


class SearchHit(NamedTuple):
    bot: str
    message: Message
    title: str | None = None
    hidden_by: str | None = None


def count(
    conn: Connection, scope: SearchScope, key: str | None, wanted: Collection[str], most: int
) -> int:
    """How many indexed messages hold these terms, in one channel or in all. It stops at `most`."""
    scope = scope._replace(channel_id=None if key is None else id_of(conn, scope.bot, key))
    return len(index.of(conn).matching(conn, scope, list(wanted), most))


def written_by(conn: Connection, people: People, hits: Sequence[SearchHit]) -> list[SearchHit]:
    query = select(log.c.bot, log.c.channel, log.c.seq).where(
        people.condition(log),
        log.c.channel.in_({hit.message.channel for hit in hits}),
        log.c.seq.in_({hit.message.seq for hit in hits}),
    )
    theirs = {*map(tuple, conn.execute(query))}
    return [hit for hit in hits if _place(hit) in theirs]


def described(conn: Connection, hits: Sequence[SearchHit]) -> list[SearchHit]:
    """With their titles, and what hid them from the model."""
    query = (
        select(channels.c.bot, channels.c.key, messages.c.seq)
        .add_columns(channels.c.title, channels.c.reset_seq, messages.c.rewound)
        .join_from(channels, messages)
        .where(channels.c.key.in_({hit.message.channel for hit in hits}))
        .where(messages.c.seq.in_({hit.message.seq for hit in hits}))
    )
    rows = {row[:3]: row for row in conn.execute(query)}
    return [
        hit._replace(title=row.title, hidden_by=hidden_by(row.rewound, row.seq, row.reset_seq))
        for hit in hits
        if (row := rows.get(_place(hit)))
    ]


def _place(hit: SearchHit) -> tuple[str, str, int]:
    return hit.bot, hit.message.channel, hit.message.seq
