"""MessageHistory's requests: the messages as they were added, unless the API would reject them."""

from store.context.request import Request
from store.context.steps import Stored, arrange
from store.context.window import NOTICE
from store.dropin.ledger import Ledger
from store.providers import anthropic
from store.providers.parts import said
from store.values import Block


def as_added(ledger: Ledger) -> list[Block]:
    notice = [{"role": "user", "content": _text(NOTICE)}] if ledger.state.notice else []
    return notice + [_message(stored) for stored in ledger.kept]


def sendable(ledger: Ledger, request: Request) -> tuple[list[Block], str]:
    """The messages to send, and the request's fingerprint."""
    messages, mended = as_added(ledger), _mended(ledger)
    if _said(messages) != _said(mended):
        messages = mended
    *prefixes, fingerprint = anthropic.fingerprints(request.system, request.tools, messages)
    # Mending keeps the replies in order, and their thinking with them.
    made_after = (s.fingerprint for s in ledger.kept if anthropic.holds_thinking(_message(s)))
    valid = [
        anthropic.holds_thinking(message) and next(made_after) == prefix
        for message, prefix in zip(messages, prefixes, strict=True)
    ]
    return anthropic.with_valid_thinking(messages, valid), fingerprint


def with_markers(messages: list[Block], room: int, mark_last: bool) -> list[Block]:
    """Mark the last message's blocks. Of those and the caller's own, the last `room` stay."""
    result: list[Block] = []
    for message in reversed(messages):
        blocks = []
        for block in reversed(message["content"]):
            if mark_last and not result and anthropic.can_carry_marker(block):
                block = anthropic.marked(block)
            if block.get("cache_control"):
                room -= 1
                block = block if room >= 0 else anthropic.unmarked(block)
            blocks.append(block)
        result.append(message | {"content": blocks[::-1]})
    return result[::-1]


def _mended(ledger: Ledger) -> list[Block]:
    steps = arrange(ledger.kept, group=False)
    if steps and ledger.kept[-1].message.role == "assistant":
        steps[-1].results.clear()  # its calls are not interrupted yet: the caller is to answer them
    notice = [said("user", NOTICE)] if ledger.state.notice else []
    return anthropic.render([*notice, *(entry for step in steps for entry in step.entries())])


def _said(messages: list[Block]) -> list[tuple[str, Block | None]]:
    """What the API reads, which merges runs of one role. None stands for an empty message."""
    return [
        (message["role"], block and anthropic.unmarked(block))
        for message in messages
        for block in message["content"] or [None]
    ]


def _message(stored: Stored) -> Block:
    message = stored.message
    is_ours = stored.format == anthropic.FORMAT and not isinstance(message.content, str)
    return {
        "role": "assistant" if message.role == "assistant" else "user",
        "content": message.content if is_ours else _text(message.text),
    }


def _text(text: str) -> list[Block]:
    return [{"type": "text", "text": text}] if text else []
