"""The Responses API's items, as the SDK's own objects."""

import pytest
from openai.types import responses
from openai.types.responses import CompactedResponse, Response

from tests.support import model_server as stub
from tests.support import rules, wire

WAV = wire.encoded(b"RIFF\x24\x00\x00\x00WAVEfmt ")
AUDIO = {"type": "input_audio", "audio_url": f"data:audio/wav;base64,{WAV}"}
COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}


def response(*output):
    return Response.construct(**stub.responses_reply(list(output), "gpt-5"))


def test_an_output_carries_its_calls_caller(sync):
    caller = {"type": "program", "caller_id": "p1"}
    sync.add("c", "Go")
    sync.add_response("c", response(*(stub.function_call(id) | {"caller": caller} for id in "ab")))
    sync.add_tool_result("c", "a", "Done")
    outputs = sync.context("c").for_responses()[-2:]
    assert [(each["call_id"], each["caller"]) for each in outputs] == [("a", caller), ("b", caller)]


@pytest.mark.parametrize(
    "audio",
    [
        responses.ResponseReturnedInputAudio(**AUDIO),
        responses.ResponseInputAudio(
            type="input_audio", input_audio={"data": WAV, "format": "wav"}
        ),
    ],
)
def test_input_audio_is_an_attachment(sync, audio):
    words = {"type": "input_text", "text": "Listen"}
    sync.add_messages("c", [{"role": "user", "content": [words, audio]}])
    context = sync.context("c")
    assert context.for_responses() == [{"role": "user", "content": [words, AUDIO]}]
    assert context.for_gemini()[0]["parts"][1] == {
        "inline_data": {"mime_type": "audio/wav", "data": WAV}
    }
    assert WAV not in str(sync.context("c", media=False).for_responses())


def test_a_tool_may_return_audio(sync):
    sync.add("c", "Go")
    sync.add_response("c", response(stub.function_call("a")))
    assert sync.add_tool_result("c", "a", [AUDIO]).text == ""
    assert sync.context("c").for_responses()[-1]["output"] == [AUDIO]


@pytest.mark.parametrize(
    "fields",
    [{"reasoning": {"effort": "high"}}, {"id": "cu_1", "text": {"format": {"type": "text"}}}],
)
def test_a_configuration_update_goes_back_in_its_place_and_to_nobody_else(sync, fields):
    update = {"type": "configuration_update"} | fields
    question = {"role": "user", "content": "Hi"}
    sync.add_messages("c", [responses.ResponseConfigurationUpdateItemParam(**update), question])
    context = sync.context("c")
    assert (context.for_responses(), context.for_openai()) == ([update, question], [question])


def test_created_by_is_not_sent_back(sync):
    who = {"created_by": "someone"}
    shell = {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}}
    printed = {"stdout": "a.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}} | who
    done = {"id": "o", "status": "completed"} | who
    outputs = [
        responses.ResponseFunctionToolCallOutputItem(
            type="function_call_output", call_id="a", output="Done", **done
        ),
        responses.ResponseFunctionShellToolCallOutput(
            type="shell_call_output", call_id="s", output=[printed], **done
        ),
    ]
    sync.add("c", "Go")
    sync.add_response("c", response(COMPACTION | who, stub.function_call("a") | who, shell | who))
    sync.add_messages("c", outputs)
    sent = sync.context("c").for_responses()
    assert [item["type"] for item in sent[-2:]] == [output.type for output in outputs]
    assert "created_by" not in str(sent)


def test_the_users_words_in_a_compaction_stay_the_users(sync):
    content = [{"type": "input_text", "text": "I am Ann."}]
    kept = {"type": "message", "id": "msg_1", "role": "user", "content": content}
    compacted = CompactedResponse.construct(
        id="resp_1",
        object="response.compaction",
        output=[kept, COMPACTION],
        usage=stub.responses_reply([])["usage"],
    )
    sync.add("c", content)
    reply = sync.add_response("c", compacted)
    assert (reply.text, reply.usage.input_tokens) == ("", 10)
    sync.add_messages("afresh", compacted.output)
    for channel in ("c", "afresh"):
        assert sync.context(channel).for_responses() == [
            {"role": "user", "content": content},
            COMPACTION,
        ]


def test_an_async_call_is_not_reported_as_interrupted(sync):
    call = stub.function_call("a") | {"async": True}
    sync.add("c", "Go")
    sync.add_response("c", response(call, stub.output_message("Started.")))
    sync.add("c", "And meanwhile?")
    context = sync.context("c")
    rules.check_context(context)
    assert [item for item in context.for_responses() if "call_id" in item] == [call]
    for format, request in wire.rendered(context).items():
        assert "interrupted" not in request
        assert ("still running" in request) == (format != "responses")
    sync.add_tool_result("c", "a", "Done")
    assert [item["output"] for item in sync.context("c").for_responses() if "output" in item] == [
        "Done"
    ]
