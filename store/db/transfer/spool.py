"""Rows that wait in a temporary file for their import.

So a file of any size is read, checked and counted before the store is locked, and its messages
come back channel by channel, however they were interleaved.
"""

import hashlib
import marshal
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from store.db.transfer.incoming import IncomingRow
from store.errors import StorageError

# A chunk is the messages of one channel that came between two flushes. A row each is far slower.
_SET_UP = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE chunks (n INTEGER PRIMARY KEY, channel, messages);
    CREATE INDEX by_channel ON chunks (channel);
    CREATE TABLE ids (channel, id, content, PRIMARY KEY (channel, id, content)) WITHOUT ROWID;
"""
_FLUSH_BYTES = 8_000_000
_BYTES_BESIDE_TEXT = 400
_IDS_PER_QUERY = 500
_Plain = tuple[Any, ...]  # the fields of an `IncomingRow`
_SURVEYED = itemgetter("role", "author_id", "author", "message_id", "sent_at")


class SpooledChannel(NamedTuple):
    channel: str
    size: int
    digest: str
    is_group: bool
    has_ids: bool  # every message has one
    newest_first: bool
    is_whole: bool = False  # see `ChatDetails`


class RunningDigest:
    """Stands for a conversation as it was read, up to some message."""

    def __init__(self) -> None:
        self._hash = hashlib.blake2b(digest_size=16)

    def add(self, content: bytes, at: str | None, id: str | None) -> None:
        self._hash.update(content + f"{at}{id}".encode())

    def so_far(self) -> str:
        return self._hash.hexdigest()


class Spool:
    def __init__(self) -> None:
        # With no name, SQLite makes a private file that is gone once closed.
        self._file = sqlite3.connect("", check_same_thread=False)
        self._file.executescript(_SET_UP)
        self.repeats = 0

    def close(self) -> None:
        self._file.close()

    def add(self, messages: Iterable[IncomingRow]) -> None:
        # marshal takes only plain tuples, and the garbage collector soon leaves those alone.
        waiting: defaultdict[str, list[_Plain]] = defaultdict(list)
        size, last_record = 0, None
        try:
            for message in messages:
                if size > _FLUSH_BYTES and message.record != last_record:
                    self._flush(waiting)
                    size = 0
                waiting[message.channel].append(message[:])
                size += message.characters + _BYTES_BESIDE_TEXT
                last_record = message.record
            self._flush(waiting)
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"An import needs temporary space ({error}). Point TMPDIR at a disk with room."
            ) from error

    def _flush(self, waiting: dict[str, list[_Plain]]) -> None:
        chunks = [
            (channel, marshal.dumps(self._admit(channel, chunk)))
            for channel, chunk in waiting.items()
        ]
        self._file.executemany("INSERT INTO chunks VALUES (NULL, ?, ?)", chunks)
        waiting.clear()

    def _admit(self, channel: str, plain: list[_Plain]) -> list[_Plain]:
        """Drop what was logged twice. Other messages that share an id are kept, without it."""
        chunk = [*map(IncomingRow._make, plain)]
        offered = [id for message in chunk if (id := message.row["message_id"])]
        if not offered:
            return plain
        digests = self._digests(channel, offered)
        admitted, noted = [], []
        for before, message in zip([None, *chunk], chunk, strict=False):
            id, content = message.row["message_id"], message.digest
            if before and message.record and message.record == before.record:
                id, content = (
                    before.row["message_id"],
                    before.digest + content,
                )  # a reply goes by its prompt
            if id:
                if content in digests[id]:
                    self.repeats += 1
                    continue
                if digests[id]:
                    message = message._replace(row=message.row | {"message_id": None})
                digests[id].add(content)
                noted.append((channel, id, content))
            admitted.append(message[:])
        self._file.executemany("INSERT INTO ids VALUES (?, ?, ?)", noted)
        return admitted

    def _digests(self, channel: str, ids: list[str]) -> defaultdict[str, set[bytes]]:
        """What was said under these ids in earlier chunks."""
        digests = defaultdict(set)
        for start in range(0, len(ids), _IDS_PER_QUERY):
            some = ids[start : start + _IDS_PER_QUERY]
            slots = ",".join("?" * len(some))
            sql = f"SELECT id, content FROM ids WHERE channel = ? AND id IN ({slots})"
            for id, known in self._file.execute(sql, [channel, *some]):
                digests[id].add(known)
        return digests

    def conversations(self) -> Iterator[SpooledChannel]:
        """In the order of their keys, which is the order that channels are locked in."""
        for (channel,) in self._file.execute("SELECT DISTINCT channel FROM chunks ORDER BY 1"):
            yield self._survey(channel)

    def _survey(self, channel: str) -> SpooledChannel:
        digest = RunningDigest()
        people: set[str] = set()
        size = ids = steps = later = earlier = 0
        last_record = last_at = None
        for chunk in self._chunks(channel):
            size += len(chunk)
            for _, record, content, _, row, *_ in chunk:
                role, author_id, author, id, at = _SURVEYED(row)
                ids += id is not None
                digest.add(content, at, id)
                if role == "user" and len(people) < 2 and (author_id or author):
                    people.add(author_id or author)
                if not later and last_record is not None and record != last_record:
                    steps += 1
                    if not (at and last_at) or at > last_at:
                        later += 1
                    elif at < last_at:
                        earlier += 1
                last_record, last_at = record, at
        newest_first = not later and earlier > 0 and earlier * 3 >= steps
        return SpooledChannel(
            channel, size, digest.so_far(), len(people) > 1, ids == size, newest_first
        )

    def read(self, conversation: SpooledChannel) -> Iterator[IncomingRow]:
        """Its messages, oldest first.

        In one that is turned round, the halves of a pair keep their order: no record spans chunks.
        """
        backwards = conversation.newest_first
        for packed in self._chunks(conversation.channel, backwards):
            chunk = map(IncomingRow._make, packed)
            yield from sorted(chunk, key=attrgetter("record"), reverse=True) if backwards else chunk

    def _chunks(self, channel: str, backwards: bool = False) -> Iterator[list[_Plain]]:
        sql = f"SELECT messages FROM chunks WHERE channel = ? ORDER BY n {'DESC' * backwards}"
        return (marshal.loads(packed) for (packed,) in self._file.execute(sql, [channel]))
