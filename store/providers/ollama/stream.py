"""Streams of Ollama's own `chat` and `generate`."""

from store.providers.assembler import Assembler, extend
from store.values import Block


class OllamaAssembler(Assembler):
    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._last: Block = {}
        self._message: Block = {"role": "assistant", "content": ""}

    @staticmethod
    def recognises(event: Block) -> bool:
        return "done" in event and bool(event.keys() & {"message", "response"})

    def add(self, event: Block) -> None:
        self._last |= event  # the last one has the counts
        piece = event.get("message") or {"content": event.get("response")}
        for key in ("content", "thinking", "tool_calls", "images"):
            if piece.get(key):
                extend(self._message, key, piece[key])
        self.text += piece.get("content") or ""
        self.finished = bool(event.get("done"))

    def response(self) -> Block:
        if self._last.get("response") is not None:
            return self._last | {"response": self.text}
        return self._last | {"message": self._message}
