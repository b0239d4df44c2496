"""An analyst's own SQL, on a connection of its own that the database will not let write."""

from contextlib import AbstractContextManager

from store import inputs
from store.db.analytics.readonly import postgres, sqlite
from store.db.analytics.readonly.results import QueryResult
from store.db.engine.database import Database
from store.db.engine.postgres.backend import Postgres
from store.db.engine.sqlite.backend import Sqlite
from store.errors import InvalidInputError


def query(database: Database, sql: str) -> AbstractContextManager[QueryResult]:
    """Run one statement, blocking. Rows are fetched as they are read, until the block ends."""
    if not sql.strip() or inputs.clean(sql) != sql:
        raise InvalidInputError("The query is empty, or holds NUL or bytes that are not UTF-8.")
    database.read_autocommit(lambda _conn: None).result()  # opens it, which checks its schema
    match database.backend:
        case Postgres() as server:
            return postgres.query(server, sql, database.timeout)
        case Sqlite(path=path) if path:
            return sqlite.query(path, sql, database.timeout)
    raise InvalidInputError("A database in memory cannot be opened a second time.")
