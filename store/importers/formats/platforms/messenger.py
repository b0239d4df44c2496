"""Meta's message_1.json, from Messenger or Instagram, and Messenger's encrypted chats."""

import re
from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading

_FILES = ("photos", "videos", "audio_files", "gifs", "files", "media")
_EVENTS = ("Call", "Subscribe", "Unsubscribe")
# Meta writes these as the sender's own text, and no field marks them.
_REACTED = re.compile(
    r"(?:(.+) l|L)iked a message|(?:(.+) r|R)eacted [^\sA-Za-z]+ to your message ?"
)
_SHARED = re.compile(r"(.+) (?:sent an attachment|sent a link|shared a story)\.")


def fits(source: Source) -> bool:
    chat, messages = source.first, source.first.get("messages")
    if not isinstance(messages, list):
        return False
    first = messages[0] if messages and isinstance(messages[0], dict) else {}
    if first.keys() >= {"sender_name", "timestamp_ms"}:
        return True
    return "participants" in chat and bool(chat.keys() & {"thread_path", "threadName"})


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for chat in source.items():
        key = (chat.get("thread_path") or chat.get("threadName") or "").rpartition("/")[2]
        heading = ChatDetails(_mended(chat.get("title") or chat.get("threadName")), is_whole=True)
        channel, is_dm = source.key(_mended(key)), _is_dm(chat)
        lines = []
        for message in source.within(chat, "messages"):
            if message.get("is_unsent") or message.get("isUnsent"):
                reading.skip("messages that were unsent")
            elif message.get("type") in _EVENTS or message.keys() & {"call_duration", "users"}:
                reading.skip("events that are not chat: calls, joining and leaving")
            elif _is_by_meta(message, _REACTED):
                reading.skip("notices of reactions")
            else:
                line = Line(
                    source.place, _text(message), channel=channel, dm=is_dm, heading=heading
                )
                line.author = _mended(
                    message.get("sender_name") or message.get("senderName")
                ).strip()
                line.at = int(message.get("timestamp_ms") or message["timestamp"])
                lines.append(line)
        # message_1.json is newest first, and an encrypted chat is oldest first.
        yield from sorted(lines if "threadName" in chat else lines[::-1], key=_time)


def _is_dm(chat: Any) -> bool | None:
    """People who have left a group are not among its participants."""
    if chat.get("thread_type") == "RegularGroup" or "joinable_mode" in chat:
        return False
    return len(chat["participants"]) <= 2 if "participants" in chat else None


def _time(line: Line) -> Any:
    return line.at


def _text(message: Any) -> str:
    text = _mended(message.get("content") or message.get("text"))
    link = (message.get("share") or {}).get("link")
    if text and not _is_by_meta(message, _SHARED):
        # A link that was typed is shared too, often in another spelling.
        return chats.joined([text, None if _has_link(text, link) else link])
    files = [file.get("uri") for kind in _FILES for file in message.get(kind) or ()]
    sticker = "[sticker]" if message.get("sticker") else None
    shown = chats.joined([*map(chats.attachment, files), link, sticker])
    return shown or (chats.attachment() if text else "")


def _has_link(text: str, link: str | None) -> bool:
    host = (link or "").partition("://")[2].partition("/")[0].removeprefix("www.")
    return "://" in text or host in text.lower()


def _is_by_meta(message: Any, notice: re.Pattern[str]) -> bool:
    """Whether the text is this notice, and names nobody but the sender."""
    found = notice.fullmatch(_mended(message.get("content")))
    if found is None:
        return False
    name = next(filter(None, found.groups()), "You")
    return name == "You" or f"{_mended(message.get('sender_name'))} ".startswith(f"{name} ")


def _mended(text: str | None) -> str:
    """Meta writes each byte of UTF-8 as a character of its own, so that é comes out as Ã©."""
    try:
        return (text or "").encode("latin-1").decode()
    except UnicodeError:
        return text or ""


FORMAT = SourceFormat(
    "messenger", "Messenger export", fits, read, of_platform=True, newest_file_first=True
)
