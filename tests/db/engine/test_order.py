"""Calls on a channel take effect in the order that they were made, and wait for nothing else."""

import asyncio
import io
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from store import HistoryStore, Message, transfer
from tests.support.exchanges import reply, texts

LONG = "slow to count " * 2000


async def test_an_edit_and_a_reset_follow_the_add_before_them(history):
    await asyncio.gather(history.add("c", "old", message_id=1), history.edit("c", 1, "new"))
    await asyncio.gather(history.add("d", "old", message_id=1), history.reset("d"))
    assert [message.text for message in await history.recent("c")] == ["new"]
    assert await history.recent("d") == []


async def test_a_reply_follows_a_question_that_is_slow_to_count(history):
    await asyncio.gather(history.add("c", "word " * 100_000), history.add_response("c", reply()))
    assert [message.role for message in await history.recent("c")] == ["user", "assistant"]


ids = st.integers(1, 3)
calls = st.one_of(
    st.tuples(st.just("add"), st.tuples(st.sampled_from(["cat", "dog", LONG]), ids)),
    st.tuples(st.just("edit"), st.tuples(ids, st.sampled_from(["a cat", LONG]))),
    st.tuples(st.sampled_from(["respond", "delete", "get"]), st.tuples(ids)),
    st.tuples(
        st.sampled_from(
            ["batch", "result", "usage", "reset", "forget", "erase", "title", "drop", "bad"]
        ),
        st.just(()),
    ),
    st.tuples(st.sampled_from(["recent", "context", "search", "recall", "stats"]), st.just(())),
)


def verbs(history, c):
    """The channel's name is also its author's id."""
    return {
        "add": lambda text, id: history.add(c, text, message_id=id, author_id=c, dm=False),
        "edit": lambda id, text: history.edit(c, id, text),
        "respond": lambda id: history.add_response(c, reply("Looking.", "t"), message_id=id),
        "delete": lambda id: history.delete(c, id),
        "get": lambda id: history.get(c, message_id=id),
        "batch": lambda: history.add_messages(c, [{"role": "user", "content": "cat"}] * 2),
        "result": lambda: history.add_tool_result(c, "t", "found"),
        "usage": lambda: history.add_usage(c, {"input_tokens": 1, "output_tokens": 1}),
        "reset": lambda: history.reset(c),
        "forget": lambda: history.forget(author_id=c, scrub=False),
        "erase": lambda: history.forget(channel=c, scrub=False),
        "title": lambda: history.set_channel(c, title="Pets"),
        "drop": lambda: history.delete_channel(c),
        "bad": lambda: history.add(c, LONG, at="noon"),
        "recent": lambda: history.recent(c),
        "context": lambda: history.context(c, max_tokens=100_000),
        "search": lambda: history.search("cat", channel=c),
        "recall": lambda: history.recall(c, "Which cat?"),
        "stats": lambda: history.stats(c),
    }


def essence(result):
    """A result without its times and its channel's name."""
    if isinstance(result, list):
        return sorted(map(essence, result))
    if isinstance(result, Message):
        return result.seq, result.text[:20], result.message_id
    if isinstance(result, Exception):
        return type(result)
    if hasattr(result, "messages"):
        return essence(result.messages), getattr(result, "turns", None)
    return result


def test_calls_started_together_end_as_they_would_one_by_one(sync, url, monkeypatch):
    monkeypatch.setattr("store.db.engine.queue.GIVE_WAY_AFTER", 600)  # on a busy machine too
    monkeypatch.setattr("store.db.engine.queue.STALLED_AFTER", 600)
    history, numbers = HistoryStore(url), itertools.count()

    async def run(script, size):
        verb, results = verbs(history, channel := str(next(numbers))), []
        for start in range(0, len(script), size):
            started = [verb[name](*arguments) for name, arguments in script[start : start + size]]
            results += await asyncio.gather(*started, return_exceptions=True)
        return [*map(essence, results), essence([m async for m in history.messages(channel)])]

    @settings(max_examples=25)
    @given(st.lists(calls, min_size=6, max_size=14))
    def check(script):
        assert asyncio.run(run(script, len(script))) == asyncio.run(run(script, 1))

    check()
    asyncio.run(history.close())


async def test_close_finishes_a_call_that_was_only_just_started(history, sql):
    call = asyncio.create_task(history.add("c", LONG))
    await history.close()
    assert sql("select count(*) from history_messages") == [(1,)]
    assert (await call).seq == 1


async def test_no_call_needs_the_loops_executor(history):
    loop, done = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, done.wait)
    try:
        async with asyncio.timeout(30):
            await history.add("c", LONG)
            await history.add_response("c", reply(), context=await history.context("c"))
            assert len(await history.search("slow")) == 1
    finally:
        done.set()
    await busy


async def test_calls_go_on_while_exports_wait_on_slow_files(history):
    stuck, done = threading.Semaphore(0), threading.Event()

    class Slow(io.StringIO):
        def write(self, text):
            stuck.release()
            done.wait()

    await history.add("c", "first")
    exports = [asyncio.to_thread(transfer.export, history, Slow()) for _ in range(4)]
    exporting = asyncio.gather(*exports)
    try:
        async with asyncio.timeout(30):
            for _ in exports:
                await asyncio.to_thread(stuck.acquire, timeout=30)
            await history.add("c", "second")
            await history.add_response("c", reply(), context=await history.context("c"))
            assert await texts(history) == ["first", "second", "Hello."]
    finally:
        done.set()
    await exporting
