"""Reading replies and their usage, and pricing them."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPMethod
from uuid import UUID

import pydantic
import pytest

from store import InvalidInputError, Usage, providers
from store.providers.prices import Prices
from tests.support import media, rules
from tests.support.model_server import (
    anthropic_reply,
    chat_call,
    chat_reply,
    output_message,
    responses_reply,
    text,
    tool_use,
    web_search,
)

RATES = {"input": 10, "output": 20, "cache_read": 1, "cache_write": 12.5}
CACHED = {"input_tokens": 7, "cache_read_input_tokens": 9000, "cache_creation_input_tokens": 1000}


def cost(response, own=None):
    return Prices(own).cost(providers.read_response(response)[1], datetime(2026, 6, 1, tzinfo=UTC))


async def test_cached_tokens_are_counted_and_priced_once(history):
    details = {"cached_tokens": 9000}
    replies = [
        anthropic_reply("a", **CACHED),
        chat_reply("a", prompt_tokens=10_007, prompt_tokens_details=details),
        responses_reply("a", input_tokens=10_007, input_tokens_details=details),
    ]
    for reply in replies:
        await history.add_response("c", reply)
    usages = [message.usage for message in await history.recent("c")]
    assert [(u.input_tokens, u.cache_read_tokens) for u in usages] == [(10_007, 9000)] * 3
    assert [usage.cache_write_tokens for usage in usages] == [1000, None, None]
    claude = 7 * 3 + 9000 * 0.3 + 1000 * 3.75 + 5 * 15
    gpt = 1007 * 2.5 + 9000 * 1.25 + 5 * 10
    assert [usage.cost_usd * 1e6 for usage in usages] == pytest.approx([claude, gpt, gpt])


def test_the_users_prices_come_first_and_cover_a_models_releases():
    reply = anthropic_reply("a", "claude-sonnet-4-5-20250929", **CACHED)
    assert cost(reply, {"claude-sonnet-4-5": RATES}) * 1e6 == pytest.approx(70 + 9000 + 12500 + 100)
    assert cost(chat_reply("a", model="mine"), {"mine": {"input": 0, "output": 0}}) == 0


@pytest.mark.parametrize(
    "reply",
    [
        chat_reply("a", model="mine"),
        chat_reply("a", model="deepseek-r1:8b"),
        chat_reply("a", model="deepseek-r1") | {"system_fingerprint": "fp_ollama"},
        chat_reply("a") | {"timings": {"predicted_n": 5}},
        chat_reply("a") | {"usage": None},
        chat_reply("a", prompt_tokens_details={"cached_tokens": 999}),
    ],
)
def test_an_unknown_price_is_none(reply):
    assert cost(reply) is None


@pytest.mark.parametrize("own", [[], {"m": 1}, {"m": {"input": 1}}, {"m": RATES | {"output": -1}}])
def test_malformed_prices_are_refused(own):
    with pytest.raises(InvalidInputError, match="price"):
        Prices(own)


def test_an_advisors_pass_is_added_and_priced_as_its_own_model():
    counts = {"input_tokens": 100, "output_tokens": 1}
    passes = [{"type": "message"} | counts, {"type": "advisor_message", "model": "big"} | counts]
    reply = anthropic_reply("a", "small", iterations=passes, **counts)
    assert providers.read_response(reply)[1].usage.input_tokens == 200
    own = {"small": {"input": 1, "output": 0}, "big": {"input": 10, "output": 0}}
    assert cost(reply, own) * 1e6 == pytest.approx(1100)


def test_an_hours_cache_and_web_searches_cost_extra():
    hour = {"ephemeral_1h_input_tokens": 1000}
    plain = cost(anthropic_reply("a", **CACHED))
    dearer = cost(anthropic_reply("a", **CACHED, cache_creation=hour))
    searching = cost(anthropic_reply("a", **CACHED, server_tool_use={"web_search_requests": 2}))
    assert (dearer - plain, searching - plain) == pytest.approx((0.00225, 0.02))


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 9, "output_tokens": 2, "cache_read_input_tokens": None},
        {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": None},
        {"prompt_eval_count": 9, "eval_count": 2},
        Usage(input_tokens=9, output_tokens=2),
    ],
)
def test_what_is_not_reported_is_none(usage):
    assert providers.read_usage(usage, "m").usage == Usage(9, None, None, 2, None, "m")


async def test_ollamas_own_form_is_read(history, sql):
    call = {"function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    message = {"role": "assistant", "content": "CANARY", "tool_calls": [call]}
    counts = {"prompt_eval_count": 9, "prompt_eval_cached_count": 4, "eval_count": 2}
    await history.add_messages("c", [{"role": "user", "content": "See", "images": [media.png()]}])
    reply = await history.add_response("c", {"model": "qwen3", "message": message} | counts)
    await history.add_messages("c", [{"role": "tool", "tool_name": "weather", "content": "Sunny"}])
    assert reply.usage == Usage(9, 4, None, 2, None, "qwen3")
    assert "CANARY" not in str(sql("select raw_usage from history_turns"))
    context = await history.context("c")
    rules.check_context(context)
    seen, calling, answer = context.for_anthropic()
    assert seen["content"][1]["source"]["media_type"] == "image/png"
    assert calling["content"][1]["input"] == {"city": "Oslo"}
    assert answer["content"][0]["content"] == "Sunny"


def test_a_tools_records_are_stored_as_json_and_its_blocks_as_blocks():
    assert (
        providers.tool_result("a", [{"type": "file", "size": 1}]).text
        == '[{"type":"file","size":1}]'
    )
    assert providers.tool_result("a", [text("hi")]).text == "hi"
    assert not providers.is_blank(providers.tool_result("a", ""))


@pytest.mark.parametrize(
    ("read", "value"),
    [
        (providers.read_response, "text"),
        (providers.read_response, {"error": {"message": "overloaded"}}),
        (providers.read_response, {"choices": [{"delta": {"content": "a"}}]}),
        (providers.read_response, anthropic_reply("a", input_tokens=-1)),
        (providers.read_response, anthropic_reply([{"type": "tool_use", "id": "a"}])),
        (providers.read_usage, {"words": 1}),
        (providers.read_messages, {"role": "user", "content": "a"}),
        (providers.read_messages, [{"role": "narrator", "content": "a"}]),
        (providers.read_messages, [{"role": "user"}]),
        (providers.read_messages, [{"content": "a"}]),
        (providers.read_messages, [{"role": "user", "content": 1}]),
        (providers.read_messages, [{"role": "user", "content": [{"type": "text"}]}]),
        (providers.read_messages, [{"role": "user", "content": [tool_use("a")]}]),
        (providers.read_messages, [{"role": "tool", "content": "a"}]),
        (providers.read_messages, [{"role": "assistant", "tool_calls": ["a"]}]),
    ],
)
def test_malformed_input_is_refused(read, value):
    with pytest.raises(InvalidInputError):
        read(value)


class Found(pydantic.BaseModel):
    id: UUID
    units: str = "metric"
    note: str | None = None


@dataclass
class Priced:
    amount: Decimal
    method: HTTPMethod


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Found(id=UUID(int=1)), {"id": str(UUID(int=1)), "units": "metric", "note": None}),
        ([Priced(Decimal("1.50"), HTTPMethod.GET)], [{"amount": "1.50", "method": "GET"}]),
        ([{"type": "document", "source": "wiki"}], None),
        ([{"type": "search_result", "content": "A snippet", "score": 1}], None),
        ([{"type": "file", "file": "a.txt"}], None),
        ([{"type": "text", "text": "A post", "likes": 3}], None),
    ],
)
def test_a_tools_own_values_are_stored_whole(value, stored):
    assert json.loads(providers.tool_result("a", value).text) == (stored or value)


async def test_what_only_ollama_knows_goes_to_no_other_server(history):
    call = {"function": {"index": 0, "name": "look", "arguments": {}}}
    message = {"content": "", "thinking": "Hmm.", "images": None, "tool_calls": [call]}
    await history.add_messages("c", (m for m in [{"role": "user", "content": "See"}]))
    await history.add_response("c", {"model": "qwen3", "message": message})
    sent = (await history.context("c")).for_openai()[1]
    assert sent == {"role": "assistant", "content": "", "tool_calls": [chat_call("look")]}


async def test_a_spoken_reply_goes_back_as_its_transcript(history):
    reply = chat_reply(None)
    audio = {"id": "audio_1", "data": "UklG" * 9999, "expires_at": 1, "transcript": "Hello there"}
    reply["choices"][0]["message"]["audio"] = audio
    stored = await history.add_response("c", reply)
    assert (stored.text, stored.tokens) == ("Hello there", 3 if stored.tokens_estimated else 2)
    sent = (await history.context("c", model="gpt-4o")).for_openai()
    assert sent == [{"role": "assistant", "content": "Hello there"}]


@pytest.mark.parametrize(
    ("extra", "counts"),
    [
        ({"input_tokens": 0, "output_tokens": 0}, (100, None, 20)),
        ({"cache_read_input_tokens": 0, "prompt_cache_hit_tokens": 50}, (100, 50, 20)),
        ({"cached_tokens": 50}, (100, 50, 20)),
        ({"total_tokens": -1}, (100, None, 20)),
        ({"total_tokens": "120"}, (100, None, 20)),
        ({"completion_tokens_details": {"reasoning_tokens": 5000}}, (100, None, 5020)),
        ({"reasoning_tokens": 25, "total_tokens": 120}, (100, None, 20)),
    ],
)
def test_what_gateways_add_to_a_report_spoils_no_count(extra, counts):
    used = providers.read_usage({"prompt_tokens": 100, "completion_tokens": 20} | extra).usage
    assert (used.input_tokens, used.cache_read_tokens, used.output_tokens) == counts


def test_vllm_is_known_by_its_fingerprint_and_has_no_list_price():
    assert cost(chat_reply("a") | {"system_fingerprint": "vllm-0.20.0-1a2b3c"}) is None


def test_openais_searches_are_counted_where_a_response_states_no_number():
    items = [*map(web_search, ("search", "open_page", "search")), output_message("a")]
    assert cost(responses_reply(items)) - cost(responses_reply("a")) == pytest.approx(0.02)
