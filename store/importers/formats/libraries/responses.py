"""Items of OpenAI's Responses API, and the table in which the Agents SDK keeps its sessions."""

from typing import Any

from store.errors import InvalidInputError
from store.importers.lines import Line
from store.importers.names import FIELDS, fold
from store.importers.session_tables import session_table
from store.importers.sources import MessageFormat
from store.importers.tools import CallPairing

# What a program may have added to an item, and OpenAI would refuse.
_ADDED = {name for meaning in ("time", "channel", "author_id", "guild") for name in FIELDS[meaning]}
_BLOCKS = ("input_text", "output_text", "input_image", "input_file", "refusal")


def fits(record: dict[Any, Any]) -> bool:
    kind = str(record.get("type"))
    if kind == "message":
        content = record.get("content")
        first = content[0] if isinstance(content, list) and content else None
        return "role" in record and isinstance(first, dict) and first.get("type") in _BLOCKS
    if kind == "reasoning":
        return "summary" in record
    if kind.endswith(("_call", "_output")):
        return "role" not in record and bool(record.keys() & {"call_id", "status"})
    return kind in ("compaction", "item_reference") or kind.startswith("mcp_")


def read(record: dict[Any, Any], calls: CallPairing) -> tuple[Line, dict[Any, Any]]:
    if record.get("__enc__"):
        raise InvalidInputError(
            "This session is encrypted. Pass what its get_items() returns to import_legacy()."
        )
    added = {name: value for name, value in record.items() if fold(str(name)) in _ADDED}
    item = {name: value for name, value in record.items() if name not in added}
    line = Line("", item.get("content"), item.get("role", "assistant"))
    if "type" in item or not isinstance(line.content, str):
        line.wire = item
    return line, added


MESSAGES = MessageFormat("responses", "Responses API items", frozenset({"type"}), fits, read)
TABLE = session_table(
    "agents",
    "Agents SDK sessions",
    MESSAGES,
    columns=("session_id", "message_data", "created_at"),
    fits=lambda item: bool(item.keys() & {"role", "type", "__enc__"}),
)
