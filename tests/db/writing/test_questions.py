"""Whom a reply answers: live, imported, restored, forked, and filled in by the upgrade."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from alembic import command as alembic
from alembic.config import Config

from store import SyncHistoryStore
from store.db.writing import cursors
from tests.support import programs
from tests.support.exchanges import reply

# Each script is what happens, and then the seq that each of its messages answers.
SCRIPTS = {
    "a plain exchange, and then an announcement": ("ann reply notice", "- 1 -"),
    "the bot opens": ("notice ann reply", "- - 2"),
    "the last of several speakers": ("ann bob reply notice", "- - 2 -"),
    "a tool run": ("ann call result call result reply notice", "- 1 1 1 1 1 -"),
    "someone speaks while a tool runs": ("ann call bob result reply notice", "- 1 - 1 1 -"),
    "someone speaks after the result": ("ann call result bob reply", "- 1 1 - 1"),
    "an unprompted run": ("call ann result reply", "- - - -"),
    "a system message between": ("ann system reply", "- - 1"),
    "reply_to names a question": ("ann bob reply>1 reply>2", "- - 1 2"),
    "reply_to names a reply": ("ann reply bob notice>2", "- 1 - 1"),
    "reply_to names nothing that is stored": ("ann reply>9", "- 1"),
    "another is answered while a tool runs": ("ann call bob reply>3 result reply", "- 1 - 3 1 1"),
    "a model is asked about the interruption": ("ann call bob result reply asked", "- 1 - 1 1 3"),
    "a model is asked while a tool runs": ("ann call bob asked result asked", "- 1 - 3 1 1"),
    "a model is asked with no question": ("ann reply asked", "- 1 -"),
    "a run is given up": ("ann call result tomorrow reply", "- 1 1 - 4"),
}
AUTHORS = {"ann": 1, "bob": 2, "tomorrow": 2}


def play(history, script, *, cold=False):
    calls = []
    for seq, word in enumerate(script.split(), 1):
        what, _, target = word.partition(">")
        ids = {"message_id": f"m{seq}", "reply_to": target and f"m{target}"}
        if cold:
            history.scope.database.read(cursors.take, history.bot, "c").result()
        if what in AUTHORS:
            at = datetime.now(UTC) + timedelta(days=what == "tomorrow")
            history.add("c", word, author_id=AUTHORS[what], at=at, **ids)
        elif what in ("notice", "system"):
            history.add("c", word, role="system" if what == "system" else "assistant", **ids)
        elif what == "result":
            history.add_tool_result("c", calls.pop(), word)
        elif what == "call":
            calls.append(f"t{seq}")
            history.add_response("c", reply(word, calls[-1]), **ids)
        else:
            context = history.context("c") if what == "asked" else None
            history.add_response("c", reply(word), context=context, **ids)


def links(history, channel="c"):
    return " ".join(str(message.question_seq or "-") for message in history.messages(channel))


@pytest.fixture
def played(sync, url):
    """A store for each script, under the script's name as its bot."""
    stores = {name: SyncHistoryStore(url, bot=name) for name in SCRIPTS}
    yield stores
    for history in stores.values():
        history.close()


EXPECTED = {name: expected for name, (_, expected) in SCRIPTS.items()}


def play_all(stores, **options):
    for name, history in stores.items():
        play(history, SCRIPTS[name][0], **options)


@pytest.mark.parametrize("cold", [False, True], ids=["one process", "a new process each time"])
def test_the_link_follows_the_rule_and_a_fork_keeps_it(played, cold):
    play_all(played, cold=cold)
    assert {name: links(history) for name, history in played.items()} == EXPECTED
    for history in played.values():
        history.fork("c", "copy")
    assert {name: links(history, "copy") for name, history in played.items()} == EXPECTED


def test_the_upgrade_links_old_rows_by_the_same_rule(sync, played, url, sql, monkeypatch):
    play_all(played)
    regenerate_twice(sync)
    turns = "SELECT question_seq FROM history_turns ORDER BY id"
    before = sql(turns)
    monkeypatch.setenv("HISTORY_STORE_URL", url)
    alembic.downgrade(Config(programs.ROOT / "alembic.ini"), "0006")
    alembic.upgrade(Config(programs.ROOT / "alembic.ini"), "head")
    assert {name: links(history) for name, history in played.items()} == EXPECTED
    assert (links(sync), sql(turns)) == ("- 1 1 1", before)


def regenerate_twice(history):
    history.add("c", "Why?")
    for _ in range(2):
        history.rewind("c", history.add_response("c", reply(), context=history.context("c")))
    history.add_response("c", reply(), context=history.context("c"))


def test_an_export_without_links_gets_them_by_the_same_rule(
    played, cli, tmp_path, new_url, command
):
    play_all(played)
    other, file = new_url(), tmp_path / "export.jsonl"
    for name, expected in EXPECTED.items():
        assert cli("--bot", name, "export", "--output", file).exit_code == 0
        head, *records = map(json.loads, file.read_text().splitlines())
        old = [{k: v for k, v in record.items() if k != "question_seq"} for record in records]
        file.write_text("".join(json.dumps(each) + "\n" for each in [head | {"version": 2}, *old]))
        assert command("--db", other, "--bot", name, "import", file).exit_code == 0
        with SyncHistoryStore(other, bot=name) as restored:
            assert links(restored) == expected, name


def test_an_import_is_linked_and_carries_on_from_what_is_stored(sync):
    call = {"id": "t", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    log = [
        {"role": "user", "content": "Look it up."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "user", "content": "lol"},
        {"role": "tool", "tool_call_id": "t", "content": "Found."},
        {"role": "assistant", "content": "Here it is."},
        {"role": "assistant", "content": "Good morning, all."},
    ]
    sync.import_legacy({"c": log[:4]})
    sync.import_legacy({"c": log})
    assert links(sync) == "- 1 - 1 1 -"


def test_the_items_of_one_reply_stay_together(sync):
    sync.add("c", "Look it up.")
    text = [{"type": "output_text", "text": "One moment.", "annotations": []}]
    sync.add_messages(
        "c",
        [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"},
            {"type": "message", "id": "msg_1", "role": "assistant", "content": text},
            {"type": "function_call", "call_id": "t", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "t", "output": "Found."},
        ],
    )
    assert set(links(sync).split()[1:]) == {"1"}


@pytest.mark.parametrize("with_context", [False, True])
def test_whoever_asked_pays_for_the_whole_run(sync, with_context):
    def respond(*calls):
        context = sync.context("c") if with_context else None
        sync.add_response("c", reply("On it.", *calls), context=context)

    sync.add("c", "Book a table.", author_id="ann")
    respond("t")
    sync.add("c", "lol", author_id="bob")
    sync.add_tool_result("c", "t", "Booked.")
    respond()
    assert (sync.stats(author_id="ann").turns, sync.stats(author_id="bob").turns) == (2, 0)


def test_replies_that_overtake_each_other_answer_what_their_contexts_asked(sync):
    contexts = []
    for person in ("ann", "bob"):
        sync.add("c", "Hello?", author_id=person)
        contexts.append(sync.context("c"))
    answers = [sync.add_response("c", reply(), context=each) for each in reversed(contexts)]
    assert [answer.question_seq for answer in answers] == [2, 1]


def test_a_question_that_is_stored_after_its_context_still_gets_its_reply(sync):
    play(sync, "bob reply")
    context = sync.context("c")
    sync.add("c", "This was sent beside the context.", author_id="ann")
    assert sync.add_response("c", reply(), context=context).question_seq == 3


def test_add_messages_names_the_author_of_its_user_messages(sync):
    said = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    stored = sync.add_messages("c", said, author_id=7)
    assert [(each.author_id, each.question_seq) for each in stored] == [("7", None), (None, 1)]
    assert sync.add_messages("copy", stored, author_id=8)[0].author_id == "7"


def test_a_call_records_what_its_context_showed(sync, sql):
    for number in range(30):
        sync.add("c", f"Line {number}." + " word" * 40)
    contexts = [sync.context("c", max_tokens=500, system=text) for text in ("A.", "A.", "B.", None)]
    for context in contexts:
        sync.add_response("c", reply(), context=context)
    sync.add_response("c", reply(), context=contexts[0], latency_ms=123_456)
    sync.add_response("c", reply())
    columns = "question_seq, first_seq, dropped, context_tokens, system_digest, latency_ms"
    *rows, given, bare = sql(f"SELECT {columns} FROM history_turns ORDER BY seq")
    for row, context in zip(rows, contexts, strict=True):
        assert row[:4] == (30, context.messages[0].seq, context.dropped, context.tokens)
        assert 0 <= row[5] < 60_000
    same, again, other, none = (row[4] for row in rows)
    assert (same == again != other, none) == (True, None)
    assert (given[5], bare) == (123_456, (None,) * 6)
