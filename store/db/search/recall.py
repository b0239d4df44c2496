"""Finding the messages that bear on a question, in one channel or in several."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby

from sqlalchemy import Connection

from store.db.conversations import rewinding
from store.db.directory import ChannelState, find_channels
from store.db.engine.database import Database
from store.db.messages import media, tail
from store.db.search import index, matching, unindexed
from store.db.search.among import Among
from store.search import questions, ranking
from store.search.questions import Group
from store.values import Message

_GAP = 10  # between channels on the line, so that none lends its words to the next


class _Stretch:
    """A channel's seqs, laid on one line with the other channels' so that all are ranked alike."""

    def __init__(self, conn: Connection, channel: ChannelState, seqs: range, start: int) -> None:
        self.channel_id = channel.id
        self.start, self.stop = start, start + len(seqs)
        self.shift = start - seqs.start
        self._seqs = seqs
        self._reader = unindexed.reader(conn, channel)
        self._hidden = rewinding.rewound_seqs(conn, channel)

    def postings(self, conn: Connection, groups: Sequence[Group]) -> list[list[int]]:
        limit = ranking.POSTINGS + len(self._hidden)
        found = self._reader.postings(conn, self.channel_id, groups, self._seqs, limit)
        return [[seq + self.shift for seq in seqs if seq not in self._hidden] for seqs in found]

    def entries(self, conn: Connection, places: Sequence[int]) -> dict[int, str]:
        seqs = {place - self.shift for place in places if place < self.stop} - self._hidden
        found = self._reader.entries(conn, self.channel_id, sorted(seqs))
        return {seq + self.shift: entry for seq, entry in found.items()}


def find(
    database: Database, bot: str, keys: Sequence[str], question: object, limit: int
) -> list[Message]:
    text = matching.wording(question, "question")
    known = database.read(find_channels, bot, keys).result()
    if ids := tuple(channel.id for channel in known.values()):
        index.catch_up_among(database, Among(bot, channel_ids=ids))
    return database.read(_in_channels, bot, keys, text, limit).result()


def relevant(
    conn: Connection,
    channels: Sequence[ChannelState],
    question: str,
    limit: int,
    before_seq: int = tail.END,
) -> list[Message]:
    """The most relevant visible messages, best first. Of equals, the later channel's wins."""
    asked = questions.read(matching.wording(question, "question"))
    line = _line(conn, channels, before_seq) if asked.words and limit else []
    if not line:
        return []
    postings: dict[Group, list[int]] = {group: [] for group in asked.groups}
    groups = list(postings)
    for stretch in reversed(line):
        for group, places in zip(groups, stretch.postings(conn, groups), strict=True):
            postings[group] += places[: ranking.POSTINGS - len(postings[group])]
    starts = [stretch.start for stretch in line]

    def holder(place: int) -> _Stretch:
        return line[bisect_right(starts, place) - 1]

    relevance = ranking.Relevance(asked, postings, range(line[-1].stop))
    entries: dict[int, str] = {}
    for stretch, shortlisted in groupby(
        relevance.shortlist(relevance.seeds(limit), {}, limit), holder
    ):
        entries |= stretch.entries(conn, list(shortlisted))
    best = [(holder(place), place) for place in relevance.best(entries, {}, limit)]
    return matching.load(conn, [(each.channel_id, place - each.shift) for each, place in best])


def _line(conn: Connection, channels: Sequence[ChannelState], before_seq: int) -> list[_Stretch]:
    line: list[_Stretch] = []
    for channel in channels:
        if seqs := range(channel.reset_seq + 1, min(before_seq, channel.last_seq + 1)):
            line.append(_Stretch(conn, channel, seqs, line[-1].stop + _GAP if line else 0))
    return line


def _in_channels(
    conn: Connection, bot: str, keys: Sequence[str], question: str, limit: int
) -> list[Message]:
    channels = sorted(find_channels(conn, bot, keys).values(), key=lambda c: (c.active_at, c.id))
    return media.whole(conn, bot, relevant(conn, channels, question, limit))
