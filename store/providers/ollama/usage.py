"""Usage in Ollama's own API, whose counts lie among the response's other fields."""

from store.providers.reports import UsageForm
from store.values import Block


def _report_in(response: Block) -> Block:
    return {key: value for key, value in response.items() if key.endswith(("_count", "_duration"))}


USAGE = UsageForm(
    counts={
        "input_tokens": ["prompt_eval_count"],
        "cache_read_tokens": ["prompt_eval_cached_count"],
        "output_tokens": ["eval_count"],
    },
    telltales=["prompt_eval_count", "eval_count"],
    report_in=_report_in,
)
