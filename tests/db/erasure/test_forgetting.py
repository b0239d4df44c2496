import asyncio
import contextlib
import io
import json
import random
import sqlite3
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from store import HistoryStore
from store.db.messages import removal
from store.db.search import index
from store.errors import InvalidInputError
from tests.support.exchanges import reply, texts
from tests.support.rules import check_context
from tests.support.traces import on_disk

ALICE = {"author": "Alicename", "author_id": "aliceid77"}
BOB = {"author": "Bob", "author_id": "bobid"}
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


async def test_nothing_is_left_of_a_person(history, everything):
    async def summarizer(*material):
        return "They spoke of " + ("MARMOT1" if "MARMOT1" in str(material) else "MARMOT2")

    await history.set_preferences(ALICE["author_id"], max_messages=3)
    await history.add("c", "MARMOT1", message_id=1, metadata={"nick": "Alicename"}, **ALICE)
    await history.add_response("c", reply())
    await history.add(ALICE["author_id"], "MARMOT2 in private", dm=True, **ALICE)
    await history.add_response(ALICE["author_id"], reply("MARMOT2, you say"))
    for number in range(12):
        await history.add("c", f"Bob's line {number} " + "filler " * 30, **BOB)
    assert await history.search("MARMOT1")
    assert "MARMOT1" in await history.summarize("c", summarizer, max_tokens=200)

    await history.edit("c", 1, "MARMOT2")
    assert await history.search("MARMOT1") == []
    context = await history.context("c", max_tokens=300, recall="MARMOT1 MARMOT2")
    assert "MARMOT1" not in str(context.for_openai())
    assert "MARMOT2" in await history.summarize("c", summarizer, max_tokens=200)
    assert "marmot2" in everything()

    before = await history.stats()
    preview = await history.forget(author_id=ALICE["author_id"], dry_run=True)
    assert await history.stats() == before
    erased = await history.forget(author_id=ALICE["author_id"])
    for counts in (preview, erased):
        assert (counts.messages, counts.channels, counts.preferences) == (4, 1, 1)
    assert erased.summaries == preview.summaries > 0
    assert erased.warning is None
    left = everything()
    assert [word for word in ("marmot", "alicename", "aliceid") if word in left] == []
    after = await history.stats()
    assert (after.messages, after.input_tokens, after.cost_usd) == (12, 20, before.cost_usd)
    assert len(await history.search("filler", limit=20)) == 12
    assert await history.add("c", "MARMOT1", message_id=1, **ALICE) is None


async def test_only_a_persons_own_channels_and_dms_go_whole(history):
    me, other = {"author_id": 42}, {"author_id": 7}
    ann, ben = {"author": "Ann"}, {"author": "Ben"}
    dm = {"dm": True}
    cases = [  # key, owner, details, speakers, the lines that stay beside a greeting, is it named
        (42, None, dm, [ann, ben], None, False),
        (42, None, dm, [me, other], None, False),
        ("x", None, dm, [me | ann, ann, {}], None, False),
        ("x", 42, {"dm": False}, [other, ben], None, False),
        ("x", None, dm, [me | ann, ben], 1, True),
        ("x", None, dm, [me, other], 1, False),
        ("x", None, dm, [{}], 1, False),
        (42, None, dm, [other], 1, False),
        (42, 7, dm, [{}], 1, False),
        (42, 7, dm, [me], 0, True),
        (42, None, {}, [{}], 1, True),
        ("x", None, {}, [me, me], 0, True),
        ("x", None, {}, [me, {}, other], 2, True),
        (42, None, {"guild_id": 1}, [me, other], 1, False),
    ]
    for case in cases:
        key, owner, details, speakers, staying, is_named = case
        await history.set_channel(key, owner_id=owner)
        await history.add(key, "greeting", role="assistant")
        for speaker in speakers:
            await history.add(key, "line", **details, **speaker)
        preview = await history.forget(author_id=42, dry_run=True)
        erased = await history.forget(author_id=42, scrub=False)
        expected = [] if staying is None else ["greeting"] + ["line"] * staying
        assert (await texts(history), erased.channels) == (expected, staying is None), case
        assert (f"Channel {key} " in (erased.warning or "")) == is_named, case
        assert preview == replace(erased, scrubbed=None), case
        await history.delete_channel(key)


async def test_forget_names_a_channel_that_it_left_in_doubt(history):
    for name in ("Ann", "Annie"):
        await history.add(42, "line", author=name)
    for dry_run in (True, False):
        erased = await history.forget(author_id=42, dry_run=dry_run)
        assert (erased.messages, erased.warning[:15]) == (0, "Channel 42 may ")


@pytest.mark.parametrize("deleted", [True, False])
async def test_replies_in_private_go_though_the_persons_lines_went_before(
    history, everything, deleted
):
    line = await history.add("private", "mine", dm=True, at=LONG_AGO, **ALICE)
    await history.add("private", "MARMOT", role="assistant")
    await (
        history.delete("private", line) if deleted else history.forget(before=datetime(2021, 1, 1))
    )
    assert (await history.forget(author_id=ALICE["author_id"])).channels == 1
    assert [word for word in ("marmot", "aliceid") if word in everything()] == []


async def test_a_shared_channel_does_not_become_its_last_speakers_own(history, everything):
    await history.add("general", "greeting", role="assistant")
    for person in (ALICE, BOB):
        await history.add("general", "line", **person)
    for person in (ALICE, BOB):
        assert (await history.forget(author_id=person["author_id"])).channels == 0
        assert person["author_id"] not in everything()
    assert await texts(history) == ["greeting"]


async def test_retention_that_empties_a_channel_leaves_no_id(history, everything):
    await history.add("private", "mine", dm=True, **ALICE)
    await history.add_response("private", reply())
    await history.forget(before=datetime.now(UTC))
    assert "aliceid" not in everything()


@pytest.mark.parametrize("later", [[], ["I am back"]])
async def test_a_reply_under_way_does_not_bring_a_channel_back(history, sql, later):
    await history.add("private", "MARMOT", dm=True, **ALICE)
    context = await history.context("private")
    await history.forget(author_id=ALICE["author_id"])
    for text in later:
        await history.add("private", text)
    late, _ = await asyncio.gather(
        history.add_response("private", reply("MARMOT, you say"), context=context),
        history.add_response("z", reply()),
    )
    assert (late.text, late.seq) == ("MARMOT, you say", 0)
    assert await texts(history) == [*later, "Hello."]
    assert sql("select count(*) from history_channels") == [(len(later) + 1,)]
    assert sql("select count(*), count(channel) from history_usage") == [(2, 1)]


async def test_a_reply_to_someone_just_forgotten_is_charged_to_nobody(history, sql):
    await history.add("c", "earlier", **BOB)
    await history.add("c", "question", **ALICE)
    context = await history.context("c")
    await history.forget(author_id=ALICE["author_id"])
    await history.add_response("c", reply(), context=context)
    assert sql("select author_id from history_usage") == [(None,)]


async def test_an_imported_conversation_goes_with_the_person_who_is_its_key(history, sql):
    await history.import_legacy({42: [("hello", "hi")], 43: [("mine", "yours")]})
    assert (await history.forget(author_id=42)).messages == 2
    assert sql("select key from history_channels") == [("43",)]


async def test_filters_narrow_one_another_and_spare_other_bots(history, url, sql):
    async with HistoryStore(url, bot="other") as other:
        for store in (history, other):
            await store.set_preferences(ALICE["author_id"], max_messages=3)
            for channel, guild in (("a", 1), ("b", 1), ("c", 2)):
                await store.add(channel, "old", at=LONG_AGO, guild_id=guild, **ALICE)
                await store.add(channel, "new", **ALICE)
                await store.add_response(channel, reply())
        cutoff = LONG_AGO + timedelta(1)
        erased = await history.forget(author_id=ALICE["author_id"], guild_id=1, before=cutoff)
        assert (erased.messages, erased.preferences) == (2, 0)
        assert (await history.forget(channel="a", guild_id=2)).messages == 0
        assert (await history.forget(author_id=ALICE["author_id"], channel="c")).messages == 3
        assert (await history.forget(guild_id=1)).channels == 2
        assert await texts(history) == []
        assert (await history.forget(author_id=ALICE["author_id"])).preferences == 1
        assert (await other.stats()).messages == 9
    named = "select bot, count(*), count(author_id) from history_turns group by bot order by bot"
    assert sql(named) == [("default", 3, 0), ("other", 3, 3)]
    assert sql("select bot from history_preferences") == [("other",)]


async def test_forget_refuses_to_guess(history):
    await history.add("c", "kept")
    for filters in ({}, {"dry_run": True}, {"author_id": "", "channel": "c"}, {"before": "90d"}):
        with pytest.raises(InvalidInputError):
            await history.forget(**filters)
    assert await texts(history) == ["kept"]


async def test_retention_may_cut_a_tool_exchange_anywhere(history, sql):
    steps = [
        await history.add("c", "look", **ALICE),
        await history.add_response("c", reply("Looking.", "a", "b")),
        await history.add_tool_result("c", "a", "one"),
        await history.add_tool_result("c", "b", "two"),
        await history.add_response("c", reply("Found.")),
        await history.add("c", "thanks", **ALICE),
    ]
    for step in steps[1:]:
        assert (await history.forget(before=step.at)).messages == 1
        check_context(await history.context("c"))
    assert sql("select count(*), count(author_id), count(seq) from history_turns") == [(2, 0, 0)]


async def test_retention_dates_an_undated_message_by_its_import(history):
    await history.import_legacy({42: [("hello", "hi")]})
    assert (await history.forget(before=LONG_AGO)).messages == 0
    assert (await history.forget(before=datetime.now(UTC))).messages == 2


async def test_a_bot_writes_between_the_batches_of_an_erasure(history, url, monkeypatch):
    monkeypatch.setattr(removal, "BATCH", 10)
    monkeypatch.setattr("store.db.engine.queue.GIVE_WAY_AFTER", 0)
    await history.add_messages("old", [{"role": "user", "content": "x"}] * 150)
    left = set()
    async with HistoryStore(url) as bot:
        await bot.add("live", "hello")
        erasing = asyncio.create_task(history.forget(channel="old"))
        while not erasing.done():
            await bot.add("live", "hello")
            left.add(len([m async for m in bot.messages() if m.channel == "old"]))
    assert (await erasing).messages == 150
    assert left - {0, 150}


async def test_an_erasure_that_was_cut_short_can_be_finished(history, monkeypatch, sql):
    await history.add("private", "mine", dm=True, **ALICE)
    await history.add_messages("private", [{"role": "assistant", "content": "about her"}] * 5)
    remove, batches = removal.remove, iter([True, False])

    def fail_on_the_second(*arguments):
        assert next(batches), "the power went"
        remove(*arguments)

    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="power"):
        patch.setattr(removal, "BATCH", 2)
        patch.setattr(removal, "remove", fail_on_the_second)
        await history.forget(author_id=ALICE["author_id"])
    assert (await history.forget(author_id=ALICE["author_id"])).messages == 4
    assert sql("select * from history_channels") == []


async def test_the_copies_left_by_rebalanced_pages_are_scrubbed(sqlite_url):
    """With secure_delete alone, some of these stay in the file."""
    chance = random.Random(0)
    async with HistoryStore(sqlite_url) as history:
        people = [f"person{chance.randrange(8)}x" for _ in range(3000)]
        await asyncio.gather(
            *(
                history.add(chance.randrange(9), p + "." * chance.randrange(300), author_id=p)
                for p in people
            )
        )
        for person in sorted(set(people))[:-1]:
            assert (await history.forget(author_id=person)).scrubbed
            assert person.encode() not in on_disk(sqlite_url)


async def test_forget_says_when_a_reader_kept_it_from_scrubbing(sqlite_url):
    async with HistoryStore(sqlite_url, timeout=1) as history:
        await history.add("c", "MARMOT", **ALICE)
        with contextlib.closing(sqlite3.connect(sqlite_url)) as reader:
            reader.executescript("begin; select * from history_messages")
            erased = await history.forget(channel="c")
        assert (erased.messages, erased.scrubbed) == (1, False)
        assert "open reader" in erased.warning
        assert (await history.forget(channel="c")).scrubbed
        assert b"marmot" not in on_disk(sqlite_url)


async def test_forget_says_when_the_index_could_not_be_rewritten(sqlite_url, monkeypatch):
    def refused(conn):
        conn.exec_driver_sql("PRAGMA query_only=ON")  # a stand-in for a full disk
        try:
            purge(conn)
        finally:
            conn.exec_driver_sql("PRAGMA query_only=OFF")

    purge = index.purge
    monkeypatch.setattr(index, "purge", refused)
    async with HistoryStore(sqlite_url) as history:
        await history.add("c", "MARMOT")
        erased = await history.forget(channel="c")
        assert (erased.messages, erased.scrubbed) == (1, False)
        assert "(attempt to write a readonly database)" in erased.warning
        with contextlib.closing(sqlite3.connect(sqlite_url, timeout=0)) as other:
            other.execute("begin immediate")  # the lock is free again


def test_the_command_shows_what_it_would_erase_and_asks(sync, cli, monkeypatch):
    sync.add("c", "old", at=LONG_AGO, **BOB)
    sync.add("c", "new", **ALICE)
    sync.add("c", "kept", **BOB)
    for answer in ("", "\n", "no\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        asked = cli("forget", "--older-than", "90d")
        assert (asked.exit_code, asked.stdout) == (1, "This would erase 1 message.\n")
        assert "--yes" in asked.stderr
    assert (
        json.loads(cli("forget", "--channel", "c", "--dry-run", "--json").stdout)["messages"] == 3
    )
    for mistake in ([], ["--older-than", "3m"], ["--older-than", "9" * 20 + "d"], ["--author", ""]):
        assert cli("forget", "--yes", *mistake).exit_code == 1
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert cli("forget", "--older-than", "90d").stdout.endswith("Erased 1 message.\n")
    assert cli("forget", "--author", ALICE["author_id"], "--yes").stdout == "Erased 1 message.\n"
    assert [message.text for message in sync.messages()] == ["kept"]


async def test_a_summary_under_way_does_not_bring_a_person_back(history, everything):
    async def summarizer(*material):
        await history.forget(author_id=ALICE["author_id"])
        return "They spoke of MARMOT" if "MARMOT" in str(material) else "Filler"

    await history.add("c", "MARMOT", **ALICE)
    for _ in range(12):
        await history.add("c", "filler " * 30, **BOB)
    await history.summarize("c", summarizer, max_tokens=200)
    assert "marmot" not in everything()


async def test_usage_that_outlives_a_reply_holds_none_of_its_words(history, everything):
    counts = {"model": "llama3", "prompt_eval_count": 10, "eval_count": 5, "done": True}
    await history.add_response(
        "c", counts | {"message": {"role": "assistant", "content": "MARMOT"}}
    )
    await history.add_response("c", counts | {"response": "MARMOT", "context": [987654321]})
    await history.forget(channel="c")
    assert (await history.stats()).input_tokens == 20
    assert "marmot" not in everything()
    assert "987654321" not in everything()
