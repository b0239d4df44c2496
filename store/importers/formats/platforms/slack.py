"""A Slack export: a folder for each channel, a file for each day, and users.json beside them."""

import html
import re
from collections.abc import Iterator
from typing import Any

from store.importers import chats
from store.importers.files import json_files
from store.importers.files.text import TextFile
from store.importers.lines import Line
from store.importers.names import fold
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import Reading

_TIME = re.compile(r"\d{9,10}\.\d{6}")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_LINK = re.compile(r"<([@#!]?)([^<>|\s]+)(?:\|([^<>]*))?>")
_CHAT = (
    *(None, "bot_message", "me_message", "slackbot_response"),
    *("thread_broadcast", "reply_broadcast", "file_share", "file_comment", "file_mention"),
)


def fits(source: Source) -> bool:
    first = source.first
    return fold(str(first.get("type"))) == "message" and bool(_TIME.fullmatch(str(first.get("ts"))))


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    path = source.file.path.absolute() if source.file else None
    folder = path.parent.name if path and _DAY.fullmatch(path.stem) else None
    users = _listed(source, "users.json") if folder else {}
    is_dm = folder in _listed(source, "dms.json") if folder else None
    for message in source.items():
        if message.get("subtype") not in _CHAT:
            reading.skip(f"events that are not chat: {message['subtype'][:40]}")
            continue
        id = message.get("user") or (message.get("comment") or {}).get("user")
        user = users.get(str(id)) or {"profile": message.get("user_profile")}
        bot = message.get("username") or (message.get("bot_profile") or {}).get("name")
        files = [file.get("name") for file in message.get("files") or ()]
        text = _plain(_text(message), users) or chats.joined(map(chats.attachment, files))
        thread = message.get("thread_ts")
        yield Line(
            source.place,
            text,
            author=_name(user) or bot,
            handle=user.get("name") or message.get("bot_id"),
            author_id=id or message.get("bot_id"),
            some_bot=bool(user.get("is_bot") or (message.get("bot_id") and "id" not in user)),
            at=message["ts"],
            edited_at=(message.get("edited") or {}).get("ts"),
            channel=folder or message.get("channel"),
            dm=is_dm,
            message_id=str(message["ts"]),
            reply_to=thread if thread != message["ts"] else None,
            metadata={"attachments": files} if any(files) else None,
        )


def _listed(source: Source, name: str) -> dict[str, Any]:
    """One of the lists at the top of the export, by id. It is read once for all the days."""
    assert source.file
    path = source.file.path.absolute().parent.parent / name
    if path not in source.shared:
        listed = json_files.source(TextFile(path), name).items() if path.is_file() else ()
        source.shared[path] = {item["id"]: item for item in listed}
    found: dict[str, Any] = source.shared[path]
    return found


def _name(user: Any) -> str | None:
    profile = user.get("profile") or {}
    names = profile.get("display_name"), user.get("real_name"), profile.get("real_name")
    name: str | None = next(filter(None, names), user.get("name"))
    return name


def _text(message: Any) -> str:
    """A bot may speak only in blocks or attachments. A person's only repeat or preview the text."""
    blocks = chats.joined(map(_block_text, message.get("blocks") or ()))
    parts = [message.get("text") or blocks]
    if message.get("bot_id") or not parts[0]:
        for card in message.get("attachments") or ():
            fields = [f"{field['title']}: {field['value']}" for field in card.get("fields") or ()]
            said = [card.get("pretext"), card.get("title"), card.get("text"), *fields]
            if not card.get("from_url") or not parts[0]:
                parts.append(chats.joined(said) or card.get("fallback"))
    return chats.joined(dict.fromkeys(parts))


def _block_text(block: Any) -> str:
    if isinstance(block, str):
        return block
    inner = [block.get("text"), *(block.get("fields") or ()), *(block.get("elements") or ())]
    separator = "" if block.get("type") == "rich_text_section" else "\n"
    return chats.joined(map(_block_text, filter(None, inner)), separator)


def _plain(text: str, users: dict[str, Any]) -> str:
    """Mentions and links as people saw them."""

    def shown(link: re.Match[str]) -> str:
        sign, target, label = link.groups()
        if not sign:
            return f"{label} ({target})" if label and label not in target else label or target
        name = label or _name(users.get(target, {})) or target
        return ("#" if sign == "#" else "@") + name.lstrip("@")

    return re.sub("&(amp|lt|gt);", lambda entity: html.unescape(entity[0]), _LINK.sub(shown, text))


FORMAT = SourceFormat("slack", "Slack export", fits, read, of_platform=True)
