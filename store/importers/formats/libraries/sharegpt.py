"""ShareGPT's {"from", "value"} messages, with tools as LLaMA-Factory and Hermes write them."""

import re
from typing import Any

from store.errors import InvalidInputError
from store.importers.files.json_files import decoded
from store.importers.lines import Line
from store.importers.names import FIELDS, MODELS, fold
from store.importers.sources import MessageFormat
from store.importers.tools import CallPairing

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "assistant", "model"), "assistant"),
    **dict.fromkeys(("function_call", "function-call", "tool_call"), "call"),
    **dict.fromkeys(("observation", "tool", "function", "tool_response"), "tool"),
    **dict.fromkeys(("function_response", "function-response"), "tool"),
    "system": "system",
}
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_TAGGED_RESULT = re.compile(r"<tool_response>(.*?)</tool_response>", re.DOTALL)


def fits(record: dict[Any, Any]) -> bool:
    return "value" in record and str(record.get("from")).lower() in _ROLES


def split(record: dict[Any, Any]) -> list[dict[Any, Any]]:
    """Hermes puts the results of calls that were made together in one message."""
    value = record["value"]
    if _ROLES[record["from"].lower()] != "tool" or not isinstance(value, str):
        return [record]
    results = _TAGGED_RESULT.findall(value)
    if len(results) < 2 or _TAGGED_RESULT.sub("", value).strip():
        return [record]
    # The record's id can belong to only one of them.
    first, *rest = (f"<tool_response>{result}</tool_response>" for result in results)
    shared = {
        key: item for key, item in record.items() if fold(str(key)) not in FIELDS["message_id"]
    }
    return [record | {"value": first}, *(shared | {"value": result} for result in rest)]


def read(record: dict[Any, Any], calls: CallPairing) -> tuple[Line, dict[Any, Any]]:
    role, value = _ROLES[record["from"].lower()], record["value"]
    line = Line("", value, role)
    if role == "tool":
        calls.answer(line)
    elif role == "call":
        line = Line("", "", "assistant")
        if not _make(line, value, calls):
            raise InvalidInputError("This tool call is not JSON with a name and arguments.")
    elif role == "assistant" and isinstance(value, str):
        _make(line, value, calls, tagged_only=True)
    line.author = record["from"] if record["from"].lower() in MODELS else None
    line.metadata = {"name": record["name"]} if record.get("name") else None
    return line, {key: item for key, item in record.items() if key not in ("from", "value", "name")}


def _make(line: Line, value: Any, calls: CallPairing, *, tagged_only: bool = False) -> bool:
    """Give `line` the calls that `value` holds. Says whether there were any."""
    tagged = _TAGGED_CALL.findall(value) if isinstance(value, str) else []
    found = [decoded(text) for text in tagged] or ([] if tagged_only else decoded(value))
    made = found if isinstance(found, list) else [found]
    if not made or not all(isinstance(call, dict) and "name" in call for call in made):
        return False
    if tagged:
        line.content = _TAGGED_CALL.sub("", value).strip()
    calls.make(line, [(None, call["name"], call.get("arguments")) for call in made])
    return True


MESSAGES = MessageFormat("sharegpt", "ShareGPT", frozenset({"value"}), fits, read, split)
