"""What model calls used and cost."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, Self

from sqlalchemy import ColumnElement, Connection, func, select, true

from store.db.analytics import days
from store.db.analytics.people import Person
from store.db.analytics.selection import Selection
from store.db.analytics.views import total, usage

Grouping = Literal["day", "model", "channel", "guild", "author", "label"]

_COLUMNS = {"author": "person", "guild": "guild_id"}
_ALL = true()


@dataclass(frozen=True)
class Spending:
    """Sums over some calls. None: no call reported it. `cost_usd` leaves out `unpriced_calls`."""

    calls: int = 0
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    unpriced_calls: int = 0

    @property
    def cache_share(self) -> float | None:
        """The part of the input that was read from the provider's cache."""
        if self.cache_read_tokens is None or not self.input_tokens:
            return None
        return self.cache_read_tokens / self.input_tokens

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    @classmethod
    def sum(cls, parts: Iterable["Spending"]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        known = ([value for value in column if value is not None] for column in columns)
        sums: list[Any] = [sum(values) if values else None for values in known]
        return cls(*sums)


def grouped(
    conn: Connection,
    selection: Selection,
    *keys: ColumnElement[Any],
    where: ColumnElement[bool] = _ALL,
) -> dict[tuple[Any, ...], Spending]:
    """The sums of the selected calls, for each combination of these columns of `usage`."""
    if conn.dialect.name == "postgresql":
        # It expects the view to look up every call's `person`, and would compile for a second.
        conn.exec_driver_sql("SET LOCAL jit = off")
    query = (
        select(*keys, func.count())
        .add_columns(total(usage.c.input_tokens), total(usage.c.cache_read_tokens))
        .add_columns(total(usage.c.cache_write_tokens), total(usage.c.output_tokens))
        .add_columns(func.sum(usage.c.cost_usd), func.count() - func.count(usage.c.cost_usd))
        .where(selection.covers(usage), where)
        .group_by(*keys)
    )
    return {tuple(row[: len(keys)]): Spending(*row[len(keys) :]) for row in conn.execute(query)}


def totals(conn: Connection, selection: Selection, by: Grouping) -> dict[Any, Spending]:
    """Days in their order; anything else by cost, the highest first."""
    column = selection.day_of(conn, usage) if by == "day" else usage.c[_COLUMNS.get(by, by)]
    found = {key: spent for (key,), spent in grouped(conn, selection, column).items()}
    return dict(sorted(found.items())) if by == "day" else _by_cost(found)


def by_person(conn: Connection, selection: Selection) -> dict[Person | None, Spending]:
    """The highest cost first. None has the calls that answered nobody, or a forgotten person."""
    rows = grouped(conn, selection, usage.c.bot, usage.c.person).items()
    found: dict[Person | None, Spending] = {Person(*who): spent for who, spent in rows if who[1]}
    if unknown := [spent for who, spent in rows if not who[1]]:
        found[None] = Spending.sum(unknown)
    return _by_cost(found)


def over_time(
    conn: Connection, selection: Selection, step: days.Step
) -> tuple[dict[date, dict[str | None, Spending]], dict[str | None, Spending]]:
    """Each model's spending in each step, by the step's first day, and each model's in all."""
    series: defaultdict[date, dict[str | None, Spending]] = defaultdict(dict)
    parts = defaultdict(list)
    keys = days.start_of(conn, step, selection.day_of(conn, usage)), usage.c.model
    for (start, model), spent in grouped(conn, selection, *keys).items():
        series[start][model] = spent
        parts[model].append(spent)
    return dict(series), _by_cost({model: Spending.sum(each) for model, each in parts.items()})


def _by_cost(found: dict[Any, Spending]) -> dict[Any, Spending]:
    def rank(key: object) -> tuple[float, int, str]:
        return -round(found[key].cost_usd or 0, 9), -found[key].tokens, str(key or "")

    return {key: found[key] for key in sorted(found, key=rank)}
