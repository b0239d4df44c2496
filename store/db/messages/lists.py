"""A channel's visible messages as a list that can be rearranged, for `LegacyHistory`.

The log only grows, so the list's order is kept beside it as seqs. Whatever is appended after an
order was saved follows it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, select

from store.batching import in_batches
from store.db.directory import ChannelState, find_channel
from store.db.memory import summaries
from store.db.messages import changes, media, pruning
from store.db.rows import MESSAGES, messages, to_message
from store.db.writing import appends
from store.values import Message, MessageDraft

_BATCH = 1000


class RowId(NamedTuple):
    """Unlike a key and a seq, this never comes to mean another message after an erasure."""

    channel_id: int
    seq: int


def load(conn: Connection, bot: str, key: str) -> dict[RowId, Message]:
    """The list, in its order."""
    if (channel := find_channel(conn, bot, key)) is None:
        return {}
    found = [to_message(key, row) for row in _in_order(conn, channel, MESSAGES)]
    return {RowId(channel.id, message.seq): message for message in media.whole(conn, bot, found)}


def save(
    conn: Connection,
    bot: str,
    key: str,
    before: Sequence[RowId],
    after: Sequence[RowId | MessageDraft],
    edits: dict[RowId, MessageDraft],
) -> list[RowId | None]:
    """Store the change from `before` to `after`, and keep what others have changed meanwhile.

    Gives the row of each item of `after`, or None where that has been removed for good.
    """
    new = [item for item in after if isinstance(item, MessageDraft)]
    added = [appends.append(conn, bot, [draft]) for draft in new]
    if (channel := find_channel(conn, bot, key, lock=True)) is None:
        return [None] * len(after)
    new_rows = (RowId(channel.id, stored[0].seq) if stored else None for stored in added)
    rows = [item if isinstance(item, RowId) else next(new_rows) for item in after]
    for row, draft in edits.items():
        if row.channel_id == channel.id:
            changes.replace_content(conn, bot, row.seq, draft, None)
    # The result of a hidden call is stored hidden, but a list shows whatever is put into it.
    if list(after) != [*before, *new] or any(draft.body.results for draft in new):
        old, wanted = (
            [row.seq for row in listed if row and row.channel_id == channel.id]
            for listed in (before, rows)
        )
        _rearrange(conn, bot, channel, old, wanted)
    return rows


def _rearrange(
    conn: Connection, bot: str, channel: ChannelState, old: list[int], wanted: list[int]
) -> None:
    listed = [row.seq for row in _in_order(conn, channel, select(messages.c.seq))]
    dropped, returned = {*old} - {*wanted}, {*wanted} - {*old} - {*listed}
    for seqs, rewound in ((dropped, True), (returned, None)):
        for batch in in_batches(seqs, _BATCH):
            these = messages.update().filter_by(channel_id=channel.id)
            conn.execute(these.where(messages.c.seq.in_(batch)).values(rewound=rewound))
    if dropped or returned:
        summaries.withdraw(conn, channel.id, min(dropped | returned))
    state = pruning.saved(conn, channel)
    state.order = list(dict.fromkeys([*wanted, *(seq for seq in listed if seq not in dropped)]))
    state.ordered_through = channel.last_seq
    pruning.save(conn, bot, channel.key, state)


def _in_order(conn: Connection, channel: ChannelState, query: Select[Any]) -> list[Any]:
    """A list that is trimmed at every turn leaves a long log, which this does not read."""
    state = pruning.saved(conn, channel)

    def visible(among: ColumnElement[bool]) -> list[Any]:
        own = query.where(messages.c.channel_id == channel.id, among)
        shown = own.where(messages.c.seq > channel.reset_seq, messages.c.rewound.is_(None))
        return list(conn.execute(shown.order_by(messages.c.seq)))

    batches = in_batches(state.order, _BATCH)
    ordered = {row.seq: row for seqs in batches for row in visible(messages.c.seq.in_(seqs))}
    later = visible(messages.c.seq > state.ordered_through)
    return [*(ordered[seq] for seq in state.order if seq in ordered), *later]
