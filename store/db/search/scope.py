"""Which messages a search looks at."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, exists

from store.db.rows import channels, messages


class SearchScope(NamedTuple):
    """A bot's messages, narrowed by whichever of the others are given."""

    bot: str
    channel_id: int | None = None
    owner_id: str | None = None
    guild_id: str | None = None
    author_id: str | None = None
    channel_ids: tuple[int, ...] = ()

    @property
    def picks_channels(self) -> bool:
        return any((self.channel_id, self.owner_id, self.guild_id, self.channel_ids))

    def channels(self) -> list[ColumnElement[bool]]:
        """Conditions on `history_channels`."""
        equal = zip(channels.c["bot", "id", "owner_id", "guild_id"], self, strict=False)
        listed = [channels.c.id.in_(self.channel_ids)] if self.channel_ids else []
        return [column == value for column, value in equal if value is not None] + listed

    def authored(
        self, channel_id: ColumnElement[int], seq: ColumnElement[int]
    ) -> list[ColumnElement[bool]]:
        """Conditions on the message at this place."""
        if self.author_id is None:
            return []
        there = messages.c.channel_id == channel_id, messages.c.seq == seq
        return [exists().where(*there, messages.c.author_id == self.author_id)]
