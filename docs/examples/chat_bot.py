"""A chat bot on any OpenAI-compatible server. It remembers across restarts.

    python chat_bot.py --base-url http://127.0.0.1:8080/v1 --model my-model

It chats in the terminal, or on Discord if $DISCORD_TOKEN is set. It needs `pip install openai`.
"""

import argparse
import asyncio
import base64
import contextlib
import getpass
import mimetypes
import os
import sys
import time
from pathlib import Path

from openai import AsyncOpenAI, OpenAIError

from store import HistoryError, HistoryStore, LegacyHistory, channel_id_for

NAME = "Miku"
PERSONA = f"You are {NAME}, a friendly chat bot. Keep your answers short."
HELP = "Type a message, or: /image FILE [QUESTION], /auto (the bot speaks first), /reset, /quit"
DISCORD_LIMIT = 2000


class Bot:
    def __init__(self, llm, model, url=None, *, vision_model=None, max_tokens=3000):
        self.llm = llm
        self.model = model
        self.vision_model = vision_model or model
        self.max_tokens = max_tokens
        self.history = HistoryStore(url)
        # For code that still reads the old dict. Under the same `bot`, DMs would be stored twice.
        self.conversation_history = LegacyHistory(url, bot="legacy", maxlen=5)

    async def query_llama(
        self,
        user_prompt,
        user_id,
        guild_id=None,
        response_type="dm_response",
        model=None,
        author_name=None,
    ):
        """Store a prompt and answer it: in the server's conversation, or else in the user's."""
        channel = channel_id_for(user_id, guild_id)
        is_person = not response_type.startswith("autonomous")
        await self.history.add(
            channel,
            user_prompt,
            author=author_name,
            author_id=user_id if is_person else None,
            dm=not guild_id,
            guild_id=guild_id,
        )
        reply = await self.answer(channel, user_prompt, user_id, response_type, model)
        return reply.text

    async def answer(self, channel, user_prompt, user_id, response_type, model=None):
        """Answer a prompt that is already stored."""
        model = model or self.model
        context = await self.history.context(
            channel, system=PERSONA, model=model, max_tokens=self.max_tokens, for_author=user_id
        )
        started = time.monotonic()
        response = await self.llm.chat.completions.create(
            model=model, messages=context.for_openai(alternate=True), max_tokens=300
        )
        reply = await self.history.add_response(
            channel,
            response,
            context=context,
            author=NAME,
            label=response_type,
            latency_ms=(time.monotonic() - started) * 1000,
        )
        await asyncio.to_thread(
            self.conversation_history[user_id].append, (user_prompt, reply.text)
        )
        return reply

    async def look(self, image_url, user_id, guild_id=None):
        """Leave an image's description in the conversation, for this question and later ones."""
        channel = channel_id_for(user_id, guild_id)
        request = [
            {"type": "text", "text": "Describe this image in a few sentences."},
            {"type": "image_url", "image_url": {"url": image_url}},
        ]
        response = await self.llm.chat.completions.create(
            model=self.vision_model, messages=[{"role": "user", "content": request}], max_tokens=300
        )
        if response.usage:
            await self.history.add_usage(
                channel, response.usage, model=self.vision_model, label="vision"
            )
        await self.history.add(
            channel,
            f"[Image/Video Analysis: {response.choices[0].message.content}]",
            author="Vision System",
            author_id=user_id,  # so that it is erased with the person who sent the image
            dm=not guild_id,
            guild_id=guild_id,
        )


def data_url(data, media_type):
    return f"data:{media_type or 'image/png'};base64,{base64.b64encode(data).decode()}"


async def obey(bot, line, user, guild):
    """The bot's answer to one line from the terminal."""
    command, _, rest = line.partition(" ")
    if command == "/reset":
        await bot.history.reset(channel_id_for(user, guild))
        return "(starting afresh)"
    if command == "/auto":
        speaker = f"{NAME}-autonomous-{guild}" if guild else user
        return await bot.query_llama("Say something fun.", speaker, guild, "autonomous_general")
    if command == "/image":
        path, _, question = rest.partition(" ")
        await bot.look(
            data_url(Path(path).read_bytes(), mimetypes.guess_type(path)[0]), user, guild
        )
        line = question or "What do you make of this image?"
    kind = "server_response" if guild else "dm_response"
    return await bot.query_llama(line, user, guild, kind, author_name=user)


def chat_in_terminal(bot, user, guild):
    print(HELP)
    with contextlib.suppress(EOFError, KeyboardInterrupt), contextlib.ExitStack() as closing:
        loop = closing.enter_context(asyncio.Runner())
        closing.callback(loop.run, bot.llm.close())
        while (line := input(f"{user}> ").strip()) != "/quit":
            try:
                if line:
                    print(f"{NAME}> {loop.run(obey(bot, line, user, guild))}")
            except (OpenAIError, HistoryError, OSError) as error:
                print(f"That failed: {error}", file=sys.stderr)


def discord_client(bot):
    """Answers DMs and mentions. It hears the rest, so that it can follow a conversation."""
    from store.integrations.discord import attach  # first: it names the extra if that is missing

    import discord  # isort: skip

    intents = discord.Intents.default()
    intents.message_content = True
    client = discord.Client(intents=intents, allowed_mentions=discord.AllowedMentions.none())
    recorder = attach(client, bot.history, per="guild", own_messages=False, backfill=True)

    @client.event
    async def on_message(message):
        if message.author.bot or (message.guild and client.user not in message.mentions):
            return
        user_id, guild_id = message.author.id, message.guild and message.guild.id
        for file in message.attachments:
            if (file.content_type or "").startswith("image/"):
                await bot.look(data_url(await file.read(), file.content_type), user_id, guild_id)
        kind = "server_response" if guild_id else "dm_response"
        reply = await bot.answer(
            await recorder.channel_for(message), message.content, user_id, kind
        )
        for start in range(0, len(reply.text), DISCORD_LIMIT):
            sent = await message.channel.send(reply.text[start : start + DISCORD_LIMIT])
            await bot.history.link(reply, sent.id)

    return client


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base-url", default="http://127.0.0.1:8080/v1")
    parser.add_argument("--model", default="default")
    parser.add_argument("--vision-model", help="for images; by default the same model")
    parser.add_argument("--max-tokens", type=int, default=3000, help="the context's budget")
    parser.add_argument("--db", help="by default $HISTORY_STORE_URL, then history.db")
    parser.add_argument("--user", help="who you are in the terminal")
    parser.add_argument("--guild", help="chat in this server, and not in a DM")
    options = parser.parse_args(arguments)

    llm = AsyncOpenAI(base_url=options.base_url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    bot = Bot(
        llm,
        options.model,
        options.db,
        vision_model=options.vision_model,
        max_tokens=options.max_tokens,
    )
    if token := os.environ.get("DISCORD_TOKEN"):
        discord_client(bot).run(token)
    else:
        chat_in_terminal(bot, options.user or getpass.getuser(), options.guild)


if __name__ == "__main__":
    main()
