"""A SQLite file that its process copies, or that is open when the process forks."""

import contextlib
import os
import sqlite3
import sys
from pathlib import Path

import pytest

from store import SyncHistoryStore
from tests.support import programs

ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's locks")
# The first lines of each program. `write` prints what was acknowledged.
START = """
    import os, shutil, sqlite3, subprocess, sys, threading
    from store import StorageError, SyncHistoryStore
    path, platform, *options = sys.argv[1:]
    if platform == "other":
        from store.db.engine.sqlite import wal_guard
        wal_guard._HAS_LOCKS = False
    history = SyncHistoryStore(path)

    def write(name, count, add=history.add):
        for number in range(count):
            try:
                add("c", f"{name}{number}")
            except StorageError:
                continue
            os.write(1, f"{name}{number}\\n".encode())

    def copy():
        for ending in ("", "-wal", "-shm"):
            shutil.copy(path + ending, f"{path}.copy{ending}")

    def in_another_process(source):
        opening = f"import store, sys; history = store.SyncHistoryStore(sys.argv[1])\\n{source}"
        return subprocess.Popen([sys.executable, "-c", opening, path])
"""
PLATFORMS = [pytest.param("linux", marks=ON_LINUX), "other"]


def acknowledged_and_stored(source, path, *options):
    done = programs.run(START + source, path, *options)
    assert "Traceback" not in done.stderr
    with contextlib.closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        stored = [text for (text,) in connection.execute("SELECT text FROM history_messages")]
    return sorted(done.stdout.split()), sorted(stored)


@pytest.mark.slow
@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_bot_that_copies_its_own_file_loses_no_write(sqlite_url, platform):
    source = """
    write("before", 101)
    copy()
    in_another_process("history.recent('c')").wait()
    other = in_another_process('''for n in range(200):
        history.add("c", f"other{n}")
        print(f"other{n}\\\\n", end="", flush=True)''')
    write("after", 200)
    other.wait()
    """
    acknowledged, stored = acknowledged_and_stored(source, sqlite_url, platform)
    assert stored == acknowledged
    assert len(stored) == (501 if platform == "linux" else 301)


@ON_LINUX
@pytest.mark.slow
def test_two_bots_that_keep_copying_their_file_do_not_write_at_once(sqlite_url):
    source = """
    write("first", 1)
    name = "child" if (child := os.fork()) == 0 else "parent"
    write(f"{name}-first", 1)
    (writing := threading.Thread(target=write, args=(name, 300))).start()
    while writing.is_alive():
        open(path + "-shm").close()
        writing.join(0.0005)
    if child:
        os.wait()
    """
    acknowledged, stored = acknowledged_and_stored(source, sqlite_url, "linux")
    assert (stored, len(stored)) == (acknowledged, 603)


@pytest.mark.slow
@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("through", ["store", "using"])
@pytest.mark.parametrize("head_start", [0, 1])
def test_a_child_of_a_parent_with_its_own_connection_loses_no_write(
    sqlite_url, platform, through, head_start
):
    source = """
    from sqlalchemy import create_engine
    engine = create_engine(f"sqlite:///{path}")
    through, head_start = options[0], int(options[1])

    def add_in_transaction(channel, text):
        with engine.begin() as connection:
            history.using(connection).add(channel, text)

    write("own", 1)
    write("parent", 2, add_in_transaction)
    started, closed = os.pipe(), os.pipe()
    if os.fork() == 0:
        add = history.add if through == "store" else add_in_transaction
        write("early", head_start, add)
        os.write(started[1], b".")
        os.read(closed[0], 1)
        write("child", 100, add)
        os._exit(0)
    os.read(started[0], 1)
    history.close()
    engine.dispose()
    os.write(closed[1], b".")
    os.wait()
    """
    acknowledged, stored = acknowledged_and_stored(
        source, sqlite_url, platform, through, head_start
    )
    assert stored == acknowledged
    if platform == "linux" and head_start:
        assert len(stored) == 104


@ON_LINUX
@pytest.mark.parametrize("backend", ["sqlite"])
def test_closing_leaves_one_file_and_no_descriptor(sync, url, backend):
    def descriptors():
        links = [os.path.realpath(entry) for entry in Path("/proc/self/fd").iterdir()]
        return [link for link in links if link.startswith(url)]

    sync.add("c", "hi")
    sync.recent("c")
    assert descriptors()
    sync.close()
    assert (descriptors(), [*Path(url).parent.iterdir()]) == ([], [Path(url)])


@ON_LINUX
@pytest.mark.slow
def test_closing_the_store_leaves_the_applications_own_connection_its_locks(sqlite_url):
    with SyncHistoryStore(sqlite_url) as history:
        history.add("c", "hi")
        own = sqlite3.connect(sqlite_url)
        own.execute("SELECT * FROM history_keys").fetchall()
    with contextlib.closing(own):
        read = (
            "import sqlite3, sys; (c := sqlite3.connect(sys.argv[1])).execute('VACUUM'); c.close()"
        )
        assert programs.run(read, sqlite_url).returncode == 0
        assert Path(f"{sqlite_url}-wal").exists()
    assert not Path(f"{sqlite_url}-wal").exists()
