"""Finds the table of messages in a database."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from store.db.engine import address, schema
from store.db.engine.postgres.url import PostgresAddress
from store.errors import InvalidInputError
from store.importers import chats, guesser
from store.importers.databases import llm, sqlite
from store.importers.formats import FORMATS
from store.importers.lines import NoHistoryError
from store.importers.options import Options
from store.importers.sources import Source
from store.importers.values import Reading

_MAX_NAMED = 12
# The Agents SDK's advanced sessions copy a conversation's messages for each of its branches.
_ON_MAIN_BRANCH = "SELECT message_id FROM message_structure WHERE branch_id = 'main'"
_ON_A_BRANCH = f"SELECT message_id FROM message_structure EXCEPT {_ON_MAIN_BRANCH}"


class Tables(Protocol):
    tables: list[str]
    views: list[str]

    def columns(self, table: str) -> list[str]: ...

    def first(self, table: str) -> dict[str, Any] | None:
        """Any one row, without the cost of sorting."""

    def rows(self, table: str) -> Iterator[dict[str, Any]]:
        """Oldest first."""


def is_database(path: Path) -> bool:
    return sqlite.is_in_use(path) or sqlite.header(path).startswith(sqlite.MARK)


@contextmanager
def open_source(
    where: address.Address, stem: str, options: Options, reading: Reading
) -> Iterator[Source]:
    if isinstance(where, PostgresAddress):
        with _connect(where) as server:
            yield _source(server, _chosen(server, options, reading), None, set())
        return
    with sqlite.connect(Path(where.name)) as file:
        if llm.is_log(file) and not options.table:
            yield Source(stem, partial(llm.records, file))
            return
        table, hidden = _chosen(file, options, reading), set()
        if {"message_structure", "turn_usage"} <= set(file.tables):
            if "message_data" in (file.first(table) or ()):
                hidden = {row["message_id"] for row in file.query(_ON_A_BRANCH)}
            reading.skip(chats.OTHER_BRANCHES, len(hidden))
        # Two tables of one file are two conversations.
        yield _source(file, table, f"{stem}/{table}" if options.table else stem, hidden)


def advice_if_foreign(where: address.Address) -> str | None:
    """What to tell someone who takes another program's database of messages for a store."""
    if not _is_foreign(where):
        return None
    return (
        f"{where.name} holds another program's messages, which only `import` reads. "
        f"Run: history-store import {where.name} --db YOUR_STORE"
    )


def _is_foreign(where: address.Address) -> bool:
    if isinstance(where, address.SqliteAddress) and not (where.path and where.path.is_file()):
        return False
    with suppress(InvalidInputError), _connect(where) as database:
        if any(name.endswith(schema.VERSION_TABLE) for name in database.tables):
            return False
        is_log = isinstance(database, sqlite.ForeignSqlite) and llm.is_log(database)
        return is_log or any(
            _is_products(database, name, Options()) or _is_guessed(database, name, Options())
            for name in database.tables
        )
    return False  # whoever opens it next will say what is wrong


def _connect(where: address.Address) -> AbstractContextManager[Tables]:
    if isinstance(where, address.SqliteAddress):
        return sqlite.connect(Path(where.name))
    from store.importers.databases import postgres  # asyncpg is slow to import

    return postgres.connect(where)


def _source(database: Tables, table: str, stem: str | None, hidden: set[int]) -> Source:
    def rows() -> Iterator[tuple[str, Any]]:
        for number, row in enumerate(database.rows(table), 1):
            if not hidden or row["id"] not in hidden:
                yield f"{table}, row {number}", row

    return Source(stem or table, rows, is_table=True)


def _chosen(database: Tables, options: Options, reading: Reading) -> str:
    is_store = schema.VERSION_TABLE in database.tables
    tables = [name for name in database.tables if not (is_store and name.startswith("history_"))]
    if options.table:
        for name in (*database.tables, *database.views):
            if name.casefold() == options.table.casefold():
                return name
        raise InvalidInputError(f"There is no table {options.table!r}. It has: {_listed(tables)}.")
    # A product's other tables, such as its tools or its ratings, can look like messages too.
    found = [name for name in tables if _is_products(database, name, options)] or [
        name for name in tables if _is_guessed(database, name, options)
    ]
    if len(found) > 1:
        raise InvalidInputError(
            f"Several tables may hold messages: {_listed(found)}. Choose one with --table NAME."
        )
    if is_store and not found:
        raise InvalidInputError(
            "This database is a history store. Use `history-store copy` or, to merge it with "
            "another, export it and import the export."
        )
    if not found and any(name.endswith("checkpoints") for name in tables):
        raise InvalidInputError(
            "These are LangGraph's checkpoints, which only LangGraph can unpack. For each thread, "
            'pass {thread_id: graph.get_state(config).values["messages"]} to import_legacy().'
        )
    if not found:
        raise NoHistoryError(_why_none(database, tables, options))
    if database.first(found[0]) is None:
        raise NoHistoryError(f"It holds no conversations: the table {found[0]} has no rows.")
    others = _listed([name for name in tables if name not in found])
    reading.note(f"Read the table {found[0]}. Other tables: {others}.")
    return found[0]


def _why_none(database: Tables, tables: list[str], options: Options) -> str:
    empty = [name for name in tables if database.first(name) is None]
    if empty == tables:
        return f"The database is empty. Its tables have no rows: {_listed(tables)}."
    for name in empty:
        if guesser.is_chat_row(dict.fromkeys(database.columns(name), ""), options):
            return (
                f"The table of messages, {name}, has no rows. If the messages are in another, "
                f"give --table NAME. It has: {_listed(tables)}."
            )
    return (
        f"No table has rows that are known to be messages (it has: {_listed(tables)}). Give "
        "--table NAME, and name its columns, as in --field text=NAME --field role=NAME."
    )


def _is_products(database: Tables, table: str, options: Options) -> bool:
    """Whether a named format knows the table, by its columns or by a row."""
    columns, row = database.columns(table), database.first(table)
    source = Source("", lambda: [("", row)], is_table=True)
    formats = (format for format in FORMATS if options.format in (None, format.name))
    return any(format.has_table(columns) or format.fits(source) for format in formats)


def _is_guessed(database: Tables, table: str, options: Options) -> bool:
    row = database.first(table)
    return row is not None and guesser.is_chat_row(row, options)


def _listed(names: list[str]) -> str:
    return (", ".join(names[:_MAX_NAMED]) or "none") + " and more" * (len(names) > _MAX_NAMED)
