from datetime import UTC, datetime, timedelta

from store import HistoryStore
from tests.support.exchanges import reply, texts

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


async def test_stats_narrow_by_person_guild_and_time(history, url):
    async with HistoryStore(url, bot="other") as other:
        for store in (history, other):
            for channel, guild, person in [("a", 1, "ann"), ("a", 1, "ben"), ("b", 2, "ann")]:
                await store.add(channel, "old", author_id=person, guild_id=guild, at=LONG_AGO)
                await store.add(channel, "new", author_id=person)
                await store.add_response(channel, reply())

    async def counts(*channel, **filters):
        found = await history.stats(*channel, **filters)
        return found.channels, found.messages, found.turns

    yesterday = datetime.now(UTC) - timedelta(1)
    assert await counts(author_id="ann") == (2, 4, 2)
    assert await counts(author_id="ann", since=yesterday) == (2, 2, 2)
    assert await counts("a", author_id="ann") == (1, 2, 1)
    assert await counts(guild_id=1) == (1, 6, 2)
    assert await counts("b", guild_id=1) == await counts(author_id="nobody") == (0, 0, 0)
    assert await counts(since=LONG_AGO, until=yesterday) == (2, 3, 0)
    assert await counts(until=LONG_AGO) == (0, 0, 0)


async def test_deleting_a_chat_leaves_its_spending_and_nothing_else(history, sql):
    await history.set_channel("c", title="Bees", owner_id="ann")
    await history.add("c", "bees " * 200, author_id="ann", message_id=1)
    await history.add_response("c", reply("Looking.", "call"))
    await history.add("c", "more bees", author_id="ann")
    await history.summarize("c", lambda *_: "Of bees.", max_tokens=100)
    await history.add("kept", "other bees")
    assert len(await history.search("bees")) == 3
    spent = (await history.stats(author_id="ann")).cost_usd

    assert [await history.delete_channel("c") for _ in range(2)] == [3, 0]
    assert (await history.stats(author_id="ann")).cost_usd == spent > 0
    assert [channel.channel for channel in await history.channels()] == ["kept"]
    for table, left in {"summaries": 0, "tool_calls": 0, "message_ids": 0, "search": 1}.items():
        assert sql(f"select count(*) from history_{table}") == [(left,)]
    assert (await history.add("c", "anew", message_id=1)).seq == 1
    assert (await history.set_channel("c")).title is None


async def test_a_reply_that_outlasts_its_chat_counts_until_its_asker_is_forgotten(history, sql):
    contexts = []
    for person in ("ann", "ben"):
        await history.add(f"of {person}", "question", author_id=person)
        contexts.append(await history.context(f"of {person}"))
        await history.delete_channel(f"of {person}")
    await history.forget(author_id="ben")
    for person, context in zip(("ann", "ben"), contexts, strict=True):
        assert (await history.add_response(f"of {person}", reply(), context=context)).seq == 0
    assert await texts(history) == await history.channels() == []
    assert set(sql("select author_id from history_usage")) == {("ann",), (None,)}


async def test_a_call_that_left_no_message_can_be_counted_for_a_person(history):
    await history.add_usage("c", {"input_tokens": 7, "output_tokens": 1}, author_id="ann")
    assert (await history.stats(author_id="ann")).input_tokens == 7
    await history.forget(author_id="ann")
    assert (await history.stats(author_id="ann")).turns == 0


async def test_a_guilds_spending_outlives_its_chats_but_not_the_guild(history, sql):
    for channel, person in (("deleted", "ann"), ("emptied", "ben"), ("kept", "cy")):
        await history.add(channel, "question", author_id=person, guild_id=1)
        await history.add_response(channel, reply())
    await history.delete_channel("deleted")
    assert (await history.forget(author_id="ben")).channels == 1
    assert (await history.stats(guild_id=1)).turns == 3
    assert sql("SELECT COUNT(*) FROM history_usage WHERE guild_id = '1'") == [(3,)]

    await history.forget(guild_id=1)
    assert sql("SELECT guild_id, author_id FROM history_usage") == [(None, None)] * 3
