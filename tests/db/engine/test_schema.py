import tempfile
from pathlib import Path

import pytest
from alembic import command as alembic
from alembic.config import Config
from alembic.script import ScriptDirectory

from store import SchemaError, StorageError, SyncHistoryStore
from store.db.engine import schema
from tests.support import postgres as pg
from tests.support import programs

OBJECTS = {
    "sqlite": "SELECT name FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'",
    "postgresql": "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace "
    "AND relname NOT LIKE 'citus%'",
}


@pytest.fixture
def config(url, monkeypatch):
    monkeypatch.setenv("HISTORY_STORE_URL", url)
    return Config(programs.ROOT / "alembic.ini")


@pytest.fixture
def objects(sql, backend):
    return lambda: {name for (name,) in sql(OBJECTS[backend])}


def test_migrations_build_what_the_models_declare_and_leave_the_rest_alone(config, sql, objects):
    for table in ("messages", "channels", "alembic_version"):
        sql(f"CREATE TABLE {table} (version_num text)")
        sql(f"INSERT INTO {table} VALUES ('theirs')")
    theirs = objects()

    alembic.upgrade(config, "head")
    alembic.check(config)
    assert all(name.startswith("history_") for name in objects() - theirs)
    with SyncHistoryStore(migrate=False) as history:
        history.add("c", "hi")
        assert history.search("hi")

    alembic.downgrade(config, "base")
    assert {name for name in objects() if not name.startswith(schema.VERSION_TABLE)} == theirs
    for table in theirs:
        assert sql(f"SELECT * FROM {table}") == [("theirs",)]


def test_the_check_notices_a_schema_that_differs(config, sql):
    alembic.upgrade(config, "head")
    sql("DROP INDEX history_messages_by_day")
    with pytest.raises(Exception, match="history_messages_by_day"):
        alembic.check(config)


def test_the_files_names_give_alembics_order():
    walked = ScriptDirectory(schema.folder()).walk_revisions()
    assert [script.revision for script in walked][::-1] == schema.revisions()


def test_without_migrate_the_schema_is_only_checked(url, config, objects):
    alembic.upgrade(config, schema.revisions()[0])
    before = objects()
    with pytest.raises(SchemaError, match="history-store migrate"):
        SyncHistoryStore(url, migrate=False).recent("c")
    assert objects() == before


def test_a_database_from_a_newer_release_is_refused(url, sync, sql):
    sync.add("c", "hi")
    sql("UPDATE history_alembic_version SET version_num = '9999'")
    with pytest.raises(SchemaError, match="newer release"):
        SyncHistoryStore(url).add("c", "more")
    assert sql("SELECT count(*) FROM history_messages") == [(1,)]


def test_a_file_that_is_no_database_is_left_as_it_is(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my notes\n" * 100)
    with pytest.raises(StorageError, match="not a SQLite database"):
        SyncHistoryStore(path).add("c", "hi")
    assert path.read_text() == "my notes\n" * 100
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_folder_is_named_and_the_store_works_once_it_exists(tmp_path):
    with SyncHistoryStore(tmp_path / "missing" / "history.db") as history:
        with pytest.raises(StorageError, match="folder must exist"):
            history.add("c", "hi")
        (tmp_path / "missing").mkdir()
        assert history.add("c", "hi").seq == 1


def test_a_read_only_folder_is_named():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o555)
        done = programs.run(
            """
            import os, sys
            from store import StorageError, SyncHistoryStore
            SyncHistoryStore(":memory:").add("c", "loads every module while it still can")
            if os.geteuid() == 0:  # root may write anywhere
                os.setuid(65534)
            try:
                SyncHistoryStore(sys.argv[1]).add("c", "hi")
            except StorageError as error:
                print(error)
            """,
            f"{folder}/history.db",
        )
        assert "Permission denied" in done.stdout, done.stderr
        assert list(Path(folder).iterdir()) == []


def test_sqlite_is_durable(sqlite_url):
    def settings(conn):
        return [
            conn.exec_driver_sql(f"PRAGMA {p}").scalar() for p in ("journal_mode", "synchronous")
        ]

    with SyncHistoryStore(sqlite_url) as history:
        assert history.scope.database.write(settings).result() == ["wal", 2]


@pytest.mark.parametrize(("spelling", "schema"), [('"MyBot"', "MyBot"), ("MyBot", "mybot")])
def test_a_schema_may_have_capitals_in_its_name(postgres_url, spelling, schema):
    pg.query(postgres_url, f"create schema {spelling}")
    with SyncHistoryStore(f"{postgres_url}?schema=MyBot") as history:
        history.add("c", "hello")
        assert len(history.search("hello")) == 1
    assert pg.query(postgres_url, f'select text from "{schema}".history_log') == [("hello",)]
