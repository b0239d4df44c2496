"""The search index on PostgreSQL: a table of entries under a GIN index.

GIN gives its matches in no order. So each entry also has a key for its stretch of its channel,
and a query walks the stretches from the newest until it has enough.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Connection,
    Select,
    Text,
    column,
    literal_column,
    select,
    table,
    text,
    tuple_,
)

from store.db.rows import channels, messages
from store.db.search.scope import SearchScope
from store.search.ranking import Place

# These two must match the index as its migration made it.
_STRETCH = 16384
_KEYS = f"""
    array_append(string_to_array(terms, ' '), channel_id::text || ':' || (seq / {_STRETCH})::text)
"""

# The comparison of `channel_id` leads a cluster to the right shard. It is made as a numeric, which
# no index serves, or the planner might read the whole channel by its primary key.
_POSTINGS = text(f"""
    SELECT ARRAY(
        SELECT seq
        FROM generate_series(
            CAST(:last AS bigint) / {_STRETCH}, CAST(:first AS bigint) / {_STRETCH}, -1
        ) AS stretch,
        LATERAL (
            SELECT seq FROM history_search
            WHERE channel_id = CAST(:channel_id AS numeric) AND {_KEYS}
                @> array_append(string_to_array(wanted, ' '), CAST(:id AS text) || ':' || stretch)
            ORDER BY seq DESC OFFSET 0
        ) AS found
        WHERE seq BETWEEN :first AND :last LIMIT :limit
    )
    FROM unnest(CAST(:groups AS text[])) WITH ORDINALITY AS groups (wanted, place) ORDER BY place
""")
_INSERT = text("""
    INSERT INTO history_search SELECT *
    FROM unnest(CAST(:ids AS bigint[]), CAST(:seqs AS bigint[]), CAST(:terms AS text[]))
""")
_ENTRIES = text("""
    SELECT seq, terms FROM history_search
    WHERE channel_id = :id AND seq = ANY(CAST(:seqs AS bigint[]))
""")
_MAY_WRITE = """
    SELECT has_table_privilege('history_search', 'INSERT')
       AND has_table_privilege('history_channels', 'UPDATE')
       AND NOT pg_is_in_recovery() AND current_setting('default_transaction_read_only') = 'off'
"""
_INDEX = table(
    "history_search",
    *(column("channel_id", BigInteger), column("seq", BigInteger), column("terms", Text)),
)
# A search of all channels for 1,000 matches first reads the newest 2,000 entries. If the terms are
# common there, it reads up to 100,000 and does not use GIN.
_SAMPLE, _WALK = 2, 100


def is_writable(conn: Connection) -> bool:
    return bool(conn.exec_driver_sql(_MAY_WRITE).scalar())


def insert(conn: Connection, entries: dict[Place, str]) -> None:
    ids, seqs = zip(*entries, strict=True)
    conn.execute(_INSERT, {"ids": list(ids), "seqs": list(seqs), "terms": list(entries.values())})


def remove(conn: Connection, places: Sequence[Place]) -> None:
    delete = text("DELETE FROM history_search WHERE channel_id = :id AND seq = :seq")
    conn.execute(delete, [{"id": id, "seq": seq} for id, seq in places])


def drop_channels(conn: Connection, ids: Sequence[int]) -> None:
    delete = text("DELETE FROM history_search WHERE channel_id = :id")
    conn.execute(delete, [{"id": id} for id in ids])


def purge(conn: Connection) -> None:
    """No query can reach a deleted entry. Clearing its pages is the server's job."""


def postings(
    conn: Connection, channel_id: int, groups: Sequence[Sequence[str]], seqs: range, limit: int
) -> list[list[int]]:
    _force_index_scan(conn)
    values = {"id": str(channel_id), "first": seqs.start, "last": seqs.stop - 1, "limit": limit}
    wanted = {"channel_id": channel_id, "groups": [*map(" ".join, groups)]}
    return list(conn.scalars(_POSTINGS, values | wanted))


def entries(conn: Connection, channel_id: int, seqs: Sequence[int]) -> dict[int, str]:
    return dict(conn.execute(_ENTRIES, {"id": channel_id, "seqs": list(seqs)}).all())


def matching(
    conn: Connection, scope: SearchScope, terms: Sequence[str], limit: int
) -> dict[Place, str]:
    if scope.channel_id and not scope.author_id:
        last = conn.scalar(select(channels.c.last_seq).where(*scope.channels()))
        [seqs] = postings(conn, scope.channel_id, [terms], range((last or 0) + 1), limit)
        found = entries(conn, scope.channel_id, seqs) if last else {}
        return {(scope.channel_id, seq): entry for seq, entry in found.items()}
    _force_index_scan(conn)
    # GIN gathers every match before it gives one. Common terms are found sooner by reading.
    for reach in () if scope.picks_channels else (_SAMPLE, _WALK):
        newest = _highest(select(_INDEX), reach * limit).subquery()
        held = (" " + newest.c.terms + " ").contains
        read = select(newest).where(*(held(f" {term} ") for term in terms))
        walked = _entries(conn, _highest(_narrowed(read, scope), limit))
        if len(walked) == limit:
            return walked
        if len(walked) < limit * reach * 2 / _WALK:
            break
    holds = literal_column(_KEYS, ARRAY(Text)).op("@>")(list(terms))
    every = select(_INDEX.c.channel_id, _INDEX.c.seq).where(holds)
    if scope.picks_channels:
        every = _narrowed(every, scope)
    gathered = every.cte("gathered").prefix_with("MATERIALIZED")
    best = _highest(_narrowed(select(gathered), scope), limit).subquery()
    same = (best.c.channel_id == _INDEX.c.channel_id) & (best.c.seq == _INDEX.c.seq)
    return _entries(conn, select(_INDEX).join(best, same))


def _narrowed(query: Select[*tuple[Any, ...]], scope: SearchScope) -> Select[*tuple[Any, ...]]:
    channel_id, seq, *_ = query.selected_columns
    wanted = select(channels.c.id).where(*scope.channels())
    if scope.author_id:  # not EXISTS, which a cluster cannot run for the rows of a subquery
        theirs = select(*messages.c["channel_id", "seq"]).filter_by(author_id=scope.author_id)
        query = query.where(tuple_(channel_id, seq).in_(theirs))
    return query.where(channel_id.in_(wanted))


def _highest(query: Select[*tuple[Any, ...]], limit: int) -> Select[*tuple[Any, ...]]:
    channel_id, seq, *_ = query.selected_columns
    return query.order_by(channel_id.desc(), seq.desc()).limit(limit)


def _entries(conn: Connection, query: Select[*tuple[Any, ...]]) -> dict[Place, str]:
    return {(channel_id, seq): entry for channel_id, seq, entry in conn.execute(query)}


def _force_index_scan(conn: Connection) -> None:
    """For this transaction. Just after a large batch, the planner still sees a tiny table."""
    conn.exec_driver_sql(
        "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"
    )
