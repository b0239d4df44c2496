"""Costs follow the tier, the host and the gateway's bill, and are None where those are unknown."""

import json
from datetime import UTC, datetime

import genai_prices
import pytest

from store import Usage
from store.providers import hosts, usage
from store.providers.prices import Prices
from store.values import ModelCall

NOW = datetime(2026, 12, 1, tzinfo=UTC)
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}


def chat(model, counts=None, **fields):
    return usage.of_response({"usage": COUNTS | (counts or {})} | fields, model, "openai")


def claude(model="claude-sonnet-4-6", id="msg_1", **counts):
    counts = {"input_tokens": 1000, "output_tokens": 100} | counts
    return usage.of_response({"id": id, "usage": counts}, model, "anthropic")


def bedrock(model, counts=None, **fields):
    counts = {"inputTokens": 1000, "outputTokens": 100} | (counts or {})
    return usage.of_response({"usage": counts} | fields, model, "bedrock")


def gemini(model="gemini-2.5-flash", **counts):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100} | counts
    return usage.of_response({"usageMetadata": counts}, model, "gemini")


def cost(turn, at=NOW, own=None):
    """Priced from what a database keeps of the turn, as `history-store price` does."""
    stored = ModelCall(turn.usage, turn.provider, json.loads(json.dumps(turn.raw)))
    return Prices(own).cost(stored, at)


def listed(model, host=None, at=NOW, terms=None, **counts):
    used = genai_prices.Usage(**{"input_tokens": 1000, "output_tokens": 100} | counts)
    price = genai_prices.calc_price(
        used, model, provider_id=host, genai_request_timestamp=at, price_context=terms
    )
    return pytest.approx(float(price.total_price))


def test_each_tier_has_its_own_price():
    default, flex, priority = (
        cost(chat("gpt-5", service_tier=tier)) for tier in ("default", "flex", "priority")
    )
    assert (default, flex, priority) == pytest.approx((0.00225, 0.001125, 0.0045))
    assert cost(claude(service_tier="batch")) == pytest.approx(cost(claude()) / 2)
    fast = cost(claude("claude-opus-4-8", speed="fast"))
    assert fast == listed("claude-opus-4-8", terms={"speed": "fast"})
    assert fast > cost(claude("claude-opus-4-8", speed="standard"))
    model = "gemini-4-argon"
    half = pytest.approx(cost(gemini(model, trafficType="ON_DEMAND")) / 2)
    assert cost(gemini(model, serviceTier="flex")) == half
    assert cost(gemini(model, trafficType="ON_DEMAND_FLEX")) == half


@pytest.mark.parametrize(
    "turn",
    [
        chat("gpt-5", service_tier="scale"),
        chat("gpt-4", service_tier="flex"),
        chat("gpt-5", service_tier="flex", prompt_filter_results=[]),
        claude(service_tier="priority"),
        claude(speed="fast"),
        claude(inference_geo="us"),
        gemini(trafficType="PROVISIONED_THROUGHPUT"),
        bedrock("us.amazon.nova-micro-v1:0", serviceTier={"type": "flex"}),
        bedrock("us.amazon.nova-pro-v1:0", performanceConfig={"latency": "optimized"}),
    ],
)
def test_a_tier_with_no_listed_price_is_not_priced_as_the_standard_one(turn):
    assert cost(turn) is None


def test_a_tier_has_no_price_before_the_list_knows_it():
    assert cost(chat("gpt-5", service_tier="flex"), datetime(2025, 9, 1, tzinfo=UTC)) is None


SONNET = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


@pytest.mark.parametrize(
    ("turn", "host"),
    [
        (chat("openai/gpt-oss-120b", x_groq={}, service_tier="on_demand"), "groq"),
        (chat("deepseek-r1-distill-llama-70b", {"queue_time": 0.1}), "groq"),
        (chat("llama-3.3-70b-versatile"), "groq"),
        (chat("gpt-oss-120b", time_info={}), "cerebras"),
        (chat("openai/gpt-4o-mini", id="gen-1"), "openrouter"),
        (chat("ft:gpt-4o-mini-2024-07-18:acme::a1"), "openai"),
        (chat("ministral-8b-latest"), "mistral"),
        (chat(SONNET), "aws"),
        (chat("openai.gpt-oss-120b-1:0"), "aws"),
        (bedrock(SONNET), "aws"),
        (claude("claude-sonnet-4-5-20250929", "msg_bdrk_1"), "aws"),
    ],
)
def test_a_model_has_the_price_of_its_host(turn, host):
    assert cost(turn) == listed(turn.usage.model, host)


@pytest.mark.parametrize(
    "turn",
    [
        chat("gpt-4o", prompt_logprobs=None),
        chat("mistral-small-latest", choices=[{"stop_reason": None}]),
        chat("deepseek-chat", choices=[{"matched_stop": 1}]),
        chat("gpt-oss-120b"),
        chat("deepseek-r1-distill-llama-70b"),
        chat("deepseek-ai/DeepSeek-R1"),
        chat("mixtral-8x7b"),
        chat("gpt-4o", x_groq={}),
        chat("ft:gpt-4.1-2025-04-14:acme::a1"),
        chat("gpt-4o-2024-08-06.ft-0a1b", prompt_filter_results=[]),
        bedrock("arn:aws:bedrock:us-east-1:1:application-inference-profile/a"),
    ],
)
def test_a_model_never_has_the_price_of_another_host(turn):
    assert cost(turn) is None


@pytest.mark.parametrize(
    "bill",
    [
        {"cost": 0.0123},
        {"cost": 0.0123, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.01}},
        {"cost": 0.0023, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.01}},
        {"cost": {"total_cost": 0.0123}},
        {"cost_in_usd_ticks": 123_000_000},
    ],
)
def test_what_a_gateway_billed_is_the_cost(bill):
    assert cost(chat("gpt-4o", bill)) == cost(chat(None, bill)) == pytest.approx(0.0123)
    assert cost(chat("gpt-4o", bill), own={"gpt-4o": {"input": 1, "output": 0}}) == 0.001


@pytest.mark.parametrize("bill", [-1, "free", True, [1]])
def test_a_bill_that_is_no_amount_is_ignored(bill):
    assert cost(chat("gpt-4o", {"cost": bill})) == listed("gpt-4o")


@pytest.mark.parametrize("model", ["gemini-2.5-pro", "gpt-5.4", "o3", "deepseek-chat"])
def test_remembered_rates_follow_the_date_the_hour_and_the_size(model):
    times = [datetime(2025, 5, 1, tzinfo=UTC), NOW.replace(hour=8), NOW.replace(hour=20)]
    for at in times * 2:
        for size in (500, 200_000, 200_001, 272_000, 272_001):
            turn = ModelCall(Usage(size, 400, None, 100, 30, model))
            assert cost(turn, at) == listed(model, at=at, input_tokens=size, cache_read_tokens=400)


def test_details_with_prices_of_their_own_are_priced():
    audio = [{"modality": "AUDIO", "tokenCount": 600}]
    heard = gemini(promptTokensDetails=audio, cachedContentTokenCount=700, cacheTokensDetails=audio)
    assert cost(heard) == listed(
        "gemini-2.5-flash",
        input_audio_tokens=600,
        cache_read_tokens=700,
        cache_audio_read_tokens=600,
    )
    hour = {"cacheWriteInputTokens": 50, "cacheDetails": [{"ttl": "1h", "inputTokens": 50}]}
    assert cost(bedrock(SONNET, hour)) == listed(
        SONNET, "aws", input_tokens=1050, cache_write_tokens=50, cache_write_1h_tokens=50
    )
    searching = chat("gpt-5", tool_usage={"web_search": {"num_requests": 2}})
    assert cost(searching) == pytest.approx(0.00225 + 0.02)


def test_an_attempt_that_a_model_declined_is_priced_as_that_model():
    def after_declining(output):
        declined = {"type": "message", "model": "claude-opus-4-8", "output_tokens": output}
        answered = {"type": "fallback_message", "model": "claude-sonnet-4-6", "output_tokens": 100}
        return claude(iterations=[each | {"input_tokens": 1000} for each in (declined, answered)])

    assert after_declining(100).usage.input_tokens == 2000
    both = cost(claude()) + cost(claude("claude-opus-4-8"))
    assert cost(after_declining(100)) == pytest.approx(both)
    assert cost(after_declining(0)) is None


XAI = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 5120}
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 5000}}


@pytest.mark.parametrize(
    ("report", "counts"),
    [
        (XAI | THOUGHT, (100, None, None, 5020, 5000)),
        (XAI | THOUGHT | {"completion_tokens": 5020}, (100, None, None, 5020, 5000)),
        (XAI, (100, None, None, 5020, 5000)),
        (
            {"promptTokenCount": 9, "toolUsePromptTokenCount": 1, "thoughtsTokenCount": 5},
            (10, None, None, 5, 5),
        ),
        (
            {"prompt_token_count": 9, "cached_content_token_count": 4, "candidates_token_count": 2},
            (9, 4, None, 2, None),
        ),
        ({"promptTokenCount": 9}, (9, None, None, 0, None)),
        (
            {"inputTokens": 1, "cacheReadInputTokens": 8, "cacheWriteInputTokens": 4}
            | {"outputTokens": 2, "totalTokens": 15},
            (13, 8, 4, 2, None),
        ),
        (
            {"input_tokens": 9, "output_tokens": 2, "input_token_details": {"cache_read": 4}},
            (9, 4, None, 2, None),
        ),
    ],
)
def test_input_includes_the_cache_and_output_includes_reasoning(report, counts):
    assert usage.read_usage(report, "gemini-2.5-pro").usage == Usage(*counts, "gemini-2.5-pro")


@pytest.mark.parametrize(
    ("name", "model", "host"),
    [
        (None, "gpt-4o", "openai"),
        ("google-gla", "gemini-2.5-flash", "google"),
        ("bedrock_converse", SONNET, "aws"),
        ("mistralai", "mistral-large-latest", "mistral"),
        ("vllm", "gpt-4o", None),
        ("my-openai-proxy", "gpt-4o", None),
    ],
)
def test_a_host_that_a_framework_names_has_its_own_price_or_none(name, model, host):
    turn = usage.of_response({"usage": COUNTS}, model, hosts.named(name))
    assert cost(turn) == (host and listed(model, host))


def test_langchains_names_for_tiers_and_cache_lifetimes_are_priced():
    def read(model, **details):
        counts = {"input_tokens": 1000, "output_tokens": 100, "input_token_details": details}
        return usage.read_usage(counts, model)

    flex = read("gpt-5", flex=600, flex_cache_read=400)
    assert cost(flex) == listed("gpt-5", terms={"service_tier": "flex"}, cache_read_tokens=400)
    lifetimes = {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 50}
    assert cost(read("claude-sonnet-4-6", cache_creation=0, **lifetimes)) == listed(
        "claude-sonnet-4-6", cache_write_tokens=80, cache_write_1h_tokens=50
    )
