"""Tables and CSV files that are easy to misread."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from store import InvalidInputError

SAMPLES = Path(__file__).parents[1] / "data" / "exports"


@pytest.mark.parametrize(
    ("written", "read_as"),
    [("42,000", "42000"), ("42.000", "42.000"), ("42.00", "42"), ("1234567,000", "1234567")],
)
def test_an_id_that_a_spreadsheet_has_formatted_is_never_another_persons(read, written, read_as):
    found = read(f'user_id,prompt,reply\n"{written}",Low tide?,At six.\n', "log.csv")
    assert found.channels == [read_as]


def test_a_row_that_looks_like_the_columns_numbers_is_kept(read):
    found = read("What is 0 + 0?,0\n1,2\n", "log.csv", fields={"prompt": "1", "reply": "2"})
    assert found.texts == ["What is 0 + 0?", "0", "1", "2"]


def test_unknown_columns_are_all_listed_and_a_message_never_is(read, read_path):
    with pytest.raises(InvalidInputError) as unknown:
        read_path(SAMPLES / "gradio_flagged.csv")
    with pytest.raises(InvalidInputError, match="No header row") as headless:
        read("Where is my secret key?,Under the mat.\n", "log.csv")

    header = (SAMPLES / "gradio_flagged.csv").read_text().splitlines()[0]
    assert header.replace(",", ", ") in str(unknown.value)
    assert "header" not in str(unknown.value)
    assert "secret" not in str(headless.value)


@pytest.mark.parametrize("assistant", [None, False])
def test_a_products_database_with_no_chats_says_so(read_path, tmp_path, assistant):
    path = shutil.copy(SAMPLES / "webui_tool.db", tmp_path)
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("DELETE FROM chat")

    with pytest.raises(InvalidInputError, match="no conversations: the table chat has no rows"):
        read_path(path, assistant=assistant)


def test_no_assistant_is_not_suggested_for_a_log_of_events(read):
    events = '{"type": "user.said", "data": {"content": "Hi"}, "n": {}}\n' * 2
    with pytest.raises(InvalidInputError, match="log of events") as refusal:
        read(events, "events.jsonl")
    assert "--no-assistant" not in str(refusal.value)

    with pytest.raises(InvalidInputError, match="--no-assistant"):
        read([{"text": "Buy milk."}])
    assert read([{"text": "Buy milk."}], assistant=False).said == [("user", "Buy milk.")]
