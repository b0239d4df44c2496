"""Allowing for models that count more tokens than tiktoken does.

A provider's count also holds a preamble of its own, above all for tools, which swells the ratio of
a short request and hardly shows in a long one. So a model has a ratio for each size of request,
and a budget goes by the sizes nearest to it. A ratio that wobbled would move the window, and empty
the prompt cache, on most turns. So each only rises, in coarse steps.
"""

import math
from collections.abc import Iterable

from store.providers.prices import family
from store.values import Ratio

_STEP = 0.025
_MARGIN = 1.01
# Beyond this, the request that was sent cannot have been the context that was made.
_MOST = 4.0
_FEWEST_TOKENS = 100
# A ratio from requests this many times smaller than the budget is a guess. It may take no more than
# half of the budget, and must leave a share of it beside the system prompt and tools.
_FAR = 4
_MOST_IF_GUESSED = 2.0
_LEFT_IF_GUESSED = 0.2


def observed(model: str, reported: int, counted: int) -> Ratio | None:
    """What to keep, given a provider's count of a request and ours."""
    if counted < _FEWEST_TOKENS or not 0 < reported <= counted * _MOST:
        return None
    ratio = math.ceil(reported / counted * _MARGIN / _STEP) * _STEP if reported > counted else 1.0
    return Ratio(family(model), 2 ** (reported.bit_length() - 1), round(ratio, 3))


def of_model(known: Iterable[Ratio], model: str | None) -> list[Ratio]:
    """With no model to go by, any may answer."""
    return [each for each in known if not model or each.model == family(model)]


def allowed(known: Iterable[Ratio], max_tokens: int, fixed: int) -> float:
    """The ratio for a budget, by the model that counts the most."""
    by_model: dict[str, dict[int, float]] = {}
    for each in known:
        by_model.setdefault(each.model, {})[each.size] = each.ratio
    return max((_near(sizes, max_tokens, fixed) for sizes in by_model.values()), default=1.0)


def _near(by_size: dict[int, float], max_tokens: int, fixed: int) -> float:
    nearest = max((size for size in by_size if size <= max_tokens), default=0)
    ratios = {size: ratio for size, ratio in by_size.items() if size >= nearest}
    if nearest and nearest * _FAR < max_tokens:
        room = max_tokens * (1 - _LEFT_IF_GUESSED) / max(fixed, 1)
        ratios[nearest] = max(min(ratios[nearest], _MOST_IF_GUESSED, room), 1.0)
    return max(ratios.values())
