"""Settles each line's speaker, channel, time and content."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from store import inputs, providers
from store.errors import InvalidInputError
from store.readers.lines import BLANK_HALF, Line, at_place, is_blank, unwrap
from store.readers.names import ROLES, role_word
from store.readers.options import Options
from store.readers.speakers import Speakers
from store.readers.times import Clock
from store.readings import Entry, Reading
from store.values import Body, Role

# Gives all the lines, from the start, and reports to the reading that it is handed.
Source = Callable[[Reading], Iterable[Line]]

_SAMPLE = 2000
_MAX_NAMED = 10


def settle(
    source: Source, reading: Reading, options: Options, stem: str, *, of_platform: bool = False
) -> Reading:
    reading.entries = _entries(source, reading, options, stem, of_platform)
    return reading


def _entries(
    source: Source, reading: Reading, options: Options, stem: str, of_platform: bool
) -> Iterator[Entry]:
    clock = Clock(options, lambda: (line.at for line in source(Reading())))
    speakers = Speakers(options, of_platform=of_platform)
    channels = _Channels(options, stem, islice(source(Reading()), _SAMPLE))
    extras: set[str] = set()
    for line in source(reading):
        try:
            if is_blank(line.content) and not line.wire and role_word(line.role) != "tool":
                reading.skipped["empty messages"] += 1
                continue
            role, author = speakers.identify(line)
            channel, by_person = channels.of(line)
            # On a pair, and in a log kept by person, the person is named on the reply too.
            anonymous = role != "user" and (line.paired or by_person)
            if line.metadata and len(extras) < _MAX_NAMED:
                extras.update(line.metadata.keys() - {BLANK_HALF})
            yield Entry(
                line.place,
                channel,
                _body(line, role),
                None if anonymous else author,
                None if anonymous else line.author_id,
                line.message_id,
                line.reply_to,
                clock.read(line.at),
                clock.read(line.edited_at),
                _is_dm(line, by_person),
                line.guild_id,
                line.metadata,
            )
        except InvalidInputError as error:
            raise at_place(line.place, error) from None
    if remark := speakers.check():
        reading.note(remark)
    if clock.assumed_zone and options.timezone is None:
        reading.note("Times without a zone were read as UTC. If they are not, give --timezone.")
    if extras:
        reading.note(f"Kept as metadata: {', '.join(sorted(extras)[:_MAX_NAMED])}.")
    if channels.named:
        reading.note(f"Keys that are not ids, kept as channels: {', '.join(channels.named)}.")


class _Channels:
    """A line's channel: the one given, its own, its person's, or the file's name."""

    def __init__(self, options: Options, stem: str, sample: Iterable[Line]) -> None:
        self._given = inputs.optional_id(options.channel, "The channel")
        self._stem = stem
        self._first: str | None = None
        self._keyed_by_id = False
        self._words: dict[str, None] = {}
        people: dict[str | None, set[str | None]] = {"user": set(), "assistant": set()}
        for line in sample:
            flagged = None if line.is_bot is None else "assistant" if line.is_bot else "user"
            role = ROLES.get(role_word(line.role) or "", flagged)
            people.get(role, set()).add(line.author_id or line.author)
        # Replies that carry a user's id say whose conversation it is, not who spoke.
        self._by_person = bool(people["user"] & people["assistant"] - {None})

    def of(self, line: Line) -> tuple[str, bool]:
        """The channel, and whether the line's person is the one who is talked to."""
        if self._given:
            self._first = self._first or line.channel
            if line.channel not in (None, self._first):
                raise InvalidInputError(
                    "--channel names one conversation, but here a second begins. Leave it out."
                )
            return self._given, self._by_person
        channel = line.channel
        if channel is None and (line.paired or self._by_person):
            channel = line.author_id or line.author
        elif channel and channel.lstrip("-").isdigit():
            self._keyed_by_id = True
        elif channel and len(self._words) < _MAX_NAMED:
            self._words[channel] = None
        return channel or self._stem, self._by_person

    @property
    def named(self) -> list[str]:
        """Words among ids are often pseudo-users, such as a bot's own scheduled prompts."""
        return list(self._words) if self._keyed_by_id else []


def _is_dm(line: Line, by_person: bool) -> bool | None:
    if line.dm is not None:
        return line.dm
    if line.guild_id:
        return False
    return True if line.paired or (by_person and line.channel is None) else None


def _body(line: Line, role: Role) -> Body:
    if line.wire:
        wire = line.wire | {"role": role} if "role" in line.wire else line.wire
        return providers.read_messages([wire])[0]
    return providers.read_content(role, _content(line.content))


def _content(value: object, depth: int = 0) -> str | list[Any]:
    """Text, or else a list of blocks."""
    value = unwrap(value)
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        raise InvalidInputError("The message is bytes. Decode it to text first.")
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    if isinstance(value, dict) and "type" not in value and depth < 3:
        for name in ("content", "text", "parts"):
            if name in value:
                return _content(value[name], depth + 1)
    parts = [_part(part) for part in (value if isinstance(value, list) else [value])]
    if all(isinstance(part, str) for part in parts):
        return "".join(parts)
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _part(value: object) -> Any:
    """A block as it is. Gemini's parts have no type, and become text."""
    part = unwrap(value)
    if not isinstance(part, dict):
        return part if isinstance(part, str) else f"[{type(part).__name__}]"
    if "type" in part:
        return inputs.plain(value, "The message")
    if isinstance(part.get("text"), str):
        return part["text"]
    filled = {name: item for name, item in part.items() if item is not None}
    if {"inline_data", "inlineData", "file_data", "fileData", "mime_type"} & filled.keys():
        return "[attachment]"
    return inputs.encode(inputs.plain(filled, "The message"), "The message")
