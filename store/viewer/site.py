"""What the viewer was started with, and its way to the database."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from store.db.analytics import conversations
from store.db.engine import address
from store.sync import SyncHistoryStore, database_of

P = ParamSpec("P")
T = TypeVar("T")

# In seconds. A page begins with a quick query, so that a server that hangs is reported soon.
_FIRST_QUERY_TIMEOUT = 10
_TIMEOUT = 120


@dataclass
class Site:
    """`bot` is the one to show first, and None means all."""

    url: address.Url
    bot: str | None
    zone: tzinfo
    token: str

    def __post_init__(self) -> None:
        self.address = address.parse(self.url)
        self._lasting = PageStores(self.url)

    def connect(self) -> None:
        """Raises if the path is wrong or a grant is missing.

        A server stays connected. A SQLite file is open only while a page is made, so that it can
        be replaced by a backup at any other time.
        """
        self._lasting.bots  # noqa: B018
        if isinstance(self.address, address.SqliteAddress):
            self.close()

    def close(self) -> None:
        self._lasting.close()


class PageStores:
    """The stores that one page reads from, opened when it first needs them."""

    def __init__(self, url: address.Url) -> None:
        self._url = url
        self._of_bots: dict[str, SyncHistoryStore] = {}
        self._opened = contextlib.ExitStack()

    @cached_property
    def bots(self) -> list[str]:
        quick = self._open("default", _FIRST_QUERY_TIMEOUT)
        return database_of(quick).read(conversations.bots).result()

    def of(self, bot: str) -> SyncHistoryStore:
        if bot not in self._of_bots:
            self._of_bots[bot] = self._open(bot, _TIMEOUT)
        return self._of_bots[bot]

    def read(
        self, operation: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        any_store = self.of(self.bots[0] if self.bots else "default")
        return database_of(any_store).read(operation, *args, **kwargs).result()

    def close(self) -> None:
        self._opened.close()

    def _open(self, bot: str, timeout: float) -> SyncHistoryStore:
        store = SyncHistoryStore(self._url, bot=bot, migrate=False, timeout=timeout)
        return self._opened.enter_context(store)
