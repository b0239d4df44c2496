"""What a caller asks of a context."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

from store import inputs, providers
from store.errors import InvalidInputError
from store.providers.families import name_for_rules
from store.search.questions import Meaning
from store.values import Message, OldReply


@dataclass(slots=True)
class Request:
    """The arguments of `context`. Making one checks them, and leaves clean copies."""

    system: Any = None
    tools: Any = None
    model: str | None = None
    family: str | None = None
    max_tokens: int = 8000
    max_messages: int | None = None
    max_chars: int | None = None
    recall: Any = None  # a question, or the messages that the caller chose
    for_author: Any = None
    media: bool = True
    max_bytes: int | None = None
    timestamps: Any = None  # a time zone, or None
    quote_replies: bool = False
    note: str | None = None
    meaning: Meaning | None = None  # of the question in `recall`, if the store has an embedder
    before: int | None = None  # a seq. The context is as if the log ended just before it.
    regenerate: Message | int | None = None  # a reply or its seq. Loading sets the next field.
    old_reply: OldReply | None = None
    keeps_reasoning: bool = False  # whether earlier replies keep their `<think>` text
    rules_name: str | None = field(init=False)  # the name by which the rules are looked up

    def __post_init__(self) -> None:
        self.system = providers.read_system(self.system)
        self.tools = providers.read_tools(self.tools)
        self.model = inputs.optional_id(self.model, "model")
        self.rules_name = name_for_rules(self.model, inputs.optional_id(self.family, "family"))
        self.max_tokens = inputs.count(self.max_tokens, "max_tokens", 1)
        self.max_messages = inputs.optional_count(self.max_messages, "max_messages", 1)
        self.max_chars = inputs.optional_count(self.max_chars, "max_chars", 1)
        self.media = inputs.flag(self.media, "media") is not False
        self.max_bytes = inputs.optional_count(self.max_bytes, "max_bytes", 1)
        self.recall = _recall(self.recall)
        self.timestamps = _zone(self.timestamps)
        self.quote_replies = bool(inputs.flag(self.quote_replies, "quote_replies"))
        self.note = _note(self.note)
        self.for_author = inputs.optional_id(self.for_author, "for_author")


def _recall(given: object) -> str | list[Message] | None:
    if isinstance(given, str):
        return inputs.clean(inputs.within_size(given, "recall"))
    if given is None:
        return None
    found: list[Any] = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(each, Message) for each in found):
        raise InvalidInputError(
            "recall must be the text of a question, or a list of Messages. "
            "To add other text to a request, use note."
        )
    return found


def _zone(given: object) -> tzinfo | None:
    if given is None or given is False:
        return None
    if not isinstance(given, str | tzinfo) and given is not True:
        raise InvalidInputError("timestamps must be a time zone, its name, or True for UTC.")
    return inputs.zone(None if given is True else given)


def _note(given: object) -> str | None:
    if given is None:
        return None
    if not isinstance(given, str):
        raise InvalidInputError(f"note must be a str, not {type(given).__name__}.")
    return inputs.clean(inputs.within_size(given, "note")) if given.strip() else None
