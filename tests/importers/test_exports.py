"""The samples of chat products' exports and of other stores' databases."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from store import SyncHistoryStore
from tests.support import rules

SAMPLES = Path(__file__).parents[1] / "data" / "exports"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text(encoding="utf-8"))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return Path(shutil.copytree(SAMPLES, tmp_path_factory.mktemp("samples") / "exports"))


def test_every_sample_gives_what_is_expected_and_only_once(cli, sql, url, samples):
    for name, expected in EXPECTED.items():
        files = [samples / file for file in expected.get("files", [name])]
        arguments = ["--bot", name, "import", *files, *expected.get("args", []), "--json"]
        first, again = (json.loads(cli(*arguments).stdout) for _ in range(2))
        with SyncHistoryStore(url, bot=name) as history:
            keys = [channel.channel for channel in history.channels()]
            messages = [message for key in keys for message in history.messages(key)]
            for key in keys:
                history.add(key, "And then?")
                rules.check_context(history.context(key))
        roles = [message.role for message in messages]
        said = [message.text for message in messages if message.role != "tool"]
        [(calls,)] = sql(f"select count(*) from history_tools where bot = '{name}'")
        everything = str([(message.text, message.content) for message in messages])

        assert len(keys) == expected["channels"], name
        assert sorted(keys) == expected.get("keys", sorted(keys)), name
        assert len(messages) == expected["messages"], name
        assert roles.count("assistant") == expected["assistant"], name
        assert roles.count("tool") == expected.get("tool", roles.count("tool")), name
        assert calls == expected.get("tool_calls", calls), name
        assert {expected["first"], expected["last"]} <= set(said), name
        if len(keys) == 1:
            assert (said[0], said[-1]) == (expected["first"], expected["last"]), name
        assert sum(m.at is not None for m in messages) >= expected.get("timed", 0), name
        assert all(text in everything for text in expected.get("present", ())), name
        assert not any(text in everything for text in expected.get("absent", ())), name
        assert sum(report["added"] for report in first) == len(messages), name
        assert sum(report["added"] for report in again) == 0, name

    assert {path.relative_to(samples): data for path, data in files_in(samples).items()} == {
        path.relative_to(SAMPLES): data for path, data in files_in(SAMPLES).items()
    }


TEXTS = [name for name in EXPECTED if name.endswith((".json", ".jsonl", ".csv", ".txt"))]


@pytest.mark.parametrize("name", TEXTS)
def test_a_sample_reads_the_same_once_windows_has_saved_it(read_path, tmp_path, name):
    text = (SAMPLES / name).read_text(encoding="utf-8")
    named = (flag.split("=") for flag in EXPECTED[name].get("args", ()) if "=" in flag)
    options = {"assistant": False, "fields": dict(named)}
    expected = read_path(SAMPLES / name, **options).entries
    for content in (text.encode("utf-8-sig"), text.replace("\n", "\r\n").encode("utf-16")):
        (tmp_path / name).write_bytes(content)
        assert read_path(tmp_path / name, **options).entries == expected


@pytest.mark.parametrize("name", ["agents_table.csv", "langchain_table.csv"])
def test_a_stores_table_may_have_been_through_a_spreadsheet(read, read_path, name):
    header, *rows = csv.reader(io.StringIO((SAMPLES / name).read_text(encoding="utf-8")))
    damaged = [cell[:20] for cell in rows[0]]
    saved = io.StringIO()
    csv.writer(saved, delimiter=";").writerows(
        [["Sessions"], [cell.upper() for cell in header], damaged, *rows, [""] * len(header)]
    )
    found = read(saved.getvalue(), name)

    assert found.said == read_path(SAMPLES / name).said
    assert found.skipped["rows whose message is not a JSON object"] == 1
