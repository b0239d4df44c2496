"""Running operations inside a caller's own transaction, for `using`.

There is no queue, no thread and no commit. Each call has a savepoint, so that one which fails
leaves nothing behind and the caller's transaction can go on.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, ForeignKeyConstraint, Row
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import await_

from store.db.engine import schema, sharing, waiting
from store.db.engine.address import SqliteAddress
from store.db.engine.backend import Backend, Link, explained
from store.db.engine.database import Database
from store.db.engine.queue import Call, CallOrder, Role
from store.db.engine.waiting import Pending
from store.errors import InvalidInputError, SchemaError
from store.models import Model

T = TypeVar("T")

BlockingSource = Connection | Session
AsyncSource = AsyncConnection | AsyncSession

# A connection serves one task at a time, however many stores use it.
_source_locks: WeakKeyDictionary[AsyncSource, asyncio.Lock] = WeakKeyDictionary()


def checked(source: object, *, blocking: bool) -> BlockingSource | AsyncSource:
    if isinstance(source, scoped_session | async_scoped_session):  # as Flask-SQLAlchemy has
        source = source()
    if isinstance(source, AsyncConnection) and not source.sync_connection:
        raise InvalidInputError("The connection is not open yet. Use `async with engine.begin()`.")
    if isinstance(source, BlockingSource if blocking else AsyncSource):
        return source
    raise InvalidInputError(
        "`using` takes a SQLAlchemy Connection or Session on SyncHistoryStore, and an "
        f"AsyncConnection or AsyncSession on HistoryStore. This is {type(source).__name__}."
    )


class Borrowed(Database):
    """The database of `own`, reached through a caller's connection or session."""

    def __init__(self, own: Database, source: BlockingSource | AsyncSource) -> None:
        super().__init__(own.address, migrate=own.may_migrate, timeout=own.timeout)
        self._own: Database = own._own if isinstance(own, Borrowed) else own
        self._source = source
        self._is_checked = False
        self._sync: Any = getattr(source, "sync_connection", None) or getattr(
            source, "sync_session", source
        )
        self._identity_map = getattr(self._sync, "identity_map", None)

    @property
    def backend(self) -> Backend:
        return sharing.new_backend(self.address)

    def require_own(self, refusal: str) -> None:
        raise InvalidInputError(refusal)

    def submit(
        self,
        role: Role,
        work: Callable[[Link], Any],
        order: CallOrder | None = None,
        in_transaction: bool = True,
        needs: Sequence[Call] = (),
    ) -> Call:
        async def start() -> None:
            if not isinstance(self._source, AsyncSource):
                outcome.wait()
                return
            async with _source_locks.setdefault(self._source, asyncio.Lock()):
                for job in needs:
                    await waiting.in_thread(job.outcome.wait)
                await self._source.run_sync(lambda _: outcome.wait())

        outcome = _Deferred(lambda: self._run(role, work), start)
        return Call(role, work, self, self.timeout, outcome=outcome)

    def _run(self, role: Role, work: Callable[[Any], T]) -> T:
        if role == "job":
            return work(None)
        try:
            conn = self._connection()
            if not self._is_checked:
                self._check(conn)
                self._is_checked = True
            with _savepoint(conn, keep=role == "write"):
                return work(SimpleNamespace(conn=conn))
        except Exception as error:
            failure = explained(self.backend, error)
        raise failure

    def _connection(self) -> Connection:
        source = self._sync
        # A closed session would begin another transaction by itself, which nobody commits. The
        # only sign that it was closed is that it has a new identity map.
        is_reset = getattr(source, "identity_map", None) is not self._identity_map
        if is_reset and not source.in_transaction():
            raise InvalidInputError("`using` needs an open transaction. This Session is closed.")
        try:
            conn: Connection = source.connection() if isinstance(source, Session) else source
            if not conn.in_transaction():
                conn.begin()
            _driver(conn)  # which fails if the connection was lost in this transaction
        except InvalidRequestError as error:  # its later sentences may quote the caller's data
            cause = error.args[0].partition(". ")[0].rstrip(".")
            raise InvalidInputError(f"`using` needs an open transaction. {cause}.") from None
        return conn

    def _check(self, conn: Connection) -> None:
        """Make sure that the connection leads to this store, and that its schema is current."""
        name = self.address.name
        if not self._leads_here(conn):
            raise InvalidInputError(
                f"The connection has another database or schema than {name}, or another server."
            )
        if conn.dialect.name == "postgresql":  # where the store's own connection has checked it
            return
        if schema.is_behind(found := schema.revision(conn), name, self.may_migrate):
            self._upgrade(conn, found)
        if conn.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal":
            _result(conn, self._own.guard_files())

    def _upgrade(self, conn: Connection, found: str | None) -> None:
        if not _driver(conn).in_transaction:
            self._ask_own(conn, schema.revision)
        elif found is None:  # the caller holds the file's lock, so no other connection could do it
            with sharing.process.upgrading:
                schema.upgrade(conn)
        if schema.revision(conn) != schema.revisions()[-1]:
            raise SchemaError(
                f"Run `history-store migrate` on {self.address.name} before your transaction."
            )

    def _leads_here(self, conn: Connection) -> bool:
        if not isinstance(self.address, SqliteAddress):
            if conn.dialect.name != "postgresql":
                return False
            ours, theirs = self._ask_own(conn, _home), _home(conn)
            if theirs and theirs.server_start is None:
                return bool(ours and ours[:2] == theirs[:2])
            return ours == theirs
        if conn.dialect.name != "sqlite" or self.address.path is None:
            return False
        file = conn.exec_driver_sql("PRAGMA database_list").all()[0].file
        return Path(file).resolve() == self.address.path.resolve()

    def _ask_own(self, conn: Connection, operation: Callable[[Connection], T]) -> T:
        """Run it on the store's own connection, whose first call makes the tables."""
        return _result(conn, self._own.read_autocommit(operation))


def _result(conn: Connection, call: Pending[T]) -> T:
    return await_(call) if conn.dialect.is_async else call.result()


def _home(conn: Connection) -> Row[Any] | None:
    """Where a PostgreSQL connection finds the store's tables.

    The time at which a server started tells it from any other, even from a copy of itself. A
    standby gives none: it may be the store's own, and cannot take a misplaced write.
    """
    return conn.exec_driver_sql(
        """SELECT current_database(), relnamespace::regnamespace::text,
            CASE WHEN NOT pg_is_in_recovery() THEN pg_postmaster_start_time() END AS server_start
        FROM pg_class WHERE oid = to_regclass('history_keys')"""
    ).first()


class _Deferred(Pending[T]):
    """A call that runs when its result is asked for, so that it ends when its caller does."""

    def __init__(self, run: Callable[[], T], start: Callable[[], Awaitable[None]]) -> None:
        super().__init__()
        self._run = run
        self._start = start

    def wait(self, seconds: float | None = None) -> None:
        if not self.is_done:
            try:
                self.settle(self._run())
            except Exception as error:
                self.settle(error=error)

    async def ended(self) -> None:
        await self._start()


@contextlib.contextmanager
def _savepoint(conn: Connection, *, keep: bool) -> Iterator[None]:
    """A read is rolled back, which undoes any settings that it made for the transaction."""
    is_sqlite = conn.dialect.name == "sqlite"
    if is_sqlite and not keep:
        yield
        return
    if not (is_sqlite and _driver(conn).in_transaction):
        if conn.dialect.detect_autocommit_setting(conn.connection):
            raise InvalidInputError(
                "The connection is in autocommit mode, so it has no transaction to work in."
            )
        if is_sqlite:  # sqlite3 begins only at an INSERT, and a savepoint before that would commit
            conn.exec_driver_sql("BEGIN IMMEDIATE")
    with conn.begin_nested() as savepoint:
        if is_sqlite and not conn.exec_driver_sql("PRAGMA foreign_keys").scalar():
            for table in Model.metadata.tables.values():
                for key in table.foreign_key_constraints:
                    conn.exec_driver_sql(_cascade(key))
        yield
        if not keep:
            savepoint.rollback()


def _cascade(key: ForeignKeyConstraint) -> str:
    """Does a foreign key's deleting. SQLite's own cannot be switched on inside a transaction."""
    same = " AND ".join(f"{each.parent.name} = OLD.{each.column.name}" for each in key.elements)
    child, parent = key.table.name, key.referred_table.name
    return (
        f"CREATE TEMP TRIGGER IF NOT EXISTS {child}_follow_{parent} AFTER DELETE ON main.{parent} "
        f"BEGIN DELETE FROM {child} WHERE {same}; END"
    )


def _driver(conn: Connection) -> Any:
    return conn.connection.driver_connection
