"""One engine for each database in a process, and none that crosses a fork."""

import asyncio
import threading
from pathlib import Path

import pytest

from store import HistoryStore
from store.db.engine import sharing
from tests.support import programs


async def test_many_stores_share_connections_and_threads(history, url, backend, sql):
    before = threading.active_count()
    stores = [HistoryStore(url, bot=number) for number in range(200)]
    await asyncio.gather(*(store.add("c", f"from {store.bot}") for store in stores))
    found = await asyncio.gather(*(store.recent("c") for store in stores))
    assert [message.text for [message] in found] == [f"from {n}" for n in range(200)]
    assert threading.active_count() - before < 50
    if backend == "postgresql":
        ours = "datname = current_database() and backend_type = 'client backend'"
        ours += " and application_name not like 'citus%'"  # on a cluster, the nodes' own
        assert sql(f"select count(*) - 1 from pg_stat_activity where {ours}")[0][0] <= 12
    for store in stores[1:]:
        await store.close()
    assert (await stores[0].add("c", "the last one open")).seq == 2
    await stores[0].close()


FORKING = """
    import os, sys, threading
    from store import SyncHistoryStore
    url, parent = sys.argv[1:]
    history = SyncHistoryStore(url)
    history.add("parent", "before")
    history.recent("parent")
    forked = threading.Event()

    def write():
        while not forked.is_set():
            history.add("parent", "meanwhile")

    if parent == "writes":
        (writing := threading.Thread(target=write)).start()
    for child in "ab":
        if os.fork() == 0:
            for number in range(200):
                history.add("children", f"{child}{number}")
            os._exit(0)  # with no clean-up, as multiprocessing does
    forked.set()
    if parent == "writes":
        writing.join()
    if parent != "exits":
        history.close()
        os.wait(), os.wait()
"""


@pytest.mark.slow
@pytest.mark.parametrize("parent", ["closes", "exits", "writes"])
def test_forked_children_lose_no_write(sync, url, parent):
    done = programs.run(FORKING, url, parent)  # its output stays open until the children end
    assert "Traceback" not in done.stderr
    stored = sorted(message.text for message in sync.messages("children"))
    assert stored == sorted(f"{child}{number}" for child in "ab" for number in range(200))


@pytest.mark.slow
def test_a_child_can_price_a_reply_though_its_parent_was_loading_the_prices(sync, url):
    source = """
        import os, signal, sys, threading, time
        from store import SyncHistoryStore
        from tests.support.exchanges import reply
        history = SyncHistoryStore(sys.argv[1])
        history.add("c", "question")
        threading.Thread(target=history.add_response, args=("c", reply())).start()
        while "genai_prices" not in sys.modules:
            time.sleep(0.001)
        if os.fork() == 0:
            signal.alarm(30)
            history.add_response("c", reply())
            os._exit(0)
        os.wait()
    """
    done = programs.run(source, url)
    assert (sync.stats().turns, sync.stats().unpriced_turns) == (2, 0), done.stderr


def test_a_rewrite_can_end_while_a_fork_waits_for_it(sync):
    sync.add("c", "first")
    with sharing.process.lock:  # which a fork holds as it waits
        call = sync.scope.database.maintain(lambda backend, link: None)
        call.wait(10)
        assert call.is_done


@pytest.mark.slow
def test_a_child_closes_without_waiting_for_its_parents_erasure(sqlite_url):
    source = """
        import os, signal, sys
        from store import SyncHistoryStore
        history = SyncHistoryStore(sys.argv[1], timeout=600)
        with history.scope.database.kept_open():  # as a `forget` on another thread does
            if os.fork() == 0:
                signal.alarm(30)
                history.add("c", "child")
                history.close()
                os._exit(0)
            assert os.wait()[1] == 0
    """
    done = programs.run(source, sqlite_url)
    assert done.returncode == 0, done.stderr


def test_no_thread_is_still_ending_after_close(url, sync):
    """One that is holds locks, which a child that is forked next would never get."""
    for _ in range(5):
        before = set(threading.enumerate())
        sync.recent("c")
        started = [t for t in set(threading.enumerate()) - before if t.name != "history-store"]
        sync.close()
        assert started
        assert not [t for t in started if Path(f"/proc/self/task/{t.native_id}").exists()]


@pytest.mark.slow
def test_a_script_that_never_closes_leaves_one_file(sqlite_url):
    source = """
        import asyncio, sys
        from store import HistoryStore
        history = HistoryStore(sys.argv[1])
        asyncio.run(history.add("c", "hi"))
        asyncio.run(history.recent("c"))
    """
    assert programs.run(source, sqlite_url).returncode == 0
    assert [file.name for file in Path(sqlite_url).parent.iterdir()] == ["history.db"]
