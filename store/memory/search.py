"""Finding the messages that hold some words."""

from sqlalchemy import Connection

from store.db.directory import id_of
from store.db.engine.database import Database
from store.db.messages import media
from store.db.search import hits, index, unindexed
from store.db.search.scope import SearchScope
from store.search import questions, ranking, terms
from store.values import Message

_RANKED = 1000  # of more matches than this, the newest are ranked
# This many of the best are read, to see which have the query letter for letter. If the query has
# punctuation, which the index leaves out, all are read.
_READ = 40


def find(
    database: Database,
    bot: str,
    key: str | None,
    query: object,
    limit: int,
    *,
    author_id: str | None = None,
    owner_id: str | None = None,
    guild_id: str | None = None,
) -> list[Message]:
    text = questions.checked(query, "query")
    channel_id = None if key is None else database.read_autocommit(id_of, bot, key).result()
    if key is not None and channel_id is None:
        return []
    scope = SearchScope(bot, channel_id, owner_id, guild_id, author_id)
    is_indexed = index.catch_up(database, scope)
    return database.read(_matching, scope, text, limit, is_indexed).result()


def _matching(
    conn: Connection, scope: SearchScope, query: str, limit: int, is_indexed: bool
) -> list[Message]:
    wanted = terms.split(query)
    if not wanted or not limit:
        return []
    distinct, most = list(dict.fromkeys(wanted)), max(limit, _RANKED)
    entries = unindexed.of_author(conn, scope, distinct, most)
    if entries is None:
        entries = index.of(conn).matching(conn, scope, distinct, most)
        if not is_indexed:
            entries |= unindexed.matching(conn, scope, distinct, most)
            entries = dict(sorted(entries.items())[-most:])
    read = _RANKED if terms.has_punctuation(query) else _READ
    best = ranking.by_match(wanted, entries)[: max(limit, read)]
    found = ranking.literal_first(query, list(hits.load(conn, best).values()))
    return media.whole(conn, scope.bot, found[:limit])
