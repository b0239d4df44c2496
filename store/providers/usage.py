"""Each provider's report of what a model call used, read into the five counts of a `Usage`."""

import dataclasses
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.providers import hosts
from store.values import Block, ModelCall, Usage

# A report with one level of keys, all in snake case: "prompt_tokens_details.cached_tokens".
Report = dict[str, Any]
Counts = dict[str, int | None]


def _in_langchain(group: str, name: str) -> list[str]:
    """LangChain puts the service tier in front of a count's name."""
    return [f"{group}.{tier}{name}" for tier in ("", "priority_", "flex_")]


# LangChain gives these in place of its count of cache writes, which is then 0.
_WRITTEN_BY_LIFETIME = [f"input_token_details.ephemeral_{t}_input_tokens" for t in ("5m", "1h")]
# Anthropic and Bedrock leave these out of their count of the input.
_CACHED_APART = (
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "cache_write_input_tokens",
)
# Where each count may be found. The first that is not zero wins.
_KEYS = {
    "input_tokens": ("input_tokens", "prompt_tokens", "prompt_token_count", "prompt_eval_count"),
    "cache_read_tokens": (
        "cache_read_input_tokens",
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        *_in_langchain("input_token_details", "cache_read"),
        "cached_content_token_count",
        "prompt_eval_cached_count",
        "prompt_cache_hit_tokens",  # DeepSeek
        "num_cached_tokens",  # Mistral
        "details.num_cached_tokens",  # the same, through pydantic-ai
        "cached_tokens",  # Moonshot and Together
        "cache_read_tokens",
    ),
    "cache_write_tokens": (
        "cache_creation_input_tokens",
        "cache_write_input_tokens",
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        *_in_langchain("input_token_details", "cache_creation"),
        "cache_write_tokens",
    ),
    "output_tokens": (
        "output_tokens",
        "completion_tokens",
        "candidates_token_count",
        "response_token_count",
        "eval_count",
    ),
    "reasoning_tokens": (
        "output_tokens_details.thinking_tokens",
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        *_in_langchain("output_token_details", "reasoning"),
        "thoughts_token_count",
        "reasoning_tokens",
        "output_reasoning_tokens",  # pydantic-ai
        "details.reasoning_tokens",
        "details.thoughts_tokens",
        "details.thinking_tokens",
    ),
}
COUNTS = tuple(_KEYS)
_KNOWN = {key.partition(".")[0] for keys in _KEYS.values() for key in keys} | {"total_tokens"}
# The keys, as the provider spells them, that show whose report this is.
_TELLTALES = {
    "openai": ("prompt_tokens", "completion_tokens", "input_tokens_details"),
    "anthropic": ("cache_read_input_tokens", "cache_creation_input_tokens"),
    "gemini": ("prompt_token_count", "promptTokenCount"),
    "bedrock": ("inputTokens",),
    "ollama": ("prompt_eval_count", "eval_count"),
}
_CAPITAL = re.compile(r"(?<=[a-z])[A-Z]")


def of_response(response: Block, model: object, provider: str) -> ModelCall:
    """The usage of a whole response, with the host that ran it and whatever changes its price."""
    raw = response if provider == "ollama" else _usage_in(response)
    turn = read(raw, model, provider)
    turn.provider = hosts.of_response(response) or turn.provider
    if turn.raw is not None:
        # Kept with the counts, so that `history-store price` can price the call later.
        turn.raw = hosts.terms_of_response(response) | turn.raw
    return turn


def _usage_in(response: Block) -> Any:
    found = (response.get(key) for key in ("usage", "usageMetadata", "usage_metadata"))
    return next((raw for raw in found if raw is not None), None)


def read_usage(usage: object, model: str | None = None) -> ModelCall:
    """Any provider's usage, as an object or a dict, or our own `Usage`."""
    if dataclasses.is_dataclass(usage) and not isinstance(usage, type):
        usage = dataclasses.asdict(usage)
    raw = inputs.plain(usage, "usage")
    if not isinstance(raw, dict) or (raw and _KNOWN.isdisjoint(map(snake_case, raw))):
        raise InvalidInputError("usage holds no token counts. Pass the response's `usage`.")
    provider = next((name for name, keys in _TELLTALES.items() if raw.keys() & keys), None)
    turn = read(raw, model or raw.get("model"), provider)
    if raw.get("cost_usd") is not None:
        cost = inputs.duration(raw["cost_usd"], "cost_usd")
        turn.usage = dataclasses.replace(turn.usage, cost_usd=cost)
    return turn


def read(raw: Any, model: object, provider: str | None) -> ModelCall:
    """A response's usage object alone. Its keys may be in snake case or camel case."""
    name = inputs.optional_id(model, "model")
    if raw is None:
        return ModelCall(Usage(model=name), provider)
    if not isinstance(raw, dict):
        raise InvalidInputError("The response's usage must be an object of token counts.")
    if provider == "ollama":  # its counts lie among the reply's text
        raw = {key: value for key, value in raw.items() if key.endswith(("_count", "_duration"))}
    counts = [counts_of(raw, name), *map(counts_of, extra_passes(raw))]
    totals: dict[str, Any] = {key: _total(*(each[key] for each in counts)) for key in _KEYS}
    return ModelCall(Usage(**totals, model=name), hosts.of_usage(raw) or provider, raw)


def counts_of(raw: Block, model: str | None = None) -> Counts:
    """The five counts. Input includes what was cached, and output includes reasoning."""
    report = flattened(raw)
    counts = {name: reported(report, *keys) for name, keys in _KEYS.items()}
    if written := _total(*(reported(report, key) for key in _WRITTEN_BY_LIFETIME)):
        counts["cache_write_tokens"] = written
    given, made = counts["input_tokens"], counts["output_tokens"]
    reasoning = counts["reasoning_tokens"]
    if "prompt_token_count" in report:
        # Gemini counts its own tools' results and its thoughts apart, and leaves out a zero.
        given = _total(given, reported(report, "tool_use_prompt_token_count"))
        made = _total(made, reasoning, 0)
    elif "prompt_tokens" not in report:
        given = _total(given, *(reported(report, key) for key in _CACHED_APART))
    if given is not None and made is not None:
        total = report.get("total_tokens")  # only a hint, so an odd one is no error
        unexplained = int(total) - given - made if isinstance(total, int | float) else None
        if reasoning and (reasoning == unexplained or (reasoning > made and unexplained != 0)):
            made += reasoning  # xAI reports it on top of the output
        elif reasoning is None and unexplained and unexplained > 0 and "gemini" in (model or ""):
            made += unexplained  # Gemini's OpenAI endpoint shows its thoughts only in the total
            counts["reasoning_tokens"] = unexplained
    return counts | {"input_tokens": given, "output_tokens": made}


def extra_passes(raw: Block) -> list[Block]:
    """What Anthropic's totals leave out: compaction, an advisor, and models that declined."""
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


def used_server_tools(turn: ModelCall, tools: Iterable[Block]) -> bool:
    """Whether the provider may have billed for input of its own making."""
    raw = turn.raw or {}
    signs = ("server_tool_use", "tool_use_prompt_token_count")
    return (
        bool(extra_passes(raw))
        or any(value and key.startswith(signs) for key, value in flattened(raw).items())
        or any(tool.get("type") not in (None, "function", "custom") for tool in tools)
    )


def flattened(raw: Block) -> Report:
    """Gemini's lists of counts by modality, and Bedrock's by cache lifetime, become keys too."""
    report: Report = {}
    for key, value in raw.items():
        if value is None:
            continue
        name = snake_case(key)
        if isinstance(value, dict):
            for inner, item in value.items():
                report[f"{name}.{snake_case(inner)}"] = item
        elif isinstance(value, list):
            for item in value:
                match item:
                    case (
                        {"modality": str(kind), "tokenCount": count}
                        | {"modality": str(kind), "token_count": count}
                        | {"ttl": str(kind), "inputTokens": count}
                    ):
                        report[f"{name}.{kind.lower()}"] = count
        else:
            report[name] = value
    return report


def reported(report: Report, *keys: str) -> int | None:
    """The count under one of these keys. Some gateways fill another API's keys with zeros."""
    count = None
    for key in keys:
        if not count and (value := report.get(key)) is not None:
            whole = int(value) if isinstance(value, float) and value.is_integer() else value
            count = inputs.count(whole, f"The usage's {key}")
    return count


@lru_cache(maxsize=1024)
def snake_case(key: str) -> str:
    return _CAPITAL.sub(r"_\g<0>", key).lower()


def _total(*counts: int | None) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
