"""An imported message between its reader and its row: checked, counted, and flat."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from store import batching, inputs, tokens
from store.db.transfer.records import Line
from store.errors import InvalidInputError
from store.importers.values import ImportEntry
from store.sizes import body_tokens
from store.values import ModelCall

BATCH = 500  # larger ones live long enough to set off full garbage collections
BATCH_CHARACTERS = 2_000_000
_TURN = 200


class Staged(NamedTuple):
    """Made only of what `marshal` can write, so times are ISO text."""

    channel: str
    record: int  # from 1, and shared by the halves of a pair; 0 in an export, which has no pairs
    mark: bytes
    characters: int
    dm: bool | None
    guild_id: str | None
    calls: tuple[tuple[str, str, str], ...]
    results: tuple[tuple[str, bool, str | None], ...]
    # From here to `rewound` they are columns of `history_messages`.
    role: str
    author_id: str | None
    author: str | None
    message_id: str | None
    reply_to: str | None
    sent_at: str | None
    edited_at: str | None
    tokens: int
    tokens_estimated: bool
    format: str | None
    text: str
    blocks: str | None
    metadata: str | None
    stop_reason: str | None = None
    response_id: str | None = None
    rewound: bool | None = None
    turn: bytes | None = None  # a pickled `ModelCall`


_COLUMNS = Staged._fields[Staged._fields.index("role") : -1]
_ALWAYS = ("sent_at", "message_id", "blocks")  # the writer looks at these

# A log has the same few channels and people over and over.
_name = lru_cache(maxsize=4096, typed=True)(inputs.identifier)

M = TypeVar("M", ImportEntry, Staged, Line)


def mark(role: str, text: str, blocks: str | None) -> bytes:
    return hashlib.blake2b(f"{role}:{text or blocks}".encode(), digest_size=8).digest()


def rows_of(batch: list[Staged]) -> list[dict[str, Any]]:
    """For the writer. Most columns are empty in a whole batch, and are left out to save time."""
    columns = dict(zip(Staged._fields, zip(*batch, strict=True), strict=True))
    for name in ("sent_at", "edited_at"):
        columns[name] = tuple([at and datetime.fromisoformat(at) for at in columns[name]])
    names = [n for n in _COLUMNS if n in _ALWAYS or columns[n].count(None) < len(batch)]
    rows = zip(*(columns[name] for name in names), strict=True)
    return [*map(dict, map(zip, repeat(names), rows))]


def stage(
    entries: Iterable[ImportEntry], price: Callable[[ModelCall, datetime | None], None]
) -> Iterator[Staged]:
    """What `drafts.draft` does for a live message. Call `tokens.wait()` first."""
    record, place = 0, None
    # Reading, counting and checking are faster in turns, as each then stays in the CPU's caches.
    for batch in in_batches(entries, _TURN):
        estimated = not tokens.exact()
        counts = [body_tokens(entry.body) for entry in batch]
        staged = []
        for entry, count in zip(batch, counts, strict=True):
            record += entry.place != place
            place = entry.place
            if entry.turn:
                price(entry.turn, entry.at)
            try:
                staged.append(_staged(entry, record, count, estimated))
            except InvalidInputError as error:
                raise InvalidInputError(f"{place}: {error}") from None
        yield from staged


def _staged(entry: ImportEntry, record: int, count: int, estimated: bool) -> Staged:
    _, channel, body, author, author_id, id, reply_to, at, edited, dm, guild, extras, turn = entry
    role, text, content, format, calls, results = body
    blocks = None if content is None else inputs.encode(content, "The message")
    metadata = None if extras is None else inputs.metadata(extras)
    return Staged(
        _name(channel, "channel"),
        record,
        mark(role, text, blocks),
        len(text) + len(blocks or "") + len(metadata or ""),
        dm,
        _name(guild, "guild_id") if guild else None,
        calls and tuple(call[:] for call in calls),
        results and tuple(result[:] for result in results),
        role,
        _name(author_id, "author_id") if author_id else None,
        _name(author, "author") if author else None,
        inputs.identifier(id, "message_id") if id else None,
        inputs.identifier(reply_to, "reply_to") if reply_to else None,
        _iso(at) if at else None,
        _iso(edited) if edited else None,
        count,
        estimated,
        format,
        text,
        blocks,
        metadata,
        turn.stop_reason if turn else None,
        turn.response_id if turn else None,
        None,
        pickle.dumps(turn) if turn else None,
    )


def _iso(at: datetime) -> str:
    is_ready = at.tzinfo is UTC and 1 < at.year < 9999
    return (at if is_ready else inputs.in_utc(at, "The time")).isoformat()


def in_batches(messages: Iterable[M], most: int) -> Iterator[list[M]]:
    return batching.in_batches(messages, most, attrgetter("characters"), BATCH_CHARACTERS)
