"""Whatever people have done, `forget` takes all that is one person's and nothing of another's.

Every text is a word of its own, and the test notes whose it is as it writes it.
"""

import itertools
import re
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from store import SyncHistoryStore
from tests.support.archives import exported
from tests.support.exchanges import reply

WORD = re.compile(r"mk\d{5}z")
NUMBERS = itertools.count()


@dataclass
class Chat:
    details: dict
    owner: str | None = None
    speaker: str | None = None  # in a DM that is no fork, nobody else speaks
    questions: list = field(default_factory=list)


class World:
    def __init__(self, history, draw):
        self.history, self.draw = history, draw
        self.people = ann, ben, cy = [f"{name}{history.bot}q" for name in ("ann", "ben", "cy")]
        self.whose = {}  # None for what the bot says unprompted
        self.has_no_id = set()  # the words of lines without an id, and of the answers to them
        self.under_way = []
        self.chats = {
            "hall": Chat({"guild_id": 1, "dm": False}),
            "unmarked": Chat({}),
            ann: Chat({"dm": True}, speaker=ann),
            "room": Chat({"dm": True}, speaker=ben),
            "notes": Chat({}, owner=ann),
            ben: Chat({}, owner=cy),  # its key is another person's id by chance
        }
        self.free = list(self.chats)  # those in which no exchange is under way
        for key, chat in self.chats.items():
            history.set_channel(key, owner_id=chat.owner)
            if person := chat.owner or chat.speaker:
                self.exchange(key, person)
                history.set_channel(key, title=self.word(person), metadata={"a": self.word(person)})

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def word(self, person, has_id=True):
        word = f"mk{next(NUMBERS):05}z"
        self.whose[word] = person
        if not has_id:
            self.has_no_id.add(word)
        return word

    def say(self, key, person):
        return self.history.add(key, self.word(person), author_id=person, **self.chats[key].details)

    def someone(self, key):
        return self.chats[key].speaker or self.one_of(*self.people)

    def exchange(self, key, person=None, may_pause=False):
        history, person = self.history, person or self.someone(key)
        question, has_id = self.say(key, person), self.one_of(True, True, True, False)
        if has_id:
            self.chats[key].questions.append(question)
        else:
            history.add_messages(key, [{"role": "user", "content": self.word(person, False)}])
        run = self.run(key, person, has_id)
        for _ in run:
            if may_pause and self.one_of(False, True):
                self.free.remove(key)
                self.under_way.append(run)
                return
            if self.one_of(False, False, True):
                self.say(key, self.someone(key))

    def run(self, key, person, has_id):
        """Pauses while the model or a tool is at work. Stops if its chat has been erased."""
        history = self.history
        for calls in [*[["t1"]] * self.one_of(0, 0, 1, 2), []]:
            context = history.context(key)
            yield
            response = reply(self.word(person, has_id), *calls)
            if not history.add_response(key, response, context=context).seq:
                return
            if calls:
                yield
                if not history.add_tool_result(key, "t1", self.word(person, has_id)).seq:
                    return

    def slow_exchange(self, key):
        if len(self.free) > 1:
            self.exchange(key, may_pause=True)

    def post(self, key):
        self.exchange(key)
        if self.history.recent(key, 1)[0].role == "assistant":
            self.history.add(key, self.word(None), role="assistant")

    def fork(self, key):
        new, chat = f"fork{len(self.chats)}", self.chats[key]
        owner = self.one_of(chat.owner, *self.people)
        self.history.fork(key, new)
        self.history.set_channel(new, owner_id=owner)
        if owner and self.one_of(False, True):
            self.history.set_channel(new, title=self.word(owner))
        self.chats[new] = Chat(chat.details, owner)
        self.free.append(new)

    def rename(self, key):
        if person := self.chats[key].owner or self.chats[key].speaker:
            self.history.set_channel(key, title=self.word(person))

    def delete(self, key):
        if questions := self.chats[key].questions:
            self.history.delete(key, self.one_of(*questions))

    def rewind(self, key):
        self.exchange(key)
        if questions := self.chats[key].questions:
            self.history.rewind(key, questions[-1])

    def reset(self, key):
        self.history.reset(key)

    def summarize(self, key):
        def summarizer(previous, messages):
            return " ".join([previous or "", *(message.text for message in messages)])

        self.history.search("anything", channel=key)
        self.history.summarize(key, summarizer, max_tokens=120)

    def held(self):
        """The words in each channel."""
        words = {
            c.channel: set(WORD.findall(f"{c.title} {c.metadata}")) for c in self.history.channels()
        }
        for message in self.history.messages():
            words[message.channel].update(WORD.findall(message.text))
        return words


STEPS = st.sampled_from(
    [World.exchange, World.fork, World.slow_exchange, World.post, World.delete] * 2
    + [World.rename, World.rewind, World.reset, World.summarize]
)


@pytest.mark.slow
@settings(max_examples=12, phases=[Phase.generate])  # shrinking would take many minutes
@given(st.data())
def test_a_person_goes_whole_and_everybody_else_stays(sync, url, everything, data):
    with SyncHistoryStore(url, bot=f"{next(NUMBERS)}") as history:
        world = World(history, data.draw)
        for step in data.draw(st.lists(STEPS, min_size=8, max_size=20)):
            step(world, world.one_of(*world.free))
        person, before, calls = world.one_of(*world.people), world.held(), history.stats().turns
        speakers = {key: set() for key in before}
        for message in history.messages():
            speakers[message.channel].add(world.whose[WORD.search(message.text)[0]])

        preview = history.forget(author_id=person, dry_run=True)
        erased = history.forget(author_id=person)
        assert (preview, history.stats().turns) == (replace(erased, scrubbed=None), calls)
        for run in world.under_way:
            list(run)

        after = world.held()
        named = re.match(r"Channel (.*) may|", erased.warning or "")[1] or ""
        for key, words in before.items():
            chat, left = world.chats[key], after.get(key, set())
            theirs = {word for word in left if world.whose[word] == person}
            is_alone = speakers[key] <= {person, None}
            if person in (chat.owner, chat.speaker):
                assert key not in after
            elif not (chat.details.get("dm") and is_alone and not chat.owner):
                assert {word for word in words if world.whose[word] != person} <= left
            assert theirs <= world.has_no_id
            if theirs or (
                is_alone and person in speakers[key] and None in map(world.whose.get, left)
            ):
                assert key in named.split(", ")

        staying = set().union(*after.values())
        gone = {word for word, whose in world.whose.items() if whose == person} - staying
        requests = [history.context(key, max_tokens=120).for_openai() for key in after]
        stored = everything()
        assert gone & set(WORD.findall(f"{requests} {exported(history)} {stored}")) == set()
        assert person in world.chats or person not in stored
        assert history.stats(author_id=person).turns == 0
