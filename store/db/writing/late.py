"""What is still on its way when its question is removed: a model's reply, or a tool's result.

After an erasure it must not be stored, and must not make an erased channel again. After a `delete`
it is stored. Its model call counts either way, though never for a person who is forgotten.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from store.db.directory import ChannelState
from store.db.engine.statements import Statement, upsert
from store.db.messages.calls import IS_OPEN
from store.db.rows import askers, erasures, messages, tool_calls
from store.db.writing import cursors
from store.questions import LONGEST_PAUSE, Question, Stage

_LONGEST_CALL = timedelta(hours=6)  # of a model or of a tool


class Erasure(NamedTuple):
    """The columns of `history_erasures`, which `ErasureRow` explains."""

    channel_id: int
    last_seq: int
    question_seq: int | None
    stage: Stage | Literal["question"]
    noted_at: datetime
    late_seq: int
    open_calls: dict[str, int]

    def call_seq(self, id: str) -> int | None:
        """Where the erased call stood that a result with this id may be for."""
        return self.open_calls.get(_digest(id))

    def with_calls(self, ids: Iterable[str], seq: int) -> "Erasure":
        return self._replace(open_calls=self.open_calls | dict.fromkeys(map(_digest, ids), seq))


_COLUMNS = erasures.c[Erasure._fields]
_FIND = Statement(select(*_COLUMNS).filter_by(digest=bindparam("of_channel")))


def find(conn: Connection, bot: str, key: str) -> Erasure | None:
    """The channel's latest erasure, unless it is too long ago for anything to be on its way."""
    rows = _FIND.rows(conn, {"of_channel": _digest(bot, key)})
    erasure = _erasure(rows[0]) if rows else None
    return erasure if erasure and datetime.now(UTC) - erasure.noted_at < _LONGEST_CALL else None


def _erasure(row: Sequence[Any]) -> Erasure:
    erasure = Erasure._make([*row[:-1], json.loads(row[-1])])
    if erasure.stage == "question" and datetime.now(UTC) - erasure.noted_at > LONGEST_PAUSE:
        return erasure._replace(stage="reply")  # a bot need not answer every line
    return erasure


def expect(
    conn: Connection,
    bot: str,
    locked: Iterable[ChannelState],
    author_id: str | None = None,
    before: datetime | None = None,
) -> None:
    """Call this once before erasing from these channels: everything, or one person's questions."""
    now = datetime.now(UTC)
    conn.execute(erasures.delete().where(erasures.c.noted_at < now - _LONGEST_CALL))
    active = {
        key: cursor
        for key, cursor in cursors.of_locked(conn, locked).items()
        if cursor.stored_at and cursor.stored_at >= now - _LONGEST_CALL
    }
    if not active:
        return
    query = select(erasures.c.digest, *_COLUMNS)
    query = query.where(erasures.c.digest.in_([_digest(bot, key) for key in active]))
    earlier = {row[0]: _erasure(row[1:]) for row in conn.execute(query)}
    calls = _open_calls(conn, [each.channel_id for each in active.values()], author_id, before)
    noted = {}
    for key, cursor in active.items():
        erasure = _under_way(cursor, author_id, before, now)
        if old := earlier.get(_digest(bot, key)):  # a run that was erased then may still go on
            if erasure.stage == "reply" != old.stage and old.channel_id == erasure.channel_id:
                erasure = old
            erasure = erasure._replace(open_calls=old.open_calls)
        noted[key] = erasure._replace(open_calls=erasure.open_calls | calls[cursor.channel_id])
    save(conn, bot, noted)


def _under_way(
    cursor: cursors.ChannelCursor, author_id: str | None, before: datetime | None, now: datetime
) -> Erasure:
    idle = Erasure(cursor.channel_id, cursor.last_seq, None, "reply", now, 0, {})
    question, stage = cursor.exchange.open, cursor.exchange.stage
    is_theirs = not author_id or (question and question.author_id == author_id)
    if not is_theirs or (before and cursor.active_at >= before):
        return idle
    is_asked = question and stage == "reply" and now - cursor.active_at < LONGEST_PAUSE
    seq = question.seq if question else None
    return idle._replace(question_seq=seq, stage="question" if is_asked else stage)


def _open_calls(
    conn: Connection, channel_ids: list[int], author_id: str | None, before: datetime | None
) -> defaultdict[int, dict[str, int]]:
    """For each channel, the `open_calls` that this erasure adds."""
    asked = messages.alias("asked")
    is_asked = (asked.c.channel_id == messages.c.channel_id) & (
        asked.c.seq == messages.c.question_seq
    )
    query = (
        select(*tool_calls.c["channel_id", "seq", "call_id", "name"])
        .select_from(tool_calls.join(messages).outerjoin(asked, is_asked))
        .where(tool_calls.c.channel_id.in_(channel_ids), IS_OPEN)
        .order_by(tool_calls.c.seq)
    )
    if author_id:
        query = query.where(func.coalesce(asked.c.author_id, messages.c.asker_id) == author_id)
    if before:
        query = query.where(messages.c.sent_at < before)
    found = defaultdict[int, dict[str, int]](dict)
    for channel_id, seq, id, name in conn.execute(query):
        found[channel_id] |= {_digest(id): seq, _digest(name): seq}  # some results give the name
    return found


def save(conn: Connection, bot: str, by_key: dict[str, Erasure]) -> None:
    rows = [
        {"digest": _digest(bot, key), **each._asdict(), "open_calls": json.dumps(each.open_calls)}
        for key, each in by_key.items()
    ]
    insert = upsert(conn, erasures)
    new = {name: insert.excluded[name] for name in Erasure._fields}
    conn.execute(insert.on_conflict_do_update(index_elements=["digest"], set_=new), rows)


def note_askers(conn: Connection, bot: str, deleted: Sequence[Any]) -> None:
    """Remember who wrote these rows of `history_messages`, which are deleted and not erased."""
    now = datetime.now(UTC)
    rows = [
        {"channel_id": row.channel_id, "seq": row.seq, "author_id": row.author_id or ""}
        | {"bot": bot, "deleted_at": now}
        for row in deleted
        if row.role == "user"
    ]
    if rows:
        conn.execute(askers.delete().where(askers.c.deleted_at < now - _LONGEST_CALL))
        conn.execute(upsert(conn, askers).on_conflict_do_nothing(), rows)


def deleted_question(conn: Connection, channel_id: int, seq: int | None) -> Question | None:
    """A question that was deleted lately. None if it was erased, or its author has been since."""
    query = select(askers.c.author_id).filter_by(channel_id=channel_id, seq=seq)
    # The lock makes a `forget` wait for this reply's turn, so that it finds the name there.
    author_id = conn.scalar(query.with_for_update(read=True))
    if seq is None or author_id is None:
        return None
    return Question(seq, author_id or None, is_deleted=True)


def _digest(*names: str) -> str:
    return hashlib.blake2b("\0".join(names).encode(), digest_size=8).hexdigest()
