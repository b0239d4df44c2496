"""Settles each line's speaker, channel, time and content."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from store import inputs, providers
from store.errors import InvalidInputError
from store.importers import contents
from store.importers.channels import Channels
from store.importers.lines import BLANK_HALF, Line, as_id, at_place, is_blank
from store.importers.names import fold, role_word
from store.importers.options import Options
from store.importers.sources import SourceFormat
from store.importers.speakers import Speakers
from store.importers.times import Clock, looks_like_time
from store.importers.values import ChatDetails, ImportEntry, Reading

# Gives all the lines, from the start, and reports to the reading that it is handed.
Lines = Callable[[Reading], Iterable[Line]]

_SAMPLE = 2000
_MAX_NAMED = 10
_MAX_TITLE = 200


def settle(
    lines: Lines, reading: Reading, options: Options, stem: str, format: SourceFormat | None = None
) -> Iterator[ImportEntry]:
    """`format` is None for lines that were guessed at."""
    clock = Clock(options, lambda: (line.at for line in lines(Reading())))
    speakers = Speakers(options, reading, of_platform=bool(format and format.of_platform))
    sample = () if format else islice(lines(Reading()), _SAMPLE)
    channels = Channels(options, stem, sample, reading.guilds)
    is_untimed = (options.fields or {}).get("time") == ""
    extras: set[str] = set()
    prompts: dict[str, str] = {}  # of each channel whose last line is a system prompt
    for line in lines(reading):
        try:
            if is_blank(line.content) and not line.wire and role_word(line.role) != "tool":
                reading.skip("empty messages")
                continue
            role, author = speakers.identify(line)
            channel, by_person = channels.of(line, role)
            if line.heading and channel not in reading.headings:
                reading.headings[channel] = _checked(line.heading)
            # On a pair, and in a log kept by person, the person is named on the reply too.
            anonymous = role != "user" and (line.paired or by_person)
            if line.metadata and len(extras) < _MAX_NAMED and not extras.issuperset(line.metadata):
                new = line.metadata.keys() - extras - {BLANK_HALF}
                extras |= new
                if line.at is None and not (format or is_untimed):
                    _note_times(reading, {name: line.metadata[name] for name in sorted(new)})
            body, prompt = contents.body(line, role), prompts.pop(channel, None)
            if role == "system" and role_word(line.role) != "developer":
                prompts[channel] = body.text
            elif role == "system" and prompt:  # both apply, but only the latest prompt is sent
                body = providers.read_content(role, f"{prompt}\n\n{body.text}")
            yield ImportEntry(
                line.place,
                channel,
                body,
                None if anonymous else author,
                None if anonymous else line.author_id,
                line.message_id,
                line.reply_to,
                None if is_untimed else clock.read(line.at),
                None if line.edited_at is None else clock.read(line.edited_at),
                _is_dm(line, by_person),
                line.guild_id,
                line.metadata,
                line.turn,
            )
        except InvalidInputError as error:
            raise at_place(line.place, error) from None
    if remark := speakers.check():
        reading.note(remark)
    if clock.assumed_zone and options.timezone is None:
        reading.note("Times without a zone were read as UTC. If they are not, give --timezone.")
    if extras:
        reading.note(f"Kept as metadata: {', '.join(sorted(extras)[:_MAX_NAMED])}.")
    for remark in channels.remarks():
        reading.note(remark)


def _note_times(reading: Reading, extras: dict[str, object]) -> None:
    for name, value in extras.items():
        if looks_like_time(value) and not fold(name).endswith("id"):
            reading.note(f"If the field {name!r} dates the messages, give --field time={name}.")


def _checked(heading: ChatDetails) -> ChatDetails:
    title = inputs.clean(str(heading.title or "")).strip()[:_MAX_TITLE] or None
    return heading._replace(title=title, owner_id=as_id(heading.owner_id, "The owner"))


def _is_dm(line: Line, by_person: bool) -> bool | None:
    if line.dm is not None:
        return line.dm
    if line.guild_id:
        return False
    return True if line.paired or (by_person and line.channel is None) else None
