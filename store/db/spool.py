"""Drafts that wait in a temporary file for their import.

So a file of any size is read, checked and counted before the store is locked, and its messages
come back channel by channel, however they were interleaved.
"""

import hashlib
import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from store.errors import StorageError
from store.values import Body, Call, Draft, Result

_CREATE = """CREATE TABLE drafts (n INTEGER PRIMARY KEY, channel, record, at, mark, role, author,
    person, message_id, rest)"""
_REPEATED_IDS = """SELECT n FROM (SELECT n, row_number() OVER (PARTITION BY {} ORDER BY n) AS nth
    FROM drafts WHERE message_id IS NOT NULL) WHERE nth > 1"""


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
        self._file.execute("PRAGMA journal_mode = OFF")
        self._file.execute(_CREATE)
        self.repeats = 0

    def close(self) -> None:
        self._file.close()

    def add(self, drafts: Iterable[tuple[int, Draft]]) -> None:
        """Each draft comes with the number of its record, which the halves of a pair share."""
        rows = (_row(record, draft) for record, draft in drafts)
        self._write("INSERT INTO drafts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def seal(self) -> None:
        """Drop what was logged twice. Other messages that share an id are kept, without it."""
        logged_twice = _REPEATED_IDS.format("channel, message_id, mark")
        self.repeats = self._write(f"DELETE FROM drafts WHERE n IN ({logged_twice})")
        sharing = _REPEATED_IDS.format("channel, message_id")
        self._write(f"UPDATE drafts SET message_id = NULL WHERE n IN ({sharing})")
        self._write("CREATE INDEX by_channel ON drafts (channel)")

    def _write(self, sql: str, rows: Iterable[tuple[Any, ...]] | None = None) -> int:
        try:
            cursor = self._file.execute(sql) if rows is None else self._file.executemany(sql, rows)
            return cursor.rowcount
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"An import needs temporary space ({error}). Point TMPDIR at a disk with room."
            ) from error

    def conversations(self) -> Iterator[Conversation]:
        """In the order of their keys, which is the order that channels are locked in."""
        for (channel,) in self._file.execute("SELECT DISTINCT channel FROM drafts ORDER BY 1"):
            yield self._survey(channel)

    def _survey(self, channel: str) -> Conversation:
        digest = hashlib.blake2b(digest_size=16)
        people: set[str] = set()
        size = ids = steps = later = earlier = 0
        last_record = last_at = None
        rows = self._select("record, at, mark, person, message_id", channel)
        for record, at, said, person, message_id in rows:
            size += 1
            ids += message_id is not None
            digest.update(said + f"{at}{message_id}".encode())
            if person and len(people) < 2:
                people.add(person)
            if last_record is not None and record != last_record:
                steps += 1
                later += not (at and last_at) or at > last_at
                earlier += bool(at and last_at) and at < last_at
            last_record, last_at = record, at
        newest_first = not later and earlier > 0 and earlier * 3 >= steps
        return Conversation(
            channel, size, digest.hexdigest(), len(people) > 1, ids == size, newest_first
        )

    def said(self, conversation: Conversation) -> Iterator[Said]:
        rows = self._select(
            "mark, role, author, at", conversation.channel, conversation.newest_first
        )
        return map(Said._make, rows)

    def drafts(self, conversation: Conversation) -> Iterator[Draft]:
        columns = "channel, at, role, author, message_id, rest"
        for row in self._select(columns, conversation.channel, conversation.newest_first):
            yield _draft(*row)

    def _select(self, columns: str, channel: str, backwards: bool = False) -> sqlite3.Cursor:
        order = "record DESC, n" if backwards else "n"
        sql = f"SELECT {columns} FROM drafts WHERE channel = ? ORDER BY {order}"
        return self._file.execute(sql, [channel])


def _row(record: int, draft: Draft) -> tuple[Any, ...]:
    body = draft.body
    rest: tuple[Any, ...] = (
        body.text,
        body.format,
        body.calls and tuple(map(tuple, body.calls)),
        body.results and tuple(map(tuple, body.results)),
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
    return (
        draft.channel,
        record,
        draft.at and draft.at.isoformat(),
        mark(body.role, body.text, draft.blocks_json),
        body.role,
        draft.author,
        (draft.author_id or draft.author) if body.role == "user" else None,
        draft.message_id,
        marshal.dumps(rest),
    )


def _draft(
    channel: str, at: str | None, role: Any, author: str | None, message_id: str | None, rest: bytes
) -> Draft:
    text, format, calls, results, *columns = marshal.loads(rest)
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
