"""Items for the frameworks, which take them apart and must be given them whole."""

from collections.abc import Iterable, Sequence

from store.providers.openai_responses.parse import CONTENT, read
from store.providers.parts import CallPart, Part
from store.values import Block

_ITEM_IDS = ("rs_", "msg_", "fc_")


def as_stored(role: str, content: str | list[Block]) -> list[Block]:
    """The items that a message in this format, or in plain text, was stored from."""
    if isinstance(content, str) or any(block.get("type") in CONTENT for block in content):
        return [{"role": role, "content": content}]
    return content


def call_item(call: CallPart, id: str) -> Part:
    """A call with the id of its item, which ties it to the reasoning before it."""
    item = {"type": "function_call", "id": id, "call_id": call.id, "name": call.name}
    return read([item | {"arguments": call.arguments}])[0]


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


def has_reasoning(reply: Sequence[Part]) -> bool:
    """Whether a reply is whole items with reasoning, which is bound only to the items after it."""
    types = {part.raw and part.raw.get("type") for part in reply}
    return (
        "reasoning" in types
        and types <= {"reasoning", "message", "function_call"}
        and all(str((part.raw or {}).get("id")).startswith(_ITEM_IDS) for part in reply)
    )
