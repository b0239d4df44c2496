"""Read-only SQL on SQLite."""

import contextlib
import re
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from store.db.analytics.readonly.results import ONLY_READS, QueryResult, refused, too_slow
from store.db.engine.sqlite.backend import READ_CACHE, address_of

_READING_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
_DESCRIBING_PRAGMAS = re.compile(
    r"(table|index)_(x?info|list)|foreign_key_(list|check)|(integrity|quick)_check|data_version"
)
# These change the database if they are given a value.
_SETTING_PRAGMAS = {"journal_mode", "page_count", "page_size", "freelist_count", "user_version"}
_NATIVE_CODE = {"load_extension", "fts3_tokenizer"}
_STEPS_BETWEEN_CHECKS = 100_000


@contextlib.contextmanager
def query(path: Path, sql: str, timeout: float) -> Iterator[QueryResult]:
    """`mode=ro` protects this file. The authorizer stops writes to others, such as VACUUM INTO."""
    deadline = time.monotonic() + timeout
    uri = address_of(path, "ro")
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
            connection.execute("PRAGMA query_only=ON")
            connection.execute(f"PRAGMA {READ_CACHE}")
            connection.set_authorizer(_authorize)
            connection.set_progress_handler(
                lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS
            )
            with contextlib.closing(connection.execute(sql)) as cursor:
                yield QueryResult([column[0] for column in cursor.description or ()], cursor)
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            if time.monotonic() > deadline:
                raise too_slow(timeout) from error
            raise KeyboardInterrupt from None  # sqlite3 swallowed it in the progress handler
        advice = ONLY_READS if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY) else ""
        raise refused(error, advice) from error


def _authorize(action: int, first: str | None, second: str | None, *_where: object) -> int:
    match action:
        case sqlite3.SQLITE_PRAGMA:
            name = (first or "").lower()
            allowed = bool(_DESCRIBING_PRAGMAS.fullmatch(name)) or (
                name in _SETTING_PRAGMAS and second is None
            )
        case sqlite3.SQLITE_FUNCTION:
            allowed = second not in _NATIVE_CODE
        case sqlite3.SQLITE_UPDATE:  # json_each asks for this, but writes nothing
            allowed = first == "sqlite_master"
        case _:
            allowed = action in _READING_ACTIONS
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
