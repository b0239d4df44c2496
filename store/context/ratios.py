"""Allowing for models that count more tokens than tiktoken does.

A ratio that wobbled would move the window, and empty the prompt cache, on most turns. So it only
rises, in coarse steps, and is learnt only from calls that say something about the tokenizer.
"""

import math
from collections.abc import Mapping

from store.providers.prices import family

_STEP = 0.025
_MARGIN = 1.01
# Beyond this, the request that was sent cannot have been the context that was made.
_MOST = 4.0
# A provider adds a preamble of its own, above all for tools, which would swamp a short request.
_SHORT, _LONG = 100, 2000
_MOST_IF_SHORT = 2.0


def for_model(ratios: Mapping[str, float], model: str | None) -> float:
    """With no model to go by, allow for the one that counts the most."""
    return ratios.get(family(model), 1.0) if model else max(ratios.values(), default=1.0)


def observed(reported: int, counted: int, *, budget: int, has_tools: bool) -> float | None:
    """The ratio to keep, given a provider's count of a request and ours."""
    ratio = reported / max(counted, 1)
    if counted >= min(_LONG, budget // 3):
        most = _MOST
    elif counted >= _SHORT and not has_tools:
        most = _MOST_IF_SHORT
    else:
        return None
    return round(math.ceil(ratio * _MARGIN / _STEP) * _STEP, 3) if 1 < ratio <= most else None
