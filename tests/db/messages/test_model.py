"""The verbs in any order, against a model made of lists and dicts."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

from store import InvalidInputError, SyncHistoryStore
from store.db.analytics import checks
from tests.support.exchanges import reply
from tests.support.rules import check_context

KEYS = st.sampled_from(["general", "ann", "copy"])  # the second is Ann's DM
PLACES = st.sampled_from([7, 0, 1, 3, 11])  # which of a channel's latest messages
PEOPLE = st.sampled_from(["ann", "ben"])
IDS = st.sampled_from("1234")
WORDS = st.sampled_from(["heron", "otter", "badger"])
TIMES = st.integers(0, 3).map(lambda days: datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days))


@dataclass
class Line:
    seq: int
    text: str
    at: datetime
    author_id: str | None
    edited_at: datetime | None = None
    rewound: bool = False
    asker: str | None = None


@dataclass
class Room:
    lines: list[Line] = field(default_factory=list)
    ids: dict[str, int | None] = field(default_factory=dict)
    last: int = 0
    hidden: int = 0
    owner: str | None = None
    is_anns: bool = False  # whether it is her DM, or a fork of that
    authors: dict[int, str | None] = field(default_factory=dict)  # by seq, of deleted lines too
    active: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def visible(self):
        return [line for line in self.lines if line.seq > self.hidden and not line.rewound]

    def pick(self, place):
        return self.visible[~place % len(self.visible)] if self.visible else None

    def append(self, text, at, author_id=None):
        self.active = max(at, self.active) if self.last else at
        self.last += 1
        self.lines.append(Line(self.last, text, at, author_id))
        self.authors[self.last] = author_id
        return self.last

    def answered(self, sent):
        assert sent.seq == self.append(sent.text, sent.at)
        self.lines[-1].asker = self.authors.get(sent.question_seq)

    def find(self, id):
        return next((line for line in self.lines if line.seq == self.ids.get(id)), None)

    def erase(self, matches):
        gone = [line for line in self.lines if matches(line)]
        self.lines = [line for line in self.lines if line not in gone]
        return len(gone)


class Verbs(RuleBasedStateMachine):
    def __init__(self, url, bot):
        super().__init__()
        self.open = lambda: SyncHistoryStore(url, bot=bot)
        self.store = self.open()
        self.rooms = defaultdict(Room)
        self.turns = 0
        self.asked = None  # a channel's key, its room and a context that awaits its reply
        self.has_erased = False  # since then

    def teardown(self):
        with self.store:
            database = self.store.scope.database
            found = database.read(checks.examine, database.address, self.store.bot).result()
        assert [finding for finding in found if finding.status == "error"] == []

    @rule()
    def reopen(self):
        self.store.close()
        self.store = self.open()

    @rule(key=KEYS, person=PEOPLE, id=st.none() | IDS, text=WORDS, at=TIMES)
    def add(self, key, person, id, text, at):
        room = self.rooms[key]
        dm = key == "ann" or room.is_anns
        person = "ann" if dm else person
        added = self.store.add(key, text, author_id=person, message_id=id, at=at, dm=dm)
        if id in room.ids:
            assert added is None
            return
        assert added.seq == room.append(text, at, person)
        room.is_anns = dm
        if id:
            room.ids[id] = added.seq

    @rule(key=KEYS, text=WORDS, id=IDS, tool=st.booleans())
    def answer(self, key, text, id, tool):
        self.add(key, "ben", None, text, datetime(2020, 1, 2, tzinfo=UTC))
        room = self.rooms[key]
        sent = self.store.add_response(key, reply(text, *["call"] * tool))
        room.answered(sent)
        self.turns += 1
        if id not in room.ids:
            self.store.link(sent, id)
            room.ids[id] = sent.seq
        if tool:
            room.answered(self.store.add_tool_result(key, "call", "done"))

    @rule(key=KEYS, text=WORDS)
    def chat(self, key, text):
        """Enough messages to fill a small window."""
        for _ in range(4):
            self.add(key, "ben", None, text, datetime(2020, 1, 3, tzinfo=UTC))
        self.asked = key, self.rooms[key], self.rooms[key].visible[-1], self.store.context(key)
        self.has_erased = False

    @rule(key=KEYS, text=WORDS, place=PLACES, forks=st.booleans())
    def take_back(self, key, text, place, forks):
        """A sequence that single steps seldom make: a rewind meets a summary and a late reply."""
        for _ in range(2):
            self.chat(key, text)
        self.summarize(key)
        if forks and key != "copy":
            self.fork(key, place)
        self.rewind(key, place)
        self.answer_late(text)
        for each in (key, "copy"):
            self.summarize(each)

    @rule(text=WORDS)
    def answer_late(self, text):
        if self.asked:
            (key, room, question, context), self.asked = self.asked, None
            sent = self.store.add_response(key, reply(text), context=context)
            self.turns += 1
            if room is not self.rooms.get(key) or (self.has_erased and not sent.seq):
                assert sent.seq == 0
                return
            room.answered(sent)
            is_rewound = question.rewound and question in room.lines
            room.lines[-1].rewound = is_rewound or question.seq <= room.hidden

    @rule(key=KEYS, place=PLACES)
    def rewind(self, key, place):
        room = self.rooms[key]
        if first := room.pick(place):
            later = [line for line in room.visible if line.seq >= first.seq]
            assert self.store.rewind(key, self.store.get(key, seq=first.seq)) == len(later)
            for line in later:
                line.rewound = True

    @rule(key=st.sampled_from(["general", "ann"]), place=PLACES)
    def fork(self, key, place):
        room = self.rooms[key]
        if not (last := room.pick(place)):
            return
        through = self.store.get(key, seq=last.seq)
        if self.rooms["copy"].last:
            with pytest.raises(InvalidInputError):
                self.store.fork(key, "copy", through=through)
            self.delete_channel("copy")
        copy = self.rooms["copy"]
        copy.lines = [replace(line) for line in room.visible if line.seq <= last.seq]
        copy.ids |= {id: seq for id, seq in room.ids.items() if seq in [x.seq for x in copy.lines]}
        copy.last, copy.is_anns, copy.owner = last.seq, key == "ann", copy.owner or room.owner
        copy.authors = dict(room.authors)
        copy.active = datetime.now(UTC)
        assert self.store.fork(key, "copy", through=through).messages == len(copy.lines)

    @rule(key=KEYS, person=PEOPLE)
    def give(self, key, person):
        self.rooms[key].owner = self.store.set_channel(key, owner_id=person).owner_id

    @rule(key=KEYS)
    def delete_channel(self, key):
        assert self.store.delete_channel(key) == len(self.rooms.pop(key, Room()).lines)

    @rule(key=KEYS)
    def summarize(self, key):
        def summarizer(previous, messages):
            return (previous or "") + "".join(f"<{m.seq} {m.text}>" for m in messages)

        self.shows_only_what_is_visible(key, self.store.summarize(key, summarizer, max_tokens=50))

    def shows_only_what_is_visible(self, key, text):
        visible = {(str(line.seq), line.text) for line in self.rooms[key].visible}
        assert set(re.findall(r"<(\d+) (\w+)>", text or "")) <= visible

    @rule(key=KEYS, id=IDS, text=WORDS, at=TIMES)
    def edit(self, key, id, text, at):
        self.store.edit(key, id, text, at=at)
        line = self.rooms[key].find(id)
        if line and at >= (line.edited_at or at):
            line.text, line.edited_at = text, at

    @rule(key=KEYS, id=IDS)
    def delete(self, key, id):
        room = self.rooms[key]
        seq = room.ids.setdefault(id, None)
        assert self.store.delete(key, id) == room.erase(lambda line: line.seq == seq)

    @rule(key=KEYS)
    def reset(self, key):
        self.store.reset(key)
        self.rooms[key].hidden = self.rooms[key].last

    @rule(person=PEOPLE)
    def forget_person(self, person):
        gone, self.has_erased = 0, True
        for key, room in list(self.rooms.items()):
            goes = (room.owner or (room.is_anns and "ann")) == person
            lost = room.erase(lambda x, goes=goes: goes or person in (x.author_id, x.asker))
            gone += lost
            if goes or (lost and not (room.lines or room.owner)):
                del self.rooms[key]
        assert self.store.forget(author_id=person, scrub=False).messages == gone

    @rule(key=KEYS)
    def forget_channel(self, key):
        assert self.store.forget(channel=key).messages == len(self.rooms.pop(key, Room()).lines)

    @rule(before=TIMES)
    def retain(self, before):
        gone, self.has_erased = 0, True
        for room in self.rooms.values():
            gone += (lost := room.erase(lambda line: line.at < before))
            if not room.lines and (lost or room.active < before):
                room.owner = None
        assert self.store.forget(before=before).messages == gone

    @rule(key=KEYS, word=WORDS)
    def read(self, key, word):
        room = self.rooms[key]
        found = self.store.search(word, channel=key, limit=100)
        assert {m.seq for m in found} == {line.seq for line in room.lines if line.text == word}
        visible = [line.seq for line in room.visible]
        assert [m.seq for m in self.store.recent(key, 3)] == visible[-3:]
        recalled = {
            m.seq for m in self.store.recall(list(self.rooms), word, limit=999) if m.channel == key
        }
        assert {line.seq for line in room.visible if line.text == word} <= recalled <= {*visible}
        owners = {key: room.owner for key, room in self.rooms.items() if room.owner}
        assert {c.channel: c.owner_id for c in self.store.channels() if c.owner_id} == owners
        assert (self.store.stats().input_tokens or 0) == 10 * self.turns

    @invariant()
    def the_log_is_the_models(self):
        stored = [(m.channel, m.seq, m.text, m.edited_at) for m in self.store.messages()]
        rooms = self.rooms.items()
        expected = [(key, x.seq, x.text, x.edited_at) for key, room in rooms for x in room.lines]
        assert sorted(stored) == sorted(expected)

    @invariant()
    def every_context_is_valid(self):
        for key, room in self.rooms.items():
            context = self.store.context(key, max_tokens=150, max_messages=4)
            assert {m.seq for m in context.messages} <= {line.seq for line in room.visible}
            assert len(context.messages) + context.dropped == len(room.visible)
            if context.messages:
                check_context(context)
                self.shows_only_what_is_visible(key, str(context.for_openai()))

    @invariant()
    def an_emptied_copy_is_let_go(self):
        """Whether it would still count as Ann's depends on traces that the model does not keep."""
        if (copy := self.rooms.get("copy")) and copy.is_anns and not copy.lines:
            self.delete_channel("copy")


@pytest.mark.parametrize("runs", [2, pytest.param(12, marks=pytest.mark.slow)])
def test_the_store_behaves_like_its_model(url, runs):
    bots = count()  # each run is another bot in the same database
    # To shrink a failure would take minutes.
    chosen = settings(max_examples=runs, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Verbs(url, next(bots)), settings=chosen)
