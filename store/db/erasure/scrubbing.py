"""Rewriting a SQLite file, so that no trace of removed text stays in it.

`secure_delete` misses the copies that rows leave behind when pages are rebalanced, and the search
index only marks its words as gone. On PostgreSQL, clearing dead rows is the server's job.
"""

import sqlite3
import time
from typing import TYPE_CHECKING, NamedTuple, cast

from sqlalchemy import Connection, exc, select
from sqlalchemy.dialects.sqlite import insert

from store.db.engine.backend import Backend, Link
from store.db.rows import rewrites
from store.db.search import index

if TYPE_CHECKING:
    from store.db.engine.sqlite.backend import SqliteLink

_READER_SECONDS = 1.0
_IN_USE = "an open reader holds its old pages. When that has finished, forget again."


class ScrubResult(NamedTuple):
    is_clean: bool | None  # None on PostgreSQL
    warning: str | None = None


def mark_needed(conn: Connection) -> None:
    """Note that text is being removed. The next `forget` that scrubs will rewrite the file."""
    if conn.dialect.name == "sqlite":
        # A scrub clears the mark only if the number is still the one that it saw at its start.
        # Starting from the clock keeps a new mark from having the number of an earlier one.
        first = insert(rewrites).values(id=1, owed=time.time_ns())
        conn.execute(first.on_conflict_do_update(["id"], set_={"owed": rewrites.c.owed + 1}))


def state(conn: Connection) -> ScrubResult:
    return ScrubResult(
        not conn.scalar(select(rewrites.c.owed)) if conn.dialect.name == "sqlite" else None
    )


def scrub_if_needed(backend: Backend, link: Link) -> ScrubResult:
    if (found := state(link.conn)).is_clean is not False:
        return found
    try:
        obstacle = _rewrite(cast("SqliteLink", link), backend.name)
    except (sqlite3.OperationalError, exc.OperationalError) as error:
        link.rollback()
        reason = getattr(error, "orig", error)
        obstacle = f"it could not be rewritten ({reason}). Mend that, and forget again."
    if obstacle is None:
        return ScrubResult(True)
    return ScrubResult(
        False, f"The rows are gone, but traces may remain in {backend.name}, as {obstacle}"
    )


def _rewrite(link: "SqliteLink", name: str) -> str | None:
    """Gives what stood in the way, if anything did."""
    link.begin(write=True)
    owed = link.conn.scalar(select(rewrites.c.owed))
    index.purge(link.conn)
    link.commit()
    if name != ":memory:":
        if not _empty_wal(link):
            return _IN_USE
        link.when_free("VACUUM")
        if not _empty_wal(link):
            return _IN_USE
    link.set_time_limits(link.timeout, link.timeout)
    link.begin(write=True)
    link.conn.execute(rewrites.delete().filter_by(owed=owed))
    link.commit()
    return None


def _empty_wal(link: "SqliteLink") -> bool:
    deadline = time.monotonic() + min(_READER_SECONDS, link.timeout / 4)
    while link.driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)  # each attempt keeps other processes' writers out
    return True
