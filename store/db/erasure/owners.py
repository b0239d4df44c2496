"""Which messages and channels are a person's, as SQL conditions.

A message is theirs if they wrote it, or if it answers one that they wrote. A channel is theirs if
they own it, or if it is their DM and has no owner.
"""

from sqlalchemy import ColumnElement, Connection, func, or_, select

from store.db.rows import channels, messages

_IS_FROM_A_PERSON = messages.c.role == "user"
# For a reply, this is known only once its question has been removed.
_PERSON = func.coalesce(messages.c.asker_id, messages.c.author_id)
_NAMES_A_PERSON = _IS_FROM_A_PERSON | messages.c.asker_id.is_not(None)

HAS_NO_ID = _IS_FROM_A_PERSON & messages.c.author_id.is_(None)


def holds(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Whether a channel has such a message."""
    # Not EXISTS, for which PostgreSQL may read every channel's messages in order to hash them.
    found = select(messages.c.seq).where(messages.c.channel_id == channels.c.id, *conditions)
    return found.limit(1).correlate(channels).scalar_subquery().is_not(None)


def is_their_message(person: str) -> ColumnElement[bool]:
    question = messages.alias("question")
    asker = select(question.c.author_id).where(
        question.c.channel_id == messages.c.channel_id, question.c.seq == messages.c.question_seq
    )
    people = (
        messages.c.author_id,
        messages.c.asker_id,
        asker.correlate(messages).scalar_subquery(),
    )
    return or_(*(func.coalesce(each, "") == person for each in people))


def has_another_speaker(person: str) -> ColumnElement[bool]:
    return holds(_NAMES_A_PERSON, _PERSON.not_in([person]))


def is_their_channel(person: str) -> ColumnElement[bool]:
    has_spoken = (
        (channels.c.past_author_id == person)
        | holds(_IS_FROM_A_PERSON, messages.c.author_id == person)
        | holds(messages.c.asker_id == person)
    )
    is_alone = ~has_another_speaker(person)
    is_their_dm = or_(
        # Where only someone else has spoken, the key equals their id by chance.
        (channels.c.key == person) & (has_spoken | is_alone),
        (channels.c.origin_key == person) & is_alone,
        has_spoken & is_alone & ~_has_another_name(person),
    )
    return (channels.c.owner_id == person) | (
        channels.c.owner_id.is_(None) & channels.c.is_dm & is_their_dm
    )


def person_of(conn: Connection, channel_id: int) -> str | None:
    """Whose channel this is: its owner's, or for a DM its one speaker's, or else its key."""
    channel = conn.execute(select(channels).filter_by(id=channel_id)).one()
    person: str | None = channel.owner_id
    if person or not channel.is_dm:
        return person
    speakers = select(_PERSON).where(messages.c.channel_id == channel_id, _NAMES_A_PERSON)
    found = conn.scalars(speakers.where(_PERSON.is_not(None)).distinct().limit(2)).all()
    return str(found[0] if len(found) == 1 else channel.past_author_id or channel.key)


def _has_another_name(person: str) -> ColumnElement[bool]:
    """Whether a line with no id stands under a name that this person has not used there."""
    own = messages.alias("own")
    is_their_name = select(own.c.seq).where(
        own.c.channel_id == messages.c.channel_id,
        own.c.author_id == person,
        own.c.author == messages.c.author,
    )
    return holds(
        HAS_NO_ID, messages.c.author.is_not(None), ~is_their_name.correlate(messages).exists()
    )
