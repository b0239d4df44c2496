"""All that a Discord message shows, as text."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import discord

_MENTION = re.compile(r"<(@|@!|@&|#)([0-9]{1,20})>")


def text_of(message: discord.Message) -> str:
    """Mentions become names. Files and stickers are named too, since their links expire."""
    return _MENTION.sub(lambda mention: _name(message, mention), _shown(message))


def _name(message: discord.Message, mention: re.Match[str]) -> str:
    """An unknown id stays as it is. `clean_content` would call it deleted, and skips embeds."""
    kind, id, guild = mention[1], int(mention[2]), message.guild
    if kind in ("@", "@!"):
        person = discord.utils.get(message.mentions, id=id) or (guild and guild.get_member(id))
        return f"@{person.display_name}" if person else mention[0]
    named = guild and (guild.get_role(id) if kind == "@&" else guild.get_channel_or_thread(id))
    return kind[0] + named.name if named else mention[0]


def _shown(message: discord.Message | discord.MessageSnapshot) -> str:
    lines = [
        message.content,
        *(line for embed in message.embeds for line in _embed(embed, message.content)),
        *_components(getattr(message, "components", ())),  # unset if Discord sent no such key
        *(f"[Attachment: {file.filename}]" for file in message.attachments),
        *(f"[Sticker: {sticker.name}]" for sticker in message.stickers),
    ]
    if isinstance(message, discord.Message):
        if poll := message.poll:
            lines += [f"[Poll: {poll.question}]", *(f"- {each.text}" for each in poll.answers)]
        lines += (f"[Forwarded]\n{_shown(each)}" for each in message.message_snapshots)
    return "\n".join(filter(None, lines))


def _embed(embed: discord.Embed, content: str) -> list[str | None]:
    """The preview of a link is somebody else's page, and not part of what was said."""
    if content and (embed.type not in ("rich", None) or (embed.url and embed.url in content)):
        return []
    fields = (": ".join(filter(None, (field.name, field.value))) for field in embed.fields)
    lines = [embed.author.name, embed.title, embed.description, *fields, embed.footer.text]
    return lines if any(lines) or not embed.image.url else ["[Image]"]


def _components(components: Iterable[Any]) -> Iterator[str]:
    """They are read by their attributes, since Discord keeps adding kinds of component."""
    for each in components:
        yield getattr(each, "content", "")
        if isinstance(each, discord.Button) and each.label:
            yield f"[Button: {each.label}]"
        if isinstance(each, discord.SelectMenu):
            choices = (each.placeholder, *(option.label for option in each.options))
            yield f"[Menu: {', '.join(filter(None, choices))}]"
        for item in getattr(each, "items", ()):
            yield f"[Image: {item.description}]" if item.description else "[Image]"
        if each.type.name == "file" and each.name:
            yield f"[Attachment: {each.name}]"
        yield from _components(getattr(each, "children", ()))
        yield from _components(filter(None, [getattr(each, "accessory", None)]))
