"""Erasing a person, a channel, a guild or an age, in batches that let a running bot write.

Each batch leaves the store whole, and an erasure that was cut short can be run again.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, case, func, select, true

from store.batching import in_batches
from store.db import directory
from store.db.directory import ChannelState
from store.db.engine.database import Database
from store.db.erasure import quotations, scrubbing, usage
from store.db.erasure.planning import DESCRIPTION, IS_DESCRIBED, IS_EMPTY, ChannelErasure, plan
from store.db.erasure.scope import ErasureScope
from store.db.memory import facts as stored_facts
from store.db.messages import removal
from store.db.rows import channels, facts, messages, preferences, summaries
from store.db.search import index
from store.db.writing import late

_CHANNELS_PER_BATCH = 250
_SEARCHES_FOR_NEW_FORKS = 3
# Another process's writers try for SQLite's lock this often, so a longer pause would not help them.
_LONGEST_PAUSE = 0.1


@dataclass(frozen=True, slots=True)
class Erased:
    """What `forget` erased, or would erase. `channels` counts those that went whole.

    `scrubbed` is whether no trace is left in a SQLite file and its WAL. It is None after a dry
    run, and on PostgreSQL. `warning` says what was left that perhaps should go, and what to do.
    """

    messages: int = 0
    channels: int = 0
    summaries: int = 0
    preferences: int = 0
    scrubbed: bool | None = None
    warning: str | None = None
    facts: int = 0  # those that the filters match. Others may go too, with their source messages.


def erase(database: Database, bot: str, scope: ErasureScope) -> Erased:
    """Remove the rows. Scrubbing the file is left to the caller."""
    targets, doubtful, counts = deque[ChannelErasure](), set[str](), Counter[str]()
    # First, so that the facts that have a source are counted as in a dry run.
    counts["facts"] = database.write(stored_facts.remove, _facts(bot, scope)).result()
    # A channel may be forked before the erasure reaches it, so the forks are planned again.
    for search in range(1 + _SEARCHES_FOR_NEW_FORKS):
        found = database.read(plan, bot, scope, only_forks=search > 0).result()
        targets.extend(found.targets)
        doubtful |= found.doubtful
        if not targets:
            break
        _commit_batches(database, lambda conn: _erase_some(conn, bot, scope, targets, counts))
    if scope.everywhere:
        database.write(usage.erase_askers, bot, scope).result()
    _commit_batches(database, lambda conn: usage.anonymize_some(conn, bot, scope))
    if scope.guild_id and scope == ErasureScope(None, None, scope.guild_id, None):
        database.write(usage.erase_guild, bot, scope.guild_id).result()
    database.write(_erase_person, bot, scope, counts).result()
    return _result(counts, doubtful)


def preview(conn: Connection, bot: str, scope: ErasureScope) -> Erased:
    targets, doubtful = plan(conn, bot, scope)
    counts = Counter(
        messages=sum(target.count for target in targets),
        channels=sum(target.is_dropped for target in targets),
        facts=_count(conn, _facts(bot, scope)),
        preferences=sum(_count(conn, theirs) for theirs in _preferences(bot, scope)),
    )
    for some in in_batches([target for target in targets if target.count], _CHANNELS_PER_BATCH):
        counts["summaries"] += _count_summaries(conn, {target.id: target.first for target in some})
    return _result(counts, doubtful)


def _result(counts: Counter[str], doubtful: set[str]) -> Erased:
    warning = (
        f"Channel {', '.join(sorted(doubtful))} may still hold something of this person's: lines "
        "with no author_id, or words of the bot's that answer nobody. If those are theirs, "
        "delete them or forget the channel."
    )
    return Erased(**counts, scrubbed=None, warning=warning if doubtful else None)


def _commit_batches(database: Database, batch: Callable[[Connection], bool]) -> None:
    """Commit batches until one says that no more are needed."""
    while True:
        started = time.monotonic()
        if not database.write(batch).result():
            return
        time.sleep(min(time.monotonic() - started, _LONGEST_PAUSE))


def _erase_some(
    conn: Connection,
    bot: str,
    scope: ErasureScope,
    targets: deque[ChannelErasure],
    counts: Counter[str],
) -> bool:
    batch = _next_batch(targets)
    locked = directory.find_channels(conn, bot, [target.key for target in batch], lock=True)
    # A channel that was erased meanwhile may have a successor under its key.
    batch = [t for t in batch if t.key in locked and locked[t.key].id == t.id]
    if not batch:
        return bool(targets)
    person = scope.author_id if batch[0].is_shared else None
    late.expect(conn, bot, [locked[t.key] for t in batch if not t.is_begun], person, scope.before)
    ids = [target.id for target in batch]
    query = removal.GOING.where(messages.c.channel_id.in_(ids), scope.is_old_enough())
    query = query.order_by(messages.c.channel_id, messages.c.seq).limit(removal.BATCH)
    for condition in _messages_to_erase(scope, batch):
        going = conn.execute(query.where(condition)).all()
        counts["messages"] += len(going)
        counts["summaries"] += _count_summaries(conn, {r.channel_id: r.seq for r in going[::-1]})
        if not scope.author_id:  # other people's spending stays theirs, even in an owner's channel
            usage.anonymize_replies(conn, going)
        removal.remove(conn, locked.values(), going)
        if len(going) == removal.BATCH:
            targets.extendleft(replace(target, is_begun=True) for target in reversed(batch))
            return True
    if staying := [locked[target.key] for target in batch if not target.is_dropped]:
        quotations.remove_orphaned(conn, staying)
    _clear_traces(conn, batch, scope.author_id if scope.before is None else None)
    counts["channels"] += _drop(conn, scope, [locked[t.key] for t in batch if t.is_dropped])
    if scope.before and not batch[0].is_shared:
        _clear_emptied(conn, ids)
    return bool(targets)


def _next_batch(targets: deque[ChannelErasure]) -> list[ChannelErasure]:
    """One large channel, or several small ones that are to be treated alike."""
    batch = [targets.popleft()]
    room = removal.BATCH - batch[0].count
    while targets and len(batch) < _CHANNELS_PER_BATCH:
        room -= targets[0].count
        if room <= 0 or targets[0].is_shared != batch[0].is_shared:
            break
        batch.append(targets.popleft())
    return batch


def _messages_to_erase(
    scope: ErasureScope, batch: Sequence[ChannelErasure]
) -> Iterator[ColumnElement[bool]]:
    """In a channel that stays, what was said after the plan was made stays too."""
    ends = {target.id: target.last for target in batch}
    is_planned = (messages.c.seq <= max(ends.values())) & (
        messages.c.seq <= case(ends, value=messages.c.channel_id)
    )
    if batch[0].is_shared:
        yield is_planned & (messages.c.author_id == scope.author_id)
        yield messages.c.asker_id == scope.author_id  # removing the questions has marked these
    else:
        yield is_planned if scope.before else true()


def _clear_traces(conn: Connection, batch: Sequence[ChannelErasure], person: str | None) -> None:
    for target in batch:
        for name, value in target.traces.items():  # unless it has been changed since the plan
            conn.execute(channels.update().filter_by(id=target.id, **{name: value}), {name: None})
            scrubbing.mark_needed(conn)
    if person:  # removing their lines has just noted them there
        noted = channels.update().filter_by(past_author_id=person).values(past_author_id=None)
        conn.execute(noted.where(channels.c.id.in_([target.id for target in batch])))


def _drop(conn: Connection, scope: ErasureScope, emptied: Sequence[ChannelState]) -> int:
    """Remove these channels, but not one that someone has joined since the plan was made."""
    by_id = {channel.id: channel for channel in emptied}
    query = select(channels.c.id).where(channels.c.id.in_(by_id), IS_EMPTY)
    if ids := conn.scalars(query).all() if by_id else ():
        index.drop_channels(conn, ids)
        usage.detach(conn, scope, [by_id[id] for id in ids])
        directory.remove_channels(conn, ids)
        scrubbing.mark_needed(conn)
    return len(ids)


def _clear_emptied(conn: Connection, ids: list[int]) -> None:
    """A title tells what was said, so it goes when the last message has grown too old."""
    emptied = channels.update().where(channels.c.id.in_(ids), IS_DESCRIBED, IS_EMPTY)
    if ids and conn.execute(emptied.values(dict.fromkeys(DESCRIPTION))).rowcount:
        scrubbing.mark_needed(conn)


def _erase_person(conn: Connection, bot: str, scope: ErasureScope, counts: Counter[str]) -> None:
    """Remove what is kept about a person outside any channel."""
    counts["facts"] += stored_facts.remove(conn, _facts(bot, scope))
    for theirs in _preferences(bot, scope):
        counts["preferences"] = conn.execute(preferences.delete().where(theirs)).rowcount
    if counts["preferences"]:
        scrubbing.mark_needed(conn)


def _preferences(bot: str, scope: ErasureScope) -> list[ColumnElement[bool]]:
    """Preferences have no place or time, so they go only with the whole person."""
    if scope.everywhere and scope.before is None:
        return [(preferences.c.bot == bot) & (preferences.c.author_id == scope.author_id)]
    return []


def _facts(bot: str, scope: ErasureScope) -> ColumnElement[bool]:
    """A fact counts as being in its source's channel."""
    matches = facts.c.bot == bot
    if scope.author_id:
        matches &= facts.c.author_id == scope.author_id
    if scope.before:
        matches &= facts.c.stored_at < scope.before
    if not scope.everywhere:
        matches &= facts.c.source_channel_id.in_(select(channels.c.id).where(scope.channels(bot)))
    return matches


def _count_summaries(conn: Connection, first_seqs: Mapping[int, int]) -> int:
    """How many summaries reach these messages, one for each channel id."""
    if not first_seqs:
        return 0
    reached = summaries.c.last_seq >= case(first_seqs, value=summaries.c.channel_id)
    return _count(conn, summaries.c.channel_id.in_(first_seqs) & reached)


def _count(conn: Connection, condition: ColumnElement[bool]) -> int:
    return conn.execute(select(func.count()).where(condition)).scalar_one()
