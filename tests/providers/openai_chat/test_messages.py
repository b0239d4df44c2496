"""The older and the newer roles of Chat Completions."""

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from store import ToolCall
from tests.support import model_server as stub
from tests.support import rules, wire
from tests.support.streams import chunk

CALL = {"name": "weather", "arguments": '{"city":"Oslo"}'}


@pytest.mark.parametrize("format", [None, "openai", "responses"])
def test_a_system_and_a_developer_message_in_a_row_both_apply(sync, format):
    said = [("system", "Be brief."), ("developer", "Speak French."), ("user", "Hi")]
    sync.add_messages("c", [{"role": role, "content": text} for role, text in said], format=format)
    assert sync.context("c").system == "Be brief.\n\nSpeak French."
    sync.add("c", "Be kind.", role="system")
    assert sync.context("c").system == "Be kind."


def test_an_old_function_call_is_an_ordinary_call_in_every_format(sync):
    response = stub.chat_reply(None)
    response["choices"][0] |= {"finish_reason": "function_call"}
    response["choices"][0]["message"] |= {"function_call": CALL}
    sync.add("c", "Weather?")
    for result in ("Sunny", "Rainy"):
        reply = sync.add_response("c", ChatCompletion.model_validate(response))
        assert reply.tool_calls == (ToolCall("weather", "weather", {"city": "Oslo"}),)
        sync.add_messages("c", [{"role": "function", "name": "weather", "content": result}])
    context = sync.context("c")
    rules.check_context(context)
    for request in wire.rendered(context).values():
        assert [request.count(text) for text in ("Oslo", "Sunny", "Rainy")] == [2, 1, 1]
    assert [m["role"] for m in context.for_openai()] == ["user", *["assistant", "tool"] * 2]


def test_an_old_function_call_is_put_together_from_a_stream(sync):
    pieces = [{"name": "weather", "arguments": '{"city"'}, {"arguments": ':"Oslo"}'}]
    events = [*(chunk(function_call=piece) for piece in pieces), chunk("function_call")]
    with sync.add_stream("c", map(ChatCompletionChunk.model_validate, events)) as reply:
        list(reply)
    assert reply.message.tool_calls == (ToolCall("weather", "weather", {"city": "Oslo"}),)
