"""ConversationHistory: the last few lines of each channel, with their speakers."""

from collections.abc import Callable
from functools import cache, cached_property

from sqlalchemy import Connection

from store import inputs, tokens
from store.context import speakers
from store.db.directory import find_channel
from store.db.engine import address
from store.db.memory import preferences
from store.db.messages import dialogue, tail
from store.sync import SyncHistoryStore
from store.values import Id

_USUAL_MESSAGES = 8


def channel_id_for(user_id: Id, guild_id: Id | None = None) -> str:
    """A server shares one conversation, and each person's DMs are another."""
    if guild_id:
        return inputs.identifier(guild_id, "guild_id")
    return inputs.identifier(user_id, "user_id")


class ConversationHistory:
    """Blocking. Its readers give the first `max_chars` of each message, or all of it for None."""

    channel_id_for = staticmethod(channel_id_for)

    def __init__(
        self, url: address.Url = None, *, bot: Id = "default", max_chars: int | None = 500
    ) -> None:
        self._url = url
        self._bot = inputs.identifier(bot, "bot")
        self._max_chars = inputs.optional_count(max_chars, "max_chars", 1)

    @cached_property
    def store(self) -> SyncHistoryStore:
        """The other verbs. Made at first use, since bots load their settings after imports."""
        return SyncHistoryStore(self._url, bot=self._bot)

    def add_message(
        self,
        channel_id: Id,
        author_name: str | None,
        content: str | None,
        is_bot: bool = False,
        *,
        is_dm: bool | None = None,
        author_id: Id | None = None,
        message_id: Id | None = None,
    ) -> None:
        """Store a message whole, unless it is blank or its id was seen before."""
        self.store.add(
            channel_id,
            "" if content is None else content,
            role="assistant" if is_bot else "user",
            author=author_name,
            author_id=author_id,
            message_id=message_id,
            dm=is_dm,
        )

    def get_recent_messages(
        self, channel_id: Id, max_messages: int = _USUAL_MESSAGES
    ) -> list[tuple[str, str, bool]]:
        """`(author, content, is_bot)` for the last messages, oldest first."""
        key, limit = _key(channel_id), inputs.count(max_messages, "max_messages")
        said = (
            self.store.scope.on(key)
            .read_autocommit(tail.recent, self._bot, key, limit, "said")
            .result()
        )
        return [(m.author or "", m.text[: self._max_chars], m.role == "assistant") for m in said]

    def format_for_llm(
        self, channel_id: Id, max_messages: int | None = None, *, for_author: Id | None = None
    ) -> list[dict[str, str]]:
        """The last messages in Chat Completions form.

        Without `max_messages`, as many as `for_author` has asked for, or else eight.
        """
        limit = inputs.optional_count(max_messages, "max_messages")
        reader = inputs.optional_id(for_author, "for_author")
        key = _key(channel_id)
        read = self.store.scope.on(key).read(self._load, key, limit, reader)
        lines, budget = read.result()
        return lines if budget is None else _within(budget, lines)

    def get_channel_stats(self, channel_id: Id) -> dict[str, int]:
        """How many messages the channel's log holds from the bot and from people."""
        stats = self.store.stats(_key(channel_id))
        return {
            "total_messages": stats.bot_messages + stats.user_messages,
            "bot_messages": stats.bot_messages,
            "user_messages": stats.user_messages,
        }

    def _load(
        self, conn: Connection, key: str, limit: int | None, reader: str | None
    ) -> tuple[list[dict[str, str]], int | None]:
        budget = None
        if limit is None and reader and (wish := preferences.find(conn, self._bot, reader)):
            limit, budget = wish.max_messages, wish.max_tokens
        channel = find_channel(conn, self._bot, key)
        said = tail.recent(
            conn, self._bot, key, _USUAL_MESSAGES if limit is None else limit, "said"
        )

        @cache  # only a text with a colon in it needs them
        def names() -> set[str]:
            return {*map(speakers.likeness, dialogue.authors(conn, self._bot, key))}

        lines = []
        for message in said:
            text = message.text[: self._max_chars]
            if message.role == "user" and not (channel and channel.is_dm):
                text = _in_group(message.author, text, names)
            lines.append({"role": message.role, "content": text})
        return lines, budget


def _in_group(author: str | None, text: str, names: Callable[[], set[str]]) -> str:
    """`Alice: Hello!`, with a mark on any line that could pass for another speaker's."""

    def imitates(line: str) -> bool:
        claimed = speakers.claimed(line) - {speakers.likeness(author or "")}
        return bool(claimed) and not claimed.isdisjoint(names())

    if author and (author.splitlines() != [author] or imitates(author)):
        author = speakers.name(author)
    lines = (f"{author}: {text}" if author else text).splitlines(keepends=True)
    return "".join(speakers.MARK + line if imitates(line) else line for line in lines)


def _key(channel_id: Id) -> str:
    return inputs.identifier(channel_id, "channel_id")


def _within(budget: int, lines: list[dict[str, str]]) -> list[dict[str, str]]:
    """The last lines that fit, and the very last in any case."""
    tokens.wait()
    for start in reversed(range(len(lines))):
        budget -= tokens.count(lines[start]["content"])
        if budget < 0:
            return lines[start + 1 :] or lines[-1:]
    return lines


conversation_history = ConversationHistory()
