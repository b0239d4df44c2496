"""Adding live messages and replies to the end of a channel.

A write is planned from what the process last saw of the channel, and is stored only if the channel
is still the same. On PostgreSQL that is one statement. A stale writer reads the channel and plans
again. If it loses a second time it takes the channel's lock, so that no writer starves.
"""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from sqlalchemy import Connection, select

from store import drafts
from store.db import rows
from store.db.directory import create_channels, find_channel, lock_channel
from store.db.engine.transactions import transaction
from store.db.memory import ratios
from store.db.messages import media
from store.db.rows import MESSAGES, message_ids, messages, to_message
from store.db.writing import cursors, function, late, turns, writer
from store.db.writing.cursors import ChannelCursor
from store.db.writing.placing import Placement
from store.questions import Question
from store.values import Message, MessageDraft

# The channel's new end, if there is a channel, and what became of each draft.
_Appended = tuple[ChannelCursor | None, list[Message | None]]


def append_each(
    conn: Connection, bot: str, batches: list[list[MessageDraft]]
) -> list[list[Message]]:
    """As `append` for each of one channel's batches in turn. This needs no transaction."""
    if not (joined := [draft for batch in batches for draft in batch]):
        return [[] for _ in batches]
    key = joined[0].channel
    if (done := _append_unlocked(conn, bot, key, joined)) is None:
        with transaction(conn):
            done = _append_locked(conn, bot, joined, _new_version())
    cursor, stored = done[0], iter(done[1])
    if cursor:
        cursors.remember(conn, bot, key, cursor)
    return [[*filter(None, islice(stored, len(batch)))] for batch in batches]


def append_replies(conn: Connection, bot: str, batches: list[list[MessageDraft]]) -> list[Message]:
    """As `append_each`, for batches of one reply each."""
    return [reply for [reply] in append_each(conn, bot, batches)]


def append(conn: Connection, bot: str, batch: Sequence[MessageDraft]) -> list[Message]:
    """Store drafts of one channel in order, as one step of a transaction.

    A message whose id was seen before is left out, and a reply gives the message that has the id.
    One that came too late to be stored has the seq 0.
    """
    return [*filter(None, _append_locked(conn, bot, batch)[1])] if batch else []


def _append_unlocked(
    conn: Connection, bot: str, key: str, batch: Sequence[MessageDraft]
) -> _Appended | None:
    """None if this write needs the lock."""
    by_function = conn.dialect.name == "postgresql"
    if by_function and not function.is_usable(conn, batch):
        return None
    remembered = cursors.take(conn, bot, key)
    for attempt in range(0 if remembered else 1, 2):
        cursor = cursors.read(conn, bot, key) if attempt else remembered
        if cursor is None:
            return None
        old_version, cursor.version = cursor.version, _new_version()
        placed = Placement(conn, bot, cursor, batch, check_ids=not by_function)
        if placed.needs_lock:
            return None
        if by_function:
            if function.append(conn, cursor, old_version, placed.rows):
                return cursor, placed.messages
        elif writer.save_if_unchanged(conn, cursor, old_version):
            writer.insert(conn, placed.rows)
            return cursor, placed.messages
    return None


def _append_locked(
    conn: Connection, bot: str, batch: Sequence[MessageDraft], version: int | None = None
) -> _Appended:
    key, cursor, placed = batch[0].channel, None, None
    channel = find_channel(conn, bot, key, lock=True)
    if channel is None and batch[0].body.role != "user":  # what is late must not make the channel
        placed = Placement(conn, bot, cursors.of_no_channel(), batch, check_ids=False)
    if placed is None or placed.rows.messages or not placed.new_erasure:
        if channel is None:
            create_channels(conn, bot, [key])
            channel = lock_channel(conn, bot, key)
        cursor = cursors.read(conn, bot, key) if channel.last_seq else ChannelCursor(channel)
        assert cursor
        placed = Placement(conn, bot, cursor, batch)
        cursor.version = version or cursor.version
        writer.save_cursors(conn, [cursor])
    writer.insert(conn, placed.rows)
    if placed.new_erasure:
        late.save(conn, bot, {key: placed.new_erasure})
    for index, question in placed.repeats:
        assert channel
        placed.messages[index] = _settle_repeat(conn, bot, channel.id, batch[index], question)
    ratios.put(conn, bot, placed.shared_ratios)
    return cursor, placed.messages


def _new_version() -> int:
    """Random, so that the version of a write that was rolled back is never another write's."""
    return secrets.randbits(62)


def _settle_repeat(
    conn: Connection, bot: str, channel_id: int, reply: MessageDraft, question: Question | None
) -> Message:
    """The reply's platform id was seen before. Gives the message that stands under it.

    If a call is counted under that id already, this is a retry. Otherwise the platform's echo of
    the reply, or its deletion, came first.
    """
    assert reply.turn
    this = {"channel_id": channel_id, "message_id": reply.message_id}
    seq = conn.scalar(select(message_ids.c.seq).filter_by(**this))
    its_message = MESSAGES.where(messages.c.channel_id == channel_id, messages.c.seq == (seq or 0))
    if (row := conn.execute(its_message).first()) is None:
        if not conn.scalar(select(rows.turns.c.id).filter_by(**this).limit(1)):
            turns.record_reply(conn, bot, channel_id, reply, question, message_id=reply.message_id)
        return drafts.stored(reply, 0)
    [message] = media.whole(conn, bot, [to_message(reply.channel, row)])
    if message.usage:
        return message
    if message.question_seq and not (reply.basis or reply.reply_to):  # its echo has answered it
        question = turns.question_of(conn, channel_id, message.seq)
    turns.record_reply(conn, bot, channel_id, reply, question, seq=message.seq)
    return replace(message, usage=reply.turn.usage)
