"""Our errors for those of asyncpg and PostgreSQL."""

import re
import ssl
from collections.abc import Sequence

import asyncpg

from store.db.engine.backend import ServerFullError
from store.errors import OutcomeUnknownError, StorageError, UnavailableError

BROKEN = (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError)

# By SQLSTATE class or code.
_CONNECTION_LOST = ("08", "57P")
_TOO_MANY_CONNECTIONS = "53300"
_TRY_AGAIN = ("40", _TOO_MANY_CONNECTIONS, "55P03", "57014")
_READ_ONLY = "25006"
_DISK_FULL = "53100"
_STATEMENT_MIX_UP = ("26000", "42P05")
_WRONG_SETTINGS = ("28", "3D", "42", "22")
# PgBouncer gives all its refusals one SQLSTATE, and asyncpg gives the last of these none.
_WRONG_LOGIN = re.compile(
    "authentication failed|no such (user|database)|unsupported (startup|options) |SSL required"
    "|login rejected|rejected SSL upgrade"
)
_POOLER_FULL = "no more connections allowed"
# Citus gives several of these no SQLSTATE of their own, and translates none of them.
_WORKER_LOST = re.compile(
    "connection to the remote node|failure on connection marked as essential"
    "|could not commit transaction for shard|failed to COPY to shard|connection not open"
)


def for_connecting(name: str, failures: Sequence[Exception]) -> StorageError:
    """`failures` has one error for each host."""
    reasons = "; ".join(_first_line(error) or "no answer in time" for error in failures)
    if any(isinstance(error, ssl.SSLCertVerificationError) for error in failures):
        return StorageError(
            f"{name} could not be verified: {reasons}. "
            "Check the host's name, or give its authority's certificate as sslrootcert=FILE."
        )
    states = [_state(error) for error in failures]
    if _WRONG_LOGIN.search(reasons) or any(state.startswith(_WRONG_SETTINGS) for state in states):
        return StorageError(f"{name} refused the connection: {reasons}. Check the URL.")
    if _TOO_MANY_CONNECTIONS in states or _POOLER_FULL in reasons:
        return ServerFullError(
            f"{name} has no connection left: {reasons}. "
            "Try again, or give each process a smaller ?pool_size."
        )
    return UnavailableError(
        f"Cannot connect to {name}: {reasons}. Check the URL, and that the server is running."
    )


def for_statement(name: str, error: BaseException, committing: bool) -> StorageError | None:
    state = _state(error)
    _withhold_values(error)
    may_have_reached_worker = _is_worker_lost(error) and "Connection refused" not in str(error)
    if committing and (_is_connection_lost(error) or may_have_reached_worker):
        return OutcomeUnknownError(
            f"{name} did not confirm a write, which may or may not be stored. "
            "One with a message_id is safe to repeat."
        )
    if _is_connection_lost(error):
        return UnavailableError(f"{name} stopped answering. The next call reconnects.")
    reason = _first_line(error)
    if _is_worker_lost(error):
        return UnavailableError(f"{name} cannot reach a worker: {reason}. Try again.")
    if state.startswith((*_TRY_AGAIN, _READ_ONLY)):
        return UnavailableError(f"{name} could not serve this now: {reason}. Try again.")
    if state == _DISK_FULL:
        return StorageError(f"{name} cannot grow: the disk is full. Nothing was written.")
    if state in _STATEMENT_MIX_UP:
        return StorageError(f"{name} is behind a pooler. Add ?pgbouncer=true to the URL.")
    return StorageError(f"{name} refused: {reason}") if state else None


def is_server_lost(error: BaseException) -> bool:
    """Whether the server is gone, or is no longer the primary."""
    return _is_connection_lost(error) or _state(error) == _READ_ONLY


def _is_connection_lost(error: BaseException) -> bool:
    is_broken = _state(error).startswith(_CONNECTION_LOST) or isinstance(error, BROKEN)
    return is_broken and not _is_worker_lost(error)


def _is_worker_lost(error: BaseException) -> bool:
    """Whether a Citus coordinator says so. The connection to the coordinator is then still good."""
    return getattr(error, "severity_en", None) == "ERROR" and bool(_WORKER_LOST.match(str(error)))


def _state(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def _withhold_values(error: BaseException) -> None:
    """The server quotes a row that it refuses, and asyncpg an argument that it cannot encode."""
    if isinstance(error, asyncpg.PostgresError):
        vars(error).update(detail=None, context=None)
        if str(error).startswith("invalid input for query argument"):
            error.args = ("a value does not fit its column",)
    elif _state(error):  # a caller's own driver, such as psycopg
        error.args = (_first_line(error),)
