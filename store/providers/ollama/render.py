"""Writing a request for Ollama's own API."""

from typing import Any, Literal, NotRequired, TypedDict

from store.providers.entries import Entry, Target, system_text
from store.providers.media import attachments
from store.providers.parts import UNSHOWN, Attachment, ReasoningPart, arguments, outcome, words
from store.providers.requests.repairs import in_call_order
from store.providers.requests.rules import Rules
from store.values import Block


class _OllamaFunction(TypedDict):
    name: str
    arguments: dict[str, Any]


class _OllamaCall(TypedDict):
    function: _OllamaFunction


class OllamaMessage(TypedDict):
    """The ollama client takes any mapping, and has no type for one."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    thinking: NotRequired[str]
    images: NotRequired[list[str]]
    tool_calls: NotRequired[list[_OllamaCall]]
    tool_name: NotRequired[str]


def render(entries: list[Entry], target: Target, _rules: Rules) -> list[Block]:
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
