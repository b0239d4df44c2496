"""Streams of Gemini, in which each chunk is a small response. Keys may be in either case."""

import asyncio
import inspect
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from store.providers.assembler import Assembler, update
from store.providers.interface import RawReply
from store.providers.reports import snake_case
from store.values import Block

_STEP = re.compile(r"\[(\d+)]|\['(.*?)']|\.([^.\[]+)")  # of a JSON path
_OWN_KEYS = {"candidates", "usageMetadata", "usage_metadata", "promptFeedback", "prompt_feedback"}


class GeminiAssembler(Assembler):
    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._response: Block = {}
        self._candidate: Block = {}
        self._parts: list[Block] = []
        self._open_call: Block | None = None

    @staticmethod
    def recognises(event: Block) -> bool:
        return "type" not in event and not _OWN_KEYS.isdisjoint(event)

    def add(self, event: Block) -> None:
        id = _get(event, "responseId")
        if self.finished and id and id != _get(self._response, "responseId"):
            # The SDK ran the caller's functions itself and asked again. As it does without
            # streaming, keep the last answer alone, or its calls would stay open.
            self._response, self._candidate, self._parts, self.finished = {}, {}, [], False
        for candidate in event.pop("candidates", None) or []:
            if not candidate.get("index"):
                for part in (candidate.pop("content", None) or {}).get("parts") or []:
                    self._add_part({key: value for key, value in part.items() if value is not None})
                update(self._candidate, candidate)
                self.finished |= bool(_get(candidate, "finishReason"))
        update(self._response, event)
        self.finished |= bool(_get(_get(event, "promptFeedback") or {}, "blockReason"))

    def _add_part(self, part: Block) -> None:
        if not part.get("thought"):
            self.text += part.get("text", "")
        if (call := _get(part, "functionCall")) is not None:
            self._add_call(part, call)
        elif self._parts and _continues(self._parts[-1], part):
            self._parts[-1] |= part | {"text": self._parts[-1]["text"] + part["text"]}
        elif any(part.values()):
            self._parts.append(part)

    def _add_call(self, part: Block, call: Block) -> None:
        """A call arrives whole, unless Vertex AI was asked to stream its arguments."""
        pieces, goes_on = _get(call, "partialArgs"), _get(call, "willContinue")
        for key in ("partialArgs", "partial_args", "willContinue", "will_continue"):
            call.pop(key, None)
        if self._open_call is None:
            self._parts.append(part)
        whole = self._open_call or call
        for piece in pieces or []:
            whole["args"] = _with_piece(whole.get("args"), _path(_get(piece, "jsonPath")), piece)
        self._open_call = whole if goes_on else None

    def response(self) -> Block:
        if not self._candidate and not self._parts:
            return self._response
        content = {"role": "model", "parts": self._parts}
        return self._response | {"candidates": [self._candidate | {"content": content}]}

    def reply_so_far(self) -> RawReply:
        model, id = _get(self._response, "modelVersion"), _get(self._response, "responseId")
        return super().reply_so_far()._replace(model=model, id=id)

    @staticmethod
    async def hang_up(events: AsyncIterator[Any]) -> None:
        """google-genai nests generators, and closing the outer one leaves the connection open.

        The model would go on writing, at the caller's cost. A cancellation passes through them all.
        """
        frame = events.ag_frame if inspect.isasyncgen(events) else None
        if frame and frame.f_globals["__name__"].startswith("google.genai."):
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    async for _ in events:
                        pass


def _continues(last: Block, part: Block) -> bool:
    """A text's signature comes with its first piece or after its last, and a part can hold one."""
    return (
        "text" in last
        and "text" in part
        and bool(last.get("thought")) == bool(part.get("thought"))
        and not (_get(last, "thoughtSignature") and _get(part, "thoughtSignature"))
    )


def _path(json_path: str) -> list[int | str]:
    steps = _STEP.findall(json_path)
    return [int(index) if index else quoted or key for index, quoted, key in steps]


def _with_piece(value: Any, path: list[int | str], piece: Block) -> Any:
    match path:
        case [int(index), *rest]:
            items = value or []
            items[index : index + 1] = [_with_piece(next(iter(items[index:]), None), rest, piece)]
            return items
        case [key, *rest]:
            fields = value or {}
            return fields | {key: _with_piece(fields.get(key), rest, piece)}
    if (text := _get(piece, "stringValue")) is not None:
        return (value or "") + text
    number = _get(piece, "numberValue")
    return _get(piece, "boolValue") if number is None else number


def _get(fields: Block, key: str) -> Any:
    """By the wire's name for a field, or the SDK's."""
    return fields[key] if key in fields else fields.get(snake_case(key))
