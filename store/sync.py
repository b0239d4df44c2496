"""SyncHistoryStore: the same verbs, blocking."""

import copy
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from store import streaming
from store.db.engine import address, waiting
from store.db.engine.database import Database
from store.db.messages import log
from store.errors import InvalidInputError
from store.history import HistoryStore
from store.memory.embedding import Embedder
from store.memory_tools import SyncMemoryTools
from store.values import Id, Message

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    verb: Callable[Concatenate[HistoryStore, P], Coroutine[Any, Any, T]],
    block: Callable[[Coroutine[Any, Any, T]], T] = waiting.block,
) -> Callable[Concatenate["SyncHistoryStore", P], T]:
    @functools.wraps(verb)
    def method(self: "SyncHistoryStore", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block(verb(self._store, *args, **kwargs))

    return method


def _iterating(
    verb: Callable[Concatenate[HistoryStore, P], AsyncIterator[Message]],
) -> Callable[Concatenate["SyncHistoryStore", P], Iterator[Message]]:
    @functools.wraps(verb)
    def method(self: "SyncHistoryStore", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Message]:
        return self._walk(cast(log.Pages, verb(self._store, *args, **kwargs)))

    return method


def _streaming(
    verb: Callable[Concatenate[HistoryStore, P], streaming.StreamedReply],
) -> Callable[Concatenate["SyncHistoryStore", P], streaming.SyncStreamedReply]:
    @functools.wraps(verb)
    def method(
        self: "SyncHistoryStore", /, *args: P.args, **kwargs: P.kwargs
    ) -> streaming.SyncStreamedReply:
        return streaming.blocking(verb(self._store, *args, **kwargs))

    return method


class SyncHistoryStore:
    """A `HistoryStore` whose calls block. It works from any thread, and inside a running loop."""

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
        self._store = HistoryStore(
            url, bot=bot, migrate=migrate, timeout=timeout, prices=prices, embedder=embedder
        )
        self.scope = self._store.scope

    @property
    def bot(self) -> str:
        return self._store.bot

    def __repr__(self) -> str:
        return f"Sync{self._store!r}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def using(self, connection: Connection | Session) -> Self:
        """The same verbs inside your own transaction, which you commit or roll back."""
        store = copy.copy(self)
        store._store = copy.copy(self._store)
        store.scope = store._store.scope = self.scope.using(connection, blocking=True)
        return store

    def memory_tools(self, channel: Id, *, author_id: Id | None = None) -> SyncMemoryTools:
        """Tools with which a model searches this channel's past, and keeps facts about a person."""
        return SyncMemoryTools(self.scope, channel, author_id)

    def _walk(self, pages: log.Pages) -> Iterator[Message]:
        while page := waiting.block(pages.next_page()):
            yield from page

    close = _blocking(HistoryStore.close)
    add = _blocking(HistoryStore.add)
    add_messages = _blocking(HistoryStore.add_messages)
    add_response = _blocking(HistoryStore.add_response)
    add_stream = _streaming(HistoryStore.add_stream)
    add_tool_result = _blocking(HistoryStore.add_tool_result)
    add_usage = _blocking(HistoryStore.add_usage)
    set_preferences = _blocking(HistoryStore.set_preferences)
    import_legacy = _blocking(HistoryStore.import_legacy)
    recent = _blocking(HistoryStore.recent)
    context = _blocking(HistoryStore.context)
    messages = _iterating(HistoryStore.messages)
    get = _blocking(HistoryStore.get)
    stats = _blocking(HistoryStore.stats)
    search = _blocking(HistoryStore.search)
    recall = _blocking(HistoryStore.recall)
    embed = _blocking(HistoryStore.embed)
    remember = _blocking(HistoryStore.remember)
    facts = _blocking(HistoryStore.facts)
    forget_fact = _blocking(HistoryStore.forget_fact)
    summarize = _blocking(HistoryStore.summarize)
    pin = _blocking(HistoryStore.pin)
    unpin = _blocking(HistoryStore.unpin)
    link = _blocking(HistoryStore.link)
    edit = _blocking(HistoryStore.edit)
    delete = _blocking(HistoryStore.delete)
    reset = _blocking(HistoryStore.reset)
    forget = _blocking(HistoryStore.forget)
    annotate = _blocking(HistoryStore.annotate)
    set_channel = _blocking(HistoryStore.set_channel)
    channels = _blocking(HistoryStore.channels)
    rewind = _blocking(HistoryStore.rewind)
    fork = _blocking(HistoryStore.fork)
    delete_channel = _blocking(HistoryStore.delete_channel)


Store = HistoryStore | SyncHistoryStore


def async_twin(history: Store) -> HistoryStore:
    """The same store with verbs that can be awaited, or run by `waiting.block`."""
    if isinstance(history, HistoryStore):
        return history
    if isinstance(history, SyncHistoryStore):
        return history._store
    raise InvalidInputError(
        f"Pass a HistoryStore or a SyncHistoryStore, not {type(history).__name__}."
    )


def database_of(history: Store) -> Database:
    database = async_twin(history).scope.database
    database.require_own("Pass the store itself. Only its verbs can run in `using`.")
    return database
