"""Connections to PostgreSQL grow with demand, up to `pool_size`."""

import asyncio
import io

import asyncpg
import pytest

from store import HistoryStore, transfer
from store.errors import UnavailableError
from tests.db.engine import servers
from tests.support import postgres as pg
from tests.support.exchanges import reply
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow


def connections(server, url):
    ours = f"datname = '{url.rpartition('/')[2]}' and backend_type = 'client backend'"
    return pg.query(server.url, f"select count(*) from pg_stat_activity where {ours}")[0][0]


async def turn(history, channel):
    await history.add(channel, "the heron")
    await history.add_response(channel, reply(), context=await history.context(channel))


@pytest.mark.parametrize(("option", "size"), [("", 12), ("?pool_size=1", 1), ("?pool_size=3", 3)])
async def test_one_task_has_one_connection_and_many_have_the_pool(server, server_url, option, size):
    async with HistoryStore(server_url + option) as history:
        for _ in range(3):
            await turn(history, "alone")
        assert connections(server, server_url) == 1
        export = asyncio.to_thread(transfer.export, history, io.StringIO())
        await asyncio.gather(export, *(turn(history, n) for n in range(40)))
        await asyncio.gather(history.search("heron"), *map(history.recent, range(40)))
        assert connections(server, server_url) == size
        assert (await history.stats()).messages == 86


async def test_idle_connections_are_closed_but_for_one(server, server_url, monkeypatch):
    monkeypatch.setattr("store.db.engine.workers.IDLE_SECONDS", 0.05)
    async with HistoryStore(server_url) as history:
        await asyncio.gather(*(turn(history, n) for n in range(20)))
        servers.wait_until(lambda: connections(server, server_url) == 1)
        await asyncio.gather(*(turn(history, n) for n in range(20)))
        assert (await history.stats()).messages == 80


async def test_a_server_with_few_connections_serves_every_call(server_url):
    async with HistoryStore(server_url) as owner:
        await owner.add("c", "first")
    small = "CREATE ROLE analyst LOGIN CONNECTION LIMIT 2 IN ROLE postgres;"
    with pg.role(server_url, small) as url:
        async with HistoryStore(url) as history:
            await asyncio.gather(*(turn(history, n) for n in range(40)))
            assert (await history.stats()).messages == 81
            with pytest.raises(UnavailableError, match="no connection left"):
                await HistoryStore(f"{url}?application_name=another").stats()


async def test_the_proxy_counts_round_trips_and_delays_each(server):
    with Proxy(server.url, delay=0.05) as proxy:
        connection = await asyncpg.connect(proxy.url)
        before, start = proxy.round_trips, asyncio.get_running_loop().time()
        for _ in range(3):
            await connection.execute("select 1")
        assert proxy.round_trips - before == 3
        assert asyncio.get_running_loop().time() - start >= 0.3
        await connection.close()
