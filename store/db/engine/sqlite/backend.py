"""SQLite through aiosqlite: one connection that writes, and a few that read."""

import asyncio
import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast
from weakref import WeakSet

import aiosqlite
from sqlalchemy import Connection, NullPool, create_engine

from store import threads
from store.db.engine.address import SqliteAddress
from store.db.engine.backend import Link, PoolLimits
from store.db.engine.sqlite.wal_guard import WalGuard
from store.errors import InvalidInputError, SchemaError, StorageError, UnavailableError

# In kB. The default is too small for a query that goes channel by channel through a large log.
READ_CACHE = "cache_size=-8000"
_OLDEST = (3, 35)  # the first with RETURNING
# The writer waits for the lock in slices of this many seconds. SQLite's own wait backs off, until
# a busy neighbour starves it.
_SLICE = 0.02
_LONGEST_WAIT = 24 * 3600
_TURN_SECONDS = 0.01  # how long a reader waits for another's statement before it goes ahead anyway
_WRITING = ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
_READING = ("query_only=ON", READ_CACHE)

_FILE_POOLS = (
    PoolLimits(1, {"write": 1}),
    PoolLimits(4, {"read": 4}),
    PoolLimits(4, {"long_read": 4}),
)
# A database in memory lives in its one connection.
_MEMORY_POOLS = (PoolLimits(1, {"write": 1, "read": 1, "long_read": 1}),)

_DAMAGED = "is damaged. Restore it from a backup."
_REMEDIES = {
    sqlite3.SQLITE_NOTADB: "is not a SQLite database. Check the path.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full. Nothing was written.",
    sqlite3.SQLITE_IOERR: "could not be read or written. Check the disk and its free space.",
    sqlite3.SQLITE_READONLY: "is read-only. The file and its folder must be writable.",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. The file and its folder must be writable.",
}


class _Driver(sqlite3.Connection):
    """Its `execute` also takes a function, which aiosqlite then runs on its own thread."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def execute(self, sql: Any, parameters: Any = (), /) -> Any:
        return sql(self) if callable(sql) else super().execute(sql, parameters)

    def cursor(self, *args: Any) -> Any:
        self._cursors.add(cursor := super().cursor(*args))
        return cursor

    def close_cursors(self) -> None:
        """One that was left half read would keep the connection on its old snapshot."""
        while self._cursors:
            self._cursors.pop().close()


class SqliteLink:
    def __init__(
        self,
        driver: _Driver,
        conn: Connection,
        path: Path | None,
        at_rest: int | None,
        turn: "threads.Lock",
        guard: WalGuard,
    ) -> None:
        self.driver = driver
        self._path, self._at_rest, self._guard = path, at_rest, guard
        self._file = path.stat() if path else None
        self.conn = conn
        self.timeout = 0.0
        self._deadline = self._busy_timeout = 0.0
        self._is_writing = False
        self._cursor, self._turn = sqlite3.Cursor(driver), turn
        conn.info["fetch"] = self._fetch

    def _fetch(self, sql: str, parameters: Any) -> list[Any]:
        """Readers take turns, since two at once would hand each other the GIL at every row."""
        has_turn = self._turn.acquire(timeout=_TURN_SECONDS)
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        finally:
            if has_turn:
                self._turn.release()

    def is_usable(self) -> bool:
        # A reader of a file at rest must connect again once a writer has come.
        is_current = self._at_rest is None or self._at_rest == _at_rest(self._path)
        return is_current and not (self.conn.invalidated or self.driver.in_transaction)

    def set_time_limits(self, seconds: float, timeout: float, begins_write: bool = False) -> None:
        self._deadline, self.timeout = time.monotonic() + seconds, timeout
        if not (begins_write and self._guard.has_started):  # `begin` does such a call's waiting
            self._let_statements_wait(timeout)
            self._guard.start(self.driver)

    def lock_timeout_ms(self) -> int:
        return int((self._deadline - time.monotonic()) * 1000)

    def begin(self, write: bool) -> None:
        if not write:
            self.driver.execute("BEGIN")
            return
        while not self._guard.try_to_write():
            if time.monotonic() > self._deadline:
                raise _stayed_locked(self._path)
            time.sleep(_SLICE / 20)
        self._is_writing = True
        # A read that turns into a write fails at once, so this takes the lock first.
        self.when_free("BEGIN IMMEDIATE")
        self.check_files()

    def check_files(self) -> None:
        if _is_replaced(self._path, self._file):  # SQLite itself would not notice
            raise StorageError(
                f"{self._path} was deleted, moved or replaced while it was open. "
                "Nothing was written. Close the store, and its next call opens that path anew."
            )
        self._guard.check()

    def commit(self) -> None:
        self.driver.close_cursors()
        self.driver.commit()
        if self._is_writing:
            self._end_write()
            if not self._guard.has_locks:  # so the WAL may have been deleted since `begin`
                self._guard.check()

    def rollback(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self.driver.close_cursors()
            self.driver.rollback()
        if self._is_writing:
            self._end_write()

    @contextlib.contextmanager
    def migrating(self) -> Iterator[None]:
        # SQLite drops a table to change its key. The rows that refer to it must not go too.
        self.driver.execute("PRAGMA foreign_keys=OFF")
        try:
            self.begin(write=True)
            yield
            self.commit()
        finally:
            self.rollback()
            self.driver.execute("PRAGMA foreign_keys=ON")

    def when_free(self, statement: str) -> None:
        """Run a statement that needs the lock, which another process may hold."""
        self._let_statements_wait(_SLICE)
        while True:
            try:
                self.driver.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > self._deadline:
                    raise
                time.sleep(_SLICE / 10)

    def _end_write(self) -> None:
        self._is_writing = False
        self._guard.end_write()

    def _let_statements_wait(self, seconds: float) -> None:
        if seconds != self._busy_timeout:
            self.driver.execute(f"PRAGMA busy_timeout={min(seconds, _LONGEST_WAIT) * 1000:.0f}")
            self._busy_timeout = seconds


class Sqlite:
    is_remote = False
    groups_channels = True

    def __init__(self, address: SqliteAddress) -> None:
        self.name = address.name
        self.path: Path | None = address.path
        self.pools: Sequence[PoolLimits] = _FILE_POOLS if self.path else _MEMORY_POOLS
        self._file: os.stat_result | None = None
        self._readers_turn = threads.Lock()

    def serve(self, write: bool, seconds: float, work: Callable[[Link], None]) -> None:
        at_rest = _at_rest(self.path)
        turn = threads.Lock() if write else self._readers_turn

        uri = address_of(self.path, "rw") if self.path else ":memory:"
        options: dict[str, Any] = {"isolation_level": None, "cached_statements": 256}
        options.update(uri=True, timeout=seconds, factory=_Driver)
        guard = WalGuard(self.path.resolve() if self.path and not is_read_only(self.path) else None)

        def on_its_thread(driver: _Driver) -> None:
            for pragma in _WRITING if write else _READING:
                driver.execute(f"PRAGMA {pragma}")
            engine = create_engine(
                "sqlite://", creator=lambda: driver, poolclass=NullPool, hide_parameters=True
            )
            with engine.connect() as conn:
                try:
                    work(SqliteLink(driver, conn, self.path, at_rest, turn, guard))
                finally:
                    guard.unlock()

        async def connected() -> None:
            async with aiosqlite.connect(uri, **options) as db:
                await db.execute(cast(str, on_its_thread))

        with contextlib.closing(guard):
            if threads.uses_gevent():  # aiosqlite's thread would be a greenlet on this one
                with contextlib.closing(sqlite3.connect(uri, **options)) as driver:
                    on_its_thread(driver)
            else:
                asyncio.run(connected())

    def reach(self, create: bool) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise StorageError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and history-store needs 3.35 "
                "or later. Use a newer Python or system, or PostgreSQL."
            )
        if self.path is None:
            return
        if self.path.is_dir():
            raise StorageError(f"{self.name} is a folder. Give the path of a database file.")
        if not self.path.is_file():
            if not create:
                raise SchemaError(
                    f"There is no database at {self.name}. "
                    "Check the path, or create one with: history-store migrate"
                )
            with contextlib.suppress(FileExistsError):  # another process was first
                _create_private(self.path)
        self._file = self.path.stat()

    def is_replaced(self) -> bool:
        return _is_replaced(self.path, self._file)

    def needs_set_up(self, conn: Connection) -> bool:
        if self.path and is_read_only(self.path):
            return False
        return conn.exec_driver_sql("PRAGMA journal_mode").scalar() not in ("wal", "memory")

    def set_up(self, link: Link, upgrading_from: str | None) -> None:
        cast(SqliteLink, link).when_free("PRAGMA journal_mode=WAL")
        if self.path and upgrading_from:
            stamp = f"{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}"
            self.backup(link, Path(f"{self.path}.schema-{upgrading_from}-{stamp}.bak"))

    def explain(self, error: BaseException, committing: bool) -> StorageError | None:
        code = _code(error)
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return _stayed_locked(self.path)
        if isinstance(error, OSError):
            return StorageError(
                f"Cannot use {error.filename or self.name}: {error.strerror}. "
                "Its folder must exist and be writable."
            )
        if _is_unreadable(error):
            damaged = StorageError(f"{self.name} {_DAMAGED}")
            damaged.__suppress_context__ = True  # the driver's error quotes the text
            return damaged
        if code in _REMEDIES:
            return StorageError(f"{self.name} {_REMEDIES[code]}")
        return None if code is None else StorageError(f"{self.name} refused: {error}")

    def backup(self, link: Link, target: Path) -> None:
        if target.exists():
            raise InvalidInputError(f"{target} exists already. Choose another name.")
        _create_private(target)
        try:
            with contextlib.closing(sqlite3.connect(target)) as destination:
                cast(SqliteLink, link).driver.backup(destination)
        except BaseException:
            target.unlink()
            raise


def is_read_only(path: Path) -> bool:
    """A write needs the folder too, for the files that SQLite keeps beside the database."""
    if not os.access(path, os.W_OK):
        return True
    return not (os.access(path.parent, os.W_OK) or os.access(f"{path}-wal", os.W_OK))


def address_of(path: Path, mode: str) -> str:
    """SQLite creates the -wal and -shm files even for a reader. `immutable=1` stops that."""
    return f"{path.as_uri()}?{f'mode={mode}' if _at_rest(path) is None else 'immutable=1'}"


def _at_rest(path: Path | None) -> int | None:
    """When a file was last changed, if we cannot write to it and nobody has it open."""
    if not (path and path.exists() and is_read_only(path)) or Path(f"{path}-wal").exists():
        return None
    return path.stat().st_mtime_ns


def _is_replaced(path: Path | None, file: os.stat_result | None) -> bool:
    """Whether the path no longer leads to this file."""
    try:
        return bool(path and file and not os.path.samestat(path.stat(), file))
    except (FileNotFoundError, NotADirectoryError):
        return True


def _stayed_locked(path: Path | None) -> UnavailableError:
    return UnavailableError(
        f"{path} stayed locked by another writer. Try again, or raise `timeout`."
    )


def _create_private(path: Path) -> None:
    path.touch(mode=0o600, exist_ok=False)


def _code(error: BaseException | None) -> int | None:
    extended = getattr(error, "sqlite_errorcode", None)
    return None if extended is None else extended & 0xFF


def _is_unreadable(error: BaseException) -> bool:
    """SQLite checks its pages but not the values in them, so damage may show only in Python."""
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith("Could not decode")
    return isinstance(error, json.JSONDecodeError | UnicodeDecodeError)
