"""What the assembler of each wire format does."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Any

from store.providers.interface import RawMessage, RawReply
from store.values import Block


class Assembler(ABC):
    """Builds, from a stream's events, the response that the same call gives without streaming."""

    # What the types of event match that say nothing new, such as those that an SDK derives.
    idle_types: str | None = None

    def __init__(self, stream: Any) -> None:
        self.stream = stream  # what the events come from
        self.text = ""  # what a reader has seen so far: no reasoning, and no tool calls
        self.finished = False  # whether the model has said that it is done

    @staticmethod
    @abstractmethod
    def recognises(event: Block) -> bool:
        """Whether a stream that starts with this event is in this format."""

    @abstractmethod
    def add(self, event: Block) -> None:
        """Take the next event, which is ours to keep. One of an unknown type is ignored."""

    @abstractmethod
    def response(self) -> Block:
        """Before the stream has finished, only its id, model and usage can be relied on."""

    def has_finished(self) -> bool:
        return self.finished

    def reply_so_far(self) -> RawReply:
        """What an unfinished stream has said and reported."""
        response, message = self.response(), RawMessage("assistant", self.text)
        return RawReply(message, response.get("model"), id=response.get("id"), report=response)

    @staticmethod
    async def hang_up(events: AsyncIterator[Any]) -> None:
        """Let go of the connection, if these are events of an SDK that `aclose` does not stop."""
        return


def extend(target: Block, key: str, more: Any) -> None:
    """Append to the text, bytes or list under this key."""
    target[key] = target[key] + more if target.get(key) else more


def update(target: Block, newer: Block) -> None:
    """Later events often repeat a field as null or empty, which must not erase its value."""
    for key, value in newer.items():
        if key not in target or value not in (None, "", {}, []):
            target[key] = value
