"""Recording model calls: what each used and cost, and whom it answered."""

import itertools
import json
import secrets
import time
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, func, select

from store.db.directory import find_channel, lock_channel
from store.db.engine.statements import insert_many
from store.db.rows import USAGE_COLUMNS, messages, turns
from store.db.writing import late
from store.questions import Question
from store.values import MessageDraft, ModelCall, ReplyBasis

NO_CHANNEL = 0  # for a call whose channel is not known
_OF_THE_CONTEXT = ReplyBasis._fields[ReplyBasis._fields.index("first_seq") :]

# Keeps ids apart where the clock is coarse, within a process and between processes.
_offsets = itertools.count(secrets.randbelow(1_000_000))


def new_id() -> int:
    """About the time in nanoseconds. A sequence would be one more thing for all shards to share."""
    return time.time_ns() + next(_offsets)


def add(
    conn: Connection, bot: str, key: str, turn: ModelCall, author_id: str | None = None
) -> None:
    """Record a model call that left no message. That does not make an erased channel again."""
    channel = find_channel(conn, bot, key, lock=True)
    if channel is None and (erasure := late.find(conn, bot, key)):
        asked = late.deleted_question(conn, erasure.channel_id, erasure.question_seq)
        is_forgotten = erasure.question_seq and not asked
        record(conn, bot, erasure.channel_id, turn, author_id=None if is_forgotten else author_id)
    else:
        record(conn, bot, (channel or lock_channel(conn, bot, key)).id, turn, author_id=author_id)


def record(conn: Connection, bot: str, channel_id: int, turn: ModelCall, **columns: Any) -> None:
    """The channel need not exist any more."""
    insert_many(conn, turns, [row_of(bot, channel_id, turn, **columns)])


def record_reply(
    conn: Connection,
    bot: str,
    channel_id: int,
    reply: MessageDraft,
    question: Question | None,
    **columns: Any,
) -> None:
    insert_many(conn, turns, [reply_row(bot, channel_id, reply, question, **columns)])


def record_late(
    conn: Connection, bot: str, channel_id: int, seq: int, turn: ModelCall, author_id: str | None
) -> None:
    """Record the call behind a reply that was stored before its usage was known."""
    asked = whose(question_of(conn, channel_id, seq))
    asked["author_id"] = asked["author_id"] or author_id
    record(conn, bot, channel_id, turn, seq=seq, **asked)
    ending = {"stop_reason": turn.stop_reason, "response_id": turn.response_id}
    conn.execute(messages.update().filter_by(channel_id=channel_id, seq=seq).values(ending))


def question_of(conn: Connection, channel_id: int, seq: int) -> Question | None:
    """What a stored reply answers."""
    asked = messages.alias()
    is_asked = (asked.c.channel_id == channel_id) & (asked.c.seq == messages.c.question_seq)
    query = (
        select(messages.c.question_seq, func.coalesce(asked.c.author_id, messages.c.asker_id))
        .outerjoin_from(messages, asked, is_asked & (asked.c.channel_id == messages.c.channel_id))
        .where(messages.c.channel_id == channel_id, messages.c.seq == seq)
    )
    found = conn.execute(query).first()
    return Question(*found) if found and found.question_seq else None


def whose(question: Question | None) -> dict[str, Any]:
    """The columns that say whom a call answered, and so who pays for it."""
    if question is None:
        return {"question_seq": None, "author_id": None}
    return {"question_seq": question.seq, "author_id": question.author_id}


def reply_row(
    bot: str, channel_id: int, reply: MessageDraft, question: Question | None, **columns: Any
) -> dict[str, Any]:
    assert reply.turn
    shown = {name: reply.basis and getattr(reply.basis, name) for name in _OF_THE_CONTEXT}
    columns = {"seq": None, "message_id": None, **shown, **whose(question), **columns}
    return row_of(bot, channel_id, reply.turn, reply.at, **columns)


def row_of(
    bot: str, channel_id: int, turn: ModelCall, at: datetime | None = None, **columns: Any
) -> dict[str, Any]:
    at = at or datetime.now(UTC)
    return {
        "channel_id": channel_id,
        "id": new_id(),
        "bot": bot,
        "provider": turn.provider,
        "label": turn.label,
        "latency_ms": turn.latency_ms,
        "called_at": at,
        "day": at.date(),
        "raw_usage": None if turn.raw is None else json.dumps(turn.raw, ensure_ascii=False),
        "stop_reason": turn.stop_reason,
        "response_id": turn.response_id,
        **{name: getattr(turn.usage, name) for name in USAGE_COLUMNS},
        **columns,
    }
