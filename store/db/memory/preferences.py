"""Each person's wish for more or less context."""

from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from store.db.engine.statements import upsert
from store.db.erasure import scrubbing
from store.db.rows import preferences

_IS_PERSON = (preferences.c.bot == bindparam("bot")) & (
    preferences.c.author_id == bindparam("author_id")
)
_FIND = select(preferences).where(_IS_PERSON)


def put(
    conn: Connection, bot: str, author_id: str, max_messages: int | None, max_tokens: int | None
) -> None:
    person = {"bot": bot, "author_id": author_id}
    if max_messages is None and max_tokens is None:
        if conn.execute(preferences.delete().where(_IS_PERSON), person).rowcount:
            scrubbing.mark_needed(conn)
        return
    wish = {"max_messages": max_messages, "max_tokens": max_tokens}
    replace = upsert(conn, preferences).on_conflict_do_update(index_elements=[*person], set_=wish)
    conn.execute(replace, person | wish)


def find(conn: Connection, bot: str, author_id: str) -> Row[Any] | None:
    return conn.execute(_FIND, {"bot": bot, "author_id": author_id}).first()
