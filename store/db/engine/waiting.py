"""Waiting for a call's result, from a coroutine, from plain code or from a greenlet."""

import asyncio
import contextlib
import contextvars
import inspect
import os
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import cache
from typing import Any, Generic, TypeVar

from store import threads

T = TypeVar("T")

# True inside `block`. Each greenlet has context variables of its own, as each thread has.
_is_blocking = contextvars.ContextVar("is_blocking", default=False)


class Pending(Generic[T]):
    """The result of a call that is under way. Await it, or block on `result()`.

    The call needs no help from whoever waits, so it ends even if their event loop does not. This
    is no `Future`, because Ctrl-C can leave a future's lock held, and its worker stuck for good.
    """

    is_done = False
    is_abandoned = False  # its caller was cancelled or interrupted
    error: BaseException | None = None

    def __init__(self) -> None:
        self._callbacks: list[Callable[[], None]] = []
        self._unfinished = threads.Lock()  # held until the call ends
        self._unfinished.acquire()

    def settle(self, result: Any = None, error: BaseException | None = None) -> None:
        """The first outcome stands."""
        if not self.is_done:
            self._result: T = result
            self.error, self.is_done = error, True
            self._unfinished.release()
            for callback in self._callbacks:
                callback()

    def wait(self, seconds: float | None = None) -> None:
        """Block until the call has ended, however it ends."""
        if self.is_done:
            return
        if threads.uses_gevent():
            self._wait_in_greenlet(seconds)
        elif self._unfinished.acquire(timeout=-1 if seconds is None else max(seconds, 0)):
            self._unfinished.release()

    def result(self) -> T:
        self.wait()
        if self.error:
            raise self.error
        return self._result

    async def ended(self) -> None:
        """As `wait`, for a verb. To cancel this does not abandon the call."""
        if _is_blocking.get():
            self.wait()
            return
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        def wake_from_any_thread() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(wake)

        self._when_done(wake_from_any_thread)
        await woken

    def __await__(self) -> Generator[Any, None, T]:
        try:
            yield from self.ended().__await__()
        except BaseException:  # cancelled, Ctrl-C, or gevent's Timeout
            self.is_abandoned = True
            raise
        return self.result()

    def _when_done(self, callback: Callable[[], None]) -> None:
        """The callback may run twice."""
        self._callbacks.append(callback)
        if self.is_done:
            callback()

    def _wait_in_greenlet(self, seconds: float | None) -> None:
        """Other greenlets run meanwhile. An async watcher is gevent's signal between threads."""
        import gevent.event

        woken, watcher = gevent.event.Event(), gevent.get_hub().loop.async_()
        lock, is_waiting = threads.Lock(), True

        def wake_from_any_thread() -> None:
            with lock:
                if is_waiting:
                    watcher.send()

        watcher.start(woken.set)
        try:
            self._when_done(wake_from_any_thread)
            woken.wait(seconds)
        finally:
            with lock:
                is_waiting = False
                watcher.close()


async def let_tasks_start() -> None:
    """Give the tasks that have been created, and have not yet run, their first step."""
    if not _is_blocking.get():
        await asyncio.sleep(0)


def in_thread(function: Callable[..., T], *args: Any) -> Pending[T]:
    """Run a function on a new thread, with the caller's context variables.

    The loop's executor may be busy with other work, and refuses any once the main thread has ended.
    """
    context = _context_outside_block()
    pending: Pending[T] = Pending()

    def run() -> None:
        try:
            pending.settle(context.run(function, *args))
        except BaseException as error:
            pending.settle(error=error)

    try:
        threads.start(run)
    except RuntimeError:  # Python 3.12 lets no exit handler start one
        run()
    return pending


async def call(function: Callable[..., T | Awaitable[T]], *args: Any) -> T:
    """Call a user's function, plain or async, from a verb of either store.

    The blocking store calls it on the user's own thread, to which gevent ties their sockets.
    """
    if _is_blocking.get():
        answer = _context_outside_block().run(function, *args)
        return block_on_loop(answer) if inspect.isawaitable(answer) else answer
    is_async = inspect.iscoroutinefunction(function)
    answer = function(*args) if is_async else await in_thread(function, *args)
    return await answer if inspect.isawaitable(answer) else answer


def block(verb: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only `Pending`s. It needs no loop, since each of them blocks."""
    before = _is_blocking.set(True)
    try:
        verb.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        _is_blocking.reset(before)
        verb.close()
    raise RuntimeError("This coroutine needs an event loop. Use block_on_loop.")


def block_on_loop(awaitable: Awaitable[T]) -> T:
    """Wait for anything that needs an event loop, such as a caller's async client."""
    loop, pending, tasks = _loop(os.getpid()), Pending[T](), list[asyncio.Task[None]]()

    async def run() -> None:
        try:
            pending.settle(await awaitable)
        except BaseException as error:
            pending.settle(error=error)

    context = _context_outside_block()
    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run(), context=context)))
    try:
        return pending.result()
    finally:
        if not pending.is_done:  # after Ctrl-C, it takes no further step
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())


def _context_outside_block() -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(_is_blocking.set, False)
    return context


@cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    """One loop for the life of a process, because an async client stays bound to its first."""
    started: Pending[asyncio.AbstractEventLoop] = Pending()

    def run() -> None:
        loop = asyncio.new_event_loop()  # here, since gevent ties its sockets to a thread
        started.settle(loop)
        loop.run_forever()

    threads.start(run)
    return started.result()
