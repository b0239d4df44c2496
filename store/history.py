"""HistoryStore: one bot's history, and every verb on it.

A verb checks its arguments and starts its call before it first waits. That keeps calls in the
order in which they were made.
"""

import copy
import json
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Any, Literal, Self

from store import drafts, erasing, inputs, providers, replies
from store.bot_scope import BotScope
from store.context import loading, summarize
from store.context.request import Request
from store.context.summarize import Summarizer
from store.context.view import Context, check_context, model_of, request_of, slow_part
from store.db.conversations import deleting, forking, listing, rewinding
from store.db.engine import address, waiting
from store.db.engine.database import Database
from store.db.erasure import forgetting
from store.db.erasure.scope import ErasureScope
from store.db.memory import facts as stored_facts
from store.db.memory import pins, preferences
from store.db.messages import changes, log, lookup, tail, totals
from store.db.transfer import imports
from store.db.writing import turns
from store.errors import InvalidInputError
from store.importers.values import ImportReport
from store.memory import facts, search
from store.memory import recall as recalling
from store.memory.embedding import Embedder
from store.memory_tools import MemoryTools
from store.providers.streams import Assembly
from store.search import questions
from store.streaming import StreamedReply
from store.values import Channel, Content, Fact, Id, Message, MessageDraft, Role, Stats, Usage

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession


class HistoryStore:
    """One bot's conversations in one database. A write that has returned is committed.

    `url` is a file path, `:memory:`, or a SQLite or PostgreSQL URL. It defaults to
    `$HISTORY_STORE_URL`, then `history.db`. The first call creates or upgrades the schema, or
    only checks it if `migrate` is false. `timeout` bounds each wait on the database, in seconds.
    `prices` maps a model to its dollars per million `input`, `output`, `cache_read` and
    `cache_write` tokens. With an `embedder`, a plain or async function from a list of texts to
    their vectors, `recall` ranks by meaning as well as by words.
    """

    def __init__(
        self,
        url: address.Url = None,
        *,
        bot: Id = "default",
        migrate: bool = True,
        timeout: float = 30,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        self.scope = BotScope(url, bot, migrate, timeout, prices, embedder)

    @property
    def bot(self) -> str:
        return self.scope.bot

    def __repr__(self) -> str:
        return f"HistoryStore({self.scope.database.address.name!r}, bot={self.bot!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    def using(self, connection: "AsyncConnection | AsyncSession") -> Self:
        """The same verbs inside your own transaction, which you commit or roll back."""
        store = copy.copy(self)
        store.scope = self.scope.using(connection, blocking=False)
        return store

    async def close(self) -> None:
        """Finish the calls under way and disconnect. A later call connects again."""
        await waiting.let_tasks_start()
        await self.scope.database.close()

    # Adding

    async def add(
        self,
        channel: Id,
        content: Content,
        *,
        role: Role = "user",
        author: str | None = None,
        author_id: Id | None = None,
        message_id: Id | None = None,
        reply_to: Id | None = None,
        at: datetime | None = None,
        dm: bool | None = None,
        guild_id: Id | None = None,
        metadata: Mapping[str, Any] | None = None,
        format: str | None = None,
    ) -> Message | None:
        """Store text or a list of blocks. None if it is blank, or its id was seen before."""
        key, now = inputs.key(channel), datetime.now(UTC)
        body = providers.read_content(inputs.role(role), content, format)

        def draft() -> list[MessageDraft]:
            checked = drafts.draft(
                key,
                body,
                author=author,
                author_id=author_id,
                message_id=message_id,
                reply_to=reply_to,
                at=now if at is None else at,
                dm=dm,
                guild_id=guild_id,
                metadata=metadata,
            )
            return [checked]

        if providers.is_blank(body):
            draft()  # a bad argument is an error all the same
            return None
        stored = await self.scope.add(key, [body], draft)
        return stored[0] if stored else None

    async def add_messages(
        self,
        channel: Id,
        messages: Iterable[Any],
        *,
        author_id: Id | None = None,
        format: str | None = None,
    ) -> list[Message]:
        """Store messages in one provider's request form, all or none. Blank ones are left out.

        `author_id` is who wrote the user's messages among them.
        """
        key, person = inputs.key(channel), inputs.optional_id(author_id, "author_id")
        found = drafts.read_all(messages, datetime.now(UTC), format, person)
        made = [details["turn"] for _, details in found if details.get("turn")]

        def draft() -> list[MessageDraft]:
            for turn in made:  # a framework's replies carry their usage
                self.scope.priced(turn, None)
            return [drafts.draft(key, body, **details) for body, details in found]

        bodies = [body for body, _ in found]
        return await self.scope.add(key, bodies, draft, next(iter(made), None))

    async def add_response(
        self,
        channel: Id,
        response: Any,
        *,
        context: Context | None = None,
        author: str | None = None,
        message_id: Id | None = None,
        reply_to: Id | None = None,
        label: str | None = None,
        latency_ms: float | None = None,
        model: str | None = None,
        format: str | None = None,
    ) -> Message:
        """Store a model's reply with its usage. `context` is what the request was made from.

        `model` is for a response that names none, and is by default the context's.

        If `message_id` was seen before, this gives the message that has it and adds no other. If
        its question or its channel has been erased since, only the usage is kept, and `seq` is 0.
        """
        writer = replies.ReplyWriter(
            self.scope,
            inputs.key(channel),
            context,
            author,
            message_id,
            reply_to,
            label,
            latency_ms,
        )
        model = inputs.optional_id(model, "model") or model_of(context)
        return await writer.write(*providers.read_response(response, model=model, format=format))

    def add_stream(
        self,
        channel: Id,
        stream: Any,
        *,
        context: Context | None = None,
        author: str | None = None,
        message_id: Id | None = None,
        reply_to: Id | None = None,
        label: str | None = None,
        latency_ms: float | None = None,
        model: str | None = None,
        format: str | None = None,
    ) -> StreamedReply:
        """Read a provider's stream in a `with` block, and store the reply when the block ends.

        The options are those of `add_response`. A reply that did not finish keeps its text so far.
        """
        writer = replies.ReplyWriter(
            self.scope,
            inputs.key(channel),
            context,
            author,
            message_id,
            reply_to,
            label,
            latency_ms,
        )
        model = inputs.optional_id(model, "model") or model_of(context)
        return StreamedReply(stream, Assembly(format, model), writer, model)

    async def add_tool_result(
        self, channel: Id, call_id: str, content: Any, *, is_error: bool = False
    ) -> Message:
        """Store the result of the nearest open call with this id.

        If the call has been erased meanwhile, nothing is stored and `seq` is 0.
        """
        key, now = inputs.key(channel), datetime.now(UTC)
        body = providers.tool_result(call_id, content, is_error)
        [stored] = await self.scope.add(key, [body], lambda: [drafts.draft(key, body, at=now)])
        return stored

    async def add_usage(
        self,
        channel: Id,
        usage: Any,
        *,
        model: str | None = None,
        label: str | None = None,
        author_id: Id | None = None,
        format: str | None = None,
    ) -> Usage:
        """Record a model call that left no message, such as a summary or an agent's run."""
        key, scope = inputs.key(channel), self.scope
        turn = providers.read_usage(usage, model, format)
        person = inputs.optional_id(author_id, "author_id")
        await scope.on(key).write_prepared(
            lambda: scope.priced(turn, label),
            lambda conn, priced: turns.add(conn, scope.bot, key, priced, person),
            slow=not scope.prices.is_quick(turn),
        )
        return turn.usage

    async def import_legacy(
        self,
        data: object,
        *,
        shape: str | None = None,
        assistant: Id | Sequence[Id] | Literal[False] | None = None,
        channel: Id | None = None,
        fields: Mapping[str, str] | None = None,
        timezone: str | tzinfo | None = None,
        date_order: str | None = None,
        append: bool = False,
        dry_run: bool = False,
    ) -> ImportReport:
        """Import a live global dict, all or nothing. `assistant=False`: our bot is not in it."""
        from store.importers.opening import read_data
        from store.importers.options import Options

        options = Options(shape, assistant, channel, fields, timezone, date_order)
        reading, scope = read_data(data, options), self.scope
        return await scope.on(None).job(
            imports.store, scope.bot, reading, scope.prices, append=append, dry_run=dry_run
        )

    # Reading

    async def context(
        self,
        channel: Id,
        *,
        system: Content | None = None,
        tools: Sequence[Any] | None = None,
        model: str | None = None,
        family: str | None = None,
        max_tokens: int = 8000,
        max_messages: int | None = None,
        max_chars: int | None = None,
        recall: str | Iterable[Message] | None = None,
        for_author: Id | None = None,
        media: bool = True,
        max_bytes: int | None = None,
        timestamps: str | tzinfo | bool | None = None,
        quote_replies: bool = False,
        note: str | None = None,
        regenerate: Message | int | None = None,
    ) -> Context:
        """What to send a model next: a valid request of at most `max_tokens`.

        With `regenerate`, a reply or its seq, this is the request that the reply got. A whole
        reply that is stored with this context takes its place.
        """
        key, bot = inputs.key(channel), self.scope.bot
        if regenerate is not None:
            lookup.seq_of(key, regenerate, "regenerate")
        request = Request(
            system=system,
            tools=tools,
            model=model,
            family=family,
            max_tokens=max_tokens,
            max_messages=max_messages,
            max_chars=max_chars,
            recall=recall,
            for_author=for_author,
            media=media,
            max_bytes=max_bytes,
            timestamps=timestamps,
            quote_replies=quote_replies,
            note=note,
            regenerate=regenerate,
        )

        def index_and_load(database: Database) -> Context:
            recalling.update_index(database, bot, [key])
            return database.read(loading.load, bot, key, request).result()

        calls, searches = self.scope.on(key), recall and isinstance(recall, str)
        if searches:
            request.meaning = await self.scope.meaning([key], request.recall)
        found = await (
            calls.job(index_and_load)
            if searches
            else calls.read_autocommit(loading.load, bot, key, request)
        )
        if work := slow_part(found):
            await waiting.in_thread(work)
        return found

    async def recent(
        self, channel: Id, limit: int = 8, *, before: Message | int | None = None
    ) -> list[Message]:
        """The last visible messages, oldest first and uncut. `before` is a `Message` or a seq."""
        key, limit = inputs.key(channel), inputs.count(limit, "limit")
        end = tail.END if before is None else lookup.seq_of(key, before, "before")
        return await self.scope.on(key).read_autocommit(
            tail.recent, self.scope.bot, key, limit, before=end
        )

    async def get(
        self, channel: Id, *, seq: int | None = None, message_id: Id | None = None
    ) -> Message | None:
        """One message of the log, even a hidden one, by its seq or by its platform id."""
        key = inputs.key(channel)
        if (seq is None) == (message_id is None):
            raise InvalidInputError("get needs either seq or message_id.")
        target = inputs.id_filter(message_id, "message_id") or lookup.seq_of(key, seq, "seq")
        return await self.scope.on(key).read(lookup.get, self.scope.bot, key, target)

    def messages(
        self,
        channel: Id | None = None,
        *,
        author_id: Id | None = None,
        dm: bool | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncIterator[Message]:
        """The whole log in bounded memory, channel by channel. `until` is exclusive."""
        wanted = log.LogFilter.of(channel, author_id, dm, since, until)
        return log.Pages(self.scope.reading(wanted.channel), self.scope.bot, wanted)

    async def stats(
        self,
        channel: Id | None = None,
        *,
        author_id: Id | None = None,
        guild_id: Id | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Stats:
        """Totals of what matches all the filters. A person's are their messages, and the calls
        that answered them. `until` is exclusive."""
        wanted = log.LogFilter.of(channel, author_id, None, since, until, guild_id)
        return await self.scope.reading(wanted.channel).read(totals.stats, self.scope.bot, wanted)

    # Long memory

    async def search(
        self,
        query: str,
        *,
        channel: Id | None = None,
        limit: int = 10,
        author_id: Id | None = None,
        owner_id: Id | None = None,
        guild_id: Id | None = None,
    ) -> list[Message]:
        """Messages that hold all the words, best first."""
        key, limit = inputs.optional_key(channel), inputs.count(limit, "limit")
        return await self.scope.reading(key).job(
            search.find,
            self.scope.bot,
            key,
            query,
            limit,
            author_id=inputs.id_filter(author_id, "author_id"),
            owner_id=inputs.id_filter(owner_id, "owner_id"),
            guild_id=inputs.id_filter(guild_id, "guild_id"),
        )

    async def recall(
        self, channel: Id | Iterable[Id], question: str, *, limit: int = 10
    ) -> list[Message]:
        """The visible messages of one channel or several that bear on a question, best first."""
        keys, limit = inputs.keys(channel), inputs.count(limit, "limit")
        text = questions.checked(question, "question")
        asked = questions.read(text, await self.scope.meaning(keys, text))
        calls = self.scope.reading(keys[0] if len(keys) == 1 else None)
        return await calls.job(recalling.find, self.scope.bot, keys, asked, limit)

    async def embed(self, channel: Id | None = None) -> int:
        """Give a vector to each message that has none yet, and say how many that were."""
        key, scope = inputs.optional_key(channel), self.scope
        scope.database.require_own("`embed` cannot run in `using`. Call it after you commit.")
        if scope.embeddings is None:
            raise InvalidInputError("embed needs a store that was made with embedder=.")
        return await scope.embeddings.embed_all(scope.database, scope.bot, key)

    async def summarize(
        self,
        channel: Id,
        summarizer: Summarizer,
        *,
        max_tokens: int = 8000,
        context: Context | None = None,
    ) -> str | None:
        """Add what has left the window to the running summary, and give that.

        The window goes by all the options that `context` was made with, or else by `max_tokens`.
        """
        key, max_tokens = inputs.key(channel), inputs.count(max_tokens, "max_tokens", 1)
        if context is not None:
            check_context(context, key)
        scope = self.scope
        scope.database.require_own(
            "`summarize` cannot run in `using`, since it would hold your transaction open while a "
            "model answers. Call it on the store itself, after you commit."
        )
        window = max_tokens if context is None else request_of(context)
        return await summarize.update(
            scope.database, scope.bot, key, summarizer, window, scope.priced
        )

    async def remember(
        self,
        author_id: Id,
        text: str,
        *,
        key: str | None = None,
        source: Message | None = None,
        everywhere: bool = False,
    ) -> Fact | None:
        """Store a fact about a person, in place of any with the same key. It goes when its
        `source` is deleted or erased. None if that has happened already."""
        fact = facts.checked(author_id, text, key, everywhere)
        channel = None if source is None else lookup.stored(source, "source").channel
        return await self.scope.on(channel).write(facts.remember, self.scope.bot, fact, source)

    async def facts(self, author_id: Id) -> list[Fact]:
        """All the facts about a person, newest first."""
        person = inputs.identifier(author_id, "author_id")
        return await self.scope.reading(None).read(stored_facts.of_person, self.scope.bot, person)

    async def forget_fact(self, author_id: Id, key: str) -> bool:
        """Remove one fact, and say whether there was one."""
        named = inputs.identifier(author_id, "author_id"), inputs.identifier(key, "key")
        return await self.scope.on(None).write(stored_facts.remove_one, self.scope.bot, *named)

    def memory_tools(self, channel: Id, *, author_id: Id | None = None) -> MemoryTools:
        """Tools with which a model searches this channel's past, and keeps facts about a person."""
        return MemoryTools(self.scope, channel, author_id)

    async def pin(
        self, channel: Id, message: Message | Id | None = None, *, seq: int | None = None
    ) -> bool:
        """Show a message in every context from now on. False if it is unknown or hidden."""
        key = inputs.key(channel)
        target = lookup.named(key, message, seq)
        return await self.scope.on(key).write(pins.put, self.scope.bot, key, target, True)

    async def unpin(
        self, channel: Id, message: Message | Id | None = None, *, seq: int | None = None
    ) -> bool:
        """Let a pinned message leave the window like any other. False if it is unknown."""
        key = inputs.key(channel)
        target = lookup.named(key, message, seq)
        return await self.scope.on(key).write(pins.put, self.scope.bot, key, target, False)

    async def set_preferences(
        self, author_id: Id, *, max_messages: int | None = None, max_tokens: int | None = None
    ) -> None:
        """Replace a person's wish for more or less context. With neither, clear it."""
        await self.scope.on(None).write(
            preferences.put,
            self.scope.bot,
            inputs.identifier(author_id, "author_id"),
            inputs.optional_count(max_messages, "max_messages", 1),
            inputs.optional_count(max_tokens, "max_tokens", 1),
        )

    # Changing and removing

    async def link(self, message: Message, *message_ids: Id) -> None:
        """Give a stored message the platform ids that it was sent under."""
        key = lookup.stored(message).channel
        await self.scope.on(key).write(changes.link, self.scope.bot, message, message_ids)

    async def annotate(self, message: Message, metadata: Mapping[str, Any]) -> Message | None:
        """Merge keys into a message's metadata. It is no edit. None if the message is gone."""
        key, more = lookup.stored(message).channel, json.loads(inputs.metadata(metadata))
        return await self.scope.on(key).write(changes.annotate, self.scope.bot, message, more)

    async def edit(
        self,
        channel: Id,
        message_id: Id | Message | None = None,
        content: Content | None = None,
        *,
        seq: int | None = None,
        at: datetime | None = None,
    ) -> bool:
        """Replace a message's content. False if it is unknown, or was edited later than `at`."""
        key, bot = inputs.key(channel), self.scope.bot
        if seq is not None and content is None and isinstance(message_id, str | list):
            message_id, content = None, message_id  # edit(channel, "new text", seq=3)
        target = lookup.named(key, message_id, seq)
        calls = self.scope.database.in_order(bot, key, may_be_overtaken=False)
        return await calls.job(changes.edit, bot, key, target, content, at)

    async def delete(self, channel: Id, *message_ids: Id | Message, seq: int | None = None) -> int:
        """Remove messages for good, and say how many. Their ids are never stored again."""
        key = inputs.key(channel)
        targets = [lookup.named(key, each) for each in message_ids]
        if seq is not None:
            targets.append(lookup.named(key, None, seq))
        return await self.scope.on(key).write(changes.delete, self.scope.bot, key, targets)

    async def reset(self, channel: Id) -> None:
        """Hide all earlier messages from `recent`, `context` and `recall`. The log keeps them."""
        key = inputs.key(channel)
        await self.scope.on(key).write(changes.reset, self.scope.bot, key)

    async def forget(
        self,
        *,
        author_id: Id | None = None,
        channel: Id | None = None,
        guild_id: Id | None = None,
        before: datetime | None = None,
        dry_run: bool = False,
        scrub: bool = True,
    ) -> forgetting.Erased:
        """Erase what matches all the filters given. A person's own channels and DMs go whole.

        `scrub=False` puts the rewrite of a SQLite file off until the next `forget` that scrubs.
        """
        wanted = ErasureScope.of(author_id, channel, guild_id, before)
        return await erasing.forget(self.scope, wanted, dry_run=dry_run, scrub=scrub)

    # Conversations

    async def set_channel(
        self,
        channel: Id,
        *,
        title: str | None = None,
        owner_id: Id | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Channel:
        """Set the fields that are given, and create the channel if need be. "" clears a field."""
        key, columns = inputs.key(channel), listing.description(title, owner_id, metadata)
        return await self.scope.on(key).write(listing.describe, self.scope.bot, key, columns)

    async def channels(
        self,
        *,
        owner_id: Id | None = None,
        guild_id: Id | None = None,
        newest_first: bool = False,
        limit: int | None = None,
        after: str | None = None,
        search: str | None = None,
    ) -> list[Channel]:
        """The channels that hold messages or were given to `set_channel`, by key or by activity.

        For the next page, pass the `cursor` of this page's last channel as `after`. With `search`,
        only those whose title holds all the words.
        """
        page = listing.ChannelQuery.of(owner_id, guild_id, newest_first, limit, after, search)
        return await self.scope.reading(None).read(listing.find, self.scope.bot, page)

    async def rewind(
        self, channel: Id, message: Message | Id | None = None, *, seq: int | None = None
    ) -> int:
        """Hide a message and all later ones, and say how many. The log and the usage keep them."""
        key = inputs.key(channel)
        target = lookup.named(key, message, seq)
        return await self.scope.on(key).write(rewinding.rewind, self.scope.bot, key, target)

    async def fork(
        self, channel: Id, new: Id, *, through: Message | Id | None = None, seq: int | None = None
    ) -> Channel:
        """Start `new` as a copy of what is visible, up to and including `through` or `seq`."""
        key, new_key = inputs.key(channel), inputs.identifier(new, "new")
        if new_key == key:
            raise InvalidInputError("A channel cannot be forked to itself. Give a new key.")
        last = None if through is None and seq is None else lookup.named(key, through, seq)
        return await self.scope.on(key, new_key).write(
            forking.fork, self.scope.bot, key, new_key, last
        )

    async def delete_channel(self, channel: Id) -> int:
        """Remove a conversation, and say how many messages it had. Its usage still counts."""
        key = inputs.key(channel)
        return await self.scope.on(key).write(deleting.delete, self.scope.bot, key)
