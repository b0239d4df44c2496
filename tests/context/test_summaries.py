import asyncio
import json
import threading

import pytest

from store import HistoryStore, InvalidInputError
from tests.support.exchanges import reply
from tests.support.model_server import (
    anthropic_reply,
    bedrock_reply,
    chat_call,
    chat_reply,
    gemini_reply,
    ollama_reply,
    responses_reply,
)
from tests.support.streams import REPLIES

WINDOW = 300
RESPONSE = {
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [{"type": "text", "text": "They talked."}],
    "usage": {"input_tokens": 70, "output_tokens": 7},
}


async def talk(history, numbers=range(1, 41)):
    for n in numbers:
        await history.add("c", f"n{n} {'and so on ' * 8}", message_id=n, author_id=n, dm=False)


def first_words(previous, messages):
    return " ".join([*([previous] if previous else []), *(m.text.split()[0] for m in messages)])


def covered(summary):
    return [int(word[1:]) for word in summary.split()]


async def summarize(history, summarizer=first_words):
    return await history.summarize("c", summarizer, max_tokens=WINDOW)


async def request(history, max_tokens=WINDOW):
    context = await history.context("c", max_tokens=max_tokens)
    assert context.tokens <= max_tokens
    return json.dumps(context.for_openai())


def meddling(meddle):
    """A summarizer during whose first call `meddle` runs."""
    pending = [meddle]

    async def summarizer(previous, messages):
        if pending:
            await pending.pop()()
        return first_words(previous, messages)

    return summarizer


async def test_a_window_that_makes_room_for_recall_still_meets_the_summary(history):
    for n in range(1, 120, 3):
        await talk(history, range(n, n + 3))
        summary = await history.summarize("c", lambda _, m: f"{m[-1].seq} " * 300, max_tokens=1000)
        context = await history.context("c", max_tokens=1000, recall="and so on")
        assert context.dropped <= (int(summary.split()[0]) if summary else 0)


async def test_each_message_that_left_the_window_is_folded_once_in_bounded_steps(history):
    steps = []

    def summarizer(previous, messages):
        assert threading.current_thread() is not threading.main_thread()
        steps.append(sum(message.tokens for message in messages))
        return first_words(previous, messages)

    await history.add("c", "Be brief.", role="system")
    await talk(history)
    summary = await summarize(history, summarizer)
    assert len(steps) > 1
    assert await summarize(history, lambda *_: pytest.fail("nothing is new")) == summary
    await talk(history, range(41, 61))
    numbers = covered(await summarize(history, summarizer))
    assert numbers == list(range(1, len(numbers) + 1))
    assert 40 < len(numbers) < 60
    assert max(steps) <= WINDOW


async def test_a_summary_takes_the_place_of_what_was_dropped_and_leaves_no_gap(history):
    await talk(history)
    summary = await summarize(history, lambda _, messages: f"Up to {messages[-1].seq}")
    context = await history.context("c", max_tokens=WINDOW)
    assert summary in json.dumps(context.for_openai()[0])
    assert context.messages[0].seq <= int(summary.split()[-1]) + 1


async def test_an_overlong_summary_stays_within_the_budget(history):
    await talk(history)
    await summarize(history, lambda *_: "on and on " * 2000)
    assert "n40" in await request(history)


async def test_nothing_is_summarized_while_all_fits(history):
    assert await summarize(history) is None
    await talk(history, [1, 2])
    assert await summarize(history) is None


async def test_a_failure_keeps_the_steps_before_it(history):
    def fails_second(previous, messages):
        if previous:
            raise ConnectionError
        return "n0 " + first_words(previous, messages)

    await talk(history)
    with pytest.raises(ConnectionError):
        await summarize(history, fails_second)
    numbers = covered(await summarize(history))
    assert numbers == list(range(len(numbers)))


async def test_a_summarizer_that_gives_no_summary_is_refused(history, sql):
    await talk(history)
    for summarizer in ("text", lambda *_: None, lambda *_: " ", lambda *_: 7):
        with pytest.raises(InvalidInputError, match="summarizer"):
            await summarize(history, summarizer)
    assert sql("select * from history_summaries") == []


def choice(finish_reason, **message):
    return chat_reply("") | {"choices": [{"message": message, "finish_reason": finish_reason}]}


NO_SUMMARIES = [
    ("ran out", anthropic_reply("They talked of") | {"stop_reason": "max_tokens"}),
    ("ran out", choice("length", content="They talked of")),
    ("only reasoning", chat_reply("<thought>Hmm.</thought>")),
    ("only reasoning", chat_reply("<think>Hmm.</think>\n<think>And then")),
    ("refused", {"choices": [{"message": {"content": [{"type": "refusal", "refusal": "No"}]}}]}),
    ("ran out", {"choices": [{"message": {"content": "They"}, "finish_reason": "max_tokens"}]}),
    ("before it was done", responses_reply("They") | {"status": "in_progress"}),
    ("ran out", bedrock_reply("They talked of") | {"stopReason": "max_tokens"}),
    ("ran out", ollama_reply("They talked of") | {"done_reason": "length"}),
    ("refused", anthropic_reply("I cannot") | {"stop_reason": "refusal"}),
    ("refused", choice("stop", content=None, refusal="I cannot")),
    ("refused", gemini_reply("") | {"candidates": [{"finishReason": "SAFETY"}]}),
    ("before it was done", responses_reply("They talked of") | {"status": "incomplete"}),
    ("called a tool", chat_reply("Let me look.", [chat_call("a")])),
    ("only reasoning", choice("stop", content=None, reasoning_content="Hmm.")),
    ("only reasoning", anthropic_reply([{"type": "thinking", "thinking": "Hm", "signature": "s"}])),
    ("only reasoning", chat_reply("<think>Hmm.</think>\n")),
    ("only reasoning", chat_reply("<think>They talked of")),
]


async def test_only_a_whole_summary_replaces_the_last_one_and_every_call_is_counted(history, sql):
    await talk(history)
    await summarize(history)
    await talk(history, range(41, 61))
    before = sql("select * from history_summaries")
    for reason, response in NO_SUMMARIES:
        with pytest.raises(InvalidInputError, match=reason):
            await summarize(history, lambda *_, response=response: response)
    assert sql("select * from history_summaries") == before
    assert (await history.stats()).turns == len(NO_SUMMARIES)


async def test_any_providers_response_is_a_summary_without_its_reasoning(history):
    thoughts = ("<think>Hmm.</think>\n\n", "Hmm.\n</think>\n", "[THINK]Hmm.[/THINK]")
    answers = [make("They talked.") for make in (gemini_reply, bedrock_reply, ollama_reply)]
    answers += [thought + "They talked." for thought in thoughts]
    for answer in answers:
        await history.reset("c")
        await history.add_messages("c", [{"role": "user", "content": "and so on " * 50}] * 4)
        assert await summarize(history, lambda *_, answer=answer: answer) == "They talked."


async def test_the_summarizer_sees_the_arguments_of_tool_calls(history):
    for _, response in REPLIES.values():
        await history.add_response("c", response)
    await talk(history)
    seen = []
    await summarize(history, lambda _, messages: seen.extend(messages) or "They talked.")
    assert {message.text.replace(": ", ":") for message in seen[: len(REPLIES)]} == {
        'Let me look.\n[Tool call:look({"city":"Oslo"})]'
    }


async def test_two_stores_that_summarize_at_once_agree(history, url):
    await talk(history)
    both = asyncio.Barrier(2)
    async with HistoryStore(url) as rival:
        one, other = await asyncio.gather(
            *(summarize(store, meddling(both.wait)) for store in (history, rival))
        )
    assert one == other
    assert covered(one) == list(range(1, len(covered(one)) + 1))


CHANGES = {
    "edit": lambda history: history.edit("c", 2, "n99"),
    "delete": lambda history: history.delete("c", 2),
    "erasure": lambda history: history.forget(author_id=2),
    "reset": lambda history: history.reset("c"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
async def test_a_change_withdraws_the_summary(history, sql, change):
    await talk(history)
    assert 2 in covered(await summarize(history))
    await change(history)
    assert sql("select * from history_summaries") == []


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
async def test_what_changes_during_the_call_stays_out_of_the_summary(history, sql, change):
    await talk(history)
    await summarize(history, meddling(lambda: change(history)))
    assert not any(2 in covered(text) for (text,) in sql("select text from history_summaries"))


async def test_a_late_change_falls_back_on_an_earlier_summary(history):
    await talk(history)
    last = covered(await summarize(history))[-1]
    await history.delete("c", last)
    assert "n1 n2 n3" in await request(history)


async def test_a_summary_is_not_built_on_one_withdrawn_during_the_call(history):
    await talk(history)
    await summarize(history)
    await talk(history, range(41, 61))
    summary = await summarize(history, meddling(lambda: history.delete("c", 2)))
    assert covered(summary)[:2] == [1, 3]


async def test_summarize_gives_up_on_a_message_that_keeps_changing(history):
    async def edits(_previous, messages):
        await history.edit("c", 1, messages[0].text + "!")
        return "stale"

    await talk(history)
    assert await summarize(history, edits) is None


async def test_a_channel_erased_during_the_call_stays_erased_and_the_call_counts(history, sql):
    async def erases(*_):
        await history.forget(channel="c")
        return RESPONSE

    await talk(history)
    assert await summarize(history, erases) is None
    assert sql("select key from history_channels") == []
    assert sql("select label, input_tokens from history_turns") == [("summary", 70)]


async def test_a_huge_message_is_cut_for_the_summarizer(history):
    await history.add("c", "word " * 50_000)
    await talk(history)
    summary = await summarize(history, lambda previous, found: previous or found[0].text)
    assert 10_000 < len(summary.split()) <= 16_000


def test_a_blocking_store_takes_a_summarizer_that_uses_it(sync):
    for n in range(40):
        sync.add("c", f"n{n} {'and so on ' * 8}")
    assert sync.summarize("c", lambda *_: str(sync.stats().messages), max_tokens=WINDOW) == "40"


async def test_an_exchange_that_leaves_no_room_for_a_summary_does_not_stop_one(history):
    await history.add("c", "earlier")
    await history.add("c", "look")
    await history.add_response("c", reply("Looking.", *"abcdef"))
    summary = await history.summarize("c", lambda _, given: given[-1].text, max_tokens=100)
    assert summary == "earlier"
