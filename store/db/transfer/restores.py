"""From the records of an export back to rows.

A channel that is new comes back exactly. One that exists keeps its own state, and takes the
messages that it lacks as from any other import.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, select

from store import providers
from store.batching import in_batches
from store.db.directory import create_channels, find_channels, lock_channels
from store.db.engine.statements import Statement, insert_many, is_conflict, upsert
from store.db.messages.calls import Calls, Results
from store.db.rows import channels, message_ids, messages, turns
from store.db.transfer import imports, incoming, records
from store.db.transfer.dumps import RENAMED, STORED_AS_JSON, TABLES
from store.db.transfer.imports import ImportCounts
from store.db.transfer.incoming import IncomingRow
from store.db.transfer.old_links import OldLinks
from store.db.transfer.records import RECORD_TYPES, ExportLine, Record
from store.db.transfer.spool import Spool
from store.db.writing import writer
from store.db.writing.turns import NO_CHANNEL, new_id
from store.errors import InvalidInputError, SchemaError
from store.importers.values import Preview

_SAME_TURN = ("called_at", "model", "label", "input_tokens", "output_tokens")
_NOT_MERGED = ("channel", "uses", "stored_at", "after_seq", "fingerprint")
_LOCKS_PER_QUERY = 2_000
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

_THIS_CHANNEL = channels.update().where(channels.c.id == bindparam("channel_id"))
_SET_STATE = Statement(
    _THIS_CHANNEL.values(
        {name: bindparam(name) for name in RECORD_TYPES["channel"].checks if name != "channel"}
    )
)
_SET_ACTIVITY = Statement(_THIS_CHANNEL.values(active_at=bindparam("active_at")))
# Version 1 also lists the ids that the messages carry, and the writer has stored those.
_REMEMBER_ID = Statement(
    lambda conn: (
        upsert(conn, message_ids)
        .values({column.name: bindparam(column.name) for column in message_ids.c})
        .on_conflict_do_nothing()
    )
)


class _RecordMismatchError(Exception):
    """A record is there twice, or lacks its channel."""


def restore(
    conn: Connection,
    bot: str,
    lines: Iterable[ExportLine],
    counts: ImportCounts,
    *,
    append: bool = False,
    has_links: bool = True,
) -> None:
    """An export before version 3 does not say whom a reply answers, so that is worked out."""
    with closing(Spool()) as spool:
        restoring = _Restore(conn, bot, spool, counts, None if has_links else OldLinks(conn))
        for batch in incoming.in_batches(lines, incoming.BATCH):
            try:
                restoring.put(batch)
            except Exception as error:
                if not (isinstance(error, _RecordMismatchError) or is_conflict(error)):
                    raise
                raise InvalidInputError(
                    f"lines {batch[0].number} to {batch[-1].number}: A record comes twice, or "
                    "belongs to a channel that the file lacks. Export it again."
                ) from None
            counts.tell()
        restored = counts.channels
        imports.merge(conn, bot, spool, counts, append=append)
    counts.channels = restored
    if restoring.existing:
        counts.reading.note(
            "Channels that were here already kept their own titles, edits, deletions, resets, "
            f"facts and summaries: {len(restoring.existing):,}."
        )


class _Restore:
    def __init__(
        self, conn: Connection, bot: str, spool: Spool, counts: ImportCounts, links: OldLinks | None
    ) -> None:
        self.existing: set[str] = set()  # the keys of the channels that were here before
        self._conn = conn
        self._bot = bot
        self._spool = spool
        self._counts = counts
        self._links = links
        self._unlocked: list[str] = []
        self._undated: set[int] = set()  # new channels whose records lack `active_at`
        self._first_turn = 0  # turns from this id on were stored by this restore

    def put(self, batch: list[ExportLine]) -> None:
        by_type = defaultdict(list)
        for line in batch:
            type, fields = records.checked(line)
            if type == "message":
                for flag in ("rewound", "pinned"):  # the table has NULL for false
                    fields[flag] = fields[flag] or None
                fields["uses"] = _tool_uses(line.number, fields)
            by_type[type].append(_row(fields))
        if "channel" in by_type:
            self._put_channels(by_type.pop("channel"))
        if by_type:
            self._lock_existing()
        for type in RECORD_TYPES:
            if rows := by_type.get(type):
                self._put(type, rows)

    def _put_channels(self, rows: list[Record]) -> None:
        keys = [row["channel"] for row in rows]
        if len(set(keys)) < len(keys):
            raise _RecordMismatchError
        made = create_channels(self._conn, self._bot, keys)
        self._unlocked += [key for key in keys if key not in made]
        self.existing.update(key for key in keys if key not in made)
        found = find_channels(self._conn, self._bot, made)
        new = [
            row | {"channel_id": found[row["channel"]].id} for row in rows if row["channel"] in made
        ]
        for row in new:
            if row["active_at"] is None:
                row["active_at"] = datetime.now(UTC)
                self._undated.add(row["channel_id"])
        _SET_STATE.run_many(self._conn, new)
        self._counts.channels += len(rows)

    def _lock_existing(self) -> None:
        """Lock them all at once and in order of key, as every job does, so none can deadlock."""
        for keys in in_batches(sorted(self._unlocked), _LOCKS_PER_QUERY):
            lock_channels(self._conn, self._bot, keys)
        self._unlocked = []

    def _put(self, type: str, rows: list[Record]) -> None:
        table = TABLES[type]
        if type == "message":
            self._put_messages(rows)
        elif type == "turn":
            self._put_turns(rows)
        elif type == "message_id":
            _REMEMBER_ID.run_many(self._conn, self._with_channel_ids(self._in_new_channels(rows)))
        elif "channel_id" in table.c:
            insert_many(self._conn, table, self._with_channel_ids(self._in_new_channels(rows)))
        else:  # a ratio, a preference or a fact that is here already is kept
            if type == "fact" and not (rows := self._with_sources(rows)):
                return
            keep = upsert(self._conn, table).on_conflict_do_nothing()
            self._conn.execute(keep, [row | {"bot": self._bot} for row in rows])

    def _with_sources(self, facts: list[Record]) -> list[Record]:
        """The facts that no existing channel gave. A filtered export may lack a fact's source."""
        new = [fact for fact in facts if fact["source_channel"] not in self.existing]
        found = find_channels(self._conn, self._bot, {fact["source_channel"] or "" for fact in new})
        for fact in new:
            channel = found.get(fact.pop("source_channel"))
            source = select(messages.c.channel_id, messages.c.seq)
            source = source.filter_by(channel_id=channel and channel.id, seq=fact["source_seq"])
            place = channel and self._conn.execute(source).first()
            fact["source_channel_id"], fact["source_seq"] = place or (None, None)
        return new

    def _put_messages(self, rows: list[Record]) -> None:
        self._spool.add(_incoming(row) for row in rows if row["channel"] in self.existing)
        new = self._in_new_channels(rows)
        self._counts.add([row["role"] for row in new], map(_preview, new))
        pending = [writer.PendingRow(row, *row.pop("uses")) for row in self._with_channel_ids(new)]
        if self._links:
            self._links.link_messages(pending)
        writer.write(self._conn, pending)
        latest = {row["channel_id"]: row["sent_at"] or row["stored_at"] for row in new}
        activity = [
            {"channel_id": id, "active_at": at} for id, at in latest.items() if id in self._undated
        ]
        _SET_ACTIVITY.run_many(self._conn, activity)

    def _put_turns(self, rows: list[Record]) -> None:
        """A turn outside the new channels may be here already, from an earlier restore."""
        self._first_turn = self._first_turn or new_id()
        maybe_stored = [
            row for row in rows if row["channel"] is None or row["channel"] in self.existing
        ]
        stored = self._stored_turns({row["called_at"] for row in maybe_stored})
        for row in maybe_stored:
            if row["channel"]:  # its messages have other numbers here
                row.update(question_seq=None, first_seq=None, summary_seq=None)
                row.update(start_seq=None, earlier_seqs=None)
            row["seq"] = None
            row["is_stored"] = tuple(row[name] for name in _SAME_TURN) in stored
        new = [row for row in rows if not row.pop("is_stored", False)]
        for row in new:
            row.update(id=new_id(), bot=self._bot, day=row["called_at"].date())
        insert_many(self._conn, turns, self._with_channel_ids(new))
        if self._links:
            self._links.link_turns(new)

    def _stored_turns(self, times: set[datetime]) -> set[tuple[object, ...]]:
        query = select(*turns.c[_SAME_TURN]).where(
            turns.c.bot == self._bot,
            turns.c.id < self._first_turn,
            turns.c.day.in_({time.date() for time in times}),
            turns.c.called_at.in_(times),
        )
        return set(map(tuple, self._conn.execute(query))) if times else set()

    def _in_new_channels(self, rows: list[Record]) -> list[Record]:
        return [row for row in rows if row["channel"] not in self.existing]

    def _with_channel_ids(self, rows: list[Record]) -> list[Record]:
        """The rows, each with its channel's id in place of its key."""
        keys = {row["channel"] for row in rows} - {None}
        found = find_channels(self._conn, self._bot, keys) if keys else {}
        if len(found) < len(keys):
            raise _RecordMismatchError
        for row in rows:
            channel = found.get(row.pop("channel"))
            row["channel_id"] = channel.id if channel else NO_CHANNEL
            if channel and (row.get("seq") or 0) > channel.last_seq:
                raise InvalidInputError(
                    f"Channel {channel.key!r} has a seq beyond its own last_seq."
                )
        return rows


def _row(fields: Record) -> Record:
    for name in STORED_AS_JSON:
        if name in fields:
            value = fields.pop(name)
            fields[RENAMED.get(name, name)] = None if value is None else _encode(value)
    return fields


def _tool_uses(number: int, message: Record) -> tuple[Calls, Results]:
    """The calls that a message makes and answers. Reading them also checks its content."""
    if message["content"] is None:
        return (), ()
    try:
        return providers.tool_uses(providers.parts_of(message["content"], message["format"]))
    except SchemaError as error:
        raise InvalidInputError(f"line {number}: {error}") from None
    except (LookupError, TypeError, AttributeError, ValueError):
        raise records.wrong_field(number, "content") from None


def _incoming(row: Record) -> IncomingRow:
    """The message gets another seq in a channel that exists, so what goes by seqs is left out."""
    columns = {name: value for name, value in row.items() if name not in _NOT_MERGED}
    return incoming.packed(row["channel"], 0, writer.PendingRow(columns, *row["uses"]))


def _preview(row: Record) -> Preview:
    return Preview(row["channel"], row["role"], row["author"], row["sent_at"], row["text"])
