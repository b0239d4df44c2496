"""The messages of an agent's run, and how they are matched with the stored ones."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from store import providers
from store.providers.parts import Part, ResultPart, calls_in, results_in, words
from store.values import Block, Message, ModelCall, ParsedMessage


class RunStep(NamedTuple):
    """A message of a run. A tool's result needs no id, since it is known by its call."""

    id: str | None
    body: ParsedMessage
    turn: ModelCall | None = None
    is_marked: bool = False  # whether we stored it, and marked the framework's copy
    may_replace: bool = True  # whether a change that the framework made to it is to be stored
    is_feedback: bool = False  # whether the framework wrote it, as a user, to reject a reply

    @property
    def is_question(self) -> bool:
        return self.body.role == "user" and not self.is_feedback


def last_id(steps: Sequence[RunStep]) -> str | None:
    """What the next reply follows: a question, or an earlier reply to the same question."""
    return next((step.id for step in reversed(steps) if step.id and not step.is_feedback), None)


def content_of(body: ParsedMessage) -> str | list[Block]:
    return body.text if body.blocks is None else body.blocks


def parts_of(stored: Message) -> list[Part]:
    return providers.parts_of(stored.content, stored.format)


def essence(parts: Sequence[Part]) -> object:
    """What must differ for a message to count as changed."""
    calls = [(call.id, call.arguments) for call in calls_in(parts)]
    return words(parts), calls, [(result.id, result.is_error) for result in results_in(parts)]


def results_after(reply: Message | None, recent: Sequence[Message]) -> dict[str, Message]:
    """The stored results of a reply's calls. Later replies may use the same ids again."""
    later = [each for each in recent if reply and each.seq > reply.seq]
    results = (each for each in reversed(later) if each.role == "tool")
    return {
        parts[0].id: each
        for each in results
        if len(parts := parts_of(each)) == 1 and isinstance(parts[0], ResultPart)
    }


def last_turn(recent: list[Message]) -> tuple[list[Message], list[Message], list[Message]]:
    """What came before the last questions, those questions, and what has followed them."""
    start = end = max((n + 1 for n, m in enumerate(recent) if m.role == "user"), default=0)
    while start and recent[start - 1].role == "user":
        start -= 1
    return recent[:start], recent[start:end], recent[end:]


def has_ended(answer: Sequence[Message]) -> bool:
    """Whether the last of these is a reply that calls no tool."""
    return bool(answer) and answer[-1].role == "assistant" and not answer[-1].tool_calls


def overlap(steps: Sequence[RunStep], recent: Sequence[Message]) -> tuple[int, Message] | None:
    """Where a transcript with no marks stops repeating the channel, and the reply before that."""
    theirs = _reply_keys((s.body.role, s.body.text, [c.id for c in s.body.calls]) for s in steps)
    ours = _reply_keys((m.role, m.text, [c.id for c in m.tool_calls]) for m in recent)
    stored = {key: each for keys, each in zip(ours, recent, strict=True) for key in keys}
    for index in reversed(range(len(steps))):
        if reply := next((stored[key] for key in theirs[index] if key in stored), None):
            return index + 1, reply
    return None


def _reply_keys(messages: Iterable[tuple[str, str, list[str]]]) -> list[list[tuple[str, ...]]]:
    """What each reply is known by: the question before it, its text and its calls' ids.

    An app may trim the text, or show all the replies to one question as one. So white space does
    not count, and a reply is also known by all the text since the question.
    """
    question, so_far, found = "", "", []
    for role, text, calls in messages:
        text = "".join(text.split()) if role != "tool" else ""
        question, so_far = (text, "") if role == "user" else (question, so_far + text)
        keys = [(question, text, *calls), (question, so_far, *calls)]
        found.append(keys if role == "assistant" else [])
    return found
