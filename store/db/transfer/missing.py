"""Which of an import's messages their channels lack, and whether those may go at the end."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from sqlalchemy import Connection, select

from store.db.directory import ChannelState
from store.db.rows import import_runs, message_ids, messages
from store.db.transfer import incoming, overlap
from store.db.transfer.incoming import IncomingRow, in_batches
from store.db.transfer.spool import Spool, SpooledChannel
from store.errors import InvalidInputError


def by_conversation(
    conn: Connection,
    group: Sequence[SpooledChannel],
    found: Mapping[str, ChannelState],
    spool: Spool,
    append: bool,
    on_branch: Callable[[ChannelState, str], None],
) -> Iterator[Iterable[IncomingRow]]:
    """`found` has those of the group's channels that exist. A new one costs no query.

    Where a conversation has gone on along another branch, `on_branch` is told the id of the
    first stored message that it has left behind.
    """
    runs = select(import_runs.c.channel_id, import_runs.c.digest).where(
        import_runs.c.channel_id.in_([channel.id for channel in found.values()]),
        import_runs.c.digest.in_([conversation.digest for conversation in group]),
    )
    imported = set(map(tuple, conn.execute(runs)))
    # Even a channel that has had no message may know of a deleted one.
    empty = [channel.id for channel in found.values() if not channel.last_seq]
    deleted = select(message_ids.c.channel_id).where(message_ids.c.channel_id.in_(empty))
    has_deletions = set(conn.scalars(deleted))
    for conversation in group:
        channel = found.get(conversation.channel)
        if channel is None or not (channel.last_seq or channel.id in has_deletions):
            yield spool.read(conversation)
        elif (channel.id, conversation.digest) not in imported:
            yield _lacking(conn, channel, conversation, spool, append, on_branch)


def _lacking(
    conn: Connection,
    channel: ChannelState,
    conversation: SpooledChannel,
    spool: Spool,
    append: bool,
    on_branch: Callable[[ChannelState, str], None],
) -> Iterator[IncomingRow]:
    is_live = overlap.has_live_messages(conn, channel.id)
    new, is_older = spool.read(conversation), False
    # Ids settle it, unless the bot or an earlier import stored messages without them.
    if is_live or not conversation.has_ids or _lacks_ids(conn, channel.id):
        found = overlap.measure(conn, channel, spool.read(conversation), conversation.is_whole)
        new, is_older = _after(found, new), found.is_older
    for count, (message, follows) in enumerate(_with_unseen_ids(conn, channel.id, new)):
        if count == 0 and not append:
            if is_live:
                raise _out_of_order(channel, "already has live messages")
            if is_older or _predates(conn, channel.id, message):
                raise _out_of_order(channel, "already has later messages")
            may_branch = conversation.is_whole and conversation.has_ids
            if may_branch and follows and (left := _id_after(conn, channel.id, follows)):
                on_branch(channel, left)
        yield message


def _lacks_ids(conn: Connection, channel_id: int) -> bool:
    query = select(messages.c.seq).filter_by(channel_id=channel_id, message_id=None)
    return conn.scalar(query.limit(1)) is not None


def _after(found: overlap.Overlap, rest: Iterator[IncomingRow]) -> Iterator[IncomingRow]:
    passed = 0
    for message in rest:
        if message.row["role"] == "system":
            if message.digest not in found.system:
                yield message
        elif passed < found.held:
            passed += 1
        else:
            yield message
            yield from rest


def _id_after(conn: Connection, channel_id: int, seq: int) -> str | None:
    query = select(messages.c.message_id).filter_by(channel_id=channel_id, rewound=None)
    query = query.where(messages.c.seq > seq).order_by(messages.c.seq).limit(1)
    id: str | None = conn.scalar(query)
    return id


def _with_unseen_ids(
    conn: Connection, channel_id: int, new: Iterator[IncomingRow]
) -> Iterator[tuple[IncomingRow, int | None]]:
    """Each with the `seq` of the last stored message that came before it.

    A pair's reply has no id of its own, and was stored if its prompt was.
    """
    stored_record = follows = None
    for batch in in_batches(new, incoming.BATCH):
        seqs: dict[str | None, int | None] = {}
        if ids := [message.row["message_id"] for message in batch if message.row["message_id"]]:
            query = select(message_ids.c.message_id, message_ids.c.seq).where(
                message_ids.c.channel_id == channel_id, message_ids.c.message_id.in_(ids)
            )
            seqs = dict(map(tuple, conn.execute(query)))
        for message in batch:
            if seq := seqs.get(message.row["message_id"]):
                stored_record, follows = message.record or None, seq
            elif message.row["message_id"] not in seqs and message.record != stored_record:
                yield message, follows


def _predates(conn: Connection, channel_id: int, message: IncomingRow) -> bool:
    last = select(messages.c.sent_at).where(messages.c.channel_id == channel_id)
    at = conn.scalar(last.order_by(messages.c.seq.desc()).limit(1))
    return bool(
        at and message.row["sent_at"] and datetime.fromisoformat(message.row["sent_at"]) < at
    )


def _out_of_order(channel: ChannelState, reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"Channel {channel.key!r} {reason}, and imported ones would follow them as if they were "
        "newer. Give --append to accept that, or import under another --channel or --bot."
    )
