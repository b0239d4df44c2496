"""No copy that the store made of a SQLite file outlives an erasure."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from store import HistoryStore, SyncHistoryStore, transfer
from store.db.erasure import scrubbing
from tests.support.stored import restore
from tests.support.traces import on_disk


@pytest.mark.parametrize("revision", ["0003", "0006"])
async def test_the_copy_from_before_an_upgrade_goes_with_the_first_erasure(sqlite_url, revision):
    await restore(revision, "sqlite", sqlite_url)
    folder = Path(sqlite_url).parent
    async with HistoryStore(sqlite_url) as history:
        await history.forget(author_id=1, dry_run=True)
        [copy] = folder.glob("*.bak")
        Path(f"{copy}-wal").write_text("Miso")
        transfer.backup(history, folder / "mine.bak")
        assert (await history.forget(author_id=1)).scrubbed
    assert b"miso" not in on_disk(sqlite_url)
    assert sorted(path.name for path in folder.iterdir()) == ["history.db", "mine.bak"]


def test_a_copy_that_cannot_be_deleted_is_named(sqlite_url):
    Path(f"{sqlite_url}.schema-0003-x.bak").mkdir()
    with SyncHistoryStore(sqlite_url) as history:
        erased = history.forget(author_id=1)
    assert erased.scrubbed is False
    assert "schema-0003-x.bak" in erased.warning


@pytest.mark.slow
def test_a_file_is_scrubbed_however_large_it_is_for_the_timeout(sqlite_url):
    with SyncHistoryStore(sqlite_url) as history:
        history.add("c", "MARMOT")
    with contextlib.closing(sqlite3.connect(sqlite_url)) as connection:
        connection.execute("CREATE TABLE ballast AS SELECT zeroblob(40000000)")
    with SyncHistoryStore(sqlite_url, timeout=1) as history:
        assert history.forget(channel="c").scrubbed
    assert b"marmot" not in on_disk(sqlite_url)


def test_the_command_fails_until_it_could_scrub(command, sqlite_url, monkeypatch):
    monkeypatch.setattr(scrubbing, "_READER_SECONDS", 0)
    command("--db", sqlite_url, "add", "c", "MARMOT")
    forget = ["--db", sqlite_url, "forget", "--channel", "c", "--yes"]
    with contextlib.closing(sqlite3.connect(sqlite_url)) as reader:
        reader.executescript("begin; select * from history_messages")
        assert command(*forget, "--no-scrub").exit_code == 0
        failed = command(*forget)
    assert (failed.exit_code, "open reader" in failed.stderr) == (1, True)
    assert command(*forget).exit_code == 0
