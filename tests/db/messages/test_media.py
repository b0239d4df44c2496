"""Attachments are stored once, outside their rows, come back exactly, and go with their message."""

import base64
import contextlib
import json
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from store import SyncHistoryStore
from store.db.messages import media as stored_media
from tests.support import model_server as stub
from tests.support.media import block, encoded, pdf, png

CAT, DOG = png(40, 40, seed=1), png(40, 40, seed=2)
FORMATS = ("anthropic", "openai", "responses", "gemini", "bedrock", "mcp")
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def captioned(content, words="my cat"):
    return [stub.text(words), block(content)]


@pytest.fixture
def files(sql):
    return lambda: sorted(bytes(data) for (data,) in sql("SELECT data FROM history_media"))


def test_every_format_shares_one_copy_and_comes_back_exactly(sync, sql, files):
    given = [[block(CAT, format=format)] for format in FORMATS]
    given += [[block(pdf(), "application/pdf", format)] for format in FORMATS]
    given.append([block(base64.urlsafe_b64encode(CAT).decode(), format="gemini")])
    assert [sync.add("c", content).content for content in given] == given
    assert [message.content for message in sync.recent("c", 99)] == given
    for_langchain = [{"type": "image", "base64": encoded(CAT), "mime_type": "image/png"}]
    assert sync.add("c", for_langchain, format="langchain") == sync.recent("c", 1)[0]
    assert files() == sorted([CAT, pdf()])
    rows = str(sql("SELECT blocks FROM history_messages"))
    assert encoded(CAT)[:12] not in rows and "JVBER" not in rows


def test_each_way_of_reading_gives_the_original(sync):
    sync.add("c", content := captioned(CAT), message_id=7)
    summarized = []
    found = [
        *sync.recent("c"),
        *sync.messages(),
        *sync.search("cat"),
        *sync.recall("c", "Which cat?"),
        *sync.context("c").messages,
        sync.get("c", message_id=7),
        sync.annotate(sync.get("c", seq=1), {"liked": True}),
    ]
    sync.add_messages("c", [{"role": "user", "content": "word " * 90}] * 9)
    sync.summarize("c", lambda _, messages: summarized.extend(messages) or "Ok", max_tokens=400)
    assert [message.content for message in (*found, summarized[0])] == [content] * 8


def test_odd_data_comes_back_as_it_was_written(sync):
    sync.add("c", [block(CAT)])
    [stored] = sync.scope.on("c").read_autocommit(_rows).result()
    reference = json.loads(stored)[0]["source"]["data"]
    odd = [base64.encodebytes(CAT).decode(), encoded(b"a").rstrip("="), 'né "64"\\', "", reference]
    given = [[stub.text(reference), block(data)] for data in odd]
    for content in given:
        sync.add("c", content)
    assert [message.content for message in sync.recent("c", len(odd))] == given


def _rows(conn):
    return conn.exec_driver_sql("SELECT blocks FROM history_messages").scalars().all()


def test_what_a_model_reads_as_text_stays_in_its_row(sync, files):
    arguments = {"data": encoded(CAT), "mime_type": "image/png"}
    sync.add("c", [block(b"a,b", "text/csv", "gemini")])
    sync.add("c", [stub.tool_use("t1") | {"input": arguments}], role="assistant")
    assert files() == []
    asked, called, _ = sync.context("c").for_openai()
    assert asked["content"] == "a,b"
    assert json.loads(called["tool_calls"][0]["function"]["arguments"]) == arguments


def test_an_image_that_a_model_drew_is_kept_outside_too(sync, files):
    drawn = {"type": "image_generation_call", "id": "ig_1", "result": encoded(CAT)}
    sync.add("c", "Draw a cat")
    sync.add_response("c", stub.responses_reply([drawn]))
    assert files() == [CAT]
    assert sync.context("c").for_responses()[-1] == drawn
    assert "ig_1" not in str(sync.context("c", media=False).for_responses())


def test_a_shared_file_goes_with_its_last_message(sync, files):
    first, second = sync.add("c", captioned(CAT)), sync.add("c", [block(CAT), block(DOG)])
    sync.add("other", [block(DOG)])
    sync.delete("c", second)
    assert files() == sorted([CAT, DOG])  # the dog is the other channel's own copy
    assert sync.recent("c") == [first]
    sync.delete("c", first)
    assert files() == [DOG]


def test_an_edit_exchanges_the_files(sync, files):
    sync.add("c", [block(CAT), block(DOG)], message_id=1)
    assert sync.edit("c", 1, kept := [block(DOG), block(pdf(), "application/pdf")])
    assert (files(), sync.recent("c")[0].content) == (sorted([DOG, pdf()]), kept)
    assert sync.edit("c", 1, "Never mind")
    assert files() == []


@pytest.mark.parametrize(
    "erase",
    [
        lambda history: history.forget(author_id=1),
        lambda history: history.forget(channel="c"),
        lambda history: history.forget(guild_id=9),
        lambda history: history.forget(before=LONG_AGO + timedelta(days=1)),
        lambda history: history.delete_channel("c"),
    ],
    ids=["person", "channel", "guild", "age", "delete_channel"],
)
def test_every_erasure_takes_the_files(sync, sql, files, erase):
    sync.add("c", captioned(CAT), author_id=1, guild_id=9, at=LONG_AGO)
    sync.add("c", "Nice", author_id=2)
    sync.add("other", captioned(DOG), author_id=2)
    erase(sync)
    assert files() == [DOG]
    assert sql("SELECT COUNT(*) FROM history_message_media") == [(1,)]


def test_forgetting_leaves_no_trace_of_a_file_on_the_disk(sqlite_url):
    def is_on_disk():
        return any(CAT[200:240] in path.read_bytes() for path in Path(sqlite_url).parent.iterdir())

    with SyncHistoryStore(sqlite_url) as history:
        history.add("c", [block(CAT)], author_id=1)
        assert is_on_disk()
        assert history.forget(author_id=1).scrubbed
        assert not is_on_disk()


def test_a_fork_has_its_own_copy(sync, files):
    sync.add("c", content := captioned(CAT))
    sync.fork("c", "d")
    sync.delete_channel("c")
    assert (files(), sync.recent("d")[0].content) == ([CAT], content)


@pytest.mark.slow
def test_exports_copies_and_imports_carry_the_files(sync, url, command, tmp_path):
    given = [[block(CAT)], captioned(DOG)]
    for content in given:
        sync.add("c", content)
    archive, chat = tmp_path / "all.jsonl", tmp_path / "chat.json"
    chat.write_text(json.dumps({"c": [{"role": "user", "content": each} for each in given]}))
    restored, copied, imported = (tmp_path / f"{name}.db" for name in "abc")
    for arguments in (
        (url, "export", archive),
        (restored, "import", archive),
        (url, "copy", url, copied),
        (imported, "import", chat),
        (url, "import", chat),  # it has them already
    ):
        done = command("--db", *arguments)
        assert done.exit_code == 0, done.stderr
    assert len(sync.recent("c")) == 2
    for path in (restored, copied, imported):
        with SyncHistoryStore(path) as history:
            assert [message.content for message in history.recent("c")] == given
        with contextlib.closing(sqlite3.connect(path)) as database:
            assert database.execute("SELECT COUNT(*) FROM history_media").fetchall() == [(2,)]


def test_long_logs_and_forks_are_read_a_few_files_at_a_time(sync, monkeypatch):
    given = [[block(png(40, 40, seed))] for seed in range(7)]
    sync.add_messages("c", [{"role": "user", "content": content} for content in given])
    monkeypatch.setattr(stored_media, "_PAGE_BYTES", len(CAT))
    batches, originals = [], stored_media.originals
    monkeypatch.setattr(
        stored_media, "originals", lambda *a: batches.append(len(a[2])) or originals(*a)
    )
    sync.fork("c", "d")
    assert [message.content for message in sync.messages("d")] == given
    assert max(batches) == 2


def test_check_finds_files_that_sql_has_parted_from_their_messages(sync, sql, cli):
    def errors():
        found = json.loads(cli("check", "--json").stdout)
        return {each["check"] for each in found if each["status"] == "error"}

    sync.add("c", [block(CAT)])
    assert errors() == set()
    sql("UPDATE history_media SET digest = 'another'")
    assert errors() == {"attachments", "files"}


def test_a_turn_without_media_never_looks_for_any(sync, sql):
    sql("DROP TABLE history_message_media")
    sql("DROP TABLE history_media")
    sync.add("c", [{"type": "image_url", "image_url": {"url": "https://a.test/a.png"}}])
    call = stub.tool_use("t1") | {"input": {"data": "none", "url": "https://a.test"}}
    sync.add("c", [call], role="assistant")
    result = sync.add_tool_result("c", "t1", "Done")
    assert len(sync.context("c").messages) == len(sync.recent("c")) == 3
    assert sync.edit("c", result, "Failed") and sync.delete("c", result)
