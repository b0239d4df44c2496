"""Totals of messages and of model calls, for `stats`."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, case, exists, func, select

from store.db.directory import id_of
from store.db.messages.log import LogFilter
from store.db.rows import channels, messages, turns
from store.values import Stats

IMPORT_LABEL = "import"


def _count_where(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count(case((condition, 1)))


def _total(column: ColumnElement[Any]) -> ColumnElement[Any]:
    return func.sum(column).cast(column.type)  # PostgreSQL sums to a Decimal


_SAID = select(
    func.count(messages.c.channel_id.distinct()).label("channels"),
    func.count().label("messages"),
    _count_where(messages.c.role == "user").label("user_messages"),
    _count_where(messages.c.role == "assistant").label("bot_messages"),
    func.coalesce(_total(messages.c.tokens), 0).label("tokens"),
    _count_where(messages.c.tokens_estimated).label("estimated_messages"),
    func.min(messages.c.sent_at).label("first_at"),
    func.max(messages.c.sent_at).label("last_at"),
)
_USED = select(
    func.count().label("turns"),
    _total(turns.c.input_tokens).label("input_tokens"),
    _total(turns.c.output_tokens).label("output_tokens"),
    func.sum(turns.c.cost_usd).label("cost_usd"),
    _count_where(turns.c.cost_usd.is_(None)).label("unpriced_turns"),
)

# A call must have a time, so one that was imported without any has that of its import.
_HAS_ITS_OWN_TIME = turns.c.label.is_distinct_from(IMPORT_LABEL) | ~exists().where(
    messages.c.channel_id == turns.c.channel_id,
    messages.c.seq == turns.c.seq,
    messages.c.sent_at.is_(None),
)


def stats(conn: Connection, bot: str, wanted: LogFilter) -> Stats:
    said = _SAID.where(*_conditions(wanted, messages, messages.c.sent_at))
    used = _USED.where(*_conditions(wanted, turns, turns.c.called_at), turns.c.bot == bot)
    if wanted.since or wanted.until:
        used = used.where(_HAS_ITS_OWN_TIME)
    if wanted.channel is not None:
        id = id_of(conn, bot, wanted.channel) or -1
        said, used = said.where(messages.c.channel_id == id), used.where(turns.c.channel_id == id)
    elif wanted.author_id:
        # Looked up for each of their messages. As a join, a planner may read all the channels.
        its_bot = select(channels.c.bot).where(channels.c.id == messages.c.channel_id)
        said = said.where(its_bot.scalar_subquery() == bot)
    else:
        said = said.where(
            exists().where(channels.c.id == messages.c.channel_id, channels.c.bot == bot)
        )
    return Stats(**conn.execute(said).one()._asdict(), **conn.execute(used).one()._asdict())


def _conditions(
    wanted: LogFilter, table: Table, at: ColumnElement[Any]
) -> list[ColumnElement[bool]]:
    """A message's author wrote it, and a turn's author is the person whom it answered."""
    found: list[ColumnElement[bool]] = []
    if wanted.author_id:
        found.append(table.c.author_id == wanted.author_id)
    if wanted.guild_id:
        in_guild = select(channels.c.id).filter_by(guild_id=wanted.guild_id)
        deleted = select(turns.c.channel_id).filter_by(guild_id=wanted.guild_id).correlate(None)
        found.append(
            table.c.channel_id.in_(in_guild.union(deleted) if table is turns else in_guild)
        )
    if wanted.since:
        found.append(at >= wanted.since)
        if not (wanted.author_id or wanted.channel):  # or their narrower index might go unused
            found.append(table.c.day >= wanted.since.date())
    if wanted.until:
        found.append(at < wanted.until)
    return found
