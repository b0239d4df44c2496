"""A stored message in Chat Completions form, whether a list, an import or a verb stored it."""

from datetime import UTC, datetime

from store import providers
from store.providers.entries import Entry, Target
from store.providers.openai_chat import parse
from store.providers.parts import ResultPart, outcome, words
from store.values import Block, Message

FORMAT = "openai"


def as_dicts(message: Message) -> list[Block]:
    """One dict, unless another provider's message holds several tool results."""
    match message.content:
        case [{"role": _} as whole] if message.format == parse.FORMAT:  # it has further fields
            return [whole]
    if message.format != parse.FORMAT and not _is_only_text(message.content):
        return _converted(message)
    found: Block = {"role": message.role, "content": message.content}
    if message.author and parse.NAME.fullmatch(message.author):
        found["name"] = message.author
    return [found]


def _is_only_text(content: str | list[Block]) -> bool:
    """Such blocks are the same in several APIs, so their stored format says nothing."""
    return isinstance(content, str) or all(
        block == {"type": "text", "text": block.get("text")} for block in content
    )


def _converted(message: Message) -> list[Block]:
    parts = providers.parts_of(message.content, message.format)
    results = [
        parse.result_block(part.id, outcome(part, words(part.parts)), False)
        for part in parts
        if isinstance(part, ResultPart)
    ]
    role = "user" if message.role == "tool" else message.role
    entry = Entry(role, [part for part in parts if not isinstance(part, ResultPart)])
    target = Target("", None, None, datetime.now(UTC), keeps_turns=True)
    # A request would go on with stand-ins for the results of this message's calls.
    said = providers.render(FORMAT, [entry], target)[:1] if entry.parts else []
    return [*results, *said] or [{"role": role, "content": message.text}]
