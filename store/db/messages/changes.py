"""Changing what is stored: links, edits, annotations, deletes and resets. Old text is not kept."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select

from store import drafts, inputs, providers, tokens
from store.db.directory import find_channel, lock_channel
from store.db.engine.database import Database
from store.db.engine.statements import upsert
from store.db.erasure import scrubbing
from store.db.memory import summaries
from store.db.messages import calls, lookup, media, removal
from store.db.rows import channels, message_ids, messages, turns
from store.db.search import index
from store.db.writing import late
from store.errors import InvalidInputError
from store.values import Id, Message, MessageDraft, ParsedMessage

_SHORTEST_ECHO = 30
_BETWEEN_SENTENCES = re.compile(r"(?<=[.!?])\s+|\n+")


def link(conn: Connection, bot: str, message: Message, ids: Sequence[Id]) -> None:
    """Give a message more ids, and catch up on what the platform said about them meanwhile."""
    wanted = [inputs.identifier(each, "message_id") for each in ids]
    channel = find_channel(conn, bot, message.channel, lock=True)
    if channel is None or not wanted:
        return
    row = lookup.find(conn, channel.id, message)
    if row is None:  # it was deleted, and its echoes must stay out as well
        _remember(conn, channel.id, wanted, None)
        return
    gone = []
    for each in wanted:
        holder = lookup.find(conn, channel.id, each)
        if holder is None and conn.scalar(
            select(func.count()).where(lookup.is_id(channel.id, each))
        ):
            gone.append(row.seq)
        elif holder is not None and holder.seq != row.seq:
            if not _is_echo(conn, holder, row, is_last_piece=each in wanted[1:][-1:]):
                raise InvalidInputError(
                    f"message_id {each} belongs to message {holder.seq} of the channel. "
                    "Pass only the ids that this message was sent under."
                )
            gone.append(holder.seq)
            conn.execute(
                message_ids.update().where(lookup.is_id(channel.id, each)).values(seq=row.seq)
            )
    _remember(conn, channel.id, wanted, row.seq)
    _update(conn, row, message_id=row.message_id or wanted[0])
    removal.remove_seqs(conn, channel, gone)


def edit(
    database: Database, bot: str, key: str, named: lookup.Target, content: object, at: object
) -> bool:
    """The new content is read by the old message's role, and counted before the lock is taken."""
    when = inputs.moment(at, "at")
    _, row = database.read(lookup.locate, bot, key, named).result()
    if row is None:
        providers.read_content("assistant", content)  # bad input is an error all the same
        return False
    tokens.wait()
    new = drafts.draft(key, _new_body(row, content))
    return database.write(replace_content, bot, named, new, when).result()


def replace_content(
    conn: Connection, bot: str, named: lookup.Target, new: MessageDraft, when: datetime | None
) -> bool:
    channel, row = lookup.locate(conn, bot, new.channel, named, lock=True)
    if channel is None or row is None or row.role != new.body.role:
        return False
    old_blocks = media.original(conn, channel.id, row.blocks)
    same = (new.body.text, new.blocks_json) == (row.text, old_blocks)
    if when and row.edited_at and (when < row.edited_at or (same and when == row.edited_at)):
        return False
    if isinstance(named, str) and not same and _is_unchanged_piece(conn, row, new.body):
        return False
    _update(
        conn,
        row,
        text=new.body.text,
        blocks=media.edited(conn, row, new.blocks_json, new.body.format),
        format=new.body.format,
        tokens=new.tokens,
        tokens_estimated=new.tokens_estimated,
        edited_at=when or datetime.now(UTC),
    )
    if not same:
        calls.replace(conn, row, new.body)
        index.reindex(conn, channel, row.seq)
        summaries.withdraw(conn, channel.id, row.seq)
        scrubbing.mark_needed(conn)
    return True


def annotate(conn: Connection, bot: str, message: Message, more: dict[str, Any]) -> Message | None:
    _, row = lookup.locate(conn, bot, message.channel, message, lock=True)
    if row is None:
        return None
    old = json.loads(row.metadata or "{}")
    if more:
        _update(conn, row, metadata=inputs.encode(old | more, "metadata"))
    if any(old.get(name, value) != value for name, value in more.items()):
        scrubbing.mark_needed(conn)
    return lookup.get(conn, bot, message.channel, row.seq)


def delete(conn: Connection, bot: str, key: str, named: Sequence[lookup.Target]) -> int:
    ids = [each for each in named if isinstance(each, str)]
    # A delete can overtake its message, even the first of a channel.
    channel = lock_channel(conn, bot, key) if ids else find_channel(conn, bot, key, lock=True)
    if channel is None:
        return 0
    found = {row.seq: row for each in named if (row := lookup.find(conn, channel.id, each))}
    late.note_askers(conn, bot, [*found.values()])
    _remember(conn, channel.id, ids, None)
    removal.remove_seqs(conn, channel, found)
    return len(found)


def reset(conn: Connection, bot: str, key: str) -> None:
    if channel := find_channel(conn, bot, key, lock=True):
        hide = channels.update().values(reset_seq=channel.last_seq)
        conn.execute(hide.where(channels.c.id == channel.id))
        summaries.withdraw(conn, channel.id, 0)


def _remember(conn: Connection, channel_id: int, ids: Sequence[str], seq: int | None) -> None:
    if ids:
        rows = [{"channel_id": channel_id, "message_id": each, "seq": seq} for each in ids]
        conn.execute(upsert(conn, message_ids).on_conflict_do_nothing(), rows)


def _update(conn: Connection, row: Row[Any], **values: object) -> None:
    this = (messages.c.channel_id == row.channel_id) & (messages.c.seq == row.seq)
    conn.execute(messages.update().where(this).values(values))


def _is_echo(conn: Connection, other: Row[Any], sent: Row[Any], is_last_piece: bool) -> bool:
    """Whether `other` is the platform's copy of `sent`, so that removing it loses nothing."""
    has_turn = (turns.c.channel_id == other.channel_id) & (turns.c.seq == other.seq)
    if conn.scalar(select(func.count()).where(has_turn)):
        return False
    piece, whole, later = other.text.strip(), sent.text.strip(), other.seq > sent.seq
    if other.role == sent.role == "assistant":
        return later or piece in whole  # a bot may number or decorate the pieces that it sends
    if len(piece) < _SHORTEST_ECHO:  # a person's "ok" is inside many a reply by chance
        stands_alone = piece in (whole, *_BETWEEN_SENTENCES.split(whole))
        return later and (stands_alone or (is_last_piece and whole.endswith(piece)))
    return later and piece in whole


def _is_unchanged_piece(conn: Connection, row: Row[Any], new: ParsedMessage) -> bool:
    """Platforms report a link preview as an edit, which must not cut a split reply to a piece."""
    piece = new.text.strip()
    if not piece or piece not in row.text or row.role != "assistant":
        return False
    its_ids = (message_ids.c.channel_id == row.channel_id) & (message_ids.c.seq == row.seq)
    return conn.execute(select(func.count()).where(its_ids)).scalar_one() > 1


def _new_body(row: Row[Any], content: object) -> ParsedMessage:
    body = providers.read_content(row.role, content, stored_as=row.format)
    results = calls.results_of(row)
    if row.role == "tool" and not body.results:
        if len(results) != 1:
            raise InvalidInputError("That message holds several tool results. Pass their blocks.")
        return providers.tool_result(results[0].id, content, results[0].is_error)
    if body.role != row.role:
        raise InvalidInputError(f"An edit cannot turn a {row.role} message into a tool result.")
    return ParsedMessage(row.role, "") if providers.is_blank(body) else body
