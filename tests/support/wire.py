"""The same message or reply, written in each format."""

import base64
import json

from tests.support import model_server as stub
from tests.support import rules

# One red pixel.
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)


def encoded(data):
    return base64.b64encode(data).decode()


def picture(format, words="See", data=PNG):
    """A user's message with an image that claims to be a PNG."""
    url = f"data:image/png;base64,{encoded(data)}"
    source = {"type": "base64", "media_type": "image/png", "data": encoded(data)}
    blob = {"mime_type": "image/png", "data": data}
    if format == "interactions":
        image = {"type": "image", "mime_type": "image/png", "data": encoded(data)}
        return {"type": "user_input", "content": [stub.text(words), image]}
    fields = {
        "anthropic": {"content": [stub.text(words), {"type": "image", "source": source}]},
        "openai": {"content": [stub.text(words), {"type": "image_url", "image_url": {"url": url}}]},
        "responses": {
            "content": [
                {"type": "input_text", "text": words},
                {"type": "input_image", "image_url": url, "detail": "auto"},
            ]
        },
        "gemini": {"parts": [{"text": words}, {"inline_data": blob}]},
        "bedrock": {
            "content": [{"text": words}, {"image": {"format": "png", "source": {"bytes": data}}}]
        },
        "ollama": {"content": words, "images": [data]},
    }
    return {"role": "user"} | fields[format]


def response(format, words, calls=(), *, seal=None, model=None):
    """A reply with calls of (id, name, arguments), and with thinking if it has a `seal`.

    The arguments are JSON text. A format that holds an object gets one around any other text.
    """
    named = {"model": model} if model else {}
    objects = [(id, name, _as_object(written)) for id, name, written in calls]
    match format:
        case "anthropic":
            uses = [stub.tool_use(id, name) | {"input": input} for id, name, input in objects]
            thought = [stub.thinking(seal)] if seal else []
            return stub.anthropic_reply([*thought, stub.text(words), *uses], **named)
        case "openai":
            reply = stub.chat_reply(words, [stub.chat_call(*call) for call in calls], **named)
            reply["choices"][0]["message"] |= {"reasoning_content": seal} if seal else {}
            return reply
        case "responses":
            output = [*([stub.reasoning(seal)] if seal else []), stub.output_message(words)]
            output += (stub.function_call(*call) for call in calls)
            return stub.responses_reply(output, model or "gpt-5")
        case "gemini":
            parts = [{"text": words}]
            parts += ({"functionCall": {"id": i, "name": n, "args": a}} for i, n, a in objects)
            parts[1 if calls else 0] |= {"thoughtSignature": seal} if seal else {}
            return stub.gemini_reply(parts, **named)
        case "interactions":
            steps = [{"type": "thought", "signature": seal}] if seal else []
            steps.append(stub.model_output(words))
            steps += (stub.call_step(id, name) | {"arguments": a} for id, name, a in objects)
            return stub.interaction(steps, **named)
        case "bedrock":
            thought = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": seal}}}
            uses = [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a in objects]
            return stub.bedrock_reply([*([thought] if seal else []), {"text": words}, *uses])
    functions = [{"id": i, "function": {"name": n, "arguments": a}} for i, n, a in objects]
    return stub.ollama_reply(words, functions, **named, **({"thinking": seal} if seal else {}))


def _as_object(written):
    try:
        value = json.loads(written)
        json.dumps(value, allow_nan=False)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"text": written}


def as_json(messages):
    """A request as it crosses the wire, where Bedrock's bytes are base64."""
    return json.dumps(messages, default=encoded, ensure_ascii=False)


def rendered(context):
    """The JSON of a context, by format."""
    return {name: as_json(getattr(context, f"for_{name}")()) for name in rules.FORMATS}
