"""One invented reply in each format, as events and as a whole response.

Each says "Let me look." and calls `look(city="Oslo")`, with 10 tokens in and 5 out.
"""

from store.providers.streams import Assembly
from tests.support.events import events_of
from tests.support.model_server import (
    anthropic_reply,
    call_step,
    chat_call,
    chat_reply,
    interaction,
    model_output,
    responses_reply,
)

PIECES = ("Let me", " look.")
TEXT = "".join(PIECES)
ARGUMENTS = ('{"city"', ':"Oslo"}')
CITY = {"city": "Oslo"}


def anthropic_block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def anthropic_events(*blocks, stop_reason="tool_use"):
    start = anthropic_reply([], output_tokens=1) | {"id": "msg_1", "stop_reason": None}
    end = {"delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 5}}
    return [
        {"type": "message_start", "message": start},
        {"type": "ping"},
        *(event for block in blocks for event in block),
        {"type": "message_delta"} | end,
        {"type": "message_stop"},
    ]


def _anthropic():
    thought = {"type": "thinking", "thinking": "", "signature": ""}
    call = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}
    events = anthropic_events(
        anthropic_block(
            0,
            thought,
            {"type": "thinking_delta", "thinking": "Hmm."},
            {"type": "signature_delta", "signature": "s"},
        ),
        anthropic_block(
            1, {"type": "text", "text": ""}, *({"type": "text_delta", "text": p} for p in PIECES)
        ),
        anthropic_block(
            2, call, *({"type": "input_json_delta", "partial_json": p} for p in ARGUMENTS)
        ),
    )
    content = [
        thought | {"thinking": "Hmm.", "signature": "s"},
        {"type": "text", "text": TEXT},
        call | {"input": CITY},
    ]
    return events, anthropic_reply(content) | {"id": "msg_1"}


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    fields = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0}
    return fields | {"model": "gpt-4o", "choices": [choice]}


def _chat():
    whole = chat_reply(TEXT, [chat_call("c1", arguments="".join(ARGUMENTS))]) | {"id": "chatcmpl-1"}
    events = [
        chunk(role="assistant", content=""),
        *(chunk(content=piece) for piece in PIECES),
        chunk(tool_calls=[{"index": 0} | chat_call("c1", arguments="")]),
        *(chunk(tool_calls=[{"index": 0, "function": {"arguments": p}}]) for p in ARGUMENTS),
        chunk("tool_calls"),
        chunk() | {"choices": [], "usage": whole["usage"]},
    ]
    return events, whole


def _responses():
    whole = responses_reply(TEXT)
    said = whole["output"][0]
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "look"}
    whole["output"].append(call | {"arguments": "".join(ARGUMENTS)})
    start = whole | {"status": "in_progress", "output": [], "usage": None}
    place = {"output_index": 0, "content_index": 0, "item_id": said["id"], "logprobs": []}
    events = [
        {"type": "response.created", "response": start},
        {"type": "response.output_item.added", "output_index": 0, "item": said | {"content": []}},
        {"type": "response.content_part.added", "part": said["content"][0] | {"text": ""}} | place,
        *({"type": "response.output_text.delta", "delta": piece} | place for piece in PIECES),
        {"type": "response.output_item.done", "output_index": 0, "item": said},
        {"type": "response.output_item.done", "output_index": 1, "item": whole["output"][1]},
        {"type": "response.completed", "response": whole},
    ]
    return [event | {"sequence_number": n} for n, event in enumerate(events)], whole


def gemini_chunk(*parts, **candidate):
    return {
        "candidates": [{"content": {"role": "model", "parts": [*parts]}} | candidate],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5},
        "modelVersion": "gemini-2.5-flash",
        "responseId": "r1",
    }


def _gemini():
    thought = {"text": "Hmm.", "thought": True}
    call = {"functionCall": {"name": "look", "args": CITY}, "thoughtSignature": "c2lnbmVk"}
    events = [gemini_chunk(part) for part in (thought, *({"text": p} for p in PIECES), call)]
    events.append(gemini_chunk({"text": ""}, finishReason="STOP"))
    return events, gemini_chunk(thought, {"text": TEXT}, call, finishReason="STOP")


def _interaction():
    thought = {
        "type": "thought",
        "signature": "c2lnbmVk",
        "summary": [{"type": "text", "text": "Hmm."}],
    }
    whole = interaction([thought, model_output(TEXT), call_step("c1", **CITY)])
    return events_of(whole), whole


def bedrock_delta(index, **delta):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}


def _bedrock():
    call = {"toolUseId": "c1", "name": "look"}
    usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
    events = [
        {"messageStart": {"role": "assistant"}},
        bedrock_delta(0, reasoningContent={"redactedContent": b"sealed"}),
        *(bedrock_delta(1, text=piece) for piece in PIECES),
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": call}}},
        *(bedrock_delta(2, toolUse={"input": piece}) for piece in ARGUMENTS),
        {"contentBlockStop": {"contentBlockIndex": 2}},
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": {"usage": usage}},
    ]
    content = [
        {"reasoningContent": {"redactedContent": b"sealed"}},
        {"text": TEXT},
        {"toolUse": call | {"input": CITY}},
    ]
    output = {"message": {"role": "assistant", "content": content}}
    return events, {"output": output, "stopReason": "tool_use", "usage": usage}


def _ollama():
    def line(**message):
        message = {"role": "assistant", "content": ""} | message
        return {"model": "qwen3", "message": message, "done": False}

    calls = [{"function": {"name": "look", "arguments": CITY}}]
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}
    events = [line(thinking="Hmm."), *(line(content=p) for p in PIECES), line(tool_calls=calls)]
    return [*events, line() | end], line(content=TEXT, thinking="Hmm.", tool_calls=calls) | end


REPLIES = {
    "anthropic": _anthropic(),
    "openai": _chat(),
    "responses": _responses(),
    "gemini": _gemini(),
    "interactions": _interaction(),
    "bedrock": _bedrock(),
    "ollama": _ollama(),
}


def assembled(events, format=None):
    assembly = Assembly(format)
    for event in events:
        assembly.add(event)
    return assembly


def blocks_of_stream(events):
    assembly = assembled(events)
    assert assembly.finished
    return assembly.whole()[0].blocks
