"""Ollama's own API. Its messages are stored in Chat Completions form, which Ollama speaks too."""

from store.errors import InvalidInputError
from store.providers import openai_chat as chat
from store.providers.blocks import field
from store.providers.entries import Entry, Target, system_text
from store.providers.interface import Format, Reply, Said, stop_reason
from store.providers.media import attachments
from store.providers.parts import UNSHOWN, Attachment, ReasoningPart, arguments, outcome, words
from store.providers.requests.families import Accepts
from store.providers.requests.repairs import in_call_order
from store.values import Block, StopReason

FORMAT = "ollama"
_FIELDS = {"role", "images", "thinking", "tool_calls", "tool_name", "tool_call_id", "name"}
_STOPS: dict[str, StopReason] = {"stop": "end", "length": "length"}


def _owns_message(message: Block) -> bool:
    if message.get("role") == "tool" and "tool_call_id" not in message and message.get("name"):
        return True
    match message:
        case {"tool_calls": [{"function": {"arguments": dict()}}, *_]}:
            return True
        case {"images": [dict(), *_]}:  # OpenRouter's, in a reply
            return False
    return "role" in message and bool(message.keys() & {"images", "tool_name", "thinking"})


def _owns_response(data: Block) -> bool:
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


def _read_response(data: Block) -> Reply:
    message = data.get("message")
    if isinstance(message, dict):
        said = chat.read_reply(_to_chat(message))
    else:
        said = Said("assistant", data["response"])
    return Reply(said, data.get("model"), stop_reason(data.get("done_reason"), _STOPS))


def render(entries: list[Entry], target: Target, _rules: Accepts) -> list[Block]:
    system = system_text(target.system)
    messages: list[Block] = [{"role": "system", "content": system}] if system else []
    for entry in entries:
        message: Block = {"role": entry.role, "content": words(entry.parts)}
        messages.append(message)
        if entry.plain:
            continue
        for part in entry.parts:
            if isinstance(part, ReasoningPart):
                message["thinking"] = part.text
            elif isinstance(part, Attachment) and attachments.image_type(part.media.data):
                message.setdefault("images", []).append(part.media.data)
            elif isinstance(
                part, Attachment
            ):  # the client would try it as the name of a file to send
                message["content"] = f"{message['content']}\n{UNSHOWN}".lstrip()
        for call, result in in_call_order(entry):
            function = {"name": call.name, "arguments": arguments(call)}
            message.setdefault("tool_calls", []).append({"function": function})
            content = outcome(result, words(result.parts))
            messages.append({"role": "tool", "tool_name": call.name, "content": content})
    return messages


WIRE = Format(
    name=FORMAT,
    stored=FORMAT,
    provider="ollama",
    binary=frozenset({"images"}),
    owns_message=_owns_message,
    owns_response=_owns_response,
    is_event=lambda data: _owns_response(data) and data.get("done") is False,
    read=chat.read,
    read_message=lambda message: chat.read_message(_to_chat(message)),
    read_response=_read_response,
    render=render,
)
