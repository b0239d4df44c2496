"""What stands behind a store: its bot, its database and its prices.

The verbs, the drop-in classes and the integrations all work through this. It is not public.
"""

import copy
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from store import drafts, inputs, tokens
from store.db.engine import address
from store.db.engine.database import Calls, Database
from store.db.engine.waiting import Pending
from store.db.writing import appends
from store.errors import InvalidInputError
from store.memory.embedding import Embedder, Embeddings
from store.providers.prices import Prices
from store.search.questions import Meaning
from store.values import Id, Message, MessageDraft, ModelCall, ParsedMessage

T = TypeVar("T")


class BotScope:
    def __init__(
        self,
        url: address.Url,
        bot: Id,
        migrate: bool,
        timeout: float,
        prices: Mapping[str, Mapping[str, float]] | None,
        embedder: Embedder | None,
    ) -> None:
        if not inputs.non_negative(timeout, "timeout"):
            raise InvalidInputError("timeout must be more than 0.")
        self.bot = inputs.identifier(bot, "bot")
        self.prices = Prices(prices)
        self.embeddings = None if embedder is None else Embeddings(embedder)
        self.database = Database(address.parse(url), migrate=migrate, timeout=timeout)
        weakref.finalize(self, self.database.close_if_open).atexit = False

    def using(self, source: object, *, blocking: bool) -> "BotScope":
        """The same scope, on a caller's connection."""
        from store.db.engine import borrowed

        other = copy.copy(self)
        other.embeddings = None  # or the caller's transaction would wait for the embedder
        other.database = borrowed.Borrowed(
            self.database, borrowed.checked(source, blocking=blocking)
        )
        return other

    def on(self, *keys: str | None) -> Calls:
        """Calls that keep their place among these channels' or, with None, among all the bot's."""
        return self.database.in_order(self.bot, *keys)

    def reading(self, key: str | None) -> Calls:
        """As `on`, but a read of every channel keeps no later call waiting."""
        return self.database.in_order(self.bot, key, blocks_later=key is not None)

    async def meaning(self, keys: Sequence[str], question: str) -> Meaning | None:
        """A question's vector, for recall in these channels. None means by words alone."""
        if self.embeddings is None:
            return None
        return await self.embeddings.meaning(self.database, self.bot, keys, question)

    def append(
        self,
        key: str,
        bodies: Sequence[ParsedMessage],
        draft: Callable[[], list[MessageDraft]],
        operation: Callable[[Connection, str, list[MessageDraft]], T],
        turn: ModelCall | None = None,
    ) -> Pending[T]:
        """Draft these bodies outside the write lock, and hand the drafts to a transaction.

        Give the `turn` if drafting prices one.
        """
        return self.on(key).write_prepared(
            partial(_when_counting_works, draft),
            lambda conn, batch: operation(conn, self.bot, batch),
            slow=self._is_slow(bodies, turn),
        )

    def add(
        self,
        key: str,
        bodies: Sequence[ParsedMessage],
        draft: Callable[[], list[MessageDraft]],
        turn: ModelCall | None = None,
    ) -> Pending[list[Message]]:
        """Just store the drafts. A burst of calls on a channel shares its statements."""
        prepare, slow = partial(_when_counting_works, draft), self._is_slow(bodies, turn)
        return self.on(key).write_autocommit(prepare, appends.append_each, self.bot, slow=slow)

    def add_reply(
        self,
        key: str,
        body: ParsedMessage,
        draft: Callable[[], list[MessageDraft]],
        turn: ModelCall,
    ) -> Pending[Message]:
        """As `add`, for one reply."""
        prepare, slow = partial(_when_counting_works, draft), self._is_slow([body], turn)
        return self.on(key).write_autocommit(prepare, appends.append_replies, self.bot, slow=slow)

    def _is_slow(self, bodies: Sequence[ParsedMessage], turn: ModelCall | None) -> bool:
        return not drafts.is_quick(*bodies) or bool(turn and not self.prices.is_quick(turn))

    def priced(
        self, turn: ModelCall, label: str | None, latency_ms: float | None = None
    ) -> ModelCall:
        """The first call loads the list of prices, which takes a second."""
        turn.label = inputs.optional_id(label, "label")
        if latency_ms is not None:
            turn.latency_ms = round(inputs.non_negative(latency_ms, "latency_ms"))
        if turn.usage.cost_usd is None:
            turn.usage = replace(turn.usage, cost_usd=self.prices.cost(turn, datetime.now(UTC)))
        return turn


def _when_counting_works(draft: Callable[[], list[MessageDraft]]) -> list[MessageDraft]:
    tokens.wait()
    return draft()
