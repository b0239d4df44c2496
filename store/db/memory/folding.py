"""Folding the messages that have left the window into a channel's running summary.

No transaction is open while the summarizer works. Its answer is stored only if all that it was
given still stands, which settles edits, erasures and rival processes alike.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from store import tokens
from store.context import summary
from store.db.directory import ChannelState, find_channel
from store.db.engine.database import Database
from store.db.engine.waiting import in_thread
from store.db.memory import summaries, windows
from store.db.messages import media, turns
from store.db.rows import MESSAGES, messages, to_message
from store.errors import InvalidInputError
from store.values import Message, ModelCall

# Takes the summary so far and the next messages. Gives text or a model's response, or awaits one.
Summarizer = Callable[[str | None, list[Message]], Any]

LABEL = "summary"
_STEP_MESSAGES = 500
_STEP_TOKENS = 16_000
_ATTEMPTS = 3  # at a step whose messages keep changing


class _Goal(NamedTuple):
    bot: str
    key: str
    channel_id: int
    before_seq: int
    step_tokens: int


class _Step(NamedTuple):
    """What one call of the summarizer starts from."""

    previous: str | None
    first_seq: int
    after_seq: int
    messages: list[Message]
    formats: list[str | None]

    def shown(self) -> list[Message]:
        stored = zip(self.messages, self.formats, strict=True)
        return [summary.shown(message, format, _STEP_TOKENS) for message, format in stored]

    def basis(self) -> tuple[object, ...]:
        said = [(message.seq, message.content) for message in self.messages]
        return self.previous, self.first_seq, self.after_seq, said


async def fold(
    database: Database,
    bot: str,
    key: str,
    summarizer: Summarizer,
    max_tokens: int,
    price: Callable[[ModelCall, str], ModelCall],
) -> str | None:
    """Give the summary, once it reaches the window as that stood when this was called."""
    if not callable(summarizer):
        raise InvalidInputError(
            "summarizer must be a function of the previous summary and a list of messages. "
            "store.summarizers makes one from a client."
        )
    goal = await database.in_order(bot, key).read(_goal, bot, key, max_tokens)
    if goal is None:
        return None
    step, failures = await database.read(_next_step, goal), 0
    while step and step.messages and failures < _ATTEMPTS:
        text, turn = await _ask(summarizer, step)
        if turn:  # it was paid for, whatever becomes of its text
            await database.write(_record, goal, await in_thread(price, turn, LABEL))
        text = summary.accepted(text, turn)
        count = await in_thread(tokens.count, text)
        stored = await database.write(_store, goal, step, text, count)
        last, step = step, await database.read(_next_step, goal)
        advanced = stored or (step and step.after_seq > last.after_seq)
        failures = 0 if advanced else failures + 1
    return step.previous if step else None


async def _ask(summarizer: Summarizer, step: _Step) -> tuple[str, ModelCall | None]:
    given = await in_thread(step.shown)
    if inspect.iscoroutinefunction(summarizer):
        answer = summarizer(step.previous, given)
    else:
        answer = await in_thread(summarizer, step.previous, given)
    return summary.read_answer(await answer if inspect.isawaitable(answer) else answer)


def _goal(conn: Connection, bot: str, key: str, max_tokens: int) -> _Goal | None:
    tokens.wait()
    channel = find_channel(conn, bot, key)
    if channel is None:
        return None
    start = windows.start_seq(conn, bot, key, max_tokens)
    return _Goal(bot, key, channel.id, start, min(max_tokens, _STEP_TOKENS))


def _channel(conn: Connection, goal: _Goal, *, lock: bool = False) -> ChannelState | None:
    """None if it was erased, even should another have its key by now."""
    channel = find_channel(conn, goal.bot, goal.key, lock=lock)
    return channel if channel and channel.id == goal.channel_id else None


def _next_step(conn: Connection, goal: _Goal, *, lock: bool = False) -> _Step | None:
    channel = _channel(conn, goal, lock=lock)
    if channel is None:
        return None
    latest = summaries.current(conn, channel.id)
    after = latest.last_seq if latest else channel.reset_seq
    waiting = (
        messages.c.channel_id == channel.id,
        messages.c.seq.between(after + 1, goal.before_seq - 1),
        messages.c.role != "system",
        messages.c.rewound.is_(None),
    )
    sizes = select(messages.c.seq, messages.c.tokens).where(*waiting).order_by(messages.c.seq)
    last, room = after, goal.step_tokens
    for seq, size in conn.execute(sizes.limit(_STEP_MESSAGES)).all():
        room -= size
        if room < 0 and last > after:
            break
        last = seq
    query = MESSAGES.add_columns(messages.c.format).where(*waiting, messages.c.seq <= last)
    rows = conn.execute(query.order_by(messages.c.seq)).all()
    found = media.whole(conn, goal.bot, [to_message(goal.key, row) for row in rows])
    formats = [row[-1] for row in rows]
    if latest:
        return _Step(latest.text, latest.first_seq, after, found, formats)
    return _Step(None, after + 1, after, found, formats)


def _store(conn: Connection, goal: _Goal, step: _Step, text: str, count: int) -> bool:
    now = _next_step(conn, goal, lock=True)
    if now is None or now.basis() != step.basis():
        return False
    summaries.add(conn, goal.channel_id, step.first_seq, step.messages[-1].seq, text, count)
    return True


def _record(conn: Connection, goal: _Goal, turn: ModelCall) -> None:
    """Not by key, which would bring back a channel that was erased during the call."""
    turns.record(conn, goal.bot, goal.channel_id, turn)
