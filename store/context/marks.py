"""Where a window's two marks may stand.

With a stride of 3,000 tokens, a mark may stand only at every 3,000th token. So it stays put for
many turns and then jumps, and the provider's prompt cache hits in between. The places follow from
the log alone, so every process finds the same ones.
"""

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
        if candidate is not None and step.opens and number == current:
            yield index if offset < stride // 2 else candidate
            candidate = None
    if candidate is not None:
        yield candidate


def whole_from(savings: Sequence[int], free: int, stride: int) -> int:
    """The first step from which all can be whole in `free` more tokens.

    `savings` are the tokens that each step's short form saves. The strides are measured in those.
    """
    saved = [0, *accumulate(savings)]
    if saved[-1] <= free:
        return 0
    stride = next((each for each in strides(stride) if each <= free), 1)
    for index in range(1, len(saved)):
        if saved[-1] - saved[index] <= free and saved[index] // stride > saved[index - 1] // stride:
            return index
    return len(savings)
