"""Streams of the Interactions API, whose last event has the status and the usage but no steps."""

import base64
import json
from contextlib import suppress

from store.providers.assembler import Assembler, extend, update
from store.providers.blocks import texts_in
from store.providers.gemini_interactions.parse import MEDIA_TYPES, is_event
from store.values import Block


class InteractionsAssembler(Assembler):
    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._interaction: Block = {"object": "interaction"}
        self._steps: list[Block] = []
        self._open: dict[int, Block] = {}  # a stream that the SDK resumed may use an index again
        self._arguments: dict[int, str] = {}

    @staticmethod
    def recognises(event: Block) -> bool:
        return is_event(event)

    def add(self, event: Block) -> None:
        match event:
            case {"event_type": kind, "interaction": dict(interaction)}:
                update(self._interaction, interaction)
                has_failed = interaction.get("status") in ("failed", "cancelled")
                self.finished = kind == "interaction.completed" and not has_failed
            case {"event_type": "step.start", "step": dict(step)}:
                self._start(event["index"], step)
            case {"event_type": "step.delta", "delta": dict(delta)}:
                self._continue(event["index"], delta)
            case {"event_type": "step.stop"}:
                self._stop(event["index"])
        match event:
            case {"usage": dict(usage)} | {"metadata": {"total_usage": dict(usage)}}:
                self._interaction["usage"] = usage  # the totals so far

    def _start(self, index: int, step: Block) -> None:
        self._stop(index)
        self._open[index] = step
        self._steps.append(step)
        if step.get("type") == "model_output":
            self.text += "".join(texts_in(step.get("content")))

    def _continue(self, index: int, delta: Block) -> None:
        step = self._open[index]
        match delta:
            case {"type": "text", "text": text}:
                _add_content(step, "content", delta)
                self.text += text if step["type"] == "model_output" else ""
            case {"type": kind} if kind in MEDIA_TYPES:
                _add_content(step, "content", delta)
            case {"type": "text_annotation_delta", "annotations": list(annotations)}:
                _add_content(step, "content", {"type": "text", "text": ""})
                extend(step["content"][-1], "annotations", annotations)
            case {"type": "thought_summary", "content": dict(content)}:
                _add_content(step, "summary", content)
            case {"type": "thought_signature", "signature": signature}:
                step["signature"] = signature
            case {"type": "arguments_delta", "arguments": str(piece)}:
                self._arguments[index] = self._arguments.get(index, "") + piece
            case {"type": kind} if kind == step["type"]:  # the fields of a hosted tool's step
                update(step, delta)

    def _stop(self, index: int) -> None:
        if index in self._arguments:
            # Arguments that the token limit cut off stay as the step began: an empty object.
            with suppress(ValueError):
                self._open[index]["arguments"] = json.loads(self._arguments.pop(index))

    def response(self) -> Block:
        for index in self._open:
            self._stop(index)
        return self._interaction | {"steps": self._interaction.get("steps") or self._steps}


def _add_content(step: Block, key: str, piece: Block) -> None:
    """Text and sound arrive in pieces, and each other block arrives whole."""
    content = step[key] = step.get(key) or []
    match content, piece:
        case [*_, {"type": "text"} as last], {"type": "text", "text": text}:
            last["text"] += text
        case [*_, {"type": "audio", "data": sound} as last], {"type": "audio", "data": more}:
            last["data"] = base64.b64encode(b"".join(map(base64.b64decode, (sound, more)))).decode()
        case _:
            content.append(piece)
