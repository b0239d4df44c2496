"""Putting messages in order of relevance, from their index entries and their vectors."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from store.search import terms
from store.search.questions import Group, RecallQuery
from store.values import Message

Place = tuple[int, int]  # a channel's row id, and a seq

# How many of a term's newest messages are looked up. A term that has more tells little.
POSTINGS = 2000
_SEEDS = 50

# A conversation stays on its topic without repeating the words. So a message passes a share of its
# score to its neighbours, by their distance from it. A question passes more to its answer.
_NEIGHBOURS = {-3: 0.15, -2: 0.4, -1: 0.4, 1: 0.5, 2: 0.4, 3: 0.15}
_NEIGHBOURS_OF_QUESTION = _NEIGHBOURS | {1: 0.8}
_QUESTION_FACTOR = 0.85  # a question is less likely to hold the answer itself
_NAMED_FACTOR = 1.7  # for being by a speaker, or from a date, that the question names
_NAMED_WEIGHT = 0.3  # what that is worth without any word, compared with a word as rare
_LONG = 100  # terms. Beyond this, a message holds more and more words by chance.
_MEANING_WEIGHT = 1.0  # of the nearest meaning, compared with holding every word of the question
_SAME_MEANING = 0.98
_CLOSEST = 1.1  # the closeness of such a message, where the nearest of the others has 1
_MEANING_EVERY = 3  # every third hit is the nearest by meaning alone, whatever its words
_SPEAKERS_PER_TEXT = 3  # "I am vegan" is news from each person, but "+1" soon is not


class _Clue(NamedTuple):
    """A word, a speaker or a date that the question names."""

    groups: list[Group]  # any one will do
    weight: float
    seqs: set[int]  # the messages that are known to have it

    def is_in(self, message_terms: set[str]) -> bool:
        return any(map(message_terms.issuperset, self.groups))


class Relevance:
    """Ranks in two steps, so that the work does not grow with the channel.

    `postings` has, for each of the question's groups, the newest of `seqs` that hold it. They and
    the similarities pick a shortlist, and the shortlist's entries decide the order.
    """

    def __init__(self, question: RecallQuery, postings: Mapping[Group, list[int]], seqs: range):
        self._asked = question.as_entry
        self._postings = postings
        self._seqs = seqs
        self._words: list[_Clue] = []
        self._all_words = 0.0  # the weight of the question's words, even of those nobody used
        speakers: list[Group] = []
        for word in question.words:
            forms: list[Group] = [(form,) for form in word.forms]
            speakers.append((word.as_speaker,))
            if written := self._count(forms):
                # A speaker's name in a text mostly just addresses them.
                as_topic = written / (written + self._count(speakers[-1:]))
                self._words.append(self._clue(forms, word.weight * as_topic))
                self._all_words += self._words[-1].weight
            elif not self._count(speakers[-1:]):
                self._all_words += word.weight * math.log(1 + len(seqs))
        self._speakers_and_dates = [
            self._clue(groups, _NAMED_WEIGHT)
            for groups in (speakers, question.dates)
            if self._count(groups)
        ]

    def seeds(self, limit: int) -> list[int]:
        """The messages that look best by the postings alone."""
        scores: defaultdict[int, float] = defaultdict(float)
        for clue in self._words:
            for seq in clue.seqs:
                scores[seq] += clue.weight
        for clue in self._speakers_and_dates:
            # A list that was cut short would favour the newest messages for no reason.
            if len(clue.seqs) < POSTINGS or not scores:
                for seq in clue.seqs:
                    scores[seq] = (scores[seq] + clue.weight) * _NAMED_FACTOR
        return _best(scores, max(limit, _SEEDS))

    def shortlist(
        self, by_words: list[int], similarity: Mapping[int, float], limit: int
    ) -> list[int]:
        seeds = {*by_words, *_best(similarity, max(limit, _SEEDS // 2))}
        around = {seed + distance for seed in seeds for distance in _NEIGHBOURS}
        return sorted(seq for seq in seeds | around if seq in self._seqs)

    def best(
        self, entries: Mapping[int, str], similarity: Mapping[int, float], limit: int
    ) -> list[int]:
        shortlist = _Shortlist(entries, self._asked)
        scores = dict.fromkeys(shortlist.terms, 0.0)
        for clue in self._words:
            for seq, share in shortlist.with_neighbours(shortlist.holding(clue)).items():
                scores[seq] += clue.weight * share
        weight = _MEANING_WEIGHT * (self._all_words or 1)
        closeness = _closeness(similarity, scores)
        for seq, share in shortlist.with_neighbours(closeness).items():
            scores[seq] += weight * share
        ranked = shortlist.without_copies(self._in_order(scores, shortlist))
        # Many weak matches by words, or their neighbours, must not push out the nearest meanings.
        by_meaning = {seq: weight * closeness[seq] for seq in ranked if seq in closeness}
        nearest = iter(self._in_order(by_meaning, shortlist))
        for place in range(_MEANING_EVERY - 1, min(limit, len(ranked)), _MEANING_EVERY):
            for seq in islice((each for each in nearest if each not in ranked[:place]), 1):
                ranked.insert(place, ranked.pop(ranked.index(seq)))
        return ranked[:limit]

    def _in_order(self, scores: Mapping[int, float], shortlist: "_Shortlist") -> list[int]:
        """Best first, once speakers, dates and question marks have counted too."""
        final = dict(scores)
        for seq in scores:
            for clue in self._speakers_and_dates:
                if clue.is_in(shortlist.terms[seq]):
                    final[seq] = (final[seq] + clue.weight) * _NAMED_FACTOR
            if terms.ASKS in shortlist.terms[seq]:
                final[seq] *= _QUESTION_FACTOR
        return [seq for seq in _best(final, len(final)) if final[seq]]

    def _clue(self, groups: list[Group], weight: float) -> _Clue:
        rarity = math.log(1 + len(self._seqs) / self._count(groups))
        seqs = {seq for group in groups for seq in self._postings[group]}
        return _Clue(groups, weight * rarity, seqs)

    def _count(self, groups: list[Group]) -> float:
        """How many messages have these. A list that was cut short is taken to go on as it began."""
        return sum(
            len(found) * (len(self._seqs) / (self._seqs.stop - found[-1]))
            if len(found) == POSTINGS
            else len(found)
            for found in map(self._postings.__getitem__, groups)
        )


class _Shortlist:
    """The entries that may be recalled, by seq: those with words, and no system prompt."""

    def __init__(self, entries: Mapping[int, str], asked: str) -> None:
        self._asked = asked
        self._entries = entries
        self._texts = {seq: terms.of_text(entry) for seq, entry in entries.items()}
        self._copies = Counter(self._texts.values())
        self.terms = {
            seq: set(entry.split())
            for seq, entry in entries.items()
            if self._texts[seq] and terms.SYSTEM not in entry
        }

    def holding(self, word: _Clue) -> dict[int, float]:
        """For each message that holds a word, its share of the word's weight."""
        forms = {form for (form,) in word.groups}
        return {
            seq: min(1, math.sqrt(_LONG / len(found)))
            for seq, found in self.terms.items()
            if not forms.isdisjoint(found)
        }

    def with_neighbours(self, own: Mapping[int, float]) -> dict[int, float]:
        """Each message's own share, or the most that a neighbour passes to it."""
        shares = dict(own)
        for seq, share in own.items():
            neighbours = _NEIGHBOURS_OF_QUESTION if terms.ASKS in self.terms[seq] else _NEIGHBOURS
            if self._texts[seq] == self._asked:  # the question itself: only its answer can help
                neighbours = {1: neighbours[1]}
            share /= self._copies[self._texts[seq]]  # or their neighbours would fill the hits
            for distance, part in neighbours.items():
                if seq + distance in self.terms and share * part > shares.get(seq + distance, 0):
                    shares[seq + distance] = share * part
        return shares

    def without_copies(self, ranked: Iterable[int]) -> list[int]:
        kept = []
        said_by = defaultdict[str, set[str]](set)
        for seq in ranked:
            speaker, earlier = terms.speaker_of(self._entries[seq]), said_by[self._texts[seq]]
            if speaker not in earlier and len(earlier) < _SPEAKERS_PER_TEXT:
                earlier.add(speaker)
                kept.append(seq)
        return kept


def distinct(seeds: Iterable[int], entries: Mapping[int, str]) -> list[int]:
    """The seeds, without the later copies of any text."""
    kept, copies = [], Counter[str]()
    for seq in seeds:
        copies[text := terms.of_text(entries.get(seq, ""))] += 1
        if text and copies[text] <= _SPEAKERS_PER_TEXT:
            kept.append(seq)
    return kept


def _closeness(similarity: Mapping[int, float], candidates: Iterable[int]) -> dict[int, float]:
    """Similarities on a scale from 0 to about 1, since each model has a range of its own."""
    own = {seq: similarity[seq] for seq in candidates if seq in similarity}
    if not own:
        return {}
    # The question itself is often in the channel, and must not make all the rest look distant.
    others = [each for each in own.values() if 0 < each < _SAME_MEANING]
    usual = max(0, median_low(set(similarity.values())))
    highest = max(others, default=1)
    floor = usual if usual < highest else 0
    scaled = {seq: (each - floor) / (highest - floor) for seq, each in own.items()}
    return {seq: min(each, _CLOSEST) for seq, each in scaled.items() if each > 0}


def _best(scores: Mapping[int, float], limit: int) -> list[int]:
    """Of equals, the newer comes first."""
    return [seq for _, seq in heapq.nlargest(limit, zip(scores.values(), scores, strict=True))]


def by_match(wanted: Sequence[str], entries: Mapping[Place, str]) -> list[Place]:
    """Entries that hold all the terms: first those with the phrase, then by the terms' share."""
    phrase, distinct = f" {' '.join(wanted)} ", set(wanted)

    def merit(place: Place) -> tuple[bool, float, Place]:
        words = terms.of_text(entries[place])
        share = sum(map(distinct.__contains__, words.split())) / (words.count(" ") + 1)
        return phrase in f" {words} ", share, place

    return sorted(entries, key=merit, reverse=True)


def literal_first(query: str, found: Sequence[Message]) -> list[Message]:
    """Terms have no punctuation, but whoever looks for "50%" or "C++" means it."""
    literal = terms.fold(query).strip()
    return sorted(found, key=lambda message: literal not in terms.fold(message.text))
