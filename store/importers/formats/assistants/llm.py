"""What `llm logs --json` prints: a record for each call of a model."""

import re
from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.tools import CallPairing
from store.importers.values import ChatDetails, Reading

_NO_OFFSET = re.compile(r"[\d-]{10}.[\d:.]+")
_KEYS = {"id", "prompt", "response", "conversation_id", "datetime_utc", "model"}


def fits(source: Source) -> bool:
    return source.first.keys() >= _KEYS


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    calls = CallPairing()
    systems: dict[str, int] = {}  # a hash of each conversation's latest system prompt
    for record in source.items():
        channel = record["conversation_id"] or record["id"]
        heading = ChatDetails(record.get("conversation_name"))
        system = _with_fragments(record, "system")
        is_new = system and systems.get(channel) != hash(system)
        if system:
            systems[channel] = hash(system)
        lines = {"/system": Line("", system, "system")} if is_new else {}
        lines |= _lines(record, calls)
        for step, line in lines.items():
            line.place, line.message_id = source.place, f"{record['id']}{step}"
            line.channel, line.heading, line.dm = channel, heading, True
            line.at = _in_utc(record["datetime_utc"])
            yield line


def _in_utc(time: str | None) -> str | None:
    """Older releases wrote no offset."""
    return f"{time}+00:00" if time and _NO_OFFSET.fullmatch(time) else time


def _with_fragments(record: Any, name: str) -> str:
    """Newer releases repeat a fragment in the text. Without --expand, one may be cut short."""
    text = record.get(name) or ""
    fragments = (fragment["content"] for fragment in record.get(f"{name}_fragments") or ())
    return chats.joined([*(f for f in fragments if f.removesuffix("...") not in text), text])


def _lines(record: Any, calls: CallPairing) -> dict[str, Line]:
    """One call's messages, each under what its id adds to the record's."""
    lines = {}
    results = (r for r in record.get("tool_results") or () if not r.get("server_executed"))
    for number, result in enumerate(results, 1):
        answer, id = Line("", result["output"]), result.get("tool_call_id")
        lines[f"/result{number}"] = calls.answer(answer, id, failed=result.get("exception"))
    files = (file.get("path") or file.get("url") for file in record.get("attachments") or ())
    prompt = _with_fragments(record, "prompt") or chats.joined(map(chats.attachment, files))
    if prompt or not lines:
        lines["/prompt"] = Line("", prompt, "user")

    reply = Line("", record["response"], "assistant")
    reply.metadata = {"thoughts": [record["reasoning"]]} if record.get("reasoning") else None
    counts = {
        name: int(record[name]) for name in ("input_tokens", "output_tokens") if record.get(name)
    }
    reply.turn = chats.turn(record.get("resolved_model") or record["model"], counts)
    if reply.turn and record.get("duration_ms"):
        reply.turn.latency_ms = int(record["duration_ms"])
    made = (call for call in record.get("tool_calls") or () if not call.get("server_executed"))
    calls.make(reply, [(c.get("tool_call_id"), c["name"], c["arguments"]) for c in made])
    return lines | {"": reply}


FORMAT = SourceFormat("llm", "llm's logs", fits, read)
