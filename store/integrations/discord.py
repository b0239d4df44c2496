"""Records what a discord.py bot sees: messages, edits and deletes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Literal

from store import inputs
from store.db.messages import platform_ids
from store.errors import HistoryError, InvalidInputError, MissingExtraError
from store.history import HistoryStore

try:
    import discord

    from store.integrations.discord_text import text_of
except ImportError as error:
    raise MissingExtraError("discord") from error

__all__ = ["Recorder", "attach"]

Per = Literal["channel", "guild"]
Job = Callable[[], Awaitable[None]]

_REMEMBERED = 1000  # how many edits are held for a message that may still come, and the reverse
_log = logging.getLogger("store")


def attach(
    client: discord.Client,
    history: HistoryStore,
    *,
    per: Per = "channel",
    own_messages: bool = True,
    backfill: bool = False,
    backfill_limit: int = 200,
) -> "Recorder":
    """Record a client's events from now on. `on_message` runs once its message is stored.

    `per` says whether each channel of a server is a conversation, or the whole server is one.
    Turn `own_messages` off if the bot stores its replies itself. `backfill` fetches what a known
    conversation missed while the bot was away, up to `backfill_limit` messages a channel.
    """
    if not isinstance(history, HistoryStore):
        raise InvalidInputError("history must be a HistoryStore, since discord.py is async.")
    if per not in ("channel", "guild"):
        raise InvalidInputError("per must be 'channel' or 'guild'.")
    limit = inputs.count(backfill_limit, "backfill_limit") if backfill else 0
    return Recorder(client, history, per, own_messages, limit)


class Recorder:
    """Made by `attach`. It stores each conversation's events in the order that they arrived."""

    def __init__(
        self,
        client: discord.Client,
        history: HistoryStore,
        per: Per,
        own_messages: bool,
        backfill_limit: int,
    ) -> None:
        self._client = client
        self._history = history
        self._per = per
        self._own_messages = own_messages
        self._backfill_limit = backfill_limit
        self._pass_on = _intercept_events(client, self._dispatch)
        # A "place" is the id of the guild or Discord channel that holds one conversation.
        self._last_jobs: dict[int, asyncio.Task[None]] = {}  # by place
        self._backfilled: set[int] = set()  # places
        self._people: dict[int, str] = {}  # whose DM each DM channel is
        # Edits that came before their message, and messages with no text yet. Both are by id.
        self._early_edits: dict[int, discord.Message] = {}
        self._blanks: dict[int, discord.Message] = {}

    async def channel_for(self, message: discord.Message) -> str:
        """The store's channel for a message: its channel's or guild's id, or a DM's person's."""
        if guild_id := self._guild_id(message):
            return str(self._place(guild_id, message.channel.id))
        if message.author != self._client.user:
            self._people[message.channel.id] = str(message.author.id)
        return await self._person(message.channel.id, message.id)

    async def flush(self) -> None:
        """Wait until the events so far are stored."""
        while self._last_jobs:
            await asyncio.wait(self._last_jobs.values())

    def _dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        pass_on = partial(self._pass_on, event, *args, **kwargs)
        match event, args:
            case "message", [message]:
                place = self._place(self._guild_id(message), message.channel.id)
                self._queue(place, partial(self._arrived, place, message), then=pass_on)
                return
            case "raw_message_edit", [raw]:
                place = self._place(raw.guild_id, raw.channel_id)
                self._queue(place, partial(self._edited, place, raw.message))
            case "raw_message_delete", [raw]:
                self._queue_raw(raw, partial(self._deleted, raw, [raw.message_id]))
            case "raw_bulk_message_delete", [raw]:
                self._queue_raw(raw, partial(self._deleted, raw, raw.message_ids))
            case "connect", _:  # a new session, to which Discord replays nothing
                self._backfilled.clear()
            case "guild_available", [guild] if self._backfill_limit:
                for place, sources in self._conversations(guild).items():
                    self._queue(place, partial(self._backfill, place, str(place), sources))
        pass_on()

    def _guild_id(self, message: discord.Message) -> int | None:
        """`message.guild` is also None if the guild is not cached, or the message is ephemeral."""
        if message.guild:
            return message.guild.id
        return getattr(message.channel, "guild_id", None) or self._guild_of(message.channel.id)

    def _guild_of(self, channel_id: int) -> int | None:
        guild = getattr(self._client.get_channel(channel_id), "guild", None)
        return guild.id if guild else None

    def _place(self, guild_id: int | None, channel_id: int) -> int:
        return guild_id if guild_id and self._per == "guild" else channel_id

    def _queue_raw(self, raw: Any, job: Job) -> None:
        self._queue(self._place(raw.guild_id, raw.channel_id), job)

    def _queue(self, place: int, job: Job, then: Callable[[], None] = lambda: None) -> None:
        before = self._last_jobs.get(place)

        async def run() -> None:
            try:
                if before:
                    await asyncio.wait([before])
                await job()
            except (HistoryError, discord.DiscordException, OSError) as error:
                _log.error("An event in Discord's %s was not recorded: %s", place, error)
            finally:
                if self._last_jobs[place] is asyncio.current_task():
                    del self._last_jobs[place]
                then()

        self._last_jobs[place] = asyncio.create_task(run())

    async def _arrived(self, place: int, message: discord.Message) -> None:
        if not self._is_wanted(message):
            return
        key = await self.channel_for(message)
        if self._per == "channel":
            await self._add_starting_post(key, message)
        if self._backfill_limit and place not in self._backfilled:
            known = self._conversations(message.guild) if message.guild else {}
            await self._backfill(place, key, known.get(place, [message.channel]), before=message)
        await self._add(key, message)

    async def _edited(self, place: int, message: discord.Message) -> None:
        if not self._is_wanted(message):
            return
        if self._blanks.pop(message.id, None):  # such as a deferred reply, which is now filled in
            await self._arrived(place, message)
        elif message.edited_at:  # a link's preview is no edit
            key, at = await self.channel_for(message), message.edited_at
            if not await self._history.edit(key, message.id, text_of(message), at=at):
                held = self._early_edits.get(message.id)
                if not (held and held.edited_at and held.edited_at > at):
                    _remember(self._early_edits, message)
            if self._per == "channel":  # a thread that was made from this post has a copy
                await self._history.edit(message.id, message.id, text_of(message), at=at)

    async def _deleted(self, raw: Any, message_ids: Iterable[int]) -> None:
        first, *_ = ids = sorted(message_ids)
        if raw.guild_id:
            key = str(self._place(raw.guild_id, raw.channel_id))
        elif self._guild_of(raw.channel_id):
            return  # it was ephemeral
        else:
            key = await self._person(raw.channel_id, first)
        await self._history.delete(key, *ids)
        if raw.guild_id and self._per == "channel":
            for id in ids:  # a thread that was made from one of them has a copy
                if await self._history.get(id, message_id=id):
                    await self._history.delete(id, id)

    async def _add_starting_post(self, key: str, message: discord.Message) -> None:
        """Begin a thread with the post that it was made from. The thread has that post's id."""
        is_link = message.type is discord.MessageType.thread_starter_message
        link = message.reference if is_link else None
        parent = link.channel_id if link else getattr(message.channel, "parent_id", None)
        if not parent or await self._history.recent(key, 1):
            return
        if unfinished := self._last_jobs.get(parent):
            await asyncio.wait([unfinished])
        if post := await self._history.get(parent, message_id=key):
            await self._history.add(
                key,
                post.text,
                role=post.role,
                author=post.author,
                author_id=post.author_id,
                message_id=key,
                at=post.at,
                dm=False,
                guild_id=self._guild_id(message),
            )
        elif link and isinstance(link.resolved, discord.Message):
            await self._add(key, link.resolved)

    def _is_wanted(self, message: discord.Message) -> bool:
        """An ephemeral reply is for one person's eyes, so it stays out of the shared context."""
        is_notice = message.is_system() or message.type is discord.MessageType.poll_result
        if is_notice or message.flags.ephemeral:
            return False
        return self._own_messages or message.author != self._client.user

    async def _add(self, key: str, message: discord.Message) -> None:
        is_reply = message.type is discord.MessageType.reply
        edit, guild_id = self._early_edits.pop(message.id, None), self._guild_id(message)
        if not (text := text_of(edit or message)):
            _remember(self._blanks, message)
        await self._history.add(
            key,
            text,
            role="assistant" if message.author == self._client.user else "user",
            author=message.author.display_name,
            author_id=message.author.id,
            message_id=message.id,
            reply_to=message.reference.message_id if is_reply and message.reference else None,
            at=message.created_at,
            dm=guild_id is None,
            guild_id=guild_id,
        )
        if edit:
            await self._history.edit(key, message.id, text, at=edit.edited_at)

    async def _person(self, channel_id: int, message_id: int) -> str:
        """Whose DM this is. Discord does not say in a delete, nor in the bot's own message."""
        if channel_id not in self._people:
            scope = self._history.scope
            key = await scope.database.read(platform_ids.dm_holding, scope.bot, str(message_id))
            self._people[channel_id] = key or await self._recipient(channel_id)
        return self._people[channel_id]

    async def _recipient(self, channel_id: int) -> str:
        person = getattr(self._client.get_channel(channel_id), "recipient", None)
        if person is None:
            person = getattr(await self._client.fetch_channel(channel_id), "recipient", None)
        return str(person.id if person else channel_id)

    def _conversations(self, guild: discord.Guild) -> dict[int, list[discord.abc.Messageable]]:
        """A guild's conversations by place, each with the channels that it is made of."""
        found: dict[int, list[discord.abc.Messageable]] = {}
        spoken: list[Any] = [*guild.voice_channels, *guild.stage_channels]
        for channel in (*guild.text_channels, *spoken, *guild.threads):
            found.setdefault(self._place(guild.id, channel.id), []).append(channel)
        return found

    async def _backfill(
        self,
        place: int,
        key: str,
        sources: Iterable[discord.abc.Messageable],
        before: discord.Message | None = None,
    ) -> None:
        """Store what the bot missed. This runs once for each session, before any live message."""
        if place in self._backfilled:
            return
        last = await self._history.scope.on(key).read(platform_ids.highest, self._history.bot, key)
        self._backfilled.add(place)
        if last is None:
            return
        missed = [m for source in sources for m in await self._missed(source, last, before)]
        for message in sorted(filter(self._is_wanted, missed), key=lambda message: message.id):
            await self._add(key, message)

    async def _missed(
        self, source: discord.abc.Messageable, last: int, before: discord.Message | None
    ) -> list[discord.Message]:
        missed: list[discord.Message] = []
        if (getattr(source, "last_message_id", None) or last + 1) <= last:
            return missed
        try:
            async for message in source.history(limit=self._backfill_limit, before=before):
                if message.id <= last:
                    break
                missed.append(message)
        except (discord.HTTPException, OSError) as error:
            _log.warning("A Discord channel could not be backfilled: %s", error)
        return missed


def _intercept_events(client: discord.Client, dispatch: Callable[..., None]) -> Callable[..., None]:
    """Send the client's events to `dispatch`, and give the function that got them until now.

    discord.py has no public way to hold an event back until its message is stored, and a plain
    `Client` has only one handler for each event, which is the bot's. So this sets a private
    attribute, and pyproject.toml keeps discord.py below version 3.
    """
    before = client.dispatch
    client.dispatch = client._connection.dispatch = dispatch  # type: ignore[method-assign]
    return before


def _remember(held: dict[int, discord.Message], message: discord.Message) -> None:
    held[message.id] = message
    if len(held) > _REMEMBERED:
        del held[next(iter(held))]
