"""The rows that a context is made from, in one statement however long the channel is.

They are the channel's latest messages, a few earlier ones that a window may need, and one more row,
the head, whose text is JSON. Long contents that a window will hardly show are left in the database.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    CompoundSelect,
    Connection,
    Integer,
    ScalarSelect,
    Select,
    Text,
    any_,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    null,
    or_,
    select,
    union_all,
)

from store.db.directory import IS_CHANNEL, with_id
from store.db.engine.statements import Statement
from store.db.memory import facts, privacy, ratios
from store.db.messages.tail import END, IS_SYSTEM, IS_USER, Stored
from store.db.rows import (
    MESSAGES,
    channels,
    messages,
    preferences,
    summaries,
    to_message,
    tool_calls,
    turns,
)
from store.providers.media.references import MARK
from store.values import Ratio

# Counting a long channel's earlier messages would cost more than all the rest.
COUNTED_SPAN = 1000
_ALWAYS_READ = 200  # tokens of a result
_CALL_DISTANCE = 64  # how many messages before an unread result its call is looked for
_LONGEST_SIDE = 2**29  # PostgreSQL's string functions take 32 bits
_GAP = " […] "


class Reach(NamedTuple):
    """How much to read."""

    # Back to where short forms add up to `tokens`, less `fixed`. As in a budget, `tokens` is
    # divided by a ratio, for which that of the latest reply will do.
    tokens: int
    fixed: int
    messages: int  # and no further back than this many
    before: int  # the seq that all of it comes before
    # A result is left unread if its tokens, times the messages since, are more than this.
    stale: int
    # Of a text of over `huge` tokens, only this many characters are read from each end.
    huge: int
    side: int


class BotRows(NamedTuple):
    """What a context needs of the tables that are not a channel's."""

    ratios: list[Ratio]
    preference: tuple[int | None, int | None] | None  # max_messages and max_tokens
    facts: list[facts.ListedFact] | None  # None: no person was named, or the bot keeps no facts


class Summary(NamedTuple):
    last_seq: int
    text: str


@dataclass(slots=True)
class Page:
    """`log` has every visible message after the seq `floor`, and a few from before."""

    channel_id: int
    is_dm: bool | None
    last_seq: int
    reset_seq: int
    ratios: str | None
    floor: int
    earlier: int  # how many visible messages there are up to the floor
    system: str | None  # the latest stored system prompt
    model: str | None  # of the latest reply
    is_private: bool | None  # whether only the person reads it. None: they have no facts.
    summary: Summary | None
    log: list[Stored]


def read(
    conn: Connection, bot: str, key: str, author_id: str | None, reach: Reach
) -> tuple[Page | None, BotRows]:
    # On a cluster the bot's own tables are on the coordinator, and it is quicker to ask apart. With
    # a copy on each worker, a reply that changes a ratio would fail while any worker is down.
    apart = bool(conn.info.get("has_citus"))
    personal = author_id is not None
    values = _values(reach) | {"of_bot": bot, "for_author": author_id, "counted": COUNTED_SPAN}
    statement = _page(apart, personal)
    rows = with_id(conn, bot, key, lambda channel: statement.rows(conn, values | channel))
    if not rows:
        return None, _bot_rows(json.loads(_bot(personal).scalar(conn, values)))
    head, *found = sorted(rows, key=itemgetter(_SEQ))
    *fields, summary, shared = json.loads(head[_TEXT])
    if apart:
        shared = json.loads(_bot(personal).scalar(conn, values))
    log = _stored(conn, fields[0], key, found, reach)
    fields += [summary and Summary(*summary), log]
    return Page(*fields), _bot_rows(shared)


def by_seq(
    conn: Connection, channel_id: int, key: str, seqs: Collection[int], reach: Reach
) -> list[Stored]:
    """These messages if they are visible. None is left unread, though a huge one is abridged."""
    if not seqs:
        return []
    query = _messages(conn.dialect.name, None).where(
        messages.c.seq.in_(seqs), messages.c.seq < reach.before
    )
    rows = conn.execute(query, _values(reach) | {"channel": channel_id}).all()
    return _stored(conn, channel_id, key, rows, reach)


def step_seqs(conn: Connection, channel_id: int, seqs: Collection[int]) -> set[int]:
    """For messages that make or answer calls: the replies, all their results and questions."""
    here = tool_calls.c.channel_id == channel_id
    replies = select(tool_calls.c.seq).where(
        here,
        or_(*[tool_calls.c.seq.between(seq - COUNTED_SPAN, seq) for seq in seqs]),
        tool_calls.c.seq.in_(seqs) | tool_calls.c.result_seq.in_(seqs),
    )
    its_reply = messages.c.channel_id == channel_id, messages.c.seq == tool_calls.c.seq
    question = select(messages.c.question_seq).where(*its_reply).scalar_subquery()
    found = select(tool_calls.c.seq, tool_calls.c.result_seq, question)
    rows = conn.execute(found.where(here, tool_calls.c.seq.in_(replies.correlate(None))))
    return {seq for row in rows for seq in row if seq}


class FirstTry(NamedTuple):
    """What a reply that is being regenerated was made with."""

    model: str | None
    ratio: float | None
    summary: Summary | None


def reply_after(conn: Connection, channel_id: int, seq: int) -> FirstTry | None:
    rows = _REPLY_AFTER.rows(conn, {"channel": channel_id, "seq": seq})
    if not rows:
        return None
    [(model, ratio, summary_seq, text)] = rows
    return FirstTry(model, ratio, None if text is None else Summary(summary_seq, text))


def _values(reach: Reach) -> dict[str, Any]:
    return {
        "reach": min(reach.tokens, END // 1024),
        "fixed": reach.fixed,
        "most": min(reach.messages, END),
        "before": reach.before,
        "stale": min(reach.stale, END),
        "huge": reach.huge,
        "side": min(reach.side, _LONGEST_SIDE),
    }


def _bot_rows(decoded: list[Any]) -> BotRows:
    shared, preference, listed = decoded
    return BotRows(
        [*map(Ratio._make, shared or ())], preference and tuple(preference), facts.decoded(listed)
    )


def _stored(
    conn: Connection, channel_id: int, key: str, rows: Sequence[Sequence[Any]], reach: Reach
) -> list[Stored]:
    found, unusable = [], {}
    for row in rows:
        message, left_out = to_message(key, row), row[-1]
        if left_out is None:
            has_files = row[_BLOCKS] is not None and MARK in row[_BLOCKS]
            found.append(Stored._make((message, row[-4], row[-3], row[-2], has_files, False, None)))
            continue
        status, _, call_id = left_out.partition(" ")
        stored = Stored(message, row[-4], row[-3], row[-2], is_abridged=True)
        # A message with several results, or whose bulk is not its text, must be read after all.
        if (message.role == "tool" and not status) or 0 < len(message.text) <= 2 * reach.side:
            unusable[message.seq] = len(found)
        elif status:
            stored = stored._replace(answers=(call_id, status == "error"))
        found.append(stored)
    if unusable:
        for stored in by_seq(conn, channel_id, key, [*unusable], reach._replace(huge=END)):
            found[unusable[stored.message.seq]] = stored
    return found


# What follows builds the statements.

_NAMES = MESSAGES.selected_columns.keys()
_SEQ, _TEXT, _BLOCKS = map(_NAMES.index, ("seq", "text", "blocks"))
_CHANNEL = bindparam("channel", type_=BigInteger)
_BEFORE = bindparam("before", type_=BigInteger)
_HERE = messages.c.channel_id == _CHANNEL
_IS_REWOUND = messages.c.rewound.is_not(None)
_IS_VISIBLE = messages.c.rewound.is_(None) & ~IS_SYSTEM


def _number(value: int) -> ColumnElement[int]:
    """Spelled out, since binding a parameter has a cost on every call."""
    return literal_column(str(value), Integer)


def _word(value: str) -> ColumnElement[str]:
    return literal_column(f"'{value}'", Text)


def _first(query: Select[Any], order: Any) -> ScalarSelect[Any]:
    return query.order_by(order).limit(_number(1)).correlate_except(*_TABLES).scalar_subquery()


def _least(one: ColumnElement[Any], other: ColumnElement[Any]) -> ColumnElement[Any]:
    return case((one < other, one), else_=other)


def _array(dialect: str, *values: Any) -> ColumnElement[Any]:
    return func.json_array(*values) if dialect == "sqlite" else func.json_build_array(*values)


def _nested(dialect: str, value: ColumnElement[Any]) -> ColumnElement[Any]:
    """SQLite may forget that a subquery gave JSON, and would then quote it."""
    return func.json(value) if dialect == "sqlite" else value


_TABLES = (messages, summaries, turns)
_REPLY_AFTER = Statement(
    select(
        turns.c.model,
        turns.c.token_ratio,
        turns.c.summary_seq,
        select(summaries.c.text)
        .where(summaries.c.channel_id == _CHANNEL, summaries.c.last_seq == turns.c.summary_seq)
        .scalar_subquery(),
    )
    .where(turns.c.channel_id == _CHANNEL, turns.c.seq > bindparam("seq"))
    .order_by(turns.c.seq)
    .limit(_number(1))
)


def _of_bot(conn: Connection, personal: bool) -> ColumnElement[Any]:
    dialect = conn.dialect.name
    shared = _nested(dialect, ratios.of_bot(dialect))
    if not personal:
        return _array(dialect, shared, null(), null())
    preference = select(_array(dialect, *preferences.c["max_messages", "max_tokens"])).where(
        preferences.c.bot == bindparam("of_bot"),
        preferences.c.author_id == bindparam("for_author", type_=Text),
    )
    listed = facts.listed(conn).concat(_word(""))  # so that SQLite too takes it for mere text
    return _array(dialect, shared, _nested(dialect, preference.scalar_subquery()), listed)


@cache
def _bot(personal: bool) -> Statement:
    return Statement(lambda conn: select(cast(_of_bot(conn, personal), Text)))


def _bounds() -> Any:
    """The channel's row, with the seqs between which its latest messages lie."""
    position = messages.c.running_tokens + _number(4) * messages.c.seq
    latest = _first(select(position).where(_HERE, messages.c.seq < _BEFORE), messages.c.seq.desc())
    top = _least(channels.c.last_seq, _BEFORE - _number(1))
    ratio = select(turns.c.token_ratio).where(turns.c.channel_id == _CHANNEL, turns.c.seq < _BEFORE)
    ratio_or_one = func.coalesce(_first(ratio, turns.c.seq.desc()), _number(1))
    total = cast(bindparam("reach", type_=BigInteger).op("/")(ratio_or_one), BigInteger)
    reach = total - bindparam("fixed", type_=BigInteger)
    # PostgreSQL uses one plan for all channels, and one made for small channels would read a large
    # one whole. So the search is confined to four times what messages of the usual size would take.
    usual = channels.c.total_tokens.op("/")((channels.c.last_seq + _number(1)).self_group())
    usual = usual.self_group() + _number(4)
    span = (bindparam("reach", type_=BigInteger) * _number(4)).self_group().op("/")(
        usual.self_group()
    ) + _number(50)
    span = _least(span, bindparam("most", type_=BigInteger))
    lowest = case((top - span > channels.c.reset_seq, top - span), else_=channels.c.reset_seq)
    ends = (
        select(*channels.c["id", "is_dm", "last_seq", "reset_seq", "ratios"])
        .add_columns(top.label("top"), lowest.label("lowest"))
        .where(IS_CHANNEL)
        .subquery("ends")
    )
    beyond = select(messages.c.seq).where(
        _HERE,
        messages.c.seq > ends.c.lowest,
        messages.c.seq <= ends.c.top,
        position < select(latest - reach).scalar_subquery(),
    )
    floor = func.coalesce(_first(beyond, messages.c.seq.desc()), ends.c.lowest)
    return select(ends, floor.label("floor")).cte("bounds").prefix_with("MATERIALIZED")


@cache
def _page(apart: bool, personal: bool) -> Statement:
    return Statement(lambda conn: _page_query(conn, apart, personal))


def _page_query(conn: Connection, apart: bool, personal: bool) -> CompoundSelect[Any]:
    dialect, bounds = conn.dialect.name, _bounds()
    floor, top, reset = (
        select(bounds.c[name]).correlate(None).scalar_subquery()
        for name in ("floor", "top", "reset_seq")
    )
    newest_first = messages.c.seq.desc()
    in_page = (messages.c.seq > floor) & (messages.c.seq <= top)
    latest = _messages(dialect, top).where(in_page)

    replies = select(messages.c.question_seq).where(
        _HERE, in_page, messages.c.role == _word("assistant"), ~_IS_REWOUND
    )
    said_before = select(messages.c.seq).where(_HERE, IS_USER, messages.c.seq <= floor)
    wanted = union_all(
        select(messages.c.seq).where(_HERE, messages.c.pinned.is_not(None)).correlate(None),
        select(_first(replies, newest_first)),
        select(_first(said_before, newest_first)),
    )
    # Given a subquery, or bounds on the bare column, PostgreSQL might read the whole channel.
    is_wanted = messages.c.seq.in_(wanted)
    if dialect == "postgresql":
        is_wanted = messages.c.seq == any_(func.array(wanted.scalar_subquery()))
    seq = messages.c.seq + _number(0)
    earlier = _messages(dialect, None).where(is_wanted, seq <= floor, seq > reset)

    head = [null() for _ in latest.selected_columns]
    row = [*head[:_SEQ], _number(0), *head[_SEQ + 1 : _TEXT], _head(conn, bounds, apart, personal)]
    return union_all(latest, earlier, select(*row, *head[_TEXT + 1 :]))


def _head(conn: Connection, bounds: Any, apart: bool, personal: bool) -> ColumnElement[str]:
    """The fields of a `Page`, and then those of `BotRows`."""
    dialect = conn.dialect.name
    since_reset = _HERE & (messages.c.seq > bounds.c.reset_seq)
    system = select(messages.c.text).where(
        since_reset, IS_SYSTEM, messages.c.text != _word(""), ~_IS_REWOUND, messages.c.seq < _BEFORE
    )
    model = select(turns.c.model).where(turns.c.channel_id == _CHANNEL, turns.c.seq < _BEFORE)
    summary = select(_array(dialect, summaries.c.last_seq, summaries.c.text)).where(
        summaries.c.channel_id == _CHANNEL,
        summaries.c.first_seq > bounds.c.reset_seq,
        summaries.c.last_seq < _BEFORE,
    )
    is_private: Any = select(privacy.IS_PRIVATE).where(channels.c.id == _CHANNEL).scalar_subquery()
    if not apart:  # it reads many rows
        is_private = case((facts.PERSON_HAS_ANY, is_private))
    fields = _array(
        dialect,
        *bounds.c["id", "is_dm", "last_seq", "reset_seq", "ratios", "floor"],
        _count_earlier(bounds),
        _first(system, messages.c.seq.desc()),
        _first(model, turns.c.seq.desc()),
        is_private if personal else null(),
        _nested(dialect, _first(summary, summaries.c.last_seq.desc())),
        null() if apart else _of_bot(conn, personal),
    )
    return cast(fields, Text)


def _count_earlier(bounds: Any) -> ColumnElement[int]:
    """Far into a channel this goes by seq, so messages deleted from the middle still count."""
    since_reset = _HERE & (messages.c.seq > bounds.c.reset_seq)
    earlier = select(func.count()).where(since_reset, messages.c.seq <= bounds.c.floor)
    # An index answers each of these. To count the wanted messages directly would read their rows.
    every, system, rewound = (
        earlier.where(*conditions).correlate(bounds).scalar_subquery()
        for conditions in ((), (IS_SYSTEM, ~_IS_REWOUND), (_IS_REWOUND,))
    )
    # With any further condition, or with MIN, PostgreSQL expects few rows and reads them all.
    span = (
        bounds.c.floor
        + _number(1)
        - _first(select(messages.c.seq).where(since_reset), messages.c.seq)
    )
    rows = case((span > bindparam("counted", type_=BigInteger), span), else_=every)
    return case((bounds.c.floor == bounds.c.reset_seq, _number(0)), else_=rows - system - rewound)


def _messages(dialect: str, top: ColumnElement[int] | None) -> Select[Any]:
    """The columns that `_stored` reads. Old results are left unread only if `top` is given.

    The last column is NULL for a message that is read whole. For a result that is not, it has the
    status and id of the call, which the result's blocks would have given.
    """
    is_result = messages.c.role == _word("tool")
    is_huge = (messages.c.tokens > bindparam("huge", type_=BigInteger)) & (
        is_result | messages.c.blocks.is_(None)
    )
    side = bindparam("side", type_=Integer)
    end = (
        func.substr(messages.c.text, -side)
        if dialect == "sqlite"
        else func.right(messages.c.text, side)
    )
    ends = func.substr(messages.c.text, _number(1), side, type_=Text) + _word(_GAP) + end
    texts: list[tuple[ColumnElement[bool], Any]] = [(is_huge, ends)]
    is_abridged = is_huge
    if top is not None:
        is_stale = (
            is_result
            & messages.c.pinned.is_(None)
            & (messages.c.tokens > _number(_ALWAYS_READ))
            & (messages.c.tokens * (top - messages.c.seq) > bindparam("stale", type_=BigInteger))
        )
        texts.insert(0, (is_stale, _word("")))
        is_abridged = is_stale | is_huge
    call = (
        select(tool_calls.c.status + _word(" ") + tool_calls.c.call_id)
        .where(
            tool_calls.c.channel_id == _CHANNEL,
            tool_calls.c.seq.between(messages.c.seq - _number(_CALL_DISTANCE), messages.c.seq),
            tool_calls.c.result_seq == messages.c.seq,
            tool_calls.c.result.is_(None),
        )
        .order_by(tool_calls.c.seq.desc())
        .limit(_number(1))
        .correlate(messages)
        .scalar_subquery()
    )
    changed = {
        "text": case(*texts, else_=messages.c.text),
        "blocks": case((is_abridged, null()), else_=messages.c.blocks),
    }
    if top is not None:  # SQLite would pass through all of a long text to reach this column
        changed["question_seq"] = case((is_stale, null()), else_=messages.c.question_seq)
    columns = [changed.get(name, column) for name, column in MESSAGES.selected_columns.items()]
    return MESSAGES.with_only_columns(
        *columns,
        *messages.c["running_tokens", "after_seq", "fingerprint"],
        case((is_abridged, func.coalesce(call, _word("")))),
        maintain_column_froms=True,
    ).where(_HERE, _IS_VISIBLE)
