"""What a selection is: the messages and the model calls that a figure counts.

A bar, the list that it leads to, the report and the `usage` command all get their rows from here.
"""

from dataclasses import dataclass, field
from datetime import UTC, date
from typing import Literal

from sqlalchemy import ColumnElement, Connection, TableClause, and_, func, select, true, tuple_

from store.db.analytics import days
from store.db.analytics.people import People
from store.db.analytics.periods import Period
from store.db.analytics.views import TIMES, conversations, usage

Unknown = Literal["model", "person"]


@dataclass(frozen=True)
class Selection:
    """Each field that is None sets no limit. `unknown` picks the calls that lack that column."""

    bot: str | None
    period: Period = field(default_factory=Period)
    people: People | None = None
    guild_id: str | None = None
    owner_id: str | None = None
    model: str | None = None
    unknown: Unknown | None = None

    @property
    def is_filtered(self) -> bool:
        """Whether it is less than all of a bot's history."""
        return self != Selection(self.bot, Period(zone=self.period.zone))

    @property
    def is_only_of_calls(self) -> bool:
        """Whether it asks for something that messages do not have."""
        return bool(self.model or self.unknown)

    def covers(self, view: TableClause, *, by_bot_index: bool = True) -> ColumnElement[bool]:
        """Picks the selected rows of `log` or `usage`."""
        found = self.period.conditions(view.c.day, TIMES[view])
        if self.people:
            found.append(self.people.condition(view))
        if self.guild_id:
            found.append(view.c.guild_id == self.guild_id)
        if self.owner_id:
            owned = select(conversations.c.bot, conversations.c.channel)
            owned = owned.where(conversations.c.owner_id == self.owner_id)
            found.append(tuple_(view.c.bot, view.c.channel).in_(owned))
        if self.model and view is usage:
            found.append(usage.c.model == self.model)
        if self.unknown and view is usage:
            found.append(usage.c[self.unknown].is_(None))
        return and_(self.of_bot(view, by_index=by_bot_index), *found)

    def of_bot(self, view: TableClause, *, by_index: bool = True) -> ColumnElement[bool]:
        """Without `by_index`, the database cannot start from the bot's channels."""
        if self.bot is None:
            return true()
        return (view.c.bot if by_index else view.c.bot.concat("")) == self.bot

    def end_days(self, conn: Connection, view: TableClause) -> list[date]:
        """The first and the last day that have a selected row, if any has."""
        selected, found = self.covers(view, by_bot_index=False), []
        dated = select(view.c.day).where(selected, view.c.day.is_not(None)).limit(1)
        for order, end in ((view.c.day, func.min), (view.c.day.desc(), func.max)):
            day = dated.order_by(order).correlate(None).scalar_subquery()  # which has an index
            if moment := conn.scalar(select(end(TIMES[view])).where(selected, view.c.day == day)):
                found.append(days.in_zone(moment, self.period.zone).date())
        return found

    def day_of(self, conn: Connection, view: TableClause) -> ColumnElement[date]:
        """The day, in the period's zone, of each selected row of `log` or `usage`."""
        if self.period.zone is UTC or not (ends := self.end_days(conn, view)):
            return view.c.day
        first, last = days.shifted(ends[0], -1), days.shifted(ends[1], 1)
        return days.local_day(conn, TIMES[view], self.period.zone, first, last)
