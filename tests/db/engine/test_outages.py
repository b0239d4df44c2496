import asyncio
import contextlib
import itertools
from collections import Counter

import pytest

from store import HistoryStore
from store.db.writing import writer
from store.errors import OutcomeUnknownError, UnavailableError
from tests.db.engine import servers
from tests.db.engine.writers import PRICES
from tests.support import postgres as pg
from tests.support.exchanges import reply, texts

pytestmark = pytest.mark.slow


class Load:
    """Tasks that keep writing and reading, and note what they were told."""

    def __init__(self, history):
        self._history = history
        self._acknowledged, self._refused, self._unknown = set(), set(), set()
        self._tasks = []
        self._stopping = False

    async def __aenter__(self):
        self._tasks = [asyncio.create_task(self._work(task)) for task in range(8)]
        await self.progress()
        return self

    async def __aexit__(self, *error):
        self._stopping = True
        await asyncio.gather(*self._tasks)

    async def progress(self):
        goal = len(self._acknowledged) + 50
        async with asyncio.timeout(60):
            while len(self._acknowledged) < goal and not any(t.done() for t in self._tasks):
                await asyncio.sleep(0.01)

    async def refusal(self):
        async with asyncio.timeout(60):
            while not self._refused:
                await asyncio.sleep(0.01)

    async def verify(self):
        copies = Counter(await texts(self._history))
        assert self._acknowledged <= copies.keys() <= self._acknowledged | self._unknown
        assert set(copies.values()) == {1}
        stats = await self._history.stats()
        assert stats.turns == stats.bot_messages

    async def _work(self, task):
        history, channel = self._history, task % 3
        for number in itertools.takewhile(lambda _: not self._stopping, itertools.count()):
            text = f"{task}.{number}"
            try:
                if number % 5 == 4:
                    await history.add_response(channel, reply(text))
                else:
                    await history.add(channel, text)
                self._acknowledged.add(text)
            except UnavailableError:
                self._refused.add(text)
                await asyncio.sleep(0.02)
            except OutcomeUnknownError:
                self._unknown.add(text)
            with contextlib.suppress(UnavailableError):
                await (history.recent if task else history.context)(channel)


async def test_a_store_carries_on_through_a_crash_of_the_server(server, server_url):
    async with HistoryStore(server_url, prices=PRICES) as history:
        async with Load(history) as load:
            await asyncio.to_thread(server.stop)
            await load.refusal()
            await asyncio.to_thread(server.start)
            await load.progress()
        await load.verify()

        # With the loop held up, so that it has not yet seen its connections close.
        server.stop()
        server.start()
        added = await history.add(0, "the very next call")
        assert await history.recent(0, 1) == [added]
        assert (await history.stats(0)).messages == added.seq


async def test_a_store_follows_a_failover(server):
    with servers.Standby(server) as primary:
        primary.promote()  # a copy to lose, made faster than a new server
        with servers.Standby(primary) as standby:
            standby.make_synchronous()
            url = f"postgres://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
            async with HistoryStore(url, prices=PRICES) as history:
                async with Load(history) as load:
                    await asyncio.to_thread(primary.stop)
                    await load.refusal()
                    await asyncio.to_thread(standby.promote)
                    await load.progress()
                await load.verify()


async def test_a_silent_host_does_not_hide_the_next(server, server_url):
    mute = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
    held = []
    url = server_url.replace("@", f"@127.0.0.1:{mute.sockets[0].getsockname()[1]},")
    async with HistoryStore(url, timeout=2) as history:
        await history.add("c", "one")
        await history.add("c", "two")
        assert len(await history.recent("c")) == 2
    assert len(held) == 1
    held[0].close()
    mute.close()


async def test_no_call_outlasts_the_timeout_on_a_frozen_server(server, server_url):
    timeout = 1.5

    async def bounded(call, after=0.0):
        await asyncio.sleep(after)
        async with asyncio.timeout(timeout * 1.5):  # two waits in a row would take 1.8
            try:
                return await call()
            except (UnavailableError, OutcomeUnknownError) as error:
                return type(error)

    async with HistoryStore(server_url) as patient:
        await patient.add("c", "first")
    busy, idle, unopened = (HistoryStore(server_url, timeout=timeout) for _ in range(3))
    for history in (busy, idle):
        await asyncio.gather(history.add("c", "warm"), history.recent("c"), history.stats())
    with servers.frozen(server):
        sent, *failed, closed, closed_idle = await asyncio.gather(
            bounded(lambda: busy.add("c", "sent")),
            bounded(lambda: busy.add("c", "queued"), 0.1),
            bounded(lambda: busy.recent("c")),
            bounded(lambda: busy.recent("d"), 0.1),
            *(bounded(lambda: busy.reset("c"), n / 50) for n in range(8)),
            bounded(lambda: unopened.add("c", "never")),
            bounded(busy.close, 0.2),
            bounded(idle.close),
        )
    assert (sent, set(failed)) == (OutcomeUnknownError, {UnavailableError})
    assert closed is closed_idle is None
    async with busy:
        await busy.add("c", "thawed")
        stored = [message.text for message in await busy.recent("c")]
    # The server may still run the write that it was sent, but never after a later one.
    assert stored in (["first", "warm", "warm", *late, "thawed"] for late in ([], ["sent"]))


async def test_a_server_that_freezes_during_a_large_write_is_given_up_on(
    server, server_url, monkeypatch
):
    """The driver is then waiting for room in the socket's buffer, and not for an answer."""
    write, long = writer.insert, {"role": "user", "content": "word " * 190_000}
    async with HistoryStore(server_url, timeout=1) as history:
        await history.add("c", "first")
        with contextlib.ExitStack() as outage:

            def freeze_and_write(*arguments, **options):
                outage.enter_context(servers.frozen(server))
                write(*arguments, **options)

            monkeypatch.setattr(writer, "insert", freeze_and_write)
            with pytest.raises(UnavailableError, match="stopped answering"):
                await asyncio.wait_for(history.add_messages("c", [long] * 18), 20)
        monkeypatch.undo()
        await history.add("c", "thawed")
        assert await texts(history) == ["first", "thawed"]


@pytest.mark.parametrize(
    ("channel", "marker", "error", "copies"),
    [
        ("c", b"lost", OutcomeUnknownError, 1),
        ("new", b"lost", UnavailableError, 0),  # a channel's first write takes a transaction
        ("new", b"COMMIT\0", OutcomeUnknownError, 1),
        ("new", b"BEGIN", UnavailableError, 0),
    ],
)
async def test_a_write_whose_answer_is_lost_is_not_repeated(
    server, server_url, channel, marker, error, copies
):
    async with servers.Relay(server) as relay:
        url = server_url.replace(f":{server.port}/", f":{relay.port}/") + "?sslmode=disable"
        async with HistoryStore(url, prices=PRICES) as history:

            def write():
                return history.add_response(channel, reply("lost"), message_id=1)

            await history.add_response("c", reply("first"))
            relay.lose_answer_to(marker)
            with pytest.raises(error):
                await write()
            assert (await texts(history)).count("lost") == copies
            await write()
            assert await texts(history) == ["first", "lost"]
    assert pg.query(server_url, "select count(*) from history_messages") == [(2,)]


async def test_a_store_leaves_a_server_that_turns_read_only(server, server_url):
    with servers.Standby(server) as other:
        url = server_url.replace(f":{server.port}/", f":{server.port},127.0.0.1:{other.port}/")
        async with HistoryStore(url) as history:
            await history.add("c", "before")
            count = "select count(*) from pg_stat_replication where replay_lsn >= '{}'"
            [(place,)] = pg.query(server.url, "select pg_current_wal_lsn()::text")
            servers.wait_until(lambda: pg.query(server.url, count.format(place)) == [(1,)])
            other.promote()
            with servers.read_only(server):
                with pytest.raises(UnavailableError, match="read-only"):
                    await history.add("c", "refused")
                await history.add("c", "after")
                assert await texts(history) == ["before", "after"]
