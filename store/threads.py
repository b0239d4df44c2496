"""Real threads and locks, even where gevent has replaced them with greenlets.

The engine's threads block in SQLite and run event loops of their own. A greenlet can do neither.
"""

import _thread
import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any


def _unpatched(module: str, name: str) -> Any:
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(importlib.import_module(module), name)


if TYPE_CHECKING:
    from queue import SimpleQueue as SimpleQueue
    from threading import Lock as Lock
    from threading import RLock as RLock
else:
    Lock = _unpatched(_thread.__name__, "allocate_lock")
    RLock = _unpatched(_thread.__name__, "RLock")
    SimpleQueue = _unpatched("queue", "SimpleQueue")


def uses_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_anything_patched())


def start(target: Callable[[], None], name: str = "history-store") -> None:
    """Start a thread that does not keep the process alive."""
    if not uses_gevent():
        threading.Thread(target=target, name=name, daemon=True).start()
        return
    try:
        _idle.pop().put(target)
    except IndexError:
        import gevent

        gevent.get_hub()  # the first hub imports modules. Two threads doing that can deadlock
        _unpatched(_thread.__name__, "start_new_thread")(_run_for_ever, (target,))


def _run_for_ever(target: Callable[[], None]) -> None:
    """Under gevent a thread is used again. One that ends as Python exits crashes the process."""
    import gevent

    gevent.get_hub()
    inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
    while True:
        target()
        del target  # it may hold a store
        _idle.append(inbox)
        target = inbox.get()


_idle: "list[SimpleQueue[Callable[[], None]]]" = []  # the inboxes of such threads
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
