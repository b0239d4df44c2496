"""ChatGPT's conversations.json. Each conversation is a tree of nodes in `mapping`."""

import re
from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading

_SPOKEN = ("text", "multimodal_text", "code")
# A citation or a widget is written between private-use characters, which the page replaces.
# Older citations look like 【3†source】.
_REFERENCE = re.compile("\ue200[^\ue201]*\ue201|【[0-9:]+†[^【】\n]*】")
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"')
_HIGHLIGHTS = re.compile("[\ue203\ue204\ue206]")


def fits(source: Source) -> bool:
    mapping = source.first.get("mapping")
    if not isinstance(mapping, dict):
        return False
    node = next(iter(mapping.values()), None)
    has_nodes = isinstance(node, dict) and bool(node.keys() & {"parent", "children", "message"})
    return has_nodes or "current_node" in source.first


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for chat in source.items():
        mapping = (chat.get("mapping") if "title" in chat else chat["mapping"]) or {}
        channel = source.key(chat.get("conversation_id") or chat.get("id"))
        heading = ChatDetails(chat.get("title"), is_whole=True)
        at = chat.get("create_time")
        for id, message in chats.shown_nodes(
            mapping, chat.get("current_node"), "create_time", reading
        ):
            if reason := _why_not_chat(message):
                reading.skip(reason)
                continue
            line = _line(f"{source.place}['mapping'][{id!r}]", message, chat)
            line.channel, line.heading, line.message_id = channel, heading, message.get("id") or id
            line.at = at = message.get("create_time") or at
            yield line


def _why_not_chat(message: Any) -> str | None:
    kind = message["content"].get("content_type", "text")
    if (message.get("metadata") or {}).get("is_visually_hidden_from_conversation"):
        return "hidden messages, such as custom instructions"
    if message["author"]["role"] == "tool" or message.get("recipient") not in (None, "all"):
        return "steps of ChatGPT's own tools"
    if kind in ("thoughts", "reasoning_recap"):
        return chats.REASONING
    return None if kind in _SPOKEN else f"content that is not chat: {kind[:40]}"


def _line(place: str, message: Any, chat: Any) -> Line:
    content, details = message["content"], message.get("metadata") or {}
    parts = content.get("parts") or [content.get("text") or ""]
    # A spoken message has its transcript beside the recording.
    text = chats.joined(
        part if isinstance(part, str) else (part or {}).get("text") for part in parts
    )
    files = [file.get("name") for file in details.get("attachments") or ()]
    line = Line(place, text, message["author"]["role"], dm=True)
    if line.role == "assistant":
        line.content = _as_shown(text, details.get("content_references") or ())
        stop = (details.get("finish_details") or {}).get("type")
        model = details.get("model_slug") or chat.get("default_model_slug")
        line.turn = chats.turn(None if model == "auto" else model, stop=stop)
    if not text.strip():
        unnamed = [None for part in parts if isinstance(part, dict)]
        line.content = chats.joined(map(chats.attachment, files or unnamed))
    line.metadata = {"attachments": files} if files else None
    return line


def _as_shown(text: str, references: Any) -> str:
    plain = {reference.get("matched_text"): reference.get("alt") for reference in references}

    def replace(match: re.Match[str]) -> str:
        entity = _ENTITY.match(match[0])
        return plain.get(match[0]) or (entity[1] if entity else "")

    return _HIGHLIGHTS.sub("", _REFERENCE.sub(replace, text))


FORMAT = SourceFormat("chatgpt", "ChatGPT export", fits, read)
