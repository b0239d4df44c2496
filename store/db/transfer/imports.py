"""Stores what a reader found: all of it or none, and nothing twice."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from sqlalchemy import Connection, bindparam, func

from store import tokens
from store.batching import in_batches
from store.db import rows
from store.db.conversations import rewinding
from store.db.directory import ChannelState, find_channels, lock_channels
from store.db.engine.database import Database
from store.db.engine.statements import Statement, insert_many
from store.db.messages.totals import IMPORT_LABEL
from store.db.transfer import incoming, missing
from store.db.transfer.incoming import IncomingRow
from store.db.transfer.spool import Spool, SpooledChannel
from store.db.writing import cursors, turns, writer
from store.db.writing.cursors import ChannelCursor
from store.importers.values import ChatDetails, ImportReport, Preview, Reading
from store.progress import Count, Progress
from store.providers.prices import Prices
from store.questions import LogLinker
from store.values import ModelCall

T = TypeVar("T")

_LOOKUP = 500
_PREVIEW = 6
_PREVIEW_CHARACTERS = 70

# A title or an owner that the channel has already is kept.
_FILL_DETAILS = Statement(
    rows.channels.update()
    .where(rows.channels.c.id == bindparam("channel_id"))
    .values(
        title=func.coalesce(rows.channels.c.title, bindparam("new_title")),
        owner_id=func.coalesce(rows.channels.c.owner_id, bindparam("new_owner")),
    )
)


@dataclass
class ImportCounts:
    """An import's report, while it is under way."""

    reading: Reading
    progress: Progress | None = None
    total: int = 0  # the messages to go through, where that is known
    channels: int = 0
    already_there: int = 0
    roles: Counter[str] = field(default_factory=Counter)
    preview: list[Preview] = field(default_factory=list)

    def add(self, roles: Iterable[str], first: Iterable[Preview]) -> None:
        """Count messages that were added. `first` is read only as far as the preview needs."""
        self.roles.update(roles)
        for shown in islice(first, _PREVIEW - len(self.preview)):
            self.preview.append(shown._replace(text=shown.text[:_PREVIEW_CHARACTERS]))

    def tell(self) -> None:
        if self.progress:
            done = self.roles.total() + self.already_there
            self.progress("Storing", Count.of(done, done / self.total if self.total else None))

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


def store(
    database: Database,
    bot: str,
    reading: Reading,
    prices: Prices,
    *,
    append: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    tokens.wait()
    counts = ImportCounts(reading, progress)
    transact = database.read if dry_run else database.write
    with closing(Spool()) as spool:
        spool.add(_read(counts, prices))
        reading.skip("logged twice under one id", spool.repeats)
        transact(merge, bot, spool, counts, append=append, dry_run=dry_run).result()
    return counts.report(dry_run)


def _read(counts: ImportCounts, prices: Prices) -> Iterator[IncomingRow]:
    reading, untimed = counts.reading, 0
    for message in incoming.of_entries(reading.entries, partial(_price, reading, prices)):
        untimed += message.row["sent_at"] is None
        counts.total += 1
        yield message
        if counts.progress and counts.total % incoming.BATCH == 0:
            counts.progress("Reading", Count.of(counts.total, reading.share and reading.share()))
    if untimed:
        reading.note(f"Messages with no time, which count towards no day: {untimed:,}.")


def _price(reading: Reading, prices: Prices, turn: ModelCall, at: datetime | None) -> None:
    """At the prices of the call's own day."""
    turn.label = IMPORT_LABEL
    if turn.usage.cost_usd is None:
        turn.usage = replace(turn.usage, cost_usd=prices.cost(turn, at or datetime.now(UTC)))
    if at is None:
        reading.note(
            f"Model calls with no time are labelled {IMPORT_LABEL!r}. Reports show them under "
            "today, but `stats` counts them towards no period."
        )


def merge(
    conn: Connection,
    bot: str,
    spool: Spool,
    counts: ImportCounts,
    *,
    append: bool,
    dry_run: bool = False,
) -> None:
    """Add what is new in each of the spool's conversations."""
    for group in in_batches(_conversations(spool, counts.reading), _LOOKUP):
        _merge_group(conn, bot, group, spool, counts, append, dry_run)


def _conversations(spool: Spool, reading: Reading) -> Iterator[SpooledChannel]:
    for conversation in spool.conversations():
        heading = reading.headings.get(conversation.channel)
        is_whole = heading and heading.is_whole
        yield conversation._replace(newest_first=False, is_whole=True) if is_whole else conversation


def _merge_group(
    conn: Connection,
    bot: str,
    group: list[SpooledChannel],
    spool: Spool,
    counts: ImportCounts,
    append: bool,
    dry_run: bool,
) -> None:
    keys = [conversation.channel for conversation in group]
    found = find_channels(conn, bot, keys) if dry_run else lock_channels(conn, bot, keys)
    ends = cursors.of_locked(conn, found.values())

    def hide_branch(channel: ChannelState, first_id: str) -> None:
        counts.reading.note("Branches that were given up since the last import are hidden.")
        if not dry_run:
            rewinding.rewind(conn, bot, channel.key, first_id)
            ends.update(cursors.of_locked(conn, [channel]))

    lacking = missing.by_conversation(conn, group, found, spool, append, hide_branch)
    new = chain.from_iterable(lacking)
    left = sum(conversation.size for conversation in group)
    links = LogLinker()
    for batch in incoming.in_batches(new, incoming.BATCH):
        if not dry_run:
            _write(conn, bot, batch, ends, links)
        left -= len(batch)
        counts.add([message.row["role"] for message in batch], map(_preview, batch))
        counts.tell()
    if not dry_run:
        _finish_channels(conn, group, found, ends)
        _fill_details(conn, found, counts.reading.headings)
    counts.channels += len(group)
    if left:
        counts.already_there += left
        counts.tell()
    if any(conversation.newest_first for conversation in group):
        counts.reading.note("Messages that were listed newest first were put in order of time.")


def _write(
    conn: Connection,
    bot: str,
    batch: list[IncomingRow],
    ends: dict[str, ChannelCursor],
    links: LogLinker,
) -> None:
    placed, calls = [], []
    for message in batch:
        pending, cursor = incoming.unpacked(message), ends[message.channel]
        row = pending.row
        cursor.place(row, message.calls, message.dm, message.guild_id)
        question = links.link(*pending, cursor.exchange)
        placed.append(pending)
        if message.turn:
            about = {"seq": row["seq"], **turns.whose(question)}
            turn = pickle.loads(message.turn)
            calls.append(turns.row_of(bot, cursor.channel_id, turn, row["sent_at"], **about))
    writer.write(conn, placed)
    insert_many(conn, rows.turns, calls)


def _fill_details(
    conn: Connection, found: dict[str, ChannelState], headings: dict[str, ChatDetails]
) -> None:
    filled = [
        {"channel_id": channel.id, "new_title": heading.title, "new_owner": heading.owner_id}
        for key, channel in found.items()
        if (heading := headings.get(key)) and (heading.title or heading.owner_id)
    ]
    _FILL_DETAILS.run_many(conn, filled)


def _preview(message: IncomingRow) -> Preview:
    at = datetime.fromisoformat(message.row["sent_at"]) if message.row["sent_at"] else None
    return Preview(
        message.channel, message.row["role"], message.row["author"], at, message.row["text"]
    )


def _finish_channels(
    conn: Connection,
    group: list[SpooledChannel],
    found: dict[str, ChannelState],
    ends: dict[str, ChannelCursor],
) -> None:
    """Move on the channels that grew, and note which of their messages were imported."""
    grown, runs = [], []
    for conversation in group:
        channel, cursor = found[conversation.channel], ends[conversation.channel]
        if cursor.last_seq == channel.last_seq:
            continue
        if conversation.is_group:
            cursor.is_dm = False
        elif channel.is_dm is not None:
            cursor.is_dm = channel.is_dm
        grown.append(cursor)
        seqs = {"first_seq": channel.last_seq + 1, "last_seq": cursor.last_seq}
        runs.append(seqs | {"channel_id": channel.id, "digest": conversation.digest})
    writer.save_cursors(conn, grown)
    insert_many(conn, rows.import_runs, runs)
