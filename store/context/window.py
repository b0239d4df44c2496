"""Choosing what a model is sent.

Picture a mark along the channel after every so many tokens. That distance is the stride, about a
third of the budget. A window may start only at the first exchange after a mark. So its start stays
put for many turns and then jumps, and the provider's prompt cache hits in between. The marks follow
from the log alone, so every process finds the same start.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from store import sizes, tokens
from store.context import ratios, trimming
from store.context.request import Request
from store.context.steps import Step, labelled
from store.errors import BudgetError
from store.providers.parts import OPENING, is_prefix_bound
from store.values import Block

NOTICE = "[Earlier history has been truncated.]"
_SUMMARY_HEADING = "[A summary of the earlier conversation]"
# Shares of the budget. A longer stride lowers the bill, and leaves more of the window empty.
_STRIDE = 1 / 3
_SUMMARY = 1 / 4
# An exchange with more messages than this is not read back to its start.
_LONGEST_EXCHANGE = 500


@dataclass(frozen=True, slots=True)
class Budget:
    """A request's limits, in our own tokens."""

    total: int
    fixed: int  # the system prompt, the tools and the note
    stride: int
    max_messages: int | None
    ratio: float  # of the model's tokens to ours
    max_tokens: int  # in the model's tokens
    known: ratios.Known
    note: int
    # Whether recall gets its room even when nothing is dropped, as the caller's own choice must.
    always_reserves: bool

    @classmethod
    def of(cls, request: Request, system: str | list[Block], known: ratios.Known) -> "Budget":
        note = sizes.MESSAGE_TOKENS + tokens.count(request.note) if request.note else 0
        fixed = sizes.preamble_tokens(system, request.tools) + note
        ratio = ratios.allowed(known.applying(), request.max_tokens, fixed)
        total = int(request.max_tokens / ratio)
        # A long system prompt needs a shorter stride. Halving it keeps the old marks as marks.
        stride = max(int(total * _STRIDE), 1)
        while stride > max((total - fixed) // 2, 1):
            stride //= 2
        return cls(
            total,
            fixed,
            stride,
            request.max_messages,
            ratio,
            request.max_tokens,
            known,
            note,
            isinstance(request.recall, list),
        )

    @property
    def room(self) -> int:
        return self.total - self.fixed

    @property
    def summary_share(self) -> int:
        return int(self.room * _SUMMARY)

    def is_covered_by(self, steps: Sequence[Step]) -> bool:
        """Whether these latest steps reach back further than any window could."""
        # Whether thinking may be replayed depends on where the window started before.
        reach = self.room + self.stride * any(_is_in_doubt(s) for s in steps if not s.plain)
        size = count = beyond = 0
        for step in reversed(steps):
            size += step.tokens
            count += len(step.messages)
            if size > reach or count > (self.max_messages or count):
                beyond += len(step.messages)
                if step.opens or beyond > _LONGEST_EXCHANGE:
                    return True
        return False


@dataclass(frozen=True, slots=True)
class Window:
    steps: list[Step]
    lead: str | None  # the notice or the summary
    # The replies from this index on are in the newest exchange, and were made from a window with
    # the same start. Their thinking can be sent back even if they have no fingerprint.
    undisturbed: int
    tokens: int

    @classmethod
    def of(cls, steps: list[Step], lead: str | None, undisturbed: int) -> "Window":
        return cls(steps, lead, undisturbed, _lead_tokens(lead, steps) + trimming.total(steps))


def choose(
    steps: Sequence[Step],
    budget: Budget,
    *,
    complete: bool,
    group: bool,
    summary: str | None = None,
    reserve: int = 0,
) -> Window:
    """The window over a channel's latest steps, which are `complete` if none comes before them.

    If anything is dropped, `reserve` tokens are left free where the open exchange allows it.
    """
    try:
        return _choose(steps, budget, complete, group, summary, reserve)
    except BudgetError:
        if budget.ratio == 1:
            raise
    # A ratio is an estimate, and never the reason that there is no request.
    uncorrected = replace(budget, total=budget.max_tokens, ratio=1.0)
    return _choose(steps, uncorrected, complete, group, None, 0)


def _choose(
    steps: Sequence[Step],
    budget: Budget,
    complete: bool,
    group: bool,
    summary: str | None,
    reserve: int,
) -> Window:
    if budget.room < 0:
        raise _no_room(budget)
    if not steps:
        return Window.of([], None, 0)
    search = _Search(steps, budget, complete, group)
    leads = [(NOTICE, reserve), (NOTICE, 0)]
    if summary:
        text = trimming.shorten(f"{_SUMMARY_HEADING}\n{summary}", budget.summary_share)
        leads[:0] = [(text, reserve), (text, 0)]
    for lead, free in dict.fromkeys(leads):
        if window := search.window(lead, free):
            return window
    return search.trimmed()


class _Search:
    def __init__(self, steps: Sequence[Step], budget: Budget, complete: bool, group: bool) -> None:
        self._steps, self._budget, self._complete, self._group = steps, budget, complete, group
        self._sizes = [0, *accumulate([step.tokens for step in steps])]
        self._counts = [0, *accumulate([len(step.messages) for step in steps])]
        self._openings = [i for i in range(trimming.newest(steps) + 1) if steps[i].opens]
        self._open_exchange = self._openings[-1] if self._openings else 0

    def window(self, lead: str, reserve: int) -> Window | None:
        """The longest window of whole exchanges that fits."""
        room = self._budget.room - reserve - _lead_tokens(lead, self._steps)
        for start in self._starts(len(self._steps), room):
            is_whole = self._complete and not start
            shown = self._shown(start)
            window = Window.of(shown, None if is_whole else lead, self._undisturbed(start, room))
            free = 0 if is_whole and not self._budget.always_reserves else reserve
            if window.tokens <= self._budget.room - free:
                return window
        return None

    def _starts(self, end: int, room: int) -> Iterator[int]:
        """Where a window that ends at `end` may start, best first."""
        limit = self._budget.max_messages or self._counts[end]
        size, count = self._sizes[end], self._counts[end]
        if self._complete and size <= self._budget.room and count <= limit:
            yield 0
        allowed = [i for i in self._openings if i < end and count - self._counts[i] <= limit]
        stride = self._budget.stride
        on_stride = [
            index
            for before, index in pairwise(allowed)
            if self._steps[before].position // stride != self._steps[index].position // stride
        ]
        # Exchanges that are long for the budget may leave no start on a stride.
        for start in (*allowed[:1], *on_stride, *allowed):
            if size - self._sizes[start] <= room:
                yield start

    def _undisturbed(self, start: int, room: int) -> int:
        """The first reply of the open exchange that was made from a window with this start."""
        for index in range(self._open_exchange, len(self._steps)):
            if _is_in_doubt(self._steps[index]) and next(self._starts(index, room), 0) == start:
                return index - start
        return len(self._steps)

    def _shown(self, start: int) -> list[Step]:
        return labelled(self._steps[start:]) if self._group else list(self._steps[start:])

    def trimmed(self) -> Window:
        """The open exchange alone, cut down."""
        steps = self._shown(self._open_exchange)
        if self._budget.max_messages:
            steps = trimming.within_count(steps, self._budget.max_messages)
        fitted = trimming.within_tokens(steps, self._budget.room - _lead_tokens(NOTICE, steps))
        if fitted is None:
            raise _no_room(self._budget, max(len(step.results) for step in steps))
        is_whole = self._complete and len(fitted) == len(self._steps)
        return Window.of(fitted, None if is_whole else NOTICE, len(fitted))


def _is_in_doubt(step: Step) -> bool:
    """Whether a step holds thinking with no record of the request that it answered."""
    return not step.fingerprint and any(is_prefix_bound(part) for part in step.parts)


def _lead_tokens(lead: str | None, steps: Sequence[Step]) -> int:
    if lead is None and steps and steps[0].role == "assistant":
        lead = OPENING  # some providers need a user to speak first
    return 0 if lead is None else sizes.MESSAGE_TOKENS + tokens.count_recurring(lead)


def _no_room(budget: Budget, calls: int = 0) -> BudgetError:
    if calls > 1 and calls * 2 * sizes.TOOL_TOKENS > budget.room / 2 > 0:
        return BudgetError(
            f"The latest reply made {calls} parallel tool calls, and they do not fit with their "
            f"results, even shortened: the budget leaves {budget.room} tokens for messages. "
            "Raise max_tokens, or let the model make fewer calls at once."
        )
    note = f" and the note {budget.note}" if budget.note else ""
    return BudgetError(
        f"The newest message does not fit, even shortened: of a budget of {budget.total} tokens, "
        f"the system prompt and tools take {budget.fixed - budget.note}{note}. "
        "Raise max_tokens, or shorten those."
    )
