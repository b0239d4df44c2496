"""Usage in the Interactions API."""

from store.providers.reports import Counts, Report, UsageForm, known_sum


def _with_thoughts(report: Report, counts: Counts, _model: str) -> Counts:
    """Thoughts are counted apart from the output."""
    if "total_thought_tokens" not in report:
        return {}
    return {"output_tokens": known_sum(counts["output_tokens"], counts["reasoning_tokens"])}


USAGE = UsageForm(
    counts={
        "input_tokens": ["total_input_tokens"],
        "cache_read_tokens": ["total_cached_tokens"],
        "output_tokens": ["total_output_tokens"],
        "reasoning_tokens": ["total_thought_tokens"],
    },
    telltales=["total_input_tokens"],
    beside_input=["total_tool_use_tokens"],
    server_tools=["total_tool_use_tokens"],
    priced={
        "input_tokens_by_modality.audio": "input_audio_tokens",
        "cached_tokens_by_modality.audio": "cache_audio_read_tokens",
        "output_tokens_by_modality.audio": "output_audio_tokens",
        "output_tokens_by_modality.image": "output_image_tokens",
    },
    corrections=_with_thoughts,
)
