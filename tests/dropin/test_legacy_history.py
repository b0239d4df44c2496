import itertools
from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from store import InvalidInputError, LegacyHistory


@pytest.fixture
def legacy(url):
    history = LegacyHistory(url, maxlen=3)
    yield history
    history.store.close()


def test_a_pair_is_two_messages_in_the_keys_dm_channel(legacy, sync):
    legacy[42].append(("hi", "hello"))
    assert [(m.role, m.text) for m in sync.recent("42")] == [("user", "hi"), ("assistant", "hello")]
    assert [(c.channel, c.dm) for c in sync.channels()] == [("42", True)]


def test_blank_halves_are_not_stored_yet_read_back(legacy, sync):
    pairs = [("q", ""), ("", "a"), (None, "b")]
    legacy[1].extend(pairs)
    assert list(legacy[1]) == pairs
    assert [m.text for m in sync.recent(1)] == ["q", "a", "b"]


def test_it_acts_as_a_deque(legacy):
    half = st.sampled_from(["a", "b", ""])
    pair = st.tuples(half, half).filter(any)
    step = st.tuples(st.sampled_from(["append"] * 5 + ["pop", "popleft", "clear", "trim"]), pair)
    keys = itertools.count()

    @settings(max_examples=8)
    @given(st.lists(step, min_size=6, max_size=12))
    def check(steps):
        key, real = next(keys), deque(maxlen=3)
        for verb, value in steps:
            if verb == "trim":
                real = deque([*list(real)[-1:], value], maxlen=3)
                legacy[key] = [*legacy[key][-1:], value]
            elif verb.startswith("pop") and not real:
                with pytest.raises(IndexError):
                    getattr(legacy[key], verb)()
            else:
                arguments = [value] if verb == "append" else []
                assert getattr(legacy[key], verb)(*arguments) == getattr(real, verb)(*arguments)
            assert legacy[key] == real

    check()


def test_a_view_can_be_indexed_measured_and_searched(legacy):
    view = legacy[1]
    assert not view
    legacy[1] += [(f"q{n}", f"a{n}") for n in range(5)]
    assert (len(view), view.maxlen, view[0], view[-1]) == (3, 3, ("q2", "a2"), ("q4", "a4"))
    assert next(reversed(view)) == ("q4", "a4")
    assert ("q3", "a3") in view
    assert legacy.store.stats().messages == 10


def test_trimming_by_assignment_stores_nothing_twice(legacy):
    legacy[1].extend([("a", "b"), ("c", "d")])
    legacy[1] = deque(list(legacy[1])[-1:])
    assert legacy[1] == [("c", "d")]
    assert legacy.store.stats().messages == 4


def test_it_acts_as_a_dict(legacy):
    legacy.setdefault(2, deque()).append(("a", "b"))
    legacy["1"].append(("c", "d"))
    legacy[3].append(("e", "f"))
    legacy.store.add("a server", "not a DM")
    assert dict(legacy.items()) == {"2": [("a", "b")], "1": [("c", "d")], "3": [("e", "f")]}
    assert (1 in legacy, 9 in legacy, None in legacy) == (True, False, False)
    assert (legacy.get(9), legacy.get(9, []), legacy.pop(9, None)) == (None, [], None)
    assert legacy.pop(3) == deque([("e", "f")])
    del legacy[2]
    with pytest.raises(KeyError):
        del legacy[2]
    assert list(legacy.keys()) == ["1"]
    legacy.clear()
    assert len(legacy) == 0
    assert legacy.store.stats().messages == 7


def test_it_carries_on_from_an_imported_dict_and_only_its_own_bots(legacy, sync, url):
    sync.import_legacy({42: deque([("How are you?", "Fine, thanks."), ("", "Anyone there?")])})
    legacy[42].append(("Yes.", "Good."))
    assert legacy[42] == [
        ("How are you?", "Fine, thanks."),
        ("", "Anyone there?"),
        ("Yes.", "Good."),
    ]
    other = LegacyHistory(url, bot="other")
    assert (list(other), list(other[42])) == ([], [])
    other.store.close()


@pytest.mark.parametrize("bad", ["ab", ("a",), {"role": "user", "content": "x"}, ("a", 5)])
def test_what_is_no_pair_is_refused_and_stores_nothing(bad):
    legacy = LegacyHistory(":memory:")
    with pytest.raises(InvalidInputError):
        legacy[1].extend([("fine", "too"), bad])
    assert legacy[1] == []
    legacy.store.close()
