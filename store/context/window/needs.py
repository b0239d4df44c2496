"""How many tokens and messages a window takes, for each step that it could start at."""

from bisect import bisect_left
from functools import cached_property
from itertools import accumulate

from store.context.budget import Budget
from store.context.steps import Step
from store.context.window.priorities import Allotment


class Needs:
    """`short` has the form of each of the `steps` that is shown unless there is room for more."""

    def __init__(
        self, steps: list[Step], short: list[Step], allotment: Allotment, budget: Budget
    ) -> None:
        self.steps, self.short, self._required = steps, short, allotment.required
        self.with_question = True  # whether a window that starts in mid-exchange shows it
        self._kept_whole = budget.kept_whole
        self._sizes = [0, *accumulate([step.tokens for step in short])]
        self._savings = [0] * len(self._sizes)
        if short != steps:
            # A step of over half the room is seldom whole, so no room is kept for it.
            pairs, half = zip(steps, short, strict=True), budget.room // 2
            savings = [old.tokens - new.tokens if old.tokens <= half else 0 for old, new in pairs]
            self._savings[1:] = accumulate(savings)
        self._already_whole = sum(
            form.tokens
            for index, form in allotment.forms.items()
            if index not in self._required or index == len(steps) - 1
        )

    @cached_property
    def _counts(self) -> list[int]:
        return [0, *accumulate([len(step.messages) for step in self.steps])]

    @cached_property
    def _questions(self) -> list[int]:
        return [index for index, step in enumerate(self.steps) if step.role == "user"]

    def messages(self, start: int) -> int:
        earlier = sum([len(self.steps[index].messages) for index in self.before(start)])
        return earlier + self._counts[-1] - self._counts[start]

    def short_tokens(self, start: int) -> int:
        earlier = sum([self.short[index].tokens for index in self.before(start)])
        return earlier + self._sizes[-1] - self._sizes[start]

    def tokens(self, start: int) -> int:
        """With room for the latest results to be whole."""
        savings = self._savings[-1] - self._savings[start]
        return self.short_tokens(start) + max(
            min(savings, self._kept_whole - self._already_whole), 0
        )

    def before(self, start: int) -> set[int]:
        """The required steps, and the question of an exchange that starts before the window."""
        found = {index for index in self._required if index < start}
        if self.with_question and start < len(self.steps) and self.steps[start].role != "user":
            asked = bisect_left(self._questions, start)
            found.update(self._questions[asked - 1 : asked])
        return found
