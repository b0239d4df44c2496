"""Usage in `generateContent`."""

from typing import Any

from store.providers.reports import Counts, Report, UsageForm, known_sum
from store.values import Block


def _report_in(response: Block) -> Any:
    found = (response.get(key) for key in ("usage", "usageMetadata", "usage_metadata"))
    return next((raw for raw in found if raw is not None), None)


def _with_thoughts(report: Report, counts: Counts, _model: str) -> Counts:
    """Thoughts are counted apart from the output, and a count of zero is left out."""
    if "prompt_token_count" not in report:
        return {}
    return {"output_tokens": known_sum(counts["output_tokens"], counts["reasoning_tokens"], 0)}


USAGE = UsageForm(
    counts={
        "input_tokens": ["prompt_token_count"],
        "cache_read_tokens": ["cached_content_token_count"],
        "output_tokens": ["candidates_token_count", "response_token_count"],
        "reasoning_tokens": ["thoughts_token_count"],
    },
    telltales=["prompt_token_count", "promptTokenCount"],
    beside_input=["tool_use_prompt_token_count"],
    server_tools=["tool_use_prompt_token_count"],
    priced={
        "prompt_tokens_details.audio": "input_audio_tokens",
        "cache_tokens_details.audio": "cache_audio_read_tokens",
        "candidates_tokens_details.audio": "output_audio_tokens",
        "candidates_tokens_details.image": "output_image_tokens",
    },
    report_in=_report_in,
    corrections=_with_thoughts,
)
