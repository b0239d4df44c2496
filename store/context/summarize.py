"""Adding the messages that have left the window to a channel's running summary.

No transaction is open while the summarizer works. Its answer is stored only if all that it was
given still stands, which settles edits, erasures and rival processes alike.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from store import tokens
from store.context import loading, recalled, summary
from store.context.reading import Reader
from store.context.request import Request
from store.db.directory import ChannelState, find_channel
from store.db.engine import waiting
from store.db.engine.database import Database
from store.db.memory import summaries
from store.db.messages import media
from store.db.writing import turns
from store.errors import BudgetError, InvalidInputError
from store.values import Message, ModelCall

# Takes the summary so far and the next messages. Gives text or a model's response, or awaits one.
Summarizer = Callable[[str | None, list[Message]], Any]

LABEL = "summary"
_BATCH_MESSAGES = 500
_BATCH_TOKENS = 16_000
_ATTEMPTS = 3  # at a batch whose messages keep changing


class _Goal(NamedTuple):
    bot: str
    key: str
    channel_id: int
    before_seq: int
    batch_tokens: int


class _Batch(NamedTuple):
    """What one call of the summarizer starts from."""

    previous: str | None
    first_seq: int
    after_seq: int
    messages: list[Message]

    def shown(self) -> list[Message]:
        return [summary.shown(message, _BATCH_TOKENS) for message in self.messages]

    def basis(self) -> tuple[object, ...]:
        said = [(message.seq, message.content) for message in self.messages]
        return self.previous, self.first_seq, self.after_seq, said


async def update(
    database: Database,
    bot: str,
    key: str,
    summarizer: Summarizer,
    window: Request | int,
    price: Callable[[ModelCall, str], ModelCall],
) -> str | None:
    """Give the summary, once it reaches the window.

    `window` is the request of the caller's context, or just its `max_tokens`.
    """
    if not callable(summarizer):
        raise InvalidInputError(
            "summarizer must be a function of the previous summary and a list of messages. "
            "store.summarizers makes one from a client."
        )
    goal = await database.in_order(bot, key).read(_goal, bot, key, window)
    if goal is None:
        return None
    text, is_new = await _reach(database, goal, summarizer, price)
    # The new summary takes room in the window, which may then start later than was foreseen.
    for _ in range(_ATTEMPTS):
        later = await database.read(_goal, bot, key, window) if is_new else None
        if not later or later.channel_id != goal.channel_id or later.before_seq <= goal.before_seq:
            break
        text, is_new = await _reach(database, goal := later, summarizer, price)
    return text


async def _reach(
    database: Database,
    goal: _Goal,
    summarizer: Summarizer,
    price: Callable[[ModelCall, str], ModelCall],
) -> tuple[str | None, bool]:
    """The summary that reaches the goal, and whether this call added to it."""
    batch, failures, is_new = await database.read(_next_batch, goal), 0, False
    while batch and batch.messages and failures < _ATTEMPTS:
        given = await waiting.in_thread(batch.shown)
        text, call = summary.read_answer(await waiting.call(summarizer, batch.previous, given))
        if call:  # it was paid for, whatever becomes of its text
            await database.write(_record, goal, await waiting.in_thread(price, call, LABEL))
        text = summary.accepted(text, call)
        count = await waiting.in_thread(tokens.count, text)
        stored = await database.write(_store, goal, batch, text, count)
        last, batch = batch, await database.read(_next_batch, goal)
        advanced = stored or (batch and batch.after_seq > last.after_seq)
        failures, is_new = 0 if advanced else failures + 1, is_new or stored
    return batch.previous if batch else None, is_new


def _goal(conn: Connection, bot: str, key: str, window: Request | int) -> _Goal | None:
    """The summary should reach the start of the next window, whatever its own length.

    So this also tries a window that has a summary of full size, and room for one more exchange.
    """
    if (channel := find_channel(conn, bot, key)) is None:
        return None
    if isinstance(window, Request):
        request, starts = replace(window, before=None), [0]
    else:  # the latest reply shows how much less room the caller's prompt and options leave
        request = Request(max_tokens=window)
        starts = [summaries.latest_start(conn, channel.id) or 0]
    reader = Reader(conn, bot, key, request)
    try:
        plan = loading.planned(conn, reader, key, request)
        starts.append(plan.window.start_seq)
        budget = plan.budget
        smaller = replace(
            budget,
            reserved=budget.reserved + budget.summary_share + recalled.least(budget.room),
            max_messages=budget.max_messages and max(budget.max_messages - 2, 1),
        )
        starts.append(reader.window(plan.request, smaller, None).start_seq)
    except BudgetError:  # no window could show more than the latest exchange
        log = reader.page.log if reader.page else []
        starts += [stored.message.seq for stored in log if stored.message.role == "user"]
    return _Goal(bot, key, channel.id, max(starts), min(request.max_tokens, _BATCH_TOKENS))


def _channel(conn: Connection, goal: _Goal, *, lock: bool = False) -> ChannelState | None:
    """None if it was erased, even should another have its key by now."""
    channel = find_channel(conn, goal.bot, goal.key, lock=lock)
    return channel if channel and channel.id == goal.channel_id else None


def _next_batch(conn: Connection, goal: _Goal, *, lock: bool = False) -> _Batch | None:
    channel = _channel(conn, goal, lock=lock)
    if channel is None:
        return None
    latest = summaries.current(conn, channel.id)
    after = latest.last_seq if latest else channel.reset_seq
    sizes = summaries.sizes_between(
        conn, channel.id, after + 1, goal.before_seq - 1, _BATCH_MESSAGES
    )
    last, room = after, goal.batch_tokens
    for seq, size in sizes:
        room -= size
        if room < 0 and last > after:
            break
        last = seq
    found = summaries.messages_between(conn, channel.id, goal.key, after + 1, last)
    found = media.whole(conn, goal.bot, found)
    if latest:
        return _Batch(latest.text, latest.first_seq, after, found)
    return _Batch(None, after + 1, after, found)


def _store(conn: Connection, goal: _Goal, batch: _Batch, text: str, count: int) -> bool:
    now = _next_batch(conn, goal, lock=True)
    if now is None or now.basis() != batch.basis():
        return False
    summaries.add(conn, goal.channel_id, batch.first_seq, batch.messages[-1].seq, text, count)
    return True


def _record(conn: Connection, goal: _Goal, call: ModelCall) -> None:
    """Not by key, which would bring back a channel that was erased during the call."""
    turns.record(conn, goal.bot, goal.channel_id, call)
