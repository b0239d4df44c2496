"""The facts that a bot knows about each person. A fact goes when its source message does."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Text,
    bindparam,
    case,
    cast,
    exists,
    func,
    literal_column,
    select,
    tuple_,
)

from store.db.engine.statements import upsert
from store.db.erasure import scrubbing
from store.db.rows import facts, keys, messages, tool_calls
from store.values import Fact

_NEWEST_FIRST = facts.c.stored_at.desc(), facts.c.key
_FACTS: Select[*tuple[Any, ...]] = (
    select(*facts.c["author_id", "key", "text", "stored_at"], keys.c.key, facts.c.everywhere)
    .outerjoin_from(facts, keys, keys.c.id == facts.c.source_channel_id)
    .order_by(*_NEWEST_FIRST)
)
_OF_BOT = facts.c.bot == bindparam("of_bot")
_OF_PERSON = _OF_BOT & (facts.c.author_id == bindparam("for_author", type_=Text))
PERSON_HAS_ANY = exists().where(_OF_PERSON)


class ListedFact(NamedTuple):
    """As much of a fact as a context needs."""

    key: str
    text: str
    everywhere: bool
    source_channel_id: int | None


_LISTED = select(*facts.c[ListedFact._fields]).where(_OF_PERSON).order_by(*_NEWEST_FIRST)


def listed(conn: Connection) -> ColumnElement[str]:
    """The facts of `for_author` as one value, so that they cost a context no trip of their own.

    It is NULL if the bot `of_bot` has no facts about anybody.
    """
    columns = _LISTED.subquery().c
    if conn.dialect.name == "sqlite":
        rows = func.json_group_array(func.json_array(*columns))
    else:
        rows = func.array_to_json(func.array_agg(func.json_build_array(*columns)))
    as_text = select(func.coalesce(cast(rows, Text), "[]")).scalar_subquery()
    return case((exists().where(_OF_BOT), as_text))


def decoded(listed: str | None) -> list[ListedFact] | None:
    return None if listed is None else [*map(ListedFact._make, json.loads(listed))]


def read(conn: Connection, bot: str, author_id: str) -> list[ListedFact]:
    return [*map(ListedFact._make, conn.execute(_LISTED, {"of_bot": bot, "for_author": author_id}))]


def of_person(conn: Connection, bot: str, author_id: str) -> list[Fact]:
    found = conn.execute(_FACTS.where(_OF_PERSON), {"of_bot": bot, "for_author": author_id})
    return [Fact(*row) for row in found]


def question_of(conn: Connection, channel_id: int, person: str, call_id: str | None) -> int | None:
    """The seq of the message that a tool call answers, or else of the person's latest one."""
    said = select(messages.c.seq, messages.c.author_id).filter_by(
        channel_id=channel_id, role="user"
    )
    call = select(tool_calls.c.seq).filter_by(channel_id=channel_id, call_id=call_id)
    call = call.where(tool_calls.c.status == literal_column("'unanswered'"))  # as the index has it
    if made_at := call_id and conn.scalar(call.order_by(tool_calls.c.seq.desc()).limit(1)):
        reply = select(messages.c.question_seq).filter_by(channel_id=channel_id, seq=made_at)
        if seq := conn.scalar(reply):
            question = conn.execute(said.filter_by(seq=seq)).first()
            if question is None or question.author_id in (None, person):
                return question and question.seq
    latest = said.order_by(messages.c.seq.desc()).limit(1)
    if (last := conn.execute(latest).first()) and last.author_id is None:
        return int(last.seq)
    theirs: int | None = conn.scalar(latest.filter_by(author_id=person))
    return theirs


def lock_keys(conn: Connection, bot: str, author_id: str) -> set[str]:
    """The keys of a person's facts. No other writer adds one until this transaction ends."""
    if conn.dialect.name == "postgresql":  # on SQLite, a writer has locked the whole file
        conn.execute(select(func.pg_advisory_xact_lock(*map(func.hashtext, (bot, author_id)))))
    return set(conn.scalars(select(facts.c.key).filter_by(bot=bot, author_id=author_id)))


def put(conn: Connection, row: dict[str, Any], *, replaces: bool) -> None:
    insert = upsert(conn, facts).on_conflict_do_update(
        index_elements=[*facts.primary_key], set_=row
    )
    conn.execute(insert.values(row))
    if replaces:
        scrubbing.mark_needed(conn)


def remove(conn: Connection, *conditions: ColumnElement[bool]) -> int:
    if count := conn.execute(facts.delete().where(*conditions)).rowcount:
        scrubbing.mark_needed(conn)
    return count


def remove_one(conn: Connection, bot: str, author_id: str, key: str) -> bool:
    return bool(
        remove(conn, facts.c.bot == bot, facts.c.author_id == author_id, facts.c.key == key)
    )


def remove_with_messages(conn: Connection, places: Sequence[tuple[int, int]]) -> int:
    """Each place is a channel's id and a seq."""
    in_channels = facts.c.source_channel_id.in_({id for id, _ in places})  # for the index
    return remove(
        conn, in_channels, tuple_(*facts.c["source_channel_id", "source_seq"]).in_(places)
    )


def remove_with_channel(conn: Connection, channel_id: int) -> None:
    remove(conn, facts.c.source_channel_id == channel_id)
