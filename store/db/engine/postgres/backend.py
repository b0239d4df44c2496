"""PostgreSQL through asyncpg. Each connection has a thread, and an event loop on that thread."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import asyncpg
from sqlalchemy import Connection, NullPool
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.util import await_

from store.db.engine.backend import Link, PoolLimits
from store.db.engine.postgres import connecting, errors
from store.db.engine.postgres.loop import Loop, Watch
from store.db.engine.postgres.url import PostgresAddress
from store.db.engine.queue import Role
from store.errors import InvalidInputError, StorageError

_SCHEMA_LOCK = int.from_bytes(b"history")
_UPGRADE_SECONDS = 24 * 3600
# While Citus hides its shards from the catalogue, asyncpg takes a second to look up an array type.
_SHOW_SHARDS = """
    SELECT set_config('citus.override_table_visibility', 'off', false)
    WHERE current_setting('citus.version', true) IS NOT NULL
"""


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

    def set_time_limits(self, seconds: float, timeout: float, begins_write: bool = False) -> None:
        self._watch.seconds = self._seconds = min(seconds, _UPGRADE_SECONDS)
        self.timeout = min(timeout, _UPGRADE_SECONDS)

    def lock_timeout_ms(self) -> int:
        return _milliseconds(self._seconds * 0.95)  # so that the server answers before we give up

    def check_files(self) -> None:
        """They are the server's concern."""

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
        except (*errors.BROKEN, asyncpg.PostgresError):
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
        size = address.pool_size
        shares: dict[Role, int] = {
            "read": size,
            "write": size - 1 or 1,
            "long_read": size // 2 or 1,
        }
        self.pools: Sequence[PoolLimits] = [PoolLimits(size, shares)]
        self.losses = 0
        self._address = address
        self._hosts = list(address.dsns)  # the one that answered last comes first

    def serve(self, write: bool, seconds: float, work: Callable[[Link], None]) -> None:
        watch = Watch()

        async def connected() -> None:
            watch.driver = driver = await self.connect(seconds)
            watch.task, watch.seconds = asyncio.current_task(), min(seconds, _UPGRADE_SECONDS)
            engine = create_async_engine(
                "postgresql+asyncpg://",
                async_creator=lambda: asyncio.sleep(0, driver),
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
                connection = await connecting.connect(self._address, dsn, seconds / len(hosts))
            except (*errors.BROKEN, asyncpg.PostgresError) as error:
                failures.append(error)
            else:
                self._hosts = hosts[place:] + hosts[:place]
                return connection
        raise errors.for_connecting(self.name, failures) from failures[-1]

    def reach(self, create: bool) -> None:
        """Creating a database is its operator's job."""

    def is_replaced(self) -> bool:
        return False

    def needs_set_up(self, conn: Connection) -> bool:
        return False

    def set_up(self, link: Link, upgrading_from: str | None) -> None:
        """Backing a database up before an upgrade is its operator's job."""

    def explain(self, error: BaseException, committing: bool) -> StorageError | None:
        if errors.is_server_lost(error):
            self.losses += 1
        return errors.for_statement(self.name, error, committing)

    def backup(self, link: Link, target: Path) -> None:
        raise InvalidInputError(
            "Back up PostgreSQL with its own tool: pg_dump --format=custom --table='history_*' URL"
        )


def _milliseconds(seconds: float) -> int:
    return max(int(seconds * 1000), 1)
