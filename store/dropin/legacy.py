"""LegacyHistory: the global `defaultdict(deque)` of (prompt, reply) pairs, kept in the store."""

from collections import deque
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

from store import inputs
from store.db.engine import address
from store.db.messages import dialogue
from store.dropin.pairs import Pair, Pairs
from store.errors import InvalidInputError
from store.sync import SyncHistoryStore
from store.values import Id

_NO_DEFAULT: Any = object()


class LegacyHistory(MutableMapping[Id, Pairs]):
    """Each key is a DM channel, and its value is a live view of the last `maxlen` pairs.

    Any key can be read or appended to. It is `in` the history while it has pairs, and comes
    back as text. Removing a key hides its pairs as `reset` does. `.store.forget` erases them.
    """

    def __init__(
        self, url: address.Url = None, *, bot: Id = "default", maxlen: int | None = None
    ) -> None:
        self.store = SyncHistoryStore(url, bot=bot)
        self._maxlen = inputs.optional_count(maxlen, "maxlen")

    def __repr__(self) -> str:
        return f"LegacyHistory({self.store!r}, maxlen={self._maxlen})"

    def __getitem__(self, key: Id) -> Pairs:
        return Pairs(self.store.scope, inputs.identifier(key, "The key"), self._maxlen)

    def __setitem__(self, key: Id, pairs: Iterable[Pair]) -> None:
        self[key].assign(pairs)

    def __delitem__(self, key: Id) -> None:
        if key not in self:
            raise KeyError(key)
        self[key].clear()

    def __contains__(self, key: object) -> bool:
        try:
            return bool(self._keys(inputs.identifier(key, "The key")))
        except InvalidInputError:
            return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    # The inherited forms of these count on a KeyError, or give a view of what they have removed.

    def get(self, key: Id, default: Any = None) -> Any:
        if key not in self:
            return default
        return self[key]

    def setdefault(self, key: Id, default: Iterable[Pair] = ()) -> Pairs:
        if key not in self:
            self[key].extend(default)
        return self[key]

    def pop(self, key: Id, default: Any = _NO_DEFAULT) -> Any:
        if default is not _NO_DEFAULT and key not in self:
            return default
        pairs = self[key].copy()
        del self[key]
        return pairs

    def popitem(self) -> tuple[str, deque[Pair]]:  # type: ignore[override]
        if not (keys := self._keys()):
            raise KeyError("The history is empty.")
        return keys[-1], self.pop(keys[-1])

    def clear(self) -> None:
        for key in self:
            self[key].clear()

    def _keys(self, only: str | None = None) -> list[str]:
        calls = self.store.scope.reading(only)
        return calls.read(dialogue.dm_keys, self.store.bot, only).result()
