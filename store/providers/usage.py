"""Each provider's report of what a call consumed, in our terms."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.values import Block, Turn, Usage

# Where each count may be found. The first that is present wins.
_PATHS = {
    "input_tokens": ("input_tokens", "prompt_tokens", "prompt_eval_count"),
    "cache_read_tokens": (
        "cache_read_input_tokens",
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "prompt_eval_cached_count",
        "prompt_cache_hit_tokens",
        "cache_read_tokens",
    ),
    "cache_write_tokens": (
        "cache_creation_input_tokens",
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "cache_write_tokens",
    ),
    "output_tokens": ("output_tokens", "completion_tokens", "eval_count"),
    "reasoning_tokens": (
        "output_tokens_details.thinking_tokens",
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "reasoning_tokens",
    ),
}
_TELLTALES = {
    "openai": ("prompt_tokens", "completion_tokens", "input_tokens_details"),
    "anthropic": ("cache_read_input_tokens", "cache_creation_input_tokens"),
    "ollama": ("prompt_eval_count", "eval_count"),
}


def read_usage(usage: object, model: str | None = None) -> Turn:
    """Any provider's usage, as an object or a dict, or our own `Usage`."""
    if dataclasses.is_dataclass(usage) and not isinstance(usage, type):
        usage = dataclasses.asdict(usage)
    raw = inputs.plain(usage, "usage")
    known = {path.partition(".")[0] for paths in _PATHS.values() for path in paths}
    if not isinstance(raw, dict) or (raw and not raw.keys() & {*known, "total_tokens"}):
        raise InvalidInputError("usage holds no token counts. Pass the response's `usage`.")
    provider = next((name for name, keys in _TELLTALES.items() if raw.keys() & keys), None)
    turn = read(raw, model or raw.get("model"), provider)
    if raw.get("cost_usd") is not None:
        cost = inputs.duration(raw["cost_usd"], "cost_usd")
        turn.usage = dataclasses.replace(turn.usage, cost_usd=cost)
    return turn


def read(raw: Any, model: object, provider: str | None) -> Turn:
    name = inputs.optional_id(model, "model")
    if raw is None:
        return Turn(Usage(model=name), provider)
    if not isinstance(raw, dict):
        raise InvalidInputError("The response's usage must be an object of token counts.")
    if provider == "ollama":  # its counts lie among the reply's text
        raw = {key: value for key, value in raw.items() if key.endswith(("_count", "_duration"))}
    counts = [counts_of(each) for each in (raw, *extra_passes(raw))]
    totals: dict[str, Any] = {key: _total(*(each[key] for each in counts)) for key in _PATHS}
    return Turn(Usage(**totals, model=name), provider, raw)


def counts_of(raw: Block) -> dict[str, int | None]:
    counts = {key: reported(raw, *paths) for key, paths in _PATHS.items()}
    if "prompt_tokens" not in raw:
        # Only Anthropic has these, and it leaves them out of its input.
        cached = (reported(raw, key) for key in _TELLTALES["anthropic"])
        counts["input_tokens"] = _total(counts["input_tokens"], *cached)
    return counts


def extra_passes(raw: Block) -> list[Block]:
    """Anthropic's compaction and advisor passes, which its totals leave out."""
    passes = raw.get("iterations")
    if not isinstance(passes, list):
        return []
    extra = ("compaction", "advisor_message")
    return [each for each in passes if isinstance(each, dict) and each.get("type") in extra]


def used_server_tools(turn: Turn, tools: Iterable[Block]) -> bool:
    """Whether the provider may have billed for input of its own making."""
    raw = turn.raw or {}
    requests = raw.get("server_tool_use")
    return (
        bool(extra_passes(raw))
        or (isinstance(requests, dict) and any(requests.values()))
        or any(tool.get("type") not in (None, "function", "custom") for tool in tools)
    )


def reported(raw: Block, *paths: str) -> int | None:
    for path in paths:
        value: Any = raw
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is not None:
            return inputs.count(value, f"The usage's {path}")
    return None


def _total(*counts: int | None) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
