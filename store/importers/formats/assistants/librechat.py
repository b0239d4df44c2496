"""LibreChat's export of one conversation: a tree of messages, nested or flat, as JSON or CSV."""

from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.lines import Line, as_flag
from store.importers.names import fold
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.tools import CallPairing
from store.importers.values import ChatDetails, Reading

_FIELDS = {"messageId", "isCreatedByUser"}
_COLUMNS = {
    fold(name): name
    for name in (*_FIELDS, "sender", "text", "error", "unfinished", "parentMessageId", "createdAt")
}


def fits(source: Source) -> bool:
    first = source.first
    if source.is_table:
        # A dump of the product's own collection names a conversation in each row.
        names = {*map(fold, first)}
        return names >= _COLUMNS.keys() and "conversationid" not in names
    match first.get("messagesTree") or first.get("messages"):
        case [dict(message), *_]:
            return "conversationId" in first and message.keys() >= _FIELDS
    return False


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for chat in _of_table(source) if source.is_table else source.items():
        channel = source.key(chat.get("conversationId"))
        details = ChatDetails(chat.get("title"), is_whole=True)
        if (chat.get("options") or {}).get("promptPrefix"):
            reading.skip("system prompts in a chat's settings")
        for position, message in enumerate(_current_branch(chat, reading), 1):
            if as_flag(message.get("error")):
                reading.skip("errors that stood in place of a reply")
                continue
            for number, line in enumerate(_lines(message), 1):
                step = f"/{number}" if number > 1 else ""
                line.place = f"{source.place} message {position}{step}".strip()
                line.channel, line.heading, line.dm = channel, details, True
                line.message_id, line.at = message["messageId"] + step, message.get("createdAt")
                yield line


def _of_table(source: Source) -> Iterator[Any]:
    rows = (
        {_COLUMNS.get(fold(name)): cell for name, cell in row.items()} for row in source.items()
    )
    yield {"messages": list(rows)}


def _current_branch(chat: Any, reading: Reading) -> list[Any]:
    messages: dict[str, Any] = {}
    parents: dict[str, str | None] = {}
    waiting = [(None, top) for top in reversed(chat.get("messagesTree") or chat["messages"])]
    while waiting:
        parent, message = waiting.pop()
        id = message["messageId"]
        messages[id], parents[id] = message, parent or message.get("parentMessageId")
        waiting += [(id, child) for child in reversed(message.get("children") or ())]
    if len(set(parents.values())) == len(parents):  # no branches, even if the chain has a gap
        return list(messages.values())
    # A message that the page has only just sent has no time yet.
    by_age = sorted(messages, key=lambda id: messages[id].get("createdAt") or "9999")
    path = chats.current_path({id: parents[id] for id in by_age}, None, reading)
    reading.skip(chats.OTHER_BRANCHES, len(messages) - len(path))
    return [messages[id] for id in path]


def _lines(message: Any) -> Iterator[Line]:
    """An agent's whole run is one message, whose parts are its words and its calls."""
    text = message.get("text") or ""
    if as_flag(message["isCreatedByUser"]):
        names = [file.get("filename") for file in message.get("files") or ()]
        metadata = {"attachments": list(filter(None, names))} if any(names) else None
        text = text or chats.joined(map(_words, filter(None, message.get("content") or ())))
        yield Line(
            "", text or chats.joined(map(chats.attachment, names)), "user", metadata=metadata
        )
        return
    calls, thoughts = CallPairing(), []
    said: list[str] = []
    for part in filter(None, message.get("content") or [{"type": "text", "text": text}]):
        if part["type"] == "think":
            thoughts.append(_words(part))
        elif part["type"] == "tool_call":
            call = part["tool_call"] | (part["tool_call"].get("function") or {})
            name = call.get("name") or call.get("type")
            arguments = call.get("args") or call.get("arguments")
            asking = Line("", chats.joined(said, "\n\n"), "assistant")
            yield calls.make(asking, [(call.get("id"), name, arguments)])
            if call.get("output") is not None:
                yield calls.answer(Line("", call["output"]))
            said = []
        elif part["type"] in ("text", "image_file", "image_url"):
            said.append(_words(part))
    reply = Line("", chats.joined(said, "\n\n"), "assistant")
    reply.metadata = {"thoughts": thoughts} if thoughts else None
    stop = "interrupted" if as_flag(message.get("unfinished")) else message.get("finish_reason")
    reply.turn = chats.turn(message.get("model"), stop=stop)
    yield reply


def _words(part: Any) -> str:
    if part["type"] not in ("text", "think"):
        return chats.attachment()
    words = part.get(part["type"]) or ""
    return str(words["value"] if isinstance(words, dict) else words)


FORMAT = SourceFormat("librechat", "LibreChat export", fits, read)
