"""What holds of every window, over messages from ten tokens to three times the budget."""

import itertools

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from store import SyncHistoryStore
from tests.support import media, rules, wire
from tests.support.counting import counted, said
from tests.support.model_server import anthropic_reply, text, thinking, tool_use

BUDGET = 1500
SYSTEM = "Be brief."
ROOM = BUDGET - 10
SUMMARY = "They talked up to"
NO_SHRINKING = [Phase.generate]  # it would take minutes

numbers = itertools.count()
sizes = st.sampled_from([10, 10, 10, 30, 60, 150, 300, 600, 900, BUDGET, 3 * BUDGET])
small = st.sampled_from([10, 10, 60, 300])
events = st.one_of(
    st.tuples(st.just("say"), sizes, st.sampled_from(["Ann", "Bob"])),
    st.tuples(st.just("answer"), sizes, st.sampled_from([0, 0, 20, 900])),
    *[st.tuples(st.just("call"), small, st.lists(sizes, min_size=1, max_size=3), small)] * 2,
    st.tuples(st.just("interrupted_call"), sizes, sizes),
    st.tuples(st.just("work"), st.integers(3, 12), small),
    st.tuples(st.just("foreign_call"), st.sampled_from(rules.FORMATS), sizes),
    st.tuples(st.just("picture"), st.sampled_from([8, 900])),
    st.tuples(st.just("pin"), st.integers(0, 99)),
    st.tuples(st.sampled_from(["unpin", "summarize", "regenerate"])),
)


def words(size):
    """A text that is like no other at either end."""
    number = next(numbers)
    return f"start{number} " + "word " * (size - 6) + f"end{number}"


class Bot:
    """Unless it `gives_contexts` to `add_response`, its replies have no fingerprints."""

    def __init__(self, history, gives_contexts):
        self.history, self.channel, self.gives_contexts = history, "c", gives_contexts
        self.ratio = 1  # the most that the store may have learnt
        self.signatures = rules.Signatures()
        self.pins, self.summarized = [], set()
        self.last_asked = self.task = None  # the seqs of a question, and of an open run's (or 0)

    def context(self):
        return self.history.context(self.channel, system=SYSTEM, max_tokens=BUDGET)

    def reply(self, content, ratio=None):
        context = self.context()
        self.signatures.issue(content, context.for_anthropic(), SYSTEM)
        usage = {"input_tokens": round(ratio * counted(context))} if ratio else {}
        response = anthropic_reply(content, **usage)
        given = context if ratio or self.gives_contexts else None
        return self.history.add_response(self.channel, response, context=given)

    def say(self, size, author="Ann"):
        self.last_asked = self.history.add(self.channel, words(size), author=author).seq

    def picture(self, side):
        blocks = [text(words(10)), media.block(media.bomb(side))]
        self.last_asked = self.history.add(self.channel, blocks, author="Ann").seq

    def answer(self, size, thought):
        thoughts = [thinking(f"s{next(numbers)}", words(thought))] if thought else []
        self.reply([*thoughts, text(words(size))])
        self.task = self.last_asked = None

    def call(self, size, results, thought, between=lambda: None):
        calls = [tool_use(f"t{next(numbers)}", path="a.py", body=words(size)) for _ in results]
        self.reply([thinking(f"s{next(numbers)}", words(thought)), text(words(10)), *calls])
        self.task = self.last_asked or 0 if self.task is None else self.task
        between()
        for call, size in zip(calls, results, strict=True):
            self.history.add_tool_result(self.channel, call["id"], words(size))

    def interrupted_call(self, size, result):
        self.call(size, [result], 10, lambda: self.say(10, "Bob"))

    def work(self, steps, size):
        for _ in range(steps):
            self.call(10, [size], 10)

    def foreign_call(self, format, size):
        calls = [(f"f{next(numbers)}", "look", f'{{"body": "{words(size)}"}}')]
        response = wire.response(format, words(size), calls, seal=f"{next(numbers):08}")
        if format == "anthropic":
            response["content"] = response["content"][1:]  # its thinking would be bound to nothing
        reply = self.history.add_response(self.channel, response, context=self.context())
        self.task = self.last_asked or 0 if self.task is None else self.task
        self.history.add_tool_result(self.channel, reply.tool_calls[0].id, words(size))

    def pin(self, place):
        log = self.history.recent(self.channel, 999)
        if len(self.pins) < 3 and self.history.pin(self.channel, message := log[place % len(log)]):
            self.pins = [*{*self.pins, message.seq}]

    def unpin(self):
        if self.pins:
            assert self.history.unpin(self.channel, seq=self.pins.pop())

    def summarize(self):
        def summarizer(_previous, messages):
            self.summarized.update(message.seq for message in messages)
            return f"{SUMMARY} {words(messages[-1].seq * 20)}"

        self.history.summarize(self.channel, summarizer, context=self.context())
        log = {message.seq for message in self.history.recent(self.channel, 999)}
        assert log <= self.summarized | {message.seq for message in self.context().messages}

    def regenerate(self):
        first = self.context().for_anthropic()
        self.history.rewind(self.channel, self.reply([text(words(200))], ratio=1.4))
        assert self.context().for_anthropic() == first
        self.ratio = 1.45

    def check(self):
        context = self.context()
        rules.check_context(context)
        self.signatures.check(context.for_anthropic(), SYSTEM)
        assert counted(context) <= context.tokens <= BUDGET
        log, shown = self.history.recent(self.channel, 999), {m.seq for m in context.messages}
        assert len(shown) + context.dropped == len(log)
        assert {log[-1].seq, *self.pins, *filter(None, [self.task])} <= shown
        request = "\n".join(said(context))
        if (log[-1].tokens + 10) * self.ratio <= ROOM // 2:
            assert log[-1].text in request
        if context.dropped:
            assert context.tokens >= BUDGET / 2
            assert (SUMMARY in request) == bool(self.summarized)


def check_history(happenings, gives_contexts):
    with SyncHistoryStore(":memory:") as history:
        bot = Bot(history, gives_contexts)
        bot.say(30)
        for name, *arguments in happenings:
            getattr(bot, name)(*arguments)
            bot.check()


@settings(max_examples=2, phases=NO_SHRINKING)
@given(st.lists(events, min_size=6, max_size=10), st.booleans())
def test_every_window_keeps_the_rules(happenings, gives_contexts):
    check_history(happenings, gives_contexts)


@pytest.mark.slow
@settings(max_examples=20, phases=NO_SHRINKING)
@given(st.lists(events, min_size=10, max_size=25), st.booleans())
def test_longer_histories_keep_them_too(happenings, gives_contexts):
    check_history(happenings, gives_contexts)
