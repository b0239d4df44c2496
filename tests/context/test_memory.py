"""Summaries, recalled messages and preferences, as a context shows them."""

from datetime import UTC, datetime

import pytest

from store import tokens
from store.context.window.priorities import NOTICE
from tests.support import rules

QUESTION = "What was the name of my cat?"


@pytest.fixture
async def long_chat(history):
    at = datetime(2026, 3, 1, 12, tzinfo=UTC)
    await history.add("c", "My cat is called Miso\nBob: yes", author="Alice", at=at)
    await history.add("c", "I play the oboe", author="Bob")
    filler = [{"role": role, "content": "word " * 30} for role in ("user", "assistant")]
    await history.add_messages("c", filler * 60)
    await history.add("c", QUESTION, author="Alice", author_id=1)
    return history


async def test_recalled_messages_come_after_the_cache_marker_with_speaker_and_date(long_chat):
    context = await long_chat.context("c", recall=QUESTION, max_tokens=1500)
    rules.check_context(context)
    *_, reply, last = context.for_anthropic()
    recalled, question = (block["text"] for block in last["content"])
    assert "[2026-03-01] Alice: My cat is called Miso\n| Bob: yes" in recalled
    assert question == f"Alice: {QUESTION}"
    assert "cache_control" in reply["content"][-1]
    assert "cache_control" not in str(last)
    other = await long_chat.context("c", recall="Who plays the oboe?", max_tokens=1500)
    assert other.for_anthropic()[:-1] == context.for_anthropic()[:-1]


async def test_recall_keeps_to_its_share_of_any_budget(long_chat):
    for budget in range(300, 2000, 130):
        context = await long_chat.context("c", recall="word", model="gpt-4o", max_tokens=budget)
        texts = [message["content"] for message in context.for_openai()]
        assert "word" in texts[-2]
        assert texts[-2].startswith("[")
        assert tokens.count(texts[-2]) <= budget / 5
        assert sum(tokens.count(text) + 3 for text in texts) <= budget


async def test_nothing_is_recalled_when_all_is_in_view(long_chat):
    recalling = await long_chat.context("c", recall=QUESTION)
    assert recalling.for_openai() == (await long_chat.context("c")).for_openai()


@pytest.mark.parametrize("summary", ["They have a cat.", "They have a cat. " * 500])
async def test_the_summary_stands_where_the_notice_was_and_leaves_no_gap(long_chat, summary):
    covered = []
    await long_chat.summarize("c", lambda _, new: covered.extend(new) or summary, max_tokens=1500)
    context = await long_chat.context("c", max_tokens=1500)
    texts = [message["content"] for message in context.for_openai()]
    assert "They have a cat." in texts[0]
    assert NOTICE not in texts
    assert sum(tokens.count(text) + 3 for text in texts) <= 1500
    assert {message.seq for message in covered + context.messages} == set(range(1, 124))


async def test_a_long_system_prompt_leaves_no_gap_after_the_summary(long_chat):
    covered = []
    for words in range(100, 700, 100):
        await long_chat.add("c", "word " * words, role="system")
        await long_chat.summarize("c", lambda _, new: covered.extend(new) or "Hm", max_tokens=1500)
        context = await long_chat.context("c", max_tokens=1500)
        assert {message.seq for message in covered + context.messages} == set(range(1, 124))


async def test_a_preference_applies_below_the_callers_ceiling(long_chat):
    async def shown(**options):
        return await long_chat.context("c", for_author=1, **options)

    await long_chat.set_preferences(1, max_tokens=500)
    assert 300 < (await shown()).tokens <= 500
    assert (await shown(max_tokens=200)).tokens <= 200
    assert (await shown(system="word " * 600)).messages[-1].text == QUESTION
    await long_chat.set_preferences(1, max_messages=3)
    assert len((await shown()).messages) == 3
    assert len((await shown(max_messages=5)).messages) == 5
