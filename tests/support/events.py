"""The events in which a provider would stream a whole response."""

import json


def events_of(reply):
    if "choices" in reply:
        return _chat(reply)
    if "steps" in reply:
        return _interaction(reply)
    return _responses(reply) if "output" in reply else _anthropic(reply)


def as_sse(events):
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    return "".join(f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(names, events, strict=True))


def _halves(text):
    return filter(None, (text[: len(text) // 2], text[len(text) // 2 :]))


def _anthropic(reply):
    start = reply | {"content": [], "stop_reason": None}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(reply["content"]):
        empty, deltas = _anthropic_block(block)
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        events.append({"type": "content_block_stop", "index": index})
    end = {"delta": {"stop_reason": reply["stop_reason"]}, "usage": reply["usage"]}
    return [*events, {"type": "message_delta"} | end, {"type": "message_stop"}]


def _anthropic_block(block):
    match block:
        case {"type": "text", "text": text}:
            return block | {"text": ""}, [{"type": "text_delta", "text": t} for t in _halves(text)]
        case {"type": "thinking", "thinking": text, "signature": signature}:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _halves(text)]
            deltas.append({"type": "signature_delta", "signature": signature})
            return block | {"thinking": "", "signature": ""}, deltas
        case {"input": arguments}:
            pieces = _halves(json.dumps(arguments))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            return block | {"input": {}}, deltas
    return block, []


def _chat(reply):
    [choice] = reply["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": ""}]
    deltas += ({"content": piece} for piece in _halves(message["content"] or ""))
    for index, call in enumerate(message.get("tool_calls", ())):
        start = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        pieces = _halves(call["function"]["arguments"])
        rest = ({"index": index, "function": {"arguments": piece}} for piece in pieces)
        deltas += ({"tool_calls": [each]} for each in (start, *rest))
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    chunk = reply | {"object": "chat.completion.chunk"}
    chunks = [chunk | {"choices": [each], "usage": None} for each in choices]
    return [*chunks, chunk | {"choices": []}]


def _responses(reply):
    start = reply | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": start}]
    for index, item in enumerate(reply["output"]):
        empty, inner = _responses_item(item)
        place = {"output_index": index, "item_id": item["id"]}
        events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
        events += (event | place for event in inner)
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": reply})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def _responses_item(item):
    match item:
        case {"type": "message", "content": [{"text": text} as part]}:
            kind, place = "response.output_text", {"content_index": 0, "logprobs": []}
            events = [{"type": "response.content_part.added", "part": part | {"text": ""}}]
            events += ({"type": f"{kind}.delta", "delta": piece} for piece in _halves(text))
            events.append({"type": f"{kind}.done", "text": text})
            return item | {"content": []}, [event | place for event in events]
        case {"type": "function_call", "arguments": text}:
            kind = "response.function_call_arguments.delta"
            return item | {"arguments": ""}, [{"type": kind, "delta": t} for t in _halves(text)]
    return item, []


def _interaction(reply):
    about = {key: value for key, value in reply.items() if key != "steps"}
    start = about | {"status": "in_progress", "usage": None}
    events = [{"event_type": "interaction.created", "interaction": start}]
    for index, step in enumerate(reply["steps"]):
        empty, deltas = _interaction_step(step)
        events.append({"event_type": "step.start", "index": index, "step": empty})
        events += ({"event_type": "step.delta", "index": index, "delta": d} for d in deltas)
        events.append({"event_type": "step.stop", "index": index})
    return [*events, {"event_type": "interaction.completed", "interaction": about}]


def _interaction_step(step):
    match step:
        case {"type": "model_output", "content": [{"text": text}]}:
            deltas = [{"type": "text", "text": piece} for piece in _halves(text)]
            return {"type": "model_output"}, deltas
        case {"type": "thought", "signature": signature}:
            deltas = [{"type": "thought_summary", "content": c} for c in step.get("summary", ())]
            deltas.append({"type": "thought_signature", "signature": signature})
            return {"type": "thought"}, deltas
        case {"type": "function_call", "arguments": arguments}:
            pieces = _halves(json.dumps(arguments))
            deltas = [{"type": "arguments_delta", "arguments": piece} for piece in pieces]
            return step | {"arguments": {}}, deltas
    return step, []
