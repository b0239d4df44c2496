"""The lossless export, and restoring it."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from store import HistoryStore, InvalidInputError, SyncHistoryStore, models
from store.db.transfer import dumps
from store.db.transfer.records import RECORD_TYPES
from store.transfer import export, import_file
from tests.support import programs
from tests.support.archives import day, exported, fill, kinds, records, reply
from tests.support.media import encoded, png
from tests.support.programs import ROOT

# Written by the first release.
VERSION_1 = ROOT / "tests" / "data" / "exports" / "version_1.jsonl"

# What a restore makes anew or works out from the messages.
DERIVED_TABLES = {"history_keys", "history_rewrites", "history_tool_calls"}
DERIVED_TABLES |= {"history_media", "history_message_media"}  # a message's content is whole
DERIVED_TABLES |= {"history_askers", "history_erasures"}  # for the replies that are under way
DERIVED_TABLES |= {"history_vectors", "history_embedders"}
DERIVED_COLUMNS = {"id", "bot", "key", "day", "indexed_seq", "terms_version", "version"}


@pytest.fixture
def saved(sync, tmp_path):
    fill(sync)
    export(sync, tmp_path / "export.jsonl")
    return tmp_path / "export.jsonl"


def test_every_column_is_exported_or_can_be_derived():
    tables = models.Model.metadata.tables
    assert tables.keys() - {table.name for table in dumps.TABLES.values()} == DERIVED_TABLES
    for type, table in dumps.TABLES.items():
        fields = {dumps.RENAMED.get(name, name) for name in RECORD_TYPES[type].checks}
        assert set(table.c.keys()) - fields <= DERIVED_COLUMNS


def test_the_manual_names_every_field():
    manual = (ROOT / "docs" / "exporting.md").read_text(encoding="utf-8")
    names = {*RECORD_TYPES, *(name for kind in RECORD_TYPES.values() for name in kind.checks)}
    assert {name for name in names if f"`{name}`" not in manual} == set()


def test_a_message_is_one_record_with_its_content_as_json(saved):
    text = saved.read_text(encoding="utf-8")
    [call] = [m for m in records(text, "message") if m.get("stop_reason") == "tool_call"]

    assert call["content"] == [
        {"type": "tool_use", "id": "t1", "name": "sky", "input": {"z": 1e23, "a": "é"}}
    ]
    assert (call["message_id"], call["response_id"]) == ("B", "msg_1")
    assert [(r["message_id"], r.get("seq")) for r in records(text, "message_id")] == [
        ("_c", call["seq"]),
        ("a", call["seq"]),
        ("m10", 12),
        ("never seen", None),
    ]


def test_a_round_trip_gives_the_same_bytes_and_contexts(sync, saved, other_url):
    with SyncHistoryStore(other_url, bot="neighbour") as neighbour:
        neighbour.add("a", "takes the first id")
    with SyncHistoryStore(other_url) as target:
        assert import_file(target, saved, dry_run=True).added == sync.stats().messages
        assert target.channels() == []
        import_file(target, saved)
        again = import_file(target, saved)

        assert exported(target).encode() == saved.read_bytes()
        assert (again.added, again.already_there) == (0, sync.stats().messages)
        assert list(target.messages()) == list(sync.messages())
        assert target.stats() == sync.stats()
        for budget in (300, 8000):
            ours, theirs = (h.context("a", max_tokens=budget) for h in (sync, target))
            assert ours.for_anthropic() == theirs.for_anthropic()
        assert [hit.text for hit in target.search("mended")] == ["mended"]
        assert target.add("a", "again", message_id="m10") is None
        assert target.add("a", "next").seq == sync.add("a", "next").seq
    assert set(kinds(saved.read_text(encoding="utf-8"))) == {"header", "end", *RECORD_TYPES}


def test_an_export_joins_a_live_channel_only_with_append(sync, saved, url):
    with SyncHistoryStore(url, bot="other") as target:
        target.add("a", "live")
        with pytest.raises(InvalidInputError, match="--append"):
            import_file(target, saved)
        assert target.stats().messages == 1

        added = [import_file(target, saved, append=True).added for _ in range(2)]
        assert added == [sync.stats().messages, 0]
        assert target.stats().input_tokens == sync.stats().input_tokens


def test_channels_come_back_in_the_order_that_they_began(sync, url, tmp_path):
    for key in ("z", "a", "m"):
        sync.add(key, "hi")
    export(sync, tmp_path / "first.jsonl")
    with SyncHistoryStore(url, bot="other") as target:
        import_file(target, tmp_path / "first.jsonl")

        assert exported(target) == exported(sync)


async def test_imports_of_an_export_at_once_store_it_once(sync, saved, url):
    async with HistoryStore(url, bot="other") as one, HistoryStore(url, bot="other") as other:
        await asyncio.gather(one.channels(), other.channels())
        jobs = (asyncio.to_thread(import_file, h, saved, append=True) for h in (one, other))
        reports = await asyncio.gather(*jobs)
        turns = (await one.stats()).turns

    assert sorted(report.added for report in reports) == [0, sync.stats().messages]
    assert turns == sync.stats().turns


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_an_export_with_other_line_ends_is_still_one(saved, url, line_end):
    with SyncHistoryStore(url, bot="other") as target:
        expected = import_file(target, saved, dry_run=True)
        saved.write_bytes(saved.read_bytes().replace(b"\n", line_end))
        assert import_file(target, saved, dry_run=True) == expected


def test_a_damaged_export_is_refused_whole(saved, url):
    text = saved.read_text(encoding="utf-8")
    lines = text.splitlines(keepends=True)
    records = [json.loads(line) for line in lines]
    with SyncHistoryStore(url, bot="other") as target:
        for damaged, named in [
            (json.dumps(records), "one record on each line"),
            ("".join(json.dumps(r, indent=2) + "\n" for r in records), "one record on each line"),
            ("".join(lines[:-1]), "cut short"),
            (text[:-30], "cut short"),
            ("".join(lines[:5] + lines[6:]), "or lost"),
            ("".join(lines[:5] + lines[4:5] + lines[6:]), "comes twice"),
            ("".join(lines[:2] + lines[1:2] + lines[3:]), "comes twice"),
            (text + text, "More follows"),
            (text.replace('"version":3', '"version":4'), "Upgrade"),
            (text.replace('"seq":1,', '"seq":"1",'), "line 4: The field 'seq'"),
            (text.replace('"name":"sky",', ""), "The field 'content'"),
            (text.replace('"format":"anthropic"', '"format":"later"'), "upgrade history-store"),
            (text.replace('"channel":"a",', '"channel":"b",', 1), "channel that the file lacks"),
            (text.replace('"last_seq":2,', '"last_seq":1,', 1), "last_seq"),
        ]:
            saved.write_text(damaged, encoding="utf-8")
            with pytest.raises(InvalidInputError, match=named):
                import_file(target, saved)
        assert target.channels() == []


def test_a_filtered_export_holds_nothing_else_and_imports(sync, saved, url):
    export(sync, saved, author_id=2, since=day(2))

    assert kinds(saved.read_text(encoding="utf-8")) == ["header", "channel", "message", "end"]
    with SyncHistoryStore(url, bot="other") as target:
        import_file(target, saved)
        assert [message.text for message in target.messages()] == ["=1+1"]
    assert "Ada" not in exported(sync, channel="Zoë")


BUSY_BOT = """
    import asyncio, pathlib, sys
    from store import HistoryStore, SyncHistoryStore

    url, stop = sys.argv[1], pathlib.Path(sys.argv[2])

    async def write(history, channel):
        while not stop.exists():
            await history.add(channel, "live", author_id=7)

    def erase():  # this locks many channels in one transaction
        with SyncHistoryStore(url + "?application_name=eraser", timeout=60) as history:
            while not stop.exists():
                history.forget(author_id=7)

    async def main():
        async with HistoryStore(url, timeout=60) as history:
            await asyncio.gather(*(history.add(n, "first", author_id=8) for n in range(100)))
            print("writing", flush=True)
            await asyncio.gather(asyncio.to_thread(erase), *(write(history, n) for n in range(100)))

    asyncio.run(main())
"""


@pytest.mark.slow
def test_a_restore_into_100_busy_channels_does_not_deadlock(postgres_url, tmp_path, monkeypatch):
    monkeypatch.setattr("store.db.transfer.incoming.BATCH", 10)  # as with thousands of channels
    for round in range(3):
        with SyncHistoryStore(":memory:") as source:
            for channel in reversed(range(100)):
                source.add_response(channel, reply({"type": "text", "text": f"round {round}"}))
            export(source, tmp_path / f"{round}.jsonl")

    bot = programs.start(BUSY_BOT, postgres_url, tmp_path / "stop")
    try:
        assert bot.stdout.readline() == "writing\n"
        with SyncHistoryStore(postgres_url, timeout=60) as history:
            added = [
                import_file(history, tmp_path / f"{round}.jsonl", append=True).added
                for round in range(3)
            ]
    finally:
        (tmp_path / "stop").touch()
        ended = programs.finish(bot)

    assert added == [100] * 3
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_chat_apps_conversations_come_back_whole(sync, other_url, tmp_path):
    picture = {"type": "base64", "media_type": "image/png", "data": encoded(png(300, 200))}
    sync.set_channel("chat", title="Trip", owner_id="ada", metadata={"pinned": True})
    asked = sync.add("chat", [{"type": "image", "source": picture}], author_id="ada")
    sync.rewind("chat", sync.add_response("chat", reply({"type": "text", "text": "A dog?"})))
    sync.annotate(sync.add_response("chat", reply({"type": "text", "text": "A cat."})), {"up": 1})
    sync.fork("chat", "branch", through=asked)
    sync.set_channel("blank", owner_id="ada")
    sync.add_response("deleted", reply({"type": "text", "text": "Gone"}), message_id=1)
    sync.delete_channel("deleted")
    export(sync, tmp_path / "chats.jsonl")

    with SyncHistoryStore(other_url) as new, SyncHistoryStore(other_url, bot="live") as live:
        import_file(new, tmp_path / "chats.jsonl")
        live.add("chat", "here first")
        import_file(live, tmp_path / "chats.jsonl", append=True)

        assert exported(new) == exported(sync)
        assert [c.title for c in new.channels()] == [c.title for c in sync.channels()]
        assert new.recent("chat") == sync.recent("chat")
        assert new.recent("branch")[0].content == asked.content
        assert [m.text for m in live.recent("chat")] == ["here first", asked.text, "A cat."]
        assert live.recent("chat")[1].content == asked.content


def test_a_persons_export_has_their_channels_and_nobody_elses_title(sync):
    sync.set_channel("hers", title="Diary", owner_id="ada")
    sync.set_channel("his", title="Plans", owner_id="lin", metadata={"note": "private"})
    sync.add("his", "hello", author_id="ada")

    hers, his = records(exported(sync, author_id="ada"), "channel")
    assert (hers["title"], his.keys() & {"title", "owner_id", "metadata"}) == ("Diary", set())


def test_tool_calls_are_drawn_from_the_restored_messages(saved, url, sql):
    with SyncHistoryStore(url, bot="other") as target:
        import_file(target, saved)

    calls = sql("SELECT bot, call_id, name, status, result FROM history_tools ORDER BY bot")
    assert calls == [(bot, "t1", "sky", "ok", "blue") for bot in ("default", "other")]


def test_version_1_restores_whole(sync, sql):
    report = import_file(sync, VERSION_1)
    old, new = VERSION_1.read_text(encoding="utf-8"), exported(sync)

    assert (report.shape, report.added) == ("history-store export, version 1", 27)
    assert import_file(sync, VERSION_1).added == 0
    assert exported(sync) == new
    for type in ("channel", "message", "summary", "import", "turn", "ratio", "preference"):
        theirs = sorted(map(in_version_2_terms, records(old, type)), key=as_text)
        ours = [r | {"active_at": None} for r in records(new, type)]
        for record in ours:
            record.pop("question_seq", None)  # which the restore has worked out
        assert theirs and sorted(ours, key=as_text) == theirs
    ids = {(r["message_id"], r.get("seq")) for r in records(old, "message_id")}
    assert set(sql("SELECT message_id, seq FROM history_message_ids")) == ids
    calls = {(r["channel"], r["call_id"], r["status"]) for r in records(old, "tool_call")}
    assert set(sql("SELECT channel, call_id, status FROM history_tools")) == calls
    active = {r["channel"]: datetime.fromisoformat(r["active_at"]) for r in records(new, "channel")}
    assert active["hidden"] == day(1)
    assert active["empty"] <= datetime.now(UTC)


def in_version_2_terms(record):
    for name in ("blocks", "metadata", "pruning", "raw_usage"):
        if name in record:
            record["content" if name == "blocks" else name] = json.loads(record.pop(name))
    if record["type"] == "channel":
        record["total_tokens"] = record.pop("running_tokens")
    return record | {"active_at": None}


def as_text(record):
    return json.dumps(record, sort_keys=True)


def test_links_and_pins_survive_a_fork_and_a_restore(sync, url, tmp_path):
    sync.pin("c", sync.add("c", "Be careful", author_id="ann", message_id=1))
    sync.add("c", "Hello", author_id="ben")
    sync.add_response("c", reply({"type": "text", "text": "I will."}), reply_to=1)
    sync.fork("c", "fork")
    export(sync, tmp_path / "export.jsonl")
    with SyncHistoryStore(url, bot="other") as target:
        import_file(target, tmp_path / "export.jsonl")
        found = [(message.pinned, message.question_seq) for message in target.messages()]
    assert found == [(True, None), (False, None), (False, 1)] * 2


def test_an_answer_that_is_exported_without_its_question_can_still_be_erased(sync, url, tmp_path):
    sync.add("c", "Mine", author_id="ann", at=day(1))
    sync.add("c", "About Ann", role="assistant", at=day(3))
    sync.add("c", "Kept", author_id="ben", at=day(3))
    export(sync, tmp_path / "export.jsonl", since=day(2))
    with SyncHistoryStore(url, bot="other") as target:
        import_file(target, tmp_path / "export.jsonl")
        target.forget(author_id="ann")
        assert [message.text for message in target.messages()] == ["Kept"]
