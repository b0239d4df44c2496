"""LegacyHistory: a bot's global `defaultdict` of conversations, kept in the store."""

import threading
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any, Literal
from weakref import WeakValueDictionary

from store import inputs
from store.db.engine import address
from store.db.messages import dialogue
from store.dropin.message_list import MessageList
from store.dropin.pairs import Pairs
from store.errors import InvalidInputError
from store.sync import SyncHistoryStore
from store.values import Id

_NO_DEFAULT: Any = object()


class LegacyHistory(MutableMapping[Id, Any]):
    """Each key is a channel. Its value is a deque of (prompt, reply) pairs or, with
    `shape="messages"`, a list of Chat Completions messages.

    Any key can be read or appended to, and keys come back as text. Removing a key hides its
    messages. `.store.forget` erases them.
    """

    def __init__(
        self,
        url: address.Url = None,
        *,
        bot: Id = "default",
        maxlen: int | None = None,
        shape: Literal["pairs", "messages"] = "pairs",
    ) -> None:
        if shape not in ("pairs", "messages"):
            raise InvalidInputError("shape must be 'pairs' or 'messages'.")
        if shape == "messages" and maxlen is not None:
            raise InvalidInputError("maxlen is for pairs. Trim a list of messages by slicing it.")
        self.store = SyncHistoryStore(url, bot=bot)
        self._maxlen = inputs.optional_count(maxlen, "maxlen")
        self._shape = shape
        self._lists = WeakValueDictionary[str, MessageList]()  # those that the program still holds
        self._lists_lock = threading.Lock()
        self._empty_keys: set[str] = set()

    def __repr__(self) -> str:
        return f"LegacyHistory({self.store!r}, maxlen={self._maxlen}, shape={self._shape!r})"

    def __getitem__(self, key: Id) -> Any:
        value = self._value(key)
        return value if isinstance(value, Pairs) else value.refresh()

    def __setitem__(self, key: Id, value: Iterable[Any]) -> None:
        self._value(key).assign(value)

    def __delitem__(self, key: Id) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = []
        self._empty_keys.discard(_checked(key))

    def __contains__(self, key: object) -> bool:
        try:
            return _checked(key) in self._empty_keys or bool(self._stored_keys(_checked(key)))
        except InvalidInputError:
            return False

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._stored_keys(), *sorted(self._empty_keys)]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    # The inherited forms of these count on a KeyError, or give a view of what they have removed.

    def get(self, key: Id, default: Any = None) -> Any:
        if key not in self:
            return default
        return self[key]

    def setdefault(self, key: Id, default: Any = ()) -> Any:
        if key not in self:
            self[key].extend(default)
        return self[key]

    def pop(self, key: Id, default: Any = _NO_DEFAULT) -> Any:
        if key not in self:
            if default is _NO_DEFAULT:
                raise KeyError(key)
            return default
        removed = self[key].copy()
        del self[key]
        return removed

    def popitem(self) -> tuple[str, Any]:
        if not (keys := list(iter(self))):
            raise KeyError("The history is empty.")
        return keys[-1], self.pop(keys[-1])

    def clear(self) -> None:
        for key in self:
            self.pop(key, None)

    def _value(self, key: Id) -> Pairs | MessageList:
        name = _checked(key)
        if self._shape == "pairs":
            return Pairs(self.store.scope, name, self._maxlen)
        with self._lists_lock:
            new = MessageList(self.store.scope, name, self._empty_keys)
            return self._lists.setdefault(name, new)

    def _stored_keys(self, only: str | None = None) -> list[str]:
        calls, of_pairs = self.store.scope.reading(only), self._shape == "pairs"
        return calls.read(dialogue.keys, self.store.bot, only, of_pairs=of_pairs).result()


def _checked(key: object) -> str:
    return inputs.identifier(key, "The key")
