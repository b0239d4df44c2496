"""A damaged file gives an error of ours that says where, and never a traceback."""

import json

import pytest

from store import InvalidInputError


def session(**fields):
    entry = {"type": "user", "uuid": "u", "sessionId": "s", "message": {"content": "Hi"}}
    return json.dumps(entry | fields)


def telegram(**fields):
    message = {"id": 1, "type": "message", "date": "2026-03-01T09:30:00", "text": "Hi"}
    return {"name": "Tides", "type": "private_group", "id": 7, "messages": [message | fields]}


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("s.jsonl", session(sessionId={"a": 1}), "line 1: channel must be"),
        ("chat.json", telegram(**{"from": {"a": 1}}), "author must be"),
        ("chat.json", [{"type": "human", "data": {"content": "Hi", "name": ["a"]}}], "author must"),
        ("chat.json", [{"role": "assistant", "content": "", "tool_calls": 1}], "a tool call"),
        ("log.csv", 'role;text;"a"b\nuser;Hi;1\n', "line 1: A quote or a cell is broken"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(read, name, content, problem):
    with pytest.raises(InvalidInputError, match=problem):
        read(content, name, assistant=False)


def test_a_name_that_is_a_number_is_read_as_text(read):
    assert read(telegram(**{"from": 7}), assistant=False).entries[0].author == "7"
