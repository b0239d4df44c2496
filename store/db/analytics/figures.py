"""The numbers in the report, all from one snapshot."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, case, func, select

from store.db.analytics import days, spending
from store.db.analytics.periods import Period
from store.db.analytics.selection import Selection
from store.db.analytics.spending import Spending
from store.db.analytics.views import conversations, dms, log, tools, total, usage

LISTED = 8
EXCERPT = 140


class Activity(NamedTuple):
    messages: int
    from_people: int
    from_bot: int
    people: int


class BusyChannel(NamedTuple):
    channel: str
    is_dm: bool
    messages: int
    people: int
    spent: Spending


class ToolUse(NamedTuple):
    name: str
    calls: int
    errors: int
    unanswered: int

    @property
    def failures(self) -> int:
        return self.errors + self.unanswered


class WaitingDm(NamedTuple):
    """A DM with `messages` that no reply follows, and the last of them."""

    channel: str
    messages: int
    author: str | None
    sent_at: datetime | None
    excerpt: str


@dataclass(frozen=True)
class ReportFigures:
    """Series are keyed by the first day of each step. Lists have the most notable first."""

    bot: str | None
    period: Period
    call_period: Period
    overall: Activity
    undated_messages: int
    activity: dict[date, Activity]
    spending: dict[date, dict[str | None, Spending]]
    models: dict[str | None, Spending]
    channel_count: int
    channels: list[BusyChannel]
    tools: list[ToolUse]
    waiting_count: int
    waiting: list[WaitingDm]
    titles: dict[str, str]  # of the channels in those two lists, by key


def gather(conn: Connection, selection: Selection) -> ReportFigures:
    # Messages lie in the file in order of arrival. By the bot's index, SQLite would read them
    # channel by channel, which is several times slower than reading straight through.
    all_messages = selection.covers(log, by_bot_index=conn.dialect.name != "sqlite")
    message_days, call_days = selection.end_days(conn, log), selection.end_days(conn, usage)
    period = selection.period.bounded_by(message_days + call_days)
    call_period = selection.period.bounded_by(call_days)
    # Years of imported chat would squeeze a young bot's calls into one bar.
    if call_period.step == period.step:
        call_period = period
    start = days.start_of(conn, period.step, selection.day_of(conn, log))
    counted = select(start, *_ACTIVITY).where(all_messages).group_by(start)
    activity: dict[Any, Activity] = {row[0]: Activity(*row[1:]) for row in conn.execute(counted)}
    undated = activity.pop(None, None)
    series, models = spending.over_time(conn, selection, call_period.step)
    channel_count, channels = _channels(conn, selection)
    waiting_count, waiting = _waiting(conn, selection)
    return ReportFigures(
        bot=selection.bot,
        period=period,
        call_period=call_period,
        overall=Activity(*conn.execute(select(*_ACTIVITY).where(all_messages)).one()),
        undated_messages=undated.messages if undated else 0,
        activity=activity,
        spending=series,
        models=models,
        channel_count=channel_count,
        channels=channels,
        tools=_tools(conn, selection),
        waiting_count=waiting_count,
        waiting=waiting,
        titles=_titles(conn, selection, [row[0] for row in (*channels, *waiting)]),
    )


def _titles(conn: Connection, selection: Selection, keys: list[str]) -> dict[str, str]:
    query = select(conversations.c.channel, conversations.c.title).where(
        selection.of_bot(conversations), conversations.c.channel.in_(keys)
    )
    return {key: title for key, title in conn.execute(query) if title}


def _count_of(column: ColumnElement[Any], value: str) -> ColumnElement[int]:
    return func.count(case((column == value, 1)))


_PEOPLE = func.count(log.c.person.distinct())
_ACTIVITY = func.count(), _count_of(log.c.role, "user"), _count_of(log.c.role, "assistant"), _PEOPLE


def _cuts_utc_days(selection: Selection) -> bool:
    """Whether `tools` and `dms`, which have a UTC day and no time, are too coarse for it."""
    return selection.period.zone is not UTC and selection.period.is_limited


def _channels(conn: Connection, selection: Selection) -> tuple[int, list[BusyChannel]]:
    counts = (
        select(log.c.channel, func.count()).where(selection.covers(log)).group_by(log.c.channel)
    )
    rows = sorted(conn.execute(counts), key=lambda row: (-row[1], row[0]))

    def described(key: str, messages: int) -> BusyChannel:
        who = select(log.c.is_dm, _PEOPLE).where(selection.covers(log), log.c.channel == key)
        is_dm, people = conn.execute(who.group_by(log.c.is_dm)).one()
        spent = spending.grouped(conn, selection, where=usage.c.channel == key)[()]
        return BusyChannel(key, bool(is_dm), messages, people, spent)

    return len(rows), [described(*row) for row in rows[:LISTED]]


def _tools(conn: Connection, selection: Selection) -> list[ToolUse]:
    query = (
        select(tools.c.name, func.count())
        .add_columns(_count_of(tools.c.status, "error"), _count_of(tools.c.status, "unanswered"))
        .where(selection.of_bot(tools), *selection.period.conditions(tools.c.day))
        .group_by(tools.c.name)
    )
    if _cuts_utc_days(selection):
        same = (log.c[name] == tools.c[name] for name in ("bot", "channel", "seq"))
        query = query.where(*same, selection.covers(log))
    found = [ToolUse(*row) for row in conn.execute(query)]
    return sorted(found, key=lambda tool: (-tool.failures, -tool.calls, tool.name))


def _unanswered(selection: Selection) -> Select[Any, int, Any]:
    """Each DM that waits, with how many messages and the day of the last."""
    waiting = select(dms.c.channel, total(dms.c.unanswered).label("messages"), func.max(dms.c.day))
    waiting = waiting.where(selection.of_bot(dms), dms.c.unanswered > 0).group_by(dms.c.channel)
    if not _cuts_utc_days(selection):
        return waiting.where(*selection.period.conditions(dms.c.day))
    # The unanswered messages are the last that people wrote, and the log has their times.
    counts = waiting.subquery()
    place = func.row_number().over(partition_by=log.c.channel, order_by=log.c.seq.desc())
    asked = (
        select(log.c.channel, log.c.day, log.c.sent_at, place.label("place"), counts.c.messages)
        .where(selection.of_bot(log), log.c.channel == counts.c.channel, log.c.role == "user")
        .subquery()
    )
    return (
        select(asked.c.channel, func.count(), func.max(asked.c.day))
        .where(
            asked.c.place <= asked.c.messages,
            *selection.period.conditions(asked.c.day, asked.c.sent_at),
        )
        .group_by(asked.c.channel)
    )


def _waiting(conn: Connection, selection: Selection) -> tuple[int, list[WaitingDm]]:
    query = _unanswered(selection)
    rows = sorted(conn.execute(query), key=lambda row: (row[2] or date.min, row[0]), reverse=True)
    last_said = (
        select(func.coalesce(log.c.author, log.c.author_id), log.c.sent_at)
        .add_columns(func.substr(log.c.text, 1, EXCERPT + 1))
        .where(selection.covers(log), log.c.role == "user")
        .order_by(log.c.seq.desc())
        .limit(1)
    )
    listed = [
        WaitingDm(key, count, *conn.execute(last_said.where(log.c.channel == key)).one())
        for key, count, _day in rows[:LISTED]
    ]
    return len(rows), sorted(listed, key=lambda dm: str(dm.sent_at or ""), reverse=True)
