"""Adding live messages and replies to the end of a channel."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from sqlalchemy import Connection, bindparam, exists, select

from store import drafts
from store.db import rows
from store.db.conversations import deleting, rewinding
from store.db.directory import ChannelState, find_channel, lock_channel
from store.db.engine.statements import Statement, upsert
from store.db.messages import media, turns, writer
from store.db.rows import MESSAGES, channels, message_ids, messages, to_message
from store.values import Message, MessageDraft

_CLAIM_ID = Statement(
    lambda conn: (
        upsert(conn, message_ids)
        .values({name: bindparam(name) for name in ("channel_id", "message_id", "seq")})
        .on_conflict_do_nothing()
        .returning(message_ids.c.seq)
    )
)


def append(conn: Connection, bot: str, batch: list[MessageDraft]) -> list[Message]:
    """Store drafts of one channel, in order. Those whose ids were seen before are left out."""
    return append_each(conn, bot, [batch])[0]


def append_each(
    conn: Connection, bot: str, batches: list[list[MessageDraft]]
) -> list[list[Message]]:
    """As `append` for each of one channel's batches in turn, but in the statements of one."""
    if not (joined := [draft for batch in batches for draft in batch]):
        return [[] for _ in batches]
    channel = lock_channel(conn, bot, joined[0].channel)
    if channel.rewound_seq and len(batches) > 1:  # whether one is late depends on those before it
        return [append(conn, bot, batch) for batch in batches]
    stored = iter(append_to(conn, bot, channel, joined))
    return [[*filter(None, islice(stored, len(batch)))] for batch in batches]


def append_to(
    conn: Connection, bot: str, channel: ChannelState, batch: Sequence[MessageDraft]
) -> list[Message | None]:
    """Store drafts in a channel that is locked. Gives None for each whose id was seen before."""
    tip = writer.Tip(channel)
    placed: list[tuple[MessageDraft, writer.New]] = []
    stored: list[Message | None] = []
    for draft in batch:
        claim = {"channel_id": channel.id, "message_id": draft.message_id, "seq": tip.last_seq + 1}
        if draft.message_id is not None and not _CLAIM_ID.rows(conn, claim):
            stored.append(None)
            continue
        new = _new(draft)
        if channel.rewound_seq:
            # A result's call may be in this very batch, under an id that was used before.
            has_call = any(earlier.body.calls for earlier, _ in placed)
            is_late = not has_call and rewinding.follows_rewound(conn, channel, draft)
            new.row["rewound"] = is_late or None
        tip.place(new.row, draft.dm, draft.guild_id)
        placed.append((draft, new))
        stored.append(drafts.stored(draft, tip.last_seq))
        if draft.turn and draft.turn.ratio_update:
            tip.ratios = draft.turn.ratio_update.own
    if placed:
        writer.save_tips(conn, [tip])
        writer.write(conn, [new for _, new in placed], ids_are_claimed=True)
    for draft, new in placed:
        if draft.turn:
            turns.record_reply(conn, bot, channel.id, new.row["seq"], draft)
    return stored


def append_reply(conn: Connection, bot: str, batch: Sequence[MessageDraft]) -> Message:
    """Store the one reply in `batch`, and count its call once. An unstored reply has seq 0."""
    [reply] = batch
    assert reply.turn
    channel = find_channel(conn, bot, reply.channel, lock=True)
    asked_in = reply.basis and reply.basis.channel_id
    if asked_in and not (channel and channel.id == asked_in) and _is_erased(conn, asked_in):
        assert reply.basis
        turns.record(conn, bot, asked_in, reply.turn, author_id=deleting.asker(conn, reply.basis))
        return drafts.stored(reply, 0)
    channel = channel or lock_channel(conn, bot, reply.channel)
    [stored] = append_to(conn, bot, channel, batch)
    return stored or _settle_repeat(conn, bot, channel, reply)


def _settle_repeat(
    conn: Connection, bot: str, channel: ChannelState, reply: MessageDraft
) -> Message:
    """The reply's platform id was seen before. Gives the message that stands under it.

    If a call is counted under that id already, this is a retry. Otherwise the platform's echo of
    the reply, or its deletion, came first.
    """
    assert reply.turn
    this = {"channel_id": channel.id, "message_id": reply.message_id}
    seq = conn.scalar(select(message_ids.c.seq).filter_by(**this))
    its_message = MESSAGES.where(messages.c.channel_id == channel.id, messages.c.seq == (seq or 0))
    if (row := conn.execute(its_message).first()) is None:
        if not conn.scalar(select(rows.turns.c.id).filter_by(**this).limit(1)):
            turns.record(conn, bot, channel.id, reply.turn, message_id=reply.message_id)
        return drafts.stored(reply, 0)
    [message] = media.whole(conn, bot, [to_message(channel.key, row)])
    if message.usage:
        return message
    turns.record_reply(conn, bot, channel.id, message.seq, reply)
    return replace(message, usage=reply.turn.usage)


def _is_erased(conn: Connection, channel_id: int) -> bool:
    return not conn.scalar(select(exists().where(channels.c.id == channel_id)))


def _new(draft: MessageDraft) -> writer.New:
    body, turn = draft.body, draft.turn
    row = {
        "role": body.role,
        "author_id": draft.author_id,
        "author": draft.author,
        "message_id": draft.message_id,
        "reply_to": draft.reply_to,
        "sent_at": draft.at,
        "tokens": draft.tokens,
        "tokens_estimated": draft.tokens_estimated,
        "after_seq": draft.basis and draft.basis.last_seq,
        "fingerprint": draft.fingerprint,
        "format": body.format,
        "text": body.text,
        "blocks": draft.blocks_json,
        "metadata": draft.metadata_json,
        "stop_reason": turn and turn.stop_reason,
        "response_id": turn and turn.response_id,
    }
    return writer.New(row, body.calls, body.results)
