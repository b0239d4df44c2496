"""What each kind of database provides."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from sqlalchemy import Connection, exc

from store.db.engine.queue import Role
from store.errors import HistoryError, StorageError, UnavailableError


class ServerFullError(UnavailableError):
    """The server takes no more connections."""


class PoolLimits(NamedTuple):
    size: int  # the most connections
    shares: Mapping[Role, int]  # the roles that use them, and how many each may occupy at once


class Link(Protocol):
    """One open connection. Only the thread that it was opened on may use it."""

    conn: Connection
    timeout: float

    def is_usable(self) -> bool: ...

    def set_time_limits(self, seconds: float, timeout: float, begins_write: bool = False) -> None:
        """A call starts. It has `seconds` left to get going, and `timeout` for each later wait."""

    def lock_timeout_ms(self) -> int:
        """How long the present call may wait for a lock."""

    def check_files(self) -> None:
        """Raise if a write would go to a file that has been deleted."""

    def begin(self, write: bool) -> None:
        """Start a transaction. One that only reads sees a single snapshot."""

    def commit(self) -> None: ...

    def rollback(self) -> None:
        """End any transaction. This never fails, though it may leave the link unusable."""

    def migrating(self) -> AbstractContextManager[None]:
        """A transaction that may change the schema, and that keeps other upgrades waiting."""


class Backend(Protocol):
    name: str  # fit to print
    pools: Sequence[PoolLimits]
    is_remote: bool  # whether a statement costs a round trip, so that BEGIN is worth saving
    groups_channels: bool  # whether writes to different channels share a commit

    def serve(self, write: bool, seconds: float, work: Callable[[Link], None]) -> None:
        """Connect within `seconds`, run `work` on the connection's own thread, and disconnect."""

    def reach(self, create: bool) -> None:
        """Make sure that there is a database to connect to."""

    def is_replaced(self) -> bool:
        """Whether the address leads to another database by now than the open connections do."""

    def needs_set_up(self, conn: Connection) -> bool: ...

    def set_up(self, link: Link, upgrading_from: str | None) -> None:
        """Prepare a database that is known to be ours to use."""

    def explain(self, error: BaseException, committing: bool) -> StorageError | None:
        """Our error for a driver's, or None if it is not the database's doing."""

    def backup(self, link: Link, target: Path) -> None: ...


def explained(backend: Backend, error: BaseException, committing: bool = False) -> BaseException:
    """Our error for a failure of the database. Bugs come back as they are."""
    if isinstance(error, HistoryError):
        return error
    # SQLAlchemy's wrapper is left out, since its text repeats the details that `explain` withholds.
    cause = error
    while isinstance(cause, exc.SQLAlchemyError | exc.EmulatedDBAPIException) and cause.__cause__:
        cause = cause.__cause__
    ours = backend.explain(cause, committing)
    if ours is None:
        return error
    if not ours.__suppress_context__:
        ours.__cause__ = cause
    return ours
