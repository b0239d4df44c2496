"""Replacing a reply. It is hidden only as the new one is stored, so a failure loses nothing."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from store.db.conversations import rewinding
from store.db.directory import ChannelState, find_channel
from store.db.messages import lookup
from store.db.rows import messages
from store.db.writing import appends
from store.errors import InvalidInputError
from store.values import Message, MessageDraft, OldReply


def old_reply(conn: Connection, bot: str, key: str, target: lookup.Target) -> OldReply:
    channel, row = lookup.locate(conn, bot, key, target)
    if (
        not (channel and row and row.role == "assistant")
        or row.rewound
        or row.seq <= channel.reset_seq
    ):
        raise InvalidInputError(
            f"regenerate is no visible reply of {key}. It may be replaced, deleted or reset."
        )
    last_seen = row.seq - 1 if row.after_seq is None else row.after_seq
    return OldReply(channel.id, row.seq, last_seen, channel.last_seq)


def replace(conn: Connection, bot: str, batch: Sequence[MessageDraft], old: OldReply) -> Message:
    """Store the one reply in `batch`, and hide either it or the old one with all after that."""
    [reply] = batch
    channel = find_channel(conn, bot, reply.channel, lock=True)
    takes_over = channel and _is_whole(reply) and _is_unchanged(conn, channel, old)
    [stored] = appends.append(conn, bot, batch)
    if channel and stored.seq > channel.last_seq:  # or else it is late, or its id was seen before
        first, last = (old.seq, channel.last_seq) if takes_over else (stored.seq, stored.seq)
        rewinding.hide(conn, channel.id, first, last)
    return stored


def _is_whole(reply: MessageDraft) -> bool:
    is_interrupted = reply.turn and reply.turn.stop_reason == "interrupted"
    return bool(reply.body.text.strip() or reply.body.calls) and not is_interrupted


def _is_unchanged(conn: Connection, channel: ChannelState, old: OldReply) -> bool:
    """Whether nothing would be hidden that came after the new reply's context was made."""
    later = select(messages.c.seq).filter_by(channel_id=channel.id, rewound=None)
    later = later.where(messages.c.seq > old.channel_last_seq)
    return channel.id == old.channel_id and conn.scalar(later.limit(1)) is None
