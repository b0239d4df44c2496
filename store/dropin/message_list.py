"""One key of a `LegacyHistory(shape="messages")`: a list of Chat Completions messages.

The program changes a real list. After each change, that list is compared with what was stored, and
the difference is written in one transaction. So no method of a list needs a rule of its own.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from store import drafts, inputs, providers, tokens
from store.bot_scope import BotScope
from store.db.messages import lists
from store.db.messages.lists import RowId
from store.dropin.chat_form import FORMAT, as_dicts
from store.dropin.watched import Watched, WatchedDict, WatchedList, fill
from store.errors import InvalidInputError
from store.values import Block, MessageDraft


class _Item(WatchedDict):
    """A message that knows its row, even after it has been popped or sliced out."""

    row: RowId | None = None
    saved: Block
    shares_row = False  # another provider's message may hold several tool results


class MessageList:
    """Keeps `messages` and the channel alike. `empty_keys` has the key while the list is empty."""

    def __init__(self, scope: BotScope, key: str, empty_keys: set[str]) -> None:
        self._scope = scope
        self._key = key
        self._empty_keys = empty_keys
        self._lock = threading.RLock()
        self._saved: list[_Item] = []
        self._this_thread = threading.local()  # `rows`: the list as this thread last saw it
        self.messages = self._new_list()

    def refresh(self) -> list[Any]:
        """The list as it is stored now. It stays the same object, and so do its messages."""
        with self._lock:
            scope, known, items = self._scope, defaultdict(list), []
            for item in self._saved:
                known[item.row].append(item)
            found = scope.on(self._key).read(lists.load, scope.bot, self._key).result()
            for row, message in found.items():
                values, old = as_dicts(message), iter(known[row])
                for value in values:
                    items.append(item := self._item(next(old, None), row, value))
                    item.shares_row = len(values) > 1
            self._show(items)
            return self.messages

    def assign(self, messages: Iterable[Any]) -> None:
        """What `history[key] = messages` does. Whoever holds the old list keeps what it had."""
        if messages is self.messages:  # the end of `history[key] += ...`
            return
        if isinstance(messages, str | dict) or not isinstance(messages, Iterable):
            raise InvalidInputError("The value must be a list of messages.")
        given = list(messages)
        seen: set[RowId] = getattr(self._this_thread, "rows", set())
        with self._lock:
            old, self.messages = self.messages, self._new_list()
            try:
                self.refresh()
                list.__setitem__(self.messages, slice(None), given + self._missed(given, seen))
                self._save()
            except BaseException:
                self.messages = old
                raise

    def _missed(self, given: list[Any], seen: set[RowId]) -> list[_Item]:
        """What others appended between the two halves of `history[key] = history[key][-20:]`.

        A real dict leaves almost no time for that, but here a thread waits for the database.
        """
        if not any(type(value) is _Item and value.row in seen for value in given):
            return []  # a fresh start, not a slice
        known = seen | {item.row for item in self._matched(given) if item}
        return [*takewhile(lambda item: item.row not in known, reversed(self._saved))][::-1]

    def _change(self, target: Watched, apply: Callable[[Watched], Any]) -> Any:
        is_current = target is self.messages  # which another thread may replace while this waits
        with self._lock:
            result = apply(self.messages if is_current else target)
            self._save()
            return result

    def _new_list(self) -> WatchedList:
        messages = WatchedList()
        messages.on_change = self._change
        return messages

    def _save(self) -> None:
        """A change that cannot be stored is undone."""
        try:
            self._write(list(self.messages))
        except BaseException:
            self._show([self._item(item, item.row, item.saved) for item in self._saved])
            raise

    def _write(self, given: list[Any]) -> None:
        items = self._without_split_rows(given, self._matched(given))
        before = [item.row for item in self._saved if item.row]
        after: list[RowId | MessageDraft] = []
        edits, values = {}, []
        for value, item in zip(given, items, strict=True):
            if item is not None and item.row and value == item.saved:
                after.append(item.row)
                values.append(item.saved)
                continue
            draft = self._draft(value)
            values += as_dicts(drafts.stored(draft, 0))
            if item is not None and item.row and values[-1]["role"] == item.saved["role"]:
                edits[item.row] = draft
                after.append(item.row)
            else:
                after.append(draft)
        rows: Iterable[RowId | None] = before
        if edits or after != before:
            write = self._scope.on(self._key).write
            rows = write(lists.save, self._scope.bot, self._key, before, after, edits).result()
        self._show([*map(self._item, items, rows, values)])

    def _matched(self, given: list[Any]) -> list[_Item | None]:
        """The stored message that each one is, or else the next that it equals, as a copy does."""
        places = {id(item): place for place, item in enumerate(self._saved)}
        own = {id(v): v for v in given if type(v) is _Item and v.on_change == self._change}
        free = [None if id(item) in own else item for item in self._saved]
        items, start = [], 0
        for value in given:
            item = own.pop(id(value), None)
            if item is None and value is not None and value in free[start:]:
                item = free[place := free.index(value, start)]
                free[place] = None
            start = places.get(id(item), start)
            items.append(item)
        return items

    def _without_split_rows(
        self, given: list[Any], items: list[_Item | None]
    ) -> list[_Item | None]:
        """If one of a row's messages is changed or removed, the others need rows of their own."""
        same = {id(item) for v, item in zip(given, items, strict=True) if item and v == item.saved}
        split = {item.row for item in self._saved if item.shares_row and id(item) not in same}
        return [None if item and item.row in split else item for item in items]

    def _item(self, item: _Item | None, row: RowId | None, value: Block) -> _Item:
        if item is None:
            item = _Item()
            item.on_change = self._change
        item.row, item.saved = row, value
        fill(item, value)
        return item

    def _show(self, items: list[_Item]) -> None:
        self._saved = [item for item in items if item.row]
        self._this_thread.rows = {item.row for item in self._saved}
        list.__setitem__(self.messages, slice(None), self._saved)
        if self._saved:
            self._empty_keys.discard(self._key)
        else:
            self._empty_keys.add(self._key)

    def _draft(self, value: object) -> MessageDraft:
        message = inputs.plain(value, "The message")
        if not isinstance(message, dict) or "role" not in message:
            raise InvalidInputError(
                "This LegacyHistory holds messages such as {'role': 'user', 'content': 'Hello'}."
            )
        [body] = providers.read_messages([message], FORMAT)
        if not (body.text or body.blocks) and message.get("content") != "":
            body = providers.read_content(body.role, [message], FORMAT)  # to keep None or []
        tokens.wait()
        return drafts.draft(self._key, body, at=datetime.now(UTC))
