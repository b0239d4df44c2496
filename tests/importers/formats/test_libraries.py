"""Messages as libraries write them, in containers of their users' making."""

import asyncio

import pytest

from store.errors import InvalidInputError
from store.importers.opening import read_data, read_target
from store.importers.options import Options
from store.importers.targets import ImportPath
from store.transfer import import_file

EXCHANGE = [("user", "Oslo?"), ("assistant", ""), ("tool", "rain"), ("assistant", "It rains.")]
CALL = '{"name": "sky", "arguments": {"city": "Oslo"}}'


def langchain(kind, content, **rest):
    return {"type": kind, "content": content, "additional_kwargs": {}} | rest


def sharegpt(*turns):
    return [{"conversations": [{"from": who, "value": value} for who, value in turns]}]


def llamaindex(role, *blocks, **extras):
    listed = [{"block_type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
    return {"role": role, "blocks": listed, "additional_kwargs": extras}


LANGCHAIN = [
    langchain("human", "Oslo?"),
    langchain("ai", "", tool_calls=[{"id": "t1", "name": "sky", "args": {"city": "Oslo"}}]),
    langchain("tool", "rain", tool_call_id="t1"),
    langchain("ai", [{"type": "text", "text": "It rains."}]),
]
CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}
FORMS = {
    "model_dump": LANGCHAIN,
    "messages_to_dict": [{"type": message["type"], "data": message} for message in LANGCHAIN],
    "dumpd": [
        {"lc": 1, "type": "constructor", "id": ["langchain", CLASSES[m["type"]]], "kwargs": m}
        for m in LANGCHAIN
    ],
    "functions": [
        langchain("human", "Oslo?"),
        langchain(
            "ai", "", additional_kwargs={"function_call": {"name": "sky", "arguments": "{}"}}
        ),
        langchain("function", "rain", name="sky"),
        langchain("ai", "It rains."),
    ],
    "LLaMA-Factory": sharegpt(
        ("human", "Oslo?"), ("function_call", CALL), ("observation", "rain"), ("gpt", "It rains.")
    ),
    "Hermes": sharegpt(
        ("human", "Oslo?"),
        ("gpt", f"<tool_call>\n{CALL}\n</tool_call>"),
        ("tool", "rain"),
        ("gpt", "It rains."),
    ),
    "LlamaIndex": [
        llamaindex("user", "Oslo?"),
        llamaindex("assistant", {"block_type": "tool_call", "tool_name": "sky"}),
        llamaindex("tool", "rain"),
        llamaindex("assistant", "It rains."),
    ],
    "Responses": [
        {"role": "user", "content": "Oslo?"},
        {"type": "function_call", "call_id": "t1", "name": "sky", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "t1", "output": "rain"},
        {"role": "assistant", "content": "It rains."},
    ],
    "Gemini": [
        {"role": "user", "parts": [{"text": "Oslo?"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "sky", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "sky", "response": "rain"}}]},
        {"role": "model", "parts": [{"text": "It rains."}]},
    ],
    "Bedrock": [
        {"role": "user", "content": [{"text": "Oslo?"}]},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "t1", "name": "sky", "input": {}}}],
        },
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "t1", "content": [{"text": "rain"}]}}],
        },
        {"role": "assistant", "content": [{"text": "It rains."}]},
    ],
    "Vercel": [
        {"role": "user", "parts": [{"type": "text", "text": "Oslo?"}]},
        {
            "role": "assistant",
            "parts": [
                {"type": "step-start"},
                {"type": "tool-sky", "toolCallId": "t1", "input": {}, "output": "rain"},
                {"type": "step-start"},
                {"type": "text", "text": "It rains."},
            ],
        },
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_call_and_its_result_are_paired(read, form):
    found = read({"7": FORMS[form]})
    _, call, result, _ = (entry.body for entry in found.entries)

    assert (found.said, found.calls) == (EXCHANGE, ["sky"])
    assert result.results[0].id == call.calls[0].id


def test_langchain_keeps_the_model_the_usage_and_the_ids(read):
    about = {"model_name": "gpt-4o", "finish_reason": "length", "id": "chatcmpl-1"}
    usage = {"input_tokens": 30, "output_tokens": 4, "input_token_details": {"cache_read": 20}}
    reply = langchain("ai", "It", id="run-1", response_metadata=about, usage_metadata=usage)
    [entry] = read([reply]).entries
    turn = entry.turn

    assert (entry.message_id, turn.response_id, turn.stop_reason) == (
        "run-1",
        "chatcmpl-1",
        "length",
    )
    assert (turn.usage.model, turn.usage.input_tokens, turn.usage.cache_read_tokens) == (
        "gpt-4o",
        30,
        20,
    )


def test_a_format_can_be_insisted_on_or_turned_off(read):
    plain = [{"role": "user", "content": "hi"}]
    slack = [{"type": "message", "ts": "1772355600.000100", "role": "bot", "text": "Hello"}]

    assert read(LANGCHAIN, format="langchain").shape == "LangChain messages"
    assert read(slack, format="custom").said == [("assistant", "Hello")]
    for format, problem in [
        ("langchain", "holds no LangChain"),
        ("claude", "Read as Claude export, this lacks 'chat_messages'"),
        ("chatgpt", "ChatGPT"),
        ("irc", "must be one of: adk, agents"),
    ]:
        with pytest.raises(InvalidInputError, match=problem):
            read(plain, format=format)


def test_messages_that_were_imported_without_their_ids_are_not_added_again(sync):
    sync.import_legacy({7: [("user", "Oslo?"), ("assistant", "Rain.")]})
    turns = [("human", "Oslo?"), ("ai", "Rain."), ("human", "Thanks.")]
    report = sync.import_legacy({7: [langchain(kind, text, id=text) for kind, text in turns]})

    assert (report.added, report.already_there) == (1, 2)


def test_a_logs_own_fields_stay_out_of_requests(sync):
    made = [{"id": "t1", "type": "function", "function": {"name": "sky", "arguments": "{}"}}]
    exchange = [
        {"role": "user", "content": "Oslo?"},
        {"role": "assistant", "content": None, "tool_calls": made},
        {"role": "tool", "tool_call_id": "t1", "content": "rain"},
    ]
    sync.import_legacy([message | {"chat_id": 7, "time": "2026-03-01"} for message in exchange])

    assert sync.context(7).for_openai() == exchange


@pytest.mark.slow
@pytest.mark.parametrize("is_live", [False, True])
def test_pydantic_ais_messages_with_their_tools_times_and_usage(sync, save, is_live):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    def sky(city: str) -> str:
        return "rain"

    model = TestModel(custom_output_text="It rains.")
    result = asyncio.run(Agent(model, system_prompt="Be brief.", tools=[sky]).run("Oslo?"))
    if is_live:
        reading = read_data({7: result.all_messages()}, Options())
    else:
        reading = read_target(ImportPath.of(save(result.all_messages_json().decode())), Options())
    entries = list(reading.entries)

    assert [(e.body.role, e.body.text) for e in entries] == [("system", "Be brief."), *EXCHANGE]
    assert reading.shapes == {"pydantic-ai messages"}
    assert [call.name for call in entries[2].body.calls] == ["sky"]
    assert entries[1].at == result.all_messages()[0].parts[1].timestamp
    assert entries[-1].turn.usage.output_tokens == result.response.usage.output_tokens
    saved = save(result.all_messages_json().decode())
    assert [import_file(sync, saved).added for _ in range(2)] == [5, 0]


def test_each_result_in_one_hermes_message_answers_its_own_call(sync, sql, save):
    results = [f"<tool_response>\n{sky}\n</tool_response>" for sky in ("rain", "sun")]
    chats = sharegpt(
        ("human", "Oslo, today and tomorrow?"),
        ("gpt", f"<tool_call>{CALL}</tool_call>\n" * 2),
        ("tool", "\n".join(results)),
        ("gpt", "Rain, then sun."),
    )
    chats[0]["id"] = "c1"
    for number, message in enumerate(chats[0]["conversations"], 1):
        message["id"] = f"m{number}"
    added = [import_file(sync, save(chats)).added for _ in range(2)]

    assert added == [5, 0]
    assert [m.text for m in sync.messages("c1") if m.role == "tool"] == results
    assert sql("select status from history_tool_calls") == [("ok",), ("ok",)]
