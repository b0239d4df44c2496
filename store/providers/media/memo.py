"""Remembering slow work on a file by its digest, without keeping the file alive."""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from store import threads

T = TypeVar("T")


class Memo(Generic[T]):
    """Forgets the results that were used least lately, once all weigh more than `capacity`."""

    def __init__(self, capacity: int, weigh: Callable[[T], int] = lambda _: 1) -> None:
        self._capacity, self._weigh = capacity, weigh
        self.clear()
        if hasattr(os, "register_at_fork"):  # another thread may hold the lock at that moment
            os.register_at_fork(after_in_child=self.clear)

    def clear(self) -> None:
        self._lock = threads.Lock()
        self._results: OrderedDict[Hashable, T] = OrderedDict()
        self._weight = 0

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        with self._lock:
            if key in self._results:
                self._results.move_to_end(key)
                return self._results[key]
        result = work()
        with self._lock:
            if key not in self._results:
                self._results[key] = result
                self._weight += self._weigh(result)
            while self._weight > self._capacity:
                self._weight -= self._weigh(self._results.popitem(last=False)[1])
        return result
