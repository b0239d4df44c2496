"""What each release stored or exported keeps all its fields, and can still be erased."""

import json

import pytest

from store import HistoryStore, transfer
from tests.support.archives import exported, records
from tests.support.stored import REVISIONS, export_of, restore

pytestmark = pytest.mark.parametrize("revision", REVISIONS)

# Version 1 had other names for these, and held JSON as text.
RENAMED = {("channel", "running_tokens"): "total_tokens", ("message", "blocks"): "content"}
JSON_AS_TEXT = ("blocks", "metadata", "raw_usage")


@pytest.fixture(params=["upgraded", "restored"])
async def people(request, revision, backend, url):
    if request.param == "upgraded":
        await restore(revision, backend, url)
    async with HistoryStore(url, bot="people") as history:
        if request.param == "restored":
            transfer.import_file(history, export_of(revision, backend))
        yield history


def as_now(record, version):
    return {
        RENAMED.get((record["type"], name), name): (
            json.loads(value) if version == 1 and name in JSON_AS_TEXT else value
        )
        for name, value in record.items()
        if value is not None
    }


async def test_every_field_is_as_that_release_exported_it(people, revision, backend):
    old, new = export_of(revision, backend).read_text(encoding="utf-8"), exported(people)
    version = records(old)[0]["version"]
    for type in ("channel", "message", "turn", "import"):
        pairs = list(zip(records(old, type), records(new, type), strict=True))
        assert pairs
        for before, after in pairs:
            expected = as_now(before, version)
            assert {name: after.get(name) for name in expected} == expected


async def test_replies_are_linked_to_their_questions(people):
    hall = [message.question_seq async for message in people.messages("hall")]
    assert hall == [None, 1, None, 1, 1, None, 6, 8, 8, 8]  # the question with seq 8 was deleted
    assert [message.question_seq async for message in people.messages("feed")] == [
        None,
        None,
        2,
        None,
    ]


async def test_a_person_is_erased_whole_and_nobody_else(people, revision, everything):
    erased = await people.forget(author_id="annid")

    assert [word for word in ("marmot", "annid", "r0lgod") if word in everything()] == []
    assert [(message.channel, message.text) async for message in people.messages()] == [
        ("hall", "lol"),
        ("hall", "And mine?"),
        ("hall", "Yours too."),
        ("feed", "News."),
        ("feed", "More news."),
        *([("given", "Mine now.")] if revision > "0003" else []),
    ]
    assert erased.warning.startswith("Channel feed may")
