"""Providers' own blocks, put together again from the pieces that a framework kept.

With these, a reply that came through a framework can go back to its provider without it.
"""

from collections.abc import Iterable
from typing import Any

from store import inputs
from store.providers import anthropic, bedrock, gemini
from store.providers import openai_chat as chat
from store.providers import openai_responses as responses
from store.providers.blocks import call_id
from store.providers.parts import CallPart, Part, ReasoningPart, arguments, calls_in
from store.values import Block


def parsed(text: object) -> Any:
    """The arguments of a streamed call."""
    return arguments(CallPart("", "", str(text)))


def call(id: object, name: str, given: object, gemini_signature: object = None) -> CallPart:
    """`given` is the arguments, parsed or as the model wrote them."""
    written = given if isinstance(given, str) else inputs.encode(given or {}, "A tool call")
    part = CallPart(call_id(id or name), name, written)
    if not isinstance(gemini_signature, str):
        return part
    function = {"id": part.id, "name": name, "args": arguments(part)}
    return calls_in(
        gemini.read([{"function_call": function, "thought_signature": gemini_signature}])
    )[0]


def in_anthropic(text: object, signature: str, *, redacted: bool = False) -> Part:
    block = {"type": "thinking", "thinking": text or "", "signature": signature}
    sealed = {"type": "redacted_thinking", "data": signature}
    return anthropic.read([sealed if redacted else block])[0]


def in_bedrock(text: object, signature: str) -> Part:
    thought = {"reasoningText": {"text": text or "", "signature": signature}}
    return bedrock.read([{"reasoningContent": thought}])[0]


def in_chat(key: str, text: str) -> Part:
    return ReasoningPart(text, key, chat.FORMAT)


def in_item(call: CallPart, id: str) -> Part:
    """A call with the id of its item, which ties it to the reasoning before it."""
    item = {"type": "function_call", "id": id, "call_id": call.id, "name": call.name}
    return responses.read([item | {"arguments": call.arguments}])[0]


def message_item(id: str, text: str, phase: object) -> Block:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": id, "role": "assistant", "status": "completed"}
    return item | {"content": content} | ({"phase": phase} if phase else {})


def reasoning_item(id: str, texts: Iterable[object], sealed: object) -> Block:
    summary = [{"type": "summary_text", "text": text} for text in texts if text]
    item = {"type": "reasoning", "id": id, "summary": summary}
    return item | ({"encrypted_content": sealed} if sealed else {})


def merged_items(pieces: Iterable[Block]) -> list[Block]:
    """Frameworks give each text or summary of an item apart, under the item's id."""
    items: list[Block] = []
    for piece in pieces:
        key = {"message": "content", "reasoning": "summary"}.get(piece["type"])
        if (
            key
            and items
            and (items[-1].get("id"), items[-1]["type"]) == (piece["id"], piece["type"])
        ):
            items[-1] |= piece | {key: items[-1][key] + piece[key]}
        else:
            items.append(piece)
    return items
