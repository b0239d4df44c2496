"""An engine: the queue of one database, and the threads that serve it.

Each connection has a thread of its own. A call crosses to that thread once, and runs there whole.
The caller only leaves it in a list and wakes a thread. Ctrl-C can stop a caller between any two
steps, so only the engine's own threads change the queue.
"""

import contextlib
import os
import threading
import time
from collections import Counter
from pathlib import Path
from queue import Empty
from typing import Any

from store import threads
from store.db.engine import transactions
from store.db.engine.backend import Backend, Link, PoolLimits, ServerFullError, explained
from store.db.engine.queue import Call, Queue, Role
from store.db.engine.transactions import Outcome
from store.db.engine.waiting import Pending
from store.errors import StorageError, UnavailableError

_JOB_THREADS = PoolLimits(32, {"job": 32})
_CHECK_SECONDS = 0.05
_IDLE_CHECKS = 100  # after this many with nothing to do, the supervisor sleeps until it is woken
IDLE_SECONDS = 60.0  # a worker with nothing to do for this long ends, unless it is its pool's last
_FULL_SECONDS = 5.0  # how long a pool stops growing after the server had no connection left


class _Running(threading.local):
    job: Call | None = None


_running = _Running()


class AbandonedError(Exception):
    """Stops a job whose caller has given up."""


class _Pool:
    """Workers that can take one another's calls. One is added only when all the others are busy."""

    def __init__(self, limits: PoolLimits) -> None:
        self.limits = limits
        self.workers: list[_Worker] = []
        self.idle: list[_Worker] = []
        self.busy: Counter[Role] = Counter()
        self.full_until = 0.0

    def may_grow(self) -> bool:
        is_server_full = self.workers and time.monotonic() < self.full_until
        return len(self.workers) < self.limits.size and not is_server_full

    def take(self, queue: Queue) -> list[Call]:
        """The oldest calls that are ready, of a role that has not used up its share."""
        first = None
        for role, most in self.limits.shares.items():
            if (ready := queue.ready[role]) and self.busy[role] < most:
                first = ready[0] if first is None or ready[0].number < first.number else first
        if first is None:
            return []
        self.busy[first.role] += 1
        return queue.take(first.role)


class Engine:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.process = os.getpid()
        # What operations remember of this database. Each connection's `info` has the same dicts.
        self.hints: dict[str, dict[Any, Any]] = {"channel_ids": {}, "cursors": {}}
        self._lock = threads.Lock()
        self._queue = Queue(backend.groups_channels)
        self._submitted: list[Call] = []  # not yet in the queue
        self._pools = [_Pool(limits) for limits in (*backend.pools, _JOB_THREADS)]
        self._pool_of = {role: pool for pool in self._pools for role in pool.limits.shares}
        self._is_paused = False
        self._idle_checks = 0
        # Wakes the supervisor. False ends it.
        self._wakeups: threads.SimpleQueue[bool] = threads.SimpleQueue()
        threads.start(self._supervise)

    def submit(self, call: Call) -> None:
        if _running.job and _running.job.outcome.is_abandoned:
            raise AbandonedError
        pool = self._pool_of[call.role]
        with self._lock:
            if pool.idle:  # the worker that will run it, if it can run at once
                pool.idle[-1].inbox.put(None)
            if (not pool.idle and pool.may_grow()) or self._idle_checks >= _IDLE_CHECKS:
                self._wakeups.put(True)
            self._idle_checks = 0
            self._submitted.append(call)

    def calls(self) -> list[Call]:
        """Those that have not ended."""
        with self._lock:
            return [*self._queue.calls, *self._submitted]

    def close(self, deadline: float) -> None:
        self.disconnect(deadline)
        self._wakeups.put(False)

    def disconnect(self, deadline: float, *, ends_jobs: bool = True) -> bool:
        """Start no more calls, and end each thread after its present one. True if all ended."""
        with self._lock:
            self._is_paused = True
            pools = [pool for pool in self._pools if ends_jobs or pool is not self._pool_of["job"]]
            workers = [worker for pool in pools for worker in pool.workers]
        # One at a time, because SQLite folds the WAL into the file only if the last is alone.
        for worker in workers:
            with self._lock:
                self._stop(worker)
            worker.join(max(deadline, time.monotonic() + 0.1))
        return all(worker.ended.is_done for worker in workers)

    def resume(self) -> None:
        with self._lock:
            self._is_paused = False
            self._wakeups.put(True)

    def dispatch(self) -> None:
        with self._lock:
            self._dispatch()

    def complete(self, worker: "_Worker", outcomes: list[Outcome]) -> list[Call]:
        """End a worker's calls, and give it its next ones if any are ready."""
        pool, role = worker.pool, outcomes[0].call.role
        with self._lock:
            self._enqueue_submitted()
            pool.busy[role] -= 1
            for outcome in outcomes:
                if role == "job":  # the calls that need a job read its result
                    outcome.deliver()
                self._queue.end(outcome.call, has_succeeded=outcome.error is None)
            batch = [] if self._is_paused or worker.is_stopping else pool.take(self._queue)
            if worker.is_stopping:
                worker.inbox.put([])
            elif not batch:
                pool.idle.append(worker)
            self._dispatch()
        # Last, so that the caller's next call finds this worker idle and starts no other.
        for outcome in outcomes:
            outcome.deliver()
        return batch

    def leave_to_others(self, worker: "_Worker", batch: list[Call]) -> bool:
        """The server has no connection for this worker. False if there is no other worker."""
        pool = worker.pool
        with self._lock:
            if all(other is worker or other.is_stopping for other in pool.workers):
                return False
            worker.is_stopping, pool.full_until = True, time.monotonic() + _FULL_SECONDS
            pool.busy[batch[0].role] -= 1
            self._queue.put_back(batch)
            return True

    def stop_if_spare(self, worker: "_Worker") -> None:
        with self._lock:
            staying = [other for other in worker.pool.workers if not other.is_stopping]
            if worker in worker.pool.idle and len(staying) > 1:
                self._stop(worker)

    def remove_worker(self, worker: "_Worker") -> None:
        with self._lock:
            worker.pool.workers.remove(worker)
            self._dispatch()

    def _stop(self, worker: "_Worker") -> None:
        worker.is_stopping = True
        if worker in worker.pool.idle:
            worker.pool.idle.remove(worker)
            worker.inbox.put([])

    def _enqueue_submitted(self) -> None:
        for call in self._submitted:
            self._queue.add(call)
        self._submitted.clear()

    def _dispatch(self) -> None:
        self._enqueue_submitted()
        for role, ready in self._queue.ready.items():
            if self._is_paused or not ready:
                continue
            pool = self._pool_of[role]
            while (pool.idle or pool.may_grow()) and (batch := pool.take(self._queue)):
                if pool.idle:
                    pool.idle.pop().inbox.put(batch)
                else:
                    self._start_worker(pool, batch)

    def _start_worker(self, pool: _Pool, batch: list[Call]) -> None:
        try:
            pool.workers.append(_Worker(self, pool, batch))
        except RuntimeError as reason:
            error = StorageError(f"Cannot use {self.backend.name}: {reason}.")
            pool.busy[batch[0].role] -= 1
            for call in batch:
                call.outcome.settle(error=error)
                self._queue.end(call)

    def _supervise(self) -> None:
        """A thread that starts workers, and watches the clocks of the calls that wait."""
        checked_at = 0.0
        pause: float | None = _CHECK_SECONDS
        while True:
            with contextlib.suppress(Empty):
                if not self._wakeups.get(timeout=pause):
                    return
            with self._lock:
                self._dispatch()
                if time.monotonic() > checked_at + _CHECK_SECONDS:
                    checked_at = time.monotonic()
                    self._queue.check_clocks(self._too_late)
                    self._dispatch()
                    self._idle_checks = 0 if self._queue.calls else self._idle_checks + 1
                pause = None if self._idle_checks >= _IDLE_CHECKS else _CHECK_SECONDS

    def _too_late(self) -> UnavailableError:
        return UnavailableError(
            f"{self.backend.name} stayed locked or busy. Try again, or raise `timeout`."
        )


class _Worker:
    """A thread that runs its pool's calls. It connects again whenever its connection is lost."""

    def __init__(self, engine: Engine, pool: _Pool, batch: list[Call]) -> None:
        self.pool = pool
        # None says that calls were submitted. An empty batch ends the thread.
        self.inbox: threads.SimpleQueue[list[Call] | None] = threads.SimpleQueue()
        self.is_stopping = False
        self.ended: Pending[None] = Pending()
        self._engine = engine
        self._batch = batch
        self._thread_ids: set[int] = set()  # its own and, on SQLite, aiosqlite's
        threads.start(self._run, "history-store-worker")

    def join(self, deadline: float) -> None:
        """A thread that has finished still holds a lock of OpenSSL's for a moment. A child that
        was forked then would hang, so this waits until Linux no longer lists the thread."""
        if threading.get_native_id() in self._thread_ids:
            return
        self.ended.wait(deadline - time.monotonic())
        if threads.uses_gevent():  # where threads do not end
            return
        for id in self._thread_ids.copy():
            while Path(f"/proc/self/task/{id}").exists() and time.monotonic() < deadline:
                time.sleep(0.001)

    def _run(self) -> None:
        self._thread_ids.add(threading.get_native_id())
        while self._batch:
            if self._batch[0].role == "job":
                self._await_next([self._run_job(self._batch[0])])
            elif outcomes := self._connect_and_serve():
                self._await_next(outcomes)
        self._engine.remove_worker(self)
        self.ended.settle()

    def _run_job(self, job: Call) -> Outcome:
        _running.job = job
        try:
            return Outcome(job, job.work(None))
        except BaseException as error:
            return Outcome(job, error=error)
        finally:
            _running.job = None

    def _connect_and_serve(self) -> list[Outcome]:
        """Gives the calls that failed for want of a connection."""
        backend = self._engine.backend
        try:
            seconds = transactions.seconds_left(self._batch[0])
            backend.serve("write" in self.pool.limits.shares, seconds, self._serve)
        except BaseException as error:  # every call must be answered
            is_full = isinstance(error, ServerFullError)
            if is_full and self._engine.leave_to_others(self, self._batch):
                self._batch = []
            return transactions.failed(self._batch, explained(backend, error))
        return []

    def _serve(self, link: Link) -> None:
        self._thread_ids.add(threading.get_native_id())
        link.conn.info.update(self._engine.hints)
        while True:
            self._await_next(transactions.run(self._engine.backend, link, self._batch))
            if not (self._batch and link.is_usable()):
                return

    def _await_next(self, outcomes: list[Outcome]) -> None:
        """Report these outcomes, and wait for the next batch."""
        self._batch = self._engine.complete(self, outcomes)
        outcomes.clear()  # an idle thread must not keep a store or its results alive
        batch = self._batch or None
        while batch is None:
            try:
                if (batch := self.inbox.get(timeout=IDLE_SECONDS)) is None:
                    self._engine.dispatch()
            except Empty:
                self._engine.stop_if_spare(self)
        self._batch = batch
