"""Whatever has happened in a channel, its context is a valid request within the budget."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from store import SyncHistoryStore, tokens
from tests.support import media, rules, wire
from tests.support import model_server as stub

numbers = itertools.count()
texts = st.one_of(
    st.sampled_from(["", " ", "ok", "a\nBob: yes", "记忆\x00\ud83d"]),
    st.integers(1, 400).map(lambda count: "word " * count),
)
ids = st.sampled_from(["a", "b", "a.b", "a_2", "a b", "调用", "x" * 70, "c__thought__" + "Q" * 600])
names = st.sampled_from(["look", "garden.water plants", "9", "天气", "n" * 200])
arguments = texts | st.sampled_from(
    ['{"a": 1}', '{"a": "once', "[1]", "null", '{"": {}}', '{"a": NaN}', '{"a": "\\ud83d"}']
)
calls = st.lists(st.tuples(ids, names, arguments), max_size=3)
formats = st.sampled_from(rules.FORMATS)
JPEG = media.saved(media.noise(9, 9), "JPEG")
images = st.sampled_from([wire.PNG, wire.PNG, b"", wire.PNG[:20], b"<svg/>", JPEG])
events = st.one_of(
    st.tuples(st.just("say"), texts, st.sampled_from(["Alice", "Bob", None]), st.integers(1, 3)),
    st.tuples(st.just("reply"), texts, formats, calls),
    st.tuples(st.just("reply"), texts, st.just("anthropic"), calls),
    st.tuples(st.just("result"), texts | images, ids, st.booleans()),
    st.tuples(st.just("picture"), formats, images),
    st.tuples(st.sampled_from(["ask", "link", "search", "delete", "rewind"])),
)
limits = st.fixed_dictionaries(
    {"max_tokens": st.sampled_from([700, 1500, 8000])},
    optional={
        "max_messages": st.integers(1, 9),
        "max_chars": st.sampled_from([3, 500]),
        "timestamps": st.just(True),
        "note": st.just("It is noon."),
    },
)
# For the last request of a history, which goes to a model that may have written none of it.
MODELS = {
    "anthropic": [stub.CLAUDE],
    "openai": [
        "gpt-4o",
        "mistral-large-latest",
        "llama-3.3-70b-versatile",
        stub.GEMINI,
        "deepseek-reasoner",
    ],
    "responses": ["gpt-5", "gpt-4.1"],
    "gemini": [stub.GEMINI, "gemini-2.5-flash"],
    "bedrock": [
        stub.BEDROCK_CLAUDE,
        "us.meta.llama4-maverick-17b-instruct-v1:0",
        "us.mistral.pixtral-large-2502-v1:0",
        "writer.palmyra-x5-v1:0",
    ],
    "ollama": [stub.QWEN],
}
LINK = [{"type": "image_url", "image_url": {"url": "https://a.test/a.png"}}]


class Bot:
    """A call is in flight from `ask` until `reply`. One with no result is a crash."""

    def __init__(self, history, limits):
        self.history, self.channel, self.limits = history, next(numbers), limits
        self.signatures, self.in_flight = rules.Signatures(), None

    def context(self, **options):
        return self.history.context(self.channel, system="Be brief.", **self.limits, **options)

    def say(self, words, author, author_id):
        self.history.add(self.channel, words, author=author, author_id=author_id)

    def link(self):
        self.history.add(self.channel, LINK, author="Alice")

    def picture(self, format, data):
        self.history.add_messages(self.channel, [wire.picture(format, data=data)])

    def search(self):
        call = stub.tool_use(f"s{next(numbers)}") | {"type": "server_tool_use"}
        self.history.add(self.channel, [call], role="assistant")

    def ask(self):
        self.in_flight = self.context()

    def reply(self, words, provider, calls):
        context, self.in_flight = self.in_flight or self.context(), None
        reply = wire.response(provider, words, calls, seal=f"{next(numbers):08}")
        if provider == "anthropic":
            self.signatures.issue(reply["content"], context.for_anthropic(), context.system)
        self.history.add_response(self.channel, reply, context=context)

    def result(self, content, id, is_error):
        if isinstance(content, bytes):
            content = wire.picture("anthropic", data=content)["content"]
        self.history.add_tool_result(self.channel, id, content, is_error=is_error)

    def delete(self):
        for message in self.history.recent(self.channel, 3)[:1]:
            self.history.delete(self.channel, message)

    def rewind(self):
        for message in self.history.recent(self.channel, 2)[:1]:
            self.history.rewind(self.channel, message)


@pytest.fixture(scope="module")
def history():
    with SyncHistoryStore(":memory:") as store:
        yield store


def check_history(history, happenings, limits):
    bot = Bot(history, limits)
    for name, *arguments in happenings:
        getattr(bot, name)(*arguments)
        context = bot.context()
        rules.check_context(context)
        bot.signatures.check(context.for_anthropic(), context.system)
        said = [b.get("text", "") for m in context.for_openai() for b in rules.blocks_of(m)]
        assert sum(map(tokens.count, said)) <= context.tokens <= limits["max_tokens"]
        log, shown = history.recent(bot.channel, 99), [m.seq for m in context.messages]
        assert len(shown) + context.dropped == len(log)
        assert not log or log[-1].seq in shown
    for format, models in MODELS.items():
        for model in models:
            first, again = (getattr(bot.context(model=model), f"for_{format}")() for _ in range(2))
            rules.check(format, first, model=model, may_end_with_reply=True)
            assert first == again
    rules.check_context(bot.context(tools=[]), tools=[])


@settings(max_examples=20)
@given(st.lists(events, min_size=5, max_size=20), limits)
def test_every_context_is_valid_and_holds_the_newest_message(history, happenings, limits):
    check_history(history, happenings, limits)


@pytest.mark.slow
@settings(max_examples=100)
@given(st.lists(events, min_size=10, max_size=30), limits)
def test_longer_histories_are_valid_too(history, happenings, limits):
    check_history(history, happenings, limits)
