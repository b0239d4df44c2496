"""What a caller asks of a context."""

from dataclasses import dataclass
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.values import Block


@dataclass(frozen=True)
class Request:
    """The arguments of `context`. Making one checks them, and leaves clean copies."""

    system: Any = None
    tools: Any = None
    model: str | None = None
    max_tokens: int = 8000
    max_messages: int | None = None
    max_chars: int | None = None
    recall: str | None = None
    for_author: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.recall, str | None):
            raise InvalidInputError("recall must be the text of a question.")
        checked = {
            "system": _system(self.system),
            "tools": _tools(self.tools),
            "model": inputs.optional_id(self.model, "model"),
            "max_tokens": inputs.count(self.max_tokens, "max_tokens", 1),
            "max_messages": inputs.optional_count(self.max_messages, "max_messages", 1),
            "max_chars": inputs.optional_count(self.max_chars, "max_chars", 1),
            "recall": inputs.plain(self.recall, "recall"),
            "for_author": inputs.optional_id(self.for_author, "for_author"),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def _system(value: object) -> str | list[Block] | None:
    system = inputs.plain(value, "system")
    if isinstance(system, str | None):
        return system
    if isinstance(system, list) and all(
        isinstance(block, dict) and isinstance(block.get("text"), str) for block in system
    ):
        return system
    raise InvalidInputError("system must be text or a list of text blocks.")


def _tools(value: object) -> list[Block] | None:
    tools = inputs.plain(value, "tools")
    if tools is None or (isinstance(tools, list) and all(isinstance(t, dict) for t in tools)):
        return tools
    raise InvalidInputError("tools must be a list of tool definitions, as the provider takes them.")
