"""Reading as much of a channel as a context needs, however long the channel is.

This needs no snapshot. The first statement fixes the newest message, and a message or a file that
another process removes meanwhile is simply missing.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, Integer, bindparam, func, literal_column, select

from store import sizes, tokens
from store.context import attached, ratios, recalled, window
from store.context.headings import Headings, Quoted
from store.context.request import Request
from store.context.steps import Step, Stored, arrange
from store.context.view import Context, Plan, context_of
from store.context.window import Budget, Window
from store.db.directory import ChannelState
from store.db.engine.statements import Statement
from store.db.memory import heads, preferences, quotes
from store.db.messages import media, tail
from store.db.rows import messages
from store.errors import BudgetError
from store.memory import recall

# Counting a long channel's earlier messages would cost more than all the rest.
_COUNTED_SPAN = 1000
_LARGEST_PAGE = 20_000

_SINCE_RESET = (messages.c.channel_id == bindparam("channel")) & (
    messages.c.seq > bindparam("reset")
)
_EARLIER = _SINCE_RESET & (messages.c.seq < bindparam("before"))
_IS_REWOUND = messages.c.rewound.is_not(None)

# An index answers each of these. To count the wanted messages directly would read all their rows.
_ALL, _SYSTEM, _REWOUND = (
    select(func.count()).where(_EARLIER, *conditions).scalar_subquery()
    for conditions in ((), (tail.IS_SYSTEM, ~_IS_REWOUND), (_IS_REWOUND,))
)
# With any further condition, or with MIN, PostgreSQL expects so few rows that it reads them all.
_FIRST = select(messages.c.seq).where(_SINCE_RESET).order_by(messages.c.seq)
_FIRST = _FIRST.limit(literal_column("1", Integer))
_COUNT = Statement(select(_ALL - _SYSTEM - _REWOUND))
_SPAN = Statement(select(_FIRST.scalar_subquery(), _SYSTEM + _REWOUND))


class _Tail(NamedTuple):
    """A channel's latest steps, made of the `size` messages from `first_seq` on."""

    steps: list[Step]
    size: int
    first_seq: int
    complete: bool
    has_files: bool


def load(conn: Connection, bot: str, key: str, request: Request) -> Context:
    tokens.wait()
    wish = request.for_author and preferences.find(conn, bot, request.for_author)
    if not wish:
        return _load(conn, bot, key, request)
    request = replace(request, max_messages=request.max_messages or wish.max_messages)
    if wish.max_tokens and wish.max_tokens < request.max_tokens:
        # A wish for less than the system prompt takes must not silence the bot.
        with suppress(BudgetError):
            return _load(conn, bot, key, replace(request, max_tokens=wish.max_tokens))
    return _load(conn, bot, key, request)


def start_seq(conn: Connection, bot: str, key: str, max_tokens: int) -> int:
    """The first message of a window that has a summary of full size, and room for recall.

    A real window starts no later, unless its summary and the caller's own system prompt and tools
    together take more than that.
    """
    head = heads.read(conn, bot, key)
    if (channel := head.channel) is None:
        return 0
    request = Request(max_tokens=max_tokens)
    budget = Budget.of(request, *_setting(head, request))
    budget = replace(
        budget, fixed=budget.fixed + budget.summary_share + recalled.least(budget.room)
    )
    latest = _tail(conn, bot, channel, budget, request)
    try:
        steps = window.choose(
            latest.steps, budget, complete=latest.complete, group=not channel.is_dm
        ).steps
    except BudgetError:  # a real window would drop its summary and show the open exchange alone
        steps = [step for step in latest.steps if step.opens][-1:]
    return min((step.seq for step in steps), default=int(channel.reset_seq) + 1)


def _load(conn: Connection, bot: str, key: str, request: Request) -> Context:
    head = heads.read(conn, bot, key)
    channel, (system, known) = head.channel, _setting(head, request)
    budget = Budget.of(request, system, known)
    if channel is None:
        empty = window.choose([], budget, complete=True, group=False)
        passage = _recalled(conn, bot, None, request, budget, empty)
        return context_of(Plan(key, None, 0, request, system, budget, empty, passage), 0)
    latest = _tail(conn, bot, channel, budget, request)
    chosen = window.choose(
        latest.steps,
        budget,
        complete=latest.complete,
        group=not channel.is_dm,
        summary=head.summary,
        reserve=recalled.least(budget.room) if request.recall else 0,
    )
    passage = _recalled(conn, bot, channel, request, budget, chosen)
    dropped = latest.size - len({m.seq for step in chosen.steps for m in step.messages})
    if not latest.complete:
        dropped += _count_before(conn, channel, latest.first_seq)
    plan = Plan(key, channel.id, channel.last_seq, request, system, budget, chosen, passage)
    if request.max_bytes and plan.bytes_without_media > request.max_bytes:
        return _load_less(conn, bot, plan)
    if latest.has_files and (holders := attached.held(chosen.steps)):
        read = media.originals(conn, channel.id, attached.worth_reading(holders, request))
        plan.window, plan.has_media = attached.filled(chosen, holders, read), True
    return context_of(plan, dropped)


def _load_less(conn: Connection, bot: str, plan: Plan) -> Context:
    """For text that is beyond `max_bytes`. The budget falls in fixed steps, so the cache holds."""
    budget = plan.request.max_tokens * 3 // 4
    while budget > plan.tokens * plan.budget.ratio:
        budget = budget * 3 // 4
    with suppress(BudgetError):
        if budget:
            return _load(conn, bot, plan.channel, replace(plan.request, max_tokens=budget))
    raise BudgetError(
        "The system prompt, the tools and the newest message, even shortened, take more than "
        f"{plan.request.max_bytes} bytes. Raise max_bytes."
    )


def _setting(head: heads.Head, request: Request) -> tuple[Any, ratios.Known]:
    """The system prompt, and the ratios, with the model named or else the channel's last."""
    system = head.system if request.system is None else request.system
    own = head.channel.ratios if head.channel else None
    return system or "", ratios.Known(head.ratios, own, request.model or head.model)


def _tail(
    conn: Connection, bot: str, channel: ChannelState, budget: Budget, request: Request
) -> _Tail:
    """Read backwards in pages, from a guess at how many messages will do."""
    limit = _guess(budget.room, channel.total_tokens, channel.last_seq, budget)
    quoted: dict[str, Quoted] | None = {} if request.quote_replies else None
    is_headed = request.timestamps is not None or request.quote_replies
    arranged = partial(
        arrange,
        group=not channel.is_dm,
        max_chars=request.max_chars,
        media_room=budget.room if request.media else 0,
        headings=Headings(request.timestamps, quoted) if is_headed else None,
    )

    def fetch(limit: int, kind: tail.Kind, before: int) -> list[Stored]:
        page = tail.stored(conn, bot, channel.key, limit, kind, before, originals=False)
        if quoted is not None:
            quoted.update(quotes.answered_by(conn, channel, page, request.max_chars))
        return page

    log: list[Stored] = []
    before = channel.last_seq + 1
    while True:
        page = fetch(limit, "not system", before)
        log = page + log
        before = log[0].message.seq if log else before
        if len(page) < limit:
            return _Tail(arranged(log), len(log), before, True, _has_files(log))
        read = sum([stored.message.tokens for stored in log])
        lacking = budget.room - read - sizes.MESSAGE_TOKENS * len(log)
        if lacking > 0 and len(log) <= (budget.max_messages or len(log)):
            # The latest messages are smaller than the channel's usual, as after many images.
            limit = _guess(lacking, read, len(log), budget)
        elif budget.is_covered_by(steps := arranged(log)):
            break
        else:
            limit = len(log)
    size = len(log)
    if not any(step.opens for step in steps):  # a very long exchange still needs its question
        log = fetch(1, "questions", before) + log
        steps = arranged(log)
    return _Tail(steps, size, before, False, _has_files(log))


def _has_files(log: list[Stored]) -> bool:
    return any(stored.has_files for stored in log)


def _guess(room: int, sample_tokens: int, sample_messages: int, budget: Budget) -> int:
    """How many messages of a sample's size would fill the room, and a few more."""
    usual = sample_tokens // max(sample_messages, 1) + sizes.MESSAGE_TOKENS
    guess = max(room, 0) * 9 // (usual * 8)
    return min(guess, budget.max_messages or guess, _LARGEST_PAGE) + 6


def _count_before(conn: Connection, channel: ChannelState, before: int) -> int:
    """Far into a channel this goes by seq, so messages deleted from the middle still count."""
    scope = {"channel": channel.id, "reset": channel.reset_seq, "before": before}
    if before - channel.reset_seq > _COUNTED_SPAN:
        [(first, unwanted)] = _SPAN.rows(conn, scope)
        if first is not None and before - first > _COUNTED_SPAN:
            return int(before - first - unwanted)
    return int(_COUNT.scalar(conn, scope))


def _recalled(
    conn: Connection,
    bot: str,
    channel: ChannelState | None,
    request: Request,
    budget: Budget,
    chosen: Window,
) -> str | None:
    if not request.recall or (isinstance(request.recall, str) and chosen.lead is None):
        return None
    shown = {message.seq for step in chosen.steps for message in step.messages}
    before = min(shown, default=0)
    found = recall.for_context(conn, bot, channel, request.recall, request.meaning, shown, before)
    limit = min(recalled.most(budget.room), budget.room - chosen.tokens)
    return recalled.passage(found, limit, request)
