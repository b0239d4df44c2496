"""The statements behind `pages`, which says what they give and what their parameters mean."""

from functools import cache
from typing import Any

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
    select,
    true,
    union_all,
)

from store.db.directory import IS_CHANNEL
from store.db.engine.statements import Statement
from store.db.memory import facts, privacy, ratios
from store.db.messages.tail import IS_REWOUND, IS_SYSTEM, IS_USER
from store.db.rows import (
    MESSAGES,
    USAGE_COLUMNS,
    channels,
    messages,
    preferences,
    summaries,
    tool_calls,
    turns,
    with_turn,
)
from store.sizes import MESSAGE_TOKENS

_ALWAYS_READ = 200  # tokens of a result
_CALL_DISTANCE = 64  # how many messages before an unread result its call is looked for
_GAP = " […] "

_NAMES = MESSAGES.selected_columns.keys()
SEQ, TEXT, BLOCKS = map(_NAMES.index, ("seq", "text", "blocks"))
_CHANNEL = bindparam("channel", type_=BigInteger)
_BEFORE = bindparam("before", type_=BigInteger)
_REACH = bindparam("reach", type_=BigInteger)
_HERE = messages.c.channel_id == _CHANNEL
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


def _divided(one: ColumnElement[Any], other: ColumnElement[Any]) -> ColumnElement[Any]:
    """The database's own division, which gives a whole number for two whole numbers."""
    return one.self_group().op("/")(other.self_group()).self_group()


def _array(dialect: str, *values: Any) -> ColumnElement[Any]:
    return func.json_array(*values) if dialect == "sqlite" else func.json_build_array(*values)


def _nested(dialect: str, value: ColumnElement[Any]) -> ColumnElement[Any]:
    """SQLite may forget that a subquery gave JSON, and would then quote it."""
    return func.json(value) if dialect == "sqlite" else value


_FRAMING = _number(MESSAGE_TOKENS)
_TABLES = (messages, summaries, turns)
REPLY_AFTER = Statement(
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
def of_bot_alone(personal: bool) -> Statement:
    return Statement(lambda conn: select(cast(_of_bot(conn, personal), Text)))


def _bounds() -> Any:
    """The channel's row, with the seqs between which its latest messages lie."""
    position = messages.c.running_tokens + _FRAMING * messages.c.seq
    latest = _first(select(position).where(_HERE, messages.c.seq < _BEFORE), messages.c.seq.desc())
    top = _least(channels.c.last_seq, _BEFORE - _number(1))
    ratio = select(turns.c.token_ratio).where(turns.c.channel_id == _CHANNEL, turns.c.seq < _BEFORE)
    ratio_or_one = func.coalesce(_first(ratio, turns.c.seq.desc()), _number(1))
    total = cast(_divided(_REACH, ratio_or_one), BigInteger)
    reach = total - bindparam("fixed", type_=BigInteger)
    # PostgreSQL uses one plan for all channels, and one made for small channels would read a large
    # one whole. So the search is confined to four times what messages of the usual size would take.
    usual = _divided(channels.c.total_tokens, channels.c.last_seq + _number(1)) + _FRAMING
    span = _divided(_REACH * _number(4), usual) + _number(50)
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
def page(apart: bool, personal: bool) -> Statement:
    """If `apart`, it leaves out the bot's own tables. If `personal`, it binds `for_author`."""
    return Statement(lambda conn: _page_query(conn, apart, personal))


def _page_query(conn: Connection, apart: bool, personal: bool) -> CompoundSelect[Any]:
    dialect, bounds = conn.dialect.name, _bounds()
    floor, top, reset = (
        select(bounds.c[name]).correlate(None).scalar_subquery()
        for name in ("floor", "top", "reset_seq")
    )
    newest_first = messages.c.seq.desc()
    in_page = (messages.c.seq > floor) & (messages.c.seq <= top)
    latest = message_rows(dialect, top).where(in_page)

    # From further back: the pins, the latest reply's question, and the last thing a person said.
    replies = select(messages.c.question_seq).where(
        _HERE, in_page, messages.c.role == _word("assistant"), ~IS_REWOUND
    )
    said_before = select(messages.c.seq).where(_HERE, IS_USER, messages.c.seq <= floor)
    wanted = union_all(
        select(messages.c.seq).where(_HERE, messages.c.pinned.is_not(None)).correlate(None),
        select(_first(replies, newest_first)),
        select(_first(said_before, newest_first)),
    )
    # Given a subquery, or bounds on the bare column, PostgreSQL might read the whole channel.
    is_wanted: ColumnElement[bool] = messages.c.seq.in_(wanted)
    if dialect == "postgresql":
        is_wanted = messages.c.seq == any_(func.array(wanted.scalar_subquery()))
    seq = messages.c.seq + _number(0)
    earlier = message_rows(dialect, None).where(is_wanted, seq <= floor, seq > reset)

    head = [null() for _ in latest.selected_columns]
    row = [*head[:SEQ], _number(0), *head[SEQ + 1 : TEXT], _head(conn, bounds, apart, personal)]
    return union_all(latest, earlier, select(*row, *head[TEXT + 1 :]))


def _head(conn: Connection, bounds: Any, apart: bool, personal: bool) -> ColumnElement[str]:
    """The fields of a `Page`, and then those of `BotRows`."""
    dialect = conn.dialect.name
    since_reset = _HERE & (messages.c.seq > bounds.c.reset_seq)
    system = select(messages.c.text).where(
        since_reset, IS_SYSTEM, messages.c.text != _word(""), ~IS_REWOUND, messages.c.seq < _BEFORE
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
        for conditions in ((), (IS_SYSTEM, ~IS_REWOUND), (IS_REWOUND,))
    )
    # With any further condition, or with MIN, PostgreSQL expects few rows and reads them all.
    span = (
        bounds.c.floor
        + _number(1)
        - _first(select(messages.c.seq).where(since_reset), messages.c.seq)
    )
    rows = case((span > bindparam("counted", type_=BigInteger), span), else_=every)
    return case((bounds.c.floor == bounds.c.reset_seq, _number(0)), else_=rows - system - rewound)


def message_rows(dialect: str, top: ColumnElement[int] | None) -> Select[Any]:
    """The columns that `pages` reads. Old results are left unread only if `top` is given.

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
    whole = _whole_messages(dialect)
    columns = [changed.get(name, column) for name, column in whole.selected_columns.items()]
    return whole.with_only_columns(
        *columns,
        *messages.c["running_tokens", "after_seq", "fingerprint"],
        case((is_abridged, func.coalesce(call, _word("")))),
        maintain_column_froms=True,
    ).where(_HERE, _IS_VISIBLE)


def _whole_messages(dialect: str) -> Select[Any]:
    """With a plain join, PostgreSQL may pass through all of a channel's turns for each message."""
    if dialect == "sqlite":
        return MESSAGES
    # A range with an order leaves it only the index that has the seq.
    turn = (
        select(*turns.c["id", *USAGE_COLUMNS])
        .where(turns.c.channel_id == _CHANNEL, turns.c.seq.between(messages.c.seq, messages.c.seq))
        .order_by(turns.c.seq)
        .limit(_number(1))
        .correlate(messages)
    )
    return with_turn(turn.lateral(), true())
