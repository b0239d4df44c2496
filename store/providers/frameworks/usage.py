"""The frameworks' own reports of usage."""

from store.providers.reports import Counts, Report, UsageForm, known_sum, reported


def _in_any_tier(group: str, name: str) -> list[str]:
    """LangChain puts the service tier in front of a count's name."""
    return [f"{group}.{tier}{name}" for tier in ("", "priority_", "flex_")]


def _written_by_lifetime(report: Report, _counts: Counts, _model: str) -> Counts:
    """LangChain gives these in place of its count of cache writes, which is then 0."""
    keys = (f"input_token_details.ephemeral_{life}_input_tokens" for life in ("5m", "1h"))
    written = known_sum(*(reported(report, key) for key in keys))
    return {"cache_write_tokens": written} if written else {}


LANGCHAIN = UsageForm(
    counts={
        "cache_read_tokens": _in_any_tier("input_token_details", "cache_read"),
        "cache_write_tokens": _in_any_tier("input_token_details", "cache_creation"),
        "reasoning_tokens": _in_any_tier("output_token_details", "reasoning"),
    },
    priced={
        "input_token_details.ephemeral_1h_input_tokens": "cache_write_1h_tokens",
        "input_token_details.audio": "input_audio_tokens",
        "output_token_details.audio": "output_audio_tokens",
    },
    corrections=_written_by_lifetime,
)

PYDANTIC_AI = UsageForm(
    counts={
        "cache_read_tokens": ["details.num_cached_tokens"],
        "reasoning_tokens": [
            "output_reasoning_tokens",
            "details.reasoning_tokens",
            "details.thoughts_tokens",
            "details.thinking_tokens",
        ],
    },
    priced={
        "details.ephemeral_1h_input_tokens": "cache_write_1h_tokens",
        "details.web_search_requests": "web_searches",
        "input_audio_tokens": "input_audio_tokens",
        "cache_audio_read_tokens": "cache_audio_read_tokens",
        "output_audio_tokens": "output_audio_tokens",
    },
    bills={"pydantic_ai_gateway.cost_estimate": 1},
)
