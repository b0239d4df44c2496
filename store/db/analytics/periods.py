"""What a period is, for the command line, the report and the viewer alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, tzinfo
from typing import Any, Self

from sqlalchemy import ColumnElement

from store.db.analytics import days
from store.db.analytics.days import Step

# The longest period, in days, that is drawn in each step.
_STEPS: dict[Step, int] = {"day": 120, "week": 730, "month": 3700}


@dataclass(frozen=True)
class Period:
    """Whole days in a time zone. Both `first` and `last` are included, and None sets no limit."""

    first: date | None = None
    last: date | None = None
    zone: tzinfo = UTC

    @classmethod
    def of_last(cls, count: int, zone: tzinfo) -> Self:
        """The last `count` days, today included."""
        today = datetime.now(zone).date()
        return cls(days.shifted(today, 1 - count), today, zone)

    @property
    def is_limited(self) -> bool:
        return bool(self.first or self.last)

    @property
    def until(self) -> date | None:
        """The first day after the period."""
        return days.shifted(self.last, 1) if self.last and self.last < date.max else None

    def conditions(
        self, day: ColumnElement[date], moment: ColumnElement[Any] | None = None
    ) -> list[ColumnElement[bool]]:
        """Picks the rows in the period, by their UTC `day`, which has an index.

        In another zone that takes in a day too many at each end, and `moment` makes it exact.
        """
        is_utc, found = self.zone is UTC, []
        if self.first:
            found.append(day >= (self.first if is_utc else days.shifted(self.first, -1)))
        if self.last:
            found.append(day <= (self.last if is_utc else days.shifted(self.last, 1)))
        if self.first and not is_utc and moment is not None:
            found.append(moment >= days.midnight(self.first, self.zone))
        if self.until and not is_utc and moment is not None:
            found.append(moment < days.midnight(self.until, self.zone))
        return found

    def bounded_by(self, active: Sequence[date]) -> Self:
        """Where the period has no limit, it gets the first or the last of these days."""
        first, last = min(active, default=None), max(active, default=None)
        return replace(self, first=self.first or first, last=self.last or last)

    @property
    def step(self) -> Step:
        """What one bar of a chart stands for."""
        length = (self.last - self.first).days + 1 if self.first and self.last else 0
        return next((step for step, longest in _STEPS.items() if length <= longest), "year")

    def starts(self) -> list[date]:
        """The first day of each step. A week starts on Monday, even if the period does not."""
        first, last = self.first, self.last
        if first is None or last is None:
            return []
        if self.step == "year":
            return [date(year, 1, 1) for year in range(first.year, last.year + 1)]
        if self.step == "month":
            months = range(first.year * 12 + first.month - 1, last.year * 12 + last.month)
            return [date(month // 12, month % 12 + 1, 1) for month in months]
        lead, stride = (first.weekday(), 7) if self.step == "week" else (0, 1)
        ordinals = range(first.toordinal() - lead, last.toordinal() + 1, stride)
        return [date.fromordinal(day) for day in ordinals]

    def steps(self) -> dict[date, Self]:
        """The part of the period that lies in each step, by the step's first day."""
        starts = self.starts()
        ends = [*(days.shifted(start, -1) for start in starts[1:]), self.last]
        return {
            start: replace(self, first=max(start, self.first or start), last=end)
            for start, end in zip(starts, ends, strict=False)
        }
