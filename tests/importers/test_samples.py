"""The sample files, as they are and as people save them."""

import csv
import io
import json
from collections import Counter
from pathlib import Path

import pytest

from store.importers.opening import read_target
from store.importers.options import Options
from store.importers.targets import ImportPath

SAMPLES = Path(__file__).parents[1] / "data" / "imports"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text(encoding="utf-8"))
TEXTS = [name for name in EXPECTED if not name.endswith(".pickle")]
TABLES = [name for name in EXPECTED if name.endswith(".csv")]


def test_every_sample_gives_what_is_expected_and_only_once(cli, sql):
    for name, expected in EXPECTED.items():
        arguments = ["--bot", name, "import", SAMPLES / name, *expected.get("args", []), "--json"]
        first, again = (json.loads(cli(*arguments).stdout)[0] for _ in range(2))
        channels = sql(
            f"select key, guild_id, is_dm from history_channels where bot = '{name}' order by key"
        )
        roles = Counter(
            role if role in ("user", "assistant") else "other"
            for (role,) in sql(f"select role from history_log where bot = '{name}'")
        )

        assert sorted(key for key, _, _ in channels) == sorted(expected["keys"]), name
        assert roles == Counter({r: expected.get(r, 0) for r in ("user", "assistant", "other")})
        if "is_dm" in expected:
            assert {dm for _, _, dm in channels} == {expected["is_dm"]}, name
        if "guild_ids" in expected:
            assert [guild for _, guild, _ in channels] == expected["guild_ids"], name
        assert (first["channels"], first["added"]) == (expected["channels"], roles.total()), name
        assert (again["added"], again["already_there"]) == (0, roles.total()), name


@pytest.mark.parametrize("name", [name for name in EXPECTED if "args" in EXPECTED[name]])
def test_a_doubt_about_our_bot_names_the_option(command, sqlite_url, name):
    result = command("--db", sqlite_url, "import", SAMPLES / name)

    assert result.exit_code == 1
    assert name in result.stderr
    assert "--assistant NAME" in result.stderr


def understood(path):
    assistant = EXPECTED[path.name].get("args", [None])[-1]
    entries = read_target(ImportPath.of(path), Options(assistant=assistant)).entries
    return [
        (e.channel, e.body.role, e.body.text.replace("\r\n", "\n"), e.author, e.author_id, e.at)
        for e in entries
    ]


@pytest.mark.parametrize("name", TEXTS)
def test_marks_line_ends_and_blank_lines_change_nothing(tmp_path, name):
    text = (SAMPLES / name).read_text(encoding="utf-8")
    for content in (
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("\n", "\r\n").encode(),
        f"\n\n{text}\n\n".encode(),
    ):
        (tmp_path / name).write_bytes(content)
        assert understood(tmp_path / name) == understood(SAMPLES / name)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("delimiter", ";\t|,")
def test_a_table_may_have_a_title_empty_rows_and_any_case(tmp_path, name, delimiter):
    text = (SAMPLES / name).read_text(encoding="utf-8")
    header, *rows = csv.reader(io.StringIO(text))
    empty = [""] * len(header)
    with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [["Chat log, March"], [], [f" {h.upper()}" for h in header], empty, *rows, empty]
        )

    assert understood(tmp_path / name) == understood(SAMPLES / name)


def test_a_discord_export_keeps_ids_replies_and_attachments():
    path = SAMPLES / "discord_export.json"
    reading = read_target(ImportPath.of(path), Options(assistant="miku"))
    ada, miku, lin = reading.entries

    assert (ada.author, ada.author_id) == ("Ada", "810000000000000262")
    assert ada.at.isoformat() == "2026-03-01T09:02:00.489000+00:00"
    assert (miku.body.role, miku.reply_to) == ("assistant", ada.message_id)
    assert lin.body.text == "[attachment: cat.png]"
    assert reading.skipped == {"events that are not chat: GuildMemberJoin": 1}
    assert {
        e.body.role for e in read_target(ImportPath.of(path), Options(assistant=False)).entries
    } == {"user"}


def test_a_whole_telegram_account_is_timed_by_the_epoch(tmp_path):
    chat = json.loads((SAMPLES / "telegram_export.json").read_text(encoding="utf-8"))
    (tmp_path / "result.json").write_text(json.dumps({"about": "", "chats": {"list": [chat]}}))
    first, second = read_target(ImportPath.of(tmp_path / "result.json"), Options()).entries

    assert (first.channel, first.author_id) == ("5550001", "5550001")
    assert first.body.text == "see example.com now"
    assert first.at.isoformat() == "2026-03-01T09:01:00+00:00"
    assert second.reply_to == first.message_id
