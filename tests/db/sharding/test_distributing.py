"""`history-store distribute`, and what is particular to a store on a cluster."""

import asyncio
import json
import shutil
import threading
import time
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest

from store import HistoryStore, SyncHistoryStore, UnavailableError
from store.db import sharding
from store.db.engine import schema
from store.transfer import export, import_file
from tests.support import citus, media
from tests.support.archives import exported, fill, records
from tests.support.exchanges import reply
from tests.support.postgres import query

on_a_cluster = pytest.mark.citus


@pytest.fixture
def undistributed(postgres):
    with postgres.undistributed() as url:
        yield url


def findings(command, url):
    checked = command("check", "--json", "--db", url)
    return {found["check"]: found for found in json.loads(checked.stdout)}


def rows_that_mention(url, word):
    """The tables and shards, on any node, that have the word in a row."""
    tables = "SELECT relname FROM pg_class WHERE relkind = 'r' AND relname LIKE 'history\\_%'"
    found = []
    for node in citus.node_urls(url):
        raw = f"{node}?citus.override_table_visibility=off"
        searches = (
            f"SELECT '{table}' FROM {table} AS t WHERE t::text ILIKE '%{word}%'"
            for (table,) in query(raw, tables)
            if table[-1].isdigit() or node == url  # on a worker, the others only lead to shards
        )
        found += [row for search in searches for row in query(raw, search)]
    return found


def test_distribute_needs_citus(cli, backend, url, sql):
    refused = cli("distribute")

    assert refused.exit_code == 1
    assert ("has no Citus" if backend == "postgresql" else "Only PostgreSQL") in refused.stderr
    assert not Path(url).exists()
    assert backend == "sqlite" or sql("SELECT to_regclass('history_keys')") == [(None,)]


@on_a_cluster
def test_a_full_store_is_distributed_whole_and_only_once(undistributed, command):
    def distribute(*options):
        return command("distribute", "--db", undistributed, *options)

    with SyncHistoryStore(undistributed) as history:
        fill(history)
        history.search("word")
        before = exported(history)

        assert "would lock history_keys, history_channels" in distribute("--dry-run").stdout
        assert "not distributed" in findings(command, undistributed)["cluster"]["detail"]
        assert distribute("--shards", 6).stdout.endswith("Distributed.\n")
        assert "already: 6 shards" in distribute().stdout
        assert "has 6 shards already" in distribute("--shards", 8).stderr

        assert exported(history) == before
        assert [hit.text for hit in history.search("mended")] == ["mended"]
        assert history.add("new", "on the same connections").seq == 1
    found = findings(command, undistributed)
    assert "6 shards" in found["cluster"]["detail"] and "old rows" not in found
    assert sum(name.startswith("worker") for name in found) >= 2
    assert "error" not in {each["status"] for each in found.values()}


@on_a_cluster
def test_a_store_in_a_schema_of_its_own_is_distributed(undistributed, command):
    query(undistributed, 'CREATE SCHEMA "MyBot"')
    url = f"{undistributed}?schema=MyBot"
    assert command("distribute", "--db", url, "--shards", 2).exit_code == 0

    with SyncHistoryStore(url) as history:
        fill(history)
    assert findings(command, url)["cluster"]["detail"].endswith("2 shards")


@on_a_cluster
def test_distribute_on_a_worker_points_to_the_coordinator(postgres_url, command):
    refused = command("distribute", "--db", citus.node_urls(postgres_url)[1])

    assert "coordinator's URL" in refused.stderr


@on_a_cluster
async def test_a_bot_that_runs_meanwhile_only_waits(undistributed, command):
    async with HistoryStore(undistributed, timeout=120) as history:
        await history.channels()
        sharded = asyncio.create_task(
            asyncio.to_thread(command, "distribute", "--db", undistributed)
        )

        async def talk(task):
            number = 0
            while not sharded.done():
                number += 1
                channel = f"{task}.{number // 5}"
                await history.add(channel, "hello")
                await history.add_response(channel, reply(), context=await history.context(channel))
            return number

        turns = sum(await asyncio.gather(*map(talk, range(4))))
        assert sharded.result().exit_code == 0
        assert (await history.stats()).messages == 2 * turns


@on_a_cluster
def test_check_finds_what_sharding_by_hand_left_behind(undistributed, command):
    with SyncHistoryStore(undistributed) as history:
        history.add("c", "hello")
    query(undistributed, "SELECT create_distributed_table('history_channels', 'id')")

    found = findings(command, undistributed)
    assert "history_messages" in found["cluster"]["detail"]
    assert (found["cluster"]["status"], found["old rows"]["status"]) == ("error", "warning")
    assert command("distribute", "--db", undistributed).exit_code == 0
    found = findings(command, undistributed)
    assert found["cluster"]["status"] == "ok" and "old rows" not in found


@on_a_cluster
def test_each_statement_of_a_turn_goes_to_one_shard(postgres_url):
    # The second setting refuses a statement for which Citus would copy rows between nodes.
    strict = "citus.multi_task_query_log_level=error&citus.max_intermediate_result_size=0"
    with SyncHistoryStore(f"{postgres_url}?{strict}") as history:
        for n in range(12):
            history.add("c", "a question " * 20, message_id=n)
            history.add("c", [media.block(media.png(seed=n))])
            context = history.context("c", max_tokens=600, recall="question")
            context.for_anthropic()
            history.add_response("c", reply("Looking.", f"call{n}"), context=context, reply_to=n)
            history.add_tool_result("c", f"call{n}", "found")
        assert len(history.recent("c", 100)) == 48


@on_a_cluster
async def test_writes_at_once_to_many_channels_need_no_two_phase_commit(postgres_url):
    async with HistoryStore(postgres_url) as history:
        await asyncio.gather(*(history.add(channel, "first") for channel in range(16)))
        [(before,)] = query(postgres_url, "SELECT txid_current()")
        await asyncio.gather(*(history.add(n % 16, "more") for n in range(160)))

    # The coordinator notes each such commit, and the new channels each took one.
    noted = query(
        postgres_url, "SELECT CAST(CAST(xmin AS text) AS bigint) FROM pg_dist_transaction"
    )
    assert [id for (id,) in noted if id > before] == []


@on_a_cluster
async def test_timeout_holds_when_the_lock_is_on_a_worker(postgres_url):
    async with HistoryStore(postgres_url, timeout=2) as history:
        await history.add("c", "first")
        blocker = await asyncpg.connect(postgres_url)
        await blocker.execute("BEGIN; SELECT 1 FROM history_channels WHERE id = 1 FOR UPDATE")

        async def seconds_to_fail(delay):
            await asyncio.sleep(delay)
            started = time.monotonic()
            with pytest.raises(UnavailableError):
                await history.add("c", "blocked")
            return time.monotonic() - started

        # The second call spends most of its time in the queue, and has only the rest for the lock.
        assert max(await asyncio.gather(seconds_to_fail(0), seconds_to_fail(0.4))) < 2.5
        await blocker.close()
        assert (await history.add("c", "second")).seq == 2


@on_a_cluster
def test_forgetting_a_person_leaves_no_row_on_any_node(undistributed, command):
    with SyncHistoryStore(undistributed) as history:
        for channel in range(12):
            history.add(channel, "hello", author_id="lin", guild_id=1)
            history.add(channel, "I keep bees", author="Ada", author_id="ada-77", guild_id=1)
            history.add_response(channel, reply())
        history.add("ada-77", [media.block(media.png())], author_id="ada-77", dm=True)
        history.set_channel("her chat", title="On bees", owner_id="ada-77")
        history.set_preferences("ada-77", max_messages=3)
        command("distribute", "--db", undistributed, "--shards", 4)
        assert len(history.search("bees", limit=20)) == 12
        assert len(rows_that_mention(undistributed, "bee")) > 4

        assert history.forget(author_id="ada-77").messages == 25  # with the 12 replies to her
    assert rows_that_mention(undistributed, "ada-77") == []
    assert (
        rows_that_mention(undistributed, "bees") == rows_that_mention(undistributed, " bee") == []
    )
    assert query(undistributed, "SELECT COUNT(*) FROM history_media") == [(0,)]
    assert rows_that_mention(undistributed, "hello")


@on_a_cluster
def test_an_export_beside_writers_has_each_channel_as_it_stood(postgres_url, tmp_path):
    stop = threading.Event()

    def write():
        for number in count():
            history.add_response(number % 20, reply())
            if stop.is_set():
                return

    with SyncHistoryStore(postgres_url) as history:
        history.import_legacy({channel: [("q", "a")] * 200 for channel in range(20)})
        (writer := threading.Thread(target=write)).start()
        try:
            export(history, tmp_path / "export.jsonl")
        finally:
            stop.set()
            writer.join()

    text = (tmp_path / "export.jsonl").read_text(encoding="utf-8")
    with SyncHistoryStore(":memory:") as restored:
        import_file(restored, tmp_path / "export.jsonl")
        stats = restored.stats()
    assert stats.messages == sum(channel["last_seq"] for channel in records(text, "channel"))
    assert stats.turns == stats.messages - 20 * 400


@on_a_cluster
def test_the_sql_command_cannot_write_by_way_of_a_worker(postgres_url, command):
    worker = urlsplit(citus.node_urls(postgres_url)[1])
    arguments = f"'{{{worker.hostname}}}', '{{{worker.port}}}', '{{DELETE FROM history_turns}}'"
    refused = command(
        "sql", "--db", postgres_url, f"SELECT master_run_on_worker({arguments}, true)"
    )

    assert "could change something" in refused.stderr


LATER_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", "{head}"

def upgrade():
    op.add_column("history_messages", sa.Column("mood", sa.Text()))
    op.execute("UPDATE history_messages SET mood = 'calm'")
    op.create_index("history_messages_by_mood", "history_messages", ["mood"])
    op.execute("CREATE VIEW history_moods AS SELECT mood FROM history_messages")
    op.create_table(
        "history_pins",
        sa.Column("channel_id", sa.BigInteger(), sa.ForeignKey("history_channels.id")),
    )
"""


@on_a_cluster
def test_a_later_migration_runs_and_its_new_table_is_sharded(postgres_url, tmp_path, monkeypatch):
    with SyncHistoryStore(postgres_url) as history:
        history.add("c", "hello")
    folder, known = shutil.copytree(schema.folder(), tmp_path / "later"), schema.revisions()
    (folder / "versions" / "9000_later.py").write_text(LATER_MIGRATION.format(head=known[-1]))
    monkeypatch.setattr(schema, "folder", lambda: folder)
    monkeypatch.setattr(schema, "revisions", lambda: [*known, "9000"])
    monkeypatch.setitem(sharding.SHARDED, "history_pins", "channel_id")

    with SyncHistoryStore(postgres_url) as history:
        assert history.add("c", "again").seq == 2
    assert query(postgres_url, "SELECT mood FROM history_messages WHERE seq = 1") == [("calm",)]
    pins = "SELECT shard_count FROM citus_tables WHERE table_name = 'history_pins'::regclass"
    assert query(postgres_url, pins) == [(citus.SHARDS,)]
