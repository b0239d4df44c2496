"""The blocking store under gevent, as with `gunicorn -k gevent`."""

import pytest

from tests.support import programs

pytestmark = pytest.mark.slow

PATCH = "from gevent import monkey; monkey.patch_all()"
STARTS = {
    "patched first": f"{PATCH}; from store import SyncHistoryStore as S; history = S(url)",
    # Gunicorn's --preload: the application is loaded and used, and the worker is patched later.
    "patched after a fork": (
        "from store import SyncHistoryStore as S; history = S(url); history.recent('c'); "
        f"os.fork() and os._exit(os.waitstatus_to_exitcode(os.wait()[1])); {PATCH}"
    ),
}
WORK = """
import gevent, gevent.socket
from sqlalchemy import create_engine
from tests.support.exchanges import reply

def converse(channel):
    for number in range(5):
        history.add(channel, f"heron {number} " * 100, author_id=channel)
        history.add_response(channel, reply(), context=history.context(channel))
    assert len(history.search("heron", channel=channel)) == 5
    return len(history.recent(channel, 100))

talks = [gevent.spawn(converse, channel) for channel in range(8)]
assert [talk.get() for talk in talks] == [10] * 8

# A summarizer's client has sockets that belong to this thread.
ours, theirs = gevent.socket.socketpair()
def summarizer(previous, messages):
    gevent.spawn_later(0.01, theirs.sendall, b"summary")
    return ours.recv(100).decode()
assert history.summarize(0, summarizer, max_tokens=400) == "summary"

async def async_summarizer(previous, messages):
    return "async summary"
assert history.summarize(1, async_summarizer, max_tokens=400) == "async summary"

# Only this greenlet can end the lock that the other waits for.
address = url.replace("postgresql", "postgresql+psycopg", 1) if "://" in url else f"sqlite:///{url}"
with create_engine(address).begin() as connection:
    history.using(connection).add(2, "holds the lock")
    waiting = gevent.spawn(history.add, 2, "waits")
    gevent.sleep(0.2)
    assert not waiting.ready()
assert waiting.get().seq == 12
assert history.forget(author_id=3).messages
history.close()
print("done")
"""


@pytest.mark.parametrize("start", STARTS)
def test_the_store_works_and_a_waiting_call_lets_other_greenlets_run(url, start):
    done = programs.run(f"import os, sys; url = sys.argv[1]\n{STARTS[start]}\n{WORK}", url)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    assert "Traceback" not in done.stderr
