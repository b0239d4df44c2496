"""Usage in Chat Completions, with the keys that other servers and gateways add."""

from store.providers.reports import Counts, Report, UsageForm, known_sum, unexplained


def _hidden_thoughts(report: Report, counts: Counts, model: str) -> Counts:
    """Google's server shows a model's thoughts only in the total."""
    given, made = counts["input_tokens"], counts["output_tokens"]
    if "gemini" not in model or counts["reasoning_tokens"] is not None:
        return {}
    hidden = unexplained(report, given, made)
    if hidden is None or hidden <= 0:
        return {}
    return {"output_tokens": known_sum(made, hidden), "reasoning_tokens": hidden}


USAGE = UsageForm(
    counts={
        "input_tokens": ["prompt_tokens"],
        "cache_read_tokens": [
            "prompt_tokens_details.cached_tokens",
            "prompt_cache_hit_tokens",  # DeepSeek
            "num_cached_tokens",  # Mistral
            "cached_tokens",  # Moonshot and Together
        ],
        "cache_write_tokens": ["prompt_tokens_details.cache_write_tokens"],
        "output_tokens": ["completion_tokens"],
        "reasoning_tokens": ["completion_tokens_details.reasoning_tokens"],
    },
    telltales=["prompt_tokens", "completion_tokens"],
    whole_input=["prompt_tokens"],
    priced={
        "prompt_tokens_details.audio_tokens": "input_audio_tokens",
        "completion_tokens_details.audio_tokens": "output_audio_tokens",
    },
    bills={
        "cost": 1,  # OpenRouter, Vercel and LiteLLM
        "cost.total_cost": 1,  # Perplexity
        "cost_in_usd_ticks": 10**10,  # xAI
        "estimated_cost": 1,  # DeepInfra
    },
    corrections=_hidden_thoughts,
)
