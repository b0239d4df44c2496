"""The steps that matter whatever their age, and how much of the room each may take."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from store import sizes
from store.context.budget import Budget
from store.context.steps import Step
from store.context.window import forms, thinking
from store.context.window.cuts import LEAST, cut_text, fair_share
from store.providers.parts import attachments_in

NOTICE = "[Earlier history has been truncated.]"
_SUMMARY_HEADING = "[A summary of the earlier conversation]"
_SMALLEST_SUMMARY = 32
_SMALLEST_STEP = LEAST + sizes.MESSAGE_TOKENS
# A long paste or an image among this many latest steps is probably still being talked about.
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
        self._pins = [index for index in pins if index != self.newest]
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

    def _is_in_use(self, index: int) -> bool:
        step = self._steps[index]
        if step.role != "user":
            return index == self._open_call  # someone spoke before the model saw its results
        return step.tokens > self._long or _has_attachments(step)

    def allotments(self, summary: str | None) -> Iterator[Allotment]:
        """Ever smaller ones. The newest step shrinks last, after the summary has gone."""
        room, newest = self._budget.room, self._steps[self.newest]
        # What a person has just sent, and an attachment, are of little use in part.
        if room // 2 < newest.tokens <= room and (
            newest.role == "user" or _has_attachments(newest)
        ):
            yield self._allot(room, newest, summary)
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
            yield self._allot(0, forms.fitted(newest, limit) if limit < form.tokens else form, None)
            if limit <= LEAST:
                return
            limit = limit * 3 // 4

    def _allot(self, room: int, newest: Step, summary: str | None) -> Allotment:
        """Pins have half of `room`. The others have what the pins leave of that, or a quarter."""
        left = room // 2
        pins = self._pins[max(len(self._pins) - max(left // _SMALLEST_STEP, 1), 0) :]
        found = {self.newest: newest}
        for group in (pins, self._asked, self._recent):
            steps = [
                thinking.left_out(self._steps[i]) if i in pins else self._steps[i] for i in group
            ]
            limit = fair_share([step.tokens for step in steps], max(left, room // 4))
            for index, step in zip(group, steps, strict=True):
                found[index] = forms.fitted(step, limit)
                left -= found[index].tokens
        lead = NOTICE
        if summary:
            limit = max(min(room // 4, self._budget.summary_share), _SMALLEST_SUMMARY)
            lead = f"{_SUMMARY_HEADING}\n{cut_text(summary, max(limit - 10, LEAST))}"
        return Allotment(lead, {self.newest, *pins, *self._asked}, found)


def _has_attachments(step: Step) -> bool:
    return not step.plain and bool(attachments_in([*step.parts, *step.results]))
