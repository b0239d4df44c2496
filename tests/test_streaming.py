"""`add_stream` stores the reply however its block ends."""

import asyncio
import copy
import threading
from dataclasses import replace

import anyio
import pytest

from store import HistoryStore, InvalidInputError, StorageError
from tests.support import rules
from tests.support.streams import REPLIES, TEXT, chunk

EVENTS = REPLIES["anthropic"][0]
FIRST_WORDS = EVENTS[:8]


class Source:
    """Gives its events, and then raises `error`, waits for ever, or ends."""

    def __init__(self, events, error=None, waits=False):
        self._events, self._error, self._waits = iter(events), error, waits
        self.waiting, self.closed = asyncio.Event(), False

    def __aiter__(self):
        return self

    async def __anext__(self):
        if event := next(self._events, None):
            return event
        if self._waits:
            self.waiting.set()
            await asyncio.Event().wait()
        raise self._error or StopAsyncIteration

    async def close(self):
        await asyncio.sleep(0)
        self.closed = True


async def drain(history, source, **options):
    async with history.add_stream("c", source, **options) as reply:
        async for _ in reply:
            pass
    return reply


async def check_interrupted(history, source):
    [message] = await history.recent("c")
    assert (message.text, message.stop_reason) == ("Let me", "interrupted")
    assert (message.usage.input_tokens, message.response_id) == (10, "msg_1")
    assert source.closed


async def test_a_finished_stream_stores_what_the_whole_response_would(history):
    for format, (events, response) in REPLIES.items():
        before = copy.deepcopy(events)
        options = {"author": "Bot", "message_id": format, "model": "m"}
        async with history.add_stream("c", Source(events), **options) as reply:
            seen = [(event, reply.text) async for event in reply]
        assert all(event is given for (event, _), given in zip(seen, events, strict=True))
        assert events == before
        assert {text for _, text in seen} == {"", "Let me", TEXT}
        whole = await history.add_response("d", response, **options)
        assert replace(reply.message, channel="d", at=whole.at) == whole
        assert [reply.message] == await history.recent("c", 1)
        assert (whole.stop_reason, whole.usage.output_tokens) == ("tool_call", 5)


async def test_the_stop_button_keeps_the_text_and_closes_the_stream(history):
    source = Source(EVENTS)
    async with history.add_stream("c", source) as reply:
        async for _ in reply:
            if reply.text:
                break
    await check_interrupted(history, source)
    await history.add("c", "Go on")
    rules.check_context(await history.context("c"))


async def test_a_broken_stream_keeps_the_text_and_lets_the_error_through(history):
    source = Source(FIRST_WORDS, ConnectionResetError())
    with pytest.raises(ConnectionResetError):
        await drain(history, source)
    await check_interrupted(history, source)


async def test_a_task_that_is_cancelled_again_and_again_still_stores(history):
    source = Source(FIRST_WORDS, waits=True)
    task = asyncio.create_task(drain(history, source))
    await source.waiting.wait()
    for _ in range(5):
        task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait([task])
    assert task.cancelled()
    await check_interrupted(history, source)


async def test_a_cancelled_anyio_scope_still_stores(history):
    source = Source(FIRST_WORDS, waits=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(drain, history, source)
        await source.waiting.wait()
        tasks.cancel_scope.cancel()
    await check_interrupted(history, source)


async def test_a_generator_that_is_closed_inside_the_block_still_stores(history):
    source = Source(EVENTS)

    async def texts():
        async with history.add_stream("c", source) as reply:
            async for _ in reply:
                yield reply.text

    body = texts()
    while not await anext(body):
        pass
    await body.aclose()
    await check_interrupted(history, source)


async def test_a_blocking_stream_neither_holds_the_loop_nor_delays_a_cancellation(history):
    waiting, go_on, closed = (threading.Event() for _ in range(3))

    def source():
        try:
            yield from FIRST_WORDS
            waiting.set()
            go_on.wait(20)
            yield EVENTS[8]
        finally:
            closed.set()

    task = asyncio.create_task(drain(history, source()))
    await asyncio.to_thread(waiting.wait, 20)
    task.cancel()
    await asyncio.wait([task])
    assert [message.text for message in await history.recent("c")] == ["Let me"]
    assert not closed.is_set()
    go_on.set()
    assert await asyncio.to_thread(closed.wait, 20)


def test_the_blocking_store_keeps_a_reply_that_ctrl_c_stopped(sync):
    source = (event for event in EVENTS)
    with pytest.raises(KeyboardInterrupt), sync.add_stream("c", source) as reply:
        for _ in reply:
            if reply.text:
                raise KeyboardInterrupt
    assert (reply.message.text, reply.message.stop_reason) == ("Let me", "interrupted")
    assert sync.recent("c") == [reply.message]
    assert next(source, "closed") == "closed"
    with pytest.raises(InvalidInputError, match="async with"):
        sync.add_stream("c", Source(EVENTS))


async def test_if_nothing_arrived_nothing_is_stored(history):
    for events in ([], [{"type": "ping"}], [{"type": "error", "error": {"type": "overloaded"}}]):
        assert (await drain(history, Source(events))).message is None
    assert await history.channels() == []


async def test_the_reply_goes_with_its_context(history, sql):
    await history.add("c", "Hello", author_id=7)
    context = await history.context("c")
    await history.add("c", "Me too", author_id=8)
    await drain(history, Source(FIRST_WORDS), context=context, label="chat")
    assert sql("select author_id, label from history_turns") == [("7", "chat")]


async def test_bad_arguments_are_refused_before_the_reply_is_read(history):
    elsewhere = await history.context("d")
    for options in ({"context": elsewhere}, {"format": "x"}, {"latency_ms": -1}, {"author": []}):
        with pytest.raises(InvalidInputError):
            history.add_stream("c", Source(EVENTS), **options)
    for stream in (REPLIES["openai"][1], "text", None):
        with pytest.raises(InvalidInputError, match="add_response"):
            history.add_stream("c", stream)
    with pytest.raises(InvalidInputError, match="not its text"):
        await drain(history, ["Hello"])
    with pytest.raises(InvalidInputError, match="inside its `with` block"):
        await anext(history.add_stream("c", Source(EVENTS)))


async def test_a_finished_reply_that_cannot_be_read_keeps_its_text(history):
    events = [chunk(content="Hi"), chunk("tool_calls", tool_calls=[{"function": {"name": 1}}])]
    with pytest.raises(InvalidInputError):
        await drain(history, events)
    assert [(m.text, m.stop_reason) for m in await history.recent("c")] == [("Hi", "interrupted")]


async def test_a_stopped_reply_keeps_its_text_whatever_its_id_and_usage(history):
    for odd in ({"id": "x" * 900}, {"id": "x" * 9000}, {"usage": {"prompt_tokens": -1}}):
        reply = await drain(history, [chunk(content="Hi") | odd])
        assert (reply.message.text, reply.message.usage.input_tokens) == ("Hi", None)


async def test_a_failure_to_store_is_raised_but_hides_no_other_error(history, sql, caplog):
    await history.add("c", "Hello")
    sql("alter table history_turns rename column day to gone")
    with pytest.raises(StorageError):
        await drain(history, Source(EVENTS))
    with pytest.raises(ConnectionResetError):
        await drain(history, Source(FIRST_WORDS, ConnectionResetError()))
    assert "could not be stored" in caplog.text


PRICES = {"gpt-4o": {"input": 1000, "output": 4000}}
WORDS = [chunk(content=" word") | {"model": "gpt-4o"}] * 30


@pytest.mark.parametrize("ending", [[], [chunk("stop") | {"model": "gpt-4o"}]])
async def test_streams_that_end_before_their_usage_count_towards_a_cap(url, ending):
    async with HistoryStore(url, prices=PRICES) as history:
        await history.add("c", "Tell me. " * 200, author_id=7)
        spent = 0
        for _ in range(3):
            context = await history.context("c", model="gpt-4o")
            usage = (await drain(history, WORDS + ending, context=context)).message.usage
            assert (usage.estimated, usage.input_tokens) == (True, context.tokens)
            assert 30 <= usage.output_tokens <= 40
            assert (await history.recent("c", 1))[0].usage == usage
            spent += context.tokens * 0.001 + usage.output_tokens * 0.004
            await history.add("c", "More.", author_id=7)
        assert (await history.stats(author_id=7)).cost_usd == pytest.approx(spent)


async def test_an_estimate_teaches_no_token_ratio(history):
    await history.add("c", "Tell me. " * 200)
    await history.add("d", "Tell me. " * 200)
    context = await history.context("c", model="m")
    start = {"type": "message_start", "message": EVENTS[0]["message"] | {"model": "m"}}
    start["message"]["usage"] = {"input_tokens": context.tokens * 2, "output_tokens": 1}
    usage = (await drain(history, [start, *FIRST_WORDS[1:]], context=context)).message.usage
    assert (usage.input_tokens, usage.output_tokens) == (context.tokens * 2, 2)
    assert usage.estimated
    assert (await history.context("c", model="m")).tokens < context.tokens + 20


class SlowToOpen:
    """As an SDK's `stream(...)` helper, which sends the request when it is entered."""

    def __init__(self):
        self.waiting = asyncio.Event()

    async def __aenter__(self):
        self.waiting.set()
        await asyncio.Event().wait()

    async def __aexit__(self, *_):
        pass


@pytest.mark.parametrize("source", [lambda: Source([], waits=True), SlowToOpen])
async def test_a_call_that_is_stopped_before_its_first_event_is_counted(url, source):
    async with HistoryStore(url, prices=PRICES) as history:
        await history.add("c", "Tell me. " * 200, author_id=7)
        context, source = await history.context("c", model="gpt-4o"), source()
        task = asyncio.create_task(drain(history, source, context=context))
        await source.waiting.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        spent = await history.stats(author_id=7)
        assert (spent.turns, spent.cost_usd) == (1, pytest.approx(context.tokens * 0.001))
        assert [message.role for message in await history.recent("c")] == ["user"]


async def test_a_call_that_the_provider_refuses_is_not_counted(history):
    await history.add("c", "Hello")
    with pytest.raises(ConnectionError):
        await drain(history, Source([], ConnectionError()), context=await history.context("c"))
    assert (await history.stats("c")).turns == 0


def test_a_block_that_is_left_at_once_leaves_its_cost_and_no_message(sync, sql):
    sync.add("c", "Hello")
    sync.add_response("c", REPLIES["openai"][1] | {"model": "gpt-4o"})
    with sync.add_stream("c", WORDS, context=sync.context("c"), message_id=5) as reply:
        pass
    assert reply.message is None
    assert sql("select model from history_usage where estimated") == [("gpt-4o",)]
    assert sync.add("c", "The id is still free.", role="assistant", message_id=5)
