"""Erasure at scale, and beside other work."""

import asyncio
import itertools
import json
from collections import Counter
from types import SimpleNamespace

import pytest

from store import HistoryStore, SyncHistoryStore
from store.db import directory
from store.db.engine import sharing
from store.db.engine.database import Database
from store.db.erasure import forgetting, scrubbing, usage
from tests.db.engine import writers
from tests.support import postgres as pg
from tests.support.exchanges import reply
from tests.support.traces import on_disk


@pytest.fixture
def rewrites(monkeypatch):
    """Grows by one each time that a SQLite file is really rewritten."""
    done, rewrite = [], scrubbing._rewrite

    def noting(*arguments):
        done.append(rewrite(*arguments))
        return done[-1]

    monkeypatch.setattr(scrubbing, "_rewrite", noting)
    return done


async def test_a_file_is_rewritten_only_when_something_went_and_once_for_eight(
    sqlite_url, rewrites
):
    async with HistoryStore(sqlite_url) as history:
        for person in range(8):
            await history.add(person % 3, f"MARMOT{person}", author_id=person, guild_id=1)
        for nothing in ({"author_id": "nobody"}, {"channel": "none"}, {"guild_id": 2}):
            erased = await history.forget(**nothing)
            assert (erased.messages, erased.scrubbed, rewrites) == (0, True, [])
        all_eight = await asyncio.gather(*(history.forget(author_id=n) for n in range(8)))
        assert {(each.messages, each.scrubbed, each.warning) for each in all_eight} == {
            (1, True, None)
        }
        assert len(rewrites) == 1
        assert b"marmot" not in on_disk(sqlite_url)


async def test_a_preference_that_was_cleared_leaves_no_id_after_forget(sqlite_url):
    async with HistoryStore(sqlite_url) as history:
        await history.set_preferences("MARMOT", max_messages=5)
        await history.set_preferences("MARMOT")
        assert (await history.forget(author_id="MARMOT")).scrubbed
        assert b"marmot" not in on_disk(sqlite_url)


async def test_a_rewrite_that_was_put_off_is_owed_even_after_a_restart(sqlite_url, rewrites):
    async with HistoryStore(sqlite_url) as history:
        for key in "ab":
            await history.add(key, "MARMOT")
        await history.search("MARMOT")
        await history.delete_channel("a")
        erased = await history.forget(channel="b", scrub=False)
        assert (erased.messages, erased.scrubbed, erased.warning, rewrites) == (1, False, None, [])
    async with HistoryStore(sqlite_url) as history:
        assert (await history.forget(author_id="nobody")).scrubbed
        assert len(rewrites) == 1
        assert b"marmot" not in on_disk(sqlite_url)


def test_what_another_process_removes_during_a_rewrite_stays_owed(sqlite_url, monkeypatch):
    """That process also finishes a rewrite of its own first, so the count of removals restarts."""
    empty_wal, once = scrubbing._empty_wal, iter([True])

    def after_the_other(link):
        if next(once, False):
            assert other.forget(channel="none").scrubbed
            other.delete("c", 2)
        return empty_wal(link)

    with SyncHistoryStore(sqlite_url) as history, SyncHistoryStore(sqlite_url) as other:
        history.add("c", "first", message_id=1)
        history.add("c", "MARMOT", message_id=2)
        monkeypatch.setattr(sharing.process, "shared", {})  # the other gets an engine of its own
        assert other.search("MARMOT")
        history.delete("c", 1)
        monkeypatch.setattr(scrubbing, "_empty_wal", after_the_other)
        history.forget(channel="none")
        assert other.forget(channel="none").scrubbed
        assert b"marmot" not in on_disk(sqlite_url)


@pytest.mark.parametrize("scope", [{"guild_id": 1}, {"author_id": "ann"}])
def test_an_erasure_ends_though_the_bot_answers_between_all_its_batches(sync, monkeypatch, scope):
    in_batches, numbers = forgetting._commit_batches, itertools.count()

    def answer():
        key = next(numbers)
        assert key < 20, "the erasure does not end"
        sync.add(key, "question", author_id="ann", guild_id=1)
        sync.add_response(key, reply())

    def answering(database, batch):
        def write(operation):
            answer()
            return database.write(operation)

        in_batches(SimpleNamespace(write=write), batch)

    answer()
    monkeypatch.setattr(forgetting, "_commit_batches", answering)
    assert sync.forget(**scope).messages
    assert sync.stats(0, author_id="ann").turns == 0


def test_more_turns_than_fit_a_batch_all_lose_their_person(sync, monkeypatch):
    monkeypatch.setattr(usage, "_TURNS_PER_BATCH", 2)
    for _ in range(5):
        sync.add_usage("c", {"input_tokens": 1, "output_tokens": 1}, author_id="ann")
    sync.forget(author_id="ann")
    assert (sync.stats().turns, sync.stats(author_id="ann").turns) == (5, 0)


def test_the_command_can_put_the_rewrite_off(command, sqlite_url):
    command("--db", sqlite_url, "add", "c", "MARMOT")
    forget = ["--db", sqlite_url, "forget", "--channel", "c", "--yes", "--json"]
    results = [json.loads(command(*forget, *flag).stdout) for flag in (["--no-scrub"], [])]
    assert [(each["messages"], each["scrubbed"]) for each in results] == [(1, False), (0, True)]


@pytest.mark.slow
async def test_a_person_in_2000_channels_is_erased_in_batches(history, monkeypatch):
    def lines(channel):
        people = ["ann"] if channel % 2 else ["ann", "ben"]  # half are private, and go whole
        said = [{"role": "user", "content": "hello", "author_id": id} for id in people]
        return [*said, {"role": "assistant", "content": "hi"}]

    await history.import_legacy({f"c{channel}": lines(channel) for channel in range(2000)})
    assert await history.search("hello")
    calls, submit = Counter(), Database.submit

    def counting(self, role, *arguments, **options):
        calls[role] += 1
        return submit(self, role, *arguments, **options)

    monkeypatch.setattr(Database, "submit", counting)
    erased = await history.forget(author_id="ann")
    assert (erased.messages, erased.channels) == (3000, 1000)
    assert 5 < calls["write"] <= calls.total() < 40
    assert (await history.stats()).messages == 2000


@pytest.mark.slow
async def test_an_erasure_does_not_deadlock_with_another_process(postgres_url):
    async with HistoryStore(postgres_url) as history:
        await history.stats()
        with writers.running(writers.swarm, postgres_url, 100) as (_, reports):
            assert reports.poll(120)
            for _ in range(3):
                adds = (history.add(key, "MARMOT", author_id="ann") for key in range(100))
                await asyncio.gather(*adds)
                assert (await history.forget(author_id="ann")).messages >= 100  # with answers
            said = set()
            while reports.poll():
                said.add(reports.recv())
        assert said == {"all have written"}
        assert (await history.stats(author_id="ann")).messages == 0
        assert (await history.stats(author_id="ann")).turns == 0
    count = "select deadlocks from pg_stat_database where datname = current_database()"
    assert pg.query(postgres_url, count) == [(0,)]


async def test_an_import_makes_a_channel_anew_that_is_erased_as_it_begins(
    postgres_url, monkeypatch
):
    create = directory.create_channels

    def create_and_lose(conn, bot, keys):
        made = create(conn, bot, keys)
        if not made:
            pg.query(postgres_url, "DELETE FROM history_channels")
            pg.query(postgres_url, "DELETE FROM history_keys")
        return made

    async with HistoryStore(postgres_url) as history:
        await history.add("c", "erased")
        monkeypatch.setattr(directory, "create_channels", create_and_lose)
        assert (await history.import_legacy({"c": [("Is it far?", "Not very.")]})).added == 2
        assert [message.text for message in await history.recent("c")] == [
            "Is it far?",
            "Not very.",
        ]
