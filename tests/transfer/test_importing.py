"""What an import does to a store that may hold some of it already."""

import asyncio
import json
import tracemalloc
from collections import defaultdict, deque
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from store import HistoryStore, LegacyHistory, SyncHistoryStore
from store.db.transfer.overlap import continued
from store.errors import InvalidInputError
from store.transfer import import_file


def pairs(*numbers):
    return {42: [(f"q{number}", f"a{number}") for number in numbers]}


def log(*days, ids=False):
    return {
        7: [
            {"role": "user", "content": "hi", "time": f"2026-03-{day:02}"}
            | ({"message_id": day} if ids else {})
            for day in days
        ]
    }


def texts(sync, channel=42):
    return " ".join(message.text for message in sync.messages(channel))


async def test_a_live_dict_moves_in_with_one_call(history, sql):
    data = defaultdict(deque, {42: deque([("ok", "ok"), ("ok", "ok"), ("", "Tea?")]), 43: deque()})
    report = await history.import_legacy(data)

    assert (report.channels, report.added, report.roles) == (1, 5, {"user": 2, "assistant": 3})
    assert report.skipped == {"empty conversations": 1, "empty messages": 1}
    assert "pairs" in report.shape
    assert [(c.channel, c.dm) for c in await history.channels()] == [("42", True)]
    assert sql("select distinct sent_at, day from history_messages") == [(None, None)]


def test_legacy_history_reads_imported_pairs_back(sync, url):
    data = {42: [("q", ""), ("", "a"), ("q", "a")]}
    sync.import_legacy(data)

    assert list(LegacyHistory(url)[42]) == data[42]


def test_a_later_dump_adds_what_follows_the_longest_overlap(sync):
    added = [
        sync.import_legacy(pairs(*dump)).added
        for dump in [(1, 2, 2), (2, 2, 2, 3), (1, 2, 2), (2, 3), (1, 4)]
    ]

    assert added == [6, 4, 0, 0, 4]
    assert texts(sync) == "q1 a1 q2 a2 q2 a2 q2 a2 q3 a3 q1 a1 q4 a4"


@given(st.lists(st.integers(0, 1), max_size=9), st.lists(st.integers(0, 1), max_size=9))
def test_the_overlap_is_the_longest(old, new):
    holds = any(old[start : start + len(new)] == new for start in range(len(old) + 1))
    ends = max(n for n in range(min(len(old), len(new)) + 1) if old[len(old) - n :] == new[:n])

    assert continued(old, new) == (len(new) if holds else ends)


def test_a_pinned_system_message_does_not_hide_the_overlap(sync):
    for window in ("ab", "bc"):
        sync.import_legacy({42: [("system", "S"), *(("user", text) for text in window)]})

    assert texts(sync) == "S a b c"


def test_a_pinned_opening_does_not_hide_the_overlap(sync):
    for dump in [(0, 1, 2, 3), (0, 2, 3, 4), (0, 2, 3, 4)]:
        sync.import_legacy(pairs(*dump))

    assert texts(sync) == "q0 a0 q1 a1 q2 a2 q3 a3 q4 a4"


@pytest.mark.parametrize(
    ("first", "later", "added"),
    [((0, 1, 2, 3, 4), (0, 2, 3), 6), ((0, 1, 2), (0, 2, 3), 6), ((0, 1, 2, 0), (0, 2, 0), 4)],
)
def test_repeats_are_not_taken_for_a_pinned_opening(sync, first, later, added):
    sync.import_legacy(pairs(*first))

    assert sync.import_legacy(pairs(*later)).added == added


def test_a_pair_with_a_known_id_is_there_whole(sync):
    for name, size in [("ada", 1), ("ada_l", 2)]:
        rows = [{"name": name, "msg_id": n + 1, "q": f"q{n}", "a": f"a{n}"} for n in range(size)]
        sync.import_legacy({42: rows})

    assert texts(sync) == "q0 a0 q1 a1"


def test_a_pair_that_was_logged_twice_is_stored_once(sync):
    halves = [("q", "a"), ("q", "a"), ("q", "b"), ("r", "a")]
    sync.import_legacy({42: [{"message_id": 1, "q": q, "a": a} for q, a in halves]})

    assert texts(sync) == "q a b r a"


def test_a_kind_of_str_is_stored_as_its_text(sync):
    sync.import_legacy({Markup("42"): [{"q": Markup("<b>"), "a": "yo", "name": Markup("Ada")}]})

    assert texts(sync) == "<b> yo"


def test_the_same_words_at_another_time_are_a_real_repeat(sync):
    assert [sync.import_legacy(log(*days)).added for days in [(1, 2), (2, 3), (4,)]] == [2, 1, 1]


def test_importing_behind_live_messages_needs_append(sync):
    sync.import_legacy(pairs(1, 2))
    sync.add(42, "live")

    assert sync.import_legacy(pairs(1, 2)).added == 0
    with pytest.raises(InvalidInputError, match=r"'42'.*live.*--append"):
        sync.import_legacy({1: [("hi", "Hello")]} | pairs(2, 3))
    assert len(sync.channels()) == 1
    assert sync.import_legacy(pairs(2, 3), append=True).added == 2
    assert sync.import_legacy(pairs(2, 3), append=True).added == 0
    assert texts(sync) == "q1 a1 q2 a2 live q3 a3"


def test_what_the_bot_stored_live_is_already_there(sync):
    sync.add(42, "q1", author="Ada")
    sync.add(42, "a1", role="assistant")

    assert sync.import_legacy(pairs(1)).already_there == 2


@pytest.mark.parametrize(
    ("newer", "older"),
    [(pairs(2, 3), pairs(1, 2)), (log(5), log(1)), (log(5, ids=True), log(1, ids=True))],
)
def test_older_history_does_not_pass_for_recent(sync, newer, older):
    sync.import_legacy(newer)
    with pytest.raises(InvalidInputError, match=r"later messages.*--append"):
        sync.import_legacy(older)


def test_importing_again_undoes_no_edit_or_delete(sync):
    sync.import_legacy(pairs(1, 2))
    first, second, *_ = sync.recent(42)
    sync.delete(42, second)
    sync.edit(42, first, "mended")

    assert sync.import_legacy(pairs(1, 2)).added == 0
    assert texts(sync) == "mended q2 a2"


def test_an_id_that_was_deleted_stays_out(sync):
    sync.delete(7, 2)

    assert sync.import_legacy(log(1, 2, 3, ids=True)).added == 2


def test_a_deleted_id_stays_out_when_other_messages_have_none(sync, sql):
    sync.delete(7, 2)
    report = sync.import_legacy({7: [*log(1)[7], *log(2, 3, ids=True)[7]]})

    assert (report.added, report.already_there) == (2, 1)
    assert sql("select first_seq, last_seq from history_imports") == [(1, 2)]


def test_the_digest_is_the_one_that_earlier_releases_stored(sync, sql):
    sync.import_legacy({7: [*log(1)[7], *log(2, ids=True)[7]]})

    assert sql("select digest from history_imports") == [("a7bff76594de6e8cf7e6a347e0bacd73",)]


def test_the_sizes_of_batches_leave_no_trace(sync, url, sql, monkeypatch):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    records = [
        record | {"channel": n % 3, "time": 1_772_000_000.5 + n * 40_000}
        for n in range(30)
        for record in (
            {"role": "user", "content": f'NULL, "{{{n}}}" \\ 猫', "message_id": n % 24 + 1},
            {"role": "user", "content": "again", "message_id": 99, "mood": "☀"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": "done", "tool_call_id": "c"},
        )
    ]
    whole = sync.import_legacy(records)
    for name in (
        "incoming.BATCH",
        "incoming._COUNTED_AT_ONCE",
        "spool._IDS_PER_QUERY",
        "imports._LOOKUP",
    ):
        monkeypatch.setattr(f"store.db.transfer.{name}", 2)
    monkeypatch.setattr("store.db.transfer.spool._FLUSH_BYTES", 8_000)

    with SyncHistoryStore(url, bot="piecemeal") as piecemeal:
        assert piecemeal.import_legacy(records) == whole
        assert piecemeal.channels() == sync.channels()
        for key in range(3):
            assert list(piecemeal.messages(key)) == list(sync.messages(key))
    assert (whole.added, whole.skipped) == (93, {"logged twice under one id": 27})
    assert sql("select status, count(*) from history_tool_calls group by 1") == [("ok", 60)]


def test_a_reply_that_shares_its_prompts_id_is_kept(sync):
    ask = {"role": "user", "content": "hi", "message_id": 1}
    report = sync.import_legacy({42: [ask, ask, ask | {"role": "bot", "content": "Hello"}]})

    assert texts(sync) == "hi Hello"
    assert report.skipped == {"logged twice under one id": 1}


def test_a_log_that_runs_backwards_is_turned_round(sync):
    rows = [{"q": f"q{n}", "a": f"a{n}", "time": f"2026-03-0{n}"} for n in (3, 2, 1)]
    sync.import_legacy({42: rows})

    assert texts(sync) == "q1 a1 q2 a2 q3 a3"


def test_pairs_from_several_people_make_a_group(sync):
    sync.import_legacy([{"channel": 7, "name": name, "q": "hi", "a": "Yo"} for name in "AB"])

    assert [channel.dm for channel in sync.channels()] == [False]
    assert [message.author for message in sync.recent(7)] == ["A", None, "B", None]


@pytest.mark.parametrize("earlier", [(), (0,)])
async def test_imports_at_once_store_it_once(url, earlier):
    async with HistoryStore(url) as one, HistoryStore(url) as other:
        for history in (one, other):
            await history.import_legacy(pairs(*earlier))
        reports = await asyncio.gather(*(h.import_legacy(pairs(1, 2)) for h in (one, other)))

    assert sorted(report.added for report in reports) == [0, 4]


def test_a_fault_at_the_end_of_a_file_stores_none_of_it(cli, sync, tmp_path):
    good, bad = tmp_path / "good.json", tmp_path / "bad.jsonl"
    good.write_text(json.dumps(pairs(1)))
    bad.write_text('{"role": "user", "content": "hi"}\n' * 50 + '{"role": "us')
    result = cli("import", good, bad)

    assert result.exit_code == 1
    assert "bad.jsonl: line 51" in result.stderr
    assert [channel.channel for channel in sync.channels()] == ["42"]


def test_a_dry_run_shows_the_first_messages_and_stores_nothing(cli, sync, tmp_path):
    (tmp_path / "h.json").write_text(json.dumps({"42": [["hi\x1b[2J", "Hello"]]}))
    sync.channels()
    shown = cli("import", tmp_path / "h.json", "--dry-run").stdout

    assert "Would add: 2 (1 user, 1 assistant)" in shown
    assert r"42 | no time | user: 'hi\x1b[2J'" in shown
    assert sync.channels() == []


def test_a_dry_run_makes_no_database(command, tmp_path):
    (tmp_path / "h.json").write_text(json.dumps(pairs(1)))
    result = command("--db", tmp_path / "new.db", "import", tmp_path / "h.json", "--dry-run")

    assert result.exit_code == 0
    assert not (tmp_path / "new.db").exists()


def test_options_settle_a_foreign_table(cli, sync, tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes("Zeit;Frage;Antwort\n01.03.2026 13:00;Grüß dich;Servus\n".encode("cp1252"))
    fields = ["--field", "time=Zeit", "--field", "prompt=Frage", "--field", "reply=Antwort"]
    settings = ["--timezone", "Europe/Berlin", "--date-order", "dmy", "--channel", "42"]

    assert "--encoding" in cli("import", path, *fields, *settings).stderr
    assert cli("import", path, *fields, *settings, "--encoding", "cp1252").exit_code == 0
    assert texts(sync) == "Grüß dich Servus"
    assert sync.recent(42)[0].at == datetime(2026, 3, 1, 12, tzinfo=UTC)


def test_a_long_import_reports_progress(sync, tmp_path, monkeypatch):
    monkeypatch.setattr("store.db.transfer.incoming.BATCH", 4)
    (tmp_path / "h.json").write_text(json.dumps(pairs(*range(5))))
    heard = []
    import_file(sync, tmp_path / "h.json", progress=lambda *told: heard.append(told))

    assert heard == [
        ("Reading", 4),
        ("Reading", 8),
        ("Storing", 4),
        ("Storing", 8),
        ("Storing", 10),
    ]


def test_long_records_are_not_all_held_at_once(sync, tmp_path, monkeypatch):
    limits = (
        "importers.guesser.containers._SAMPLE_CHARACTERS",
        "db.transfer.incoming.BATCH_CHARACTERS",
    )
    for name in (*limits, "db.transfer.spool._FLUSH_BYTES"):
        monkeypatch.setattr(f"store.{name}", 100_000)
    path = tmp_path / "long.jsonl"
    path.write_text(f'{{"role": "user", "content": "hi", "page": "{"x" * 50_000}"}}\n' * 200)
    sync.add(1, "so that the vocabulary is loaded")
    tracemalloc.start()
    try:
        assert import_file(sync, path).added == 200
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_a_missing_file_is_named(sync):
    with pytest.raises(InvalidInputError, match=r"nowhere\.json: It cannot be read"):
        import_file(sync, "nowhere.json")


def test_a_log_that_has_grown_brings_back_nothing_that_was_deleted_or_edited(sync):
    log = [("Where is the key?", "Under the mat."), ("Thanks!", "You are welcome.")]
    sync.import_legacy({1: log})
    sync.delete(1, seq=2)
    sync.edit(1, seq=3, content="Thank you!")
    sync.import_legacy({1: [*log, ("Good night.", "Sleep well.")]})

    assert [message.text for message in sync.messages(1)] == [
        *("Where is the key?", "Thank you!", "You are welcome."),
        *("Good night.", "Sleep well."),
    ]
