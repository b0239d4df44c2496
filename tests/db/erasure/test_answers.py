"""Forgetting a person takes the bot's answers to them, and nothing of anybody else's."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from store import transfer
from store.db.messages import removal
from tests.support.archives import exported, records
from tests.support.exchanges import reply, texts

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
CUTOFF = datetime(2021, 1, 1, tzinfo=UTC)


async def forget_ann(history, **filters):
    """The dry run must tell what the erasure then does."""
    preview = await history.forget(author_id="annid", dry_run=True, **filters)
    erased = await history.forget(author_id="annid", **filters)
    assert preview == replace(erased, scrubbed=None)
    return erased


async def described(history):
    return {each.channel: (each.title, each.metadata) for each in await history.channels()}


@pytest.mark.parametrize("batch", [1, 500])
async def test_a_tool_run_in_a_group_goes_with_its_question(
    history, everything, monkeypatch, batch
):
    monkeypatch.setattr(removal, "BATCH", batch)
    await history.add("hall", "Book MARMOT", author_id="annid", guild_id=1)
    await history.add_response("hall", reply("Booking MARMOT.", "t1"))
    await history.add("hall", "lol", author_id="ben")
    await history.add_tool_result("hall", "t1", "MARMOT is booked")
    await history.add_response("hall", reply("Booked MARMOT."))
    await history.add("hall", "Me too", author_id="ben")
    await history.add_response("hall", reply("Done."))
    await history.fork("hall", "copy")

    erased = await forget_ann(history)
    assert (erased.messages, erased.channels, erased.warning) == (8, 0, None)
    assert await texts(history) == ["lol", "Me too", "Done."] * 2
    assert [word for word in ("marmot", "annid") if word in everything()] == []


async def test_a_feed_keeps_its_posts(history):
    await history.add_messages("feed", [{"role": "assistant", "content": "News"}] * 100)
    await history.add("feed", "thanks", author_id="annid")
    await history.add_response("feed", reply("You are welcome."))
    await history.add_response("feed", reply("News"))
    erased = await forget_ann(history)
    assert (await texts(history), erased.warning[:17]) == (["News"] * 101, "Channel feed may ")


async def test_a_chat_that_is_left_empty_goes_unless_it_has_an_owner(history):
    for key, owner in (("mine", None), ("bens", "ben")):
        await history.set_channel(key, title="Title", owner_id=owner)
        await history.add(key, "hello", author_id="annid")
        await history.add_response(key, reply())
    erased = await forget_ann(history)
    assert (erased.messages, erased.channels, erased.warning) == (4, 1, None)
    assert await described(history) == {"bens": ("Title", None)}


@pytest.mark.parametrize("how", ["deleted", "too old", "left out of a fork"])
async def test_an_answer_is_found_after_its_question_has_gone(history, everything, how):
    question = await history.add("c", "mine", author_id="annid", message_id=1, at=LONG_AGO)
    await history.reset("c")
    await history.add("c", "kept", author_id="ben")
    await history.add_response("c", reply("MARMOT"), reply_to=1)
    if how == "deleted":
        await history.delete("c", question)
    elif how == "too old":
        await history.forget(before=CUTOFF)
    else:
        await history.fork("c", "fork")
        await history.delete_channel("c")
    assert (await forget_ann(history)).messages == 1
    assert [word for word in ("marmot", "annid") if word in everything()] == []


async def test_a_dm_stays_its_persons_after_their_lines_have_gone(history, everything):
    await history.add("room", "A reminder about MARMOT", role="assistant")
    await history.delete("room", await history.add("room", "ok", author_id="annid", dm=True))
    assert (await forget_ann(history)).channels == 1
    assert [word for word in ("marmot", "annid") if word in everything()] == []


@pytest.mark.parametrize(
    "source", ["stays", "is renamed", "is deleted", "is owned later", "is a DM"]
)
async def test_a_fork_loses_the_title_and_metadata_that_it_inherited(history, everything, source):
    owner = None if source in ("is owned later", "is a DM") else "annid"
    await history.set_channel("annid/1", title="MARMOT", metadata={"a": "MARMOT"}, owner_id=owner)
    await history.add("annid/1", "MARMOT?", author_id="annid", dm=source == "is a DM")
    await history.add_response("annid/1", reply("MARMOT."))
    await history.fork("annid/1", "given")
    await history.set_channel("given", owner_id="ben")
    await history.add("given", "kept", author_id="ben")
    await history.fork("given", "renamed")
    await history.set_channel("renamed", title="Ben's")
    if source == "is renamed":
        await history.set_channel("annid/1", title="Other", metadata={})
    elif source == "is owned later":
        await history.set_channel("annid/1", owner_id="annid")
    elif source != "stays":
        await history.delete_channel("annid/1")

    await forget_ann(history)
    assert await described(history) == {"given": (None, None), "renamed": ("Ben's", None)}
    assert await texts(history) == ["kept", "kept"]
    assert [word for word in ("marmot", "annid") if word in everything()] == []


@pytest.mark.parametrize("who", [{}, {"author_id": "annid"}])
async def test_an_old_system_prompt_stays_while_it_is_in_force(history, who):
    for key in ("active", "replaced", "was reset", "idle"):
        await history.set_channel(key, owner_id="annid")
        for text, role in (("First", "system"), ("old", "user"), ("Second", "system")):
            await history.add(key, text, role=role, at=LONG_AGO)
    await history.reset("was reset")
    for key in ("active", "replaced", "was reset"):
        await history.add(key, "new")
    await history.add("replaced", "Third", role="system")

    for dry_run in (True, False):
        assert (await history.forget(before=CUTOFF, dry_run=dry_run, **who)).messages == 11
    assert await texts(history) == ["Second", "new", "new", "Third", "new"]
    assert (await history.context("active")).system == "Second"
    await history.forget(before=datetime.now(UTC), **who)
    assert await texts(history) == []


@pytest.mark.parametrize("role", ["system", "assistant"])
async def test_a_fork_that_keeps_words_meant_for_its_first_owner_is_named(history, role):
    await history.set_channel("hers", owner_id="annid")
    await history.add("hers", "Ann has a MARMOT.", role=role)
    await history.fork("hers", "given")
    await history.set_channel("given", owner_id="ben")
    await history.add("given", "Mine now.", author_id="ben")
    assert (await forget_ann(history)).warning.startswith("Channel given may")


async def test_an_old_export_links_an_answer_to_its_deleted_question(history, tmp_path):
    await history.add("hall", "lol", author_id="ben")
    asked = await history.add("hall", "Book MARMOT", author_id="annid")
    await history.add_response("hall", reply("Booking MARMOT.", "t1"))
    await history.add_tool_result("hall", "t1", "MARMOT is booked")
    await history.add_response("hall", reply("Booked MARMOT."))
    await history.delete("hall", asked)
    header, *rest = records(exported(history))
    old = [
        {k: v for k, v in each.items() if k not in ("question_seq", "asker_id")} for each in rest
    ]
    file = tmp_path / "old.jsonl"
    file.write_text("".join(f"{json.dumps(each)}\n" for each in [header | {"version": 2}, *old]))
    await history.forget(channel="hall", scrub=False)

    transfer.import_file(history, file)
    assert [message.question_seq async for message in history.messages()] == [None, 2, 2, 2]
    await forget_ann(history)
    assert await texts(history) == ["lol"]


async def test_copied_answers_go_with_their_own_questions(history):
    await history.add("hall", "Book MARMOT", author_id="annid", message_id="hers")
    await history.add("hall", "And mine?", author_id="ben", message_id="his")
    await history.add("hall", "Booked MARMOT.", role="assistant", reply_to="hers")
    await history.add("hall", "Yours too.", role="assistant", reply_to="his")
    await history.add_messages("copy", await history.recent("hall"))
    await forget_ann(history)
    assert await texts(history, "copy") == ["And mine?", "Yours too."]
