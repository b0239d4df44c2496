"""Hosts' list prices, from genai-prices.

Its `calc_price` would make a turn on SQLite about a sixth slower. But a price is a sum of counts
times rates, so we ask it once what one more token of each kind costs, and remember the answers.
"""

import re
from bisect import bisect_left
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from store.providers import hosts

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

Terms = tuple[tuple[str, str], ...]

# Each kind of count, by genai-prices' name, with the wider counts that include it.
_INCLUDED_IN = {
    "input_tokens": (),
    "cache_read_tokens": ("input_tokens",),
    "cache_write_tokens": ("input_tokens",),
    "cache_write_1h_tokens": ("input_tokens", "cache_write_tokens"),
    "input_audio_tokens": ("input_tokens",),
    "cache_audio_read_tokens": ("input_tokens", "cache_read_tokens", "input_audio_tokens"),
    "output_tokens": (),
    "output_reasoning_tokens": ("output_tokens",),
    "output_audio_tokens": ("output_tokens",),
    "output_image_tokens": ("output_tokens",),
    "web_searches": (),
}
# genai-prices' ids for the hosts that it calls by another name.
_IDS = {"bedrock": "aws", "gemini": "google", "vertex": "google", "xai": "x-ai"}
# Others speak these formats too, so they say nothing of the host: the model's name must.
_FORMATS = (None, "openai", "anthropic")
# Names that do not: models with open weights, which anyone may serve ("qwen3:8b",
# "deepseek-r1"), a router's "maker/model", and GLM, which its maker sells at two prices.
_ANYONES = re.compile(
    r"^(gpt-oss|deepseek-(r1|v3)|glm-)|^(?!accounts/fireworks/|@cf/).*/"
    r"|[-:x][\d.]+b\b(?!-latest|-\d{4}$)|:latest|\.gguf$"
)


def is_loaded() -> bool:
    return _listing.cache_info().currsize > 0


def cost(
    host: str | None, model: str, terms: Terms, counts: Mapping[str, int], at: datetime
) -> float | None:
    """In US dollars, or None if this host lists no price for this model on these terms."""
    from genai_prices.data_snapshot import get_snapshot

    listing = _listing(host, model, get_snapshot().timestamp)
    rates = listing and listing.rates(terms, counts.get("input_tokens", 0), at)
    return rates.cost(counts) if rates else None


class _Rates:
    """A model's rates on one set of terms, at one time, for requests of `size` tokens or more."""

    def __init__(self, listing: "_Listing", terms: Terms, size: int, at: datetime) -> None:
        self._prices = listing.model.get_prices(at, dict(terms))
        self._size = size
        self._each: dict[str, float] = {}
        self._per_request = float(self._listed(size) - size * self._one_more("input_tokens"))

    def cost(self, counts: Mapping[str, int]) -> float | None:
        alone = dict(counts)
        total = self._per_request
        for kind in reversed(_INCLUDED_IN):  # the narrowest first
            if count := alone.get(kind):
                if count < 0:
                    return None  # the counts contradict each other
                for wider in _INCLUDED_IN[kind]:
                    alone[wider] = alone.get(wider, 0) - count
                if kind not in self._each:
                    self._each[kind] = float(self._one_more(kind))
                total += count * self._each[kind]
        return round(total, 12)

    def _one_more(self, kind: str) -> Decimal:
        return self._listed(self._size, kind, *_INCLUDED_IN[kind]) - self._listed(self._size)

    def _listed(self, size: int, *more: str) -> Decimal:
        from genai_prices import Usage

        counts = dict.fromkeys(_INCLUDED_IN, 0) | dict.fromkeys(more, 1)
        counts["input_tokens"] += size
        return self._prices.calc_price(Usage(**counts))["total_price"]


class _Listing:
    """A model's entry in the list. Its rates change with the date, the terms and the size."""

    def __init__(self, provider: "Provider", model: "ModelInfo") -> None:
        from genai_prices.types import TieredPrices

        self.model = model
        # Where a host has only the maker's entry, the maker's tiers need not apply.
        is_own = any(model is each for each in provider.models)
        self._variants = (model.price_variants or []) if is_own else []
        dated = model.prices if isinstance(model.prices, list) else []
        self._periods = [e.constraint for e in dated if e.constraint]
        self._periods += [e.constraint for e in self._variants if e.constraint]
        tables = [each.prices for each in dated] if dated else [model.get_prices(datetime.now(UTC))]
        tables += [each.prices for each in self._variants]
        tiered = [
            p for table in tables for p in vars(table).values() if isinstance(p, TieredPrices)
        ]
        self._thresholds = sorted({tier.start for price in tiered for tier in price.tiers})
        self._rates: dict[object, _Rates] = {}

    def rates(self, terms: Terms, size: int, at: datetime) -> _Rates | None:
        # Asked about terms that it does not know, the library would give the standard price.
        if terms and not any(
            each.when == dict(terms) and (each.constraint is None or each.constraint.active(at))
            for each in self._variants
        ):
            return None
        passed = bisect_left(self._thresholds, size)
        key = terms, passed, *[period.active(at) for period in self._periods]
        if key not in self._rates:
            smallest = self._thresholds[passed - 1] + 1 if passed else 0
            self._rates[key] = _Rates(self, terms, smallest, at)
        return self._rates[key]


@lru_cache(maxsize=1024)
def _listing(host: str | None, model: str, edition: datetime) -> _Listing | None:
    """`edition` changes when an application has genai-prices update its list."""
    from genai_prices.data_snapshot import get_snapshot

    name = model.lower().removeprefix("models/")
    if host in _FORMATS:
        host = hosts.of_model(name) or ("openai" if name.startswith("ft:") else None)
        if host is None and _ANYONES.search(name):
            return None
    listed_as = host and _IDS.get(host, host)
    # The library would take a host that it lacks for one with a similar name.
    if host and not any(each.id == listed_as for each in get_snapshot().providers):
        return None
    try:
        provider, entry = get_snapshot().find_provider_model(name, None, listed_as, None)
    except LookupError:
        return None
    # The list's loose patterns can match a fine-tuned model to the cheaper one it was made from.
    is_tuned = name.startswith("ft:") or ".ft-" in name
    return None if is_tuned and not entry.id.startswith("ft:") else _Listing(provider, entry)
