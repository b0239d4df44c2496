"""DiscordChatExporter's JSON and CSV."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from store.importers import chats
from store.importers.lines import Line, as_id
from store.importers.names import fold
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading

# Older releases write a type as its number. 20 and 23 are a bot's answers to commands.
_CHAT = {"default", "reply", "chatinputcommand", "contextmenucommand", "0", "19", "20", "23"}
_COLUMNS = ("author", "authorid", "date", "content", "channel", "channelid", "messageid")
_DIRECT = {"directtextchat": True, "directgrouptextchat": False}


def fits(source: Source) -> bool:
    export = source.first
    return (
        isinstance(export.get("guild"), dict)
        and isinstance(export.get("channel"), dict)
        and isinstance(export.get("messages"), list)
    )


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for export in source.items():
        for message in source.within(export, "messages"):
            kind = str(message.get("type", "Default"))
            if fold(kind) in _CHAT:
                yield _line(source.place, message, export)
            else:
                reading.skip(f"events that are not chat: {kind[:40]}")


def _line(place: str, message: Any, export: Any) -> Line:
    author = message["author"]
    guild_id = as_id(export["guild"].get("id"), "The guild")
    attachments = message.get("attachments") or []
    return Line(
        place,
        _text(message, bool(author.get("isBot"))),
        author=author.get("nickname") or author["name"],
        handle=author["name"],
        author_id=as_id(author.get("id"), "The author's id"),
        some_bot=bool(author.get("isBot")),
        at=message["timestamp"],
        edited_at=message.get("timestampEdited"),
        channel=as_id(export["channel"]["id"], "The channel"),
        heading=ChatDetails(export["channel"].get("name")),
        guild_id=None if guild_id == "0" else guild_id,  # 0 stands for "Direct Messages"
        dm=_DIRECT.get(fold(str(export["channel"].get("type"))), False),
        message_id=as_id(message["id"], "The message's id"),
        reply_to=as_id((message.get("reference") or {}).get("messageId"), "The reference"),
        metadata={"attachments": [a.get("url") for a in attachments]} if attachments else None,
    )


def _text(message: Any, is_bot: bool = False) -> str:
    parts = [message.get("content")]
    # Bots often answer in an embed. A person's embeds only preview the links in their text.
    if is_bot or not parts[0]:
        for embed in message.get("embeds") or ():
            parts += [embed.get("title"), embed.get("description")]
            parts += [f"{field['name']}: {field['value']}" for field in embed.get("fields") or ()]
    if forwarded := message.get("forwardedMessage"):
        parts.append(_text(forwarded))
    if not any(parts):
        parts = [chats.attachment(a["fileName"]) for a in message.get("attachments") or ()]
        parts += [f"[sticker: {sticker['name']}]" for sticker in message.get("stickers") or ()]
    return chats.joined(parts)


def table_fits(source: Source) -> bool:
    columns = {fold(str(name)) for name in source.first}
    return source.is_table and columns >= {"author", "date", "content", "attachments"}


def read_table(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    for row in source.items():
        cells = {fold(name): cell for name, cell in row.items()}
        text = cells["content"] or ""
        if cells["attachments"] and not text.strip():
            links = cells["attachments"].split(",")
            text = chats.joined(chats.attachment(unquote(urlsplit(link).path)) for link in links)
        rest = {name: cell for name, cell in row.items() if cell and fold(name) not in _COLUMNS}
        yield Line(
            source.place,
            text,
            author=cells["author"].strip() or None,
            author_id=as_id(cells.get("authorid"), "The author's id"),
            at=cells["date"],
            # People add these when they join several exports.
            channel=as_id(cells.get("channelid") or cells.get("channel"), "The channel"),
            message_id=as_id(cells.get("messageid"), "The message's id"),
            metadata=rest or None,
        )


FORMAT = SourceFormat("discord", "DiscordChatExporter JSON", fits, read, of_platform=True)
TABLE = SourceFormat("discord", "DiscordChatExporter CSV", table_fits, read_table, of_platform=True)
