"""The steps that matter whatever their age, and how much of the room each may take."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from store import sizes
from store.context.budget import Budget
from store.context.steps import Step
from store.context.window import forms, thinking
from store.context.window.cuts import LEAST, count_up_to, cut_text, fair_share
from store.providers.parts import attachments_in, words

NOTICE = "[Earlier history has been truncated.]"
_SUMMARY_HEADING = "[A summary of the earlier conversation]"
_SMALLEST_SUMMARY = 32
_SMALLEST_STEP = LEAST + sizes.MESSAGE_TOKENS
# A long paste, an image or a long answer among this many latest steps is probably still in use.
_RECENT = 6


class Allotment(NamedTuple):
    """One way to share the room. Steps are given by their index."""

    lead: str  # the summary or the notice, which stands for what is dropped
    required: set[int]  # shown even if the window starts after them
    forms: dict[int, Step]  # what the required and the recent steps have in place of short forms


class Priorities:
    def __init__(self, steps: Sequence[Step], pins: Sequence[int], budget: Budget, long: int):
        """`pins` are indexes. A message of over `long` tokens would lose much by its short form."""
        self._steps, self._budget, self._long = steps, budget, long
        # A late result joins its call, and a slow reply follows what it saw, so look for it.
        seqs = [step.messages[-1].seq for step in steps]
        self._newest_seq = max(seqs)
        self.newest = seqs.index(self._newest_seq)
        backwards = range(len(steps) - 1, -1, -1)
        reply = next((index for index in backwards if steps[index].role == "assistant"), None)
        self._open_call = reply if reply is not None and steps[reply].results else None
        answers = (i for i in backwards[:_RECENT] if _is_answer(steps[i]))
        self._last_answer = next(answers, None)
        self._pins = {index: self._pin(index) for index in pins if index != self.newest}
        self._asked = sorted(self._questions() - {self.newest, *pins})
        taken = {self.newest, *pins, *self._asked}
        self._recent = [i for i in backwards[:_RECENT] if i not in taken and self._is_in_use(i)]

    def _questions(self) -> set[int]:
        """What an open tool run is working on, and what a person said last before and after it."""
        steps = self._steps
        if self._open_call is None and self._budget.max_messages == 1:
            return set()
        found = {len(steps) - 1}
        for end in {self.newest, len(steps) - 1, self._open_call or self.newest}:
            found.update(islice((i for i in range(end, -1, -1) if steps[i].role == "user"), 1))
        if self._open_call is not None:
            task = steps[self._open_call].messages[0].question_seq
            found.update(index for index, step in enumerate(steps) if step.seq == task)
        return found

    def _pin(self, index: int) -> Step:
        step = thinking.left_out(self._steps[index])
        return step if index == self._open_call else forms.pinned_results_only(step)

    def _latest_pins(self, room: int) -> dict[int, Step]:
        """As many as `room` holds once they are cut, and at least one."""
        latest = list(reversed(self._pins.items()))
        totals = accumulate(min(step.tokens, _SMALLEST_STEP) for _, step in latest)
        return dict(latest[: max(sum(total <= room for total in totals), 1)])

    def _is_in_use(self, index: int) -> bool:
        step = self._steps[index]
        if index == self._last_answer:  # a shorter one fits the room that is kept for the latest
            long = max(self._long, self._budget.kept_whole)
            return step.tokens > long and count_up_to(words(step.parts), long) > long
        if step.role != "user":
            return index == self._open_call  # someone spoke before the model saw its results
        return step.tokens > self._long or _has_attachments(step)

    def _last_exchange(self) -> range:
        """A long answer or its long question, and the message that follows: "Translate that"."""
        end, answer = len(self._steps), self._last_answer
        if answer is None or any(step.role != "user" for step in self._steps[answer + 1 :]):
            return range(0)
        first = next((i for i in (answer - 1, answer) if i >= 0 and self._is_in_use(i)), end)
        return range(first if end - first <= (self._budget.max_messages or end) else end, end)

    def allotments(self, summary: str | None) -> Iterator[Allotment]:
        """Ever smaller ones. The newest step shrinks last, after the summary has gone."""
        room, newest = self._budget.room, self._steps[self.newest]
        # What a person has just sent, and an attachment, are of little use in part.
        if room // 2 < newest.tokens <= room and (
            newest.role == "user" or _has_attachments(newest)
        ):
            yield self._allot(room, newest, summary)
        whole = {index: self._steps[index] for index in self._last_exchange()}
        if whole and sum(step.tokens for step in whole.values()) <= room * 3 // 4:
            usual = self._allot(room, forms.fitted(newest, room // 2), summary)
            if any(usual.forms.get(index, step) is not step for index, step in whole.items()):
                yield Allotment(usual.lead, usual.required | {*whole}, usual.forms | whole)
        size = newest.messages[-1].tokens + sizes.MESSAGE_TOKENS
        if size <= room // 2 and len(newest.messages) > 1:
            form = forms.fitted(newest, max(room // 2, size + room // 8), self._newest_seq)
        else:
            form = forms.fitted(newest, room // 2)
        share = room
        while share > LEAST:
            yield self._allot(share, form, summary)
            share = share * 3 // 4
        limit = room
        while True:
            cut = forms.fitted(newest, limit) if limit < form.tokens else form
            yield (smallest := self._allot(0, cut, None))
            if limit <= LEAST:
                break
            limit = limit * 3 // 4
        # Even one pin may be too much, such as a reply with many calls.
        yield smallest._replace(required={self.newest, *self._asked})

    def _allot(self, room: int, newest: Step, summary: str | None) -> Allotment:
        """Pins have half of `room`. The others have what the pins leave of that, or a quarter."""
        left = room // 2
        pins = self._latest_pins(left)
        found = {self.newest: newest}
        others = [{i: self._steps[i] for i in group} for group in (self._asked, self._recent)]
        for group in (pins, *others):
            limit = fair_share([step.tokens for step in group.values()], max(left, room // 4))
            for index, step in group.items():
                found[index] = forms.fitted(step, limit)
                left -= found[index].tokens
        lead = NOTICE
        if summary:
            limit = max(min(room // 4, self._budget.summary_share), _SMALLEST_SUMMARY)
            lead = f"{_SUMMARY_HEADING}\n{cut_text(summary, max(limit - 10, LEAST))}"
        return Allotment(lead, {self.newest, *pins, *self._asked}, found)


def _is_answer(step: Step) -> bool:
    return step.role == "assistant" and not step.results


def _has_attachments(step: Step) -> bool:
    return not step.plain and bool(attachments_in([*step.parts, *step.results]))
