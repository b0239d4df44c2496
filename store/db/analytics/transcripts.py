"""Reading a conversation a page at a time, with all that is known about each message."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, func, select

from store import providers
from store.db.directory import id_of
from store.db.memory import summaries
from store.db.messages import media
from store.db.rows import MESSAGES, channels, message_ids, messages, to_message, tool_calls, turns
from store.providers.parts import Part, ResultPart
from store.values import Message

PAGE = 50
_LEAD_IN = 10  # messages before the one that a link leads to
_REACH = 50  # a page grows by at most this many messages, to keep calls and results together

_CALL_COLUMNS = ("label", "latency_ms", "dropped", "context_tokens", "system_digest", "summary_seq")
_HELD_COLUMNS = ("first_seq", "start_seq", "earlier_seqs")
_WITH_DETAILS = MESSAGES.add_columns(
    *(messages.c[name].label(f"its_{name}") for name in ("rewound", "pinned", "after_seq")),
    *(turns.c[name].label(f"its_{name}") for name in _CALL_COLUMNS + _HELD_COLUMNS),
)


class HeldMessages(NamedTuple):
    """A request held the visible messages from `start` to `last`, and `earlier` ones, like pins."""

    start: int
    last: int
    earlier: list[int]


class CallDetails(NamedTuple):
    """What `Usage` leaves out. `held` is None if the reply was stored without its context."""

    label: str | None
    latency_ms: int | None
    dropped: int | None
    context_tokens: int | None
    system_digest: str | None
    summary_seq: int | None
    held: HeldMessages | None


class TranscriptEntry(NamedTuple):
    """A message, read into its parts."""

    message: Message
    parts: list[Part]
    hidden_by: str | None
    pinned: bool
    call: CallDetails


@dataclass(frozen=True)
class Transcript:
    """A page of a conversation.

    `calls` has the tool calls that are made or answered on the page. `replied_to` has the seq of
    each known platform id that a message on the page replies to, or None if that one is deleted.
    """

    entries: list[TranscriptEntry]
    calls: list[Row[Any]]
    replied_to: dict[str, int | None]
    has_earlier: bool
    has_later: bool
    summary: Row[Any] | None


def hidden_by(rewound: bool | None, seq: int, reset_seq: int) -> str | None:
    """The verb that took a message out of the model's view, if any did."""
    return "rewind" if rewound else "reset" if seq <= reset_seq else None


def channel_row(conn: Connection, bot: str, key: str) -> Row[Any] | None:
    return conn.execute(select(channels).where(channels.c.id == id_of(conn, bot, key))).first()


def page(
    conn: Connection, channel: Row[Any], *, at: int | None, after: int | None, before: int | None
) -> Transcript:
    """The page that holds `at`, or else lies `after` or `before` a seq, or else the last."""
    seq, here = messages.c.seq, messages.c.channel_id == channel.id
    seqs = select(seq).where(here)
    earlier = seqs.order_by(seq.desc())
    if at is not None:
        lead_in = conn.scalar(earlier.where(seq < at).offset(_LEAD_IN).limit(1)) or 0
        after = _first_call(conn, channel, lead_in + 1) - 1 if channel.last_seq > PAGE else 0
    if after is not None:
        following = seqs.where(seq > after).order_by(seq).offset(PAGE - 1).limit(1)
        first, last = after + 1, max(conn.scalar(following) or channel.last_seq, at or 0)
        last = _last_result(conn, channel, first, last)
    else:
        last = before - 1 if before else channel.last_seq
        first = conn.scalar(earlier.where(seq <= last).offset(PAGE - 1).limit(1)) or 1
        first = _first_call(conn, channel, first)
    found = _entries(conn, channel, seq.between(first, last))
    return Transcript(
        found,
        _calls(conn, channel, found),
        _replied_to(conn, channel, found),
        has_earlier=bool(found and conn.scalar(seqs.where(seq < first).limit(1))),
        has_later=bool(found and conn.scalar(seqs.where(seq > last).limit(1))),
        summary=summaries.current(conn, channel.id),
    )


def _first_call(conn: Connection, channel: Row[Any], start: int) -> int:
    """Moves the start of a page back to the calls whose results it has."""
    near = tool_calls.c.channel_id == channel.id, tool_calls.c.seq >= start - _REACH
    earliest = select(func.min(tool_calls.c.seq)).where(*near)
    while call := conn.scalar(
        earliest.where(tool_calls.c.seq < start, tool_calls.c.result_seq >= start)
    ):
        start = call
    return start


def _last_result(conn: Connection, channel: Row[Any], start: int, end: int) -> int:
    """Moves the end of a page on to the results of the calls that it has."""
    near = tool_calls.c.channel_id == channel.id, tool_calls.c.result_seq <= end + _REACH
    furthest = select(func.max(tool_calls.c.result_seq)).where(*near)
    while (result := conn.scalar(furthest.where(tool_calls.c.seq.between(start, end))) or 0) > end:
        end = result
    return end


def latest(conn: Connection, channel: Row[Any], limit: int | None) -> list[TranscriptEntry]:
    """So many of the last visible messages. With no limit, the whole log, hidden ones included."""
    visible = messages.c.rewound.is_(None), messages.c.seq > channel.reset_seq
    return _entries(conn, channel, *(() if limit is None else visible), limit=limit)


def whole(conn: Connection, channel: Row[Any], seq: int) -> TranscriptEntry | None:
    """One message with the data of its attachments, which other entries only describe."""
    query = _WITH_DETAILS.where(messages.c.channel_id == channel.id, messages.c.seq == seq)
    if (row := conn.execute(query).first()) is None:
        return None
    return _entry(channel, row, *media.whole(conn, channel.bot, [to_message(channel.key, row)]))


def _entries(
    conn: Connection, channel: Row[Any], *conditions: ColumnElement[bool], limit: int | None = None
) -> list[TranscriptEntry]:
    query = _WITH_DETAILS.where(messages.c.channel_id == channel.id, *conditions)
    rows = conn.execute(query.order_by(messages.c.seq.desc()).limit(limit)).all()
    return [_entry(channel, row, to_message(channel.key, row)) for row in reversed(rows)]


def _entry(channel: Row[Any], row: Row[Any], message: Message) -> TranscriptEntry:
    call = {name: getattr(row, f"its_{name}") for name in _CALL_COLUMNS}
    return TranscriptEntry(
        message,
        providers.parts_of(message.content, message.format),
        hidden_by(row.its_rewound, message.seq, channel.reset_seq),
        bool(row.its_pinned),
        CallDetails(**call, held=_held(row)),
    )


def _held(row: Row[Any]) -> HeldMessages | None:
    if row.its_first_seq is None:
        return None
    return HeldMessages(
        start=max(row.its_start_seq or 0, row.its_first_seq),
        last=row.its_after_seq or row.seq - 1,
        earlier=[int(seq) for seq in (row.its_earlier_seqs or "").split(",") if seq.isdecimal()],
    )


def _replied_to(
    conn: Connection, channel: Row[Any], shown: list[TranscriptEntry]
) -> dict[str, int | None]:
    wanted = {entry.message.reply_to for entry in shown} - {None}
    ids = message_ids.c
    same = (messages.c.channel_id == ids.channel_id) & (messages.c.seq == ids.seq)
    query = select(ids.message_id, messages.c.seq).outerjoin_from(message_ids, messages, same)
    query = query.where(ids.channel_id == channel.id, ids.message_id.in_(wanted))
    return dict(conn.execute(query).all())


def _calls(conn: Connection, channel: Row[Any], shown: list[TranscriptEntry]) -> list[Row[Any]]:
    seqs = [entry.message.seq for entry in shown]
    query = select(*tool_calls.c["seq", "position", "call_id", "name", "status", "result_seq"])
    query = query.where(tool_calls.c.channel_id == channel.id).order_by(*tool_calls.primary_key)
    found = [*conn.execute(query.where(tool_calls.c.seq.in_(seqs)))]
    # A result that came very late has its call on an earlier page. That takes a longer search.
    results = sum(isinstance(part, ResultPart) for entry in shown for part in entry.parts)
    if results > sum(call.result_seq in seqs for call in found):
        earlier = query.where(tool_calls.c.seq < seqs[0], tool_calls.c.result_seq.in_(seqs))
        found[:0] = conn.execute(earlier)
    return found
