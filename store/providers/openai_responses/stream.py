"""Streams of OpenAI's Responses API, whose last event holds the whole response."""

from store.providers.assembler import Assembler
from store.values import Block


class ResponsesAssembler(Assembler):
    idle_types = "keepalive"

    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._response: Block = {}
        self._items: list[Block] = []

    @staticmethod
    def recognises(event: Block) -> bool:
        return str(event.get("type")).startswith("response.")

    def add(self, event: Block) -> None:
        match event:
            case {"type": "response.output_text.delta" | "response.refusal.delta", "delta": text}:
                self.text += text
            case {"type": "response.output_item.done", "item": item}:
                self._items.append(item)
            case {"type": kind, "response": dict(response)}:
                self._response = response
                self.finished = kind in ("response.completed", "response.incomplete")

    def response(self) -> Block:
        # Some servers leave the items out of the last event.
        return self._response | {"output": self._response.get("output") or self._items}
