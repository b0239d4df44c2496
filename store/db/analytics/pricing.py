"""Filling in the cost of model calls that had no price when they were stored."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select, tuple_

from store.db.engine.database import Database
from store.db.rows import USAGE_COLUMNS, turns
from store.providers.prices import Prices
from store.values import ModelCall, Usage

_PAGE = 1000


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
