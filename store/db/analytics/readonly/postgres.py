"""Read-only SQL on PostgreSQL.

It runs in a read-only transaction that is never committed. That alone would allow COPY TO, DO
and SET. So the text is declared as a cursor, which can only be a query, and sent as a prepared
statement, which cannot hold a second statement.
"""

import asyncio
import contextlib
import re
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, TypeVar

import asyncpg

from store import inputs
from store.db.analytics.readonly.results import ONLY_READS, QueryResult, refused, too_slow
from store.db.engine import waiting
from store.db.engine.backend import explained
from store.db.engine.postgres.backend import Postgres
from store.errors import InvalidInputError

T = TypeVar("T")

_DECLARE = "DECLARE answer NO SCROLL CURSOR FOR "
_FETCH = "FETCH 2000 FROM answer"
_EXPLAIN = re.compile(r"\s*EXPLAIN\b(\s*\([\w\s,]*\)|\s+ANALY[SZ]E\b|\s+VERBOSE\b)*", re.IGNORECASE)
# Citus declares master_run_on_worker stable, though it runs any command on a connection of its own.
_VOLATILE_FUNCTIONS = r"""
    SELECT DISTINCT proname::text FROM pg_catalog.pg_proc
    WHERE (provolatile = 'v' OR proname = 'master_run_on_worker')
      AND 'internal'::regtype <> ALL (proargtypes)
      AND proname !~ '^(random|gen_random_uuid|clock_timestamp|timeofday|pg_sleep|pg_\w+_size)$'
"""
_NOT_A_QUERY = ("42601", "42P11", "0A000", "25006")  # SQLSTATEs


@contextlib.contextmanager
def query(server: Postgres, sql: str, timeout: float) -> Iterator[QueryResult]:
    connection = waiting.block_on_loop(server.connect(timeout))

    def wait(step: Coroutine[Any, Any, T]) -> T:
        try:
            return waiting.block_on_loop(asyncio.wait_for(step, timeout + 1))
        except (asyncpg.QueryCanceledError, TimeoutError) as error:
            raise too_slow(timeout) from error
        except (asyncpg.PostgresConnectionError, OSError) as error:
            raise explained(server, error) from error
        except (asyncpg.PostgresError, asyncpg.InterfaceError, ValueError, OverflowError) as error:
            if isinstance(error, InvalidInputError):
                raise
            state = getattr(error, "sqlstate", None)
            raise refused(error, ONLY_READS if state in _NOT_A_QUERY else "") from error

    def rows() -> Iterator[Sequence[Any]]:
        while page := wait(connection.fetch(_FETCH)):
            yield from page

    try:
        wait(_begin(connection, timeout))
        if explain := _EXPLAIN.match(sql):
            plan = wait(_run(connection, f"{explain[0]} {_DECLARE}{sql[explain.end() :]}"))
            yield QueryResult(["QUERY PLAN"], iter(plan))
        else:
            wait(_run(connection, _DECLARE + sql))
            columns = wait(connection.prepare(_FETCH, name="")).get_attributes()
            yield QueryResult([column.name for column in columns], rows())
    finally:
        # A connection that broke has rolled back too.
        with contextlib.suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            waiting.block_on_loop(connection.close(timeout=5))


async def _begin(connection: "asyncpg.Connection[Any]", timeout: float) -> None:
    await connection.execute(
        "BEGIN READ ONLY; SET LOCAL TIME ZONE 'UTC'; SET LOCAL cursor_tuple_fraction = 1; "
        f"SET LOCAL statement_timeout = {min(int(timeout * 1000) + 1, inputs.MAX_COUNT)}"
    )


async def _run(connection: "asyncpg.Connection[Any]", statement: str) -> list[Any]:
    await _refuse_side_effects(connection, statement)
    return await connection.fetch(statement)


async def _refuse_side_effects(connection: "asyncpg.Connection[Any]", statement: str) -> None:
    """Refuse a call to a volatile function: `lo_export` and its like ignore READ ONLY.

    Only the server can tell a call from the same word in a string or a comment. So it prepares a
    copy in which those words are misspelled. If that fails, one of them was a call.
    """
    names = "|".join(re.escape(name) for (name,) in await connection.fetch(_VOLATILE_FUNCTIONS))
    # U&"..." can spell any name in escapes.
    suspect = re.compile(rf'(?<![a-z_])(?:{names})(?![\w$])|(?<=U&")', re.IGNORECASE)
    if not suspect.search(statement):
        return
    await connection.prepare(statement, name="")  # report an ordinary mistake first
    try:
        await connection.prepare(suspect.sub(r"refused_\g<0>", statement), name="")
    except asyncpg.PostgresError:
        raise InvalidInputError(
            f"The query calls a volatile function, which could change something. {ONLY_READS}"
        ) from None
