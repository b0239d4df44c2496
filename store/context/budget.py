"""A request's limits, and how its tokens are shared out."""

from dataclasses import dataclass

from store import sizes, tokens
from store.context import ratios, recalled
from store.context.request import Request
from store.errors import BudgetError
from store.values import Block


@dataclass(slots=True)
class Budget:
    """In our own tokens, of which the model counts `ratio` times as many."""

    total: int
    fixed: int  # the system prompt, the tools and the note
    note: int
    ratio: float
    max_tokens: int  # in the model's tokens
    max_messages: int | None
    # Left free for what is added to the window, such as recalled messages. Both yield to the steps
    # that a window must show.
    reserved: int = 0
    reserved_if_dropping: int = 0

    @classmethod
    def of(
        cls,
        request: Request,
        system: str | list[Block],
        known: ratios.TokenRatios,
        ratio: float | None = None,
    ) -> "Budget":
        note = sizes.MESSAGE_TOKENS + tokens.count(request.note) if request.note else 0
        fixed = sizes.preamble_tokens(system, request.tools) + note
        ratio = ratio or ratios.allowed(known.applying(), request.max_tokens, fixed)
        total = int(request.max_tokens / ratio)
        for_recall = recalled.least(max(total - fixed, 0)) if request.recall else 0
        # A question finds only messages that were dropped. The caller's own choice is always shown.
        reserves = (0, for_recall) if isinstance(request.recall, str) else (for_recall, 0)
        return cls(total, fixed, note, ratio, request.max_tokens, request.max_messages, *reserves)

    @property
    def room(self) -> int:
        """What is left for messages."""
        return self.total - self.fixed

    @property
    def room_without_ratio(self) -> int:
        return self.max_tokens - self.fixed

    @property
    def kept_whole(self) -> int:
        """The room that is kept for the latest results. Past that, old steps are dropped."""
        return self.room // 5

    @property
    def summary_share(self) -> int:
        return self.room // 4

    @property
    def stride(self) -> int:
        """How far a mark moves at once. Further lowers the bill, and leaves more room unused."""
        stride = max(self.total // 3, 1)
        # A long system prompt needs a shorter stride. Halving it keeps the old marks as marks.
        while stride > max(self.room // 2, 1):
            stride //= 2
        return stride

    def too_small(self, calls: int = 0) -> BudgetError:
        """The error for a newest step that makes this many calls, and does not fit."""
        room = self.room_without_ratio
        if calls > 1 and calls * 2 * sizes.TOOL_TOKENS > room / 2 > 0:
            return BudgetError(
                f"The latest reply made {calls} parallel tool calls, and they do not fit with "
                f"their results, even shortened: the budget leaves {room} tokens for "
                "messages. Raise max_tokens, or let the model make fewer calls at once."
            )
        note = f" and the note {self.note}" if self.note else ""
        return BudgetError(
            f"The newest message does not fit, even shortened: of a budget of {self.max_tokens} "
            f"tokens, the system prompt and tools take {self.fixed - self.note}{note}. "
            "Raise max_tokens, or shorten those."
        )
