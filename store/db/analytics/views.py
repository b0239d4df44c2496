"""The analysts' views, with the columns that our own queries read.

Figures come from the views and not from the tables, so that they agree with an analyst's SQL, and
so that a role which may read only the views can run `usage` and `report`.
"""

from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Date, TableClause, column, func, table

from store.models import UtcTime


def _view(name: str, columns: str, *times: str) -> TableClause:
    names = ["bot", "channel", *columns.split()]
    moments = (column(time, UtcTime) for time in times)
    return table(name, *map(column, names), column("day", Date), *moments)


log = _view("history_log", "guild_id is_dm seq role author_id author person text", "sent_at")
usage = _view(
    "history_usage",
    "guild_id seq author_id person model label input_tokens cache_read_tokens cache_write_tokens "
    "output_tokens cost_usd estimated",
    "called_at",
)
tools = _view("history_tools", "seq name status")
dms = _view("history_dms", "unanswered")
conversations = table(
    "history_conversations", *map(column, ("bot", "channel", "title", "owner_id"))
)

TIMES = {log: log.c.sent_at, usage: usage.c.called_at}


def total(counts: ColumnElement[Any]) -> ColumnElement[int]:
    return func.sum(counts).cast(BigInteger)  # PostgreSQL sums to a Decimal
