"""The search index on SQLite: an FTS5 table in which each channel is a range of rowids."""

import json
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import BigInteger, Connection, column, select, table

from store.db.engine.sqlite.backend import is_read_only
from store.db.rows import channels
from store.db.search.scope import SearchScope
from store.search.ranking import Place

_SEQ_BITS = 32
_LAST_SEQ = 2**_SEQ_BITS - 1

_POSTINGS = f"""
    SELECT (
        SELECT json_group_array(rowid & {_LAST_SEQ}) FROM (
            SELECT rowid FROM history_search
            WHERE history_search MATCH wanted.value AND rowid BETWEEN ? AND ?
            ORDER BY rowid DESC LIMIT ?
        )
    )
    FROM json_each(?) AS wanted ORDER BY wanted.key
"""
_ENTRIES = f"""
    SELECT rowid & {_LAST_SEQ}, terms FROM history_search
    WHERE rowid IN (SELECT value FROM json_each(?))
"""
_INDEX = table(
    "history_search", column("rowid", BigInteger), column("terms"), column("history_search")
)


def is_writable(conn: Connection) -> bool:
    file = conn.exec_driver_sql("PRAGMA database_list").all()[0].file
    return not (file and is_read_only(Path(file)))


def insert(conn: Connection, entries: dict[Place, str]) -> None:
    conn.exec_driver_sql(
        "INSERT INTO history_search (rowid, terms) VALUES (?, ?)",
        sorted((_rowid(*place), entry) for place, entry in entries.items()),
    )


def remove(conn: Connection, places: Sequence[Place]) -> None:
    conn.exec_driver_sql(
        "DELETE FROM history_search WHERE rowid IN (SELECT value FROM json_each(?))",
        (json.dumps([_rowid(*place) for place in places]),),
    )


def drop_channels(conn: Connection, ids: Sequence[int]) -> None:
    conn.exec_driver_sql(
        "DELETE FROM history_search WHERE rowid BETWEEN ? AND ?",
        [(_rowid(id, 0), _rowid(id, _LAST_SEQ)) for id in ids],
    )


def purge(conn: Connection) -> None:
    conn.exec_driver_sql("INSERT INTO history_search (history_search) VALUES ('optimize')")


def postings(
    conn: Connection, channel_id: int, groups: Sequence[Sequence[str]], seqs: range, limit: int
) -> list[list[int]]:
    bounds = _rowid(channel_id, seqs.start), _rowid(channel_id, seqs.stop - 1)
    queries = json.dumps([_all_of(group) for group in groups], ensure_ascii=False)
    found = conn.exec_driver_sql(_POSTINGS, (*bounds, limit, queries))
    return [json.loads(seqs) for seqs in found.scalars()]


def entries(conn: Connection, channel_id: int, seqs: Sequence[int]) -> dict[int, str]:
    return dict(conn.exec_driver_sql(_ENTRIES, (_rowids(channel_id, seqs),)).all())


def matching(
    conn: Connection, scope: SearchScope, terms: Sequence[str], limit: int
) -> dict[Place, str]:
    rowid = _INDEX.c.rowid
    channel_id, seq = rowid.bitwise_rshift(_SEQ_BITS), rowid.bitwise_and(_LAST_SEQ)
    query = (
        select(channel_id, seq, _INDEX.c.terms)
        .where(_INDEX.c.history_search.match(_all_of(terms)), *scope.authored(channel_id, seq))
        .order_by(rowid.desc())
    )
    wanted = select(channels.c.id).where(*scope.channels())
    if not scope.picks_channels:
        query = query.where(wanted.where(channels.c.id == channel_id).exists())
        return {(id, at): entry for id, at, entry in conn.execute(query.limit(limit))}
    found: dict[Place, str] = {}
    for id in sorted(conn.scalars(wanted), reverse=True):
        inside = query.where(rowid.between(_rowid(id, 0), _rowid(id, _LAST_SEQ)))
        found |= {
            (id, at): entry for _, at, entry in conn.execute(inside.limit(limit - len(found)))
        }
        if len(found) == limit:
            break
    return found


def _rowid(channel_id: int, seq: int) -> int:
    return channel_id << _SEQ_BITS | seq


def _rowids(channel_id: int, seqs: Sequence[int]) -> str:
    return json.dumps([_rowid(channel_id, seq) for seq in seqs])


def _all_of(terms: Sequence[str]) -> str:
    """A term holds no ASCII punctuation, so in quotes it can never be syntax."""
    return " ".join(f'"{term}"' for term in terms)
