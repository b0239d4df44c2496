"""Whom a reply answers. Spending, erasure, the window and analysts all go by this link.

A question is answered by the bot's messages and tool results, up to and including the first reply
that calls no tool. Someone who speaks in the middle of that does not take it over, and what the bot
says afterwards answers nobody. Two things come before that rule: a reply's `reply_to`, and a tool
result's call.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from store.values import Message

# What the bot's latest message was: a reply that calls no tool, one that does, or a tool's result.
Stage = Literal["reply", "call", "result"]

# Some runs never get their last reply, as after a crash. After this much silence, whoever speaks
# starts a new exchange.
LONGEST_PAUSE = timedelta(minutes=10)
_REMEMBERED = 10_000


class Question(NamedTuple):
    """A user's message."""

    seq: int
    author_id: str | None = None
    message_id: str | None = None
    is_deleted: bool = False


def stage_of(role: str, has_calls: object) -> Stage:
    return "result" if role == "tool" else "call" if has_calls else "reply"


@dataclass(slots=True)
class Exchange:
    """Where a conversation stands. That follows from the latest message of each side alone."""

    latest: Question | None = None
    open: Question | None = None  # what the bot's next message answers
    waiting: Question | None = None  # the latest question, if it came too late to be the open one
    stage: Stage = "reply"
    answered: Question | None = None  # by the bot's latest message
    answered_at: datetime | None = None
    bot_spoke_last: bool = False

    def ask(self, question: Question, at: datetime | None) -> None:
        if at and self.answered_at and at - self.answered_at > LONGEST_PAUSE:
            self.stage = "reply"
        if self.stage == "reply":
            self.open = question
        self.latest = self.waiting = question
        self.bot_spoke_last = False

    def answer(self, question: Question | None, stage: Stage, at: datetime | None) -> None:
        self.open = None if stage == "reply" else question
        is_passed_over = question and self.latest and self.latest.seq > question.seq
        self.waiting = self.latest if is_passed_over else None
        self.stage, self.answered, self.answered_at = stage, question, at
        self.bot_spoke_last = True

    def for_message(self, at: datetime | None, has_blocks: bool) -> Question | None:
        """What the bot's next message answers.

        Some APIs give one reply as several items: its reasoning, its text and then its calls. Those
        are stored as messages with one time, and they stay together.
        """
        if has_blocks and self.bot_spoke_last and at == self.answered_at:
            return self.answered
        return self.open

    def for_context(self) -> Question | None:
        """What a model that is called now answers. Only a tool's result makes it carry on a run."""
        return self.open if self.stage == "result" else self.waiting or self.open


def asked_in(log: Sequence[Message]) -> int | None:
    """The seq of the question that a model is asked to answer after these messages."""
    last_of_side: dict[bool, Message] = {}
    for message in reversed(log):
        if len(last_of_side) == 2:
            break
        if message.role != "system":
            last_of_side.setdefault(message.role == "user", message)
    exchange = Exchange()
    for message in reversed(last_of_side.values()):
        if message.role == "user":
            exchange.ask(Question(message.seq), message.at)
        else:
            answered = Question(message.question_seq) if message.question_seq else None
            exchange.answer(answered, stage_of(message.role, message.tool_calls), message.at)
    question = exchange.for_context()
    return question.seq if question else None


class LogLinker:
    """Links whole logs, row by row and one channel after another, for an import or an old export.

    Migration 0007 has a copy of this, since a migration must not change with the package.
    """

    def __init__(self) -> None:
        self._begin(None, None)

    def _begin(self, channel_id: int | None, start: Exchange | None) -> None:
        self._channel_id = channel_id
        self._last_seq: int | None = None if start else 0
        self._visible = start or Exchange()
        self._all = replace(self._visible)  # with the rewound messages too
        # The question behind each recent platform id, call id, and context's last seq.
        self._known: OrderedDict[tuple[str, object], Question | None] = OrderedDict()

    def link(
        self,
        row: dict[str, Any],
        calls: Sequence[Sequence[Any]],
        results: Sequence[Sequence[Any]],
        start: Exchange | None = None,
    ) -> Question | None:
        """Set `question_seq` in a row of `history_messages`, and give that question.

        A call or a result starts with its id. `start` is where a channel stood before this log.
        """
        if row["channel_id"] != self._channel_id:
            self._begin(row["channel_id"], start)
        role, at = row["role"], row["sent_at"]
        asked = answered = None
        exchanges = (self._all,) if row.get("rewound") else (self._all, self._visible)
        follows_gap = self._last_seq not in (None, row["seq"] - 1)
        self._last_seq = row["seq"]
        if role == "assistant" and follows_gap and not (self._visible.open or row.get("rewound")):
            for exchange in exchanges:
                exchange.ask(Question(row["seq"] - 1, is_deleted=True), at)
        if role == "user":
            asked = Question(row["seq"], row.get("author_id"))
            for exchange in exchanges:
                exchange.ask(asked, at)
        elif role != "system":
            answered = self._answered(row, results)
            for exchange in exchanges:
                exchange.answer(answered, stage_of(role, calls), at)
        known = self._known
        known["context", row["seq"]] = self._visible.for_context()
        if row["message_id"]:
            known["message", row["message_id"]] = asked or answered
        for call in calls:
            known["call", call[0]] = answered
        while len(known) > _REMEMBERED:
            known.popitem(last=False)
        row["question_seq"] = answered.seq if answered else None
        return answered

    def _answered(self, row: dict[str, Any], results: Sequence[Sequence[Any]]) -> Question | None:
        known = self._known
        if results and ("call", results[0][0]) in known:
            return known["call", results[0][0]]
        if named := known.get(("message", row.get("reply_to"))):
            return named
        at, has_blocks = row["sent_at"], bool(row["blocks"])
        if row.get("rewound"):  # it may be the second try at one question, and the third is visible
            return self._all.for_message(at, has_blocks) or self._all.latest
        seen = known.get(("context", row.get("after_seq")))
        return seen or self._visible.for_message(at, has_blocks)
