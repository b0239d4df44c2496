"""A turn's round trips to PostgreSQL, as a proxy between the two counts them."""

import pytest
from sqlalchemy import NullPool, create_engine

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


def test_an_open_store_goes_on_writing_when_its_function_is_dropped(postgres_url, caplog):
    with SyncHistoryStore(postgres_url, prices=writers.PRICES) as history:
        for number in range(4):
            if number == 2:
                pg.query(postgres_url, "DROP FUNCTION history_append")
            turn(history, number)
        assert [message.seq for message in history.context("c").messages] == [*range(1, 9)]
    assert "history-store migrate" in caplog.text


@pytest.mark.slow
def test_a_plan_made_for_an_empty_store_reads_only_the_turns_that_it_shows(postgres_url):
    engine = create_engine(
        postgres_url.replace("postgresql", "postgresql+psycopg", 1),
        connect_args={"prepare_threshold": 0},
        poolclass=NullPool,
    )
    turns_read = "SELECT idx_tup_fetch + seq_tup_read FROM pg_stat_xact_user_tables "
    turns_read += "WHERE relname = 'history_turns'"
    with SyncHistoryStore(postgres_url, prices=writers.PRICES) as history, engine.begin() as conn:
        conn.exec_driver_sql("SET LOCAL plan_cache_mode = force_generic_plan")
        using = history.using(conn)
        for number in range(30):
            turn(using, number)
        before = conn.exec_driver_sql(turns_read).scalar()
        assert len(using.context("c", max_messages=10).messages) == 10
        assert 5 <= conn.exec_driver_sql(turns_read).scalar() - before < 30
