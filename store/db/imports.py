"""Stores what a reader found: all of it or none, and nothing twice."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, select

from store import drafts
from store.context import tokens
from store.db import appends, overlap
from store.db.database import Database
from store.db.rows import channels, import_runs, insert_many, lock_channels, message_ids, messages
from store.db.spool import Conversation, Spool, mark
from store.errors import InvalidInputError
from store.readings import ImportReport, Preview, Progress, Reading
from store.values import Draft

T = TypeVar("T")

BATCH = 5_000
BATCH_CHARACTERS = 10_000_000
_LOOKUP = 500
_PREVIEW = 6
_PREVIEW_CHARACTERS = 70


@dataclass
class Tally:
    """An import's report, while it is under way."""

    reading: Reading
    progress: Progress | None = None
    channels: int = 0
    already_there: int = 0
    roles: Counter[str] = field(default_factory=Counter)
    preview: list[Preview] = field(default_factory=list)

    def add(
        self, channel: str, role: str, author: str | None, at: datetime | None, text: str
    ) -> None:
        self.roles[role] += 1
        if len(self.preview) < _PREVIEW:
            self.preview.append(Preview(channel, role, author, at, text[:_PREVIEW_CHARACTERS]))

    def tell(self) -> None:
        if self.progress:
            self.progress("Storing", self.roles.total() + self.already_there)

    def report(self, dry_run: bool) -> ImportReport:
        return ImportReport(
            shape="; ".join(sorted(self.reading.shapes)) or "no messages",
            channels=self.channels,
            added=self.roles.total(),
            already_there=self.already_there,
            roles=dict(self.roles),
            skipped=dict(+self.reading.skipped),
            notes=tuple(self.reading.notes),
            preview=tuple(self.preview),
            dry_run=dry_run,
        )


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


async def store(
    database: Database,
    bot: str,
    reading: Reading,
    *,
    append: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    await tokens.ready()
    tally = Tally(reading, progress)
    spool = await asyncio.to_thread(_spooled, reading, progress)
    transact = database.read if dry_run else database.write
    await transact(merge, bot, spool, tally, append=append, dry_run=dry_run)
    return tally.report(dry_run)


def _spooled(reading: Reading, progress: Progress | None) -> Spool:
    spool = Spool()
    try:
        spool.add(_drafted(reading, progress))
    except BaseException:
        spool.close()
        raise
    reading.skipped["logged twice under one id"] += spool.repeats
    return spool


def _drafted(reading: Reading, progress: Progress | None) -> Iterator[tuple[int, Draft]]:
    record, place, untimed = 0, None, 0
    for count, entry in enumerate(reading.entries, 1):
        record += entry.place != place
        place = entry.place
        untimed += entry.at is None
        try:
            draft = drafts.draft(
                entry.channel,
                entry.body,
                author=entry.author,
                author_id=entry.author_id,
                message_id=entry.message_id,
                reply_to=entry.reply_to,
                at=entry.at,
                dm=entry.dm,
                guild_id=entry.guild_id,
                metadata=entry.metadata,
            )
        except InvalidInputError as error:
            raise InvalidInputError(f"{place}: {error}") from None
        draft.edited_at = entry.edited_at
        yield record, draft
        if progress and count % BATCH == 0:
            progress("Reading", count)
    if untimed:
        reading.note(f"Messages with no time, which count towards no day: {untimed:,}.")


def merge(
    conn: Connection, bot: str, spool: Spool, tally: Tally, *, append: bool, dry_run: bool = False
) -> None:
    """Add what is new in each of the spool's conversations, and close the spool."""
    with closing(spool):
        for group in batches(spool.conversations(), _LOOKUP):
            keys = [conversation.channel for conversation in group]
            found = find_channels(conn, bot, keys) if dry_run else lock_channels(conn, bot, keys)
            runs: list[dict[str, Any]] = []
            new = (
                draft
                for conversation in group
                for draft in _additions(
                    conn, found.get(conversation.channel), conversation, spool, tally, runs, append
                )
            )
            for batch in _sized(new):
                if not dry_run:
                    appends.append(conn, bot, batch)
                tally.tell()
            if not dry_run:
                insert_many(conn, import_runs, runs)


def find_channels(conn: Connection, bot: str, keys: Iterable[str]) -> dict[str, Row[Any]]:
    query = select(channels).where(channels.c.bot == bot, channels.c.key.in_(keys))
    return {channel.key: channel for channel in conn.execute(query)}


def _sized(new: Iterable[Draft]) -> Iterator[list[Draft]]:
    batch: list[Draft] = []
    characters = 0
    for draft in new:
        batch.append(draft)
        characters += draft.characters
        if len(batch) == BATCH or characters > BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _additions(
    conn: Connection,
    channel: Row[Any] | None,
    conversation: Conversation,
    spool: Spool,
    tally: Tally,
    runs: list[dict[str, Any]],
    append: bool,
) -> Iterator[Draft]:
    """The drafts to store. Counts them, and notes in `runs` which seqs they will have."""
    new = spool.drafts(conversation)
    if channel is not None and (channel.last_seq or conversation.has_ids):
        new = _not_yet_stored(conn, channel, conversation, spool, append)
    added = 0
    for draft in new:
        if conversation.is_group:
            draft.dm = False
        elif channel is not None and channel.is_dm is not None:
            draft.dm = None
        added += 1
        tally.add(draft.channel, draft.body.role, draft.author, draft.at, draft.body.text)
        yield draft
    tally.channels += 1
    tally.already_there += conversation.size - added
    if conversation.newest_first:
        tally.reading.note("Messages that were listed newest first were put in order of time.")
    if added and channel is not None:
        seqs = {"first_seq": channel.last_seq + 1, "last_seq": channel.last_seq + added}
        runs.append(seqs | {"channel_id": channel.id, "digest": conversation.digest})


def _not_yet_stored(
    conn: Connection, channel: Row[Any], conversation: Conversation, spool: Spool, append: bool
) -> Iterator[Draft]:
    same = (import_runs.c.channel_id == channel.id) & (import_runs.c.digest == conversation.digest)
    if conn.scalar(select(import_runs.c.last_seq).where(same).limit(1)):
        return
    is_live = overlap.has_live_messages(conn, channel.id)
    new, is_older = spool.drafts(conversation), False
    # Ids settle it, unless the bot stored its live messages without them.
    if is_live or not conversation.has_ids:
        found = overlap.measure(conn, channel, spool.said(conversation))
        new, is_older = _after(found, new), found.is_older
    for count, draft in enumerate(_with_unseen_ids(conn, channel.id, new)):
        if count == 0 and not append:
            if is_live:
                raise _out_of_order(channel, "already has live messages")
            if is_older or _predates(conn, channel.id, draft):
                raise _out_of_order(channel, "already has later messages")
        yield draft


def _after(found: overlap.Overlap, incoming: Iterator[Draft]) -> Iterator[Draft]:
    passed = 0
    for draft in incoming:
        if draft.body.role == "system":
            if mark("system", draft.body.text, draft.blocks_json) not in found.system:
                yield draft
        elif passed < found.held:
            passed += 1
        else:
            yield draft
            yield from incoming


def _with_unseen_ids(conn: Connection, channel_id: int, new: Iterator[Draft]) -> Iterator[Draft]:
    for batch in _sized(new):
        seen = set()
        if ids := [draft.message_id for draft in batch if draft.message_id]:
            offered = (message_ids.c.channel_id == channel_id) & message_ids.c.message_id.in_(ids)
            seen = set(conn.scalars(select(message_ids.c.message_id).where(offered)))
        yield from (draft for draft in batch if draft.message_id not in seen)


def _predates(conn: Connection, channel_id: int, draft: Draft) -> bool:
    last = select(messages.c.sent_at).where(messages.c.channel_id == channel_id)
    at = conn.scalar(last.order_by(messages.c.seq.desc()).limit(1))
    return bool(at and draft.at and draft.at < at)


def _out_of_order(channel: Row[Any], reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"Channel {channel.key!r} {reason}, and imported ones would follow them as if they were "
        "newer. Give --append to accept that, or import under another --channel or --bot."
    )
