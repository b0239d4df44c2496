import asyncio
import dataclasses
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import time_machine

from store import HistoryStore, InvalidInputError
from store.db.messages import log
from tests.support.exchanges import reply, texts

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


async def test_a_message_comes_back_whole_after_a_restart(url):
    details = {
        "author": "Ada",
        "author_id": "7",
        "reply_to": "0",
        "at": NOON,
        "metadata": {"z": [1.5, None], "a": True},
    }
    async with HistoryStore(url) as history:
        # The first message of a channel and the later ones take different ways in.
        added = [await history.add(1, "x" * 600, message_id=n, **details) for n in (1, 2)]
    async with HistoryStore(url) as history:
        assert await history.recent("1") == added
        assert [message async for message in history.messages()] == added
    assert {name: getattr(added[1], name) for name in details} == details
    assert (added[1].channel, added[1].seq, added[1].content) == ("1", 2, "x" * 600)
    with pytest.raises(dataclasses.FrozenInstanceError):
        added[0].text = "changed"


async def test_blocks_are_kept_beside_their_text(history):
    blocks = [
        {"type": "text", "text": "look"},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
    ]
    await history.add("c", blocks)
    [message] = await history.recent("c")
    assert message.content == blocks
    assert message.text.startswith("look")


@pytest.mark.parametrize("blank", ["", " \n\t", [], [{"type": "text", "text": " "}]])
async def test_a_blank_message_is_not_stored(history, blank):
    assert await history.add("c", blank) is None
    assert await history.channels() == []


async def test_tasks_are_stored_in_the_order_that_they_called(history):
    said = ["slow to count " * 20_000, "first", " ", "second", "late " * 10_000, "third"]
    calls = [asyncio.create_task(history.add("c", text)) for text in said]
    refused = asyncio.create_task(history.add("c", "refused", at="noon"))
    cancelled = asyncio.create_task(history.add("c", "cancelled"))
    calls.append(asyncio.create_task(history.add("c", "last")))
    await asyncio.sleep(0)
    cancelled.cancel()
    await asyncio.gather(*calls)
    assert isinstance(refused.exception(), InvalidInputError)
    assert await texts(history) == [text for text in [*said, "last"] if text.strip()]


async def test_order_is_that_of_insertion_whatever_the_clock_says(history):
    with time_machine.travel(NOON, tick=False):
        for n in range(200):
            await history.add("c", str(n))
    await history.add("c", "200", at=NOON - timedelta(hours=1))
    found = await history.recent("c", 1000)
    assert [m.text for m in found] == await texts(history) == [str(n) for n in range(201)]
    assert [m.at for m in found] == [NOON] * 200 + [NOON - timedelta(hours=1)]


async def test_calls_made_together_keep_their_order_in_each_channel(history):
    await history.add("a", "first")
    calls = [history.add("abc"[n % 3], str(n)) for n in range(600)]
    added = await asyncio.gather(*calls)
    assert await texts(history, "b") == [str(n) for n in range(1, 600, 3)]
    assert (await history.recent("a", 1000))[1:] == added[::3]


@pytest.mark.parametrize("given, kept", [("a\x00b", "a\ufffdb"), ("hi \ud83d", "hi \ufffd")])
async def test_what_a_database_would_refuse_becomes_a_replacement_mark(history, sql, given, kept):
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {"q": given}}
    await history.add(given, given, author=given, metadata={given: given})
    await history.add(given, [call], role="assistant")
    said, called = await history.recent(given)
    assert (said.text, said.author, said.metadata) == (kept, kept, {kept: kept})
    assert called.content[0]["input"] == {"q": kept}
    assert sql("SELECT text, author FROM history_messages WHERE seq = 1") == [(kept, kept)]


async def test_ids_are_exact_text(history):
    ids = [1234567890123456789, 2**64 - 1, -1001234567890, "1712345678.000100", 0]
    for each in ids:
        await history.add(each, "hi", message_id=each, author_id=each, guild_id=each)
        assert await history.add(str(each), "hi", message_id=str(each)) is None
        [m] = await history.recent(str(each))
        assert m.channel == m.message_id == m.author_id == str(each)
    assert {channel.guild_id for channel in await history.channels()} == set(map(str, ids))


async def test_times_are_utc_whatever_the_zones_around(history, sql):
    with time_machine.travel(NOON.astimezone(ZoneInfo("America/New_York"))):
        for at in ("2026-11-01T01:30-04:00", "2026-11-01T01:30-05:00", "2026-11-01T17:30"):
            await history.add("c", "hi", at=datetime.fromisoformat(at))
        found = [message.at.isoformat() for message in await history.recent("c")]
    assert found == [f"2026-11-01T{time}:00+00:00" for time in ("05:30", "06:30", "22:30")]
    assert {str(day) for (day,) in sql("SELECT day FROM history_messages")} == {"2026-11-01"}


@pytest.mark.parametrize("stores", [1, 5])
async def test_a_redelivered_id_is_stored_once(url, history, stores):
    others = [HistoryStore(url) for _ in range(stores)]
    added = await asyncio.gather(
        *(others[n % stores].add("a", "hi", message_id=1) for n in range(10))
    )
    again = await asyncio.gather(
        *(others[n % stores].add("a", "hi", message_id=2) for n in range(10))
    )
    await history.add("b", "hi", message_id=1)
    assert [sum(map(bool, calls)) for calls in (added, again)] == [1, 1]
    assert (await history.stats()).messages == 3
    for other in others:
        await other.close()


async def test_any_text_is_counted_and_kept(history):
    for text in ("<|endoftext|>", " " * 2**20 + "x"):
        added = await history.add("c", text)
        assert added.tokens > 1
        assert (await history.recent("c", 1))[0].text == text


@pytest.mark.parametrize("limit", [0, 1, 8, 12, 13, 101, 10**30])
async def test_recent_gives_the_last_messages_oldest_first(history, limit):
    await history.add_messages("c", [{"role": "user", "content": str(n)} for n in range(12)])
    expected = [str(n) for n in range(max(0, 12 - limit), 12)]
    assert [m.text for m in await history.recent("c", limit)] == expected
    assert await history.recent("other", limit) == []


async def test_recent_reaches_past_a_long_run_of_deleted_messages(history):
    added = await history.add_messages("c", [{"role": "user", "content": "x"}] * 200)
    await history.delete("c", *added[10:-2])
    assert [m.seq for m in await history.recent("c", 4)] == [9, 10, 199, 200]


async def test_bots_do_not_see_each_other(url, history):
    async with HistoryStore(url, bot="other") as other:
        await other.add("c", "theirs", message_id=1)
        await other.add_usage("c", {"prompt_tokens": 5, "completion_tokens": 1})
        await history.add("c", "ours", message_id=1)
        assert [m.text for m in await other.recent("c")] == ["theirs"]
    assert await texts(history) == ["ours"]
    assert [channel.messages for channel in await history.channels()] == [1]
    assert (await history.stats()).turns == 0


async def test_the_log_is_filtered_across_pages(history, monkeypatch):
    monkeypatch.setattr(log, "PAGE", 2)
    for n in range(6):
        at = NOON + timedelta(days=n)
        await history.add("ab"[n % 2], str(n), author_id=n % 3, at=at, dm=n == 4 or None)
    assert await texts(history) == list("024135")
    assert await texts(history, "b") == list("135")
    assert await texts(history, author_id=0) == list("03")
    assert await texts(history, dm=True) == list("024")
    assert await texts(history, dm=False) == list("135")
    day = timedelta(days=1)
    assert await texts(history, since=NOON + day, until=NOON + 3 * day) == list("21")


async def test_channels_and_stats_count_what_is_stored(history):
    later = NOON + timedelta(hours=1)
    first = await history.add("c", "hello there", at=NOON, dm=False, guild_id=9)
    second = await history.add("c", "hi", role="assistant", at=later)
    await history.add("B", "psst", dm=True)
    tokens = first.tokens + second.tokens
    dm, group = await history.channels()
    assert (dm.channel, dm.dm) == ("B", True)
    assert dataclasses.astuple(group)[:7] == ("c", False, "9", 2, tokens, NOON, later)
    stats = await history.stats("c")
    assert (stats.messages, stats.user_messages, stats.bot_messages) == (2, 1, 1)
    assert (stats.tokens, stats.first_at, stats.last_at) == (tokens, NOON, later)
    assert (stats.turns, stats.cost_usd) == (0, None)
    assert (await history.stats()).channels == 2
    assert (await history.stats("nowhere")).messages == 0


async def test_a_reply_whose_id_was_seen_is_stored_and_counted_once(history):
    response = {
        "object": "chat.completion",
        "model": "local",
        "choices": [{"message": {"role": "assistant", "content": "hi"}}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 2},
    }
    await history.add("c", "hi", role="assistant", message_id="echoed")
    for message_id in ("echoed", "echoed", "retried", "retried"):
        reply = await history.add_response("c", response, message_id=message_id)
        assert (reply.message_id, reply.usage.input_tokens) == (message_id, 10)
    stats = await history.stats()
    assert (stats.messages, stats.turns, stats.input_tokens) == (2, 2, 20)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"channel": None}, "channel"),
        ({"channel": ""}, "channel"),
        ({"channel": 1.0}, "channel"),
        ({"content": 5}, "content"),
        ({"role": "bot"}, "role"),
        ({"author_id": True}, "author_id"),
        ({"at": "2026-01-01"}, "at"),
        ({"dm": "yes"}, "dm"),
        ({"metadata": [1]}, "metadata"),
        ({"metadata": {"a": object()}}, "metadata"),
        ({"metadata": {"a": float("nan")}}, "metadata"),
    ],
)
async def test_bad_input_names_its_cause(arguments, cause):
    async with HistoryStore(":memory:") as history:
        with pytest.raises(InvalidInputError, match=f"(?i){cause}"):
            await history.add(**{"channel": "c", "content": "hi"} | arguments)
        assert await history.channels() == []


@pytest.mark.parametrize("edge", [datetime.min, datetime.max])
async def test_a_time_at_the_end_of_the_calendar_reads_back(history, edge):
    stored = await history.add("c", "hi", at=edge.replace(tzinfo=UTC))
    assert await history.recent("c") == [stored]
    assert stored.at.date() == edge.date()


async def test_a_reply_that_was_deleted_and_comes_again_is_counted_once(history):
    await history.add("c", "question")
    await history.add_response("c", reply("answer"), message_id=1)
    await history.delete("c", 1)
    await history.add("c", "another's words")
    again = await history.add_response("c", reply("answer"), message_id=1)
    assert (again.text, again.seq) == ("answer", 0)
    assert await texts(history) == ["question", "another's words"]
    assert (await history.stats()).turns == 1


async def test_copies_keep_their_authors_and_bring_nothing_else_into_a_request(history):
    details = {"author": "Ada", "author_id": 7, "message_id": "ID", "metadata": {"note": "PRIVATE"}}
    await history.add("c", "Where is it?", **details)
    await history.add_response("c", reply("Looking.", "t"))
    await history.add_tool_result("c", "t", "Here")
    await history.add_messages("other", await history.recent("c"))
    original, copy = [await history.context(channel) for channel in ("c", "other")]
    assert copy.for_anthropic() == original.for_anthropic()
    assert not any(word in str(copy.for_openai()) for word in ("ID", "PRIVATE"))
    await history.forget(author_id=7)
    assert "Where is it?" not in await texts(history)
