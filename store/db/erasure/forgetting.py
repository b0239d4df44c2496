"""Erasing a person, a channel, a guild or an age, in batches that a running bot can pass.

Each batch leaves the store whole, and an erasure that was cut short can be run again.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, select, true

from store.batching import in_batches
from store.db import directory
from store.db.engine.database import Database
from store.db.engine.statements import Statement
from store.db.erasure import rewriting
from store.db.erasure.planning import DESCRIPTION, IS_DESCRIBED, IS_EMPTY, Visit, plan
from store.db.erasure.scope import Scope
from store.db.memory import facts as stored_facts
from store.db.messages import late, removal
from store.db.rows import askers, channels, facts, messages, preferences, summaries, turns
from store.db.search import index

_CHANNELS_PER_BATCH = 250
_TURNS_PER_BATCH = 5_000
_SEARCHES_FOR_NEW_FORKS = 3
# Another process's writers try for SQLite's lock this often, so a longer pause would not help them.
_LONGEST_PAUSE = 0.1

_IN_CHANNEL = turns.update().where(turns.c.channel_id == bindparam("channel"))
_UNNAME_TURN = Statement(_IN_CHANNEL.where(turns.c.id == bindparam("turn")).values(author_id=None))
_UNNAME_REPLY = Statement(_IN_CHANNEL.where(turns.c.seq == bindparam("at")).values(author_id=None))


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


def erase(database: Database, bot: str, scope: Scope) -> Erased:
    """Remove the rows. Rewriting the file is left to the caller."""
    visits, doubtful, counts = deque[Visit](), set[str](), Counter[str]()
    # First, so that the facts that have a source are counted as in a dry run.
    counts["facts"] = database.write(stored_facts.remove, _facts(bot, scope)).result()
    # A channel may be forked before the erasure reaches it, so the forks are planned again.
    for search in range(1 + _SEARCHES_FOR_NEW_FORKS):
        found = database.read(plan, bot, scope, only_forks=search > 0).result()
        visits.extend(found.visits)
        doubtful |= found.doubtful
        if not visits:
            break
        _commit_batches(database, lambda conn: _erase_some(conn, bot, scope, visits, counts))
    if scope.everywhere:
        database.write(_erase_askers, bot, scope).result()
    _commit_batches(database, lambda conn: _unname_turns(conn, bot, scope))
    database.write(_erase_person, bot, scope, counts).result()
    return _result(counts, doubtful)


def preview(conn: Connection, bot: str, scope: Scope) -> Erased:
    visits, doubtful = plan(conn, bot, scope)
    counts = Counter(
        messages=sum(visit.count for visit in visits),
        channels=sum(visit.is_dropped for visit in visits),
        facts=_count(conn, _facts(bot, scope)),
        preferences=sum(_count(conn, theirs) for theirs in _preferences(bot, scope)),
    )
    for some in in_batches([visit for visit in visits if visit.count], _CHANNELS_PER_BATCH):
        counts["summaries"] += _count_summaries(conn, {visit.id: visit.first for visit in some})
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
    conn: Connection, bot: str, scope: Scope, visits: deque[Visit], counts: Counter[str]
) -> bool:
    batch = _next_batch(visits)
    locked = directory.find_channels(conn, bot, [visit.key for visit in batch], lock=True)
    # A channel that was erased meanwhile may have a successor under its key.
    batch = [v for v in batch if v.key in locked and locked[v.key].id == v.id]
    if not batch:
        return bool(visits)
    person = scope.author_id if batch[0].is_shared else None
    late.expect(conn, bot, [locked[v.key] for v in batch if not v.is_begun], person, scope.before)
    ids = [visit.id for visit in batch]
    query = removal.GOING.where(messages.c.channel_id.in_(ids), scope.is_old_enough())
    query = query.order_by(messages.c.channel_id, messages.c.seq).limit(removal.BATCH)
    for condition in _messages_to_erase(scope, batch):
        going = conn.execute(query.where(condition)).all()
        counts["messages"] += len(going)
        counts["summaries"] += _count_summaries(conn, {r.channel_id: r.seq for r in going[::-1]})
        if not scope.author_id:  # other people's spending stays theirs, even in an owner's channel
            _UNNAME_REPLY.run_many(conn, [{"channel": r.channel_id, "at": r.seq} for r in going])
        removal.remove(conn, locked.values(), going)
        if len(going) == removal.BATCH:
            visits.extendleft(replace(visit, is_begun=True) for visit in reversed(batch))
            return True
    _clear_traces(conn, batch, scope.author_id if scope.before is None else None)
    counts["channels"] += _drop(conn, scope, [visit.id for visit in batch if visit.is_dropped])
    if scope.before and not batch[0].is_shared:
        _clear_emptied(conn, ids)
    return bool(visits)


def _next_batch(visits: deque[Visit]) -> list[Visit]:
    """One large channel, or several small ones that are to be treated alike."""
    batch = [visits.popleft()]
    room = removal.BATCH - batch[0].count
    while visits and len(batch) < _CHANNELS_PER_BATCH:
        room -= visits[0].count
        if room <= 0 or visits[0].is_shared != batch[0].is_shared:
            break
        batch.append(visits.popleft())
    return batch


def _messages_to_erase(scope: Scope, batch: Sequence[Visit]) -> Iterator[ColumnElement[bool]]:
    """In a channel that stays, what was said after the plan was made stays too."""
    ends = {visit.id: visit.last for visit in batch}
    is_planned = (messages.c.seq <= max(ends.values())) & (
        messages.c.seq <= case(ends, value=messages.c.channel_id)
    )
    if batch[0].is_shared:
        yield is_planned & (messages.c.author_id == scope.author_id)
        yield messages.c.asker_id == scope.author_id  # removing the questions has marked these
    else:
        yield is_planned if scope.before else true()


def _clear_traces(conn: Connection, batch: Sequence[Visit], person: str | None) -> None:
    for visit in batch:
        for name, value in visit.traces.items():  # unless it has been changed since the plan
            conn.execute(channels.update().filter_by(id=visit.id, **{name: value}), {name: None})
            rewriting.owe(conn)
    if person:  # removing their lines has just noted them there
        noted = channels.update().filter_by(past_author_id=person).values(past_author_id=None)
        conn.execute(noted.where(channels.c.id.in_([visit.id for visit in batch])))


def _drop(conn: Connection, scope: Scope, ids: list[int]) -> int:
    """Remove emptied channels, but not one that someone has joined since the plan was made."""
    query = select(channels.c.id).where(channels.c.id.in_(ids), IS_EMPTY)
    if empty := ids and conn.scalars(query).all():
        index.drop_channels(conn, empty)
        others = func.nullif(turns.c.author_id, scope.author_id) if scope.author_id else None
        nameless = turns.update().values(author_id=others, seq=None, message_id=None)
        conn.execute(nameless.where(turns.c.channel_id.in_(empty)))
        directory.remove_channels(conn, empty)
        rewriting.owe(conn)
    return len(empty)


def _clear_emptied(conn: Connection, ids: list[int]) -> None:
    """A title tells what was said, so it goes when the last message has grown too old."""
    emptied = channels.update().where(channels.c.id.in_(ids), IS_DESCRIBED, IS_EMPTY)
    if ids and conn.execute(emptied.values(dict.fromkeys(DESCRIPTION))).rowcount:
        rewriting.owe(conn)


def _erase_askers(conn: Connection, bot: str, scope: Scope) -> None:
    """From now on, a late reply to one of these deleted channels is counted for nobody."""
    gone = askers.delete().filter_by(bot=bot)
    if scope.author_id:
        gone = gone.filter_by(author_id=scope.author_id)
    if scope.before:
        gone = gone.where(askers.c.deleted_at < scope.before)
    if conn.execute(gone).rowcount:
        rewriting.owe(conn)


def _unname_turns(conn: Connection, bot: str, scope: Scope) -> bool:
    """Take people's ids off turns. Only a full batch asks for another: a busy bot adds new ones."""
    named = select(turns.c.channel_id, turns.c.id)
    named = named.where(turns.c.bot == bot, turns.c.author_id.is_not(None))
    if scope.author_id:
        named = named.where(turns.c.author_id == scope.author_id)
    if scope.before:
        named = named.where(turns.c.called_at < scope.before)
    if not scope.everywhere:
        chosen = select(channels.c.id).where(scope.channels(bot))
        named = named.where(turns.c.channel_id.in_(chosen))
    found = sorted(conn.execute(named.limit(_TURNS_PER_BATCH)))
    _UNNAME_TURN.run_many(conn, [{"channel": channel, "turn": id} for channel, id in found])
    if found:
        rewriting.owe(conn)
    return len(found) == _TURNS_PER_BATCH


def _erase_person(conn: Connection, bot: str, scope: Scope, counts: Counter[str]) -> None:
    """Remove what is kept about a person outside any channel."""
    counts["facts"] += stored_facts.remove(conn, _facts(bot, scope))
    for theirs in _preferences(bot, scope):
        counts["preferences"] = conn.execute(preferences.delete().where(theirs)).rowcount
    if counts["preferences"]:
        rewriting.owe(conn)


def _preferences(bot: str, scope: Scope) -> list[ColumnElement[bool]]:
    """Preferences have no place or time, so they go only with the whole person."""
    if scope.everywhere and scope.before is None:
        return [(preferences.c.bot == bot) & (preferences.c.author_id == scope.author_id)]
    return []


def _facts(bot: str, scope: Scope) -> ColumnElement[bool]:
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
