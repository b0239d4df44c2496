"""Streams of Anthropic's Messages API."""

import json
from contextlib import suppress

from store.providers.assembler import Assembler, extend, update
from store.values import Block


class AnthropicAssembler(Assembler):
    idle_types = "ping|text|thinking|input_json|citation|signature"

    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._message: Block = {"type": "message", "role": "assistant"}
        self._blocks: dict[int, Block] = {}
        self._arguments: dict[int, str] = {}

    @staticmethod
    def recognises(event: Block) -> bool:
        return event.get("type") in ("message_start", "content_block_start", "content_block_delta")

    def add(self, event: Block) -> None:
        match event:
            case {"type": "message_start", "message": dict(message)}:
                self._message |= message
                # A call made by the server's code arrives whole, with no later events.
                for index, block in enumerate(message.get("content") or []):
                    self._start(index, block)
                self.finished = bool(message.get("stop_reason"))
            case {"type": "content_block_start", "content_block": dict(block)}:
                self._start(event["index"], block)
            case {"type": "content_block_delta", "delta": dict(delta)}:
                self._continue(event["index"], delta)
            case {"type": "content_block_stop", "index": index, "incomplete": True}:
                del self._blocks[index]  # the response leaves it out, and its index is used again
                self._arguments.pop(index, None)
            case {"type": "message_delta", "delta": dict(delta)}:
                update(self._message, delta)
                self._message["usage"] = self._message.get("usage") or {}
                update(self._message["usage"], event.get("usage") or {})  # its counts are totals
                self.finished = bool(self._message.get("stop_reason"))
            case {"type": "message_stop"}:
                self.finished = True

    def _start(self, index: int, block: Block) -> None:
        self._blocks[index] = block
        match block:
            case {"type": "text", "text": str(text)}:
                self.text += text
            case {"type": "fallback", "to": {"model": model}}:
                self._message["model"] = model

    def _continue(self, index: int, delta: Block) -> None:
        block = self._blocks.setdefault(index, {"type": "text", "text": ""})
        match delta:
            case {"type": "text_delta", "text": text}:
                extend(block, "text", text)
                self.text += text
            case {"type": "thinking_delta", "thinking": thinking}:
                extend(block, "thinking", thinking)
            case {"type": "citations_delta", "citation": citation}:
                extend(block, "citations", [citation])
            case {"type": "input_json_delta", "partial_json": piece}:
                self._arguments[index] = self._arguments.get(index, "") + piece
            case {"type": "signature_delta" | "compaction_delta", **fields}:
                block |= fields

    def response(self) -> Block:
        for index, arguments in self._arguments.items():
            # Arguments that the token limit cut off stay as the block began: an empty object.
            with suppress(ValueError):
                self._blocks[index]["input"] = json.loads(arguments)
        return self._message | {"content": [*self._blocks.values()]}
