import asyncio
from types import SimpleNamespace

import discord
import pytest
from discord.ext import commands

from store import HistoryStore, InvalidInputError
from store.integrations.discord import attach
from tests.support.gateway import (
    ALICE,
    DM,
    GENERAL,
    GUILD,
    ME,
    OTHER_BOT,
    RANDOM,
    add_guild,
    log_in,
    message,
    send,
    user,
)


@pytest.fixture
def start(history):
    async def make(client=None, store=history, **options):
        client = client or discord.Client(intents=discord.Intents.default())
        recorder = attach(client, store, **options)
        await log_in(client)

        async def play(*events):
            for event in events:
                send(client, *(event if isinstance(event, tuple) else ("MESSAGE_CREATE", event)))
            await recorder.flush()

        return client, play

    return make


async def texts(history, channel):
    return [m.text for m in await history.recent(channel, 50)]


def edit(id, content, minute, **more):
    at = minute and f"2026-01-01T00:{minute:02}:00+00:00"
    return "MESSAGE_UPDATE", message(id, content, edited_timestamp=at, **more)


def serve(client, backlog):
    """Stands in for the one HTTP call that reads a channel's history."""

    async def logs_from(channel_id, limit, before=None, after=None, around=None):
        await asyncio.sleep(0.01)
        found = [m for m in backlog if m["channel_id"] == str(channel_id)]
        return [m for m in reversed(found) if not before or int(m["id"]) < before][:limit]

    client.http.logs_from = logs_from


async def test_people_and_other_bots_are_named_users_and_this_bot_is_the_assistant(history, start):
    _, play = await start()
    reference = {"message_id": "100", "channel_id": str(GENERAL)}
    votes = {"name": "total_votes", "value": "3"}
    file = {"id": "5", "filename": "cat.png", "size": 1, "url": "", "proxy_url": ""}
    await play(
        message(100, "hi"),
        message(100, "hi"),
        message(101, "beep", OTHER_BOT),
        message(102, "hello", ME, type=19, message_reference=reference),
        message(103, "", attachments=[file]),
        message(104, "a new name for the channel", type=4),
        message(105, "", ME, type=46, embeds=[{"type": "poll_result", "fields": [votes]}]),
    )
    assert [(m.role, m.author, m.text, m.reply_to) for m in await history.recent(GENERAL)] == [
        ("user", "Alice", "hi", None),
        ("user", "Dyno", "beep", None),
        ("assistant", "Miku", "hello", "100"),
        ("user", "Alice", "[Attachment: cat.png]", None),
    ]
    assert [(c.dm, c.guild_id) for c in await history.channels()] == [(False, str(GUILD))]


@pytest.mark.parametrize(("per", "key"), [("channel", GENERAL), ("guild", GUILD)])
async def test_edits_and_deletes_apply_to_messages_from_before_a_restart(history, start, per, key):
    _, play = await start(per=per)
    await play(*(message(id, f"m{id}") for id in range(100, 105)))
    _, play = await start(per=per)
    where = {"channel_id": str(GENERAL), "guild_id": str(GUILD)}
    await play(
        edit(100, "later", 2),
        edit(100, "earlier", 1),
        edit(101, "m101", None),
        ("MESSAGE_DELETE", where | {"id": "102"}),
        ("MESSAGE_DELETE_BULK", where | {"ids": ["103", "104"]}),
        message(102, "m102"),
    )
    assert [(m.text, bool(m.edited_at)) for m in await history.recent(key)] == [
        ("later", True),
        ("m101", False),
    ]


async def test_a_dm_is_kept_under_the_person_even_where_discord_does_not_name_them(history, start):
    client, play = await start()

    async def get_channel(id):
        return {"id": str(id), "type": 1, "recipients": [user(ALICE)]}

    client.http.get_channel = get_channel
    await play(message(100, "hello", ME, DM), message(101, "oops", ALICE, DM))
    _, play = await start()
    await play(("MESSAGE_DELETE", {"id": "101", "channel_id": str(DM)}), message(102, "?", ME, DM))
    assert await texts(history, ALICE) == ["hello", "?"]
    assert [(c.channel, c.dm) for c in await history.channels()] == [(str(ALICE), True)]


async def test_the_bots_own_handler_finds_its_message_stored(history, start):
    client, play = await start(commands.Bot("!", intents=discord.Intents.all()), own_messages=False)
    seen = asyncio.Queue()

    @client.event
    async def on_message(_):
        await seen.put(await texts(history, GENERAL))

    await play(message(100, "hi"), message(101, "mine", ME))
    assert [await seen.get(), await seen.get()] == [["hi"], ["hi"]]


async def test_a_failure_to_record_is_logged_and_the_bot_carries_on(start, tmp_path, caplog):
    client, play = await start(store=HistoryStore(tmp_path / "missing" / "history.db"))
    heard = asyncio.ensure_future(client.wait_for("message"))
    await play(message(100, "private words"))
    assert (await heard).id == 100
    assert "not recorded" in caplog.text
    assert "private words" not in caplog.text


async def test_what_was_missed_goes_ahead_of_live_messages(history, start):
    backlog = [message(id, f"m{id}", channel=(GENERAL, RANDOM)[id % 2]) for id in range(99, 106)]
    _, play = await start(per="guild")
    await play(backlog[1])
    client, play = await start(per="guild", backfill=True)
    serve(client, backlog)
    await play(*backlog[-2:])
    assert await texts(history, GUILD) == [f"m{id}" for id in range(100, 106)]


async def test_known_channels_are_backfilled_at_each_connection(history, start):
    client, play = await start(backfill=True, backfill_limit=2)
    await play(message(100, "m100"))
    serve(
        client,
        [message(99, "elsewhere", channel=RANDOM), *(message(n, f"m{n}") for n in range(100, 104))],
    )
    client.dispatch("connect")
    client.dispatch("guild_available", add_guild(client))
    await play()
    assert await texts(history, GENERAL) == ["m100", "m102", "m103"]
    assert await texts(history, RANDOM) == []


async def test_backfill_does_not_bring_back_a_forgotten_person(history, start):
    backlog = [message(100, "beep", OTHER_BOT), message(101, "secret")]
    _, play = await start()
    await play(*backlog)
    await history.forget(author_id=ALICE)
    client, play = await start(backfill=True)
    serve(client, backlog)
    await play(message(102, "boop", OTHER_BOT))
    assert await texts(history, GENERAL) == ["beep", "boop"]


async def test_a_channel_that_may_not_be_read_still_gets_its_live_messages(history, start):
    await history.add(GENERAL, "old", message_id=100)
    client, play = await start(backfill=True)

    async def refuse(*_arguments, **_options):
        raise discord.Forbidden(SimpleNamespace(status=403, reason="Forbidden"), "Missing Access")

    client.http.logs_from = refuse
    await play(message(102, "live"))
    assert await texts(history, GENERAL) == ["old", "live"]


@pytest.mark.parametrize("per", ["channel", "guild"])
async def test_an_ephemeral_reply_stays_out_and_makes_no_dm(history, start, per):
    _, play = await start(per=per)
    secret = message(101, "only for you", ME, flags=64)
    without_guild = {key: value for key, value in secret.items() if key != "guild_id"}
    await play(
        message(100, "hi"),
        without_guild,
        secret | {"id": "102"},
        ("MESSAGE_UPDATE", without_guild | {"edited_timestamp": "2026-01-01T00:01:00+00:00"}),
        ("MESSAGE_DELETE", {"id": "101", "channel_id": str(GENERAL)}),
    )
    assert [m.text async for m in history.messages()] == ["hi"]
    assert [c.dm for c in await history.channels()] == [False]


async def test_a_message_from_a_guild_that_is_not_cached_is_no_dm(history, start):
    _, play = await start()
    await play(message(100, "hi", channel=77, guild_id="70"))
    assert [(c.channel, c.dm, c.guild_id) for c in await history.channels()] == [
        ("77", False, "70")
    ]


@pytest.mark.parametrize("backend", ["sqlite"])
async def test_all_that_a_message_shows_is_kept_as_text(history, start):
    fields = [{"name": "Wind", "value": "Calm"}]
    embed = {"type": "rich", "title": "Oslo", "description": "Rain", "fields": fields}
    link = "https://example.com/a"
    media = {"url": link}
    section = {"type": 9, "components": [{"type": 10, "content": "Inside"}]}
    section["accessory"] = {"type": 2, "style": 1, "label": "More", "custom_id": "b"}
    parts = [
        {"type": 10, "content": "Top"},
        {"type": 17, "components": [section, {"type": 14}]},
        {"type": 12, "items": [{"media": media, "description": "A cat"}]},
        {"type": 13, "file": media, "name": "a.txt", "size": 1},
    ]
    poll = {"question": {"text": "Lunch?"}, "expiry": "2026-01-02T00:00:00+00:00"}
    poll |= {
        "answers": [{"answer_id": 1, "poll_media": {"text": "Yes"}}],
        "allow_multiselect": False,
    }
    menu = {"type": 3, "custom_id": "m", "placeholder": "Pick"}
    menu["options"] = [{"label": "Tea", "value": "1"}]
    forward = {"type": 1, "message_id": "5", "channel_id": str(RANDOM)}
    _, play = await start()
    await play(
        message(100, "", OTHER_BOT, embeds=[embed]),
        message(
            101, "", message_reference=forward, message_snapshots=[{"message": message(5, "Old")}]
        ),
        message(102, "", ME, components=parts, flags=1 << 15),
        message(103, "", poll=poll),
        message(104, link, embeds=[embed | {"url": link}, embed | {"type": "article"}]),
        message(105, "", embeds=[{"type": "article", "title": "News"}]),
        message(106, "", ME, components=[{"type": 1, "components": [menu]}], flags=1 << 15),
    )
    assert await texts(history, GENERAL) == [
        "Oslo\nRain\nWind: Calm",
        "[Forwarded]\nOld",
        "Top\nInside\n[Button: More]\n[Image: A cat]\n[Attachment: a.txt]",
        "[Poll: Lunch?]\n- Yes",
        link,
        "News",
        "[Menu: Pick, Tea]",
    ]


async def test_an_edit_that_arrives_before_its_message_wins(history, start):
    _, play = await start()
    await play(edit(101, "last", 3), edit(101, "middle", 2), edit(90, "from long ago", 2))
    await play(message(100, "before"), message(101, "first"), edit(101, "middle", 2))
    assert [(m.text, bool(m.edited_at)) for m in await history.recent(GENERAL)] == [
        ("before", False),
        ("last", True),
    ]


async def test_a_deferred_reply_is_stored_when_it_is_filled_in(history, start):
    _, play = await start()
    await play(
        message(100, "", ME, flags=128, type=20), edit(100, "Done.", None, author=ME, type=20)
    )
    assert [(m.role, m.text) for m in await history.recent(GENERAL)] == [("assistant", "Done.")]


def test_a_wrong_option_is_refused():
    with pytest.raises(InvalidInputError, match="per must be"):
        attach(discord.Client(intents=discord.Intents.none()), HistoryStore(), per="server")


def thread_from(post):
    metadata = {"archived": False, "auto_archive_duration": 60}
    metadata["archive_timestamp"] = post["timestamp"]
    ids = {"id": post["id"], "guild_id": GUILD, "parent_id": GENERAL, "owner_id": ALICE}
    counts = {"message_count": 0, "member_count": 1}
    return "THREAD_CREATE", ids | counts | {"name": "t", "type": 11, "thread_metadata": metadata}


def link_to(post):
    reference = {"message_id": post["id"], "channel_id": str(GENERAL), "guild_id": str(GUILD)}
    where = {"channel": post["id"], "message_reference": reference, "referenced_message": post}
    return message(101, "", type=21, **where)


@pytest.mark.parametrize("seen", ["post", "link", "post and link"])
async def test_a_thread_starts_with_the_post_that_it_was_made_from(history, start, seen):
    _, play = await start()
    post = message(100, "My oven is broken.")
    await play(
        *([post] if "post" in seen else ()),
        thread_from(post),
        *([link_to(post)] if "link" in seen else ()),
        message(102, "Any ideas?", channel=100),
        message(103, "Anyone?", channel=100),
    )
    assert [(m.author_id, m.text) for m in (await history.context(100)).messages] == [
        (str(ALICE), text) for text in ("My oven is broken.", "Any ideas?", "Anyone?")
    ]
    await play(edit(100, "My stove is broken.", 1))
    assert (await texts(history, 100))[0] == "My stove is broken."
    await play(("MESSAGE_DELETE", {"id": "100", "channel_id": GENERAL, "guild_id": GUILD}))
    assert await texts(history, 100) == ["Any ideas?", "Anyone?"]


async def test_an_edit_or_a_delete_of_a_post_with_no_thread_makes_no_channel(history, start):
    _, play = await start()
    delete = "MESSAGE_DELETE", {"id": "100", "channel_id": GENERAL, "guild_id": GUILD}
    await play(message(99, "one"), message(100, "two"), edit(100, "three", 1), delete)
    assert [each.channel for each in await history.channels()] == [str(GENERAL)]


async def test_a_server_that_is_one_conversation_has_a_threads_post_once(history, start):
    _, play = await start(per="guild")
    post = message(100, "My oven is broken.")
    await play(post, thread_from(post), link_to(post), message(102, "Any ideas?", channel=100))
    assert await texts(history, GUILD) == ["My oven is broken.", "Any ideas?"]


@pytest.mark.parametrize("channel", [GENERAL, DM])
async def test_mentions_become_names(history, start, channel):
    _, play = await start()
    mentions = [user(ALICE), user(ME)]
    await play(message(100, "<@!1>, ask <@2> or <@99> in <#12>", ALICE, channel, mentions=mentions))
    place = "#c12" if channel == GENERAL else "<#12>"
    assert await texts(history, GENERAL if channel == GENERAL else ALICE) == [
        f"@Miku, ask @Alice or <@99> in {place}"
    ]
