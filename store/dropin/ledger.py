"""MessageHistory's accounts: what each reply cost, and what goes when they pass the window."""

import bisect

from store import providers
from store.db.messages.pruning import Cost, State
from store.db.messages.tail import Stored
from store.providers.parts import CallPart

NOTICE_TOKENS = 25


class Ledger:
    """A saved state, squared with the messages as they are now.

    Other verbs and processes change a channel without a thought for this state. So the cost of
    a reply that has gone is dropped, and a reply that has none gets our own counts.
    """

    def __init__(self, state: State, kept: list[Stored]) -> None:
        self.state = state
        self.kept = kept
        known = {cost.seq: cost for cost in state.costs}
        state.costs, asked = [], 0
        state.notice = bool(state.notice and kept)
        for message in (stored.message for stored in kept):
            if message.role == "assistant":
                state.costs.append(known.get(message.seq, Cost(message.seq, asked, message.tokens)))
                asked = 0
            else:
                asked += message.tokens

    @property
    def total(self) -> float:
        return self.state.system_tokens + sum(c.input + c.output for c in self.state.costs)

    def charge(self, seq: int, request_tokens: int, output_tokens: int) -> None:
        """Enter a reply. Its input is whatever its request held beyond the total so far."""
        self.state.costs.append(Cost(seq, request_tokens - self.total, output_tokens))

    def prune(self, window: float) -> None:
        """Drop the oldest replies, each with the messages before it, until the rest fits."""
        costs = self.state.costs
        while costs and self.total > window:
            if len(costs) == 1 and self._is_in_tool_call():
                self._open_with_notice()
                return
            self._drop_through(costs.pop(0).seq)
            if costs:
                self._open_with_notice()

    def _is_in_tool_call(self) -> bool:
        """Whether the last reply has called a tool whose result has come, or is yet to."""
        reply, *later = self.kept[self._count_through(self.state.costs[-1].seq) - 1 :]
        parts = providers.parts_of(reply.message.content, reply.message.format)
        calls = any(isinstance(part, CallPart) for part in parts)
        return calls and (not later or any(each.message.role == "tool" for each in later))

    def _open_with_notice(self) -> None:
        """Put the notice in place of the messages before the oldest reply."""
        oldest = self.state.costs[0]
        self._drop_through(oldest.seq - 1)
        self.state.costs[0] = oldest._replace(input=NOTICE_TOKENS)
        self.state.notice = True

    def _drop_through(self, seq: int) -> None:
        del self.kept[: self._count_through(seq)]
        self.state.start, self.state.notice = seq, False

    def _count_through(self, seq: int) -> int:
        return bisect.bisect(self.kept, seq, key=lambda stored: stored.message.seq)
