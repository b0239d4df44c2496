"""The ratios that a bot's channels share: how many times our token count each model counts."""

from typing import Any

from sqlalchemy import Connection, ScalarSelect, bindparam, func, select

from store.db.engine.statements import upsert
from store.db.rows import ratios
from store.values import Ratio


def of_bot(dialect: str) -> ScalarSelect[Any]:
    """All the ratios of the bot `of_bot` as JSON, so that they cost no trip of their own."""
    columns = ratios.c[Ratio._fields]
    if dialect == "sqlite":
        listed = func.json_group_array(func.json_array(*columns))
    else:
        listed = func.json_agg(func.json_build_array(*columns))
    return select(listed).where(ratios.c.bot == bindparam("of_bot")).scalar_subquery()


def put(conn: Connection, bot: str, changed: list[Ratio]) -> None:
    """Most replies change none, and so lock no row that other channels need."""
    for each in changed:
        statement = upsert(conn, ratios).on_conflict_do_update(
            index_elements=[*ratios.primary_key], set_={"ratio": each.ratio}
        )
        conn.execute(statement, {"bot": bot, **each._asdict()})
