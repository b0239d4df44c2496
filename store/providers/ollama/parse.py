"""Recognising and reading the messages and responses of Ollama's own API."""

from store.errors import InvalidInputError
from store.providers.blocks import field
from store.providers.interface import RawMessage, RawReply, stop_reason
from store.providers.media import attachments
from store.providers.openai_chat import parse as chat
from store.values import Block, StopReason

FORMAT = "ollama"
_FIELDS = {"role", "images", "thinking", "tool_calls", "tool_name", "tool_call_id", "name"}
_STOPS: dict[str, StopReason] = {"stop": "end", "length": "length"}


def owns_message(message: Block) -> bool:
    if message.get("role") == "tool" and "tool_call_id" not in message and message.get("name"):
        return True
    match message:
        case {"tool_calls": [{"function": {"arguments": dict()}}, *_]}:
            return True
        case {"images": [dict(), *_]}:  # OpenRouter's, in a reply
            return False
    return "role" in message and bool(message.keys() & {"images", "tool_name", "thinking"})


def owns_response(data: Block) -> bool:
    match data:
        case {"message": {"role": str()} | {"content": str()}}:
            return "type" not in data
    return isinstance(data.get("response"), str)


def _to_chat(message: Block) -> Block:
    converted = {key: value for key, value in message.items() if key not in ("tool_name", "images")}
    if message.keys() <= _FIELDS:  # the client leaves out a content that is empty
        converted.setdefault("content", "")
    if message.get("role") == "tool" and "tool_call_id" not in message:
        converted["tool_call_id"] = message.get("tool_name") or message.get("name") or ""
    if images := field(message, "images", list | None, "A message"):
        text = {"type": "text", "text": message.get("content") or ""}
        converted["content"] = [text, *map(_image, images)]
    return converted


def _image(data: object) -> Block:
    """Ollama's client would read a path. The store reads no file that a message names."""
    media = attachments.inline("image/jpeg", data)
    if data and not media.data:
        raise InvalidInputError(
            "Ollama's images must be bytes or base64. For a file, pass Path(name).read_bytes()."
        )
    media = media._replace(type=attachments.image_type(media.data) or media.type)
    return {"type": "image_url", "image_url": {"url": attachments.url_of(media)}}


def is_event(data: Block) -> bool:
    return owns_response(data) and data.get("done") is False


def read_message(message: Block) -> list[RawMessage]:
    return chat.read_message(_to_chat(message))


def read_response(data: Block) -> RawReply:
    message = data.get("message")
    if isinstance(message, dict):
        said = chat.read_reply(_to_chat(message))
    else:
        said = RawMessage("assistant", data["response"])
    return RawReply(said, data.get("model"), stop_reason(data.get("done_reason"), _STOPS))
