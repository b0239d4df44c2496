"""What model calls used and cost: totals, and prices filled in afterwards."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from datetime import date
from typing import Any, Literal, Self

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select, true, tuple_

from store.db.analytics import days
from store.db.analytics.views import Scope, log, total, usage
from store.db.engine.database import Database
from store.db.rows import USAGE_COLUMNS, turns
from store.providers.prices import Prices
from store.values import ModelCall, Usage

Grouping = Literal["day", "model", "channel", "author", "label"]

_PAGE = 1000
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
        columns = zip(*map(astuple, parts), strict=True)
        known = ([value for value in column if value is not None] for column in columns)
        sums: list[Any] = [sum(values) if values else None for values in known]
        return cls(*sums)


def grouped(
    conn: Connection, scope: Scope, *keys: ColumnElement[Any], where: ColumnElement[bool] = _ALL
) -> dict[tuple[Any, ...], Spending]:
    query = (
        select(*keys, func.count())
        .add_columns(total(usage.c.input_tokens), total(usage.c.cache_read_tokens))
        .add_columns(total(usage.c.cache_write_tokens), total(usage.c.output_tokens))
        .add_columns(func.sum(usage.c.cost_usd), func.count() - func.count(usage.c.cost_usd))
        .where(scope.covers(usage), where)
        .group_by(*keys)
    )
    return {tuple(row[: len(keys)]): Spending(*row[len(keys) :]) for row in conn.execute(query)}


def totals(conn: Connection, scope: Scope, by: Grouping) -> dict[Any, Spending]:
    """Days in their order; anything else dearest first."""
    name = "author_id" if by == "author" else by
    column = scope.day_of(conn, usage) if by == "day" else usage.c[name]
    found = {key: spent for (key,), spent in grouped(conn, scope, column).items()}
    return dict(sorted(found.items())) if by == "day" else dearest_first(found)


def over_time(
    conn: Connection, scope: Scope, step: days.Step
) -> tuple[dict[date, dict[str | None, Spending]], dict[str | None, Spending]]:
    """Each model's spending in each step, by the step's first day, and each model's in all."""
    series: defaultdict[date, dict[str | None, Spending]] = defaultdict(dict)
    parts = defaultdict(list)
    keys = days.start_of(conn, step, scope.day_of(conn, usage)), usage.c.model
    for (start, model), spent in grouped(conn, scope, *keys).items():
        series[start][model] = spent
        parts[model].append(spent)
    return dict(series), dearest_first({model: Spending.sum(each) for model, each in parts.items()})


def dearest_first(found: dict[Any, Spending]) -> dict[Any, Spending]:
    def rank(key: str | None) -> tuple[float, int, str]:
        return -round(found[key].cost_usd or 0, 9), -found[key].tokens, key or ""

    return {key: found[key] for key in sorted(found, key=rank)}


def author_names(
    conn: Connection, scope: Scope, ids: Sequence[str] | None = None
) -> dict[str, str]:
    """The latest name of each of these people, or else of all who were answered."""
    newest = log.c.sent_at.desc().nulls_last(), log.c.seq.desc()
    place = func.row_number().over(partition_by=log.c.author_id, order_by=newest)
    answered = select(usage.c.author_id).where(scope.covers(usage))
    named = (
        select(log.c.author_id, log.c.author, place.label("place"))
        .where(scope.owns(log, by_index=False), log.c.author.is_not(None))
        .where(log.c.author_id.in_(answered if ids is None else ids))
        .subquery()
    )
    latest = select(named.c.author_id, named.c.author).where(named.c.place == 1)
    return dict(conn.execute(latest).all())


@dataclass
class Pricing:
    """What filling in prices did. `unpriced` counts the calls that are left, by model."""

    priced: int = 0
    cost_usd: float = 0
    unpriced: Counter[str | None] = field(default_factory=Counter)


def fill_prices(database: Database, bot: str, prices: Prices, dry_run: bool) -> Pricing:
    """Price the calls that have no cost, as of their own day. A cost is never replaced.

    Each page is a short transaction of its own, so a running bot is not held up.
    """
    done, after = Pricing(), (-1, 0)
    while page := database.read(_unpriced, bot, after).result():
        after, costs = (page[-1].channel_id, page[-1].id), []
        for row in page:
            raw = None if row.raw_usage is None else json.loads(row.raw_usage)
            turn = ModelCall(Usage(*row[: len(USAGE_COLUMNS)]), row.provider, raw)
            if (cost := prices.cost(turn, row.called_at)) is None:
                done.unpriced[row.model] += 1
            else:
                costs.append({"channel": row.channel_id, "turn": row.id, "cost_usd": cost})
                done.priced += 1
                done.cost_usd += cost
        if costs and not dry_run:
            database.write(_set_costs, costs).result()
    return done


def _unpriced(conn: Connection, bot: str, after: tuple[int, int]) -> Sequence[Row[Any]]:
    columns = (*USAGE_COLUMNS, "channel_id", "id", "provider", "raw_usage", "called_at")
    query = select(*(turns.c[name] for name in columns)).where(
        turns.c.bot == bot, turns.c.cost_usd.is_(None), tuple_(*turns.primary_key) > after
    )
    return conn.execute(query.order_by(*turns.primary_key).limit(_PAGE)).all()


def _set_costs(conn: Connection, costs: list[dict[str, Any]]) -> None:
    this = (turns.c.channel_id == bindparam("channel")) & (turns.c.id == bindparam("turn"))
    conn.execute(turns.update().where(this, turns.c.cost_usd.is_(None)), costs)
