"""What the assembler of each wire format does."""

from abc import ABC, abstractmethod
from typing import Any

from store.providers import usage
from store.values import Block, ModelCall


class Assembler(ABC):
    """Builds, from a stream's events, the response that the same call gives without streaming."""

    # Whose reports of usage these are, as `usage.of_response` names them.
    provider: str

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

    def usage_so_far(self, model: str | None) -> tuple[ModelCall, object]:
        """What an unfinished stream has reported, and the id of its response."""
        response = self.response()
        named = _first(response, "model", "modelVersion", "model_version") or model
        id = _first(response, "id", "responseId", "response_id")
        return usage.of_response(response, named, self.provider), id


def _first(response: Block, *keys: str) -> object:
    return next((response[key] for key in keys if response.get(key)), None)


def extend(target: Block, key: str, more: Any) -> None:
    """Append to the text, bytes or list under this key."""
    target[key] = target[key] + more if target.get(key) else more


def update(target: Block, newer: Block) -> None:
    """Later events often repeat a field as null or empty, which must not erase its value."""
    for key, value in newer.items():
        if key not in target or value not in (None, "", {}, []):
            target[key] = value
