"""Where a window's two marks may stand.

With a stride of 3,000 tokens, a mark may stand only at every 3,000th token. So it stays put for
many turns and then jumps, and the provider's prompt cache hits in between. The places follow from
the log alone, so every process finds the same ones.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from store.context.steps import Step

_SHORTEST_STRIDE = 16


def strides(longest: int) -> Iterator[int]:
    """Ever shorter ones, for when the longest leaves too little. The last allows any step."""
    while longest >= _SHORTEST_STRIDE:
        yield longest
        longest //= 2
    yield 1


def starts(steps: Sequence[Step], stride: int) -> Iterator[int]:
    """Each stride's first question if that is in its first half, and otherwise its first step."""
    if stride == 1:
        yield from range(len(steps))
        return
    current, candidate = steps[0].position // stride, None
    for index, step in enumerate(steps):
        number, offset = divmod(step.position, stride)
        if number > current:
            if candidate is not None:
                yield candidate
            current, candidate = number, index
        if candidate is not None and step.role == "user" and number == current:
            yield index if offset < stride // 2 else candidate
            candidate = None
    if candidate is not None:
        yield candidate


def whole_from(savings: Sequence[int], free: int, stride: int, least: int) -> int:
    """The first step from which all can be whole in `free` more tokens.

    `savings` are the tokens that each step's short form saves, and the strides are measured in
    those. The mark is on the longest stride that spends at least `least` of the free tokens.
    """
    saved = [0, *accumulate(savings)]
    if saved[-1] <= free:
        return 0
    first = min(bisect_left(saved, saved[-1] - free), len(savings))
    for each in strides(stride):
        index = bisect_left(saved, (saved[first - 1] // each + 1) * each)
        if index < len(saved) and saved[-1] - saved[index] >= least:
            return index
    return first
