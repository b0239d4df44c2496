"""Telling a caller how far a long job has come."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_TELL_EVERY = 5_000


# Told the name of a stage, and how many records that stage has dealt with so far.
Progress = Callable[[str, int], None]


class Count(int):
    """The count that a `Progress` is told. `share` is how much of the stage is done, if known."""

    share: float | None = None

    @classmethod
    def of(cls, count: int, share: float | None) -> "Count":
        told = cls(count)
        told.share = share
        return told


def told(items: Iterable[T], stage: str, progress: Progress | None) -> Iterator[T]:
    for count, item in enumerate(items, 1):
        yield item
        if progress and count % _TELL_EVERY == 0:
            progress(stage, count)
