"""Finding the messages that hold some words."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from sqlalchemy import Connection, or_

from store import inputs
from store.db.directory import id_of
from store.db.engine.database import Database
from store.db.messages import media
from store.db.rows import MESSAGES, channels, messages, to_message
from store.db.search import index, unindexed
from store.db.search.among import Among
from store.errors import InvalidInputError
from store.search import ranking, terms
from store.search.ranking import Place
from store.values import Message

_MAX_WORDING = 10_000
_RANKED = 1000  # of more matches than this, the newest are ranked
# The best are read, to see which have the query letter for letter. All are if it has punctuation,
# of which the index knows nothing.
_READ = 40
_PLACES_PER_QUERY = 200

_WITH_CHANNEL = MESSAGES.add_columns(
    channels.c.id.label("channel_id"), channels.c.key.label("channel")
).join(channels, channels.c.id == messages.c.channel_id)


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
    text = wording(query, "query")
    channel_id = None if key is None else database.fetch(id_of, bot, key).result()
    if key is not None and channel_id is None:
        return []
    among = Among(bot, channel_id, owner_id, guild_id, author_id)
    is_level = index.catch_up_among(database, among)
    return database.read(_matching, among, text, limit, is_level).result()


def wording(value: object, what: str) -> str:
    """As much of a query or a question as is looked at."""
    if not isinstance(value, str):
        raise InvalidInputError(f"{what} must be a str, not {type(value).__name__}.")
    return inputs.clean(value[:_MAX_WORDING])


def load(conn: Connection, places: Sequence[Place]) -> list[Message]:
    """The messages at these places, in the same order."""
    found, ordered = {}, sorted(places)
    for start in range(0, len(ordered), _PLACES_PER_QUERY):
        some = groupby(ordered[start : start + _PLACES_PER_QUERY], itemgetter(0))
        wanted = [
            (messages.c.channel_id == id) & messages.c.seq.in_([seq for _, seq in inside])
            for id, inside in some
        ]
        for row in conn.execute(_WITH_CHANNEL.where(or_(*wanted))).all():
            found[row.channel_id, row.seq] = to_message(row.channel, row)
    return [found[place] for place in places if place in found]


def _matching(
    conn: Connection, among: Among, query: str, limit: int, is_level: bool
) -> list[Message]:
    wanted = terms.split(query)
    if not wanted or not limit:
        return []
    distinct, most = list(dict.fromkeys(wanted)), max(limit, _RANKED)
    entries = unindexed.of_author(conn, among, distinct, most)
    if entries is None:
        entries = index.of(conn).matching(conn, among, distinct, most)
        if not is_level:
            entries |= unindexed.matching(conn, among, distinct, most)
            entries = dict(sorted(entries.items())[-most:])
    read = _RANKED if terms.has_punctuation(query) else _READ
    best = ranking.by_match(wanted, entries)[: max(limit, read)]
    return media.whole(conn, among.bot, ranking.literal_first(query, load(conn, best))[:limit])
