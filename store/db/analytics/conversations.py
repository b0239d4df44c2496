"""The viewer's list of conversations. A page of it costs the same however long the log is."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    Text,
    bindparam,
    func,
    or_,
    select,
    tuple_,
    union,
    union_all,
)

from store.db.analytics import spending
from store.db.analytics.selection import Selection
from store.db.analytics.spending import Spending
from store.db.analytics.views import log, usage
from store.db.rows import channels, facts, messages, turns

Order = Literal["newest", "oldest", "longest", "dearest", "tokens", "title"]

PAGE = 25
# A page waits for this many messages to be counted. Longer conversations are counted afterwards.
_QUICK_TO_COUNT = 2500
_QUICK_TO_ADD = 10_000  # model calls
_FIRST, _LAST = 3, 12  # the people shown are those who wrote a channel's first and last messages
_FEW_BOTS = 50
_EXCERPT = 200

_AFTER = bindparam("after", type_=Text)
_NEXT_BOTS = union_all(
    select(func.min(channels.c.bot).label("bot")).where(channels.c.bot > _AFTER),
    select(func.min(turns.c.bot)).where(turns.c.bot > _AFTER, turns.c.seq.is_(None)),
    select(func.min(facts.c.bot)).where(facts.c.bot > _AFTER),
).subquery()
_NEXT_BOT = select(func.min(_NEXT_BOTS.c.bot))


class ConversationTotals(NamedTuple):
    """All of a conversation's messages, and those of its model calls that are selected."""

    messages: int
    spent: Spending


class ListTotal(NamedTuple):
    """All the selected calls, and the part of them whose conversation has been deleted."""

    spent: Spending
    deleted: Spending


@dataclass
class ListedConversation:
    channel: Row[Any]
    last_at: datetime | None  # the time of the message that `last_words` begins
    last_words: str = ""
    is_last_from_bot: bool = False
    totals: ConversationTotals | None = None  # None: it has not been counted
    people: dict[str, str] = field(default_factory=dict)  # names by id, the last to speak first


def bots(conn: Connection) -> list[str]:
    """Those that have a channel, a model call or a fact.

    It takes one step in the indexes for each bot, where DISTINCT would read every row.
    """
    found: list[str] = []
    while bot := conn.scalar(_NEXT_BOT, {"after": found[-1] if found else ""}):
        found.append(bot)
    return sorted(found)


def page(
    conn: Connection, selection: Selection, order: Order, number: int
) -> tuple[list[ListedConversation], bool]:
    """The conversations on a page, counted from 1, and whether another page follows."""
    query = select(channels).where(*_conditions(selection))
    every = bots(conn) if selection.bot is None and order in ("newest", "oldest") else []
    # The index is in order for each bot, and not across them. So take each bot's first pages.
    if 0 < len(every) <= _FEW_BOTS and not _depends_on_rows(selection):
        ids = _sorted(query, selection, order).with_only_columns(channels.c.id)
        ids = ids.limit(number * PAGE + 1)
        firsts = (select(ids.where(channels.c.bot == bot).subquery()) for bot in every)
        query = select(channels).where(channels.c.id.in_(union_all(*firsts)))
    query = _sorted(query, selection, order).limit(PAGE + 1).offset((number - 1) * PAGE)
    rows = conn.execute(query).all()
    return _described(conn, rows[:PAGE], selection), len(rows) > PAGE


def total(conn: Connection, selection: Selection, order: Order) -> ListTotal | None:
    """None for the plain list of a large history, which must not wait for a sum of every call."""
    is_plain = not selection.is_filtered and order not in ("dearest", "tokens")
    if is_plain and conn.scalar(select(turns.c.id).offset(_QUICK_TO_ADD).limit(1)):
        return None
    is_deleted = usage.c.channel.is_(None) & usage.c.seq.is_(None)  # the second has an index
    [spent] = spending.grouped(conn, selection).values()
    [deleted] = spending.grouped(conn, selection, where=is_deleted).values()
    return ListTotal(spent, deleted)


def quick_totals(
    conn: Connection, rows: Sequence[Row[Any]], selection: Selection
) -> dict[int, ConversationTotals]:
    """The totals of as many of these channels as are quick to count, the shortest first."""
    short, room = [], _QUICK_TO_COUNT
    for row in sorted(rows, key=lambda row: row.last_seq):
        if (room := room - row.last_seq) >= 0:
            short.append(row)
    return totals(conn, short, selection)


def totals(
    conn: Connection, rows: Sequence[Row[Any]], selection: Selection
) -> dict[int, ConversationTotals]:
    """By the id of each of these channels."""
    id = messages.c.channel_id
    counted = select(id, func.count()).where(id.in_([row.id for row in rows])).group_by(id)
    counts = dict(conn.execute(counted).all())
    # The comparison tells SQLite that it may start the view's outer join from the channels.
    here = usage.c.channel.in_([row.key for row in rows]) & (usage.c.channel != "")
    spent = spending.grouped(conn, selection, usage.c.bot, usage.c.channel, where=here)
    return {
        row.id: ConversationTotals(counts.get(row.id, 0), spent.get((row.bot, row.key), Spending()))
        for row in rows
    }


def _described(
    conn: Connection, rows: Sequence[Row[Any]], selection: Selection
) -> list[ListedConversation]:
    # Finding a person by name can take a second, so no count is left to do that again later.
    counted = (totals if selection.people else quick_totals)(conn, rows, selection)
    found = {
        row.id: ListedConversation(row, row.active_at, totals=counted.get(row.id)) for row in rows
    }
    last_seqs = _last_spoken(conn, list(found))
    for message in _first_and_last(conn, last_seqs):
        listed = found[message.channel_id]
        if message.seq == last_seqs[message.channel_id]:
            listed.last_at, listed.last_words = message.sent_at or listed.last_at, message.excerpt
            listed.is_last_from_bot = message.role == "assistant"
        key = message.author_id or message.author
        if message.role == "user" and key and listed.people.get(key, key) == key:
            listed.people[key] = message.author or key
    return list(found.values())


def _last_spoken(conn: Connection, ids: list[int]) -> dict[int, int]:
    """The seq of each channel's last words from a person or the bot. Rewound ones do not count."""
    last = (
        select(messages.c.seq)
        .where(messages.c.channel_id == channels.c.id, messages.c.rewound.is_(None))
        .where(messages.c.role.in_(("user", "assistant")), messages.c.text != "")
        .order_by(messages.c.seq.desc())
        .limit(1)
    )
    query = select(channels.c.id, last.scalar_subquery()).where(channels.c.id.in_(ids))
    return {id: seq or 0 for id, seq in conn.execute(query)}


def _first_and_last(conn: Connection, last_seqs: dict[int, int]) -> list[Row[Any]]:
    """The messages at the start of each channel and up to that seq, the latest first."""
    id, seq = messages.c.channel_id, messages.c.seq
    ends = [id.in_(last_seqs) & (seq <= _FIRST)]
    ends += [(id == each) & seq.between(last - _LAST + 1, last) for each, last in last_seqs.items()]
    about = messages.c["role", "author", "author_id", "sent_at"]
    query = select(id, seq, *about, func.substr(messages.c.text, 1, _EXCERPT).label("excerpt"))
    return sorted(conn.execute(query.where(or_(*ends))), key=lambda row: -row.seq)


def _depends_on_rows(selection: Selection) -> bool:
    """Whether a channel's messages and calls decide if it is listed."""
    return bool(selection.period.is_limited or selection.people or selection.is_only_of_calls)


def _conditions(selection: Selection) -> list[ColumnElement[bool]]:
    """A conversation is listed if it has a selected message or a selected call."""
    equal = {"bot": selection.bot, "guild_id": selection.guild_id, "owner_id": selection.owner_id}
    conditions = [channels.c[name] == value for name, value in equal.items() if value]
    if _depends_on_rows(selection):
        any_bot = replace(selection, bot=None)  # so that the database starts from the day's index
        having = (
            select(view.c.bot, view.c.channel).where(any_bot.covers(view))
            for view in ([usage] if selection.is_only_of_calls else [usage, log])
        )
        conditions.append(tuple_(channels.c.bot, channels.c.key).in_(union(*having)))
    return conditions


def _sorted(query: Select[Any], selection: Selection, order: Order) -> Select[Any]:
    newest = channels.c.active_at.desc(), channels.c.id.desc()
    match order:
        case "newest":
            return query.order_by(*newest)
        case "oldest":
            return query.order_by(channels.c.active_at, channels.c.id)
        case "title":
            name = func.lower(func.coalesce(channels.c.title, channels.c.key))
            return query.order_by(name, *newest)
        case "longest":
            id = messages.c.channel_id
            counts = select(id, func.count().label("amount")).group_by(id).subquery()
            query = query.outerjoin(counts, counts.c.channel_id == channels.c.id)
            return query.order_by(counts.c.amount.desc().nulls_last(), *newest)
        case "dearest" | "tokens":
            tokens = func.coalesce(usage.c.input_tokens, 0) + func.coalesce(
                usage.c.output_tokens, 0
            )
            amounts = func.sum(usage.c.cost_usd).label("dearest"), func.sum(tokens).label("tokens")
            place = usage.c.channel, usage.c.bot  # SQLite sorts faster if the first differs
            sums = (
                select(*place, *amounts).where(selection.covers(usage)).group_by(*place).subquery()
            )
            same = (sums.c.bot == channels.c.bot) & (sums.c.channel == channels.c.key)
            largest = (
                sums.c[name].desc().nulls_last() for name in dict.fromkeys((order, "tokens"))
            )
            return query.outerjoin(sums, same).order_by(*largest, *newest)
