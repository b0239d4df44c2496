"""Telegram Desktop's JSON, of one chat or of a whole account."""

import re
from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.lines import Line, as_id
from store.importers.names import fold
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading

_DIRECT = ("personal_chat", "bot_chat", "saved_messages")
_KINDS = re.compile(
    r"(personal|bot)_chat|saved_messages|replies|verification_codes"
    r"|(private|public)_\w*(group|channel)"
)
_LISTS = ("chats", "left_chats")
_MEDIA = ("photo", "location_information", "contact_information", "todo_list", "file")
# Where a block of a rich message keeps its words, or further blocks.
_RICH = ("title", "text", "formula", "block", "blocks", "items", "rows", "cells", "caption")


def fits(source: Source) -> bool:
    export = source.first
    if isinstance(export.get("messages"), list):
        return bool(_KINDS.fullmatch(str(export.get("type")))) or any(
            isinstance(message, dict) and message.keys() >= {"date_unixtime", "text_entities"}
            for message in export["messages"][:1]
        )
    return any(isinstance(export.get(name), dict) and "list" in export[name] for name in _LISTS)


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for chat in _chats(source):
        heading = ChatDetails(chat.get("name"))
        for message in source.within(chat, "messages") if "messages" in chat else ():
            kind = fold(str(message.get("type")))
            if kind == "service":
                reading.skip("service messages")
            elif kind == "unsupported":
                reading.skip("messages that Telegram Desktop could not export")
            else:
                yield _line(source.place, message, chat, heading)


def _chats(source: Source) -> Iterator[Any]:
    for export in source.items():
        if "messages" in export:
            yield export
        for name in _LISTS:
            if "list" in export.get(name, ()):
                yield from source.within(export, name, "list")


def _line(place: str, message: Any, chat: Any, heading: ChatDetails) -> Line:
    channel = as_id(chat.get("id"), "The chat's id")
    sender = re.sub(r"^(user|channel|chat)", "", str(message.get("from_id") or "")) or None
    forwarded = message.get("forwarded_from")
    return Line(
        place,
        _text(message.get("text")) or _rich(message.get("rich_message")) or _media(message),
        author=message.get("from"),
        author_id=sender,
        some_bot=chat.get("type") == "bot_chat" and sender == channel,
        # `date` is the local time of whoever exported it.
        at=message.get("date_unixtime") or message["date"],
        edited_at=message.get("edited_unixtime") or _old_edit_time(message),
        channel=channel,
        heading=heading,
        dm=chat.get("type") in _DIRECT,
        message_id=as_id(message.get("id"), "The message's id"),
        reply_to=as_id(message.get("reply_to_message_id"), "The reply's id"),
        metadata={"forwarded_from": forwarded} if forwarded else None,
    )


def _old_edit_time(message: Any) -> str | None:
    edited = str(message.get("edited", "1970"))
    return None if edited.startswith(("1969", "1970")) else edited  # the epoch: never edited


def _text(text: Any) -> str:
    """Formatted text is a list of pieces, and a piece may hold further pieces."""
    if isinstance(text, list):
        return "".join(map(_text, text))
    if isinstance(text, dict):
        return _text(text.get("text") or text.get("source"))
    return "" if text is None else str(text)


def _rich(block: Any, separator: str = "\n") -> str:
    """A rich message is a tree of paragraphs, lists and tables. Each gets a line."""
    if isinstance(block, list):
        return chats.joined(map(_rich, block), separator)
    if not isinstance(block, dict):
        return _text(block)
    if block.get("type") == "thinking":
        return ""
    return chats.joined(
        _text(block[key]) if key == "text" else _rich(block[key], " | " if key == "cells" else "\n")
        for key in _RICH
        if key in block
    )


def _media(message: Any) -> str:
    if "sticker_emoji" in message:
        return f"[sticker: {message['sticker_emoji']}]"
    if "poll" in message:
        answers = chats.joined(map(_text, message["poll"].get("answers") or ()), " / ")
        return chats.joined([f"[poll: {_text(message['poll'].get('question'))}]", answers])
    path = message.get("file_name") or message.get("file") or message.get("photo") or ""
    if path and not path.startswith("("):  # "(File not included. ...)"
        return chats.attachment(path)
    kind = message.get("media_type") or next((key for key in _MEDIA if key in message), None)
    return chats.attachment(kind) if kind else ""


FORMAT = SourceFormat("telegram", "Telegram Desktop JSON", fits, read, of_platform=True)
