"""Whole conversations with a real llama-server, through the real SDKs, in its three APIs."""

import anthropic
import openai
import pytest

from tests.support import llama
from tests.support.model_server import anthropic_reply, gemini_reply, text, thinking

pytestmark = pytest.mark.slow

SYSTEM = "You are Pip."
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Chat:
    tools = ({"type": "function", "function": {"name": "weather", "parameters": CITY}},)

    def __init__(self, url):
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)

    def ask(self, context, **fields):
        self.sent = context.for_openai()
        return self.client.chat.completions.create(model="local", messages=self.sent, **fields)

    def counts(self, usage):
        cached = usage.prompt_tokens_details.cached_tokens
        return usage.prompt_tokens, cached, usage.completion_tokens


class Responses(Chat):
    tools = ({"type": "function", "name": "weather", "parameters": CITY},)

    def ask(self, context, **fields):
        self.sent = context.for_responses()
        return self.client.responses.create(model="local", input=self.sent, **fields)

    def counts(self, usage):
        return usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens


class Messages:
    tools = ({"name": "weather", "input_schema": CITY},)

    def __init__(self, url):
        self.client = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)

    def ask(self, context, **fields):
        self.sent = context.for_anthropic()
        return self.client.messages.create(
            model="local", max_tokens=100, system=context.system, messages=self.sent, **fields
        )

    def counts(self, usage):
        cached = usage.cache_read_input_tokens
        return usage.input_tokens + cached, cached, usage.output_tokens


@pytest.fixture(scope="module")
def server(llama_model):
    """Under a name that has a list price, as people do for programs that insist on one."""
    with llama.LlamaServer(llama_model, alias="gpt-4o") as server:
        yield server


@pytest.fixture(params=[Chat, Messages, Responses])
def api(request, server):
    api = request.param(server.url)
    with api.client:
        yield api


def counts(message):
    usage = message.usage
    return usage.input_tokens, usage.cache_read_tokens, usage.output_tokens


def turn(sync, api, **fields):
    context = sync.context("c", system=SYSTEM, tools=fields.get("tools"))
    response = api.ask(context, **fields)
    reply = sync.add_response("c", response, context=context)
    assert counts(reply) == api.counts(response.usage)
    return reply


def streamed_turn(sync, api, **fields):
    context = sync.context("c", system=SYSTEM, tools=fields.get("tools"))
    with sync.add_stream("c", api.ask(context, stream=True, **fields), context=context) as reply:
        list(reply)
    return reply.message


@pytest.mark.parametrize("take", [turn, streamed_turn])
def test_a_tool_loop_runs_to_its_answer(sync, api, take):
    sync.add("c", llama.WEATHER, dm=True)
    asked = []
    while calls := take(sync, api, tools=list(api.tools)).tool_calls:
        for call in calls:
            asked.append((call.name, call.arguments))
            sync.add_tool_result("c", call.id, f"Rain in {call.arguments['city']}")
    assert asked == llama.CALLS[llama.WEATHER]
    assert "Rain in Oslo" in str(api.sent) and "Rain in Rome" in str(api.sent)
    assert [(m.role, m.stop_reason) for m in sync.recent("c")] == [
        ("user", None),
        ("assistant", "tool_call"),
        ("tool", None),
        ("tool", None),
        ("assistant", "end"),
    ]


def test_a_regenerated_reply_gets_the_request_that_the_first_got(sync, api):
    for question in "Hello.", "Tell me a story.":
        sync.add("c", question, dm=True)
        first = turn(sync, api)
    sent = api.sent
    sync.rewind("c", first)
    second = turn(sync, api)
    assert api.sent == sent
    assert second.usage.cache_read_tokens >= first.usage.input_tokens - 1
    assert [m.text for m in sync.recent("c")][2:] == ["Tell me a story.", llama.STORY]


def test_a_stream_has_the_servers_counts_and_no_hosts_price(sync, api, sql):
    sync.add("c", "Tell me a story.", dm=True)
    whole = turn(sync, api)
    sync.rewind("c", whole)
    streamed = streamed_turn(sync, api)
    given, _, made = counts(whole)
    assert (streamed.text, counts(streamed)) == (llama.STORY, (given, given - 1, made))
    assert not streamed.usage.estimated
    assert sql("select provider, cost_usd from history_usage") == [("llama.cpp", None)] * 2


def test_a_stopped_stream_is_counted_and_the_chat_goes_on(sync, api, sql):
    sync.add("c", "Tell me a story about a cat that lives by the sea. " * 10, dm=True)
    context = sync.context("c", system=SYSTEM)
    with sync.add_stream("c", api.ask(context, stream=True), context=context) as reply:
        next(event for event in reply if "upon" in reply.text)
    stopped = reply.message
    assert (stopped.text, stopped.stop_reason) == ("Once upon", "interrupted")
    assert stopped.usage.estimated
    real, _, _ = api.counts(api.ask(context).usage)
    assert stopped.usage.input_tokens == pytest.approx(real, rel=0.25)
    assert sql("select provider, cost_usd from history_usage") == [("llama.cpp", None)]
    sync.add("c", "Go on.")
    assert turn(sync, api).text == llama.STORY
    assert "Once upon" in str(api.sent)


def test_other_providers_replies_are_accepted(sync, api):
    for reply in anthropic_reply([thinking("seal"), text("One.")]), gemini_reply("Two."):
        sync.add("c", "Count.", dm=True)
        sync.add_response("c", reply)
    sync.add("c", "Three.", role="assistant")
    sync.add("c", "Thanks.")
    assert turn(sync, api).text == llama.STORY


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_long_group_chat_gets_most_of_its_input_from_the_cache(sync, api):
    replies = []
    for n in range(60):
        for author in ("Ann", "Bob", "Cy")[: n % 3 + 1]:
            sync.add("c", f"This is line {n}, and I have a little more to say.", author=author)
        context = sync.context("c", system=SYSTEM, max_tokens=1500)
        replies.append(sync.add_response("c", api.ask(context), context=context).usage)
    assert context.dropped > len(context.messages)  # so the window has moved several times
    cached = sum(usage.cache_read_tokens for usage in replies)
    assert cached >= 0.8 * sum(usage.input_tokens for usage in replies)
