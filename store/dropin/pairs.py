"""One key of a LegacyHistory: a DM channel that acts as a deque of (prompt, reply) pairs."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection

from store import drafts, inputs, providers, tokens
from store.bot_scope import BotScope
from store.db.directory import find_channel
from store.db.messages import changes, dialogue, tail
from store.db.writing import appends
from store.errors import InvalidInputError
from store.values import Message, MessageDraft, Role

Pair = tuple[Any, Any]

# A blank half is not stored. The other half carries it in its metadata under this name, so that
# a lone prompt and a lone reply after it stay two pairs.
_BLANK = "blank_half"
_ROLES: tuple[Role, Role] = ("user", "assistant")


class _Stored(NamedTuple):
    pair: Pair
    messages: list[Message]


class Pairs(Sequence[Pair]):
    """Holds nothing itself: each read asks the database, and each change is one transaction."""

    def __init__(self, scope: BotScope, key: str, maxlen: int | None) -> None:
        self._scope = scope
        self._calls = scope.on(key)
        self._key = key
        self._maxlen = maxlen

    @property
    def maxlen(self) -> int | None:
        return self._maxlen

    def copy(self) -> deque[Pair]:
        """The pairs as they are now, in a real deque."""
        stored = self._calls.read(self._load).result()
        return deque((each.pair for each in stored), self._maxlen)

    def __iter__(self) -> Iterator[Pair]:
        return iter(self.copy())

    def __reversed__(self) -> Iterator[Pair]:
        return reversed(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __getitem__(self, index: Any) -> Any:
        return list(self.copy())[index]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pairs | deque | list):
            return NotImplemented
        return list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self.copy())

    def append(self, pair: Pair) -> None:
        self.extend([pair])

    def extend(self, pairs: Iterable[Pair]) -> None:
        if batch := self._draft(pairs):
            self._calls.write(appends.append, self._scope.bot, batch).result()

    def __iadd__(self, pairs: Iterable[Pair]) -> Self:
        self.extend(pairs)
        return self

    def clear(self) -> None:
        """Hide every pair. The log keeps them."""
        self._calls.write(changes.reset, self._scope.bot, self._key).result()

    def popleft(self) -> Pair:
        """Hide the oldest pair, and give it."""
        return self._calls.write(self._popleft).result()

    def pop(self) -> Pair:
        """Delete the newest pair, and give it."""
        return self._calls.write(self._pop).result()

    def assign(self, pairs: Iterable[Pair]) -> None:
        """What `history[key] = pairs` does."""
        if isinstance(pairs, Pairs) and (pairs._scope, pairs._key) == (self._scope, self._key):
            return  # the end of `history[key] += ...`
        self._calls.write(self._become, self._draft(pairs)).result()

    def _draft(self, pairs: Iterable[Pair]) -> list[MessageDraft]:
        tokens.wait()
        return [draft for pair in pairs for draft in _halves(self._key, pair)]

    def _load(self, conn: Connection) -> list[_Stored]:
        # If the limit cuts a pair in two, there are more than `maxlen` and that one goes.
        limit = inputs.MAX_COUNT if self._maxlen is None else 2 * self._maxlen
        said = tail.recent(conn, self._scope.bot, self._key, min(limit, inputs.MAX_COUNT), "said")
        return list(deque(_pair_up(said), self._maxlen))

    def _lock_and_load(self, conn: Connection) -> list[_Stored]:
        find_channel(conn, self._scope.bot, self._key, lock=True)
        return self._load(conn)

    def _popleft(self, conn: Connection) -> Pair:
        if not (stored := self._lock_and_load(conn)):
            raise IndexError("pop from an empty deque")
        self._hide_through(conn, stored[0].messages[-1].seq)
        return stored[0].pair

    def _pop(self, conn: Connection) -> Pair:
        if not (stored := self._lock_and_load(conn)):
            raise IndexError("pop from an empty deque")
        # What `maxlen` has pushed out must not slide back in.
        self._hide_through(conn, stored[0].messages[0].seq - 1)
        changes.delete(conn, self._scope.bot, self._key, stored[-1].messages)
        return stored[-1].pair

    def _become(self, conn: Connection, batch: list[MessageDraft]) -> None:
        """Bots trim by assigning a slice, so what is stored already is not stored again."""
        stored = self._lock_and_load(conn)
        wanted = _pair_up(drafts.stored(draft, 0) for draft in batch)
        old, new = [each.pair for each in stored], [each.pair for each in wanted]
        gone = next(n for n in range(len(old) + 1) if old[n:] == new[: len(old) - n])
        if gone:
            self._hide_through(conn, stored[gone - 1].messages[-1].seq)
        held = sum(len(each.messages) for each in wanted[: len(old) - gone])
        appends.append(conn, self._scope.bot, batch[held:])

    def _hide_through(self, conn: Connection, seq: int) -> None:
        dialogue.hide_through(conn, self._scope.bot, self._key, seq)


def _halves(key: str, pair: Pair) -> Iterator[MessageDraft]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InvalidInputError(
            "LegacyHistory holds (prompt, reply) pairs. For other shapes, use HistoryStore."
        )
    bodies = [
        providers.read_content(role, "" if half is None else half)
        for role, half in zip(_ROLES, pair, strict=True)
    ]
    if any(body.blocks for body in bodies):
        raise InvalidInputError("A prompt or a reply must be text. For blocks, use HistoryStore.")
    blanks = [half for half, body in zip(pair, bodies, strict=True) if providers.is_blank(body)]
    metadata = {_BLANK: blanks[0]} if blanks else None
    for body in bodies:
        if not providers.is_blank(body):
            yield drafts.draft(key, body, at=datetime.now(UTC), dm=True, metadata=metadata)


def _pair_up(said: Iterable[Message]) -> list[_Stored]:
    stored: list[_Stored] = []
    prompt = None  # the message before, if it awaits its reply
    for message in said:
        metadata = message.metadata or {}
        blank, is_alone = metadata.get(_BLANK, ""), _BLANK in metadata
        if message.role == "user":
            stored.append(_Stored((message.text, blank), [message]))
        elif prompt and not is_alone:
            stored[-1] = _Stored((prompt.text, message.text), [prompt, message])
        else:
            stored.append(_Stored((blank, message.text), [message]))
        prompt = message if message.role == "user" and not is_alone else None
    return stored
