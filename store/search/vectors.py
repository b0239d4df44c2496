"""Comparing embeddings in plain Python, so that recall by meaning needs no further library.

A vector is stored with one byte for each number. It also has a sketch of 384 bits. Sketches are
quick to compare, and pick the few vectors that are worth comparing in full.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

MAX_DIMENSIONS = 16_384
_SKETCH_BITS = 384
_ZERO = 128  # the byte that stands for 0
_SAME_SKETCH = 20  # so that copies of one text do not crowd out all others


def pack(numbers: Iterable[float]) -> bytes:
    """Raises TypeError or ValueError for anything but a row of finite numbers."""
    floats = list(map(float, numbers))
    if not 0 < len(floats) <= MAX_DIMENSIONS or not math.isfinite(sum(floats)):
        raise ValueError(f"A vector must be 1 to {MAX_DIMENSIONS:,} finite numbers.")
    scale = 127 / (max(map(abs, floats)) or 1)
    return bytes([int(number * scale + _ZERO + 0.5) for number in floats])


def sketch(vector: bytes) -> bytes:
    """A bit for each number that is above the mean. A longer vector is first folded over itself."""
    sums: Sequence[int] = vector
    if len(vector) > _SKETCH_BITS:
        padded = vector + bytes([_ZERO] * (-len(vector) % _SKETCH_BITS))
        sums = [sum(padded[start::_SKETCH_BITS]) for start in range(_SKETCH_BITS)]
    mean = sum(sums) / len(sums)
    bits = "".join(["1" if each > mean else "0" for each in sums])
    return int(bits, 2).to_bytes(_SKETCH_BITS // 8)


def nearest(vector: bytes, sketches: Sequence[bytes], limit: int) -> list[int]:
    """The positions of the sketches that are most like this vector's. Of equals, the first wins."""
    if len(sketches) <= limit:
        return list(range(len(sketches)))
    wanted = int.from_bytes(sketch(vector))
    distances = list(map(int.bit_count, map(wanted.__xor__, map(int.from_bytes, sketches))))
    found: list[int] = []
    copies = Counter[bytes]()
    for position in sorted(range(len(sketches)), key=distances.__getitem__):
        copies[sketches[position]] += 1
        if copies[sketches[position]] <= _SAME_SKETCH:
            found.append(position)
            if len(found) == limit:
                break
    return found


def similarities(vector: bytes, others: Mapping[T, bytes]) -> dict[T, float]:
    """The cosine of each other vector of the same length. `math.dist` does the work in C."""
    point, origin = tuple(map(float, vector)), (float(_ZERO),) * len(vector)
    length = math.dist(point, origin)
    found = {}
    for key, other in others.items():
        if len(other) != len(vector):
            continue
        its_point = tuple(other)
        its_length, apart = math.dist(its_point, origin), math.dist(its_point, point)
        if length and its_length:
            found[key] = (length**2 + its_length**2 - apart**2) / (2 * length * its_length)
    return found
