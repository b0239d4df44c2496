"""Usage in Converse. `inputTokens` leaves out what was cached."""

from store.providers.reports import UsageForm
from store.values import Block


def _terms(response: Block) -> Block:
    terms: Block = {}
    match response:
        case {"serviceTier": {"type": str(tier)}}:
            terms["service_tier"] = tier
    match response:
        case {"performanceConfig": {"latency": "optimized"}}:
            terms["speed"] = "optimized"
    return terms


USAGE = UsageForm(
    counts={
        "input_tokens": ["input_tokens"],
        "cache_read_tokens": ["cache_read_input_tokens"],
        "cache_write_tokens": ["cache_write_input_tokens"],
        "output_tokens": ["output_tokens"],
    },
    telltales=["inputTokens"],
    beside_input=["cache_read_input_tokens", "cache_write_input_tokens"],
    priced={"cache_details.1h": "cache_write_1h_tokens"},
    terms_in=_terms,
)
