"""What is still on its way when its question is removed: a model's reply, or a tool's result.

After an erasure it must not be stored, and must not make an erased channel again. After a `delete`
it is stored. Its model call counts either way, though never for a person who is forgotten.
"""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, select

from store.db.directory import ChannelState
from store.db.engine.statements import Statement, upsert
from store.db.rows import askers, erasures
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


_FIND = Statement(select(*erasures.c[Erasure._fields]).filter_by(digest=bindparam("of_channel")))


def find(conn: Connection, bot: str, key: str) -> Erasure | None:
    """The channel's latest erasure, unless it is too long ago for anything to be on its way."""
    if not (rows := _FIND.rows(conn, {"of_channel": _digest(bot, key)})):
        return None
    erasure = Erasure._make(rows[0])
    age = datetime.now(UTC) - erasure.noted_at
    if erasure.stage == "question" and age > LONGEST_PAUSE:  # a bot need not answer every line
        erasure = erasure._replace(stage="reply")
    return erasure if age < _LONGEST_CALL else None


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
    under_way, others = {}, {}
    for key, cursor in cursors.of_locked(conn, locked).items():
        exchange, id, last = cursor.exchange, cursor.channel_id, cursor.stored_at
        if not last or last < now - _LONGEST_CALL:
            continue
        question = exchange.open
        is_theirs = not author_id or (question and question.author_id == author_id)
        if is_theirs and (not before or cursor.active_at < before):
            stage = "question" if question and exchange.stage == "reply" else exchange.stage
            under_way[key] = Erasure(
                id, cursor.last_seq, question.seq if question else None, stage, now
            )
        else:
            others[key] = Erasure(id, cursor.last_seq, None, "reply", now)
    save(conn, bot, under_way)
    save(conn, bot, others, only_if=erasures.c.stage == "reply")  # an erased run may still go on


def save(
    conn: Connection,
    bot: str,
    by_key: dict[str, Erasure],
    only_if: ColumnElement[bool] | None = None,
) -> None:
    """`only_if` says which of the earlier rows may be replaced."""
    if rows := [{"digest": _digest(bot, key), **each._asdict()} for key, each in by_key.items()]:
        insert = upsert(conn, erasures)
        new = {name: insert.excluded[name] for name in Erasure._fields}
        conn.execute(
            insert.on_conflict_do_update(index_elements=["digest"], set_=new, where=only_if), rows
        )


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


def _digest(bot: str, key: str) -> str:
    return hashlib.blake2b(f"{bot}\0{key}".encode(), digest_size=8).hexdigest()
