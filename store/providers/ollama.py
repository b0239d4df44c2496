"""Ollama's own API, which is read as Chat Completions since Ollama speaks that too."""

from store import inputs
from store.providers.parts import field
from store.values import Block

# Ollama's images are bare base64, whose first characters give the type away.
_IMAGE_TYPES = {"iVBO": "png", "R0lG": "gif", "UklG": "webp"}


def to_chat(message: Block) -> Block:
    """A message in Chat Completions form, as it is if it has that already.

    A call with no id goes by its tool's name, which is how Ollama's results refer to it.
    """
    chat = {
        key: value
        for key, value in message.items()
        if key != "tool_name" and (key != "images" or value)
    }
    if message.get("role") == "tool" and "tool_call_id" not in message:
        chat["tool_call_id"] = message.get("tool_name") or message.get("name")
    if isinstance(calls := message.get("tool_calls"), list):
        chat["tool_calls"] = [_call(call) for call in calls]
    images = message.get("images")
    if isinstance(images, list) and images and all(isinstance(image, str) for image in images):
        text = {"type": "text", "text": message.get("content") or ""}
        chat["content"] = [text, *map(_image, chat.pop("images"))]
    return chat


def _call(call: Block) -> Block:
    if isinstance(call, dict) and call.get("type") == "custom":
        return call
    function = field(call, "function", dict, "A tool call")
    if isinstance(function.get("arguments"), dict):
        arguments = inputs.encode(function["arguments"], "A tool call")
        function = {"name": function.get("name"), "arguments": arguments}
    id = function.get("name") if call.get("id") is None else call["id"]
    return call | {"id": id, "type": "function", "function": function}


def _image(data: str) -> Block:
    url = f"data:image/{_IMAGE_TYPES.get(data[:4], 'jpeg')};base64,{data}"
    return {"type": "image_url", "image_url": {"url": url}}
