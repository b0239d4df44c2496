"""A channel's latest messages, for `recent`, the integrations and the drop-ins."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    bindparam,
    case,
    literal_column,
    select,
    true,
)

from store.db.directory import IS_CHANNEL, with_id
from store.db.engine.statements import Statement
from store.db.messages import media
from store.db.rows import MESSAGES, channels, messages, to_message
from store.providers.media.references import MARK
from store.values import Message

Kind = Literal["all", "not system", "said"]

END = 2**62
# Spelled out, or the partial indexes on these roles would not be used.
IS_SYSTEM = messages.c.role == literal_column("'system'")
IS_USER = messages.c.role == literal_column("'user'")
IS_REWOUND = messages.c.rewound.is_not(None)  # as its partial index has it

KINDS: dict[Kind, ColumnElement[bool]] = {
    "all": true(),
    "not system": ~IS_SYSTEM,
    "said": ((messages.c.role == "user") | (messages.c.role == "assistant"))
    & (messages.c.text != ""),
}
_BLOCKS = MESSAGES.selected_columns.keys().index("blocks")
_GAPS = 50  # how many deleted or unwanted messages the first look allows for


class Stored(NamedTuple):
    """A message, and what its row knows besides."""

    message: Message
    running_tokens: int
    after_seq: int | None = None
    fingerprint: str | None = None
    has_files: bool = False  # whether it has attachments that are stored outside its row
    is_abridged: bool = False  # whether only the two ends of its text were read, or none of it
    answers: tuple[str, bool] | None = None  # for an abridged result: its call's id, and is_error


def recent(
    conn: Connection, bot: str, key: str, limit: int, kind: Kind = "all", before: int = END
) -> list[Message]:
    """The last visible messages before the seq `before`, oldest first."""
    rows = _rows(conn, bot, key, limit, kind, before, False)
    found = [to_message(key, row) for row in rows]
    has_files = any(MARK in row[_BLOCKS] for row in rows if row[_BLOCKS])
    return media.whole(conn, bot, found) if has_files else found


def stored(
    conn: Connection,
    bot: str,
    key: str,
    limit: int,
    kind: Kind = "all",
    before: int = END,
    *,
    originals: bool = True,
) -> list[Stored]:
    """As `recent`, with what each row knows besides.

    Without `originals`, the attachments are references and are not read.
    """
    rows = _rows(conn, bot, key, limit, kind, before, True)
    found = [
        Stored(to_message(key, row), row[-3], row[-2], row[-1], MARK in (row[_BLOCKS] or ""))
        for row in rows
    ]
    if not (originals and any(each.has_files for each in found)):
        return found
    whole = media.whole(conn, bot, [each.message for each in found])
    return [each._replace(message=message) for each, message in zip(found, whole, strict=True)]


def _rows(
    conn: Connection, bot: str, key: str, limit: int, kind: Kind, before: int, in_full: bool
) -> Sequence[Sequence[Any]]:
    """PostgreSQL uses one plan for all channels, and one made for small channels would read a large
    one whole. So the first look covers only a short span of seqs. It is nearly always enough."""
    query = _query(kind, in_full)

    def read(channel: dict[str, Any]) -> Sequence[Sequence[Any]]:
        values = channel | {"limit": limit, "before": before, "span": limit + _GAPS}
        rows = query.rows(conn, values)
        if len(rows) < limit and not (rows and rows[-1][0] == 1):
            rows = query.rows(conn, values | {"span": END})
        return rows

    return (with_id(conn, bot, key, read) or [])[::-1]


@cache
def _query(kind: Kind, in_full: bool) -> Statement:
    before, span = bindparam("before", type_=BigInteger), bindparam("span", type_=BigInteger)
    near = case((channels.c.last_seq < before, channels.c.last_seq), else_=before) - span
    floor = case((near > channels.c.reset_seq, near), else_=channels.c.reset_seq)
    more = messages.c["running_tokens", "after_seq", "fingerprint"] if in_full else ()
    return Statement(
        MESSAGES.add_columns(*more)
        .where(
            messages.c.channel_id == bindparam("channel"),
            messages.c.seq > select(floor).where(IS_CHANNEL).scalar_subquery(),
            messages.c.seq < before,
            messages.c.rewound.is_(None),
            KINDS[kind],
        )
        .order_by(messages.c.seq.desc())
        .limit(bindparam("limit", type_=BigInteger))
    )
