"""Reading the whole log, a page at a time."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from sqlalchemy import Connection, func, select, tuple_

from store import inputs
from store.db.directory import id_of
from store.db.engine.database import Calls
from store.db.messages import media
from store.db.rows import MESSAGES, channels, messages, to_message
from store.values import Message

PAGE = 250

Place = tuple[int, int]  # a channel's row id, and a seq


@dataclass(frozen=True)
class LogFilter:
    """Which messages `messages` gives, or `stats` counts. Only the second has `guild_id`."""

    channel: str | None = None
    author_id: str | None = None
    dm: bool | None = None
    since: datetime | None = None
    until: datetime | None = None
    guild_id: str | None = None

    @classmethod
    def of(
        cls,
        channel: object,
        author_id: object,
        dm: object,
        since: object,
        until: object,
        guild_id: object = None,
    ) -> Self:
        return cls(
            inputs.optional_key(channel),
            inputs.id_filter(author_id, "author_id"),
            inputs.flag(dm, "dm"),
            inputs.moment(since, "since"),
            inputs.moment(until, "until"),
            inputs.id_filter(guild_id, "guild_id"),
        )


class Pages(AsyncIterator[Message]):
    """Walks the log a page at a time, with no transaction open in between."""

    def __init__(self, database: Calls, bot: str, wanted: LogFilter) -> None:
        self._database = database
        self._bot = bot
        self._wanted = wanted
        self._after: Place | None = (0, 0)
        self._page: Iterator[Message] = iter(())

    async def next_page(self) -> list[Message]:
        if self._after is None:
            return []
        page, self._after = await self._database.read(_page, self._bot, self._wanted, self._after)
        return page

    async def __anext__(self) -> Message:
        if (message := next(self._page, None)) is None:
            self._page = iter(await self.next_page())
            if (message := next(self._page, None)) is None:
                raise StopAsyncIteration
        return message


def _page(
    conn: Connection, bot: str, wanted: LogFilter, after: Place
) -> tuple[list[Message], Place | None]:
    """The next messages, channel by channel, and where to go on from if there may be more."""
    # A subquery and not a join, so that both planners walk the primary key and never sort.
    key_of = select(channels.c.key).where(
        channels.c.id == messages.c.channel_id, channels.c.bot == bot
    )
    if wanted.dm is not None:
        key_of = key_of.where(func.coalesce(channels.c.is_dm, False) == wanted.dm)
    id = None if wanted.channel is None else id_of(conn, bot, wanted.channel) or 0
    key = (key_of if id is None else key_of.where(channels.c.id == id)).scalar_subquery()
    query = MESSAGES.add_columns(key.label("channel"), messages.c.channel_id).where(
        key.is_not(None)
    )
    if id is None:
        query = query.where(tuple_(messages.c.channel_id, messages.c.seq) > after)
    else:
        query = query.where(messages.c.channel_id == id, messages.c.seq > after[1])
    if wanted.author_id is not None:
        query = query.where(messages.c.author_id == wanted.author_id)
    if wanted.since:
        query = query.where(messages.c.sent_at >= wanted.since)
    if wanted.until:
        query = query.where(messages.c.sent_at < wanted.until)
    query = query.order_by(messages.c.channel_id, messages.c.seq).limit(PAGE)
    rows = conn.execute(query).all()
    page = media.first_few(rows)
    has_more = len(rows) == PAGE or len(page) < len(rows)
    onward = (page[-1].channel_id, page[-1].seq) if has_more else None
    return media.whole(conn, bot, [to_message(row.channel, row) for row in page]), onward
