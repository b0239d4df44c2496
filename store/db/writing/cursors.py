"""What a writer must know of a channel's end, and how it remembers that between two writes.

A remembered cursor is only a guess. A write names the `version` that it was planned from, and the
database refuses it if the channel has another by then.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Integer,
    Select,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    select,
)

from store.db.directory import IS_CHANNEL, STATE, ChannelState, with_id
from store.db.engine.statements import Statement
from store.db.messages.calls import Calls, Pairing
from store.db.rows import channels, messages, tool_calls
from store.questions import Exchange, Question, stage_of
from store.sizes import short_tokens

_REMEMBERED = 10_000
# One side's latest message matters only if it is among this many. So a feed is not read whole.
_LOOK_BACK = 500


class ChannelCursor:
    """The end of a channel, which moves on as messages are placed behind it."""

    MOVING = ("version", "last_seq", "total_tokens", "is_dm", "guild_id", "active_at", "ratios")

    def __init__(self, channel: ChannelState, exchange: Exchange | None = None) -> None:
        self.channel_id = channel.id
        self.version = channel.version
        self.last_seq = channel.last_seq
        self.total_tokens = channel.total_tokens
        self.is_dm = channel.is_dm
        self.guild_id = channel.guild_id
        self.active_at = channel.active_at
        self.ratios = channel.ratios
        self.reset_seq = channel.reset_seq
        self.rewound_seq = channel.rewound_seq
        self.exchange = exchange or Exchange()
        self.calls = Pairing(channel.id)
        self.stored_at: datetime | None = None  # of the latest message that was read
        self.may_follow_erasure = True  # false once it is known that no reply here is late
        self.checked_seq = channel.last_seq  # no erased call can stand after this seq
        self.may_end_in_gap = False  # whether the message with `last_seq` may have been deleted

    def place(
        self, row: dict[str, Any], calls: Calls, dm: bool | None, guild_id: str | None
    ) -> None:
        """Give a message's row its place. What it says of the channel replaces what was known."""
        at = row["sent_at"] or datetime.now(UTC)
        self.active_at = max(at, self.active_at) if self.last_seq else at
        self.last_seq += 1
        self.may_end_in_gap = False
        self.total_tokens += short_tokens(row, calls)
        if dm is not None:
            self.is_dm = dm
        if guild_id:
            self.guild_id = guild_id
        row["channel_id"], row["seq"] = self.channel_id, self.last_seq
        row["running_tokens"] = self.total_tokens

    def columns(self) -> dict[str, Any]:
        """What to save in the channel's row."""
        return {name: getattr(self, name) for name in self.MOVING}


def of_no_channel() -> ChannelCursor:
    """For finding out what a write would do, before a channel is made for it."""
    state: dict[str, Any] = dict.fromkeys(ChannelState._fields)
    state.update(id=0, version=0, last_seq=0, total_tokens=0, reset_seq=0)
    return ChannelCursor(ChannelState(**state))


def remember(conn: Connection, bot: str, key: str, cursor: ChannelCursor) -> None:
    if len(remembered := _remembered(conn)) >= _REMEMBERED:
        remembered.clear()
    cursor.calls.keep_only_latest()
    remembered[bot, key] = cursor


def take(conn: Connection, bot: str, key: str) -> ChannelCursor | None:
    """The remembered cursor. It is forgotten, since a write that fails leaves it half moved."""
    return _remembered(conn).pop((bot, key), None)


def _remembered(conn: Connection) -> dict[tuple[str, str], ChannelCursor]:
    """Those of this database. A caller's own connection remembers none."""
    found: dict[tuple[str, str], ChannelCursor] = conn.info.get("cursors", {})
    return found


def _latest_seq(id: ColumnElement[int], is_wanted: ColumnElement[bool]) -> ColumnElement[int]:
    near = channels.c.last_seq - literal_column(str(_LOOK_BACK), Integer)
    return (
        select(messages.c.seq)
        .where(messages.c.channel_id == id, messages.c.rewound.is_(None), is_wanted)
        .where(
            messages.c.seq > case((near > channels.c.reset_seq, near), else_=channels.c.reset_seq)
        )
        .order_by(messages.c.seq.desc())
        .limit(literal_column("1", Integer))
        .scalar_subquery()
    )


def _query(chosen: ColumnElement[bool], only: ColumnElement[int] | None = None) -> Select[Any]:
    """Each channel's state, its latest user's message, and its bot's latest with its question.

    Citus asks a single shard only if every table is compared with the id of the `only` channel.
    """
    id = channels.c.id if only is None else only
    is_bots = (messages.c.role == "assistant") | (messages.c.role == "tool")
    state = STATE.where(chosen).add_columns(
        _latest_seq(id, messages.c.role == "user").label("user_seq"),
        _latest_seq(id, is_bots).label("bot_seq"),
    )
    channel = state.subquery("channel")
    id = channel.c.id if only is None else only
    user, bot, asked = (messages.alias(name) for name in ("latest_user", "latest_bot", "asked"))
    joined: Any = channel
    for row, seq in ((user, channel.c.user_seq), (bot, channel.c.bot_seq)):
        joined = joined.outerjoin(row, (row.c.channel_id == id) & (row.c.seq == seq))
    is_asked = (asked.c.channel_id == id) & (asked.c.seq == bot.c.question_seq)
    has_calls = exists().where(tool_calls.c.channel_id == id, tool_calls.c.seq == bot.c.seq)
    return select(
        *channel.c[ChannelState._fields],
        *user.c["seq", "sent_at", "stored_at", "author_id", "message_id"],
        *bot.c["seq", "sent_at", "stored_at", "role"],
        has_calls,
        bot.c.question_seq,
        func.coalesce(asked.c.author_id, bot.c.asker_id),
        asked.c.message_id,
        asked.c.seq.is_(None),
    ).select_from(joined.outerjoin(asked, is_asked))


_READ = Statement(_query(IS_CHANNEL, bindparam("channel", type_=BigInteger)))


def read(conn: Connection, bot: str, key: str) -> ChannelCursor | None:
    """In one statement, so that all of it belongs to one version."""
    rows = with_id(conn, bot, key, lambda channel: _READ.rows(conn, channel))
    return _cursor(rows[0]) if rows else None


def of_locked(conn: Connection, locked: Iterable[ChannelState]) -> dict[str, ChannelCursor]:
    """The cursors of many channels by their keys, in at most one statement."""
    found = {channel.key: ChannelCursor(channel) for channel in locked}
    if used := [cursor.channel_id for cursor in found.values() if cursor.last_seq]:
        found |= {row.key: _cursor(row) for row in conn.execute(_query(channels.c.id.in_(used)))}
    return found


def _cursor(row: Sequence[Any]) -> ChannelCursor:
    size = len(ChannelState._fields)
    cursor = ChannelCursor(ChannelState._make(row[:size]))
    user_seq, user_at, user_stored_at, author_id, message_id, *rest = row[size:]
    bot_seq, bot_at, bot_stored_at, role, has_calls, *asked = rest
    exchange, question = cursor.exchange, Question(user_seq, author_id, message_id)
    is_asked_last = (user_seq or 0) > (bot_seq or 0)
    if user_seq and not is_asked_last:
        exchange.ask(question, user_at)
    if bot_seq:
        exchange.answer(Question(*asked) if asked[0] else None, stage_of(role, has_calls), bot_at)
    if is_asked_last:
        exchange.ask(question, user_at)
    cursor.may_end_in_gap = cursor.last_seq > max(user_seq or 0, bot_seq or 0, cursor.reset_seq)
    cursor.stored_at = user_stored_at if is_asked_last else bot_stored_at
    return cursor
