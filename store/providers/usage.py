"""Any provider's report of what a model call used, read into the five counts of a `Usage`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.providers import hosts, registry
from store.providers.reports import Counts, flattened, known_sum, reported, snake_case, unexplained
from store.values import Block, ModelCall, Usage

COUNTS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
)
FORMS = [format.usage for format in (*registry.PROVIDERS, *registry.FRAMEWORKS)]
# Where each count may be found, its own name included. The first that is not zero wins.
_KEYS = {
    name: [*dict.fromkeys([*(key for form in FORMS for key in form.counts.get(name, ())), name])]
    for name in COUNTS
}
_KNOWN = {key.partition(".")[0] for keys in _KEYS.values() for key in keys} | {"total_tokens"}
_BESIDE_INPUT = {key for form in FORMS for key in form.beside_input}
_WHOLE_INPUT = {key for form in FORMS for key in form.whole_input}
_SERVER_TOOLS = tuple(key for form in FORMS for key in form.server_tools)


def of_response(response: Block, model: object, host: str) -> ModelCall:
    """The usage of a whole response, with the host that ran it and whatever changes its price."""
    call = read(_report_in(response, host), model, host)
    call.provider = hosts.of_response(response) or call.provider
    if call.raw is not None:
        # Kept with the counts, so that `history-store price` can price the call later.
        call.raw = terms_of_response(response) | call.raw
    return call


def _report_in(response: Block, host: str | None) -> Any:
    found = (each.usage.report_in(response) for each in registry.PROVIDERS if each.host == host)
    return next((raw for raw in found if raw is not None), response.get("usage"))


def terms_of_response(response: Block) -> Block:
    """What changes a call's price but stands outside its usage, as `hosts.terms` reads it."""
    terms = {"service_tier": response.get("service_tier")}
    for form in FORMS:
        terms |= form.terms_in(response)
    if not hosts.is_special_tier(terms["service_tier"]):
        del terms["service_tier"]
    return terms


def read_usage(usage: object, model: str | None = None) -> ModelCall:
    """Any provider's usage, as an object or a dict, or our own `Usage`."""
    if dataclasses.is_dataclass(usage) and not isinstance(usage, type):
        usage = dataclasses.asdict(usage)
    raw = inputs.plain(usage, "usage")
    if not isinstance(raw, dict) or (raw and _KNOWN.isdisjoint(map(snake_case, raw))):
        raise InvalidInputError("usage holds no token counts. Pass the response's `usage`.")
    owners = [each for each in registry.PROVIDERS if raw.keys() & each.usage.telltales]
    # A gateway that adds another API's keys still speaks the usual one.
    host = registry.USUAL_MESSAGES.host if len(owners) > 1 else owners[0].host if owners else None
    call = read(_report_in(raw, host) or raw, model or raw.get("model"), host)
    if raw.get("cost_usd") is not None:
        cost = inputs.non_negative(raw["cost_usd"], "cost_usd")
        call.usage = dataclasses.replace(call.usage, cost_usd=cost)
    return call


def read(raw: Any, model: object, host: str | None) -> ModelCall:
    """A response's usage object alone. Its keys may be in snake case or camel case."""
    name = inputs.optional_id(model, "model")
    if raw is None:
        return ModelCall(Usage(model=name), host)
    if not isinstance(raw, dict):
        raise InvalidInputError("The response's usage must be an object of token counts.")
    counts = [counts_of(raw, name), *map(counts_of, extra_passes(raw))]
    totals: dict[str, Any] = {key: known_sum(*(each[key] for each in counts)) for key in COUNTS}
    return ModelCall(Usage(**totals, model=name), hosts.of_usage(raw) or host, raw)


def counts_of(raw: Block, model: str | None = None) -> Counts:
    """The five counts. Input includes what was cached, and output includes reasoning."""
    report = flattened(raw)
    counts = {name: reported(report, *keys) for name, keys in _KEYS.items()}
    if _WHOLE_INPUT.isdisjoint(report):
        beside = (reported(report, key) for key in _BESIDE_INPUT)
        counts["input_tokens"] = known_sum(counts["input_tokens"], *beside)
    for form in FORMS:
        counts |= form.corrections(report, counts, model or "")
    given, made, reasoning = (counts[f"{kind}_tokens"] for kind in ("input", "output", "reasoning"))
    if reasoning and given is not None and made is not None:
        rest = unexplained(report, given, made)
        if reasoning == rest or (reasoning > made and rest != 0):
            counts["output_tokens"] = made + reasoning  # xAI reports it on top of the output
    return counts


def extra_passes(raw: Block) -> list[Block]:
    """The reports of other model calls that were billed with this one."""
    return [each for form in FORMS for each in form.extra_passes(raw)]


def used_server_tools(call: ModelCall, tools: Iterable[Block]) -> bool:
    """Whether the provider may have billed for input of its own making."""
    raw = call.raw or {}
    return (
        bool(extra_passes(raw))
        or any(value and key.startswith(_SERVER_TOOLS) for key, value in flattened(raw).items())
        or any(tool.get("type") not in (None, "function", "custom") for tool in tools)
    )
