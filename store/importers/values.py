"""What the readers hand to the database, and what an import reports."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from store.values import ModelCall, ParsedMessage

_MAX_NOTES = 12


class ChatDetails(NamedTuple):
    """What a source says of a conversation as a whole."""

    title: str | None = None
    owner_id: str | None = None
    # All that the product holds of the conversation, oldest first, whatever the times say.
    is_whole: bool = False


class ImportEntry(NamedTuple):
    """A message as a reader found it. The halves of a pair have the same `place`."""

    place: str
    channel: str
    body: ParsedMessage
    author: str | None = None
    author_id: str | None = None
    message_id: str | None = None
    reply_to: str | None = None
    at: datetime | None = None
    edited_at: datetime | None = None
    dm: bool | None = None
    guild_id: str | None = None
    metadata: dict[str, Any] | None = None
    turn: ModelCall | None = None  # the model call that wrote it

    @property
    def characters(self) -> int:
        body = self.body
        rest = body.blocks or self.metadata
        return len(body.text) + (len(f"{body.blocks}{self.metadata}") if rest else 0)


@dataclass
class Reading:
    """Entries that are read on demand. The other fields are complete once they all have been."""

    entries: Iterable[ImportEntry] = ()
    shapes: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    headings: dict[str, ChatDetails] = field(default_factory=dict)  # by channel
    # The guild of each channel that goes by a name, starting with those in the store.
    guilds: dict[str, str] = field(default_factory=dict)
    assistant_spoke: bool = False  # somebody has matched the name given for our bot
    share: Callable[[], float | None] | None = None  # how much has been read, from 0 to 1

    def note(self, remark: str) -> None:
        if remark not in self.notes:
            self.notes.append(remark)

    def skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.skipped[reason] += count

    def part(self) -> "Reading":
        """For one file of a folder. What it reports counts only once it is absorbed."""
        return Reading(headings=self.headings, guilds=self.guilds)

    def absorb(self, part: "Reading") -> None:
        self.shapes |= part.shapes
        self.skipped += part.skipped
        for remark in part.notes:
            if len(self.notes) < _MAX_NOTES:
                self.note(remark)


class Preview(NamedTuple):
    """The start of a message, to show how the data was understood."""

    channel: str
    role: str
    author: str | None
    at: datetime | None
    text: str


@dataclass(frozen=True)
class ImportReport:
    """What an import did or, for a dry run, would do.

    `roles` splits `added` by role, and `skipped` counts what was left out by the reason.
    """

    shape: str
    channels: int
    added: int
    already_there: int
    roles: dict[str, int]
    skipped: dict[str, int]
    notes: tuple[str, ...]
    preview: tuple[Preview, ...]
    dry_run: bool

    def __str__(self) -> str:
        roles = ", ".join(f"{count:,} {role}" for role, count in self.roles.items())
        verb = "Would add" if self.dry_run else "Added"
        lines = [
            f"Read as: {self.shape}",
            f"Channels: {self.channels:,}",
            f"{verb}: {self.added:,}" + (f" ({roles})" if roles else ""),
            f"Already there: {self.already_there:,}",
            f"Skipped: {sum(self.skipped.values()):,}",
            *(f"  {count:,} {reason}" for reason, count in self.skipped.items()),
            *(f"Note: {note}" for note in self.notes),
        ]
        if self.dry_run and self.preview:
            lines += ["First messages:", *map(_preview_line, self.preview)]
        return "\n".join(lines)


def _preview_line(message: Preview) -> str:
    at = f"{message.at:%Y-%m-%d %H:%M:%S} UTC" if message.at else "no time"
    speaker = f"{message.role} {message.author}" if message.author else message.role
    return f"  {message.channel} | {at} | {speaker}: {message.text!r}"
