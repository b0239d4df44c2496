"""Finding the messages that bear on a question, in one channel or in several."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

from sqlalchemy import Connection

from store.db.conversations import rewinding
from store.db.directory import ChannelState, find_channels
from store.db.engine.database import Database
from store.db.messages import media, tail
from store.db.search import hits, index, unindexed
from store.db.search import vectors as stored_vectors
from store.db.search.scope import SearchScope
from store.search import questions, ranking, vectors
from store.search.questions import Group, Meaning, RecallQuery
from store.search.ranking import Place
from store.values import Message

REACH = 10_000  # how many of the newest messages are searched by meaning
_COMPARED = 120  # of those, how many are compared in full
_CANDIDATES = 20  # for a context, which shows as many as fit
_GAP = 10  # positions between two channels, so that no message has a neighbour in another


class _Stretch:
    """One channel's part of a `_Timeline`: its messages are at their seqs plus `shift`."""

    def __init__(self, conn: Connection, channel: ChannelState, seqs: range, start: int) -> None:
        self.channel_id = channel.id
        self.seqs = seqs
        self.start, self.stop = start, start + len(seqs)
        self.shift = start - seqs.start
        self.reader = unindexed.reader(conn, channel)
        self.hidden = rewinding.rewound_seqs(conn, channel)


class _Timeline:
    """The visible messages of several channels, numbered in one row so that all rank alike."""

    def __init__(self, conn: Connection, channels: Iterable[ChannelState], before_seq: int) -> None:
        self._conn = conn
        self._stretches: list[_Stretch] = []
        self.positions = range(0)
        for channel in channels:
            if seqs := range(channel.reset_seq + 1, min(before_seq, channel.last_seq + 1)):
                start = self.positions.stop + _GAP if self.positions else 0
                self._stretches.append(_Stretch(conn, channel, seqs, start))
                self.positions = range(start + len(seqs))
        self._starts = [stretch.start for stretch in self._stretches]

    def postings(self, groups: Iterable[Group]) -> dict[Group, list[int]]:
        """For each group of terms, the newest positions that hold it."""
        postings: dict[Group, list[int]] = {group: [] for group in groups}
        for each in reversed(self._stretches) if postings else ():
            limit = ranking.POSTINGS + len(each.hidden)
            found = each.reader.postings(self._conn, each.channel_id, [*postings], each.seqs, limit)
            for positions, seqs in zip(postings.values(), found, strict=True):
                visible = [seq + each.shift for seq in seqs if seq not in each.hidden]
                positions += visible[: ranking.POSTINGS - len(positions)]
        return postings

    def entries(self, positions: Iterable[int]) -> dict[int, str]:
        return {
            seq + each.shift: entry
            for each, seqs in self._by_stretch(positions)
            for seq, entry in each.reader.entries(self._conn, each.channel_id, seqs).items()
        }

    def similarity(self, meaning: Meaning, also: Collection[int], limit: int) -> dict[int, float]:
        """How near to the question the likeliest messages are, and those at `also`."""
        positions, sketches, left = [], [], REACH
        for each in reversed(self._stretches):
            if left > 0:
                newest = each.seqs[-left:]
                rows = stored_vectors.sketches(
                    self._conn, meaning.embedder_id, each.channel_id, newest
                )
                rows = [row for row in rows if row[0] not in each.hidden] if each.hidden else rows
                positions += [row[0] + each.shift for row in rows]
                sketches += [row[1] for row in rows]
                left -= len(newest)
        near = vectors.nearest(meaning.vector, sketches, max(limit, _COMPARED))
        whole: dict[int, bytes] = {}
        for each, seqs in self._by_stretch({*also, *(positions[n] for n in near)}):
            found = stored_vectors.load(self._conn, meaning.embedder_id, each.channel_id, seqs)
            whole |= {seq + each.shift: vector for seq, vector in found.items()}
        return vectors.similarities(meaning.vector, whole)

    def place(self, position: int) -> Place:
        stretch = self._stretch(position)
        return stretch.channel_id, position - stretch.shift

    def _stretch(self, position: int) -> _Stretch:
        return self._stretches[bisect_right(self._starts, position) - 1]

    def _by_stretch(self, positions: Iterable[int]) -> Iterator[tuple[_Stretch, list[int]]]:
        for stretch, inside in groupby(sorted(positions), self._stretch):
            seqs = (position - stretch.shift for position in inside if position < stretch.stop)
            yield stretch, [seq for seq in seqs if seq not in stretch.hidden]


def find(
    database: Database, bot: str, keys: Sequence[str], question: RecallQuery, limit: int
) -> list[Message]:
    update_index(database, bot, keys)
    return database.read(_in_channels, bot, keys, question, limit).result()


def update_index(database: Database, bot: str, keys: Sequence[str]) -> None:
    known = database.read(find_channels, bot, keys).result()
    if ids := tuple(channel.id for channel in known.values()):
        index.catch_up(database, SearchScope(bot, channel_ids=ids))


def relevant(
    conn: Connection,
    channels: Sequence[ChannelState],
    question: RecallQuery,
    limit: int,
    before_seq: int = tail.END,
) -> list[Message]:
    """The most relevant visible messages, best first. Of equals, the later channel's wins."""
    if not limit or not (question.words or question.meaning):
        return []
    timeline = _Timeline(conn, channels, before_seq)
    relevance = ranking.Relevance(question, timeline.postings(question.groups), timeline.positions)
    seeds = relevance.seeds(limit)
    similarity = timeline.similarity(question.meaning, seeds, limit) if question.meaning else {}
    entries = timeline.entries(relevance.shortlist(seeds, similarity, limit))
    if 2 * len(ranking.distinct(seeds, entries)) < len(seeds):  # mostly copies, so look further
        more = relevance.seeds(ranking.POSTINGS)
        seeds = ranking.distinct(more, timeline.entries(more))[: len(seeds)]
        entries = timeline.entries(relevance.shortlist(seeds, similarity, limit))
    best = relevance.best(entries, similarity, limit)
    return list(hits.load(conn, [*map(timeline.place, best)]).values())


def for_context(
    conn: Connection,
    bot: str,
    channel: ChannelState | None,
    asked: str | Sequence[Message],
    meaning: Meaning | None,
    shown: Collection[int],
    before_seq: int,
) -> list[Message]:
    """What `context(recall=asked)` may add to a window that shows these seqs, best first."""
    if not isinstance(asked, str):
        key = channel and channel.key
        unseen = [hit for hit in asked if hit.channel != key or hit.seq not in shown]
        return _as_they_are_now(conn, bot, unseen)
    if channel is None:
        return []
    found = relevant(conn, [channel], questions.read(asked, meaning), _CANDIDATES, before_seq)
    return [message for message in found if message.seq not in shown]


def by_activity(conn: Connection, bot: str, keys: Sequence[str]) -> list[ChannelState]:
    """The channels that exist, with the most recently active one last."""
    return sorted(find_channels(conn, bot, keys).values(), key=lambda c: (c.active_at, c.id))


def _in_channels(
    conn: Connection, bot: str, keys: Sequence[str], question: RecallQuery, limit: int
) -> list[Message]:
    return media.whole(conn, bot, relevant(conn, by_activity(conn, bot, keys), question, limit))


def _as_they_are_now(conn: Connection, bot: str, given: Sequence[Message]) -> list[Message]:
    """A caller's hits, read again, since they may have been edited, hidden or removed."""
    ids = {
        key: each.id for key, each in find_channels(conn, bot, {m.channel for m in given}).items()
    }
    places = [(ids[hit.channel], hit.seq) for hit in given if hit.channel in ids]
    stored = hits.load(conn, places, only_visible=True)
    found = []
    for hit in given:
        # The store counts every message's tokens, so the caller made one that has none.
        is_callers_own = not hit.tokens
        if hit.channel not in ids:
            found += [hit] if is_callers_own else []
        elif now := stored.get((ids[hit.channel], hit.seq)):
            # A channel that was erased and begun again gives the same seq to another message.
            found += [now] if is_callers_own or (now.at, now.role) == (hit.at, hit.role) else []
    return found
