"""One model call, streamed through LangChain or pydantic-ai from a loopback server."""

import asyncio

import pytest
from anthropic import AsyncAnthropic
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import FakeMessagesListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent, ModelRequest
from pydantic_ai.direct import model_request_stream, model_request_stream_sync
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.test import TestModel as ScriptedModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from store import HistoryStore, InvalidInputError, SyncHistoryStore
from tests.support import rules
from tests.support.model_server import CLAUDE
from tests.support.stream_server import StreamServer
from tests.support.streams import CITY, REPLIES, TEXT

pytestmark = pytest.mark.slow

LOOK = {"name": "look", "description": "Look.", "input_schema": {"type": "object"}}
PROMPT = [ModelRequest.user_text_prompt("Hi")]


@pytest.fixture
def server():
    with StreamServer() as server:
        yield server


@pytest.fixture
def memory():
    with SyncHistoryStore(":memory:") as store:
        store.add("c", "Hi")
        yield store


def stored(history, stream, **options):
    with history.add_stream("c", stream, **options) as reply:
        for _ in reply:
            pass
    assert reply.text == reply.message.text
    return reply.message


def assert_whole(message, context):
    assert (message.text, message.stop_reason) == (TEXT, "tool_call")
    assert (message.usage.input_tokens, message.usage.output_tokens) == (10, 5)
    assert message.usage.cost_usd > 0
    assert context.for_anthropic()[1]["content"][-1]["input"] == CITY
    rules.check_context(context)


@pytest.mark.parametrize("format", ["anthropic", "openai", "responses"])
def test_a_langchain_model_finishes_is_stopped_and_ends_early(memory, server, format):
    options = {"base_url": server.url, "api_key": "none", "max_retries": 0}
    if format == "anthropic":
        model = ChatAnthropic(model=CLAUDE, **options).bind_tools([LOOK])
    else:
        model = ChatOpenAI(model="gpt-4o", use_responses_api=format == "responses", **options)
    events = REPLIES[format][0]
    if format == "anthropic":  # LangChain reads the usage of the last event alone
        used = {"usage": {"input_tokens": 10, "output_tokens": 5}}
        events = [*events[:-2], events[-2] | used, events[-1]]
    if format == "responses":  # LangChain reads a call from the event that begins it
        begun = events[-2] | {"type": "response.output_item.added"}
        events = [*events[:-2], begun, *events[-2:]]
    server.play(format, events)
    assert_whole(stored(memory, model.stream("Hi"), format="langchain"), memory.context("c"))

    server.play(format, events[:-2], then="wait")
    with memory.add_stream("c", model.stream("Hi")) as reply:
        next(chunk for chunk in reply if reply.text)
    assert (reply.message.text, reply.message.stop_reason) == ("Let me", "interrupted")
    assert server.hung_up.wait(10)

    server.play(format, events[:-3])
    cut = stored(memory, model.stream("Hi"))
    assert (cut.content, cut.stop_reason) == (TEXT, "interrupted")


async def test_langchain_models_that_report_nothing_or_cannot_stream_still_finish():
    streaming = GenericFakeChatModel(messages=iter(["Good day"]))
    whole = FakeMessagesListChatModel(responses=[AIMessage("Good day")])
    async with HistoryStore(":memory:") as history:
        for model in (streaming, whole):
            async with history.add_stream("c", model.astream("Hi")) as reply:
                async for _ in reply:
                    pass
            assert (reply.message.content, reply.message.stop_reason) == ("Good day", None)


def test_what_a_server_repeats_in_langchains_chunks_is_taken_once(memory):
    about = {"finish_reason": "stop", "model_name": "gpt-4o"}
    message = stored(memory, [AIMessageChunk(text, response_metadata=about) for text in ("A", "")])
    assert (message.stop_reason, message.usage.model) == ("end", "gpt-4o")


def test_half_a_character_in_a_cut_off_streams_provider_loses_no_reply(memory):
    chunk = AIMessageChunk("Let me", response_metadata={"model_provider": "\ud83d"})
    assert stored(memory, [chunk]).text == "Let me"


async def test_a_pydantic_ai_request_finishes_and_is_stopped(server):
    events = REPLIES["anthropic"][0]
    client = AsyncAnthropic(base_url=server.url, api_key="none", max_retries=0)
    model = AnthropicModel(CLAUDE, provider=AnthropicProvider(anthropic_client=client))
    async with HistoryStore(":memory:") as history, client:
        await history.add("c", "Hi")
        server.play("anthropic", events)
        stream = model_request_stream(model, PROMPT)
        async with history.add_stream("c", stream, format="pydantic_ai") as reply:
            async for _ in reply:
                pass
        assert reply.text == TEXT
        assert_whole(reply.message, await history.context("c"))

        server.play("anthropic", events[:-2], then="wait")
        async with history.add_stream("c", model_request_stream(model, PROMPT)) as reply:
            async for _ in reply:
                if reply.text:
                    break
        assert (reply.message.content, reply.message.stop_reason) == ("Let me", "interrupted")
        assert (reply.message.usage.input_tokens, reply.message.response_id) == (10, "msg_1")
        assert await asyncio.to_thread(server.hung_up.wait, 10)

        server.play("anthropic", events[:-4])
        async with history.add_stream("c", model_request_stream(model, PROMPT)) as reply:
            async for _ in reply:
                pass
        assert (reply.message.content, reply.message.stop_reason) == (TEXT, "interrupted")


def test_pydantic_ais_blocking_helper_may_be_entered_or_not(memory):
    model = ScriptedModel(custom_output_text="Good day to you")
    with asyncio.Runner():  # its loop is the one that the helper finds, and is closed here
        with model_request_stream_sync(model, PROMPT) as stream:
            entered = stored(memory, stream)
        other = stored(memory, model_request_stream_sync(model, PROMPT))
    for message in (entered, other):
        assert (message.text, message.stop_reason) == ("Good day to you", None)
        assert message.usage.output_tokens > 0


async def test_a_pydantic_ai_agents_run_is_refused_and_told_what_to_use():
    async with HistoryStore(":memory:") as history:
        run = Agent(ScriptedModel()).run_stream_events("Hi")
        with pytest.raises(InvalidInputError, match="HistoryCapability"):
            async with history.add_stream("c", run) as reply:
                await anext(reply)
        assert await history.recent("c") == []
