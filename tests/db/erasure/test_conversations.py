"""Erasure reaches owned channels, titles, metadata and forks."""

from datetime import UTC, datetime

import pytest

from store.db.conversations import forking
from store.db.erasure import forgetting
from tests.support.exchanges import reply, texts

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
CUTOFF = datetime(2021, 1, 1, tzinfo=UTC)


async def titles(history):
    return {channel.channel: channel.title for channel in await history.channels()}


async def test_a_persons_conversations_go_with_them(history, everything):
    for key in ("empty", "team", "deleted"):
        await history.set_channel(key, title="MARMOT", owner_id="annid", metadata={"a": "MARMOT"})
    await history.add("team", "MARMOT from Ben", author_id="ben", guild_id=1, dm=False)
    await history.annotate(await history.add_response("team", reply("MARMOT")), {"a": "MARMOT"})
    await history.fork("team", "branch")
    await history.add("deleted", "MARMOT", author_id="annid")
    await history.add_response("deleted", reply())
    await history.delete_channel("deleted")
    await history.set_channel("bens", title="Ben's", owner_id="ben")
    await history.add("bens", "kept", author_id="ben")
    await history.rewind("bens", await history.add("bens", "MARMOT, rewound", author_id="annid"))
    await history.add("bens", "MARMOT", author_id="annid")
    await history.fork("bens", "bens too")

    for dry_run in (True, False):
        erased = await history.forget(author_id="annid", dry_run=dry_run)
        assert (erased.messages, erased.channels) == (7, 3)
    assert [word for word in ("marmot", "annid") if word in everything()] == []
    assert await titles(history) == {"bens": "Ben's", "bens too": "Ben's"}
    assert await texts(history) == ["kept", "kept"]
    assert (await history.stats(author_id="ben")).turns == 1


async def test_forks_of_a_channel_that_is_keyed_by_a_person_go_with_them(history, everything):
    await history.import_legacy({"annid": [("MARMOT", "MARMOT, you say")]})
    await history.fork("annid", "first")
    await history.fork("first", "second")
    await history.delete_channel("first")
    assert (await history.forget(author_id="annid")).channels == 2
    assert [word for word in ("marmot", "annid") if word in everything()] == []


async def test_a_private_channel_that_was_given_away_is_emptied_and_stays(history, everything):
    await history.add("annid", "MARMOT", author_id="annid", dm=True)
    await history.set_channel("shared", title="From a friend", owner_id="ben")
    await history.fork("annid", "shared")
    await history.forget(author_id="annid")
    assert [word for word in ("marmot", "annid") if word in everything()] == []
    assert await titles(history) == {"shared": "From a friend"}


async def test_a_fork_made_during_an_erasure_is_erased_too(history, monkeypatch):
    await history.add("c", "kept", author_id="ben")
    await history.add("c", "MARMOT", author_id="ann")
    erase_some, forks = forgetting._erase_some, iter(["late"])

    def fork_first(conn, bot, *rest):
        for new in forks:
            forking.fork(conn, bot, "c", new, None)
        return erase_some(conn, bot, *rest)

    monkeypatch.setattr(forgetting, "_erase_some", fork_first)
    assert (await history.forget(author_id="ann")).messages == 2
    assert await texts(history) == ["kept", "kept"]


@pytest.mark.parametrize("who", [{}, {"author_id": "ann"}])
async def test_retention_takes_a_title_with_the_last_message(history, everything, who):
    for key, title in {"old": "MARMOT", "emptied": "MARMOT", "going": "On", "new": "New"}.items():
        await history.set_channel(key, title=title, owner_id="ann")
    lines = [await history.add(key, "line", at=LONG_AGO) for key in ("old", "emptied", "going")]
    await history.delete("emptied", lines[1])
    await history.add("going", "recent")
    await history.fork("old", "fork")
    assert (await history.forget(before=CUTOFF, **who)).messages == 3
    assert await titles(history) == {"going": "On", "new": "New"}
    assert "marmot" not in everything()


async def test_a_replaced_title_or_annotation_is_scrubbed_by_the_next_forget(history, everything):
    line = await history.add("c", "line", metadata={"a": "MARMOT " * 2000})
    await history.set_channel("c", title="MARMOT " * 2000)
    for change in (history.set_channel("c", title="New"), history.annotate(line, {"a": 1})):
        await change
        assert (await history.forget(author_id="nobody", scrub=False)).scrubbed is not True
        await history.forget(author_id="nobody")
    assert "marmot" not in everything()
