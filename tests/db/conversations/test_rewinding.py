import asyncio

from tests.support.exchanges import reply, texts
from tests.support.rules import check_context


async def visible(history):
    return [message.text for message in await history.recent("c", 100)]


async def test_regenerating_sends_the_same_request_again(history):
    for turn in range(12):
        await history.add("c", f"question {turn} " + "word " * 20, author_id="ann")
        context = await history.context("c", max_tokens=250)
        for attempt in range(2):
            first = await history.add_response("c", reply("No. " * 40 * attempt), context=context)
            assert await history.rewind("c", first) == 1
            again = await history.context("c", max_tokens=250)
            assert again.for_anthropic() == context.for_anthropic()
            assert again.dropped == context.dropped
        await history.add_response("c", reply("Yes."), context=again)
    assert context.dropped
    totals = await history.stats(author_id="ann")
    assert (totals.turns, len(await texts(history))) == (36, 48)


async def test_rewind_counts_only_what_it_hides(history):
    lines = [await history.add("c", text, message_id=text) for text in "abcd"]
    assert await history.rewind("c", "d") == 1
    assert await history.rewind("c", lines[1]) == 2
    assert await history.rewind("c", lines[1]) == 0
    assert await history.rewind("c", "unknown") == await history.rewind("d", "a") == 0
    await history.add("c", "e")
    assert await visible(history) == ["a", "e"]
    await history.reset("c")
    assert await history.rewind("c", lines[0]) == 0


async def test_a_tool_exchange_may_be_rewound_anywhere(history):
    await history.add("c", "look")
    steps = [
        await history.add_response("c", reply("Looking.", "a", "b")),
        await history.add_tool_result("c", "a", "one"),
        await history.add_tool_result("c", "b", "two"),
        await history.add_response("c", reply("Found.")),
    ]
    for step in reversed(steps):
        await history.rewind("c", step)
        check_context(context := await history.context("c"))
        assert step.text not in str(context.for_openai())


async def test_a_reply_to_what_was_rewound_meanwhile_stays_out_of_view(history):
    question = await history.add("c", "typo", author_id="ann")
    context = await history.context("c")
    await history.rewind("c", question)
    await history.add("c", "mended", author_id="ben")
    await history.add_response("c", reply("Late.", "call"), context=context)
    await history.add_tool_result("c", "call", "late result")
    assert await visible(history) == ["mended"]
    assert await texts(history) == ["typo", "mended", "Late.", "late result"]
    assert (await history.stats(author_id="ann")).turns == 1

    await history.add_response("c", reply("Now.", "call"), context=await history.context("c"))
    await history.add_tool_result("c", "call", "result")
    assert await visible(history) == ["mended", "Now.", "result"]


async def test_a_reply_is_kept_when_only_what_came_after_its_context_was_rewound(history):
    await history.add("c", "question")
    context = await history.context("c")
    await history.rewind("c", await history.add_response("c", reply("First."), context=context))
    await history.add_response("c", reply("Second."), context=context)
    assert await visible(history) == ["question", "Second."]


async def test_a_reply_is_not_charged_to_someone_whose_line_is_hidden(history):
    await history.add("c", "question", author_id="ann")
    await history.rewind("c", await history.add("c", "oops", author_id="ben"))
    await history.add_response("c", reply())
    assert (await history.stats(author_id="ann")).turns == 1


async def test_no_summary_tells_of_what_was_rewound(history):
    async def summarizer(previous, messages):
        return " ".join([previous or "", *(message.text.split()[0] for message in messages)])

    async def talk(word):
        adds = (history.add("c", f"{word} " + "filler " * 30) for _ in range(8))
        return await asyncio.gather(*adds)

    await talk("kept")
    hidden = await talk("CANARY")
    assert "CANARY" in await history.summarize("c", summarizer, max_tokens=200)
    await history.rewind("c", hidden[0])
    await talk("later")
    assert "CANARY" not in str((await history.context("c", max_tokens=200)).for_openai())
    summary = await history.summarize("c", summarizer, max_tokens=200)
    assert set(summary.split()) == {"kept", "later"}


async def test_recall_passes_over_what_was_rewound_and_search_does_not(history, monkeypatch):
    monkeypatch.setattr("store.search.ranking.POSTINGS", 2)
    await history.add("c", "my heron is grey")
    await history.add_messages("c", [{"role": "user", "content": "filler " * 30}] * 8)
    hidden = await history.add_messages("c", [{"role": "user", "content": "heron CANARY"}] * 3)
    assert await history.recall("c", "CANARY")
    await history.rewind("c", hidden[0])
    await history.add_messages("c", [{"role": "user", "content": "filler " * 30}] * 20)
    assert await history.recall("c", "CANARY") == []
    assert (await history.recall("c", "heron"))[0].text == "my heron is grey"
    request = str((await history.context("c", max_tokens=500, recall="heron CANARY")).for_openai())
    assert ("grey" in request, "CANARY" in request) == (True, False)
    assert len(await history.search("CANARY")) == 3


async def test_rewound_messages_do_not_count_as_dropped_in_a_long_channel(history, monkeypatch):
    monkeypatch.setattr("store.db.memory.pages.COUNTED_SPAN", 5)
    lines = [{"role": "user", "content": "filler " * 30}] * 20
    await history.rewind("c", (await history.add_messages("c", lines))[5])
    await history.add_messages("c", lines)
    context = await history.context("c", max_tokens=100)
    assert context.dropped + len(context.messages) == 25
