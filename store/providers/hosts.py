"""Who ran a model call, and on what terms. Many hosts serve one model, each at its own price.

A response does not name its host, but most hosts add a field of their own to it.
"""

import re
from typing import Any

from store.values import Block

# What is recorded when nothing shows the host. Most servers speak its API, so for this host the
# model's name decides the price.
UNKNOWN = "openai"
_OWN_FIELDS = {
    "x_groq": "groq",
    "time_info": "cerebras",
    "prompt_filter_results": "azure",
    "kv_transfer_params": "vllm",
    "prompt_logprobs": "vllm",
}
_OWN_USAGE_FIELDS = {
    "is_byok": "openrouter",
    "queue_time": "groq",
    "prompt_cache_miss_tokens": "deepseek",
    "cost_in_usd_ticks": "xai",
}
_ID_PREFIXES = {"gen-": "openrouter", "msg_bdrk_": "bedrock", "msg_vrtx_": "vertex"}
_LLAMA_SERVER_BUILD = re.compile(r"b\d+-[0-9a-f]{7,}")
# In all three of its APIs. OpenAI's ids have another length, and other servers' are hexadecimal.
_LLAMA_SERVER_ID = re.compile(r"(chatcmpl-|resp_)(?=.*[A-Z])[a-zA-Z0-9]{32}")
_DOMAINS = {
    "api.cerebras.ai": "cerebras",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.together.xyz": "together",
    "api.x.ai": "xai",
    "openai.azure.com": "azure",
    "openrouter.ai": "openrouter",
}
# LangChain's and pydantic-ai's names for a host, where they differ from ours.
_ALSO_CALLED = {
    "azure": ("azure_openai", "azure_ai"),
    "bedrock": ("bedrock_converse", "bedrock_mantle", "anthropic_bedrock", "amazon_bedrock"),
    "gemini": ("google", "google_genai", "google_gla"),
    "mistral": ("mistralai",),
    UNKNOWN: ("", "litellm"),
    "vertex": ("google_cloud", "google_vertex", "google_vertexai", "google_anthropic_vertex"),
    "xai": ("grok",),
}
# The usual tier, as each provider names it.
_STANDARD = ("default", "auto", "standard", "on_demand", "unspecified", "traffic_type_unspecified")

# These names belong to one host.
_BEDROCK_NAME = re.compile(
    r"^arn:aws|^([a-z-]+\.)?(ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral"
    r"|moonshot(ai)?|nvidia|openai|qwen|writer|zai)\.[a-z]"
)
_SERVER = re.compile(r"https?://([\w.-]+)")
_GROQ_NAME = re.compile(r"^llama-[\w.-]+-(versatile|instant|specdec)$")


def of_response(response: Block) -> str | None:
    """The host, if the response shows that it is not the maker of the wire format."""
    match response:
        case {"system_fingerprint": "fp_ollama"}:
            return "ollama"
        case {"system_fingerprint": str(build)} if build.startswith("vllm"):
            return "vllm"
        case {"timings": {"predicted_n": _}}:
            return "llama.cpp"
        case {"system_fingerprint": str(build)} if _LLAMA_SERVER_BUILD.fullmatch(build):
            return "llama.cpp"
        case {"id": str(id)} if _LLAMA_SERVER_ID.fullmatch(id):
            return "llama.cpp"
        case {"choices": [{"matched_stop": _}, *_]}:
            return "sglang"
        case {"choices": [{"stop_reason": _}, *_]}:
            return "vllm"
        case {"id": str(id)} if id.startswith(tuple(_ID_PREFIXES)):
            return next(host for prefix, host in _ID_PREFIXES.items() if id.startswith(prefix))
    return next((host for key, host in _OWN_FIELDS.items() if key in response), None)


def named(name: object) -> str:
    """The host that a framework calls by this name."""
    given = name.lower() if isinstance(name, str) else ""
    spelt = given.replace("-", "_")
    return next((host for host, others in _ALSO_CALLED.items() if spelt in others), given)


def at_address(url: object) -> str | None:
    """The host behind a client's base URL. A framework drops the fields that would show it."""
    server = _SERVER.match(str(url))
    name = f".{server[1].lower()}" if server else ""
    return next((host for domain, host in _DOMAINS.items() if name.endswith(f".{domain}")), None)


def of_usage(raw: Block) -> str | None:
    return next((host for key, host in _OWN_USAGE_FIELDS.items() if key in raw), None)


def of_model(name: str) -> str | None:
    if _BEDROCK_NAME.search(name):
        return "bedrock"
    return "groq" if _GROQ_NAME.search(name) else None


def is_special_tier(tier: object) -> bool:
    return isinstance(tier, str) and tier not in _STANDARD


def terms(report: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """How a call differs from the standard tier, in the words of genai-prices."""
    found = []
    # LangChain shows a tier by counting tokens under its name.
    counted = (name for name in ("priority", "flex") if f"input_token_details.{name}" in report)
    tier = report.get("service_tier") or report.get("traffic_type") or next(counted, None)
    if tier is not None and (tier := str(tier).lower()) not in _STANDARD:
        name = tier.removeprefix("on_demand_")
        found.append(("processing" if name == "batch" else "service_tier", name))
    if report.get("speed", "standard") != "standard":
        found.append(("speed", str(report["speed"])))
    if report.get("inference_geo") not in (None, "", "global", "not_available"):
        found.append(("inference_geo", str(report["inference_geo"])))
    return tuple(found)
