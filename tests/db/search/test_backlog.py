"""Searching many channels, long messages, and messages that are not indexed."""

import asyncio

import pytest

from store import HistoryStore
from store.db.directory import find_channel
from store.db.search import backlog, index, unindexed
from store.db.search.scope import SearchScope
from store.memory import recall, search
from store.search import questions, terms

LINES = [
    ("a", "Ada", "the kettle is dying"),
    ("a", "Bob", "which kettles?"),
    ("b", "Ada", "Kettle, café and 猫"),
    ("b", "Bob", "nothing of note"),
    ("c", "Bob", "my kettle died"),
]


def find(sync, query, key=None, limit=10, **filters):
    found = search.find(sync.scope.database, sync.bot, key, query, limit, **filters)
    return sorted((message.channel, message.seq) for message in found)


def say(sync, lines):
    for channel, author, text in lines:
        guild = None if channel == "c" else "g"
        sync.add(channel, text, author=author, author_id=author, guild_id=guild)


def forbid_writing(monkeypatch):
    for module in (index.index_sqlite, index.index_postgres):
        monkeypatch.setattr(module, "is_writable", lambda _conn: False)


@pytest.mark.parametrize("writable", [True, False])
def test_filters_apply_before_the_limit_with_or_without_an_index(sync, sql, monkeypatch, writable):
    monkeypatch.setattr(search, "_RANKED", 1)
    say(sync, LINES[:1])
    sync.search("kettle")
    say(sync, LINES[1:])
    sql("UPDATE history_channels SET owner_id = 'Ada' WHERE key = 'a'")
    if not writable:
        forbid_writing(monkeypatch)
    assert find(sync, "kettle") == [("a", 1), ("a", 2), ("b", 1), ("c", 1)]
    assert find(sync, "kettle", limit=1) == [("c", 1)]
    assert find(sync, "die") == [("a", 1), ("c", 1)]
    assert find(sync, "猫 cafe") == [("b", 1)]
    assert find(sync, "kettle", limit=2, owner_id="Ada") == [("a", 1), ("a", 2)]
    for few in (100, 1):  # an author's messages are read if they are few
        monkeypatch.setattr(unindexed, "_FEW_MESSAGES", few)
        assert find(sync, "kettle", limit=1, author_id="Ada") == [("b", 1)]
        assert find(sync, "kettle", "a", limit=1, author_id="Ada") == [("a", 1)]
        assert find(sync, "kettle", guild_id="g", author_id="Bob") == [("a", 2)]
    assert find(sync, "kettle", "c", guild_id="g") == []
    assert sql("SELECT COUNT(*) FROM history_search") == [(5 if writable else 1,)]


def test_recall_ranks_alike_however_much_is_indexed(sync):
    def recalled(conn):
        channel = find_channel(conn, sync.bot, "a")
        found = recall.relevant(
            conn, [channel], questions.read("What did Ada say of the kettle?"), 9, 99
        )
        return [message.seq for message in found]

    say(sync, LINES[:2])
    sync.search("kettle")
    say(sync, [("a", author, text) for _, author, text in LINES * 2])
    partly = sync.scope.database.read(recalled).result()
    sync.search("kettle")
    assert partly == sync.scope.database.read(recalled).result()
    assert len(partly) == 5  # one of each text


def test_a_word_is_found_however_common_it_is_among_the_newest(sync, monkeypatch):
    monkeypatch.setattr(search, "_RANKED", 3)
    said = ["old"] * 3 + [f"any {'' if n % 4 else 'fourth'}" for n in range(1, 13)]
    sync.add_messages("c", [{"role": "user", "content": text} for text in said])
    for word, seqs in {"any": [13, 14, 15], "fourth": [7, 11, 15], "old": [1, 2, 3]}.items():
        assert [seq for _, seq in find(sync, word, limit=3)] == seqs


@pytest.mark.slow
def test_small_channels_are_indexed_many_at_a_time(sync, sql, monkeypatch):
    sync.import_legacy({number: [("hello", f"reply{number}")] for number in range(1200)})
    batches, store = [], index._store
    monkeypatch.setattr(index, "_store", lambda *args: (batches.append(args[2]), store(*args)))
    assert [message.channel for message in sync.search("reply777")] == ["777"]
    assert [len(batch) for batch in batches] == [500, 500, 200]
    assert sql("SELECT COUNT(*) FROM history_search") == [(2400,)]


def test_a_batch_ends_where_its_messages_grow_too_long(sync, monkeypatch):
    monkeypatch.setattr(backlog, "_TOKENS", 50)
    for channel, words in [("a", 1), ("b", 1), ("b", 60), ("b", 60), ("b", 1), ("c", 1)]:
        sync.add(channel, "word " * words)

    def batches(conn):
        left, taken = backlog.spans(conn, SearchScope(sync.bot)), []
        while left:
            taken.append([span[1:] for span in backlog.take(conn, left)])
        return taken

    assert sync.scope.database.read(batches).result() == [
        [("a", 0, 1)],
        [("b", 0, 2)],
        [("b", 2, 3)],
        [("b", 3, 4), ("c", 0, 1)],
    ]


@pytest.mark.parametrize("filler", ["\n", "\u0301\u0316", "\u0f73"])
def test_no_step_of_folding_grows_with_the_text(filler, monkeypatch):
    """Normalising takes quadratic time in a run of marks, and holds every other thread up."""
    lengths, fold = [], terms._fold_part
    monkeypatch.setattr(terms, "_fold_part", lambda part: lengths.append(len(part)) or fold(part))
    assert terms.split(f"é{filler * 20_000} needle")[-1] == "needl"
    assert max(lengths) < 1000


@pytest.mark.slow
async def test_other_calls_go_on_while_a_million_marks_are_indexed(sqlite_url):
    async with HistoryStore(sqlite_url) as history:
        await history.add("marks", "a" + "\u0301\u0316" * 500_000 + " needle")
        await history.add("breaks", "\n" * 1_000_000 + "needle")
        search, meanwhile = asyncio.ensure_future(history.search("needle")), 0
        while not search.done():
            await history.add("other", "hello")
            meanwhile += 1
        assert {message.channel for message in search.result()} == {"marks", "breaks"}
        assert meanwhile > 3
