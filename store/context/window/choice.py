"""Choosing what a model is sent. A window loses the least useful things first.

    dropped, and in the summary | short | whole
                              start   whole_from

While all fits, all is whole. Then old steps lose their results, attachments and reasoning. Then
their long texts and arguments are cut too. Only then are the oldest dropped. `marks` says where
the two marks may stand, and `priorities` which steps are shown whatever their age.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from store import sizes, tokens
from store.context.budget import Budget
from store.context.labels import labelled
from store.context.steps import Step
from store.context.window import forms, marks, thinking
from store.context.window.needs import Needs
from store.context.window.priorities import NOTICE, Allotment, Priorities
from store.errors import BudgetError
from store.providers.parts import OPENING

_ORDINARY_MESSAGE = 100  # tokens. However small the budget, no short form cuts such a message.


class Stretch(NamedTuple):
    """A channel's latest steps. Those before index `first` were picked from further back."""

    steps: list[Step]
    first: int = 0
    complete: bool = True  # whether the channel has no others
    group: bool = False


class StretchTooShortError(Exception):
    """The window might reach further back than the steps that were read."""


@dataclass(slots=True)
class Window:
    steps: list[Step]
    lead: str | None  # the notice or the summary, if anything is dropped
    tokens: int
    start_seq: int  # every message from here on is shown
    # The replies from this index on were made from requests that began as this one does. So their
    # thinking can be sent back even if they have no fingerprint.
    replayable_from: int
    # How many replies follow the second mark, and how many follow where it stood a request ago.
    lasting: tuple[int, ...] = ()

    @property
    def has_summary(self) -> bool:
        return self.lead not in (None, NOTICE)


class _Limits(NamedTuple):
    """What a short form keeps: of a message, and of a call's arguments or the words beside it."""

    message: int
    call: int


def choose(stretch: Stretch, budget: Budget, summary: str | None = None) -> Window:
    return _Choice(stretch, budget, summary).window()


class _Choice:
    def __init__(self, stretch: Stretch, budget: Budget, summary: str | None) -> None:
        self._stretch, self._budget, self._summary = stretch, budget, summary
        longest = min(max(budget.room // 6, _ORDINARY_MESSAGE), sizes.SHORT_MESSAGE)
        self._cut = _Limits(longest, sizes.SHORT_CALL)
        self._uncut = _Limits(max(budget.room // 2, longest), max(budget.room // 2, longest))
        self._short_forms: dict[tuple[Step, _Limits], Step] = {}

    def window(self) -> Window:
        steps = self._stretch.steps
        window = self._window(steps)
        if window.lead is None and window.steps == steps:  # so every earlier request was whole too
            since = thinking.replayable_from(window.steps, None)
        else:
            since = thinking.replayable_from(window.steps, partial(self._began_alike, window))
        return window if since == len(window.steps) else replace(window, replayable_from=since)

    def _began_alike(self, window: Window, later: int) -> bool:
        """Whether the window, chosen again without the `later` last steps, is this one's start."""
        shown = window.steps[:-later]
        # Nothing says since when there has been this summary, or a pin.
        if window.has_summary or any(step.pinned for step in shown):
            return False
        try:
            then = self._window(self._stretch.steps[:-later])
        except BudgetError:
            return False
        return then.lead == window.lead and _outline(then.steps) == _outline(shown)

    def _window(self, steps: list[Step]) -> Window:
        budget = self._budget
        if budget.room_without_ratio < 0:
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
        # This is the smallest. A ratio is an estimate, and never the reason for having no request.
        if window.tokens <= budget.room_without_ratio:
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
                    needs = Needs(steps, short, allotment, self._budget)
                    if needs.tokens(0) + _lead_tokens(None, steps) <= room:
                        return self._filled(needs, 0, None, newest, room)
        short = self._all_short(steps, allotment, self._cut, None)
        needs = Needs(steps, short, allotment, self._budget)
        room -= self._budget.reserved_if_dropping
        start = self._start(steps, needs, room - _lead_tokens(allotment.lead, steps))
        is_all = self._stretch.complete and len(needs.before(start)) == start
        return self._filled(needs, start, None if is_all else allotment.lead, newest, room)

    def _all_short(
        self, steps: list[Step], allotment: Allotment, limits: _Limits, room: int | None
    ) -> list[Step]:
        """Each step's short form. It gives up, with none, once they pass `room`."""
        found, longest = list(steps), limits.message
        for index, form in allotment.forms.items():
            found[index] = form
        size = 0
        for index in [i for i, step in enumerate(steps) if step.tokens > longest or not step.plain]:
            if index not in allotment.forms:
                if (key := (steps[index], limits)) not in self._short_forms:
                    self._short_forms[key] = forms.short(steps[index], *limits)
                found[index] = self._short_forms[key]
                size += found[index].tokens
                if room is not None and size > room:
                    return []
        return found

    def _start(self, steps: list[Step], needs: Needs, room: int) -> int:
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
        for with_question in (True, False):  # a long question must not take its answers with it
            needs.with_question = with_question
            start = next((i for i in range(first, end) if needs.short_tokens(i) <= room), end)
            if needs.short_tokens(start) >= half:
                break
        if start == self._stretch.first and not self._stretch.complete:
            raise StretchTooShortError
        return start

    def _filled(self, needs: Needs, start: int, lead: str | None, newest: int, room: int) -> Window:
        """The window from `start`, with its latest steps whole as far as the room allows."""
        steps, short, earlier = needs.steps, needs.short, sorted(needs.before(start))
        wholes = [steps[index] for index in earlier] + steps[start:]
        shown = [short[index] for index in earlier] + short[start:]
        lasting: tuple[int, ...] = ()
        if shown != wholes:
            free = room - _lead_tokens(lead, shown) - needs.short_tokens(start)
            mark, lasting = self._second_mark(wholes, shown, len(earlier), free)
            free -= _size(wholes[mark:]) - _size(shown[mark:])
            shown[mark:] = wholes[mark:]
            place = wholes.index(steps[newest])
            if shown[place] is not wholes[place] and free > 0:
                shown[place] = _grown(wholes[place], shown[place], free, room)
        if shown != wholes or earlier:
            shown = thinking.without_gaps(wholes, shown)
        dropped = [steps[index].messages[-1].seq for index in range(start) if index not in earlier]
        if not self._stretch.complete:
            dropped.append(steps[self._stretch.first].seq - 1)
        return self._finished(shown, lead, max(dropped, default=0) + 1, lasting)

    def _second_mark(
        self, wholes: list[Step], shown: list[Step], first: int, free: int
    ) -> tuple[int, tuple[int, ...]]:
        """From which of the shown steps on they can be whole, and the window's `lasting`."""
        savings = [whole.tokens - form.tokens for whole, form in zip(wholes, shown, strict=True)]
        stride, least = self._budget.stride, self._budget.room // 12
        places = [first + marks.whole_from(savings[first:], free, stride, least)]
        replies = [index for index, step in enumerate(shown) if step.role == "assistant"]
        if replies and (last := replies[-1]) > first:  # the last request ended just before it
            free += _size(shown[last:])
            places.append(first + marks.whole_from(savings[first:last], free, stride, least))
        return places[0], tuple(sum(reply >= place for reply in replies) for place in places)

    def _finished(
        self, steps: list[Step], lead: str | None, start_seq: int, lasting: tuple[int, ...] = ()
    ) -> Window:
        shown = labelled(steps) if self._stretch.group else steps
        size = _lead_tokens(lead, shown) + _size(shown)
        return Window(shown, lead, size, start_seq, len(shown), lasting)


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


def _size(steps: Sequence[Step]) -> int:
    return sum([step.tokens for step in steps])


def _count(steps: Sequence[Step]) -> int:
    return sum([len(step.messages) for step in steps])


def _outline(steps: Sequence[Step]) -> list[tuple[int, int]]:
    return [(step.seq, step.tokens) for step in steps]


def _lead_tokens(lead: str | None, steps: Sequence[Step]) -> int:
    if lead is None and steps and steps[0].role == "assistant":
        lead = OPENING  # some providers need a user to speak first
    return 0 if lead is None else sizes.MESSAGE_TOKENS + tokens.count_recurring(lead)
