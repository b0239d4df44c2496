"""A turn's round trips to PostgreSQL, as a proxy between the two counts them."""

import pytest

from store import SyncHistoryStore
from tests.db.engine import servers, writers
from tests.support import postgres as pg
from tests.support.exchanges import reply
from tests.support.proxy import Proxy


def turn(history, number):
    history.add("c", "Hello?", message_id=number, author_id=1)
    history.add_response("c", reply(), context=history.context("c"), reply_to=number)


def tool_step(history, number):
    history.add_response("c", reply("Looking.", f"t{number}"), context=history.context("c"))
    history.add_tool_result("c", f"t{number}", "Found.")


def trips_when_warm(url, step):
    """The median, since a statement takes one more trip the first time on each connection."""
    with Proxy(url) as proxy, SyncHistoryStore(proxy.url, prices=writers.PRICES) as history:
        history.add("c", "Begin.")
        counts = []
        for number in range(15):
            before = proxy.round_trips
            step(history, number)
            counts.append(proxy.round_trips - before)
        return sorted(counts)[7]


@pytest.mark.parametrize("step", [turn, tool_step])
def test_a_warm_turn_on_postgresql_makes_few_round_trips(postgres_url, step):
    assert 3 <= trips_when_warm(postgres_url, step) <= 5


@pytest.mark.slow
@pytest.mark.skipif(not servers.PGBOUNCER, reason="PgBouncer is not installed")
@pytest.mark.parametrize("step", [turn, tool_step])
def test_behind_pgbouncer_it_makes_twice_as_many(server, server_url, step):
    with servers.pgbouncer(server, server.folder) as port:
        url = server_url.replace(f":{server.port}/", f":{port}/") + "?pgbouncer=true"
        assert 3 <= trips_when_warm(url, step) <= 10


def test_a_store_that_lost_its_function_works_and_migrate_mends_it(postgres_url, command, caplog):
    assert command("--db", postgres_url, "migrate").exit_code == 0
    pg.query(postgres_url, "DROP FUNCTION history_append")  # as `pg_dump --table` does
    assert trips_when_warm(postgres_url, turn) > 5
    assert "history-store migrate" in caplog.text
    for arguments in (["forget", "--channel", "c", "--yes"], ["migrate"]):
        assert command("--db", postgres_url, *arguments).exit_code == 0
    assert trips_when_warm(postgres_url, turn) <= 5
