"""Whether only one person reads a channel, so that what they said in private may be shown there."""

from sqlalchemy import ColumnElement, Connection, Text, bindparam, case, false, func, select

from store.db.rows import channels, messages

# Every context for a person reads this many messages at most, to see who else takes part.
_LATEST = 1000

_PERSON = bindparam("for_author", type_=Text)
_THEIRS = messages.c.author_id == _PERSON
_NAMES = func.count(messages.c.author.distinct())
_THEIR_NAMES = func.count(case((_THEIRS, messages.c.author)).distinct())
# A line without an id is taken for theirs, unless it brings a second name.
_NOBODY_ELSE = (func.count(case((~_THEIRS, 1))) == 0) & ((_NAMES <= 1) | (_NAMES == _THEIR_NAMES))
_HAS_SPOKEN = func.count(case((_THEIRS, 1))) > 0


def _speakers(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    latest = messages.c.channel_id == channels.c.id, messages.c.seq > channels.c.last_seq - _LATEST
    query = select(condition).select_from(messages).where(*latest, messages.c.role == "user")
    return query.correlate(channels).scalar_subquery()


# For a row of `history_channels`: it is the person's by `owner_id` or as a DM, and is no group.
IS_PRIVATE = case(
    (channels.c.is_dm == false(), false()),
    (channels.c.is_dm.is_(None) & channels.c.guild_id.is_not(None), false()),
    (channels.c.owner_id == _PERSON, _speakers(_NOBODY_ELSE)),
    (channels.c.owner_id.is_not(None) | channels.c.is_dm.is_(None), false()),
    (channels.c.key == _PERSON, _speakers(_NOBODY_ELSE)),
    else_=_speakers(_NOBODY_ELSE & _HAS_SPOKEN),
)


def is_private(conn: Connection, channel_id: int, person: str) -> bool:
    query = select(IS_PRIVATE).where(channels.c.id == channel_id)
    return bool(conn.scalar(query, {"for_author": person}))


def own_channels(conn: Connection, bot: str, person: str, limit: int) -> list[str]:
    """The keys of the person's most recently active channels, of those that only they read."""
    spoke_in = select(messages.c.channel_id).filter_by(author_id=person)
    query = select(channels.c.active_at, channels.c.key).filter_by(bot=bot).where(IS_PRIVATE)
    query = query.order_by(channels.c.active_at.desc()).limit(limit)
    # An index serves each of the three, and none serves all of them in one statement.
    ways = channels.c.owner_id == person, channels.c.key == person, channels.c.id.in_(spoke_in)
    found = {row for way in ways for row in conn.execute(query.where(way), {"for_author": person})}
    return [key for _, key in sorted(found, reverse=True)[:limit]]
