"""Images and files, which are kept outside their messages' rows, once for each channel and digest.

A row's blocks hold references in their place. Nothing here runs a statement for a message that has
no attachment.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from sqlalchemy import Connection, bindparam, exists, select

from store.db.directory import id_of
from store.db.engine.statements import Statement, insert_many
from store.db.rows import media, message_media
from store.providers.media import detaching, references
from store.providers.media.references import Reference
from store.values import Message

_DIGESTS_PER_QUERY = 50
_PAGE_BYTES = 8_000_000

_IS_FILE = (media.c.channel_id == bindparam("channel")) & (media.c.digest == bindparam("file"))
_IS_STORED = Statement(select(media.c.digest).where(_IS_FILE))
_DELETE_IF_UNUSED = Statement(
    media.delete().where(
        _IS_FILE,
        ~exists().where(
            message_media.c.channel_id == bindparam("channel"),
            message_media.c.digest == bindparam("file"),
        ),
    )
)


def save(conn: Connection, channel_id: int, seq: int, files: dict[str, bytes]) -> None:
    """Store the attachments of a stored message in a locked channel. They are given by digest."""
    for digest, data in files.items():
        if not _IS_STORED.rows(conn, {"channel": channel_id, "file": digest}):
            insert_many(conn, media, [{"channel_id": channel_id, "digest": digest, "data": data}])
    uses = [{"channel_id": channel_id, "seq": seq, "digest": digest} for digest in files]
    insert_many(conn, message_media, uses)


def release(conn: Connection, gone: Iterable[Any]) -> None:
    """Erase the attachments of these deleted rows, unless another message has them too."""
    used = {
        (r.channel_id, each.facts.digest) for r in gone for each in references.in_json(r.blocks)
    }
    _DELETE_IF_UNUSED.run_many(conn, [{"channel": id, "file": file} for id, file in sorted(used)])


def edited(conn: Connection, old: Any, blocks: str | None, format: str | None) -> str | None:
    """Exchange the attachments of the row `old` for those in new blocks. Gives what to store."""
    place = {"channel_id": old.channel_id, "seq": old.seq}
    if references.in_json(old.blocks):
        conn.execute(message_media.delete().filter_by(**place))
    if blocks:
        blocks, files = detaching.detached(blocks, format)
        save(conn, old.channel_id, old.seq, files)
    release(conn, [old])
    return blocks


def whole(conn: Connection, bot: str, messages: Sequence[Message]) -> list[Message]:
    """The same messages, with their original content."""
    wanted: dict[str, set[Reference]] = defaultdict(set)
    holders = []
    for index, message in enumerate(messages):
        if type(message.content) is not str and (held := references_of(message)):
            wanted[message.channel].update(held)
            holders.append(index)
    found = {key: originals(conn, id_of(conn, bot, key) or 0, wanted[key]) for key in wanted}
    result = list(messages)
    for index in holders:
        message = result[index]
        content = detaching.attached(message.content, found[message.channel])
        result[index] = replace(message, content=content)
    return result


def references_of(message: Message) -> list[Reference]:
    return list(detaching.references_in(message.content))


def original(conn: Connection, channel_id: int, blocks: str | None) -> str | None:
    """A row's blocks as they were given to the writer."""
    if not blocks or not (held := references.in_json(blocks)):
        return blocks
    found = originals(conn, channel_id, held)
    return detaching.encode(detaching.attached(json.loads(blocks), found)) if found else blocks


def first_few(rows: Sequence[Any]) -> list[Any]:
    """The start of a page of rows, cut short where their attachments would fill the memory."""
    sizes = (sum(each.facts.size for each in references.in_json(row.blocks)) for row in rows)
    return list(rows[: 1 + sum(total <= _PAGE_BYTES for total in accumulate(sizes))])


def originals(
    conn: Connection, channel_id: int, wanted: Iterable[Reference]
) -> dict[Reference, str]:
    """The text that each reference stands for. One whose file is not stored is left out."""
    by_digest = defaultdict(set)
    for reference in wanted:
        by_digest[reference.facts.digest].add(reference)
    return {
        reference: reference.original(data)
        for digest, data in _files(conn, channel_id, list(by_digest))
        for reference in by_digest[digest]
    }


def _files(conn: Connection, channel_id: int, digests: list[str]) -> Iterator[Any]:
    in_channel = select(media.c.digest, media.c.data).where(media.c.channel_id == channel_id)
    for start in range(0, len(digests), _DIGESTS_PER_QUERY):
        some = digests[start : start + _DIGESTS_PER_QUERY]
        yield from conn.execute(in_channel.where(media.c.digest.in_(some)))
