"""LlamaIndex's `ChatMessage`s, and the table in which its `Memory` keeps them."""

from typing import Any

from store.importers import chats, contents
from store.importers.lines import Line, as_metadata, unwrap
from store.importers.session_tables import session_table
from store.importers.sources import MessageFormat
from store.importers.tools import CallPairing

_OWN = ("role", "blocks", "content", "additional_kwargs")
_OWN_EXTRAS = ("tool_calls", "tool_call_id", "session_id")
_FILES = ("image", "audio", "video", "document")


def fits(record: dict[Any, Any]) -> bool:
    if "role" not in record or "type" in record:
        return False
    blocks = record.get("blocks")
    if "additional_kwargs" in record:
        return isinstance(blocks, list) or "content" in record
    return isinstance(blocks, list) and all(
        isinstance(block, dict) and "block_type" in block for block in blocks
    )


def read(record: dict[Any, Any], calls: CallPairing) -> tuple[Line, dict[Any, Any]]:
    extras = record.get("additional_kwargs") or {}
    blocks = record.get("blocks") or []
    of_kind: dict[str, list[Any]] = {}
    for block in blocks:
        of_kind.setdefault(block.get("block_type", "text"), []).append(block)
    text = chats.joined(map(_words, blocks)) or record.get("content")
    line = Line("", text, unwrap(record["role"]))
    kept = {name: value for name, value in extras.items() if name not in _OWN_EXTRAS}
    kept["thoughts"] = [block.get("content") for block in of_kind.get("thinking", ())]
    line.metadata = as_metadata({name: value for name, value in kept.items() if value}) or None
    if line.role in ("tool", "function"):
        calls.answer(line, extras.get("tool_call_id"))
    else:
        made = [
            (block.get("tool_call_id"), block["tool_name"], block.get("tool_kwargs"))
            for block in of_kind.get("tool_call", ())
        ]
        calls.make(line, made or contents.chat_calls(extras))
    return line, {name: value for name, value in record.items() if name not in _OWN}


def _words(block: Any) -> str | None:
    if block.get("block_type") in _FILES:
        return chats.attachment(block.get("title") or block.get("path"))
    inner = block.get("content")
    return chats.joined(map(_words, inner)) if isinstance(inner, list) else block.get("text")


MESSAGES = MessageFormat(
    "llamaindex", "LlamaIndex messages", frozenset({"blocks", "additional_kwargs"}), fits, read
)
TABLE = session_table(
    "llamaindex", "LlamaIndex memory", MESSAGES, columns=("key", "data", "timestamp")
)
