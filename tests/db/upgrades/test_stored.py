"""Whatever a release stored opens whole in this one."""

import pytest

from store import HistoryStore
from store.db.engine import schema
from tests.support.stored import REVISIONS, restore
from tests.support.stored_history import CALL, NOON


def test_the_current_schema_is_among_them():
    assert schema.revisions()[-1] in REVISIONS


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_stored_database_opens_whole_and_takes_writes(revision, backend, url, sql):
    await restore(revision, backend, url)
    async with HistoryStore(url) as history:
        said, call, result = await history.recent("general")
        assert (said.text, said.at, said.edited_at) == ("My cat is Miso", NOON, NOON)
        assert (said.author, said.author_id, said.metadata) == ("Ada", "1", {"mood": "☀"})
        assert (call.content, call.usage.input_tokens) == (CALL["content"], 97)
        assert result.text == "Tuesday"
        assert await history.recent("hidden") == []
        assert [(m.text, m.at) for m in await history.recent(2)] == [("hi", None), ("hello", None)]
        assert "They counted." in str((await history.context("long", max_tokens=150)).for_openai())

        for seen in (10, 11, 12):
            assert await history.add("general", "again", message_id=seen) is None
        assert (await history.add("general", "Is the cat well?", message_id=13)).seq == 5
        assert {message.seq for message in await history.search("cat")} == {1, 5}
        await history.add_response("new", CALL)
        await history.import_legacy({2: [("hi", "hello")]})
        stats = await history.stats()
    assert (stats.channels, stats.messages, stats.turns) == (5, 14, 2)
    assert sql("SELECT status FROM history_tools WHERE channel = 'general'") == [("ok",)]
    assert sql("SELECT max_messages FROM history_preferences") == [(2,)]
