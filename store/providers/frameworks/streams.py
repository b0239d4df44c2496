"""Streams of one model call through LangChain or pydantic-ai.

Their events are objects, and each framework puts the reply together itself.
"""

from typing import Any

from store.errors import InvalidInputError
from store.providers import usage
from store.providers.frameworks import langchain, pydantic_ai
from store.providers.interface import Format
from store.providers.streams.assembler import Assembler, update
from store.values import Block, ModelCall


class _Framework(Assembler):
    wire: Format

    def _fields(self, reply: object) -> Block:
        assert self.wire.unwrap
        return self.wire.unwrap(reply) or {}

    def usage_so_far(self, model: str | None) -> tuple[ModelCall, object]:
        assert self.wire.read_response
        reply = self.wire.read_response(self.response())
        host = reply.provider or self.provider
        return usage.of_response(reply.report or {}, reply.model or model, host), reply.id


class LangChain(_Framework):
    """What a chat model's `stream` and `astream` give."""

    provider = "openai"  # no host is known, so the model's name decides
    wire = langchain.WIRE

    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._chunks: list[Any] = []
        self._about: Block = {}
        self._has_usage = False

    @staticmethod
    def recognises(event: object) -> bool:
        return hasattr(event, "lc_id") and hasattr(event, "usage_metadata")

    def add(self, event: Any) -> None:
        self._chunks.append(event)
        self.text += event.text
        # Adding chunks would join a value that a server repeats: "stopstop".
        update(self._about, event.response_metadata)
        self._has_usage |= bool(event.usage_metadata)
        # A model that cannot stream gives one whole message. LangChain also marks a last chunk
        # when a server's stream just ends early, so a server must have reported something.
        is_last = getattr(event, "chunk_position", "last") == "last"
        is_whole = is_last and (self._has_usage or "model_provider" not in self._about)
        self.finished |= is_whole or langchain.stated_stop(self._about) is not None

    def response(self) -> Block:
        first, *rest = self._chunks
        whole = first.model_copy(deep=True) + rest if rest else first
        return self._fields(whole) | {"type": "ai", "response_metadata": self._about}


class PydanticAI(_Framework):
    """What `model_request_stream` gives. Only the stream knows the usage, and when it is done."""

    provider = "openai"
    wire = pydantic_ai.WIRE

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        if not hasattr(stream, "model_name") and not hasattr(type(stream), "response"):
            raise InvalidInputError(
                "pydantic-ai's events hold no usage. Pass the stream of one model request itself, "
                "as `model_request_stream` gives it. For an agent's run, use HistoryCapability."
            )
        self._texts: dict[int, str] = {}

    @staticmethod
    def recognises(event: object) -> bool:
        return hasattr(event, "event_kind")

    def add(self, event: Any) -> None:
        if event.event_kind == "part_start" and event.part.part_kind == "text":
            self._texts[event.index] = event.part.content
        elif event.event_kind == "part_delta" and event.delta.part_delta_kind == "text":
            self._texts[event.index] += event.delta.content_delta
        self.text = "".join(self._texts.values())

    def has_finished(self) -> bool:
        return self._reply().state not in ("incomplete", "interrupted")

    def response(self) -> Block:
        return self._fields(self._reply())

    def _reply(self) -> Any:
        stream = self.stream
        return stream.response if hasattr(type(stream), "response") else stream.get()
