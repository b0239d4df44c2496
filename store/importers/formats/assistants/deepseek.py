"""DeepSeek's conversations.json. It has ChatGPT's tree of nodes, with messages in fragments."""

from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading

_REPLIES = ("RESPONSE", "TEMPLATE_RESPONSE")
_KEPT = ("REQUEST", "FILE", "THINK", *_REPLIES)


def fits(source: Source) -> bool:
    return isinstance(source.first.get("mapping"), dict) and "inserted_at" in source.first


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for chat in source.items():
        channel, heading = source.key(chat.get("id")), ChatDetails(chat.get("title"), is_whole=True)
        for id, message in chats.shown_nodes(chat["mapping"] or {}, None, "inserted_at", reading):
            steps = sum(fragment["type"] not in _KEPT for fragment in message["fragments"])
            reading.skip("steps of DeepSeek's own tools", steps)
            for number, line in enumerate(_lines(message), 1):
                line.place = f"{source.place}['mapping'][{id!r}]"
                line.channel, line.heading, line.dm = channel, heading, True
                line.message_id = f"{id}/{number}" if number > 1 else id
                line.at = message.get("inserted_at")
                yield line


def _lines(message: Any) -> Iterator[Line]:
    """Only the kinds of its fragments say whose a message is."""
    fragments = message["fragments"]

    def texts(*kinds: str) -> list[str]:
        return [each["content"] for each in fragments if each["type"] in kinds]

    asked, replied, thoughts = texts("REQUEST"), texts(*_REPLIES), texts("THINK")
    files = [f.get("file_name") for each in (message, *fragments) for f in each.get("files") or ()]
    if asked or files:
        text = chats.joined(asked) or chats.joined(map(chats.attachment, files))
        yield Line("", text, "user", metadata={"attachments": files} if files else None)
    if replied or not (asked or files):
        reply = Line("", chats.joined(replied, "\n\n"), "assistant")
        reply.metadata = {"thoughts": thoughts} if thoughts else None
        reply.turn = chats.turn(message.get("model"))
        yield reply


FORMAT = SourceFormat("deepseek", "DeepSeek export", fits, read)
