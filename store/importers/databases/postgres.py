"""Somebody else's PostgreSQL database, read in one read-only snapshot."""

import asyncio
import json
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import asyncpg

from store.db.engine import waiting
from store.db.engine.postgres import connecting
from store.db.engine.postgres.url import PostgresAddress
from store.errors import InvalidInputError

_BATCH = 200
_CONNECT_SECONDS = 10

# `regclass` quotes a name, and adds its schema if that is not on the search path.
_TABLES = """
    SELECT c.oid::regclass::text AS name, c.relkind IN ('v', 'm') AS is_view
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm') AND NOT c.relispartition
      AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
      AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    ORDER BY 1
"""
# A counter shows the order of writing best, and a time of creation next best.
_ORDER = """
    SELECT quote_ident(attname) FROM pg_attribute, LATERAL (SELECT
        atttypid IN ('int4'::regtype, 'int8'::regtype)
            AND pg_get_serial_sequence($1, attname) IS NOT NULL AS is_counter,
        attname ~* '^(created|sent|inserted|time|date|ts$|at$)' AS is_time) kind
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
      AND (is_counter OR is_time) AND atttypid <> 'text'::regtype
    ORDER BY is_counter DESC, attnum LIMIT 1
"""


class ForeignPostgres:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        listed = _wait(connection.fetch(_TABLES))
        self._quoted = {name.replace('"', ""): name for name, _ in listed}
        self.tables = [name.replace('"', "") for name, is_view in listed if not is_view]
        self.views = [name.replace('"', "") for name, is_view in listed if is_view]

    def columns(self, table: str) -> list[str]:
        statement = _wait(self._connection.prepare(f"SELECT * FROM {self._quoted[table]}"))
        return [column.name for column in statement.get_attributes()]

    def first(self, table: str) -> dict[str, Any] | None:
        return next(self._select(table, "LIMIT 1"), None)

    def rows(self, table: str) -> Iterator[dict[str, Any]]:
        if table in self.views:
            return self._select(table, "")
        column = _wait(self._connection.fetchval(_ORDER, self._quoted[table]))
        return self._select(table, f"ORDER BY {f't.{column}, ' if column else ''}t.ctid")

    def _select(self, table: str, ending: str) -> Iterator[dict[str, Any]]:
        sql = f"SELECT row_to_json(t.*) FROM {self._quoted[table]} t {ending}"
        cursor = _wait(self._connection.cursor(sql))
        while batch := _wait(cursor.fetch(_BATCH)):
            yield from (json.loads(row) for (row,) in batch)


@contextmanager
def connect(address: PostgresAddress) -> Iterator[ForeignPostgres]:
    try:
        connection = _wait(_connect(address))
        try:
            _wait(connection.transaction(isolation="repeatable_read", readonly=True).start())
            yield ForeignPostgres(connection)
        finally:
            _wait(connection.close())
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        cause = str(error) or "no answer"
        raise InvalidInputError(f"The database cannot be read ({cause}).") from None


def _wait(step: Awaitable[Any]) -> Any:
    return waiting.block_on_loop(asyncio.wait_for(step, None))


async def _connect(address: PostgresAddress) -> Any:
    pooled = replace(address, pgbouncer=True)  # which is safe whether or not there is a pooler
    return await connecting.connect(pooled, address.dsns[0], _CONNECT_SECONDS)
