"""Stored results of the memory tools, which quote messages and must be erased with them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from store.batching import in_batches
from store.db.directory import ChannelState
from store.db.messages import removal
from store.db.rows import messages, tool_calls

# How the results of `search_history` and `read_message` start, and how they name their messages.
FOUND = "[Found in the history, best first]"
READ = "[Message #"
_HIT = re.compile(r"^#(\d{1,18}) .*: ", re.MULTILINE)
_PAGE = re.compile(re.escape(READ) + r"(\d{1,18}),")

_RESULTS = (
    select(
        messages.c.channel_id, messages.c.seq, func.coalesce(tool_calls.c.result, messages.c.text)
    )
    .join_from(
        tool_calls,
        messages,
        (messages.c.channel_id == tool_calls.c.channel_id)
        & (messages.c.seq == tool_calls.c.result_seq),
    )
    .where(tool_calls.c.name.in_(["search_history", "read_message"]))
)


def remove_orphaned(conn: Connection, locked: Sequence[ChannelState]) -> None:
    """Remove the results that quote a message which is gone, and those that quote them in turn."""
    by_id = {channel.id: channel for channel in locked}
    quoted = defaultdict[int, dict[int, set[int]]](dict)  # by channel, then by the result's seq
    for id, seq, text in conn.execute(_RESULTS.where(tool_calls.c.channel_id.in_(by_id))):
        quoted[id].setdefault(seq, set()).update(_quoted_seqs(text))
    for id, results in quoted.items():
        gone = set[int]().union(*results.values())
        for some in in_batches([*gone], removal.BATCH):
            stored = select(messages.c.seq).filter_by(channel_id=id).where(messages.c.seq.in_(some))
            gone.difference_update(conn.scalars(stored))
        for seq in sorted(results):
            if results[seq] & gone:
                gone.add(seq)
        removal.remove_seqs(conn, by_id[id], gone & results.keys())


def _quoted_seqs(result: str) -> list[int]:
    if page := _PAGE.match(result):
        return [int(page[1])]
    return [*map(int, _HIT.findall(result))] if result.startswith(FOUND) else []
