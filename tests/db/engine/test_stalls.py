"""One channel that is locked or busy keeps no other call waiting."""

import asyncio
import contextlib
import time

import pytest

from store import HistoryStore
from store.db.engine.queue import Call, CallOrder, Queue
from tests.db.engine.test_calls import locked
from tests.support.exchanges import texts


@contextlib.asynccontextmanager
async def stalled(history, url, backend):
    """A write waits on channel c until the block ends. A call that waited for it would hang."""
    await history.add("c", "first", author_id=1)
    await history.add("d", "the heron", author_id=2)
    await history.search("heron")
    async with locked(url, backend):
        write = asyncio.create_task(history.add("c", "waits", author_id=1))
        await asyncio.sleep(0)
        async with asyncio.timeout(20):
            yield
        assert not write.done()
    await write


async def test_reads_of_all_channels_pass_a_locked_one(history, url, backend):
    async with stalled(history, url, backend):
        assert (await history.stats(author_id=1)).messages == 1
        assert len(await history.channels()) == 2
        assert len(await history.search("heron")) == 1
        assert len([message async for message in history.messages()]) == 2
        assert len(await history.recent("d")) == 1


@pytest.mark.parametrize("backend", ["postgresql"])  # SQLite locks the whole file
async def test_writes_pass_a_locked_channel(history, url, backend):
    async with stalled(history, url, backend):
        await history.set_preferences(2, max_messages=5)
        await history.fork("d", "e")
        erasure = asyncio.create_task(history.forget(author_id=1))
        await asyncio.sleep(0)
        assert (await history.add("d", "passes the erasure that waits")).seq == 2
    assert (await erasure).messages == 2


async def test_a_read_of_all_channels_sees_the_writes_that_are_moving(url, history, monkeypatch):
    monkeypatch.setattr("store.db.engine.queue.STALLED_AFTER", 600)  # on a busy machine too
    *_, stats = await asyncio.gather(*(history.add(n, "hi") for n in range(30)), history.stats())
    assert stats.messages == 30


async def test_a_fork_keeps_its_place_on_both_channels(history):
    await asyncio.gather(
        history.add("c", "slow to count " * 5000),
        history.fork("c", "d"),
        history.add("c", "only in c"),
        history.add("d", "only in d"),
    )
    assert [message.text[:9] for message in await history.recent("d")] == ["slow to c", "only in d"]


@pytest.mark.parametrize("backend", ["sqlite"])
async def test_no_timeout_runs_while_the_file_is_maintained(history, url, backend):
    async with HistoryStore(url, timeout=0.3) as impatient:
        await impatient.add("c", "first")
        history.scope.database.maintain(lambda _backend, _link: time.sleep(0.7))
        await impatient.add("c", "second")
    assert await texts(history) == ["first", "second"]


def test_the_queue_grows_in_step_with_its_calls():
    """Each of 4,000 turns has a write, and a check of spending that reads all channels."""
    queue, ended = Queue(groups_channels=False), []
    for number in range(4000):
        queue.add(Call("write", print, None, 30, CallOrder("bot", (str(number),), True, True)))
        queue.add(Call("read", print, None, 30, CallOrder("bot", (), False, True)))
    assert sum(call.waits_for for call in queue.calls) == 4000
    while batch := queue.take("read") or queue.take("write"):
        ended += batch
        queue.end(*batch)
    assert [call.number for call in ended] == list(range(8000))
