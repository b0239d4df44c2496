"""How much a context holds, and where it starts."""

import json

import pytest

from store import BudgetError, HistoryStore, sizes, tokens
from store.context import loading
from store.context.request import Request
from store.context.window.priorities import NOTICE
from store.db.memory import pages
from tests.benchmarks import cache_bill
from tests.benchmarks import context as context_benchmark
from tests.support import media, rules
from tests.support.exchanges import chat
from tests.support.model_server import (
    anthropic_reply,
    chat_call,
    chat_reply,
    responses_reply,
    tool_use,
)


def counted(context):
    """A count of the request that owes nothing to the store's own bookkeeping."""
    return sum(
        3
        + tokens.count(message["content"] or "")
        + sum(tokens.count(call["function"]["arguments"]) for call in message.get("tool_calls", []))
        for message in context.for_openai()
    )


async def test_parallel_calls_stay_with_their_results_under_every_limit(history):
    for number in range(3):
        await history.add("c", f"Question {number}")
        await history.add_response("c", chat_reply("Wait", [chat_call("a"), chat_call("b")]))
        await history.add_tool_result("c", "b", "word " * 30)
        await history.add_tool_result("c", "a", "word " * 60)
    limits = [{"max_messages": count} for count in range(1, 14)]
    for limit in limits + [{"max_tokens": budget} for budget in range(150, 600, 7)]:
        context = await history.context("c", **limit)
        rules.check_context(context)
        assert counted(context) <= context.tokens <= limit.get("max_tokens", 8000)
        assert {1, 9, 10, 11} <= {message.seq for message in context.messages}
        assert context.messages[-1].seq == 12 == len(context.messages) + context.dropped
        assert context.for_openai()[0]["content"].startswith(NOTICE) == bool(context.dropped)


async def test_max_messages_keeps_the_last_whole_exchanges(history):
    await history.add_messages("c", chat(20))
    for limit, kept in [(1, 1), (2, 2), (7, 6), (8, 8), (40, 40), (99, 40)]:
        context = await history.context("c", max_messages=limit)
        assert (len(context.messages), context.dropped) == (kept, 40 - kept)


async def test_the_system_prompt_and_tools_count(history):
    await history.add_messages("c", chat(40))
    tools = [{"name": "look", "description": "word " * 300, "input_schema": {}}]
    context = await history.context("c", system="word " * 300, tools=tools, max_tokens=1000)
    assert 800 < counted(context) + tokens.count(json.dumps(tools)) <= context.tokens <= 1000


async def test_the_window_moves_rarely_and_alike_for_a_second_store(history, url):
    starts = []
    async with HistoryStore(url) as other:
        for message in chat(50):
            await history.add_messages("c", [message])
            context = await history.context("c", max_tokens=2000)
            starts.append(context.messages[0].seq)
        again = await other.context("c", max_tokens=2000)
    assert again.for_anthropic() == context.for_anthropic()
    assert starts == sorted(starts)
    assert 4 <= len(set(starts)) <= 9


async def test_a_reset_hides_what_came_before(history):
    await history.add_messages("c", chat(3))
    await history.reset("c")
    await history.add("c", "Fresh")
    context = await history.context("c")
    assert (context.for_openai(), context.dropped) == ([{"role": "user", "content": "Fresh"}], 0)


async def test_a_huge_result_is_shortened_in_the_view_alone(history):
    await history.add("c", "Read the log")
    await history.add_response("c", anthropic_reply([tool_use("a"), tool_use("b")]))
    await history.add_tool_result("c", "a", "line " * 20_000)
    await history.add_tool_result("c", "b", "small")
    context = await history.context("c", max_tokens=1000)
    question, _, large, small = (message["content"] for message in context.for_openai())
    assert (question, small) == ("Read the log", "small")
    assert large.startswith("line line")
    assert " [… cut from seq 3, " in large
    assert 600 < counted(context) <= 1000
    assert (await history.recent("c"))[2].text == "line " * 20_000


async def test_a_very_long_tool_loop_keeps_its_question_and_its_latest_steps(history):
    loop = [{"role": "user", "content": "The task"}]
    for number in range(400):
        loop.append({"role": "assistant", "tool_calls": [chat_call("a")]})
        loop.append({"role": "tool", "tool_call_id": "a", "content": f"step {number}"})
    await history.add_messages("c", loop)
    context = await history.context("c", max_tokens=500)
    rules.check_context(context)
    assert (context.messages[0].text, context.messages[-1].text) == ("The task", "step 399")
    assert context.dropped + len(context.messages) == 801
    assert 300 < context.tokens <= 500


@pytest.mark.parametrize("paste", ["word " * 9000, "记忆" * 9000, "a:\n" * 9000])
async def test_a_huge_question_is_shortened(history, paste):
    await history.add("c", paste, author="Alice")
    context = await history.context("c", max_tokens=500)
    assert context.for_openai()[0]["content"].startswith(f"Alice: {paste[:2]}")
    assert 400 < counted(context) <= 500


async def test_a_budget_that_nothing_fits_is_a_clear_error(history):
    await history.add("c", "word " * 50)
    for options in ({"max_tokens": 5}, {"max_tokens": 100, "system": "word " * 100}):
        with pytest.raises(BudgetError, match="Raise max_tokens"):
            await history.context("c", **options)


async def test_a_linked_image_counts_at_its_estimate(history):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/Ab1.png"}}
    assert (await history.add("c", [image])).tokens == sizes.IMAGE_TOKENS
    assert (await history.context("c", max_tokens=2000)).for_openai()[0]["content"] == [image]
    assert "Ab1" not in json.dumps((await history.context("c", max_tokens=500)).for_openai())


async def test_a_long_channel_is_read_no_further_than_a_short_one(history, monkeypatch):
    read, original = [], pages.to_message
    monkeypatch.setattr(pages, "to_message", lambda *row: read.append(1) or original(*row))
    await history.add("c", "Be brief.", role="system")
    await history.add_messages("c", chat(700))
    read.clear()
    context = await history.context("c", max_tokens=1000)
    assert len(read) < 45
    assert context.dropped == 1400 - len(context.messages)


@pytest.mark.parametrize("model", [None, "claude-sonnet-4-5"])
async def test_requests_stay_within_budget_for_a_model_that_counts_more(history, model):
    for number in range(25):
        await history.add("c", f"{number}" + " word" * 60)
        context = await history.context("c", max_tokens=1500, model=model)
        reported = round(1.5 * counted(context))
        assert reported <= 1500
        reply = anthropic_reply("word " * 60, "claude-sonnet-4-5-20250929", input_tokens=reported)
        await history.add_response("c", reply, context=context)
    assert context.dropped
    other = await history.context("c", max_tokens=1500, model="gpt-4o")
    assert counted(other) > 1000


@pytest.mark.parametrize(
    ("question", "usage"),
    [
        ("Hi", {"input_tokens": 15}),
        ("word " * 500, {"input_tokens": 90_000}),
        ("word " * 500, {"input_tokens": 900, "server_tool_use": {"web_search_requests": 1}}),
        ([{"type": "image_url", "image_url": {"url": "https://a.test/"}}], {"input_tokens": 3000}),
    ],
    ids=["short", "absurd", "server tools", "image"],
)
async def test_calls_that_say_nothing_of_the_tokenizer_teach_nothing(history, question, usage):
    await history.add("c", question)
    context = await history.context("c")
    await history.add("d", "word " * 100)
    before = await history.context("d")
    await history.add_response("c", anthropic_reply("Hello", **usage), context=context)
    assert (await history.context("d")).tokens == before.tokens


@pytest.mark.slow
async def test_the_bill_is_far_lower_than_that_of_pruning_until_it_just_fits(sqlite_url):
    saving, share, largest = await cache_bill.compare(sqlite_url, 150, 12_000, 1.5)
    assert saving > 2.5
    assert share > 0.8
    assert largest <= 12_000


@pytest.mark.slow
async def test_the_latency_benchmark_runs(sqlite_url):
    samples = await context_benchmark.measure(sqlite_url, 2000, 2)
    assert [len(times) for times in samples.values()] == [2] * 4


async def converse(history, count, turns, words=60, channel="c", **options):
    """The sizes of some requests, to a provider that bills `count` of our tokens."""
    billed = []
    for number in range(turns):
        await history.add(channel, f"{number}" + " word" * words)
        context = await history.context(channel, **options)
        billed.append(round(count(counted(context))))
        reply = anthropic_reply("word " * words, input_tokens=billed[-1])
        await history.add_response(channel, reply, context=context)
    return billed


TOOLS = [{"name": "look", "input_schema": {}}]


async def test_a_providers_preamble_is_allowed_for_in_small_budgets_alone(history):
    small = await converse(history, lambda ours: ours + 300, 12, tools=TOOLS, max_tokens=700)
    large = await converse(history, lambda ours: ours + 300, 20, 300, "d", max_tokens=8000)
    assert max(small) <= 700
    assert 7200 < max(large) <= 8000
    assert max(await converse(history, lambda ours: ours + 300, 6, max_tokens=700)) <= 700


async def test_one_short_call_with_tools_keeps_a_long_one_within_budget(history):
    await converse(history, lambda ours: ours * 1.5, 1, 200, tools=TOOLS)
    await history.add_messages("c", chat(150))
    assert 4000 < (await converse(history, lambda ours: ours * 1.5, 1, tools=TOOLS))[0] <= 8000


async def test_a_guess_from_a_short_call_leaves_room_for_a_long_system_prompt(history):
    await converse(history, lambda ours: ours + 300, 1, 120)
    await history.add("c", "Hello")
    assert (await history.context("c", system="word " * 6000)).messages[-1].text == "Hello"


async def test_a_prompt_that_the_caller_added_is_not_taken_for_a_hungrier_tokenizer(history):
    await history.add_messages("c", chat(5))
    context = await history.context("c")
    response = anthropic_reply("Hi", input_tokens=1200)
    reply = await history.add_response("c", response, context=context)
    assert (await history.context("c")).tokens == context.tokens + reply.tokens + 4  # its framing


async def test_a_generated_image_counts_at_its_estimate(history):
    data = media.encoded(media.bomb(1120))  # 40 by 40 squares of 28 pixels
    drawn = responses_reply([{"type": "image_generation_call", "id": "ig_1", "result": data}])
    routed = chat_reply("Here")
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    routed["choices"][0]["message"]["images"] = [image]
    for reply in (drawn, routed):
        assert 0 <= (await history.add_response("c", reply)).tokens - sizes.IMAGE_TOKENS < 10


async def test_a_cut_does_not_blank_a_message(history):
    await history.add("c", " " * 600 + "help")
    context = await history.context("c", max_chars=500)
    assert context.for_openai() == [{"role": "user", "content": "help"}]


@pytest.mark.slow
@pytest.mark.parametrize("repeated", ["\n", "\r\n[", "\u0301"])
async def test_a_million_line_breaks_or_combining_marks_are_shortened_to_fit(history, repeated):
    """This would take hours if any step took time in the square of the length."""
    await history.add("c", f"a{repeated * 10**6}: b", author="Eve")
    context = await history.context("c", max_tokens=2000)
    rules.check_context(context)
    [message] = context.for_openai()
    assert message["content"].startswith(f"Eve: a{repeated[0]}")
    assert message["content"].endswith(": b")
    assert tokens.count(message["content"]) <= context.tokens <= 2000


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["postgresql"])
async def test_a_context_reads_little_of_a_long_channel_under_any_plan(history, sql):
    def rows_read(conn, plans):
        read = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
                  WHERE relname = 'history_messages'"""
        conn.exec_driver_sql(f"SET LOCAL plan_cache_mode = force_{plans}_plan")
        before = conn.exec_driver_sql(read).scalar()
        context = loading.load(conn, "default", "c", Request())
        assert context.dropped + len(context.messages) == 100_001
        return conn.exec_driver_sql(read).scalar() - before

    sql("ALTER TABLE history_messages SET (autovacuum_enabled = false)")
    await context_benchmark.fill(history, "c", 100_000)
    for _ in ("with no statistics", "with them"):
        for plans in ("custom", "generic"):
            assert 0 < await history.scope.database.read(rows_read, plans) < 500
        sql("ANALYZE")
