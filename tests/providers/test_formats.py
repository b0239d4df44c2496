"""Reading each of the six formats, and what carries over from one to another."""

import dataclasses
import json

import pytest

from store import HistoryStore, InvalidInputError, SchemaError, ToolCall
from tests.support import model_server as stub
from tests.support import rules, wire

CALL = ("call_1", "weather", '{"city": "Oslo"}')


@pytest.fixture
async def memory():
    """For what no database has a part in."""
    async with HistoryStore(":memory:") as store:
        yield store


@pytest.mark.parametrize("source", rules.FORMATS)
async def test_text_images_and_calls_carry_over_but_thinking_stays_at_home(history, source):
    await history.add_messages("c", [wire.picture(source, "Where?")])
    context = await history.context("c")
    response = wire.response(source, "Looking.", [CALL], seal="U0VBTA==")
    reply = await history.add_response("c", response, context=context)
    await history.add_tool_result("c", "call_1", "Sunny")
    assert (reply.text, reply.stop_reason, reply.usage.output_tokens) == (
        "Looking.",
        "tool_call",
        5,
    )
    context = await history.context("c")
    rules.check_context(context)
    for format, request in wire.rendered(context).items():
        for piece in ("Where?", wire.encoded(wire.PNG), "Looking.", "weather", "Oslo", "Sunny"):
            assert piece in request
        assert ("U0VBTA==" in request) == (format == source)


@pytest.mark.parametrize("format", rules.FORMATS)
@pytest.mark.parametrize("is_stated", [True, False])
async def test_a_rendered_request_reads_back_as_the_same_request(memory, format, is_stated):
    await memory.add_messages("c", [wire.picture("openai")])
    await memory.add_response("c", wire.response("openai", "Hm", [CALL, ("call_2", *CALL[1:])]))
    await memory.add_tool_result("c", "call_1", "Sunny")
    await memory.add_tool_result("c", "call_2", "Down", is_error=True)
    await memory.add("c", "Sunny, I think.", role="assistant")
    request = getattr(await memory.context("c"), f"for_{format}")()
    await memory.add_messages("d", request, format=format if is_stated else None)
    assert getattr(await memory.context("d"), f"for_{format}")() == request


@pytest.mark.parametrize("format", rules.FORMATS)
async def test_tool_calls_are_alike_for_every_provider(history, format):
    question = await history.add("c", "Go")
    reply = await history.add_response("c", wire.response(format, "Looking.", [CALL]))
    assert reply.tool_calls == (ToolCall("call_1", "weather", {"city": "Oslo"}),)
    result = await history.add_tool_result("c", reply.tool_calls[0].id, "Sunny")
    assert question.tool_calls == result.tool_calls == ()
    assert [m.tool_calls for m in (await history.context("c")).messages] == [
        (),
        reply.tool_calls,
        (),
    ]


@pytest.mark.parametrize("format", ["gemini", "ollama"])
async def test_calls_with_no_id_are_answered_by_name_and_in_order(memory, format):
    calls = [(None, "weather", "{}"), (None, "time", "{}"), (None, "weather", "{}")]
    await memory.add("c", "Go")
    await memory.add_response("c", wire.response(format, "", calls))
    for name, result in [("time", "Noon"), ("weather", "Sun"), ("weather", "Rain")]:
        await memory.add_tool_result("c", name, result)
    context = await memory.context("c")
    rules.check_context(context)
    assert [message["content"] for message in context.for_ollama()[2:]] == ["Sun", "Noon", "Rain"]
    assert format != "gemini" or '"id"' not in json.dumps(context.for_gemini())


async def test_results_are_read_as_the_sdks_own_examples_write_them(memory):
    part = {"function_response": {"name": "weather", "response": {"result": "Sunny"}}}
    image = wire.picture("bedrock")["content"][1]
    calling = wire.response("ollama", "", [CALL])["message"]
    await memory.add_messages("c", [calling, {"role": "tool", "content": "Sunny"}])
    for answer in (
        lambda: memory.add_messages("c", [{"role": "tool", "parts": [part]}]),
        lambda: memory.add_tool_result("c", "call_1", part),
        lambda: memory.add_tool_result("c", "call_1", [{"json": {"sky": "Sunny"}}, image]),
    ):
        await memory.add_response("c", wire.response("gemini", "", [CALL]))
        await answer()
    context = await memory.context("c")
    rules.check_context(context)
    results = [m["content"] for m in context.for_openai() if m["role"] == "tool"]
    assert results == ["Sunny", "Sunny", "Sunny", '{"sky":"Sunny"}']


def finished(reason):
    reply = stub.chat_reply("A")
    reply["choices"][0]["finish_reason"] = reason
    return reply


def incomplete(reason):
    details = {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return stub.responses_reply("A") | details


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        *((wire.response(format, "A"), "end") for format in rules.FORMATS),
        (stub.anthropic_reply("A") | {"stop_reason": "max_tokens"}, "length"),
        (stub.anthropic_reply([]) | {"stop_reason": "refusal"}, "refused"),
        (stub.anthropic_reply("A") | {"stop_reason": "pause_turn"}, "interrupted"),
        (finished("length"), "length"),
        (finished("content_filter"), "refused"),
        (finished("a new reason"), None),
        (incomplete("max_output_tokens"), "length"),
        (incomplete("content_filter"), "refused"),
        (stub.gemini_reply("A", finish="MAX_TOKENS"), "length"),
        (stub.gemini_reply([], finish="SAFETY"), "refused"),
        (stub.gemini_reply([], finish="MALFORMED_FUNCTION_CALL"), "interrupted"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "refused"),
        (stub.bedrock_reply("A") | {"stopReason": "max_tokens"}, "length"),
        (stub.bedrock_reply("A") | {"stopReason": "guardrail_intervened"}, "refused"),
        (stub.ollama_reply("A") | {"done_reason": "length"}, "length"),
    ],
)
async def test_stop_reasons_are_alike_for_every_provider(memory, response, reason):
    await memory.add_response("c", response)
    [stored] = await memory.recent("c")
    assert stored.stop_reason == reason
    assert stored.response_id == (response.get("id") or response.get("responseId"))


async def test_a_response_that_names_no_model_takes_the_one_given_or_the_contexts(memory):
    context = await memory.context("c", model="asked")
    for response, options, model in [
        (stub.bedrock_reply("A"), {}, None),
        (stub.bedrock_reply("A"), {"context": context}, "asked"),
        (stub.bedrock_reply("A"), {"context": context, "model": "given"}, "given"),
        (stub.chat_reply("A"), {"model": "given"}, stub.GPT),
    ]:
        assert (await memory.add_response("c", response, **options)).usage.model == model


async def test_what_fits_no_format_is_refused_and_nothing_is_stored(memory):
    for message in [
        {"type": "human", "text": "hello"},
        {"type": "speech", "content": "hello"},
        {"role": "user", "text": "hello"},
        {"role": "user", "parts": [{"type": "text", "text": "hello"}]},
        {"role": "user", "content": [{"words": "hello"}]},
        {"role": "user", "content": {"text": "hello"}},
        {"role": "robot", "content": "hello"},
        {},
    ]:
        with pytest.raises(InvalidInputError) as refusal:
            await memory.add_messages("c", [{"role": "user", "content": "Fine"}, message])
        assert "hello" not in str(refusal.value)
    for response in [
        "hello",
        {"text": "hello"},
        {"message": {"text": "hello"}},
        {"error": {"message": "Overloaded"}},
        {"choices": [{"text": "hello"}]},
        {"choices": []},
        {"content": []},
    ]:
        with pytest.raises(InvalidInputError):
            await memory.add_response("c", response)
    assert await memory.channels() == []


async def test_a_human_message_is_never_stored_as_an_empty_reply(history):
    try:
        stored = await history.add_messages("c", [{"type": "human", "content": "hello"}])
    except InvalidInputError:
        assert await history.recent("c") == []
    else:
        assert [(message.role, message.text) for message in stored] == [("user", "hello")]


@pytest.mark.parametrize(
    "piece",
    [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "A"}},
        {"type": "message_start", "message": stub.anthropic_reply([])},
        {"object": "chat.completion.chunk", "choices": [], "usage": {"prompt_tokens": 1}},
        {"choices": [{"delta": {"content": "A"}}]},
        {"type": "response.completed", "response": stub.responses_reply("A")},
        stub.gemini_reply("A", finish=None),
        {"contentBlockDelta": {"delta": {"text": "A"}}},
        {"stream": iter([])},
        stub.ollama_reply("A") | {"done": False},
        iter([]),
    ],
)
async def test_a_stream_or_a_piece_of_one_is_sent_to_add_stream(memory, piece):
    with pytest.raises(InvalidInputError, match=r"piece of one.*add_stream"):
        await memory.add_response("c", piece)


async def test_a_stated_format_is_held_to(memory):
    new = [{"type": "hologram", "id": "h"}]
    await memory.add("c", new, format="anthropic")
    assert (await memory.context("c")).for_anthropic(cache=False)[0]["content"] == new
    assert (await memory.add_usage("c", {"inputTokens": 3}, format="bedrock")).input_tokens == 3
    for refused in [
        memory.add("c", "Hi", format="klingon"),
        memory.add("c", wire.picture("bedrock")["content"], format="anthropic"),
        memory.add_response("c", stub.chat_reply("A"), format="gemini"),
        memory.add_messages("c", [wire.picture("gemini")], format="openai"),
        memory.add_messages("c", [wire.picture("openai")], format="gemini"),
        memory.add_messages("c", [wire.picture("openai")], format="bedrock"),
        memory.add_messages("c", [wire.picture("ollama")], format="anthropic"),
        memory.add_messages("c", [{"role": "user", "text": "Hi"}], format="gemini"),
        memory.add_messages("c", [{"role": "user", "text": "Hi"}], format="ollama"),
        memory.add_messages("c", [{"role": "user", "text": "Hi"}], format="anthropic"),
        memory.add_messages("c", [{"text": "Hi"}], format="responses"),
        memory.add_usage("c", {"inputTokens": 3}, format="klingon"),
    ]:
        with pytest.raises(InvalidInputError):
            await refused


async def test_a_format_from_a_later_release_is_a_schema_error_with_no_text_in_it(history, sql):
    await history.add("c", [stub.text("private words")])
    sql("UPDATE history_messages SET format = 'future'")
    with pytest.raises(SchemaError, match="upgrade") as error:
        await history.context("c")
    assert "private" not in repr(error.value)


async def test_no_id_or_metadata_gets_into_a_request(history):
    ids = {"author_id": "SECRET1", "message_id": "SECRET2", "metadata": {"a": "SECRET3"}}
    await history.add("c", "Go", author="Alice", **ids)
    for format in rules.FORMATS:
        await history.add_messages("c", [wire.picture(format)])
        await history.add_response("c", wire.response(format, "Hm", [CALL], seal="U0VBTA=="))
        await history.add_tool_result("c", "call_1", "Sunny")
    originals = await history.recent("c", 99)
    await history.add_messages("copies", originals)
    assert [m.content for m in await history.recent("copies", 99)] == [m.content for m in originals]
    item = stub.output_message("Hi") | {"id": "__fake_id__", "provider_data": {"a": "SECRET4"}}
    said = {"role": "user", "content": "Hi"}
    await history.add_messages("dicts", [dataclasses.asdict(originals[0]), said | ids, item | ids])
    for channel in ("c", "copies", "dicts"):
        context = await history.context(channel, max_tokens=10**5)
        rules.check_context(context)
        assert "SECRET" not in str(wire.rendered(context))


@pytest.mark.parametrize(
    "record",
    [
        {"data": "a,b", "mimeType": "text/csv"},
        {"data": "abcd", "mime_type": "image/png", "caption": "A cat"},
        {"resource": {"uri": "/rooms/4", "owner": "Bob"}},
        {"resource": {"uri": "/rooms/4", "text": "Free"}, "price": 3},
        {"file_data": {"file_uri": "gs://a/b"}, "rows": 5},
        {"function_response": {"name": "ping", "took": 3}},
        {"type": "input_file", "name": "a.csv"},
        [{"type": "document", "source": {"type": "web"}, "body": "Open on Sundays"}],
    ],
)
async def test_a_tools_own_record_that_resembles_a_block_reaches_the_model_whole(memory, record):
    await memory.add_response("c", wire.response("openai", "Looking.", [CALL]))
    await memory.add_tool_result("c", "call_1", record)
    assert json.loads((await memory.context("c")).for_openai()[-1]["content"]) == record


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"content": [], "isError": True}, "Error: "),
        ({"content": [], "structuredContent": {"rain": False}}, '{"rain":false}'),
        ({"content": [{"type": "text", "text": "Down"}], "is_error": True}, "Error: Down"),
    ],
)
async def test_an_mcp_result_may_have_no_content_or_the_sdks_own_names(memory, result, shown):
    await memory.add_response("c", wire.response("openai", "Looking.", [CALL]))
    await memory.add_tool_result("c", "call_1", result)
    assert (await memory.context("c")).for_openai()[-1]["content"] == shown


def scribble_on(value):
    for each in list(rules.dicts_in(value, skip=())):
        each["scribble"] = True
        for item in each.values():
            if isinstance(item, list):
                item.append({})


@pytest.mark.parametrize("format", rules.FORMATS)
async def test_changing_what_a_renderer_gave_leaves_the_context_as_it_was(memory, format):
    await memory.add_messages("c", [wire.picture(format)])
    reply = wire.response(format, "Hm", [CALL], seal="U0VBTA==")
    await memory.add_response("c", reply, context=await memory.context("c"))
    await memory.add_tool_result("c", "call_1", wire.picture("anthropic")["content"])
    context = await memory.context("c")
    before = wire.rendered(context), repr(context.messages)
    for name in rules.FORMATS:
        scribble_on(getattr(context, f"for_{name}")())
    assert (wire.rendered(context), repr(context.messages)) == before


@pytest.mark.parametrize(
    ("format", "block"),
    [
        ("anthropic", {"type": "hologram", "size": 1}),
        ("responses", {"type": "hologram", "size": 1}),
        ("openai", {"type": "hologram", "size": 1}),
        ("gemini", {"hologram": {}, "size": 1}),
        ("bedrock", {"size": 1}),
    ],
)
async def test_a_block_of_an_unknown_type_goes_back_through_edit_and_add_messages(
    history, format, block
):
    stored = await history.add("c", [block], format=format)
    assert await history.edit("c", stored, [block | {"size": 2}])
    [copy] = await history.add_messages("d", await history.recent("c"))
    assert (copy.content, copy.format) == ([block | {"size": 2}], stored.format)
    assert '"size": 2' in wire.rendered(await history.context("d"))[format]
