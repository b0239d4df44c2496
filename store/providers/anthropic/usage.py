"""Usage in the Messages API. `input_tokens` leaves out what was cached."""

from store.providers.reports import UsageForm
from store.values import Block


def _extra_passes(raw: Block) -> list[Block]:
    """What the totals leave out: compaction, an advisor, and models that declined."""
    if not isinstance(raw.get("iterations"), list):
        return []
    passes = [each for each in raw["iterations"] if isinstance(each, dict)]
    answered = [each.get("model") for each in passes if each.get("type") == "fallback_message"]
    return [
        each
        for each in passes
        if each.get("type") in ("compaction", "advisor_message")
        or (answered and each.get("model") not in (None, *answered))
    ]


_CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")

USAGE = UsageForm(
    counts={
        "input_tokens": ["input_tokens"],
        "cache_read_tokens": ["cache_read_input_tokens"],
        "cache_write_tokens": ["cache_creation_input_tokens"],
        "output_tokens": ["output_tokens"],
        "reasoning_tokens": ["output_tokens_details.thinking_tokens"],
    },
    telltales=_CACHED,
    beside_input=_CACHED,
    server_tools=["server_tool_use"],
    priced={
        "cache_creation.ephemeral_1h_input_tokens": "cache_write_1h_tokens",
        "server_tool_use.web_search_requests": "web_searches",
    },
    extra_passes=_extra_passes,
)
