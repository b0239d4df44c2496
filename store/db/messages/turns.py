"""Recording model calls: what each used and cost, and whom it answered."""

import itertools
import json
import secrets
import time
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, select

from store.db.directory import lock_channel
from store.db.engine.statements import Statement, insert_many
from store.db.memory import ratios
from store.db.rows import USAGE_COLUMNS, message_ids, messages, turns
from store.values import MessageDraft, ModelCall

NO_CHANNEL = 0  # for a call whose channel is not known

_FROM_A_PERSON = select(messages.c.author_id).where(
    messages.c.channel_id == bindparam("channel"), messages.c.role == "user"
)
_LAST_ASKER = Statement(
    _FROM_A_PERSON.where(messages.c.seq.between(bindparam("first"), bindparam("last")))
    # A rewound question counts only for a reply that is known to have seen it.
    .where(messages.c.rewound.is_(None) | (messages.c.seq == bindparam("first")))
    .order_by(messages.c.seq.desc())
    .limit(1)
)
_REPLIED_TO = Statement(
    _FROM_A_PERSON.where(
        message_ids.c.channel_id == messages.c.channel_id,
        message_ids.c.seq == messages.c.seq,
        message_ids.c.message_id == bindparam("message_id"),
    )
)


# Keeps ids apart where the clock is coarse, within a process and between processes.
_offsets = itertools.count(secrets.randbelow(1_000_000))


def new_id() -> int:
    """About the time in nanoseconds. A sequence would be one more thing for all shards to share."""
    return time.time_ns() + next(_offsets)


def add(
    conn: Connection, bot: str, key: str, turn: ModelCall, author_id: str | None = None
) -> None:
    """Record a model call that left no message."""
    record(conn, bot, lock_channel(conn, bot, key).id, turn, author_id=author_id)


def record(conn: Connection, bot: str, channel_id: int, turn: ModelCall, **columns: Any) -> None:
    """The channel need not exist any more."""
    insert_many(conn, turns, [row_of(bot, channel_id, turn, **columns)])


def record_reply(
    conn: Connection, bot: str, channel_id: int, seq: int, reply: MessageDraft
) -> None:
    assert reply.turn
    asker = _asker(conn, channel_id, seq, reply)
    record(conn, bot, channel_id, reply.turn, at=reply.at, seq=seq, author_id=asker)
    if reply.turn.ratio_update:
        ratios.put(conn, bot, reply.turn.ratio_update.shared)


def record_late(
    conn: Connection, bot: str, channel_id: int, seq: int, turn: ModelCall, author_id: str | None
) -> None:
    """Record the call behind a reply that was stored before its usage was known."""
    record(conn, bot, channel_id, turn, seq=seq, author_id=author_id)
    ending = {"stop_reason": turn.stop_reason, "response_id": turn.response_id}
    conn.execute(messages.update().filter_by(channel_id=channel_id, seq=seq).values(ending))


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


def _asker(conn: Connection, channel_id: int, seq: int, reply: MessageDraft) -> str | None:
    """Who a reply answers: whom it says it replies to, or else the last person that it saw."""
    first, last = (reply.basis.question_seq,) * 2 if reply.basis else (0, seq)
    values = {"channel": channel_id, "message_id": reply.reply_to, "first": first, "last": last}
    named = _REPLIED_TO.scalar(conn, values) if reply.reply_to else None
    asker: str | None = named or (_LAST_ASKER.scalar(conn, values) if last else None)
    return asker
