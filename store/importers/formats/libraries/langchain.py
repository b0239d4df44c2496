"""LangChain's messages, as `messages_to_dict`, `dumpd` and `model_dump` write them."""

from typing import Any

from store import providers
from store.importers import contents
from store.importers.lines import Line, as_id, as_metadata
from store.importers.session_tables import session_table
from store.importers.sources import MessageFormat
from store.importers.tools import CallPairing

_TYPES = ("human", "ai", "system", "tool", "function", "chat")
_SAID = (
    *("content", "tool_calls", "invalid_tool_calls", "tool_call_id", "status"),
    *("response_metadata", "usage_metadata"),
)
_OWN = {
    *_SAID,
    *("type", "role", "name", "id", "example", "additional_kwargs", "artifact"),
    *("chunk_position", "tool_call_chunks", "lc", "data", "kwargs"),
}
# Where older releases kept a reply's calls, in OpenAI's form.
_RAW_CALLS = ("tool_calls", "function_call")
_FOR_PROVIDER = ("tool_calls", "refusal", "__gemini_function_call_thought_signatures__")


def _opened(record: dict[Any, Any]) -> tuple[str, Any]:
    """The kind of message, and its fields."""
    if "lc" in record and isinstance(record.get("id"), list) and record["id"]:
        kind, fields = record["id"][-1], record.get("kwargs")
    else:
        kind, fields = record.get("type"), record.get("data", record)
    return str(kind).removesuffix("Chunk").removesuffix("Message").lower(), fields


def fits(record: dict[Any, Any]) -> bool:
    kind, fields = _opened(record)
    if kind not in _TYPES or not isinstance(fields, dict) or "content" not in fields:
        return False
    if fields is not record:
        return kind != "chat" or "role" in fields
    return bool(record.keys() & {"additional_kwargs", "response_metadata"}) or (
        "role" not in record and bool(record.keys() & {"tool_calls", "tool_call_id"})
    )


def read(record: dict[Any, Any], calls: CallPairing) -> tuple[Line, dict[Any, Any]]:
    """`providers` reads the content and the usage. The rest says who wrote it, and where."""
    kind, fields = _opened(record)
    line = Line("", fields["content"], fields["role"] if kind == "chat" else kind)
    line.message_id = as_id(fields.get("id"), "The message's id")
    line.author = None if kind in ("tool", "function") else fields.get("name")
    extras = fields.get("additional_kwargs") or {}
    kept = {name: value for name, value in extras.items() if value and name not in _RAW_CALLS}
    line.metadata = as_metadata(kept) or None
    message = {name: fields[name] for name in _SAID if name in fields} | {"type": kind}
    if kind == "ai":
        message["additional_kwargs"] = {name: extras.get(name) for name in _FOR_PROVIDER}
        reply, turn = providers.read_response(message, format="langchain")
        line.turn = turn if turn.raw or turn.usage.model else None
        line.wire = message if reply.blocks else None
    elif fields.get("tool_call_id") or (kind != "chat" and isinstance(line.content, list)):
        line.wire = message
    # OpenAI's functions, which came before its tools, have no ids.
    if kind in ("tool", "function") and not line.wire:
        calls.answer(line)
    elif extras.get("function_call") and not fields.get("tool_calls"):
        calls.make(line, contents.chat_calls(extras))
    return line, {name: value for name, value in (record | fields).items() if name not in _OWN}


MESSAGES = MessageFormat("langchain", "LangChain messages", frozenset({"type"}), fits, read)
TABLE = session_table(
    "langchain",
    "LangChain message history",
    MESSAGES,
    columns=("session_id", "message", "created_at"),
)
