import asyncio
from dataclasses import replace

import pytest

from store import InvalidInputError
from tests.support import media
from tests.support.exchanges import reply, texts
from tests.support.rules import check_context


async def test_a_fork_is_a_copy_of_what_is_visible(history):
    await history.set_channel("c", title="Bees", owner_id="ann", metadata={"model": "small"})
    await history.add("c", "before a reset", guild_id=1, dm=False)
    await history.reset("c")
    await history.add("c", "Be brief.", role="system")
    await history.add("c", "question", author="Ann", author_id="ann", metadata={"a": 1})
    await history.rewind("c", await history.add_response("c", reply("Rewound."), message_id=1))
    answer = await history.add_response("c", reply("Answer."), message_id=2)
    await history.link(answer, 3)
    await history.add("c", "after the fork", message_id=4)
    spent = (await history.stats()).cost_usd

    made = await history.fork("c", "new", through=answer)
    assert (made.channel, made.messages, made.guild_id, made.dm) == ("new", 3, "1", False)
    assert (made.title, made.owner_id, made.metadata) == ("Bees", "ann", {"model": "small"})
    assert (await history.channels(owner_id="ann", newest_first=True))[0] == made
    originals = (await history.recent("c"))[:-1]
    assert await history.recent("new") == [replace(m, channel="new", usage=None) for m in originals]
    assert ((await history.stats()).cost_usd, (await history.stats("new")).turns) == (spent, 0)
    assert [m.text for m in await history.search("answer", channel="new")] == ["Answer."]

    assert await history.edit("new", 3, "Edited.")
    await history.add("new", "goes on", message_id=4)
    assert (await texts(history, "c"))[-2:] == ["Answer.", "after the fork"]
    await history.delete_channel("c")
    assert await texts(history) == ["Be brief.", "question", "Edited.", "goes on"]


async def test_a_fork_has_the_window_and_the_summary_that_its_source_had(history):
    def summarizer(previous, messages):
        return f"Up to {messages[-1].seq}"

    requests = {}
    for turn in range(10):
        question = await history.add("c", f"turn{turn} " + "word " * 30)
        await history.summarize("c", summarizer, max_tokens=250)
        requests[question.seq] = (await history.context("c", max_tokens=250)).for_anthropic()
        await history.rewind("c", await history.add_response("c", reply("No. " * 20)))
        await history.add_response("c", reply())
    assert "Up to" in str(requests[question.seq])
    await history.fork("c", "late", through=question)
    late = await history.context("late", max_tokens=250)
    assert late.for_anthropic() == requests[question.seq]

    await history.fork("c", "early", through=await history.get("c", seq=7))
    early = await history.summarize("early", summarizer)  # all fits, so nothing is added
    assert int(early.removeprefix("Up to ")) <= 7


async def test_a_fork_may_end_inside_a_tool_exchange(history, sql, cli):
    await history.add("c", "look")
    await history.add_response("c", reply("Looking.", "a", "b"))
    first = await history.add_tool_result("c", "a", "one")
    await history.add_tool_result("c", "b", "two")
    await history.fork("c", "new", through=first)
    check_context(await history.context("new"))
    calls = "select call_id, status, result from history_tools where channel = 'new' order by 1"
    assert sql(calls) == [("a", "ok", "one"), ("b", "unanswered", None)]
    assert cli("check").exit_code == 0


async def test_a_fork_keeps_what_was_set_on_its_empty_target(history):
    await history.set_channel("c", title="Theirs", owner_id="ann")
    await history.set_channel("new", owner_id="ben")
    _, made, _ = await asyncio.gather(
        history.add("c", "before"), history.fork("c", "new"), history.add("new", "after")
    )
    assert (made.title, made.owner_id) == ("Theirs", "ben")
    assert await texts(history, "new") == ["before", "after"]


async def test_a_fork_that_cannot_be_made_changes_nothing(history):
    await history.add("c", "kept")
    await history.rewind("c", hidden := await history.add("c", "hidden"))
    other = await history.add("taken", "theirs")
    for cause, call in [
        ("has had messages", history.fork("c", "taken")),
        ("itself", history.fork("c", "c")),
        ("no channel", history.fork("unknown", "new")),
        ("no visible message", history.fork("c", "new", through=hidden)),
        ("from channel taken", history.fork("c", "new", through=other)),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            await call
    assert [(c.channel, c.messages) for c in await history.channels()] == [("c", 2), ("taken", 1)]


async def test_a_fork_has_its_own_copy_of_the_pictures(history):
    contents = [[media.block(media.png(seed=seed))] for seed in (1, 2, 1)]
    for content in contents:
        await history.add("c", content)
    request = (await history.context("c")).for_anthropic()
    await history.fork("c", "new")
    await history.delete_channel("c")
    assert [(await history.get("new", seq=seq)).content for seq in (1, 2, 3)] == contents
    assert (await history.context("new")).for_anthropic() == request
