import asyncio
import contextlib
import json
import resource
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from store import HistoryStore, InvalidInputError
from store.db.search import backlog
from store.search import terms

FINDS = [
    ("it's", "I think it's broken"),
    ("it's", "Well, it’s fine"),
    ("gateway/run.py", "see hermes/gateway/run.py:12"),
    ("50%", "about 50% done"),
    ("user@host", "ssh user@host now"),
    ("cafe", "meet at the Café"),
    ("café", "a cafe nearby"),
    ("记忆", "聊天记录记忆断裂问题"),
    ("猫", "我的猫叫小白"),
    ("python", "我用Python写的"),
    ("ラーメン", "昨日ﾗｰﾒﾝを食べた"),
    ("고양이", "우리 고양이는 귀엽다"),
    ("แมว", "ฉันรักแมวมาก"),
    ("बिल्ली", "मेरी बिल्ली काली है"),
    ("ПРИВЕТ", "привет, мир"),
    ("strasse lodz", "Straße in Łódź"),
    ("running", "she runs daily"),
    ("snake", "a snake_case name"),
    ("🎉", "we won🎉🎉"),
    *((emoji, f"now{emoji}") for emoji in ("⏰", "▶️", "🆗", "⭕", "↩️")),
    ("AND", "this and that"),
    ("x\x00y \ud83d", "x\x00y \ud83d"),
    ("f" * 5000, "f" * 5000),
]
ODD = ['"', "AND", "*", "a:b", "", " ", "'", "NEAR(a b)", "-a", "^a", "a & !b", "\\", "{a}", "§al"]


async def texts(history, query, **options):
    return [message.text for message in await history.search(query, **options)]


async def test_words_are_found_whatever_their_script_case_or_punctuation(history):
    for query, text in FINDS:
        stored = await history.add("c", text)
        assert stored in await history.search(query, channel="c"), query
        assert stored in await history.search(query), query


async def test_no_query_is_syntax_or_reaches_another_channel_or_bot(history, url):
    await history.add("mine", "nothing here", author="Al")
    await history.add("other", 'a:b AND " * NEAR', author="Al")
    async with HistoryStore(url, bot="rival") as rival:
        await rival.add("mine", 'a:b AND " * NEAR secret')
        assert len(await rival.search("secret")) == 1
    for query in [*ODD, "1:0", "secret", " ".join(map(str, range(5000)))]:
        assert await history.search(query, channel="mine") == []
        assert await history.recall("mine", query.replace("§al", "")) == []
        assert set(await texts(history, query)) <= {'a:b AND " * NEAR'}


async def test_a_match_holds_every_word_in_its_text(history):
    await history.add("c", "red fish", author="Blue")
    await history.add("c", "blue fish")
    assert await texts(history, "fish blue") == ["blue fish"]
    assert await texts(history, "fish", channel="unknown") == []
    assert await texts(history, "fish", limit=0) == []


async def test_the_closest_match_comes_first(history):
    best_first = ["the price fell 50%", "50 50", "50 apples", "I bought 50 apples and a pear"]
    for text in best_first:
        await history.add("c", text)
    assert await texts(history, "50%") == best_first
    assert await texts(history, "50%", channel="c", limit=2) == best_first[:2]


async def test_punctuation_counts_among_many_matches(history):
    await history.add("c", "I have written C++ for many years, and I still look things up")
    await history.add_messages("c", [{"role": "user", "content": "plan c"}] * 60)
    assert "C++" in (await texts(history, "C++", limit=1))[0]


async def test_the_escapes_of_a_json_result_hide_no_word(history):
    await history.add_tool_result("c", "a", json.dumps({"out": "first\nsecond café"}))
    for word in ("second", "café"):
        assert len(await history.search(word)) == 1, word


async def test_edits_and_deletions_show_at_once_and_a_reset_hides_nothing(history):
    await history.add("c", "apple", message_id=1)
    await history.add("c", "apple pie", message_id=2)
    assert len(await history.search("apple")) == 2
    await history.add("c", "apple tart", message_id=3)  # not indexed when it changes
    await history.edit("c", 1, "pear")
    await history.edit("c", 3, "pear tart")
    await history.delete("c", 2)
    await history.reset("c")
    assert await texts(history, "apple") == []
    assert await texts(history, "pear") == ["pear", "pear tart"]


async def test_a_change_while_a_batch_is_being_made_is_followed(history, sync, sql, monkeypatch):
    await history.add("c", "apple", message_id=1)
    await history.add("c", "banana", message_id=2)
    make, changes = terms.entry, [lambda: sync.edit("c", 1, "pear"), lambda: sync.delete("c", 2)]

    def change_and_make(*source):
        if changes:
            changes.pop()()
        return make(*source)

    monkeypatch.setattr(terms, "entry", change_and_make)
    assert await texts(history, "pear") == ["pear"]
    assert [terms.of_text(entry) for (entry,) in sql("select terms from history_search")] == [
        "pear"
    ]


async def test_rivals_index_a_backlog_of_many_batches_once(history, url, sql, monkeypatch):
    monkeypatch.setattr(backlog, "_MESSAGES", 7)
    monkeypatch.setattr(backlog, "_CHANNELS", 2)
    for channel, count in enumerate([30, 1, 1, 1, 9]):
        await history.add_messages(channel, [{"role": "user", "content": "word"}] * count)
    async with HistoryStore(url) as rival:
        found = await asyncio.gather(*(h.search("word", limit=99) for h in (history, rival)))
    assert [len(each) for each in found] == [42, 42]
    assert sql("select count(*) from history_search") == [(42,)]


async def test_an_index_of_another_version_is_made_anew(history, sql):
    await history.add("c", "apple")
    await history.search("apple")
    sql("update history_search set terms = 'stale'")
    sql("update history_channels set terms_version = 99")
    assert await texts(history, "apple") == ["apple"]
    assert await texts(history, "stale") == []


async def test_the_end_of_a_very_long_message_is_found(history):
    await history.add("c", "again and " * terms.MAX_TERMS + "needle")
    assert len(await history.search("needle")) == 1


async def test_a_search_with_nothing_to_index_needs_no_lock(sqlite_url):
    async with HistoryStore(sqlite_url, timeout=2) as history:
        await history.add("c", "apple")
        await history.search("apple")
        with closing(sqlite3.connect(sqlite_url)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            assert await texts(history, "apple") == ["apple"]
            assert len(await history.recall("c", "apple")) == 1


async def test_a_forgotten_person_leaves_no_word_in_index_or_summary(history, url, backend, sql):
    await history.add("c", "CANARY1", author="Zelda", author_id=1, message_id=1)
    for number in range(40):
        await history.add("c", f"Bob's line number {number}", author="Bob", author_id=2)

    def repeat(previous, messages):
        return previous or messages[0].text

    assert await history.search("canary1")
    assert await history.summarize("c", repeat, max_tokens=200) == "CANARY1"
    await history.edit("c", 1, "CANARY2")
    assert await history.search("canary1") == []
    context = await history.context("c", max_tokens=200, recall="CANARY1")
    assert "CANARY1" not in json.dumps(context.for_openai())
    assert await history.summarize("c", repeat, max_tokens=200) == "CANARY2"

    await history.forget(author_id=1)
    left = str([sql(f"select * from history_{table}") for table in ("search", "summaries")])
    if backend == "sqlite":
        left += str([path.read_bytes() for path in Path(url).parent.iterdir()])
    assert [word for word in ("canary", "anary1", "anary2", "zelda") if word in left.lower()] == []
    assert len(await history.search("line", limit=99)) == 40


async def test_a_query_must_be_text(history):
    with pytest.raises(InvalidInputError, match="query must be a str"):
        await history.search(None)
    with pytest.raises(InvalidInputError, match="question must be a str"):
        await history.recall("c", b"cat")


def test_the_command_prints_matches(cli):
    cli("add", "one", "a [red]cat[/red] \x1b[2J", "--author", "Al")
    cli("add", "two", "the red cats")
    assert "a [red]cat[/red] \\x1b[2J" in cli("search", "red", "cat").stdout
    found = json.loads(cli("search", "cat", "--channel", "two", "--json").stdout)
    assert [message["text"] for message in found] == ["the red cats"]
    nothing = cli("search", '"')
    assert (nothing.exit_code, nothing.stdout) == (0, "")
    assert "No message" in nothing.stderr


def test_channels_are_found_by_the_words_of_their_titles(sync):
    titles = ["Café recipes", "Education", "A recipe for 猫粮", "100% cafe", "Recipe three"]
    for key, title in enumerate(titles, 1):
        sync.set_channel(key, title=title, owner_id=8 if key == 5 else 7)
    sync.add("untitled", "recipe")

    def found(search, **options):
        return "".join(each.channel[0] for each in sync.channels(search=search, **options))

    queries = ["recipe CAFE", "recipes", "猫", "cat", "%", " "]
    assert [*map(found, queries)] == ["1", "135", "3", "", "", "12345u"]
    [first] = sync.channels(search="recipe", limit=1)
    assert found("recipe", after=first.cursor, limit=1) == "3"
    assert found("recipe", owner_id=7, newest_first=True) == "31"


@contextlib.contextmanager
def full_disk(backend, url, sql):
    if backend == "postgresql":  # whose disk a test cannot fill, so the server only says that it is
        sql("""CREATE FUNCTION is_full() RETURNS boolean LANGUAGE plpgsql
               AS $$ BEGIN RAISE disk_full; END $$""")
        sql("ALTER TABLE history_search ADD CONSTRAINT t CHECK (is_full())")
        yield
        sql("ALTER TABLE history_search DROP CONSTRAINT t")
        return
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path(f"{url}-wal").stat().st_size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_on_a_full_disk_a_search_reads_without_the_index(sync, sql, url, backend, caplog):
    cat = sync.add("c", "My cat is Miso")
    sync.add_messages("c", [{"role": "user", "content": "filler " * 30}] * 30)
    with full_disk(backend, url, sql):
        assert sync.search("cats") == sync.recall("c", "Which cat?", limit=1) == [cat]
        assert "Miso" in str(sync.context("c", recall="Which cat?", max_tokens=600).for_openai())
    assert "without the index" in caplog.text
    assert sql("SELECT COUNT(*) FROM history_search") == [(0,)]
    assert sync.search("cats") == [cat]
    assert sql("SELECT COUNT(*) FROM history_search") == [(31,)]
