"""Adding the steps of an agent's run, some of which may have been stored before."""

from collections.abc import Sequence
from itertools import groupby

from sqlalchemy import Connection, select

from store.db.directory import find_channel
from store.db.rows import tool_calls
from store.db.writing import appends, late
from store.values import MessageDraft


def append_new(conn: Connection, bot: str, batch: Sequence[MessageDraft]) -> None:
    """A message is new if its id is, and a result if its call is stored and still unanswered."""
    for is_result, run in groupby(batch, lambda draft: bool(draft.body.results)):
        if not is_result:
            appends.append(conn, bot, list(run))
            continue
        for draft in run:
            channel = find_channel(conn, bot, draft.channel, lock=True)
            # Ids repeat, so only the latest reply that used this one counts.
            status = channel and conn.scalar(
                select(tool_calls.c.status)
                .filter_by(channel_id=channel.id, call_id=draft.body.results[0].id)
                .where(tool_calls.c.seq > channel.reset_seq)
                .order_by(tool_calls.c.seq.desc(), tool_calls.c.status.desc())
                .limit(1)
            )
            # The result of an erased call is not stored, but shows that a late reply will follow.
            if status == "unanswered" or (not status and _is_for_erased_call(conn, bot, draft)):
                appends.append(conn, bot, [draft])


def _is_for_erased_call(conn: Connection, bot: str, result: MessageDraft) -> bool:
    erasure = late.find(conn, bot, result.channel)
    return erasure is not None and erasure.call_seq(result.body.results[0].id) is not None
