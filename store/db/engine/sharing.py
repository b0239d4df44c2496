"""A process has one engine for each database, shared by all its stores and closed with the last."""

import atexit
import os
import time
from collections import Counter
from pathlib import Path
from weakref import WeakSet

from store import threads
from store.db.engine.address import Address, SqliteAddress
from store.db.engine.backend import Backend
from store.db.engine.workers import Engine
from store.errors import StorageError

_CLOSE_SECONDS = 2
_FORK_SECONDS = 10


class _Process:
    def __init__(self) -> None:
        self.lock = threads.RLock()
        self.upgrading = threads.Lock()  # Alembic keeps its state in globals
        self.shared: dict[Address, Engine] = {}
        self.users: Counter[Engine] = Counter()
        self.engines: WeakSet[Engine] = WeakSet()  # also those that are closing; none in memory
        self.open_at_fork: set[str] = set()
        self.unsafe: set[str] = set()


process = _Process()


def acquire(address: Address) -> Engine:
    """Hold `process.lock`."""
    if isinstance(address, SqliteAddress):
        if address.path is None:
            engine = Engine(new_backend(address))
            process.users[engine] += 1
            return engine
        address = SqliteAddress(Path(os.path.realpath(address.path)))
        if address.name in process.unsafe:
            raise StorageError(
                f"This process was forked while a long job had {address.name} open, so its writes "
                "could be lost. Fork before the job or after it, or use multiprocessing's 'spawn'."
            )
    if address not in process.shared or process.shared[address].backend.is_replaced():
        process.shared[address] = Engine(new_backend(address))
        process.engines.add(process.shared[address])
    process.users[process.shared[address]] += 1
    return process.shared[address]


def release(engine: Engine) -> bool:
    """Hold `process.lock`. Gives whether nobody uses the engine now, so that it is to be closed."""
    process.users[engine] -= 1
    if process.users[engine]:
        return False
    del process.users[engine]
    process.shared = {address: e for address, e in process.shared.items() if e is not engine}
    return True


def close(engine: Engine) -> None:
    engine.close(time.monotonic() + _CLOSE_SECONDS)


def new_backend(address: Address) -> Backend:
    if isinstance(address, SqliteAddress):
        from store.db.engine.sqlite.backend import Sqlite

        return Sqlite(address)
    from store.db.engine.postgres.backend import Postgres

    return Postgres(address)


def _before_fork() -> None:
    """Close every connection, so that the child inherits none. The parent opens them again.

    SQLite keeps track of its locks in the memory of the process. A child that inherited an open
    file would believe that it held them, and the parent could remove the WAL under its writes.
    """
    deadline = time.monotonic() + _FORK_SECONDS
    process.lock.acquire()
    for engine in process.users:
        for call in engine.calls():
            if call.pauses_timeouts:  # a child would wait for ever for a module that it imports
                call.outcome.wait(max(deadline - time.monotonic(), 0))
    process.open_at_fork = {
        engine.backend.name
        for engine in list(process.engines)
        if not engine.disconnect(deadline, ends_jobs=False)
    }


def _in_parent() -> None:
    for engine in process.users:
        engine.resume()
    process.lock.release()


def _in_child() -> None:
    unsafe = process.unsafe | process.open_at_fork
    vars(process).update(vars(_Process()), unsafe=unsafe)


@atexit.register
def _close_all() -> None:
    """The data is safe without this, but it leaves a SQLite store as one file."""
    deadline = time.monotonic() + _CLOSE_SECONDS
    for engine in list(process.engines):
        engine.disconnect(deadline)
        engine.resume()  # a later exit handler may still have something to store


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
