"""What a model call cost: by the user's own prices, the gateway's bill, or the host's list."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.providers import hosts, price_list, usage
from store.providers.families import without_release_date
from store.providers.reports import Counts, Report, flattened
from store.values import ModelCall

_RATES = ("input", "output", "cache_read", "cache_write")
_DETAILS = {key: name for form in usage.FORMS for key, name in form.priced.items()}
_BILLS = {key: per_dollar for form in usage.FORMS for key, per_dollar in form.bills.items()}


class Prices:
    """`own` maps a model to its US dollars for a million tokens of each kind."""

    def __init__(self, own: Mapping[str, Mapping[str, float]] | None = None) -> None:
        if not isinstance(own, Mapping | None):
            raise InvalidInputError('prices must be like {"model": {"input": 1, "output": 5}}.')
        self._own = {
            inputs.identifier(model, "A model in prices"): _rates(model, rates)
            for model, rates in (own or {}).items()
        }

    def is_quick(self, turn: ModelCall) -> bool:
        """Whether `cost` can answer without first loading the list of prices."""
        used = turn.usage
        return (
            price_list.is_loaded() or used.input_tokens is None or bool(self._own_rates(used.model))
        )

    def cost(self, turn: ModelCall, at: datetime) -> float | None:
        """In US dollars, or None if unknown. The first call may block for a second."""
        used, raw = turn.usage, turn.raw or {}
        report = flattened(raw)
        if not self._own_rates(used.model) and (billed := _billed(report)) is not None:
            return billed
        if used.model is None or used.input_tokens is None or used.output_tokens is None:
            return None
        terms = hosts.terms(report)
        total = 0.0
        for model, counts, details in _passes(turn, used.model, report):
            if rates := self._own_rates(model):
                total += _at_rates(counts, rates)
                continue
            if details.get("type") == "message" and not counts["output_tokens"]:
                return None  # it declined at once, and only some such attempts are billed
            cost = price_list.cost(turn.provider, model, terms, _billable(counts, details), at)
            if cost is None:
                return None
            total += cost
        return total

    def _own_rates(self, model: str | None) -> dict[str, float] | None:
        if not self._own or model is None:
            return None
        return self._own.get(model) or self._own.get(without_release_date(model))


def _passes(turn: ModelCall, model: str, report: Report) -> list[tuple[str, Counts, Report]]:
    """The model, counts and report of each part of a call. Most calls have one part."""
    if turn.raw and (extra := usage.extra_passes(turn.raw)):
        return [
            (str(each.get("model") or model), usage.counts_of(each), flattened(each))
            for each in (turn.raw, *extra)
        ]
    return [(model, {name: getattr(turn.usage, name) for name in usage.COUNTS}, report)]


def _rates(model: str, rates: object) -> dict[str, float]:
    if not isinstance(rates, Mapping) or not {"input", "output"} <= rates.keys() <= set(_RATES):
        raise InvalidInputError(
            f"The prices of {model!r} need 'input' and 'output', and may have 'cache_read' and "
            "'cache_write', each in US dollars for a million tokens."
        )
    return {
        kind: inputs.non_negative(rates.get(kind, rates["input"]), f"The {kind} price of {model!r}")
        for kind in _RATES
    }


def _at_rates(counts: Counts, rates: Mapping[str, float]) -> float:
    billed = {kind: counts[f"{kind}_tokens"] or 0 for kind in _RATES}
    billed["input"] = max(billed["input"] - billed["cache_read"] - billed["cache_write"], 0)
    return sum(billed[kind] * rates[kind] for kind in _RATES) / 1e6


def _billed(report: Report) -> float | None:
    for key, per_dollar in _BILLS.items():
        if key in report and _is_amount(report[key]):
            # With the user's own key, OpenRouter's cost is only its fee. The host bills the rest.
            upstream = report.get("cost_details.upstream_inference_cost")
            if not report.get("is_byok"):
                return float(report[key] / per_dollar)
            return float(report[key] + upstream) if _is_amount(upstream) else None
    return None


def _billable(counts: Counts, report: Report) -> dict[str, int]:
    billable = {name: count for name, count in counts.items() if count}
    reasoning = billable.pop("reasoning_tokens", 0)
    billable["output_reasoning_tokens"] = min(reasoning, billable.get("output_tokens", 0))
    for key in _DETAILS.keys() & report.keys():
        if _is_amount(report[key]):
            billable[_DETAILS[key]] = report[key]
    return billable


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= inputs.MAX_COUNT
