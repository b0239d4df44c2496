"""How many tokens and messages a window takes, for each step that it could start at."""

from bisect import bisect_left
from itertools import accumulate

from store.context.budget import Budget
from store.context.priorities import Allotment
from store.context.steps import Step

# The share of the room that is kept for the latest results. Past that, old steps are dropped.
_LATEST_RESULTS = 1 / 5


class Needs:
    """`short` has the form of each of the `steps` that is shown unless there is room for more."""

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
        self._questions = [index for index, step in enumerate(steps) if step.role == "user"]
        self._already_whole = sum(
            form.tokens
            for index, form in allotment.forms.items()
            if index not in self._required or index == len(steps) - 1
        )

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
        if start < len(self._steps) and self._steps[start].role != "user":
            asked = bisect_left(self._questions, start)
            found.update(self._questions[asked - 1 : asked])
        return found
