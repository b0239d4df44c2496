"""PostgreSQL through asyncpg. Each connection has a thread, and an event loop on that thread."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import asyncpg
from sqlalchemy import Connection, NullPool
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.util import await_

from store.db.engine.address import PostgresAddress
from store.db.engine.backend import Link, PoolLimits
from store.db.engine.postgres.loop import Loop, Watch
from store.db.engine.queue import Role
from store.errors import InvalidInputError, OutcomeUnknownError, StorageError, UnavailableError

_SCHEMA_LOCK = int.from_bytes(b"history")
_UPGRADE_SECONDS = 24 * 3600
# While Citus hides its shards from the catalogue, asyncpg takes a second to look up an array type.
_SHOW_SHARDS = """
    SELECT set_config('citus.override_table_visibility', 'off', false)
    WHERE current_setting('citus.version', true) IS NOT NULL
"""

# By SQLSTATE class or code.
_CONNECTION_LOST = ("08", "57P")
_TRY_AGAIN = ("40", "53300", "55P03", "57014")
_READ_ONLY = "25006"
_DISK_FULL = "53100"
_STATEMENT_MIX_UP = ("26000", "42P05")
_WRONG_SETTINGS = ("28", "3D", "42", "22")
# Citus gives several of these no SQLSTATE of their own, and translates none of them.
_WORKER_LOST = re.compile(
    "connection to the remote node|failure on connection marked as essential"
    "|could not commit transaction for shard|failed to COPY to shard|connection not open"
)
_BROKEN = (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class PostgresLink:
    def __init__(self, server: "Postgres", watch: Watch, conn: Connection) -> None:
        assert watch.driver
        self.conn = conn
        self._server = server
        self._watch = watch
        self._driver = watch.driver
        self._losses = server.losses
        self._seconds = self.timeout = 0.0
        conn.info["fetch"] = lambda sql, parameters: await_(self._driver.fetch(sql, *parameters))

    def is_usable(self) -> bool:
        if self._watch.has_news():  # a server speaks unasked only to say goodbye
            return False
        # When one connection is lost, the others lead to the same dead or demoted server.
        is_trusted = self._losses == self._server.losses and not self.conn.invalidated
        return is_trusted and not self._driver.is_closed()

    def set_time_limits(self, seconds: float, timeout: float) -> None:
        self._watch.seconds = self._seconds = min(seconds, _UPGRADE_SECONDS)
        self.timeout = min(timeout, _UPGRADE_SECONDS)

    def lock_timeout_ms(self) -> int:
        return _milliseconds(self._seconds * 0.95)  # so that the server answers before we give up

    def begin(self, write: bool) -> None:
        # Settings for the transaction alone hold behind a pooler too, and cost no trip.
        level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        lock_limit = f"SET LOCAL lock_timeout = {self.lock_timeout_ms()}"
        self._execute(
            f"BEGIN ISOLATION LEVEL {level}; {lock_limit}; "
            f"SET LOCAL statement_timeout = {_milliseconds(self.timeout)}"
        )
        # On a Citus worker only the limit on statements holds, which is too long for a call that
        # has queued. Citus passes a setting on only if it is asked to, and gets the setting alone.
        if self._seconds < self.timeout * 0.9:
            self._execute("SET LOCAL citus.propagate_set_commands = 'local'")
            self._execute(lock_limit)
        self._watch.seconds = self.timeout * 1.05  # the server's own refusal says more

    def commit(self) -> None:
        self._execute("COMMIT")

    def rollback(self) -> None:
        try:
            if not self._driver.is_closed() and self._driver.is_in_transaction():
                self._execute("ROLLBACK")
        except (*_BROKEN, asyncpg.PostgresError):
            self._driver.terminate()

    @contextlib.contextmanager
    def migrating(self) -> Iterator[None]:
        self.timeout = _UPGRADE_SECONDS
        self.begin(write=True)
        self._execute(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        yield
        self.commit()

    def _execute(self, sql: str) -> None:
        await_(self._driver.execute(sql))


class Postgres:
    is_remote = True
    # The server shares one flush among concurrent commits by itself. A transaction that holds one
    # channel cannot deadlock, waits for no other channel's lock, and stays on one shard.
    groups_channels = False

    def __init__(self, address: PostgresAddress) -> None:
        self.name = address.name
        # Neither exports nor writes that wait for locks may take every connection.
        size = 10
        shares: dict[Role, int] = {
            "read": size,
            "write": size - 1 or 1,
            "long_read": size // 2 or 1,
        }
        self.pools: Sequence[PoolLimits] = [PoolLimits(size, shares)]
        self.losses = 0
        self._address = address
        self._hosts = list(address.dsns)  # the one that answered last comes first
        self._tls = ssl.create_default_context() if address.system_trust else None

    def serve(self, write: bool, seconds: float, work: Callable[[Link], None]) -> None:
        watch = Watch()

        async def connected() -> None:
            watch.driver = driver = await self.connect(seconds)
            watch.task, watch.seconds = asyncio.current_task(), min(seconds, _UPGRADE_SECONDS)
            options: dict[str, Any] = {
                "async_creator_fn": lambda: asyncio.sleep(0, driver),
                "prepared_statement_cache_size": 300,
            }
            if self._address.pgbouncer:  # a named statement would stay on some other connection
                options.update(prepared_statement_cache_size=0, prepared_statement_name_func=str)
            engine = create_async_engine(
                "postgresql+asyncpg://",
                connect_args=options,
                isolation_level="AUTOCOMMIT",  # the link begins and ends transactions itself
                poolclass=NullPool,
                hide_parameters=True,
            )
            try:
                has_citus = bool(await driver.fetch(_SHOW_SHARDS))
                conn = await engine.connect()
                conn.info["has_citus"] = has_citus
                await conn.run_sync(lambda sync: work(PostgresLink(self, watch, sync)))
            finally:
                driver.terminate()  # a polite close waits for the server, which may be frozen
                await asyncio.sleep(0)
            await conn.invalidate()

        with contextlib.closing(Loop(watch)) as loop:
            loop.run_until_complete(connected())

    async def connect(self, seconds: float) -> "asyncpg.Connection[Any]":
        """Connect to the first host that takes writes. A silent one uses only its share of time."""
        failures: list[Exception] = []
        hosts = self._hosts
        for place, dsn in enumerate(hosts):
            try:
                connection = await asyncpg.connect(
                    dsn,
                    ssl=self._tls,
                    timeout=seconds / len(hosts),
                    statement_cache_size=0 if self._address.pgbouncer else 200,
                    max_cached_statement_lifetime=0,  # which would keep a timer for each
                )
            except (ValueError, OverflowError) as error:
                if not isinstance(error, ssl.SSLError):  # its text may quote the password
                    raise InvalidInputError(
                        "The PostgreSQL URL is malformed. Check its hosts, ports and options. "
                        "To verify a server, give sslrootcert=FILE or sslrootcert=system."
                    ) from None
                failures.append(error)
            except (*_BROKEN, asyncpg.PostgresError) as error:
                failures.append(error)
            else:
                self._hosts = hosts[place:] + hosts[:place]
                return connection
        reasons = "; ".join(_first_line(error) or "no answer in time" for error in failures)
        if any(_state(error).startswith(_WRONG_SETTINGS) for error in failures):
            raise StorageError(
                f"{self.name} refused the connection: {reasons}. Check the URL."
            ) from failures[-1]
        raise UnavailableError(
            f"Cannot connect to {self.name}: {reasons}. "
            "Check the URL, and that the server is running."
        ) from failures[-1]

    def reach(self, create: bool) -> None:
        """Creating a database is its operator's job."""

    def is_replaced(self) -> bool:
        return False

    def needs_set_up(self, conn: Connection) -> bool:
        return False

    def set_up(self, link: Link, upgrading_from: str | None) -> None:
        """Backing a database up before an upgrade is its operator's job."""

    def explain(self, error: BaseException, committing: bool) -> StorageError | None:
        state = _state(error)
        _withhold_values(error)
        lost_worker = _is_worker_lost(error)
        lost = not lost_worker and (
            state.startswith(_CONNECTION_LOST) or isinstance(error, _BROKEN)
        )
        if lost or state == _READ_ONLY:
            self.losses += 1
        if (lost or lost_worker) and committing:
            return OutcomeUnknownError(
                f"{self.name} did not confirm a write, which may or may not be stored. "
                "One with a message_id is safe to repeat."
            )
        if lost:
            return UnavailableError(f"{self.name} stopped answering. The next call reconnects.")
        reason = _first_line(error)
        if lost_worker:
            return UnavailableError(f"{self.name} cannot reach a worker: {reason}. Try again.")
        if state.startswith((*_TRY_AGAIN, _READ_ONLY)):
            return UnavailableError(f"{self.name} could not serve this now: {reason}. Try again.")
        if state == _DISK_FULL:
            return StorageError(f"{self.name} cannot grow: the disk is full. Nothing was written.")
        if state in _STATEMENT_MIX_UP:
            return StorageError(f"{self.name} is behind a pooler. Add ?pgbouncer=true to the URL.")
        return StorageError(f"{self.name} refused: {reason}") if state else None

    def backup(self, link: Link, target: Path) -> None:
        raise InvalidInputError(
            "Back up PostgreSQL with its own tool: pg_dump --format=custom --table='history_*' URL"
        )


def _is_worker_lost(error: BaseException) -> bool:
    """Whether a Citus coordinator says so. The connection to the coordinator is then still good."""
    return getattr(error, "severity_en", None) == "ERROR" and bool(_WORKER_LOST.match(str(error)))


def _milliseconds(seconds: float) -> int:
    return max(int(seconds * 1000), 1)


def _state(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def _withhold_values(error: BaseException) -> None:
    """The server quotes a row that it refuses, and asyncpg an argument that it cannot encode."""
    if isinstance(error, asyncpg.PostgresError):
        vars(error).update(detail=None, context=None)
        if str(error).startswith("invalid input for query argument"):
            error.args = ("a value does not fit its column",)
    elif _state(error):  # a caller's own driver, such as psycopg
        error.args = (_first_line(error),)
