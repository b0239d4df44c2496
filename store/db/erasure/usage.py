"""Taking people's ids off the recorded model calls. The token counts and costs stay."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from store.db.directory import ChannelState
from store.db.engine.statements import Statement
from store.db.erasure import scrubbing
from store.db.erasure.scope import ErasureScope
from store.db.rows import askers, channels, turns

_TURNS_PER_BATCH = 5_000

_IN_CHANNEL = turns.update().where(turns.c.channel_id == bindparam("channel"))
_BY_ID = Statement(_IN_CHANNEL.where(turns.c.id == bindparam("turn")).values(author_id=None))
_BY_SEQ = Statement(_IN_CHANNEL.where(turns.c.seq == bindparam("at")).values(author_id=None))


def anonymize_replies(conn: Connection, replies: Sequence[Row[Any]]) -> None:
    _BY_SEQ.run_many(conn, [{"channel": row.channel_id, "at": row.seq} for row in replies])


def detach(conn: Connection, scope: ErasureScope, dropped: Iterable[ChannelState]) -> None:
    """When a person's channel goes, other people's spending in it stays theirs."""
    others = func.nullif(turns.c.author_id, scope.author_id) if scope.author_id else None
    detached = _IN_CHANNEL.values(
        author_id=others, seq=None, message_id=None, guild_id=bindparam("guild")
    )
    conn.execute(detached, [{"channel": each.id, "guild": each.guild_id} for each in dropped])


def erase_askers(conn: Connection, bot: str, scope: ErasureScope) -> None:
    """From now on, a late reply to one of their deleted questions is counted for nobody."""
    gone = askers.delete().filter_by(bot=bot)
    if scope.author_id:
        gone = gone.filter_by(author_id=scope.author_id)
    if scope.before:
        gone = gone.where(askers.c.deleted_at < scope.before)
    if conn.execute(gone).rowcount:
        scrubbing.mark_needed(conn)


def anonymize_some(conn: Connection, bot: str, scope: ErasureScope) -> bool:
    """Gives whether to go on. Only a full batch does, since a busy bot keeps adding calls."""
    named = select(turns.c.channel_id, turns.c.id)
    named = named.where(turns.c.bot == bot, turns.c.author_id.is_not(None))
    if scope.author_id:
        named = named.where(turns.c.author_id == scope.author_id)
    if scope.before:
        named = named.where(turns.c.called_at < scope.before)
    if not scope.everywhere:
        is_chosen = turns.c.channel_id.in_(select(channels.c.id).where(scope.channels(bot)))
        was_in_guild = turns.c.guild_id == scope.guild_id
        named = named.where(is_chosen if scope.channel else is_chosen | was_in_guild)
    found = sorted(conn.execute(named.limit(_TURNS_PER_BATCH)))
    _BY_ID.run_many(conn, [{"channel": channel, "turn": id} for channel, id in found])
    if found:
        scrubbing.mark_needed(conn)
    return len(found) == _TURNS_PER_BATCH


def erase_guild(conn: Connection, bot: str, guild_id: str) -> None:
    if conn.execute(
        turns.update().filter_by(bot=bot, guild_id=guild_id).values(guild_id=None)
    ).rowcount:
        scrubbing.mark_needed(conn)
