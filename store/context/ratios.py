"""Allowing for models that count more tokens than tiktoken does.

Each reply reports how many tokens its request had, and that gives a ratio to our own count. It
depends on the model, but also on a channel's language and tools, so each channel keeps its own.
A new ratio moves the window and empties the prompt cache, and one report may be wrong. So it takes
two reports in a row to change one.

Until a channel has had two reports from a model, it goes by ratios that the bot's channels share.

A provider's count also holds a preamble of its own, above all for tools, which swells the ratio of
a short request and hardly shows in a long one. So there is a ratio for each doubling in size.
"""

import json
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from store.providers.families import without_release_date
from store.values import Ratio, RatioUpdate

_STEP = 0.025
_MARGIN = 1.01
_TOLERANCE = 1.1  # a ratio may be this many times too high before it is lowered
# Outside these, the request that was sent cannot have been the context that was made.
_LEAST, _MOST = 0.5, 4.0
_FEWEST_TOKENS = 100
# A ratio is a guess if it rests on one report, or on requests this many times under the budget.
_FAR = 4
_MOST_IF_GUESSED = 2.0
# The share of the budget that a ratio must leave beside the system prompt and tools.
_LEFT, _LEFT_IF_GUESSED = 0.05, 0.2

BySize = dict[int, float]


class TokenRatios(NamedTuple):
    """What is stored: the ratios that a bot's channels share, and one channel's own.

    `own` is JSON: `{model: {"latest": the last report, "sizes": [[size, ratio], ...]}}`.
    """

    shared: Sequence[Ratio] = ()
    own: str | None = None
    model: str | None = None  # the one that is expected to answer

    def applying(self) -> list[Ratio]:
        """With no model to go by, any may answer."""
        if not self.model:
            return list(self.shared)
        name = without_release_date(self.model)
        sizes = json.loads(self.own or "{}").get(name, {}).get("sizes")
        own = [Ratio(name, size, ratio) for size, ratio in sizes or ()]
        return own or [each for each in self.shared if each.model == name]


def allowed(known: Iterable[Ratio], max_tokens: int, fixed: int) -> float:
    """The ratio for a budget, by the model that counts the most."""
    by_model: dict[str, BySize] = {}
    for each in known:
        by_model.setdefault(each.model, {})[each.size] = each.ratio
    ratio = max((_near(sizes, max_tokens, fixed) for sizes in by_model.values()), default=1.0)
    return max(min(ratio, max_tokens / (fixed + max_tokens * _LEFT)), 1.0)


def _near(ratios: BySize, max_tokens: int, fixed: int) -> float:
    nearest = max((size for size in ratios if size <= max_tokens), default=0)
    usable = {size: ratio for size, ratio in ratios.items() if size >= nearest}
    if nearest and nearest * _FAR < max_tokens:
        room = max_tokens * (1 - _LEFT_IF_GUESSED) / max(fixed, 1)
        usable[nearest] = min(usable[nearest], _MOST_IF_GUESSED, room)
    return max(usable.values())


def observed(model: str, reported: int, counted: int) -> Ratio | None:
    """What a provider's count of a request and ours show, if anything."""
    if counted < _FEWEST_TOKENS or not _LEAST <= reported / counted <= _MOST:
        return None
    ratio = math.ceil(reported / counted * _MARGIN / _STEP) * _STEP if reported > counted else 1.0
    return Ratio(without_release_date(model), 2 ** (reported.bit_length() - 1), round(ratio, 3))


def learn(known: TokenRatios, report: Ratio, *, is_full: bool) -> RatioUpdate:
    """What to store after a report. `is_full` is whether the request left messages out."""
    model, size, latest = report
    models = json.loads(known.own or "{}")
    state = models.get(model, {})
    lower, higher = sorted((state.get("latest", latest), latest))

    before: BySize = dict(state.get("sizes", ()))
    own = _lowered(before, size, higher)
    if state:
        own[size] = max(own.get(size, 1.0), lower)
    models[model] = {"latest": latest, "sizes": sorted(own.items())}

    stored = {each.size: each.ratio for each in known.shared if each.model == model}
    shared = _lowered(stored, size, higher)
    if size not in shared:
        smaller = [ratio for other, ratio in shared.items() if other < size]
        shared[size] = min(lower, _MOST_IF_GUESSED, *smaller)
    # Every channel shares these rows. To keep writes rare, raise one only when a channel with a
    # full window has just raised its own ratio.
    if is_full and own.get(size) != before.get(size) and own[size] > shared[size] * _TOLERANCE:
        shared[size] = own[size]
    changed = [Ratio(model, *each) for each in sorted(shared.items() - stored.items())]
    return RatioUpdate(json.dumps(models), changed)


def _lowered(ratios: BySize, size: int, reported: float) -> BySize:
    """A larger request has no higher a ratio, so a report also speaks for the sizes above it.

    Those need it: a ratio that is too high keeps requests from ever reaching its own size.
    """
    return {
        other: reported if other >= size and ratio > reported * _TOLERANCE else ratio
        for other, ratio in ratios.items()
    }
