"""The facts that bots keep about people, a page at a time."""

from typing import Any

from sqlalchemy import Connection, Row, or_, select

from store.db.analytics.people import People
from store.db.rows import facts, keys

_PAGE = 100


def page(
    conn: Connection, bot: str | None, asked: str | None, people: People | None, number: int
) -> tuple[list[Row[Any]], bool]:
    """Newest first, and whether there are more. A person may have facts and no message, so the
    text that was `asked` for counts as an id too."""
    query = select(facts, keys.c.key.label("channel"))
    query = query.outerjoin(keys, keys.c.id == facts.c.source_channel_id)
    if bot:
        query = query.where(facts.c.bot == bot)
    if people:
        meant = (
            (facts.c.bot == its_bot) & (facts.c.author_id == id) for its_bot, id in people.meant
        )
        query = query.where(or_(facts.c.author_id == asked, *meant))
    query = query.order_by(facts.c.stored_at.desc(), *facts.primary_key)
    rows = conn.execute(query.offset((number - 1) * _PAGE).limit(_PAGE + 1)).all()
    return list(rows[:_PAGE]), len(rows) > _PAGE
