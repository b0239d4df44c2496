"""Choosing what a model is sent. A window loses the least useful things first.

    dropped, and in the summary | short | whole
                              start   whole_from

While all fits, all is whole. Then old steps lose their results, attachments and reasoning. Then
their long texts and arguments are cut too. Only then are the oldest dropped. `marks` says where
the two marks may stand, and `priorities` which steps are shown whatever their age.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from store import sizes, tokens
from store.context import forms, marks
from store.context.budget import Budget
from store.context.labels import labelled
from store.context.priorities import NOTICE, Allotment, Priorities
from store.context.steps import Step
from store.errors import BudgetError
from store.providers.parts import OPENING

# The share of the room that the latest results keep. Past that, old steps are dropped instead.
_LATEST_RESULTS = 1 / 5
_ORDINARY_MESSAGE = 100  # tokens. However small the budget, no short form cuts such a message.
_REPLIES_TRACED = 32


class Stretch(NamedTuple):
    """A channel's latest steps. Those before index `first` were picked from further back."""

    steps: list[Step]
    first: int = 0
    complete: bool = True  # whether the channel has no others
    group: bool = False


class StretchTooShortError(Exception):
    """The window might reach further back than the steps that were read."""


@dataclass(frozen=True, slots=True)
class Window:
    steps: list[Step]
    lead: str | None  # the notice or the summary, if anything is dropped
    tokens: int
    start_seq: int  # every message from here on is shown
    # The replies from this index on were made from requests that began as this one does. So their
    # thinking can be sent back even if they have no fingerprint.
    replayable_from: int

    @property
    def has_summary(self) -> bool:
        return self.lead not in (None, NOTICE)


class _Limits(NamedTuple):
    """What a short form keeps: of a message, and of a call's arguments or the words beside it."""

    message: int
    call: int


def choose(stretch: Stretch, budget: Budget, summary: str | None = None) -> Window:
    try:
        return _Choice(stretch, budget, summary).traced_window()
    except BudgetError:
        if budget.ratio == 1:
            raise
    # A ratio is an estimate, and never the reason that there is no request.
    return choose(stretch, replace(budget, total=budget.max_tokens, ratio=1.0), summary)


class _Choice:
    def __init__(self, stretch: Stretch, budget: Budget, summary: str | None) -> None:
        self._stretch, self._budget, self._summary = stretch, budget, summary
        longest = min(max(budget.room // 6, _ORDINARY_MESSAGE), sizes.SHORT_MESSAGE)
        self._cut = _Limits(longest, sizes.SHORT_CALL)
        self._uncut = _Limits(max(budget.room // 2, longest), max(budget.room // 2, longest))
        self._short_forms: dict[tuple[Step, _Limits], Step] = {}

    def traced_window(self) -> Window:
        """The window, and which of its replies saw the same one.

        A reply that was stored without its context has no fingerprint. For those of the open
        exchange, the window is chosen again as it was when they were made.
        """
        steps = self._stretch.steps
        window = self._window(steps)
        if window.has_summary:  # which may have changed since
            return window
        shown, since, traced = window.steps, len(window.steps), 0
        is_whole = window.lead is None and shown == steps
        for back in range(1, len(shown) + 1):
            step = shown[-back]
            if step.opens or traced == _REPLIES_TRACED:
                break
            if not step.fingerprint and forms.has_bound_thinking(step):
                if not (is_whole or self._was_sent(steps[:-back], window.lead, shown[:-back])):
                    break
                since, traced = len(shown) - back, traced + (not is_whole)
        return window if since == len(shown) else replace(window, replayable_from=since)

    def _was_sent(self, steps: list[Step], lead: str | None, shown: list[Step]) -> bool:
        if any(step.pinned for step in shown):  # nothing says since when
            return False
        try:
            then = self._window(steps)
        except BudgetError:
            return False
        return then.lead == lead and _outline(then.steps) == _outline(shown)

    def _window(self, steps: list[Step]) -> Window:
        budget = self._budget
        if budget.room < 0:
            raise budget.too_small()
        if self._may_show_all(steps):
            window = self._finished(steps, None, 0)
            if window.tokens <= budget.room - budget.reserved or not steps:
                return window
        elif len(steps) <= self._stretch.first:
            raise StretchTooShortError
        pins = [index for index, step in enumerate(steps) if step.pinned]
        priorities = Priorities(steps, pins, budget, self._cut.message)
        for allotment in priorities.allotments(self._summary):
            room = budget.room - budget.reserved
            # Labels that tell speakers apart depend on who is shown, so they are counted last.
            for _attempt in range(4):
                window = self._within(steps, allotment, priorities.newest, room)
                if (excess := window.tokens - budget.room + budget.reserved) <= 0:
                    break
                room -= excess
            if window.tokens <= budget.room:
                return window
        raise budget.too_small(len(steps[priorities.newest].results))

    def _may_show_all(self, steps: list[Step]) -> bool:
        limit = self._budget.max_messages
        return self._stretch.complete and not (limit and _count(steps) > limit)

    def _within(self, steps: list[Step], allotment: Allotment, newest: int, room: int) -> Window:
        """The window in `room` tokens, or else the allotment's required steps alone."""
        if self._may_show_all(steps):
            for limits in (self._uncut, self._cut):
                if short := self._all_short(steps, allotment, limits, room):
                    needs = _Needs(steps, short, allotment, self._budget)
                    if needs.tokens(0) + _lead_tokens(None, steps) <= room:
                        return self._filled(steps, short, [*range(len(steps))], None, newest, room)
        short = self._all_short(steps, allotment, self._cut, None)
        needs = _Needs(steps, short, allotment, self._budget)
        room -= self._budget.reserved_if_dropping
        start = self._start(steps, needs, room - _lead_tokens(allotment.lead, steps))
        shown = needs.shown(start)
        is_all = self._stretch.complete and len(shown) == len(steps)
        return self._filled(steps, short, shown, None if is_all else allotment.lead, newest, room)

    def _all_short(
        self, steps: list[Step], allotment: Allotment, limits: _Limits, room: int | None
    ) -> list[Step]:
        """Each step's short form. It gives up, with none, once they pass `room`."""
        found, size = [], 0
        for index, step in enumerate(steps):
            if index in allotment.forms:
                step = allotment.forms[index]
            elif not (step.plain and step.tokens <= limits.message):
                if (step, limits) not in self._short_forms:
                    self._short_forms[step, limits] = forms.short(step, *limits)
                step = self._short_forms[step, limits]
            found.append(step)
            size += step.tokens
            if room is not None and size > room:
                return []
        return found

    def _start(self, steps: list[Step], needs: "_Needs", room: int) -> int:
        """The first mark that fits, on the longest stride that fills half of the budget."""
        budget, first, end = self._budget, self._stretch.first, len(steps)
        if budget.max_messages and needs.messages(first) > budget.max_messages:
            allowed = [i for i in range(first, end) if needs.messages(i) <= budget.max_messages]
            first = next((i for i in allowed if steps[i].opens), allowed[0] if allowed else end)
            if needs.tokens(first) <= room:
                return first
        elif not self._stretch.complete and needs.tokens(first) <= room:
            raise StretchTooShortError
        half = budget.total / 2 - budget.fixed
        for stride in marks.strides(budget.stride):
            fitting = (i for i in marks.starts(steps, stride) if i >= first)
            start = next((i for i in fitting if needs.tokens(i) <= room), end)
            if start < end and needs.short_tokens(start) >= half:
                return start
        return next((i for i in range(first, end) if needs.short_tokens(i) <= room), end)

    def _filled(
        self,
        steps: list[Step],
        short: list[Step],
        shown: list[int],
        lead: str | None,
        newest: int,
        room: int,
    ) -> Window:
        """Make the latest of the `shown` steps whole, as far as the room allows."""
        chosen = [short[index] for index in shown]
        run = len(shown)  # from here on the shown steps are the channel's last, with no gap
        while run and self._stretch.first <= shown[run - 1] == len(steps) - len(shown) + run - 1:
            run -= 1
        free = room - _lead_tokens(lead, chosen) - sum([step.tokens for step in chosen])
        savings = [steps[index].tokens - short[index].tokens for index in shown[run:]]
        if any(savings):
            whole = marks.whole_from(savings, free, self._budget.stride)
            chosen[run + whole :] = [steps[index] for index in shown[run + whole :]]
            free -= sum(savings[whole:])
        place = shown.index(newest)
        if chosen[place] is not steps[newest] and free > 0:
            chosen[place] = _grown(steps[newest], chosen[place], free, room)
        chosen = _without_gaps_in_thinking([steps[index] for index in shown], chosen)
        return self._finished(chosen, lead, self._start_seq(steps, shown))

    def _start_seq(self, steps: list[Step], shown: list[int]) -> int:
        kept, first = set(shown), self._stretch.first
        dropped = [step.messages[-1].seq for i, step in enumerate(steps) if i not in kept]
        unread = 0 if self._stretch.complete else steps[first].seq - 1
        return max([unread, *dropped]) + 1

    def _finished(self, steps: list[Step], lead: str | None, start_seq: int) -> Window:
        shown = labelled(steps) if self._stretch.group else steps
        size = _lead_tokens(lead, shown) + sum([step.tokens for step in shown])
        return Window(shown, lead, size, start_seq, len(shown))


class _Needs:
    """What a window takes, by the index of the step that it starts at."""

    def __init__(
        self, steps: list[Step], short: list[Step], allotment: Allotment, budget: Budget
    ) -> None:
        self._steps, self._short, self._required = steps, short, allotment.required
        self._kept_whole = int(budget.room * _LATEST_RESULTS)
        self._sizes = [0, *accumulate([step.tokens for step in short])]
        self._counts = [0, *accumulate([len(step.messages) for step in steps])]
        # A step of over half the room is seldom whole, so no room is kept for it.
        savings = [
            step.tokens - form.tokens if step.tokens <= budget.room // 2 else 0
            for step, form in zip(steps, short, strict=True)
        ]
        self._savings = [0, *accumulate(savings)]
        self._already_whole = sum(
            form.tokens
            for index, form in allotment.forms.items()
            if index not in self._required or index == len(steps) - 1
        )
        self._questions = [*accumulate([i if s.opens else -1 for i, s in enumerate(steps)], max)]

    def shown(self, start: int) -> list[int]:
        return [*sorted(self._before(start)), *range(start, len(self._steps))]

    def messages(self, start: int) -> int:
        earlier = sum([len(self._steps[index].messages) for index in self._before(start)])
        return earlier + self._counts[-1] - self._counts[start]

    def short_tokens(self, start: int) -> int:
        earlier = sum([self._short[index].tokens for index in self._before(start)])
        return earlier + self._sizes[-1] - self._sizes[start]

    def tokens(self, start: int) -> int:
        """With room for the latest results to be whole."""
        savings = self._savings[-1] - self._savings[start]
        return self.short_tokens(start) + max(
            min(savings, self._kept_whole - self._already_whole), 0
        )

    def _before(self, start: int) -> set[int]:
        """The required steps, and the question of an exchange that starts before the window."""
        found = {index for index in self._required if index < start}
        if start < len(self._steps) and 0 <= self._questions[start] < start:
            found.add(self._questions[start])
        return found


def _grown(whole: Step, form: Step, free: int, room: int) -> Step:
    """A newest step that was cut gets the room that no other has used, if that is worth a cut."""
    if whole.tokens <= form.tokens + free:
        return whole
    if free < room // 8:
        return form
    last = whole.messages[-1]
    spared = last.seq if last.tokens <= room // 2 else None
    larger = forms.fitted(whole, form.tokens + free, spared)
    return larger if larger.tokens <= form.tokens + free else form


def _without_gaps_in_thinking(wholes: list[Step], shown: list[Step]) -> list[Step]:
    """If a step has lost its thinking, so do all before it: models refuse thinking with a gap."""
    lost = False
    for index in range(len(shown) - 1, -1, -1):
        whole, form = wholes[index], shown[index]
        if forms.has_bound_thinking(whole):
            if not forms.has_bound_thinking(form):
                lost = True
            elif lost or form.pinned:
                shown[index], lost = forms.without_thinking(form), True
    return shown


def _count(steps: Sequence[Step]) -> int:
    return sum([len(step.messages) for step in steps])


def _outline(steps: Sequence[Step]) -> list[tuple[int, int]]:
    return [(step.seq, step.tokens) for step in steps]


def _lead_tokens(lead: str | None, steps: Sequence[Step]) -> int:
    if lead is None and steps and steps[0].role == "assistant":
        lead = OPENING  # some providers need a user to speak first
    return 0 if lead is None else sizes.MESSAGE_TOKENS + tokens.count_recurring(lead)
