"""LangChain's and pydantic-ai's messages, handed to the store by the caller."""

import json
from datetime import timedelta

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_to_dict,
)
from pydantic_ai import messages as pai
from pydantic_ai.usage import RequestUsage

from store import InvalidInputError, providers
from store.providers.thoughts import thoughts
from tests.support import programs, rules
from tests.support.model_server import (
    BEDROCK_CLAUDE,
    CLAUDE,
    GEMINI,
    GPT,
    anthropic_reply,
    chat_reply,
)

DOT = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8"
    "z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PICTURE = pai.BinaryContent.from_data_uri(f"data:image/png;base64,{DOT}")
CALL = {"id": "c1", "name": "look", "args": {"city": "Oslo"}}


def in_langchain():
    content = [
        {"type": "thinking", "thinking": "Hmm.", "signature": "seal", "index": 0},
        {"type": "text", "text": "Let me look.", "index": 1},
        {"type": "tool_use", "id": "c1", "name": "look", "input": {}, "partial_json": '{"ci'},
    ]
    used = {"input_tokens": 1000, "output_tokens": 20, "total_tokens": 1020}
    return [
        SystemMessage("Be brief."),
        HumanMessage(["Where?", {"type": "image", "base64": DOT, "mime_type": "image/png"}]),
        AIMessage(
            content,
            tool_calls=[CALL],
            usage_metadata=used | {"input_token_details": {"cache_read": 900}},
            response_metadata={"model_provider": "anthropic", "model_name": CLAUDE, "id": "msg_1"}
            | {"stop_reason": "tool_use"},
        ),
        ToolMessage("No such city", tool_call_id="c1", status="error"),
    ]


def in_pydantic_ai():
    reply = pai.ModelResponse(
        [
            pai.ThinkingPart("Hmm.", signature="seal", provider_name="anthropic"),
            pai.TextPart("Let me look."),
            pai.ToolCallPart("look", CALL["args"], "c1"),
        ],
        usage=RequestUsage(input_tokens=1000, output_tokens=20, cache_read_tokens=900),
        model_name=CLAUDE,
        provider_name="anthropic",
        provider_response_id="msg_1",
        finish_reason="tool_call",
        duration=timedelta(seconds=1),
    )
    return [
        pai.ModelRequest(
            [pai.SystemPromptPart("Be brief."), pai.UserPromptPart(["Where?", PICTURE])]
        ),
        reply,
        pai.ModelRequest([pai.ToolReturnPart("look", "No such city", "c1", outcome="failed")]),
    ]


FORMS = {
    "langchain": in_langchain,
    "messages_to_dict": lambda: messages_to_dict(in_langchain()),
    "dumpd": lambda: dumpd(in_langchain()),
    "model_dump": lambda: [message.model_dump() for message in in_langchain()],
    "pydantic_ai": in_pydantic_ai,
    "its JSON": lambda: json.loads(pai.ModelMessagesTypeAdapter.dump_json(in_pydantic_ai())),
}


@pytest.mark.parametrize("form", FORMS)
async def test_a_transcript_keeps_its_calls_thinking_media_and_usage(history, sql, form):
    stored = await history.add_messages("c", FORMS[form]())
    assert [(m.role, m.text) for m in stored] == [
        ("system", "Be brief."),
        ("user", "Where?"),
        ("assistant", "Let me look."),
        ("tool", "No such city"),
    ]
    bare = anthropic_reply("x", input_tokens=100, cache_read_input_tokens=900, output_tokens=20)
    assert stored[2].usage == (await history.add_response("bare", bare)).usage
    assert (stored[2].stop_reason, stored[2].response_id) == ("tool_call", "msg_1")
    assert sql("select name, status from history_tool_calls") == [("look", "error")]
    assert thoughts(stored[2].content) == "Hmm."
    context = await history.context("c", model=CLAUDE)
    rules.check_context(context)
    asked, reply, _ = context.for_anthropic(cache=False)
    assert asked["content"][1]["source"]["data"] == DOT
    assert reply["content"] == [
        {"type": "thinking", "thinking": "Hmm.", "signature": "seal"},
        {"type": "text", "text": "Let me look."},
        {"type": "tool_use", "id": "c1", "name": "look", "input": CALL["args"]},
    ]
    copies = await history.add_messages("copy", stored)
    assert [(m.role, m.content) for m in copies] == [(m.role, m.content) for m in stored]


async def test_cached_tokens_of_an_ai_message_are_priced_as_cached(history):
    used = {"input_tokens": 10_000, "output_tokens": 10, "total_tokens": 10_010}
    message = AIMessage(
        "",
        tool_calls=[CALL],
        usage_metadata=used | {"input_token_details": {"cache_read": 9_900}},
        response_metadata={"model_name": GPT, "finish_reason": "tool_calls"},
        additional_kwargs={"parsed": object()},
    )
    details = {"prompt_tokens_details": {"cached_tokens": 9_900}, "total_tokens": 10_010}
    bare = chat_reply("x", prompt_tokens=10_000, completion_tokens=10, **details)
    stored = await history.add_response("c", message, format="langchain")
    assert stored.usage == (await history.add_response("bare", bare)).usage
    assert stored.usage.cost_usd == pytest.approx((100 * 2.5 + 9_900 * 1.25 + 10 * 10) / 1e6)
    [call] = (await history.context("c")).for_openai()[-2]["tool_calls"]
    assert call["function"] == {"name": "look", "arguments": '{"city":"Oslo"}'}


REASONED = {
    "langchain": AIMessage(
        [
            {
                "type": "reasoning",
                "id": "rs_1",
                "reasoning": "A",
                "extras": {"encrypted_content": "E"},
            },
            {"type": "reasoning", "id": "rs_1", "reasoning": "B"},
            {"type": "tool_call", "extras": {"item_id": "fc_1"}} | CALL,
        ],
        tool_calls=[CALL],
    ),
    "pydantic_ai": pai.ModelResponse(
        [
            pai.ThinkingPart("A", id="rs_1", signature="E", provider_name="openai"),
            pai.ThinkingPart("B", id="rs_1", provider_name="openai"),
            pai.ToolCallPart("look", CALL["args"], "c1", id="fc_1"),
        ]
    ),
}


@pytest.mark.parametrize("format", REASONED)
async def test_openais_reasoning_goes_back_as_the_item_that_it_was(history, format):
    await history.add("c", "Where?")
    await history.add_response("c", REASONED[format], model="gpt-5", format=format)
    _, thought, call, _ = (await history.context("c", model="gpt-5")).for_responses()
    summary = [{"type": "summary_text", "text": text} for text in "AB"]
    assert thought == {
        "type": "reasoning",
        "id": "rs_1",
        "summary": summary,
        "encrypted_content": "E",
    }
    assert (call["id"], call["call_id"]) == ("fc_1", "c1")


SIGNED = {"provider_details": {"thought_signature": "c2VhbA=="}}
ON_BEDROCK = {
    "type": "reasoning_content",
    "reasoning_content": {"text": "Hm", "signature": "c2VhbA=="},
}


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("gemini", pai.ModelResponse([pai.ToolCallPart("look", {}, "c1", **SIGNED)])),
        (
            "gemini",
            AIMessage(
                "",
                tool_calls=[CALL],
                additional_kwargs={
                    "__gemini_function_call_thought_signatures__": {"c1": "c2VhbA=="}
                },
            ),
        ),
        ("bedrock", AIMessage([ON_BEDROCK], tool_calls=[CALL])),
        (
            "bedrock",
            pai.ModelResponse(
                [
                    pai.ThinkingPart("Hm", signature="c2VhbA==", provider_name="bedrock"),
                    pai.ToolCallPart("look", {}, "c1"),
                ]
            ),
        ),
    ],
)
async def test_signatures_go_back_to_gemini_and_bedrock(history, api, reply):
    model = GEMINI if api == "gemini" else BEDROCK_CLAUDE
    await history.add("c", "Where?")
    await history.add_response("c", reply, model=model)
    await history.add_tool_result("c", "c1", "Oslo")
    context = await history.context("c", model=model)
    assert "c2VhbA==" in str(getattr(context, f"for_{api}")())


async def test_what_tools_return_and_what_models_get_wrong_still_makes_valid_requests(history):
    broken = {"id": "c2", "name": "look", "args": '{"city": "Os', "error": None}
    await history.add_messages(
        "c",
        [
            {"type": "human", "content": "hello"},
            AIMessage("", tool_calls=[CALL], invalid_tool_calls=[broken]),
            ToolMessage("ok", tool_call_id="c1", artifact=object()),
            pai.ModelRequest([pai.ToolReturnPart("look", [{"kind": "binary"}, PICTURE], "c2")]),
            pai.ModelResponse([pai.ToolCallPart("look", None, "c3")]),
            pai.ModelRequest([pai.ToolReturnPart("look", None, "c3")]),
        ],
    )
    said = [(m.role, m.text) for m in await history.recent("c")]
    assert said[0] == ("user", "hello")
    assert [text for role, text in said if role == "tool"] == ["ok", '{"kind":"binary"}', ""]
    rules.check_context(await history.context("c"))


async def test_content_alone_is_read_in_the_format_that_is_named(history):
    image = {"type": "image", "url": "https://example.com/a.png"}
    await history.add("c", ["One", image], format="langchain")
    await history.add("c", ["Two", pai.ImageUrl(image["url"])], format="pydantic_ai")
    sent = [m["content"] for m in (await history.context("c", model="gpt-4o")).for_openai()]
    link = {"type": "image_url", "image_url": {"url": image["url"]}}
    assert sent == [[{"type": "text", "text": text}, link] for text in ("One", "Two")]


async def test_a_chunk_is_refused_and_the_sum_of_all_is_stored(history):
    last = AIMessageChunk("lo", response_metadata={"finish_reason": "length"})
    with pytest.raises(InvalidInputError, match="one chunk"):
        await history.add_response("c", AIMessageChunk("Hel"))
    stored = await history.add_response("c", AIMessageChunk("Hel") + last)
    assert (stored.text, stored.stop_reason) == ("Hello", "length")


@pytest.mark.parametrize(
    "message",
    [
        {"type": "human", "content": 5},
        {"type": "human", "content": [5]},
        {"type": "ai", "content": "", "tool_calls": ["look"]},
        {"type": "ai", "content": [{"type": "reasoning", "id": "rs_1", "summary": [1]}]},
        {"kind": "request", "parts": [{"content": "hi"}]},
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": [5]}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call"}]},
        pai.ModelRequest([pai.ToolReturnPart("look", object(), "c1")]),
    ],
)
def test_a_malformed_message_is_refused(message):
    with pytest.raises(InvalidInputError):
        providers.read_messages([message])


@pytest.mark.slow
def test_the_store_imports_neither_framework():
    program = """
        import sys, store
        with store.SyncHistoryStore(":memory:") as history:
            history.add_messages("c", [{"type": "human", "content": "hello"}])
        print([name for name in sys.modules if name.startswith(("langchain", "pydantic_ai"))])
    """
    assert programs.run(program).stdout == "[]\n"


def test_text_that_citations_split_is_joined_again(sync):
    pieces = [pai.TextPart(text) for text in ("The grass is ", "green", ".")]
    assert sync.add_response("c", pai.ModelResponse(pieces)).text == "The grass is green."


def test_a_prompts_metadata_may_be_any_object_and_is_not_stored(sync):
    prompt = pai.UserPromptPart([pai.TextContent("Hi", metadata={"secret": object()})])
    result = pai.ToolReturnPart("look", [{"metadata": 1}], "c1")
    asked, answered = sync.add_messages("c", [pai.ModelRequest([prompt, result])])
    assert (asked.text, answered.text) == ("Hi", '[{"metadata":1}]')
    assert "secret" not in str(asked.content)


def test_what_pydantic_ai_keeps_among_its_details_is_counted(sync):
    def used(**details):
        usage = RequestUsage(input_tokens=100, output_tokens=10, details=details)
        reply = pai.ModelResponse([pai.TextPart("Hi")], usage=usage, model_name=CLAUDE)
        return sync.add_response("c", reply).usage

    assert used(num_cached_tokens=32).cache_read_tokens == 32
    advised = used(advisor_iterations=1, advisor_input_tokens=200, advisor_output_tokens=5)
    assert (advised.input_tokens, advised.output_tokens, advised.cost_usd) == (300, 15, None)
