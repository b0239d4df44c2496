"""Days in a time zone, and the weeks, months and years that they are grouped into.

SQLite knows no time zones, and PostgreSQL has its own list of them. So Python works out when a
zone's clocks changed, and both databases get the same table of offsets inside the query.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Date, DateTime, case, func, literal_column

Step = Literal["day", "week", "month", "year"]

_SQLITE_STARTS = {
    "week": ("-6 days", "weekday 1"),
    "month": ("start of month",),
    "year": ("start of year",),
}
# Changes of the clocks are looked for between these days.
_EARLIEST, _LATEST = date(1900, 1, 1), date(2100, 1, 1)
_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)


def shifted(day: date, days: int) -> date:
    """So many days later, but never outside the calendar."""
    return date.fromordinal(min(max(day.toordinal() + days, 1), date.max.toordinal()))


def in_zone(moment: datetime, zone: tzinfo) -> datetime:
    """A moment that the zone would push off the calendar stays as it is."""
    try:
        return moment.astimezone(zone)
    except OverflowError:
        return moment


def midnight(day: date, zone: tzinfo) -> datetime:
    """When a day begins in a zone, in UTC."""
    inside = min(max(day, shifted(date.min, 1)), shifted(date.max, -1))
    return datetime.combine(inside, time(), zone).astimezone(UTC)


def start_of(conn: Connection, step: Step, day: ColumnElement[date]) -> ColumnElement[date]:
    """The first day of the step that `day` is in."""
    if step == "day":
        return day
    if conn.dialect.name == "sqlite":
        return func.date(day, *_SQLITE_STARTS[step], type_=Date).label("start")
    return func.date_trunc(literal_column(f"'{step}'"), day.cast(DateTime)).cast(Date)


def local_day(
    conn: Connection, moment: ColumnElement[Any], zone: tzinfo, first: date, last: date
) -> ColumnElement[date]:
    """The day in `zone` of a moment that lies between the UTC days `first` and `last`."""
    sqlite = conn.dialect.name == "sqlite"

    # Literals, so that PostgreSQL sees the same expression in SELECT and in GROUP BY.
    def since(second: int) -> ColumnElement[bool]:
        text = (_EPOCH + timedelta(seconds=second)).isoformat(" ")
        return moment >= literal_column(f"'{text}'" if sqlite else f"TIMESTAMPTZ '{text}Z'")

    def interval(seconds: int) -> ColumnElement[Any]:
        return literal_column(f"{'' if sqlite else 'INTERVAL '}'{seconds:+} seconds'")

    (_, at_first), *changes = _offsets(zone, first, last)
    offset = interval(at_first)
    choices = [(since(second), interval(seconds)) for second, seconds in changes[::-1]]
    # No offset may push a moment off the calendar.
    if first == date.min:
        choices.append((~since(_second(shifted(first, 1))), interval(0)))
    if last == date.max:
        choices.insert(0, (since(_second(last)), interval(0)))
    if choices:
        offset = case(*choices, else_=offset)
    if sqlite:  # without the fraction of a second, which SQLite would round up
        return func.date(func.substr(moment, 1, 19), offset, type_=Date)
    return func.timezone(literal_column("'UTC'"), moment).op("+")(offset).cast(Date)


def _second(day: date) -> int:
    """The Unix time at which a UTC day begins."""
    return (day - _EPOCH.date()).days * _DAY


def _offsets(zone: tzinfo, first: date, last: date) -> Iterator[tuple[int, int]]:
    """Each Unix time from which a new offset holds, with that offset in seconds."""

    def offset(second: int) -> int:
        return int(
            (datetime.fromtimestamp(second, zone).utcoffset() or timedelta()).total_seconds()
        )

    def first_changed(seconds: range) -> int:
        old = offset(seconds.start)
        return seconds.start + bisect_left(seconds, True, key=lambda second: offset(second) != old)

    start, end = (_second(min(max(day, _EARLIEST), _LATEST)) for day in (first, last))
    yield start, offset(start)
    for day in range(start, end + 1, _DAY):
        if offset(day) != offset(day + _DAY):
            change = first_changed(range(day, day + _DAY))
            yield change, offset(change)
