"""`history_append`, the PostgreSQL function that checks and stores a write in one round trip.

It decides nothing: it gets finished rows as JSON. It is a function and not one statement, because
Citus cannot run an INSERT inside a WITH.

It names no column of the tables that it inserts into, so a migration need not change it. Since
`pg_dump --table` leaves functions out, the store also works without it, in more round trips.
"""

import json
import logging
from collections.abc import Sequence

from sqlalchemy import (
    BigInteger,
    Connection,
    Integer,
    Text,
    bindparam,
    func,
    literal_column,
    select,
)

from store.db.engine import transactions
from store.db.engine.statements import Statement
from store.db.writing.cursors import ChannelCursor
from store.db.writing.writer import Rows
from store.values import MessageDraft

SIGNATURE = "history_append(bigint, bigint, integer, text)"

_MOST_MESSAGES = 100  # beyond these, plain statements are quicker and take less memory
_MOST_CHARACTERS = 1_000_000
_SERIALIZATION_FAILURE = "40001"  # how a server whose default is SERIALIZABLE says "changed"
_MISSING_OR_FORBIDDEN = ("42883", "42501")
_INSERTED = ("messages", "message_ids", "tool_calls", "turns")


def _for_each(name: str, table: str, statement: str) -> str:
    """These are plain expressions, which PL/pgSQL works out far quicker than it starts a query."""
    row = f"jsonb_extract_path(batch, '{name}', place::text)"
    return f"""
    DECLARE each history_{table}; BEGIN
        FOR place IN 0 .. jsonb_array_length(batch->'{name}') - 1 LOOP
            each = jsonb_populate_record(NULL::history_{table}, {row});
            {statement};
        END LOOP;
    END;"""


def _insert(table: str) -> str:
    return _for_each(table, table, f"INSERT INTO history_{table} VALUES (each.*)")


_REFUSE_IF_SEEN = """
    PERFORM FROM history_message_ids WHERE channel_id = channel AND message_id = each.message_id;
    IF FOUND THEN RETURN false; END IF"""
_MOVED = ", ".join(f"{name} = each.{name}" for name in ChannelCursor.MOVING)
_MOVE = f"""
    UPDATE history_channels SET {_MOVED} WHERE id = channel AND version = old_version;
    IF NOT FOUND THEN RETURN false; END IF"""
_ANSWER = """
    UPDATE history_tool_calls
    SET status = each.status, result_seq = each.result_seq, result = each.result
    WHERE channel_id = channel AND seq = each.seq AND position = each.position"""
# The ids may be looked up before the lock, because storing one changes the channel's version.
_CREATE = f"""
CREATE FUNCTION history_append(
    channel bigint, old_version bigint, lock_timeout_ms integer, given text
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    batch jsonb = given;
    lock_timeout text = set_config('lock_timeout', lock_timeout_ms::text, true);
BEGIN
    {_for_each("message_ids", "message_ids", _REFUSE_IF_SEEN)}
    {_for_each("channels", "channels", _MOVE)}
    {"".join(map(_insert, _INSERTED))}
    {_for_each("answered_calls", "tool_calls", _ANSWER)}
    RETURN true;
END $$
"""
# NULL if it is missing.
_MAY_RUN = Statement(
    select(
        func.has_function_privilege(
            func.to_regprocedure(literal_column(f"'{SIGNATURE}'")), literal_column("'execute'")
        )
    )
)
_CALL = Statement(
    select(
        func.history_append(
            bindparam("channel", type_=BigInteger),
            bindparam("old_version", type_=BigInteger),
            bindparam("lock_timeout_ms", type_=Integer),
            bindparam("given", type_=Text),
        )
    )
)
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def create_if_missing(conn: Connection) -> None:
    """A migration that needs another version of it drops it."""
    if _MAY_RUN.scalar(conn, {}) is None:
        conn.exec_driver_sql(_CREATE)


def is_usable(conn: Connection, batch: Sequence[MessageDraft]) -> bool:
    """It gains nothing inside a caller's transaction, or for a large write."""
    if transactions.lock_timeout_ms(conn) is None or len(batch) > _MOST_MESSAGES:
        return False
    if "has_function" not in conn.info:
        conn.info["has_function"] = _MAY_RUN.scalar(conn, {})
        if not conn.info["has_function"]:
            logging.getLogger("store").warning(
                "Writes are slower, because the function history_append is missing or this role "
                "may not execute it. To make it, run: history-store migrate"
            )
    size = sum(draft.characters for draft in batch)
    return bool(conn.info["has_function"]) and size <= _MOST_CHARACTERS


def append(conn: Connection, cursor: ChannelCursor, old_version: int, rows: Rows) -> bool:
    """Store and commit. False if the channel has changed, or has seen one of the platform ids."""
    batch = {name: getattr(rows, name) for name in (*_INSERTED, "answered_calls")}
    values = {
        "channel": cursor.channel_id,
        "old_version": old_version,
        "lock_timeout_ms": transactions.lock_timeout_ms(conn),
        "given": _encode(batch | {"channels": [cursor.columns()]}),
    }
    try:
        return bool(_CALL.scalar(conn, values))
    except Exception as error:
        state = getattr(error, "sqlstate", None)
        if state in _MISSING_OR_FORBIDDEN:  # since this connection asked, so it must ask again
            conn.info.pop("has_function", None)
        elif state != _SERIALIZATION_FAILURE:
            raise
        return False
