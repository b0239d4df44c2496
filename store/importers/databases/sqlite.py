"""Somebody else's SQLite file, left byte for byte as it was."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from store.errors import InvalidInputError

MARK = b"SQLite format 3\0"
_WAL_VERSIONS = b"\2\2"  # bytes 18 and 19 of a file in write-ahead mode


class ForeignSqlite:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        listed = list(self.query("SELECT name, type, sql FROM sqlite_master ORDER BY name"))
        # A search index keeps copies of the messages, in tables named after it.
        indexes = [row["name"] for row in listed if "VIRTUAL TABLE" in str(row["sql"]).upper()]
        own = ("sqlite_", *(f"{name}_" for name in indexes))
        names = [row for row in listed if not row["name"].startswith(own)]
        self.views = [row["name"] for row in names if row["type"] == "view"]
        self.tables = [
            r["name"] for r in names if r["type"] == "table" and r["name"] not in indexes
        ]

    def query(self, sql: str, *values: object) -> Iterator[dict[str, Any]]:
        cursor = self._connection.execute(sql, values)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, map(_cell, row), strict=True)) for row in cursor)

    def columns(self, table: str) -> list[str]:
        return [row["name"] for row in self.query("SELECT name FROM pragma_table_info(?)", table)]

    def first(self, table: str) -> dict[str, Any] | None:
        return next(self.rows(table), None)

    def rows(self, table: str) -> Iterator[dict[str, Any]]:
        """In the order that they were written, which is that of a scan with no index."""
        quoted = table.replace('"', '""')
        return self.query(f'SELECT * FROM "{quoted}"' + " NOT INDEXED" * (table in self.tables))


def _cell(value: object) -> object:
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeError:
        return value


def is_in_use(path: Path) -> bool:
    """Ask this before `header`: to close a file drops all the locks that the process has on it."""
    return Path(f"{path.resolve()}-wal").exists()


def header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(20)


@contextmanager
def connect(path: Path) -> Iterator[ForeignSqlite]:
    # Even a reader leaves -wal and -shm files beside a file in write-ahead mode. If there are
    # none yet, nobody has it open, and it can be read as a file that does not change.
    is_at_rest = not is_in_use(path) and header(path)[18:] == _WAL_VERSIONS
    uri = f"{path.resolve().as_uri()}?mode=ro" + "&immutable=1" * is_at_rest
    try:
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.execute("BEGIN")  # one snapshot for all the reading
            yield ForeignSqlite(connection)
    except sqlite3.Error as error:
        raise InvalidInputError(
            f"The database cannot be read ({error}). If its program is running, stop it first."
        ) from None
