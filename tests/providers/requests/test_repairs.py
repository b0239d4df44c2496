"""What is changed in a request so that its model accepts it. The log keeps the original."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from store import BudgetError
from tests.support import model_server as stub
from tests.support import rules, wire
from tests.support.model_server import text

MARKER = {"cache_control": {"type": "ephemeral"}}


async def exchange(history, response, *results):
    """A question, a reply, and a result for each (id, content)."""
    await history.add("c", "Go")
    reply = await history.add_response("c", response, context=await history.context("c"))
    for id, content in results:
        await history.add_tool_result("c", id, content)
    return reply


async def checked(history, **options):
    context = await history.context("c", **options)
    rules.check_context(context, tools=options.get("tools"))
    return context


async def sent(history, format, model, **options):
    context = await history.context("c", model=model, **options)
    messages = getattr(context, f"for_{format}")()
    rules.check(format, messages, model=model, may_end_with_reply=True)
    return messages


async def test_arguments_that_were_cut_off_and_an_invented_name_are_mended(history):
    cut = '{"path": "a.txt", "body": "once upon'
    call = stub.chat_call("a", "garden.water plants", cut)
    await exchange(history, stub.chat_reply(None, [call]), ("a", "Bad JSON"))
    context = await checked(history)
    [use] = context.for_anthropic()[1]["content"]
    assert (use["name"], use["input"]) == ("garden_water_plants", {"arguments": cut})
    assert all("once upon" in request for request in wire.rendered(context).values())
    assert context.messages[1].content[0]["tool_calls"] == [call]


async def test_an_id_is_changed_only_for_a_model_that_refuses_it(history):
    vllm, claude = "chatcmpl-tool-" + "a" * 32, "toolu_01A09q90qw90lq917835lq9"
    reply = stub.chat_reply(None, [stub.chat_call(vllm)], "Qwen/Qwen3-8B")
    await exchange(history, reply, (vllm, "A"))
    await exchange(history, stub.anthropic_reply([stub.tool_use(claude)]), (claude, "B"))

    async def ids(model):
        return [
            m["tool_call_id"] for m in await sent(history, "openai", model) if m["role"] == "tool"
        ]

    assert await ids("Qwen/Qwen3-8B") == [vllm, claude]
    assert [len(id) for id in await ids("gpt-4o")] == [9, len(claude)]
    assert [len(id) for id in await ids("mistral-large-latest")] == [9, 9]


async def test_mistral_on_bedrock_gets_short_ids_even_for_its_own_calls(history):
    id = "tooluse_" + "a" * 22
    call = {"toolUse": {"toolUseId": id, "name": "look", "input": {}}}
    await exchange(history, stub.bedrock_reply([call]), (id, "A"))
    assert id in str(await sent(history, "bedrock", stub.BEDROCK_CLAUDE))
    _, reply, _ = await sent(history, "bedrock", "mistral.ministral-3-14b-instruct")
    assert len(reply["content"][0]["toolUse"]["toolUseId"]) == 9


@pytest.mark.parametrize(
    "model", ["us.meta.llama4-maverick-17b-v1:0", "mistral.mistral-large-2402"]
)
async def test_llama_and_mistral_on_bedrock_get_calls_without_the_text_beside_them(history, model):
    await exchange(history, stub.anthropic_reply([text("Wait"), stub.tool_use("a")]), ("a", "A"))
    assert "Wait" in str(await sent(history, "bedrock", stub.BEDROCK_CLAUDE))
    _, reply, _ = await sent(history, "bedrock", model)
    assert [[*block] for block in reply["content"]] == [["toolUse"]]
    await history.add("c", "One more", role="assistant")
    await history.add("c", [stub.tool_use("b")], role="assistant")
    said = [message["content"] for message in await sent(history, "bedrock", model)]
    assert said[3:5] == [[{"text": "One more"}], [{"text": "[Go on.]"}]]


async def test_an_id_that_holds_geminis_signature_goes_back_whole_to_gemini(history):
    id, model = "call_1__thought__" + "Q+/" * 195, "gemini/gemini-3-pro-preview"
    await exchange(history, stub.chat_reply(None, [stub.chat_call(id)], model), (id, "A"))
    for named in (model, None):
        _, reply, result = await sent(history, "openai", named)
        assert (reply["tool_calls"], result["tool_call_id"]) == ([stub.chat_call(id)], id)
        assert result["content"] == "A"
    assert "__thought__" not in str(await sent(history, "openai", "gpt-4o"))
    await checked(history)


@pytest.mark.parametrize("is_maker_known", [True, False])
async def test_reasoning_goes_only_to_a_model_that_takes_it(history, is_maker_known):
    calls = [("a", "look", "{}")]
    response = wire.response("openai", "Hm", calls, seal="REASONS", model="deepseek-reasoner")
    response["choices"][0]["message"]["annotations"] = []
    await history.add("c", "Go")
    if is_maker_known:
        await history.add_response("c", response)
    else:
        await history.add_messages("c", [response["choices"][0]["message"]])
    assert "REASONS" in str(await sent(history, "openai", "deepseek-reasoner"))
    for model in ("llama-3.3-70b-versatile", "mistral-large-latest", "gpt-4o"):
        reply = (await sent(history, "openai", model))[1]
        assert reply.keys() == {"role", "content", "tool_calls"}


async def test_gpt_4_is_not_sent_reasoning_nor_the_ids_that_depend_on_it(history):
    await exchange(history, wire.response("responses", "Hm", [("a", "look", "{}")], seal="SEAL"))
    assert "SEAL" in str(await sent(history, "responses", "gpt-5-mini"))
    items = await sent(history, "responses", "gpt-4.1")
    assert len(items) == 4
    assert not any("id" in item for item in items)


@pytest.mark.parametrize("format", ["gemini", "openai"])
async def test_an_open_call_keeps_its_signature_or_reasoning_when_it_is_shortened(history, format):
    calls = [("a", "look", json.dumps({"body": "long " * 2000}))]
    await exchange(
        history, wire.response(format, "word " * 2000, calls, seal="U0VBTA=="), ("a", "A")
    )
    request = wire.rendered(await checked(history, max_tokens=400))[format]
    assert "U0VBTA==" in request
    assert len(request) < 2500


async def test_a_signature_among_openrouters_details_outlasts_shortening(history):
    signature = {"type": "reasoning.encrypted", "data": "SEAL", "format": "google-gemini-v1"}
    details = [{"type": "reasoning.text", "text": "word " * 2000}, signature]
    response = stub.chat_reply(None, [stub.chat_call("a")], f"google/{stub.GEMINI}")
    response["choices"][0]["message"]["reasoning_details"] = details
    await exchange(history, response, ("a", "A"))
    for budget, kept in [(8000, details), (300, [signature])]:
        reply = (await checked(history, max_tokens=budget)).for_openai()[1]
        assert (reply["reasoning_details"], reply["tool_calls"]) == (kept, [stub.chat_call("a")])


async def test_a_call_that_gemini_did_not_sign_is_marked_as_such(history):
    await exchange(history, stub.anthropic_reply([stub.tool_use("a")]), ("a", "A"))
    assert "thought_signature" in str(await sent(history, "gemini", stub.GEMINI))
    assert "thought_signature" in str(await sent(history, "openai", stub.GEMINI))
    assert "thought_signature" not in str(await sent(history, "gemini", "gemini-2.5-flash"))
    await history.add_response("c", stub.gemini_reply("Done"))
    assert "thought_signature" not in str(await sent(history, "openai", None))


async def test_unsigned_thinking_and_empty_text_are_left_out(history):
    await exchange(history, stub.anthropic_reply([stub.thinking(""), text("One")]))
    await exchange(
        history, stub.responses_reply([stub.output_message(""), stub.function_call("a")])
    )
    context = await checked(history)
    assert context.for_anthropic()[1]["content"] == [text("One")]
    assert context.for_responses()[3]["type"] == "function_call"


async def test_a_hosted_tools_call_and_output_are_part_of_one_reply(history):
    call = {"type": "shell_call", "id": "sh_1", "call_id": "a", "action": {"commands": ["ls"]}}
    output = {"type": "shell_call_output", "id": "sho_1", "call_id": "a", "output": []}
    items = [call, output, stub.output_message("Empty.")]
    reply = await exchange(history, stub.responses_reply(items))
    assert (reply.role, reply.text, reply.stop_reason) == ("assistant", "Empty.", "end")
    context = await checked(history)
    assert context.for_responses()[1:] == items
    assert context.for_openai()[1:] == [{"role": "assistant", "content": "Empty."}]


async def test_stored_cache_markers_never_add_up_to_more_than_four(history):
    ids = "abcde"
    reply = stub.anthropic_reply([*map(stub.tool_use, ids)])
    await exchange(history, reply, *((id, [text(id) | MARKER]) for id in ids))
    link = {"type": "image_url", "image_url": {"url": "https://a.test/a.png"}}
    for id in ids:
        await history.add("c", [link, text(id) | MARKER])
    requests = wire.rendered(await checked(history, max_tokens=50_000))
    assert requests["anthropic"].count("cache_control") == 2  # at the end, and before the burst
    assert requests["openai"].count("cache_control") == 4
    assert "cache_control" not in str(await sent(history, "openai", "mistral-medium-latest"))


async def test_text_that_citations_split_is_joined_again(history):
    cited = text("green") | {"citations": [{"type": "char_location", "cited_text": "green"}]}
    blocks = [text("The grass is "), cited, text(".")]
    reply = await exchange(history, stub.anthropic_reply(blocks))
    assert reply.text == "The grass is green."
    context = await checked(history)
    assert context.for_anthropic(cache=False)[1]["content"] == blocks
    requests = wire.rendered(context)
    assert [name for name in requests if reply.text not in requests[name]] == ["anthropic"]


async def test_a_reference_to_a_tool_that_is_gone_is_left_out(history):
    found = [{"type": "tool_reference", "tool_name": name} for name in ("kept", "gone")]
    await exchange(history, stub.anthropic_reply([stub.tool_use("a")]), ("a", found))
    context = await checked(history, tools=[{"name": "kept"}])
    assert context.for_anthropic()[2]["content"][0]["content"] == found[:1]


async def test_an_advisor_that_is_gone_takes_the_thinking_after_it_along(history):
    call = stub.tool_use("s", "advisor") | {"type": "server_tool_use"}
    advice = {"type": "advisor_tool_result", "tool_use_id": "s", "content": {}}
    blocks = [stub.thinking("one"), call, advice, stub.thinking("two"), text("Done")]
    await history.add("c", "Go")
    await history.add_response("c", stub.anthropic_reply(blocks))
    for tools, kept in [([{"name": "advisor"}], blocks), ([], [blocks[0], blocks[-1]])]:
        context = await checked(history, tools=tools)
        assert context.for_anthropic(cache=False)[1]["content"] == kept


async def test_a_signed_compaction_goes_as_its_summary(history):
    summary = {"type": "compaction", "content": "We met.", "signature": "S"}
    await exchange(history, stub.anthropic_reply([summary]))
    assert (await checked(history)).for_anthropic(cache=False)[1]["content"] == [text("We met.")]


async def test_a_code_container_is_left_out_once_it_has_expired(history):
    code = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1", "code": "1"}
    items = [stub.reasoning(), code, stub.output_message("One.")]
    await exchange(history, stub.responses_reply(items))
    assert (await checked(history)).for_responses()[1:] == items
    with time_machine.travel(datetime.now(UTC) + timedelta(days=2)):
        later = await checked(history)
    assert later.for_responses()[1:] == [
        {"type": "message", "role": "assistant", "content": "One."}
    ]


async def test_parallel_calls_that_cannot_fit_are_named_as_the_cause(history):
    await exchange(history, stub.anthropic_reply([stub.tool_use(f"c{n}") for n in range(200)]))
    with pytest.raises(BudgetError, match="200 parallel tool calls"):
        await history.context("c", max_tokens=3000)


async def test_keys_that_an_api_reserves_are_sent_as_text(history):
    schema = {"a": {"$ref": "#/b", "__type": "c"}}
    await exchange(history, wire.response("gemini", "", [("a", "look", json.dumps(schema))]))
    answer = {"function_response": {"id": "a", "name": "look", "response": schema}}
    await history.add_messages("c", [{"role": "user", "parts": [answer]}])
    context = await checked(history)
    response = context.for_gemini()[2]["parts"][0]["function_response"]["response"]
    use = context.for_bedrock()[1]["content"][0]["toolUse"]
    assert json.loads(response["output"]) == json.loads(use["input"]["arguments"]) == schema


async def test_bedrock_is_told_of_calls_in_words_when_the_request_has_no_tools(history):
    await exchange(history, wire.response("bedrock", "", [("a", "look", "{}")]), ("a", "Sunny"))
    messages = (await checked(history, tools=[])).for_bedrock()
    assert [message["content"] for message in messages[1:]] == [
        [{"text": "[Called look with {}]"}],
        [{"text": "[Result] Sunny"}],
    ]


async def test_a_new_message_changes_nothing_before_it(history):
    """Or the provider's cache would miss."""
    before = {name: [] for name in rules.FORMATS}
    for format in rules.FORMATS:
        calls = [("a.b", "x y", '{"cut'), ("a.b", "x y", "{}")]
        await exchange(history, wire.response(format, "Hm", calls), ("a.b", "1"), ("a.b", "2"))
        await history.add("c", "Done", role="assistant")
        context = await history.context("c", model="mistral-large-latest")
        for name in rules.FORMATS:
            options = {"cache": False} if name == "anthropic" else {}
            now = getattr(context, f"for_{name}")(**options)
            assert now[: len(before[name])] == before[name]
            before[name] = now


async def test_a_stopped_last_reply_loses_the_space_at_its_end_for_claude(history):
    await history.add("c", "Tell a story")
    chunks = [{"choices": [{"delta": {"content": "Once upon "}}]}]
    async with history.add_stream("c", chunks) as reply:
        await anext(reply)
    context = await history.context("c")
    for request in (context.for_anthropic(), context.for_bedrock()):
        assert request[-1]["content"][0]["text"] == "Once upon"
    assert context.for_openai()[-1]["content"] == "Once upon "


async def test_another_providers_text_goes_before_its_calls(history):
    parts = [{"function_call": {"name": "look", "id": "c" * 100}}, {"text": "Looking."}]
    await history.add_messages("c", [{"role": "model", "parts": parts}])
    context = await history.context("c")
    said, call = context.for_anthropic()[1]["content"]
    assert (said["text"], call["name"]) == ("Looking.", "look")
    assert len(call["id"]) <= 64
    assert context.for_gemini()[1]["parts"][1] == parts[1]
