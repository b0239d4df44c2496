"""The row of an imported or restored message, on its way through the spool to the writer."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from store import batching, drafts, inputs
from store.db.messages.calls import Calls, Results
from store.db.writing.writer import PendingRow
from store.errors import InvalidInputError
from store.importers.values import ImportEntry
from store.values import ModelCall

BATCH = 500  # larger ones live long enough to set off full garbage collections
BATCH_CHARACTERS = 2_000_000
_COUNTED_AT_ONCE = 200
_TIMES = ("sent_at", "edited_at")

T = TypeVar("T")


class IncomingRow(NamedTuple):
    """Made only of what `marshal` can write, which is quicker than `pickle`."""

    channel: str
    record: int  # from 1, and shared by the halves of a pair; 0 in an export, which has no pairs
    digest: bytes  # of what it says
    characters: int
    row: dict[str, Any]  # columns of `history_messages`, with times as ISO text
    calls: Calls
    results: Results
    dm: bool | None = None
    guild_id: str | None = None
    turn: bytes | None = None  # a pickled `ModelCall`


def digest(role: str, text: str, blocks: str | None) -> bytes:
    return hashlib.blake2b(f"{role}:{text or blocks}".encode(), digest_size=8).digest()


def packed(channel: str, record: int, pending: PendingRow, *details: Any) -> IncomingRow:
    """`details` are the last three fields. The row is changed."""
    row, calls, results = pending
    for name in _TIMES:
        row[name] = row[name] and row[name].isoformat()
    return IncomingRow(
        channel,
        record,
        digest(row["role"], row["text"], row["blocks"]),
        len(row["text"]) + len(row["blocks"] or "") + len(row["metadata"] or ""),
        row,
        calls and [call[:] for call in calls],  # a slice of a named tuple is a plain one
        results and [result[:] for result in results],
        *details,
    )


def unpacked(message: IncomingRow) -> PendingRow:
    row = message.row.copy()
    for name in _TIMES:
        row[name] = row[name] and datetime.fromisoformat(row[name])
    return PendingRow(row, message.calls, message.results)


def of_entries(
    entries: Iterable[ImportEntry], price: Callable[[ModelCall, datetime | None], None]
) -> Iterator[IncomingRow]:
    """Check and count what a reader found, as a live message is. Call `tokens.wait()` first."""
    record, place = 0, None
    # To read many and then count many is quicker, since each job then stays in the CPU's caches.
    for batch in in_batches(entries, _COUNTED_AT_ONCE):
        rows = []
        for entry in batch:
            record += entry.place != place
            place = entry.place
            if entry.turn:
                price(entry.turn, entry.at)
            try:
                rows.append(_of_entry(entry, record))
            except InvalidInputError as error:
                raise InvalidInputError(f"{place}: {error}") from None
        yield from rows


def _of_entry(entry: ImportEntry, record: int) -> IncomingRow:
    body, turn = entry.body, entry.turn
    draft = drafts.draft(
        entry.channel,
        body,
        author=entry.author,
        author_id=entry.author_id,
        message_id=entry.message_id,
        reply_to=entry.reply_to,
        at=entry.at,
        dm=entry.dm,
        guild_id=entry.guild_id,
        metadata=entry.metadata,
        turn=turn,
    )
    row = drafts.row_of(draft)
    row["edited_at"] = inputs.moment(entry.edited_at, "The time of its edit")
    pending, call = PendingRow(row, body.calls, body.results), turn and pickle.dumps(turn)
    return packed(draft.channel, record, pending, draft.dm, draft.guild_id, call)


def in_batches(messages: Iterable[T], most: int) -> Iterator[list[T]]:
    """Each must have its size in `characters`."""
    return batching.in_batches(messages, most, attrgetter("characters"), BATCH_CHARACTERS)
