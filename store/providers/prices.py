"""What a model call cost: by the user's own prices, or else by those of genai-prices."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime

from store import inputs
from store.errors import InvalidInputError
from store.providers import usage
from store.values import Block, Turn

_RATES = ("input", "output", "cache_read", "cache_write")
_RELEASE = re.compile(r"(-\d{8}|-\d{4}-\d\d-\d\d|[-:]latest)$")
# "deepseek-r1:8b" runs on the user's machine, whatever its maker charges for "deepseek-r1".
_LOCAL = re.compile(r":(latest|[\d.]+b)|\.gguf$", re.IGNORECASE)
_SERVERS = ("ollama", "llama.cpp")
# What is billed apart from the five counts of a Usage, by genai-prices' name for it.
_EXTRAS = {
    "cache_write_1h_tokens": ("cache_creation.ephemeral_1h_input_tokens",),
    "web_searches": ("server_tool_use.web_search_requests",),
    "input_audio_tokens": ("prompt_tokens_details.audio_tokens",),
    "output_audio_tokens": ("completion_tokens_details.audio_tokens",),
}

Counts = Mapping[str, int | None]


def family(model: str) -> str:
    """A model's name without its release, since a request for an alias is answered by a release."""
    return _RELEASE.sub("", model)


class Prices:
    """`own` maps a model to its US dollars for a million tokens of each kind."""

    def __init__(self, own: Mapping[str, Mapping[str, float]] | None = None) -> None:
        if not isinstance(own, Mapping | None):
            raise InvalidInputError('prices must be like {"model": {"input": 1, "output": 5}}.')
        self._own = {
            inputs.identifier(model, "A model in prices"): _rates(model, rates)
            for model, rates in (own or {}).items()
        }

    def cost(self, turn: Turn, at: datetime) -> float | None:
        """In US dollars, or None if unknown. The first call may block for a second."""
        model = turn.usage.model
        if model is None or turn.usage.input_tokens is None or turn.usage.output_tokens is None:
            return None
        raw = turn.raw or {}
        passes = [
            (str(p.get("model") or model), usage.counts_of(p), p) for p in usage.extra_passes(raw)
        ]
        main = usage.counts_of(raw) if passes else asdict(turn.usage)
        total = 0.0
        for name, counts, details in [(model, main, raw), *passes]:
            if rates := self._own.get(name) or self._own.get(family(name)):
                total += _at_rates(counts, rates)
            elif turn.provider in _SERVERS or (cost := _listed(name, counts, details, at)) is None:
                return None
            else:
                total += cost
        return total


def _rates(model: str, rates: object) -> dict[str, float]:
    if not isinstance(rates, Mapping) or not {"input", "output"} <= rates.keys() <= set(_RATES):
        raise InvalidInputError(
            f"The prices of {model!r} need 'input' and 'output', and may have 'cache_read' and "
            "'cache_write', each in US dollars for a million tokens."
        )
    return {
        kind: inputs.duration(rates.get(kind, rates["input"]), f"The {kind} price of {model!r}")
        for kind in _RATES
    }


def _at_rates(counts: Counts, rates: Mapping[str, float]) -> float:
    billed = {kind: counts[f"{kind}_tokens"] or 0 for kind in _RATES}
    billed["input"] = max(billed["input"] - billed["cache_read"] - billed["cache_write"], 0)
    return sum(billed[kind] * rates[kind] for kind in _RATES) / 1e6


def _listed(model: str, counts: Counts, raw: Block, at: datetime) -> float | None:
    if _LOCAL.search(model):
        return None
    import genai_prices

    try:
        billed = {f"{kind}_tokens": counts[f"{kind}_tokens"] for kind in _RATES}
        billed |= {name: usage.reported(raw, *paths) for name, paths in _EXTRAS.items()}
        used = genai_prices.Usage(**{name: count for name, count in billed.items() if count})
        return float(genai_prices.calc_price(used, model, genai_request_timestamp=at).total_price)
    except (LookupError, ValueError, Warning):
        # An unknown model, or counts that contradict each other, must not cost the reply.
        return None
