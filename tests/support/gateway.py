"""A real discord.py client that is fed gateway payloads, and has no connection."""

import discord

ME, ALICE, OTHER_BOT = 1, 2, 3
GUILD, GENERAL, RANDOM, DM = 10, 11, 12, 13
_NAMES = {ME: "Miku", ALICE: "Alice", OTHER_BOT: "Dyno"}


def user(id):
    return {"id": str(id), "username": _NAMES[id], "discriminator": "0", "avatar": None} | {
        "bot": id != ALICE
    }


def message(id, content, author=ALICE, channel=GENERAL, **more):
    return {
        "id": str(id),
        "channel_id": str(channel),
        "author": user(author),
        "content": content,
        "type": 0,
        "timestamp": "2026-01-01T00:00:00+00:00",
        "edited_timestamp": None,
        "attachments": [],
        "embeds": [],
        "mentions": [],
        "mention_roles": [],
        "mention_everyone": False,
        "pinned": False,
        "tts": False,
        **({} if channel == DM else {"guild_id": str(GUILD)}),
        **more,
    }


async def log_in(client):
    """What logging in would leave behind."""
    await client._async_setup_hook()
    state = client._connection
    state.user = discord.ClientUser(state=state, data=user(ME))
    add_guild(client)


def add_guild(client):
    channels = [
        {"id": str(id), "type": 0, "name": f"c{id}", "position": 0, "permission_overwrites": []}
        for id in (GENERAL, RANDOM)
    ]
    return client._connection._add_guild_from_data(
        {"id": str(GUILD), "name": "Guild", "channels": channels}
    )


def send(client, event, payload):
    client._connection.parsers[event](payload)
