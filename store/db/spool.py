"""Drafts that wait in a temporary file for their import.

So a file of any size is read, checked and counted before the store is locked, and its messages
come back channel by channel, however they were interleaved.
"""

import hashlib
import marshal
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple

from store.errors import StorageError
from store.values import Body, Call, Draft, Result

# A chunk is the drafts of one channel that came between two flushes. A row each is far slower.
_SET_UP = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE chunks (n INTEGER PRIMARY KEY, channel, drafts);
    CREATE INDEX by_channel ON chunks (channel);
    CREATE TABLE ids (channel, id, mark, PRIMARY KEY (channel, id, mark)) WITHOUT ROWID;
"""
_FLUSH_BYTES = 8_000_000
_BYTES_BESIDE_TEXT = 400

# The record's number, the mark, role, author, time, person and message id, and then the rest.
_Packed = tuple[int, bytes, Any, str | None, str | None, str | None, str | None, Any]


class Conversation(NamedTuple):
    channel: str
    size: int
    digest: str
    is_group: bool
    has_ids: bool  # every message has one
    newest_first: bool


class Said(NamedTuple):
    """What makes two messages the same, short of an id."""

    mark: bytes
    role: str
    author: str | None
    at: str | None


def mark(role: str, text: str, blocks_json: str | None) -> bytes:
    return hashlib.blake2b(f"{role}:{text or blocks_json}".encode(), digest_size=8).digest()


class Spool:
    def __init__(self) -> None:
        # With no name, SQLite makes a private file that is gone once closed.
        self._file = sqlite3.connect("", check_same_thread=False)
        self._file.executescript(_SET_UP)
        self.repeats = 0

    def close(self) -> None:
        self._file.close()

    def add(self, drafts: Iterable[tuple[int, Draft]]) -> None:
        """Each draft comes with the number of its record, which the halves of a pair share."""
        waiting: defaultdict[str, list[_Packed]] = defaultdict(list)
        size, last_record = 0, None
        try:
            for record, draft in drafts:
                if size > _FLUSH_BYTES and record != last_record:
                    self._flush(waiting)
                    size = 0
                said = mark(draft.body.role, draft.body.text, draft.blocks_json)
                if draft.message_id is None or self._admit(draft, said):
                    waiting[draft.channel].append(_pack(record, said, draft))
                size += draft.characters + _BYTES_BESIDE_TEXT
                last_record = record
            self._flush(waiting)
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"An import needs temporary space ({error}). Point TMPDIR at a disk with room."
            ) from error

    def _admit(self, draft: Draft, said: bytes) -> bool:
        """Refuse what was logged twice. Other messages that share an id are kept, without it."""
        key = draft.channel, draft.message_id
        shared = self._file.execute("SELECT 1 FROM ids WHERE channel = ? AND id = ?", key)
        if shared.fetchone():
            draft.message_id = None
        new = self._file.execute("INSERT OR IGNORE INTO ids VALUES (?, ?, ?)", (*key, said))
        self.repeats += not new.rowcount
        return bool(new.rowcount)

    def _flush(self, waiting: dict[str, list[_Packed]]) -> None:
        chunks = ((channel, marshal.dumps(packed)) for channel, packed in waiting.items())
        self._file.executemany("INSERT INTO chunks VALUES (NULL, ?, ?)", chunks)
        waiting.clear()

    def conversations(self) -> Iterator[Conversation]:
        """In the order of their keys, which is the order that channels are locked in."""
        for (channel,) in self._file.execute("SELECT DISTINCT channel FROM chunks ORDER BY 1"):
            yield self._survey(channel)

    def _survey(self, channel: str) -> Conversation:
        digest = hashlib.blake2b(digest_size=16)
        people: set[str] = set()
        size = ids = steps = later = earlier = 0
        last_record = None
        last_at = ""
        for record, said, _, _, at, person, message_id, _ in self._read(channel):
            size += 1
            ids += message_id is not None
            digest.update(said + f"{at}{message_id}".encode())
            if person and len(people) < 2:
                people.add(person)
            if last_record is not None and record != last_record:
                steps += 1
                if not (at and last_at) or at > last_at:
                    later += 1
                elif at < last_at:
                    earlier += 1
            last_record, last_at = record, at or ""
        newest_first = not later and earlier > 0 and earlier * 3 >= steps
        return Conversation(
            channel, size, digest.hexdigest(), len(people) > 1, ids == size, newest_first
        )

    def said(self, conversation: Conversation) -> Iterator[Said]:
        for packed in self._read(conversation.channel, conversation.newest_first):
            yield Said._make(packed[1:5])

    def drafts(self, conversation: Conversation) -> Iterator[Draft]:
        for packed in self._read(conversation.channel, conversation.newest_first):
            yield _unpack(conversation.channel, packed)

    def _read(self, channel: str, backwards: bool = False) -> Iterator[_Packed]:
        """Backwards, the halves of a pair keep their order. No record spans two chunks."""
        sql = f"SELECT drafts FROM chunks WHERE channel = ? ORDER BY n {'DESC' * backwards}"
        for (chunk,) in self._file.execute(sql, [channel]):
            packed = marshal.loads(chunk)
            yield from sorted(packed, key=itemgetter(0), reverse=True) if backwards else packed


def _pack(record: int, said: bytes, draft: Draft) -> _Packed:
    role, text, _, format, calls, results = draft.body
    rest = (
        text,
        format,
        calls and [(*call,) for call in calls],
        results and [(*result,) for result in results],
        draft.tokens,
        draft.tokens_estimated,
        draft.blocks_json,
        draft.metadata_json,
        draft.author_id,
        draft.reply_to,
        draft.edited_at and draft.edited_at.isoformat(),
        draft.dm,
        draft.guild_id,
    )
    at = draft.at.isoformat() if draft.at else None
    person = (draft.author_id or draft.author) if role == "user" else None
    return record, said, role, draft.author, at, person, draft.message_id, rest


def _unpack(channel: str, packed: _Packed) -> Draft:
    _, _, role, author, at, _, message_id, rest = packed
    text, format, calls, results, *columns = rest
    tokens, estimated, blocks, metadata, author_id, reply_to, edited_at, dm, guild_id = columns
    if calls or results:
        calls, results = tuple(map(Call._make, calls)), tuple(map(Result._make, results))
    return Draft(
        channel,
        Body(role, text, None, format, calls, results),
        tokens,
        estimated,
        blocks,
        metadata,
        author,
        author_id,
        message_id,
        reply_to,
        datetime.fromisoformat(at) if at else None,
        datetime.fromisoformat(edited_at) if edited_at else None,
        dm,
        guild_id,
    )
