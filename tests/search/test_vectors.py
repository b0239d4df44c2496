import math
import random

import pytest

from store.search import vectors


@pytest.mark.parametrize("size", [3, 384, 1000])
def test_a_packed_vector_keeps_its_cosines(size):
    rng = random.Random(0)
    a = [rng.gauss() for _ in range(size)]
    b = [40 * (number + rng.gauss()) for number in a]
    exact = sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)
    others = {"b": b, "zero": [0] * size, "another length": [1] * 7}
    found = vectors.similarities(vectors.pack(a), {k: vectors.pack(v) for k, v in others.items()})
    assert found == {"b": pytest.approx(exact, abs=0.01)}


@pytest.mark.parametrize(("size", "offset"), [(384, 0), (1000, 0), (384, 5)])
def test_sketches_find_a_near_vector_behind_many_nearer_copies(size, offset):
    rng = random.Random(0)
    question, *others = ([rng.gauss() + offset for _ in range(size)] for _ in range(100))
    near = [number + 1.5 * rng.gauss() for number in question]
    sketches = [vectors.sketch(vectors.pack(each)) for each in (*others, near, question)]
    assert 99 in vectors.nearest(vectors.pack(question), sketches + sketches[-1:] * 500, 22)
