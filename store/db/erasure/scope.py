"""The filters of an erasure, checked and turned into SQL conditions."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from sqlalchemy import ColumnElement, FromClause, and_, func, select, true

from store import inputs
from store.db.messages.tail import IS_SYSTEM
from store.db.rows import channels, messages
from store.errors import InvalidInputError


@dataclass(frozen=True)
class ErasureScope:
    author_id: str | None
    channel: str | None
    guild_id: str | None
    before: datetime | None

    @classmethod
    def of(cls, author_id: object, channel: object, guild_id: object, before: object) -> Self:
        if all(value is None for value in (author_id, channel, guild_id, before)):
            raise InvalidInputError("forget needs one of author_id, channel, guild_id and before.")
        return cls(
            inputs.id_filter(author_id, "author_id"),
            inputs.optional_key(channel),
            inputs.id_filter(guild_id, "guild_id"),
            inputs.moment(before, "before"),
        )

    @property
    def everywhere(self) -> bool:
        return self.channel is None and self.guild_id is None

    def channels(self, bot: str) -> ColumnElement[bool]:
        wanted = {"bot": bot, "key": self.channel, "guild_id": self.guild_id}
        return and_(*(channels.c[name] == value for name, value in wanted.items() if value))

    def is_old_enough(self) -> ColumnElement[bool]:
        """Whether a message is. A system prompt in force stays as long as any message does."""
        if self.before is None:
            return true()
        return (_time(messages) < self.before) & ~(IS_SYSTEM & _is_in_force(self.before))


def _time(rows: FromClause) -> ColumnElement[datetime]:
    return func.coalesce(rows.c.sent_at, rows.c.stored_at)


def _is_in_force(before: datetime) -> ColumnElement[bool]:
    other, channel = messages.alias("other"), channels.alias("its_channel")

    def newest(*conditions: ColumnElement[bool]) -> ColumnElement[int]:
        found = select(other.c.seq).where(other.c.channel_id == messages.c.channel_id, *conditions)
        last = found.order_by(other.c.seq.desc()).limit(1).correlate(messages)
        return func.coalesce(last.scalar_subquery(), 0)

    reset_seq = select(channel.c.reset_seq).where(channel.c.id == messages.c.channel_id)
    is_prompt = (other.c.role == IS_SYSTEM.right) & (other.c.text != "")
    return and_(
        messages.c.seq == newest(is_prompt, other.c.rewound.is_(None)),
        messages.c.seq > reset_seq.correlate(messages).scalar_subquery(),
        newest(other.c.role != "system", _time(other) >= before) > 0,
    )
