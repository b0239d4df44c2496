"""Claude's conversations.json. One reply holds its tool calls and their results as blocks."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.tools import CallPairing
from store.importers.values import ChatDetails, Reading

_BLOCKS = ("text", "voice_note", "thinking", "tool_use", "tool_result")
# Before there were blocks for it, reasoning was written into the text, and the page hid it.
_THOUGHT = re.compile(r"<antThinking>(.*?)</antThinking>\s*", re.DOTALL)
_Placed = list[tuple[str, Any]]  # messages, each with its place in the file


def fits(source: Source) -> bool:
    messages = source.first.get("chat_messages")
    if not isinstance(messages, list) or "uuid" not in source.first:
        return False
    return all(isinstance(message, dict) and "sender" in message for message in messages[:1])


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for chat in source.items():
        owner = (chat.get("account") or {}).get("uuid")
        heading = ChatDetails(chat.get("name"), owner, is_whole=True)
        outer = source.place
        listed = [(source.place, message) for message in source.within(chat, "chat_messages")]
        shown = _current_branch(
            _oldest_first(listed), chat.get("current_leaf_message_uuid"), reading
        )
        reading.skip("empty conversations", not listed)
        reading.skip(chats.OTHER_BRANCHES, len(listed) - len(shown))
        for place, message in shown:
            source.place = place
            for number, line in enumerate(_lines(message), 1):
                step = f"/{number}" if number > 1 else ""
                line.place, line.message_id = source.place + step, message["uuid"] + step
                line.channel, line.heading, line.dm = chat["uuid"], heading, True
                line.at = message.get("created_at")
                if line.role == "assistant":
                    stop = "tool_use" if line.wire else message.get("stop_reason")
                    line.turn = chats.turn(chat.get("model"), stop=stop)
                yield line
        source.place = outer


def _oldest_first(listed: _Placed) -> _Placed:
    """An export may list a message far from its place. A prompt and its reply may share a time."""
    try:
        times = {place: datetime.fromisoformat(m.get("created_at")) for place, m in listed}
        if list(times.values()) == sorted(times.values()):
            return listed
    except (TypeError, ValueError):  # a time that is wrong is reported with its message
        return listed
    return sorted(listed, key=lambda item: (times[item[0]], item[1]["sender"] != "human"))


def _current_branch(listed: _Placed, tip: object, reading: Reading) -> _Placed:
    """All of an older export, which does not say what follows what."""
    parents = {m["uuid"]: m.get("parent_message_uuid") for _, m in listed}
    roots = sum(parent not in parents for parent in parents.values())
    if roots > 1 and not all(list(parents.values())[1:]):
        return listed
    steps = {id: step for step, id in enumerate(chats.current_path(parents, tip, reading))}
    shown = [item for item in listed if item[1]["uuid"] in steps]
    return sorted(shown, key=lambda item: steps[item[1]["uuid"]])


def _lines(message: Any) -> Iterator[Line]:
    # Where there are blocks, `text` repeats them, with the reasoning and notes about the tools.
    blocks = [block for block in message.get("content") or () if block["type"] in _BLOCKS]
    blocks = blocks or [{"type": "text", "text": message.get("text")}]
    calls = CallPairing()
    for are_results, group in groupby(blocks, lambda block: block["type"] == "tool_result"):
        if are_results:
            for block in group:
                result = Line("", _result(block.get("content")))
                yield calls.answer(result, block.get("tool_use_id"), failed=block.get("is_error"))
        else:
            yield _said(message, list(group), calls)


def _said(message: Any, blocks: list[Any], calls: CallPairing) -> Line:
    texts = (block.get("text") for block in blocks if block["type"] in ("text", "voice_note"))
    line = Line("", chats.joined(texts, "\n\n"), message["sender"])
    thoughts = [block.get("thinking") for block in blocks if block["type"] == "thinking"]
    if line.role == "assistant" and (words := _THOUGHT.sub("", line.content)).strip():
        thoughts += _THOUGHT.findall(line.content)
        line.content = words
    pasted = message.get("attachments") or []
    files = [file.get("file_name") for file in (*pasted, *(message.get("files") or ()))]
    if line.role == "human" and not line.content.strip():
        line.content = chats.joined(map(chats.attachment, dict.fromkeys(files)))
    extras = {
        "thoughts": thoughts,
        "attachments": list(dict.fromkeys(filter(None, files))),
        "attached_text": [text for file in pasted if (text := file.get("extracted_content"))],
    }
    line.metadata = {name: value for name, value in extras.items() if value} or None
    used = [block for block in blocks if block["type"] == "tool_use"]
    return calls.make(line, [(use.get("id"), use["name"], use.get("input")) for use in used])


def _result(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    parts = (part.get("text") or part.get("title") or chats.attachment() for part in content)
    return chats.joined(parts)


FORMAT = SourceFormat("claude", "Claude export", fits, read)
