"""A store's way to its database: it turns operations into calls on the shared engine."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from store.db.engine import schema, sharing, waiting
from store.db.engine.address import Address
from store.db.engine.backend import Backend, Link, explained
from store.db.engine.queue import Call, CallOrder, Role
from store.db.engine.transactions import AutocommitWrite
from store.db.engine.waiting import Pending
from store.db.engine.workers import Engine

P = ParamSpec("P")
T = TypeVar("T")
Prepared = TypeVar("Prepared")
Shared = TypeVar("Shared")

# The database gives up after this share of `timeout`, so that the caller hears why.
_DATABASE_SHARE = 0.9


class Calls:
    """Starts operations. An operation is a plain function of a connection, and runs whole."""

    def __init__(self, database: "Database", order: CallOrder | None) -> None:
        self._database = database
        self._order = order

    def read(
        self, operation: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]:
        """Run an operation whose statements all see one snapshot."""
        return self._start("read", lambda link: operation(link.conn, *args, **kwargs))

    def read_autocommit(
        self, operation: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]:
        """Run an operation that needs no snapshot, and so no trips for BEGIN and COMMIT."""
        return self._start(
            "read", lambda link: operation(link.conn, *args, **kwargs), in_transaction=False
        )

    def write(
        self, operation: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]:
        """Run an operation in one transaction, and commit it.

        One that queues in order may share its commit, and is run again if another in that commit
        fails. So it must change nothing but the database.
        """
        return self._start("write", lambda link: operation(link.conn, *args, **kwargs))

    def write_prepared(
        self,
        prepare: Callable[[], Prepared],
        operation: Callable[[Connection, Prepared], T],
        *,
        slow: bool,
    ) -> Pending[T]:
        """Write what `prepare` makes. If `slow`, a thread does that while the call queues."""
        prepared, needs = self._prepare(prepare, slow)
        return self._start("write", lambda link: operation(link.conn, prepared()), needs=needs)

    def write_autocommit(
        self,
        prepare: Callable[[], Prepared],
        operation: Callable[[Connection, Shared, list[Prepared]], list[T]],
        shared: Shared,
        *,
        slow: bool = False,
    ) -> Pending[T]:
        """As `write_prepared`, with no trips to a server for BEGIN and COMMIT.

        So the operation must write in one statement, or open one `transaction`. It gets the items
        of all such calls that queue in a row, and gives a result for each.
        """
        prepared, needs = self._prepare(prepare, slow)
        return self._start("write", AutocommitWrite(operation, shared, prepared), needs=needs)

    def job(
        self, steps: Callable[Concatenate["Database", P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]:
        """Run a blocking function that makes several calls of its own, on a thread."""
        return self._start("job", lambda _: steps(self._database, *args, **kwargs))

    def _prepare(self, prepare: Callable[[], T], slow: bool) -> tuple[Callable[[], T], list[Call]]:
        """Gives a function that has the result, and the jobs to wait for before calling it."""
        if not slow:
            result = prepare()
            return lambda: result, []
        job = self._database.submit("job", lambda _: prepare())
        job.pauses_timeouts = True
        return job.outcome.result, [job]

    def _start(
        self,
        role: Role,
        work: Callable[[Link], T],
        in_transaction: bool = True,
        needs: Sequence[Call] = (),
    ) -> Pending[T]:
        return self._database.submit(role, work, self._order, in_transaction, needs).outcome


class Database(Calls):
    """Opens at first use, and again after `close` or a fork. Any loop and any thread may use it.

    The calls made on it directly wait for no other call. Those made through `in_order` do.
    """

    def __init__(self, address: Address, *, migrate: bool, timeout: float) -> None:
        super().__init__(self, None)
        self.address = address
        self.timeout = timeout
        self.may_migrate = migrate
        self._engine: Engine | None = None
        self._opening: Call | None = None
        self._verbs: dict[Pending[None], int] = {}  # with their process: a child inherits them

    def in_order(
        self, bot: str, *keys: str | None, blocks_later: bool = True, may_be_overtaken: bool = True
    ) -> Calls:
        """Calls that wait for the earlier ones on these channels or, with no key, on all a bot's.

        Later calls wait for them in turn, unless `blocks_later` is false. They wait only a second
        for a read or a job, unless `may_be_overtaken` is false. `queue.py` has the rules.
        """
        named = tuple(dict.fromkeys([key for key in keys if key is not None]))
        return Calls(self, CallOrder(bot, named, blocks_later, may_be_overtaken))

    def read_long(
        self, operation: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]:
        """As `read`, for one that may be held up, such as an export to a slow file."""
        return self._start("long_read", lambda link: operation(link.conn, *args, **kwargs))

    def maintain(self, work: Callable[[Backend, Link], T]) -> Pending[T]:
        """Run something that begins and ends transactions itself, such as a VACUUM."""
        backend = self.backend  # not on the worker: a fork holds that lock while it waits for it
        call = self.submit("write", lambda link: work(backend, link), in_transaction=False)
        call.pauses_timeouts = not backend.is_remote  # there it has the only writing connection
        return call.outcome

    def backup(self, target: Path) -> Pending[None]:
        copy = partial(self.backend.backup, target=target)
        return self._start("long_read", copy, in_transaction=False)

    def guard_files(self) -> Pending[None]:
        """Connect without a look at the schema. That guards the WAL for the whole process."""
        call = self._call("read", lambda link: link.check_files(), in_transaction=False)
        with sharing.process.lock:
            self._current_engine().submit(call)
        return call.outcome

    @property
    def backend(self) -> Backend:
        with sharing.process.lock:
            return self._current_engine().backend

    def require_own(self, refusal: str) -> None:
        """Raise this refusal if calls run in a caller's transaction. Here they do not."""

    def jobs(self) -> list[Pending[Any]]:
        """The jobs under way, whichever store started them."""
        calls = self._engine.calls() if self._engine else []
        return [call.outcome for call in calls if call.role == "job"]

    @contextlib.contextmanager
    def kept_open(self) -> Iterator[None]:
        """For a verb that makes several calls: `close` waits for all of them."""
        verb = Pending[None]()
        self._verbs[verb] = os.getpid()
        try:
            yield
        finally:
            del self._verbs[verb]
            verb.settle()

    def submit(
        self,
        role: Role,
        work: Callable[[Link], Any],
        order: CallOrder | None = None,
        in_transaction: bool = True,
        needs: Sequence[Call] = (),
    ) -> Call:
        call = self._call(role, work, order, in_transaction)
        with sharing.process.lock:
            engine = self._current_engine()
            opening = self._opening  # calls share one attempt, and its failure
            if opening is None or opening.outcome.error:
                attempt: Call = self._call("job", lambda _: self._open(engine, attempt))
                engine.submit(attempt)
                opening = self._opening = attempt
            call.needs = (opening, *needs)
            engine.submit(call)
        return call

    def close(self) -> Pending[None]:
        """Finish the calls under way, and disconnect if no other store uses the database."""
        verbs = [verb for verb, process in self._verbs.copy().items() if process == os.getpid()]
        calls = [call.outcome for call in self._calls()]

        def finish() -> None:
            for call in calls:
                call.wait()
            for verb in verbs:
                verb.wait(self.timeout)
            with sharing.process.lock:
                engine = self._engine
                if engine is None or engine.process != os.getpid() or self._is_busy():
                    return
                self._engine = None
                is_last = sharing.release(engine)
            if is_last:
                sharing.close(engine)

        return waiting.in_thread(finish)

    def close_if_open(self) -> None:
        """For a finalizer, which may run while its thread holds any lock."""
        if self._engine:
            waiting.in_thread(self.close)

    def _calls(self) -> list[Call]:
        engine = self._engine
        calls = engine.calls() if engine and engine.process == os.getpid() else []
        return [call for call in calls if call.owner is self]

    def _is_busy(self) -> bool:
        return any(not call.outcome.is_done for call in self._calls())

    def _current_engine(self) -> Engine:
        if self._engine is None or self._engine.process != os.getpid():
            self._engine, self._opening = sharing.acquire(self.address), None
        return self._engine

    def _call(
        self,
        role: Role,
        work: Callable[[Link], Any],
        order: CallOrder | None = None,
        in_transaction: bool = True,
    ) -> Call:
        return Call(role, work, self, self.timeout * _DATABASE_SHARE, order, in_transaction)

    def _open(self, engine: Engine, opening: Call) -> None:
        """Check the schema, and upgrade it if that is due and allowed."""
        backend = engine.backend

        def run(role: Role, work: Callable[[Link], T]) -> T:
            call = self._call(role, work, in_transaction=False)
            call.pauses_timeouts = opening.pauses_timeouts
            engine.submit(call)
            result: T = call.outcome.result()
            return result

        def is_behind(link: Link) -> bool:
            return schema.is_behind(schema.revision(link.conn), backend.name, self.may_migrate)

        def prepare(link: Link) -> None:
            """Another store may have been first, and another process may be, so it looks again."""
            is_due = is_behind(link)
            backend.set_up(link, schema.revision(link.conn) if is_due else None)
            if is_due:
                link.set_time_limits(opening.timeout, opening.timeout)
                with sharing.process.upgrading, link.migrating():
                    if is_behind(link):
                        schema.upgrade(link.conn)

        try:
            backend.reach(create=self.may_migrate)
        except OSError as error:
            raise explained(backend, error)  # noqa: B904
        behind, is_new = run("read", lambda ln: (is_behind(ln), backend.needs_set_up(ln.conn)))
        opening.pauses_timeouts = behind
        if behind or is_new:
            run("write", prepare)
