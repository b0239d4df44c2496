"""Statements that are compiled once and run on the driver's cursor.

SQLAlchemy's work on each execution costs several times what the database does for a small
statement. So those that every turn runs go this way. They are still built from the models.
"""

import sqlite3
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cached_property, lru_cache, partial
from typing import Any, cast

from sqlalchemy import ClauseElement, Connection, Dialect, Table, bindparam, exc, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.sql.compiler import SQLCompiler

from store.models import UtcTime

Values = Mapping[str, Any]

_FEW_ROWS = 20


class Statement:
    """Give it a statement, or a function that builds one for a connection's database."""

    def __init__(self, source: ClauseElement | Callable[[Connection], ClauseElement]) -> None:
        self._source = source
        self._by_driver: dict[str, _Compiled] = {}

    def run(self, conn: Connection, values: Values) -> None:
        self.rows(conn, values)

    def changed_rows(self, conn: Connection, values: Values) -> int:
        """On SQLite this is twice as quick as RETURNING, which fills a temporary table."""
        compiled = self._compiled(conn)
        with closing(conn.connection.cursor()) as cursor:
            cursor.execute(compiled.sql, compiled.bind(values))
            return cursor.rowcount

    def run_many(self, conn: Connection, rows: Sequence[Values]) -> None:
        """Run it once for each row, in one trip."""
        if len(rows) == 1:
            self.run(conn, rows[0])
        elif rows:
            compiled = self._compiled(conn)
            conn.connection.cursor().executemany(compiled.sql, [*map(compiled.bind, rows)])

    def run_columns(self, conn: Connection, columns: Mapping[str, Sequence[Any]]) -> None:
        """As `run_many`, for rows that are given column by column."""
        compiled = self._compiled(conn)
        conn.connection.cursor().executemany(compiled.sql, compiled.bind_columns(columns))

    def rows(self, conn: Connection, values: Values) -> Sequence[Sequence[Any]]:
        compiled = self._compiled(conn)
        fetch = conn.info.get("fetch") or partial(_through_a_cursor, conn)
        return compiled.decode(fetch(compiled.sql, compiled.bind(values)))

    def first(self, conn: Connection, values: Values) -> Any:
        """The first row, with its columns as attributes, or None."""
        rows = self.rows(conn, values)
        return self._compiled(conn).named(*rows[0]) if rows else None

    def scalar(self, conn: Connection, values: Values) -> Any:
        rows = self.rows(conn, values)
        return rows[0][0] if rows else None

    def _compiled(self, conn: Connection) -> "_Compiled":
        dialect = conn.dialect
        if (compiled := self._by_driver.get(dialect.driver)) is None:
            source = self._source
            statement = source if isinstance(source, ClauseElement) else source(conn)
            compiled = self._by_driver[dialect.driver] = _Compiled(statement, dialect)
        return compiled


def _through_a_cursor(conn: Connection, sql: str, parameters: Any) -> Sequence[Sequence[Any]]:
    """Works with any driver. The store's own connections have a quicker `fetch` in their `info`."""
    with closing(conn.connection.cursor()) as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []


class _Compiled:
    def __init__(self, statement: ClauseElement, dialect: Dialect) -> None:
        compiled = cast(SQLCompiler, statement.compile(dialect=dialect))
        self.sql = compiled.string
        self._is_positional = compiled.positional
        self._names = compiled.positiontup or list(compiled.bind_names.values())
        binds = [compiled.binds[name] for name in self._names]
        self._constants = {
            name: bind.value
            for name, bind in zip(self._names, binds, strict=True)
            if not bind.required
        }
        self._encoders = [
            (place, encode)
            for place, bind in enumerate(binds)
            if (encode := bind.type.dialect_impl(dialect).bind_processor(dialect))
        ]
        self._columns = list(getattr(statement, "exported_columns", ()))
        # PostgreSQL's drivers give Python's types already.
        self._decoders = [
            (place, decode)
            for place, column in enumerate(self._columns)
            if dialect.name == "sqlite" or isinstance(column.type, UtcTime)
            if (decode := column.type.dialect_impl(dialect).result_processor(dialect, None))
        ]

    @cached_property
    def named(self) -> Any:
        return namedtuple("Row", [str(column.key) for column in self._columns], rename=True)

    def bind(self, values: Values) -> Any:
        if self._constants:
            values = {**self._constants, **values}
        parameters = [values[name] for name in self._names]
        for place, encode in self._encoders:
            parameters[place] = encode(parameters[place])
        return parameters if self._is_positional else self._by_name(parameters)

    def bind_columns(self, values: Mapping[str, Sequence[Any]]) -> list[Any]:
        columns = [values[name] for name in self._names]
        for place, encode in self._encoders:
            columns[place] = _encoded(columns[place], encode)
        rows = zip(*columns, strict=True)
        return list(rows if self._is_positional else map(self._by_name, rows))

    def decode(self, rows: Sequence[Sequence[Any]]) -> Sequence[Sequence[Any]]:
        if not self._decoders:
            return rows
        decoded = [*map(list, rows)]
        for place, decode in self._decoders:
            for row in decoded:
                if row[place] is not None:
                    row[place] = decode(row[place])
        return decoded

    def _by_name(self, parameters: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._names, parameters, strict=True))


def _encoded(cells: Sequence[Any], encode: Callable[[Any], Any]) -> list[Any]:
    """Days, flags and times of storing come in long runs, and each run is encoded once."""
    found = []
    last, encoded = object(), None
    for cell in cells:
        if cell != last:
            last, encoded = cell, encode(cell)
        found.append(encoded)
    return found


def is_conflict(error: Exception) -> bool:
    """Whether a row broke a key, as SQLAlchemy or any driver reports it."""
    state = getattr(error, "sqlstate", None) or ""
    return isinstance(error, exc.IntegrityError | sqlite3.IntegrityError) or state.startswith("23")


def upsert(conn: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has the `on_conflict_...` methods."""
    return sqlite.insert(table) if conn.dialect.name == "sqlite" else postgresql.insert(table)


def insert_many(conn: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Insert rows that all have the same keys, at the driver's speed."""
    if len(rows) == 1:
        # To bind a NULL takes sqlite3 longer than to bind a value, and most columns are NULL.
        names = tuple([name for name, value in rows[0].items() if value is not None])
        _insert(table, names).run(conn, rows[0])
    elif rows:
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        filled = {name: cells for name, cells in columns.items() if cells.count(None) < len(rows)}
        if conn.dialect.name == "postgresql" and len(rows) > _FEW_ROWS:
            _insert_as_arrays(conn, table, filled)
        else:
            _insert(table, tuple(filled)).run_columns(conn, filled)


@lru_cache(maxsize=256)
def _insert(table: Table, names: tuple[str, ...]) -> Statement:
    return Statement(table.insert().values({name: bindparam(name) for name in names}).inline())


def _insert_as_arrays(conn: Connection, table: Table, columns: dict[str, list[Any]]) -> None:
    """One statement for all the rows, where PostgreSQL would otherwise run one for each.

    Arrays are slow to encode, so a column that is the same in every row is sent as one value. The
    first column is always an array, whose length says how many rows there are.
    """
    _, *others = columns.items()
    same = {name: cells[0] for name, cells in others if cells.count(cells[0]) == len(cells)}
    varying = tuple([name for name in columns if name not in same])
    _insert_unnested(table, varying, tuple(same)).run(conn, columns | same)


@lru_cache(maxsize=256)
def _insert_unnested(table: Table, varying: tuple[str, ...], same: tuple[str, ...]) -> Statement:
    arrays = [bindparam(name, type_=postgresql.ARRAY(table.c[name].type)) for name in varying]
    values = [bindparam(name, type_=table.c[name].type) for name in same]
    rows = func.unnest(*arrays).table_valued(*varying).render_derived()
    return Statement(table.insert().from_select(varying + same, select(rows, *values)))
