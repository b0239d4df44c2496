"""Starting a conversation as a copy of another.

The copies keep their seqs and their running totals, and the summaries come along. So the fork has
the same window as its source had, and its first request finds the provider's cache warm.
"""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    FromClause,
    Select,
    Table,
    exists,
    func,
    literal,
    select,
)

from store.db import directory
from store.db.conversations import listing
from store.db.directory import ChannelState
from store.db.engine.statements import upsert
from store.db.erasure import owners
from store.db.messages import calls, lookup
from store.db.rows import (
    channels,
    media,
    message_ids,
    message_media,
    messages,
    summaries,
    tool_calls,
)
from store.errors import InvalidInputError
from store.values import Channel

_INHERITED = ("is_dm", "guild_id", "title", "owner_id", "metadata", "past_author_id", "ratios")


def fork(conn: Connection, bot: str, key: str, new: str, through: lookup.Target | None) -> Channel:
    source, target = _lock_both(conn, bot, key, new)
    _copy_rows(conn, source, target.id, _last_seq(conn, source, through))
    _pair_calls_again(conn, target.id)
    _inherit(conn, source, target.id)
    return listing.one(conn, target.id)


def _lock_both(conn: Connection, bot: str, key: str, new: str) -> tuple[ChannelState, ChannelState]:
    directory.create_channels(conn, bot, [new])
    locked = directory.find_channels(conn, bot, [key, new], lock=True)
    if key not in locked:
        raise InvalidInputError(f"There is no channel {key} to fork.")
    target = locked.get(new) or directory.lock_channel(conn, bot, new)
    if target.last_seq:
        raise InvalidInputError(
            f"Channel {new} has had messages already. Fork to a new key, or delete_channel first."
        )
    return locked[key], target


def _last_seq(conn: Connection, source: ChannelState, through: lookup.Target | None) -> int:
    if through is None:
        return source.last_seq
    row = lookup.find(conn, source.id, through)
    if row is None or row.rewound or row.seq <= source.reset_seq:
        raise InvalidInputError(
            f"That is no visible message of {source.key}. It may be deleted, rewound or reset."
        )
    return int(row.seq)


def _copy_rows(conn: Connection, source: ChannelState, target_id: int, last: int) -> None:
    """The rows never leave the database, so that other writers hardly wait."""

    def rows_for(table: Table, *conditions: ColumnElement[bool], **changed: Any) -> Select[Any]:
        changed["channel_id"] = literal(target_id, BigInteger)
        columns = (changed.get(column.name, column) for column in table.c)
        return select(*columns).where(table.c.channel_id == source.id, *conditions)

    def copy(table: Table, *conditions: ColumnElement[bool], **changed: Any) -> None:
        conn.execute(
            table.insert().from_select([*table.c], rows_for(table, *conditions, **changed))
        )

    def is_visible(rows: FromClause) -> ColumnElement[bool]:
        return rows.c.seq.between(source.reset_seq + 1, last) & rows.c.rewound.is_(None)

    def of_a_copied_message(table: Table) -> ColumnElement[bool]:
        its_message = (messages.c.channel_id == table.c.channel_id) & (
            messages.c.seq == table.c.seq
        )
        return exists().where(its_message, is_visible(messages))

    question = messages.alias("question")
    asker_left_behind = select(question.c.author_id).where(
        question.c.channel_id == messages.c.channel_id,
        question.c.seq == messages.c.question_seq,
        ~is_visible(question),
    )
    asker_id = func.coalesce(messages.c.asker_id, asker_left_behind.scalar_subquery())
    copy(messages, is_visible(messages), asker_id=asker_id)
    copy(tool_calls, of_a_copied_message(tool_calls))
    copy(message_media, of_a_copied_message(message_media))
    its_uses = (message_media.c.channel_id == media.c.channel_id) & (
        message_media.c.digest == media.c.digest
    )
    copy(media, exists().where(its_uses, of_a_copied_message(message_media)))
    copy(summaries, summaries.c.last_seq <= last)
    # The new channel may know an id already, from a delete that came before its message.
    ids = rows_for(message_ids, of_a_copied_message(message_ids))
    claim = upsert(conn, message_ids).from_select([*message_ids.c], ids)
    key, again = [*message_ids.primary_key], {"seq": claim.excluded.seq}
    conn.execute(claim.on_conflict_do_update(index_elements=key, set_=again))


def _pair_calls_again(conn: Connection, channel_id: int) -> None:
    """A call's result may have stayed behind in the source."""
    has_result = exists().where(
        messages.c.channel_id == tool_calls.c.channel_id, messages.c.seq == tool_calls.c.result_seq
    )
    query = select(tool_calls.c.call_id, tool_calls.c.seq).filter_by(channel_id=channel_id)
    if found := conn.execute(query.where(tool_calls.c.result_seq.is_not(None), ~has_result)).all():
        calls.recount(conn, channel_id, {id for id, _ in found}, max(seq for _, seq in found))


def _inherit(conn: Connection, source: ChannelState, target_id: int) -> None:
    """What `set_channel` has said of the new channel stands. The rest is as in the source."""
    old, new = (
        conn.execute(select(channels).filter_by(id=id)).mappings().one()
        for id in (source.id, target_id)
    )
    values = {name: old[name] for name in _INHERITED if new[name] is None}
    for name in ("title", "metadata"):
        if values.get(name):
            values[f"{name}_from"] = old[f"{name}_from"] or owners.person_of(conn, source.id)
    end = select(messages.c.seq, messages.c.running_tokens).filter_by(channel_id=target_id)
    last = conn.execute(end.order_by(messages.c.seq.desc()).limit(1)).first()
    values["last_seq"], values["total_tokens"] = last or (source.reset_seq, 0)
    values |= {"listed": True, "active_at": datetime.now(UTC), "reset_seq": source.reset_seq}
    values["origin_key"] = old["origin_key"] or source.key
    conn.execute(channels.update().filter_by(id=target_id).values(values))
