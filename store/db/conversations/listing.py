"""Listing channels a page at a time, and giving them titles, owners and metadata."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, Row, Select, func, literal, select, tuple_

from store import inputs
from store.db.directory import by_bytes, lock_channel
from store.db.erasure import scrubbing
from store.db.rows import channels, messages
from store.errors import InvalidInputError
from store.search import questions, terms
from store.values import Channel

_CHANNELS_PER_QUERY = 500

_ROWS = select(
    *channels.c["id", "key", "is_dm", "guild_id", "title", "owner_id", "metadata", "active_at"]
)
# Not EXISTS, for which PostgreSQL may read every message in order to hash them.
_A_SEQ = select(messages.c.seq).where(messages.c.channel_id == channels.c.id).limit(1)
# Usage, or a delete that overtook its message, can leave a channel that nobody would expect to see.
_IS_LISTED = channels.c.listed.is_not(None) | _A_SEQ.scalar_subquery().is_not(None)
_TOTALS = select(
    messages.c.channel_id,
    func.count(),
    func.sum(messages.c.tokens),
    func.min(messages.c.sent_at),
    func.max(messages.c.sent_at),
).group_by(messages.c.channel_id)


class ListPosition(NamedTuple):
    """Where a channel stood in both orders. It stays good if the channel moves or is deleted."""

    active_at: datetime
    id: int
    key: str

    def __str__(self) -> str:
        """Text that can go into a URL as it is."""
        plain = f"{self.active_at.isoformat()} {self.id} {self.key}"
        return base64.urlsafe_b64encode(plain.encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, text: object) -> Self:
        try:
            if isinstance(text, str):
                at, id, key = base64.urlsafe_b64decode(f"{text}==").decode().split(" ", 2)
                if 0 < int(id) < 2**63:
                    moment = inputs.in_utc(datetime.fromisoformat(at), "after")
                    return cls(moment, int(id), inputs.key(key))
        except ValueError:
            pass
        raise InvalidInputError("after must be the `cursor` of a Channel that `channels` returned.")


@dataclass(frozen=True)
class ChannelQuery:
    """The arguments of `channels`, checked."""

    owner_id: str | None
    guild_id: str | None
    newest_first: bool
    limit: int | None
    after: ListPosition | None
    search: str | None = None

    @classmethod
    def of(
        cls,
        owner_id: object,
        guild_id: object,
        newest_first: object,
        limit: object,
        after: object,
        search: object,
    ) -> Self:
        return cls(
            inputs.id_filter(owner_id, "owner_id"),
            inputs.id_filter(guild_id, "guild_id"),
            bool(inputs.flag(newest_first, "newest_first")),
            inputs.optional_count(limit, "limit"),
            None if after is None else ListPosition.parse(after),
            None if search is None else questions.checked(search, "search").strip(),
        )


def find(conn: Connection, bot: str, page: ChannelQuery) -> list[Channel]:
    query = _ROWS.where(channels.c.bot == bot, _IS_LISTED).limit(page.limit)
    if page.owner_id:
        query = query.where(channels.c.owner_id == page.owner_id)
    if page.guild_id:
        query = query.where(channels.c.guild_id == page.guild_id)
    if page.newest_first:
        # Activity only moves a channel towards the front, so no later page can show it again.
        order = channels.c.active_at, channels.c.id
        query = query.order_by(*(column.desc() for column in order))
        if page.after:
            place = (literal(page.after[n], column.type) for n, column in enumerate(order))
            query = query.where(tuple_(*order) < tuple_(*place))
    else:
        key = by_bytes(conn, channels.c.key)
        query = query.order_by(key)
        if page.after:
            query = query.where(key > page.after.key)
    if page.search:
        return _with_totals(conn, _with_words(conn, query, page.search, page.limit))
    return _with_totals(conn, conn.execute(query).all())


def _with_words(
    conn: Connection, query: Select[Any], search: str, limit: int | None
) -> list[Row[Any]]:
    """Titles are read and matched here, so that words match as in `search` on both databases."""
    if not (wanted := {*terms.split(search)}):
        return []

    def holds_all(title: str) -> bool:
        return terms.may_hold(title, wanted) and wanted <= {*terms.split(title, characters=True)}

    titled = query.where(channels.c.title.is_not(None)).limit(None)
    with conn.execute(titled.execution_options(yield_per=_CHANNELS_PER_QUERY)) as rows:
        return list(islice((row for row in rows if holds_all(row.title)), limit))


def one(conn: Connection, channel_id: int) -> Channel:
    [channel] = _with_totals(conn, conn.execute(_ROWS.filter_by(id=channel_id)).all())
    return channel


def description(title: object, owner_id: object, metadata: object) -> dict[str, str | None]:
    """The columns that `set_channel` sets. None leaves one as it is, and "" clears it."""
    columns: dict[str, str | None] = {}
    if title is not None:
        if not isinstance(title, str):
            raise InvalidInputError(f"title must be a str, not {type(title).__name__}.")
        columns["title"] = inputs.plain(title, "title") or None
    if owner_id is not None:
        columns["owner_id"] = inputs.optional_id(owner_id, "owner_id")
    if metadata is not None:
        columns["metadata"] = inputs.metadata(metadata)
    return columns


def describe(conn: Connection, bot: str, key: str, columns: dict[str, str | None]) -> Channel:
    id = lock_channel(conn, bot, key).id
    old = conn.execute(_ROWS.filter_by(id=id)).one()._mapping
    replaced = [name for name, value in columns.items() if old[name] not in (None, value)]
    not_inherited = {f"{name}_from": None for name in replaced if name != "owner_id"}
    conn.execute(channels.update().filter_by(id=id).values(listed=True, **columns, **not_inherited))
    if replaced:
        scrubbing.mark_needed(conn)
    return one(conn, id)


def _with_totals(conn: Connection, rows: Sequence[Row[Any]]) -> list[Channel]:
    totals = {}
    for start in range(0, len(rows), _CHANNELS_PER_QUERY):
        ids = [row.id for row in rows[start : start + _CHANNELS_PER_QUERY]]
        for id, *found in conn.execute(_TOTALS.where(messages.c.channel_id.in_(ids))):
            totals[id] = found
    return [_channel(row, *totals.get(row.id, (0, 0, None, None))) for row in rows]


def _channel(
    row: Row[Any], count: int, tokens: int, first_at: datetime | None, last_at: datetime | None
) -> Channel:
    return Channel(
        row.key,
        row.is_dm,
        row.guild_id,
        count,
        int(tokens),  # PostgreSQL sums to a Decimal
        first_at,
        last_at,
        row.title,
        row.owner_id,
        None if row.metadata is None else json.loads(row.metadata),
        str(ListPosition(row.active_at, row.id, row.key)),
    )
