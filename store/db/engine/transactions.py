"""Running calls on a connection. Writes share a commit, and one that fails, fails alone."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection

from store.db.engine.backend import Backend, Link, explained
from store.db.engine.queue import Call
from store.errors import OutcomeUnknownError, UnavailableError

_AUTOCOMMIT = "autocommit_link"  # in a connection's `info`, while a write has no transaction


class Outcome(NamedTuple):
    call: Call
    result: Any = None
    error: BaseException | None = None

    def deliver(self) -> None:
        self.call.outcome.settle(self.result, self.error)


@dataclass(slots=True)
class AutocommitWrite:
    """The work of `write_autocommit`. Its operation can do that of a whole series at once."""

    operation: Callable[[Connection, Any, list[Any]], list[Any]]
    shared: Any
    item: Callable[[], Any]

    def __call__(self, link: Link) -> Any:
        return self.operation(link.conn, self.shared, [self.item()])[0]


@contextlib.contextmanager
def transaction(conn: Connection) -> Iterator[None]:
    """For an operation of `write_autocommit` that turns out to need several statements."""
    link: Link | None = conn.info.pop(_AUTOCOMMIT, None)
    if link is None:  # it is in a transaction already
        yield
        return
    link.begin(write=True)
    yield  # an error ends the call, which rolls back
    conn.info[_AUTOCOMMIT] = link
    link.commit()


def lock_timeout_ms(conn: Connection) -> int | None:
    """How long a write may wait for a lock. None in a transaction, which has its limit already."""
    link: Link | None = conn.info.get(_AUTOCOMMIT)
    return link.lock_timeout_ms() if link else None


def run(backend: Backend, link: Link, batch: list[Call]) -> list[Outcome]:
    """When one call fails, the others are rolled back with it and then run again without it.

    Savepoints would do the same, but would cost every write two more statements.
    """
    outcomes: list[Outcome] = []
    groups = [batch]
    while groups:
        if group := groups.pop():
            ended, again = _attempt(backend, link, group)
            outcomes += ended
            groups += reversed(again)
    return outcomes


def seconds_left(call: Call) -> float:
    return max(call.deadline - time.monotonic(), call.timeout / 20)


def failed(calls: list[Call], error: BaseException) -> list[Outcome]:
    return [Outcome(call, error=error) for call in calls]


def _attempt(
    backend: Backend, link: Link, group: list[Call]
) -> tuple[list[Outcome], list[list[Call]]]:
    """Gives the calls that have ended, and the groups to run again."""
    first, info = group[0], link.conn.info
    all_series = [list(alike) for _, alike in groupby(group, _kind)]
    is_autocommit = (
        backend.is_remote and len(all_series) == 1 and isinstance(first.work, AutocommitWrite)
    )
    in_transaction = first.in_transaction and not is_autocommit
    done: list[Outcome] = []
    series: list[Call] = []
    try:
        begins_write = in_transaction and first.role == "write"
        link.set_time_limits(min(map(seconds_left, group)), first.timeout, begins_write)
        info[_AUTOCOMMIT] = link if is_autocommit else None
        if in_transaction:
            link.begin(begins_write)
        for series in all_series:
            done += map(Outcome, series, _results(link, series))
        if in_transaction:
            link.commit()
        return done, []
    except BaseException as raised:
        is_commit = len(done) == len(group)
        # An operation that has begun a `transaction` has committed nothing yet.
        may_have_committed = bool(info.get(_AUTOCOMMIT)) or (is_commit and first.role == "write")
        error = explained(backend, raised, committing=may_have_committed)
        is_databases = error is not raised or not series  # and not an operation's own
        is_held_up = not done and is_databases and isinstance(error, UnavailableError)
        link.rollback()
    if len(group) == 1 or isinstance(error, OutcomeUnknownError) or not link.is_usable():
        return failed(group, error), []
    if is_commit:  # as on a full disk, where the smaller writes may still fit
        return [], [[call] for call in group]
    if series and not is_held_up:
        before, after = group[: len(done)], group[len(done) + len(series) :]
        if len(series) == 1:
            return failed(series, error), [before, after]
        return [], [before, *([call] for call in series), after]
    # The lock could not be had. Those that came later still have time to wait for it.
    soon = time.monotonic() + first.timeout / 20
    again = [call for call in group if call.deadline > soon]
    if len(again) == len(group) or not is_held_up:
        again = []
    return failed([call for call in group if call not in again], error), [again]


def _kind(call: Call) -> object:
    """Neighbours of one kind are a series."""
    if isinstance(call.work, AutocommitWrite) and not call.outcome.is_abandoned:
        return call.order, call.work.operation, call.work.shared
    return call


def _results(link: Link, series: list[Call]) -> list[Any]:
    if len(series) == 1:
        [call] = series  # it may have been cancelled in the queue
        return [None if call.outcome.is_abandoned else call.work(link)]
    works: list[Any] = [call.work for call in series]
    return list(works[0].operation(link.conn, works[0].shared, [work.item() for work in works]))
