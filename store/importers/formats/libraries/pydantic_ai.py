"""pydantic-ai's messages, as `all_messages_json` writes them. `providers` reads their parts."""

from typing import Any

from store import providers
from store.importers.lines import Line
from store.importers.sources import MessageFormat
from store.importers.tools import CallPairing

_BESIDE = ("timestamp", "conversation_id", "instructions", "metadata")


def fits(record: dict[Any, Any]) -> bool:
    parts = record.get("parts")
    if record["kind"] not in ("request", "response") or not isinstance(parts, list):
        return False
    return all(isinstance(part, dict) and "part_kind" in part for part in parts)


def split(record: dict[Any, Any]) -> list[dict[Any, Any]]:
    """Each part of a request is a message, with a time of its own."""
    if record["kind"] == "response":
        return [record]
    return [
        record | {"parts": [part], "timestamp": part.get("timestamp") or record.get("timestamp")}
        for part in record["parts"]
    ] or [record]


def read(record: dict[Any, Any], calls: CallPairing) -> tuple[Line, dict[Any, Any]]:
    line = Line("", None, "user")
    message = record if record["kind"] == "response" else {k: record[k] for k in ("kind", "parts")}
    for body in providers.read_messages([message]) if record["parts"] else ():
        line.role, line.wire = body.role, message
    if line.role == "assistant":
        _, turn = providers.read_response(message)
        line.turn = turn if turn.raw or turn.usage.model else None
    return line, {name: record[name] for name in _BESIDE if name in record}


MESSAGES = MessageFormat(
    "pydantic-ai", "pydantic-ai messages", frozenset({"kind"}), fits, read, split
)
