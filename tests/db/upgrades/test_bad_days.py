"""The bad days of an upgrade. The first release wrote schema 0003."""

import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest
from alembic import command as alembic
from alembic.config import Config

from store import HistoryStore
from tests.db.engine import writers
from tests.support import programs
from tests.support.stored import restore

TABLES = ("channels", "messages", "message_ids", "tool_calls", "turns", "summaries", "imports")
OLD_NAMES = ("alembic_version", *TABLES, "log", "usage", "tools", "daily", "dms")

# That release begins every change to a channel with one of these, or with the same clauses. If
# they all fail, a process of that release that outlives the upgrade can write no bad row.
OLD_FIRST_STEPS = [
    "SELECT history_channels.running_tokens FROM history_channels WHERE key = 'general'",
    "INSERT INTO history_channels (bot, key) VALUES ('default', 'new') "
    "ON CONFLICT (bot, key) DO NOTHING",
    "INSERT INTO history_turns (bot, called_at, day) "
    "VALUES ('default', '2026-03-01', '2026-03-01')",
]
# An upgrade from each schema is killed just after each of these.
FATAL_STATEMENTS = {
    "0003": (
        "INSERT INTO history_keys",
        "UPDATE history_turns SET channel_id",
        "CREATE INDEX history_channels_by_activity",
        "UPDATE history_tool_calls",
        "CREATE TABLE history_message_media",
    ),
    "0006": ("UPDATE history_turns SET question_seq", "UPDATE history_alembic_version"),
}


@pytest.fixture
async def old_url(backend, url):
    await restore("0003", backend, url)
    return url


@pytest.mark.slow
@pytest.mark.parametrize("revision", FATAL_STATEMENTS)
async def test_an_upgrade_that_is_killed_leaves_the_old_database_whole(
    revision, backend, url, sql, cli
):
    def contents():
        return {name: sorted(sql(f"SELECT * FROM history_{name}"), key=repr) for name in OLD_NAMES}

    await restore(revision, backend, url)
    before = contents()
    for statement in FATAL_STATEMENTS[revision]:
        with writers.running(writers.die_in_migration, url, statement) as (process, reports):
            assert writers.remaining(reports) == []
            process.join()
        assert process.exitcode == -signal.SIGKILL
        assert contents() == before

    assert cli("migrate").exit_code == 0
    assert cli("check").exit_code == cli("check", "--bot", "people").exit_code == 0
    assert len(contents()["messages"]) == len(before["messages"])


async def test_the_last_release_can_change_no_channel_after_the_upgrade(old_url, sql):
    for statement in OLD_FIRST_STEPS:
        sql(statement)
    async with HistoryStore(old_url) as history:
        await history.stats()

    for statement in OLD_FIRST_STEPS:
        with pytest.raises((sqlite3.Error, asyncpg.PostgresError)):
            sql(statement)


async def test_what_was_erased_before_the_upgrade_stays_counted_and_apart(old_url, sql):
    [(id,)] = sql("INSERT INTO history_channels (bot, key) VALUES ('default', 'x') RETURNING id")
    sql(f"DELETE FROM history_channels WHERE id = {id}")
    sql(OLD_FIRST_STEPS[-1])
    async with HistoryStore(old_url) as history:
        await history.add("new", "hello")
        assert ((await history.stats()).turns, (await history.stats("new")).turns) == (2, 0)

    assert sql("SELECT id FROM history_channels WHERE key = 'new'") == [(id + 1,)]
    assert sql("SELECT COUNT(*) FROM history_usage WHERE channel IS NULL") == [(1,)]


@pytest.mark.parametrize("by_alembic", [False, True])
async def test_the_first_forget_scrubs_what_was_deleted_before_the_upgrade(
    sqlite_url, by_alembic, monkeypatch
):
    await restore("0003", "sqlite", sqlite_url)
    with closing(sqlite3.connect(sqlite_url, isolation_level=None)) as old:
        old.execute("INSERT INTO history_search (rowid, terms) VALUES (999, 'zebra')")
        old.execute("DELETE FROM history_search WHERE rowid = 999")
    if by_alembic:
        monkeypatch.setenv("HISTORY_STORE_URL", sqlite_url)
        alembic.upgrade(Config(programs.ROOT / "alembic.ini"), "head")
    async with HistoryStore(sqlite_url) as history:
        assert (await history.forget(author_id="nobody")).scrubbed
    assert b"zebra" not in Path(sqlite_url).read_bytes()
