"""Anthropic messages as a caller wrote them, changed only where the API would reject them."""

from collections.abc import Sequence

from store.providers.anthropic import render
from store.providers.anthropic.parse import FORMAT, is_thinking
from store.providers.anthropic.rules import RULES
from store.providers.entries import Entry, Target
from store.providers.requests import prefixes
from store.providers.requests.repairs import repaired
from store.values import Block, Message

_RULES = RULES.default


def as_written(message: Message, format: str | None) -> Block:
    """One that was stored in another provider's form is given as its text."""
    if format == FORMAT and not isinstance(message.content, str):
        return {"role": _role(message), "content": message.content}
    return of_text(_role(message), message.text)


def _role(message: Message) -> str:
    return "assistant" if message.role == "assistant" else "user"


def of_text(role: str, text: str) -> Block:
    return {"role": role, "content": [{"type": "text", "text": text}] if text else []}


def sendable(
    written: list[Block], entries: Sequence[Entry], target: Target
) -> tuple[list[Block], str]:
    """The messages to send and their fingerprint. `entries` say the same, in a request's order."""
    entries = repaired(entries, FORMAT, target, _RULES)
    mended, made_after, _ = render.draft(entries, target)
    messages = written if _said(written) == _said(mended) else mended
    *_, fingerprint = prefixes.fingerprints(target.system, target.tools, messages, is_thinking)
    return prefixes.with_valid_thinking(messages, made_after, target, is_thinking), fingerprint


def _said(messages: list[Block]) -> list[tuple[str, Block | None]]:
    """What the API reads, which merges runs of one role. None stands for an empty message."""
    return [
        (message["role"], prefixes.unmarked(block))
        for message in messages
        for block in message["content"] or [None]
    ]


def with_markers(messages: list[Block], preamble: object, mark_last: bool) -> list[Block]:
    """Mark the last message's blocks for the cache. Of those and the caller's, the last stay.

    `preamble` is the system prompt and the tools, whose markers count towards the limit too.
    """
    room = _RULES.cache_markers - prefixes.count_markers(preamble)
    result: list[Block] = []
    for message in reversed(messages):
        blocks = []
        for block in reversed(message["content"]):
            if mark_last and not result and render.can_be_marked(block):
                block = render.marked(block)
            if (markers := prefixes.count_markers(block)) > max(room, 0):
                block = prefixes.unmarked(block)
            room -= markers
            blocks.append(block)
        result.append(message | {"content": blocks[::-1]})
    return result[::-1]
