"""The one writer of messages. Live, imported and restored ones all pass through here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam

from store.db import rows as tables
from store.db.engine.statements import Statement, insert_many
from store.db.messages import calls, media
from store.db.messages.calls import Calls, Pairing, Results
from store.db.rows import channels
from store.db.writing.cursors import ChannelCursor
from store.providers.media import detaching

Columns = dict[str, Any]

_MOVE = (
    channels.update()
    .where(channels.c.id == bindparam("channel_id"))
    .values({name: bindparam(name) for name in ChannelCursor.MOVING})
)
_SAVE = Statement(_MOVE)
_SAVE_IF_UNCHANGED = Statement(_MOVE.where(channels.c.version == bindparam("old_version")))


class PendingRow(NamedTuple):
    """A message to store. `row` has columns of `history_messages`, the same for a whole batch."""

    row: Columns
    calls: Calls = ()
    results: Results = ()


@dataclass(slots=True)
class Rows:
    """All that one write stores, table by table. Collecting it changes nothing in the database."""

    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    messages: list[Columns] = field(default_factory=list)
    message_ids: list[Columns] = field(default_factory=list)
    tool_calls: list[Columns] = field(default_factory=list)
    answered_calls: list[Columns] = field(default_factory=list)  # those stored before this write
    turns: list[Columns] = field(default_factory=list)
    files: list[tuple[Columns, dict[str, bytes]]] = field(default_factory=list)  # by message

    def add_message(self, row: Columns) -> None:
        """The row must have its place. References take the place of its attachments."""
        row.setdefault("stored_at", self.now)
        row["day"] = row["sent_at"] and row["sent_at"].date()
        if row["message_id"]:
            self.add_id(row["channel_id"], row["message_id"], row["seq"])
        if row["blocks"]:
            row["blocks"], files = detaching.detached(row["blocks"], row["format"])
            if files:
                self.files.append((row, files))
        self.messages.append(row)

    def add_id(self, channel_id: int, message_id: str, seq: int | None) -> None:
        self.message_ids.append({"channel_id": channel_id, "message_id": message_id, "seq": seq})

    def add_calls(self, pairing: Pairing) -> None:
        made, answered = pairing.take_changes()
        self.tool_calls += made
        self.answered_calls += answered


def insert(conn: Connection, rows: Rows) -> None:
    """Their channels must be locked."""
    insert_many(conn, tables.messages, rows.messages)
    insert_many(conn, tables.message_ids, rows.message_ids)
    insert_many(conn, tables.tool_calls, rows.tool_calls)
    calls.save_answers(conn, rows.answered_calls)
    insert_many(conn, tables.turns, rows.turns)
    for row, files in rows.files:
        media.save(conn, row["channel_id"], row["seq"], files)


def write(conn: Connection, batch: Sequence[PendingRow]) -> None:
    """Store messages that have their places, with their platform ids, media and tool calls."""
    rows, pairings = Rows(), dict[int, Pairing]()
    for row, made, results in batch:
        rows.add_message(row)
        if made or results:
            id = row["channel_id"]
            pairing = pairings.get(id) or pairings.setdefault(id, Pairing(id))
            pairing.follow(conn, row, made, results)
    for pairing in pairings.values():
        rows.add_calls(pairing)
    insert(conn, rows)


def save_cursors(conn: Connection, cursors: Iterable[ChannelCursor]) -> None:
    _SAVE.run_many(conn, [{"channel_id": each.channel_id, **each.columns()} for each in cursors])


def save_if_unchanged(conn: Connection, cursor: ChannelCursor, old_version: int) -> bool:
    values = {"channel_id": cursor.channel_id, "old_version": old_version, **cursor.columns()}
    return bool(_SAVE_IF_UNCHANGED.changed_rows(conn, values))
