"""Finding the channels that an erasure reaches, and what it will do in each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, exists, func, or_, select

from store.batching import in_batches
from store.db.erasure import owners
from store.db.erasure.scope import ErasureScope
from store.db.rows import channels, messages

_CHANNELS_PER_QUERY = 500
_INHERITED = {"title": "title_from", "metadata": "metadata_from"}
# The columns of a channel, besides its key and its owner, that may hold a person's id.
_MENTIONS = (*_INHERITED.values(), "origin_key", "past_author_id")

DESCRIPTION = ("owner_id", "listed", *_INHERITED, *_MENTIONS)
IS_DESCRIBED = or_(*(channels.c[name].is_not(None) for name in DESCRIPTION))
IS_EMPTY = ~exists().where(messages.c.channel_id == channels.c.id)

_SPAN = (func.count(messages.c.seq), func.min(messages.c.seq), func.max(messages.c.seq))


@dataclass
class ChannelErasure:
    """A channel that has something to erase: `count` messages, from seq `first` to `last`."""

    key: str
    id: int
    is_shared: bool  # only one person's messages go, and not everybody's
    is_dropped: bool = False  # the channel itself goes too
    count: int = 0
    first: int = 0
    last: int = 0
    traces: dict[str, str] = field(default_factory=dict)  # its columns to clear, with their values
    is_begun: bool = False


class ErasurePlan(NamedTuple):
    targets: list[ChannelErasure]
    doubtful: set[str]  # the keys of channels in which something stays that may be the person's


def plan(
    conn: Connection, bot: str, scope: ErasureScope, *, only_forks: bool = False
) -> ErasurePlan:
    chosen = scope.channels(bot)
    if only_forks:
        chosen &= channels.c.origin_key.is_not(None)
    if scope.author_id is None:
        return ErasurePlan(_everybodys(conn, scope, chosen), set())
    person = scope.author_id
    query = select(*channels.c["id", "key", "title", "metadata"])
    own = conn.execute(
        query.where(chosen, _may_be_theirs(person), owners.is_their_channel(person))
    ).all()
    # Shared channels come first. If the erasure is cut short, a fork's source is then still there.
    targets, doubtful = _shared(conn, scope, person, chosen, own)
    for some in in_batches(sorted(row.id for row in own), _CHANNELS_PER_QUERY):
        targets += _everybodys(conn, scope, channels.c.id.in_(some))
    return ErasurePlan(targets, doubtful)


def _everybodys(
    conn: Connection, scope: ErasureScope, chosen: ColumnElement[bool]
) -> list[ChannelErasure]:
    is_dropped = scope.before is None
    going = (messages.c.channel_id == channels.c.id) & scope.is_old_enough()
    query = (
        select(channels.c.key, channels.c.id, *_SPAN)
        .join_from(channels, messages, going, isouter=is_dropped)
        .where(chosen)
        .group_by(channels.c.id)
    )
    targets = [
        ChannelErasure(key, id, False, is_dropped, count, first or 0, last or 0)
        for key, id, count, first, last in conn.execute(query)
    ]
    if scope.before:
        targets += _idle(conn, chosen, scope.before)
    return sorted(targets, key=lambda target: target.id)


def _idle(conn: Connection, chosen: ColumnElement[bool], before: datetime) -> list[ChannelErasure]:
    """Old channels that have no message left to erase, but may still have a title."""
    query = select(channels.c.key, channels.c.id).where(
        chosen, channels.c.active_at < before, IS_DESCRIBED, IS_EMPTY
    )
    return [ChannelErasure(key, id, False) for key, id in conn.execute(query)]


def _may_be_theirs(person: str) -> ColumnElement[bool]:
    """A quick first test of a channel, which reads no message of anybody else's."""
    return or_(
        channels.c.owner_id == person,
        (channels.c.key == person) & channels.c.owner_id.is_(None),
        *(channels.c[name] == person for name in _MENTIONS),
        channels.c.id.in_(select(messages.c.channel_id).filter_by(author_id=person)),
        channels.c.id.in_(select(messages.c.channel_id).filter_by(asker_id=person)),
    )


def _shared(
    conn: Connection,
    scope: ErasureScope,
    person: str,
    chosen: ColumnElement[bool],
    own: Sequence[Row[*tuple[Any, ...]]],
) -> ErasurePlan:
    """The channels that hold something of a person's, and are not their own."""
    sources = {row.key: row for row in own}
    ids = set(conn.scalars(select(channels.c.id).where(chosen, _may_be_theirs(person))))
    forks = select(channels.c.id, channels.c.origin_key).where(channels.c.origin_key.is_not(None))
    ids.update(id for id, origin in conn.execute(forks.where(chosen)) if origin in sources)
    found = ErasurePlan([], set())
    for some in in_batches(sorted(ids - {row.id for row in own}), _CHANNELS_PER_QUERY):
        targets = {}
        for channel in _with_what_stays(conn, person, some):
            targets[channel.id] = target = ChannelErasure(channel.key, channel.id, is_shared=True)
            if scope.before is None:
                target.traces = _traces(channel, person, sources.get(channel.origin_key))
                target.is_dropped = not (channel.keeps_messages or channel.owner_id)
            if channel.is_doubtful or (channel.origin_key in sources and channel.has_unprompted):
                found.doubtful.add(channel.key)
        for id, count, first, last in _their_messages(conn, scope, person, some):
            target = targets[id]
            target.count += count
            target.first, target.last = min(target.first or first, first), max(target.last, last)
        found.targets.extend(target for target in targets.values() if target.count or target.traces)
    return found


def _with_what_stays(
    conn: Connection, person: str, ids: Sequence[int]
) -> Sequence[Row[*tuple[Any, ...]]]:
    stays = ~owners.is_their_message(person)
    # In a channel that someone else owns, the system prompt is taken to be that person's.
    is_the_bots = (messages.c.role != "system") | channels.c.owner_id.is_(None)
    is_doubtful = owners.holds(owners.HAS_NO_ID) | (
        ~owners.has_another_speaker(person) & owners.holds(is_the_bots, stays)
    )
    # In a fork of their own chat, that may be a greeting or instructions that were meant for them.
    is_unprompted = (messages.c.role != "user") & messages.c.question_seq.is_(None)
    has_unprompted = channels.c.origin_key.is_not(None) & owners.holds(is_unprompted)
    query = select(
        channels,
        owners.holds(stays).label("keeps_messages"),
        is_doubtful.label("is_doubtful"),
        has_unprompted.label("has_unprompted"),
    )
    return conn.execute(query.where(channels.c.id.in_(ids)).order_by(channels.c.id)).all()


def _their_messages(
    conn: Connection, scope: ErasureScope, person: str, ids: Sequence[int]
) -> Iterator[Sequence[int]]:
    """A channel's id and a `_SPAN`, for each way to be theirs. Each way has an index."""
    spans = select(messages.c.channel_id, *_SPAN).group_by(messages.c.channel_id)
    spans = spans.where(messages.c.channel_id.in_(ids), scope.is_old_enough())
    yield from conn.execute(spans.where(messages.c.author_id == person))
    answers = spans.where(messages.c.author_id.is_distinct_from(person))
    yield from conn.execute(answers.where(messages.c.asker_id == person))
    question = messages.alias("question")
    yield from conn.execute(
        answers.where(
            question.c.channel_id == messages.c.channel_id,
            question.c.seq == messages.c.question_seq,
            question.c.author_id == person,
        )
    )


def _traces(
    channel: Row[*tuple[Any, ...]], person: str, source: Row[*tuple[Any, ...]] | None
) -> dict[str, str]:
    """What a channel's own row has of a person's. `source` is their channel that it forks."""
    traces = {name: person for name in _MENTIONS if getattr(channel, name) == person}
    if channel.origin_key and (source or traces.keys() & _INHERITED.values()):
        traces["origin_key"] = channel.origin_key  # the key of their channel may hold their id
    for name, from_whom in _INHERITED.items():
        value, giver = getattr(channel, name), getattr(channel, from_whom)
        # They are not noted if the source became theirs later, or an earlier release made the fork.
        is_the_sources = source and value == getattr(source, name)
        if value and (giver == person or is_the_sources):
            traces[name] = value
    return traces
