"""Open WebUI's chats, exported or in its `chat` table. `history.messages` is a tree, by id."""

import html
import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from store.importers import chats
from store.importers.files.json_files import decoded
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.tools import CallPairing
from store.importers.values import ChatDetails, Reading

# Reasoning and tool calls are written into a reply as HTML, for the page to fold away.
_FOLDED = re.compile(
    r'<details type="(reasoning|tool_calls|code_interpreter)"([^>]*)>(.*?)</details>', re.DOTALL
)
_COLUMNS = frozenset(("chat", "userid", "title", "shareid", "archived"))
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')
_DECORATION = re.compile(r"<summary>.*?</summary>|^(>|&gt;) ?", re.MULTILINE)


def fits(source: Source) -> bool:
    chat = _chat(source.first)
    history = chat.get("history") if isinstance(chat, dict) else None
    if not isinstance(history, dict) or not isinstance(history.get("messages"), dict):
        return False
    first = next(iter(history["messages"].values()), None)
    return "currentId" in history or (isinstance(first, dict) and "parentId" in first)


def _chat(item: Any) -> Any:
    return decoded(item.get("chat", item))


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for item in source.items():
        chat, owner = _chat(item), item.get("user_id")
        if source.is_table and str(owner).startswith("shared-"):
            reading.skip("copies of chats that were shared")
            continue
        channel = source.key(item.get("id") or chat.get("id"))
        heading = ChatDetails(item.get("title") or chat.get("title"), owner, is_whole=True)
        if (chat.get("params") or {}).get("system"):
            reading.skip("system prompts in a chat's settings")
        for position, message in enumerate(_current_branch(chat, reading), 1):
            id = message.get("id")
            for number, line in enumerate(_lines(message), 1):
                step = f"/{number}" if number > 1 else ""
                line.place = f"{source.place} message {position}{step}".strip()
                line.channel, line.heading, line.dm = channel, heading, True
                line.message_id, line.at = id and f"{id}{step}", message.get("timestamp")
                line.author_id = owner if line.role == "user" else None
                yield line


def _current_branch(chat: Any, reading: Reading) -> list[Any]:
    history = chat.get("history") or {}
    tree = history.get("messages") or {}
    parents = {id: message.get("parentId") for id, message in tree.items()}
    path = [tree[id] for id in chats.current_path(parents, history.get("currentId"), reading)]
    reading.skip(chats.OTHER_BRANCHES, len(tree) - len(path))
    path = path or chat.get("messages") or []
    reading.skip("empty conversations", not path)
    return path


def _lines(message: Any) -> Iterator[Line]:
    text = message.get("content") or ""
    if message["role"] == "assistant":
        *steps, reply = _from_items(message["output"]) if _has_items(message) else _from_html(text)
        reply.turn = chats.turn(message.get("model"), message.get("usage") or message.get("info"))
        yield from (*steps, reply)
        return
    files = [file.get("name") for file in message.get("files") or ()]
    names = {"attachments": list(filter(None, files))} if any(files) else None
    text = text or chats.joined(map(chats.attachment, files))
    yield Line("", text, message["role"], metadata=names)


def _has_items(message: Any) -> bool:
    """Newer releases keep a reply as Responses items too. An edit may change only `content`."""
    items = message.get("output")
    if not isinstance(items, list) or not items:
        return False
    return not message.get("content") or any(item["type"] == "function_call" for item in items)


def _from_items(items: list[Any]) -> Iterator[Line]:
    calls = CallPairing()
    said: list[str] = []
    thoughts: list[str] = []
    for kind, group in groupby(items, itemgetter("type")):
        if kind == "function_call":
            made = [(item.get("call_id"), item["name"], item.get("arguments")) for item in group]
            yield calls.make(Line("", chats.joined(said, "\n\n"), "assistant"), made)
            said = []
        elif kind == "function_call_output":
            for item in group:
                yield calls.answer(Line("", _words(item.get("output"))), item.get("call_id"))
        else:
            texts = [_words(item.get("content") or item.get("summary")) for item in group]
            (said if kind == "message" else thoughts).extend(filter(None, texts))
    metadata = {"thoughts": thoughts} if thoughts else None
    yield Line("", chats.joined(said, "\n\n"), "assistant", metadata=metadata)


def _words(parts: Any) -> str:
    return parts if isinstance(parts, str) else chats.joined(p.get("text") for p in parts or ())


def _from_html(text: str) -> Iterator[Line]:
    calls, said, thoughts, end = CallPairing(), [], [], 0
    for folded in _FOLDED.finditer(text):
        said.append(text[end : folded.start()].strip())
        end = folded.end()
        call = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(folded[2])}
        if "name" not in call:
            thoughts.append(html.unescape(_DECORATION.sub("", folded[3])).strip())
            continue
        asking = Line("", chats.joined(said, "\n\n"), "assistant")
        yield calls.make(asking, [(call.get("id"), call["name"], _data(call.get("arguments")))])
        if "result" in call:
            yield calls.answer(Line("", _data(call["result"])))
        said = []
    if end:
        text = chats.joined([*said, text[end:].strip()], "\n\n")
    yield Line("", text, "assistant", metadata={"thoughts": thoughts} if thoughts else None)


def _data(attribute: str | None) -> Any:
    """Text is written as a JSON string, and so has quotes of its own."""
    found = decoded(f"[{attribute}]") if attribute else None
    return found[0] if isinstance(found, list) and len(found) == 1 else attribute


FORMAT = SourceFormat("openwebui", "Open WebUI export", fits, read, columns=_COLUMNS)
