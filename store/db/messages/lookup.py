"""Finding the one message that a caller names: by a `Message`, a platform id or a seq."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select

from store import inputs
from store.db.directory import ChannelState, find_channel, id_of
from store.db.messages import media
from store.db.rows import MESSAGES, message_ids, messages, to_message
from store.errors import InvalidInputError
from store.values import Id, Message

_LAST_SEQ = 2**62

Target = Message | str | int  # a str is a platform id, and an int is a seq


def stored(message: object, what: str = "message") -> Message:
    if not isinstance(message, Message):
        raise InvalidInputError(f"{what} must be a Message, not {type(message).__name__}.")
    return message


def named(key: str, message: Id | Message | None, seq: object = None) -> Target:
    """Check the arguments that name one message of this channel."""
    if (message is None) == (seq is None):
        raise InvalidInputError("Name the message once: by a Message, its message_id, or seq=.")
    if message is None:
        return seq_of(key, seq, "seq")
    if isinstance(message, Message):
        return _of(key, message)
    return inputs.identifier(message, "message_id")


def seq_of(key: str, target: object, what: str) -> int:
    """Check a message of this channel, or its seq."""
    if isinstance(target, Message):
        return _of(key, target).seq
    if not isinstance(target, int) or isinstance(target, bool) or target < 0:
        raise InvalidInputError(f"{what} must be a Message or its seq, which is a whole number.")
    return min(target, _LAST_SEQ)


def _of(key: str, message: Message) -> Message:
    if message.channel != key:
        raise InvalidInputError(f"That message is from channel {message.channel}, not from {key}.")
    return message


def locate(
    conn: Connection, bot: str, key: str, target: Target, lock: bool = False
) -> tuple[ChannelState | None, Row[Any] | None]:
    channel = find_channel(conn, bot, key, lock=lock)
    return channel, None if channel is None else find(conn, channel.id, target)


def find(conn: Connection, channel_id: int, target: Target) -> Row[Any] | None:
    """The message's whole row."""
    if not isinstance(target, Message):
        return conn.execute(select(messages).where(_is(channel_id, target))).first()
    row = conn.execute(select(messages).where(_is(channel_id, target.seq))).first()
    # Its seq may also be another's: in another bot's channel, or in one erased and begun anew.
    identity = (target.at, target.role, target.author_id)
    return row if row and (row.sent_at, row.role, row.author_id) == identity else None


def get(conn: Connection, bot: str, key: str, target: str | int) -> Message | None:
    """`target` is a platform id or a seq."""
    row = conn.execute(MESSAGES.where(_is(id_of(conn, bot, key) or 0, target))).first()
    return None if row is None else media.whole(conn, bot, [to_message(key, row)])[0]


def is_id(channel_id: int, message_id: str) -> ColumnElement[bool]:
    return (message_ids.c.channel_id == channel_id) & (message_ids.c.message_id == message_id)


def _is(channel_id: int, target: str | int) -> ColumnElement[bool]:
    here = messages.c.channel_id == channel_id
    if isinstance(target, int):
        return here & (messages.c.seq == target)
    seq = select(message_ids.c.seq).where(is_id(channel_id, target)).scalar_subquery()
    return here & (messages.c.seq == seq)
