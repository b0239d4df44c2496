"""The rows that a context is made from, in one statement however long the channel is.

They are the channel's latest messages, a few earlier ones that a window may need, and one more row,
the head, whose text is JSON. Long contents that a window will hardly show are left in the database.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    or_,
    select,
)

from store.db.directory import with_id
from store.db.memory import facts, page_query
from store.db.messages.tail import END, Stored
from store.db.rows import (
    messages,
    to_message,
    tool_calls,
)
from store.providers.media.references import MARK
from store.values import Ratio

# Counting a long channel's earlier messages would cost more than all the rest.
COUNTED_SPAN = 1000
_SLOWEST_TOOL = 1000  # how many messages may lie between a call and its result
_LONGEST_SIDE = 2**29  # PostgreSQL's string functions take 32 bits


class Reach(NamedTuple):
    """How much to read."""

    # Back to where short forms add up to `tokens`, less `fixed`. As in a budget, `tokens` is
    # divided by a ratio, for which that of the latest reply will do.
    tokens: int
    fixed: int
    messages: int  # and no further back than this many
    before: int  # the seq that all of it comes before
    # A result is left unread if its tokens, times the messages since, are more than this.
    stale: int
    # Of a text of over `huge` tokens, only this many characters are read from each end.
    huge: int
    side: int


class BotRows(NamedTuple):
    """What a context needs of the tables that are not a channel's."""

    ratios: list[Ratio]
    preference: tuple[int | None, int | None] | None  # max_messages and max_tokens
    facts: list[facts.ListedFact] | None  # None: no person was named, or the bot keeps no facts


class Summary(NamedTuple):
    last_seq: int
    text: str


@dataclass(slots=True)
class Page:
    """`log` has every visible message after the seq `floor`, and a few from before."""

    channel_id: int
    is_dm: bool | None
    last_seq: int
    reset_seq: int
    ratios: str | None
    floor: int
    earlier: int  # how many visible messages there are up to the floor
    system: str | None  # the latest stored system prompt
    model: str | None  # of the latest reply
    is_private: bool | None  # whether only the person reads it. None: they have no facts.
    summary: Summary | None
    log: list[Stored]


def read(
    conn: Connection, bot: str, key: str, author_id: str | None, reach: Reach
) -> tuple[Page | None, BotRows]:
    # On a cluster the bot's own tables are on the coordinator, and it is quicker to ask apart. With
    # a copy on each worker, a reply that changes a ratio would fail while any worker is down.
    apart = bool(conn.info.get("has_citus"))
    personal = author_id is not None
    values = _values(reach) | {"of_bot": bot, "for_author": author_id, "counted": COUNTED_SPAN}
    statement = page_query.page(apart, personal)
    rows = with_id(conn, bot, key, lambda channel: statement.rows(conn, values | channel))
    if not rows:
        return None, _bot_rows(json.loads(page_query.of_bot_alone(personal).scalar(conn, values)))
    head, *found = sorted(rows, key=itemgetter(page_query.SEQ))
    *fields, summary, shared = json.loads(head[page_query.TEXT])
    if apart:
        shared = json.loads(page_query.of_bot_alone(personal).scalar(conn, values))
    log = _stored(conn, fields[0], key, found, reach)
    fields += [summary and Summary(*summary), log]
    return Page(*fields), _bot_rows(shared)


def by_seq(
    conn: Connection, channel_id: int, key: str, seqs: Collection[int], reach: Reach
) -> list[Stored]:
    """These messages if they are visible. None is left unread, though a huge one is abridged."""
    if not seqs:
        return []
    query = page_query.message_rows(conn.dialect.name, None).where(
        messages.c.seq.in_(seqs), messages.c.seq < reach.before
    )
    rows = conn.execute(query, _values(reach) | {"channel": channel_id}).all()
    return _stored(conn, channel_id, key, rows, reach)


def step_seqs(conn: Connection, channel_id: int, seqs: Collection[int]) -> set[int]:
    """For messages that make or answer calls: the replies, all their results and questions."""
    here = tool_calls.c.channel_id == channel_id
    replies = select(tool_calls.c.seq).where(
        here,
        or_(*[tool_calls.c.seq.between(seq - _SLOWEST_TOOL, seq) for seq in seqs]),
        tool_calls.c.seq.in_(seqs) | tool_calls.c.result_seq.in_(seqs),
    )
    its_reply = messages.c.channel_id == channel_id, messages.c.seq == tool_calls.c.seq
    question = select(messages.c.question_seq).where(*its_reply).scalar_subquery()
    found = select(tool_calls.c.seq, tool_calls.c.result_seq, question)
    rows = conn.execute(found.where(here, tool_calls.c.seq.in_(replies.correlate(None))))
    return {seq for row in rows for seq in row if seq}


class FirstTry(NamedTuple):
    """What a reply that is being regenerated was made with."""

    model: str | None
    ratio: float | None
    summary: Summary | None


def reply_after(conn: Connection, channel_id: int, seq: int) -> FirstTry | None:
    rows = page_query.REPLY_AFTER.rows(conn, {"channel": channel_id, "seq": seq})
    if not rows:
        return None
    [(model, ratio, summary_seq, text)] = rows
    return FirstTry(model, ratio, None if text is None else Summary(summary_seq, text))


def _values(reach: Reach) -> dict[str, Any]:
    return {
        "reach": min(reach.tokens, END // 1024),
        "fixed": reach.fixed,
        "most": min(reach.messages, END),
        "before": reach.before,
        "stale": min(reach.stale, END),
        "huge": reach.huge,
        "side": min(reach.side, _LONGEST_SIDE),
    }


def _bot_rows(decoded: list[Any]) -> BotRows:
    shared, preference, listed = decoded
    return BotRows(
        [*map(Ratio._make, shared or ())], preference and tuple(preference), facts.decoded(listed)
    )


def _stored(
    conn: Connection, channel_id: int, key: str, rows: Sequence[Sequence[Any]], reach: Reach
) -> list[Stored]:
    found, unusable = [], {}
    for row in rows:
        message, left_out = to_message(key, row), row[-1]
        if left_out is None:
            has_files = row[page_query.BLOCKS] is not None and MARK in row[page_query.BLOCKS]
            found.append(Stored._make((message, row[-4], row[-3], row[-2], has_files, False, None)))
            continue
        status, _, call_id = left_out.partition(" ")
        stored = Stored(message, row[-4], row[-3], row[-2], is_abridged=True)
        # A message with several results, or whose bulk is not its text, must be read after all.
        if (message.role == "tool" and not status) or 0 < len(message.text) <= 2 * reach.side:
            unusable[message.seq] = len(found)
        elif status:
            stored = stored._replace(answers=(call_id, status == "error"))
        found.append(stored)
    if unusable:
        for stored in by_seq(conn, channel_id, key, [*unusable], reach._replace(huge=END)):
            found[unusable[stored.message.seq]] = stored
    return found
