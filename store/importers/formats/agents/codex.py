"""Codex's rollout files: JSON Lines that mix the model's items with the terminal's events.

Most of what is said is there twice. The events have what the user really typed, and the items have
the model's whole side. Where a file lacks one of the two, the other is read.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from store.importers import chats
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.tools import CallPairing
from store.importers.values import ChatDetails, Reading

_KINDS = ("session_meta", "response_item", "event_msg", "turn_context")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
# What the program tells the model under the user's role.
_INJECTED = re.compile(r"\s*(# AGENTS\.md instructions|<(\w+_\w+|skill)>.*</\2>\s*$)", re.DOTALL)


def fits(source: Source) -> bool:
    first = source.first
    is_wrapped = first.get("type") in _KINDS and isinstance(first.get("payload"), dict)
    return is_wrapped or (source.is_streamed and _is_early_header(first))


def _is_early_header(record: Any) -> bool:
    """The first releases wrote bare items under this line."""
    return bool(record.keys() - {"git"} == {"id", "timestamp", "instructions"})


@dataclass
class _Step:
    """A prompt, a result, or one reply of the model with its calls."""

    line: Line
    calls: list[tuple[Any, Any, Any]] = field(default_factory=list)
    model: str | None = None
    usage: dict[str, Any] | None = None


class _Rollout:
    """One session. Its steps are kept to the end, since later lines add usage or take them back."""

    def __init__(self, channel: str, said_as: set[str], reading: Reading) -> None:
        self.channel = channel
        self._said_as = said_as
        self._reading = reading
        self._steps: list[_Step] = []
        self._thoughts: list[str] = []
        self._model = self._title = self._total = None
        self._calls = CallPairing()

    def add(self, record: Any, line: Line) -> None:
        """`line` has the record's place, id and time."""
        payload = record.get("payload", record)
        kind = payload.get("type") or record.get("type")
        if (said := _said(payload)) and said[0] in self._said_as:
            line.role, line.content = said[0].partition(" ")[0], said[1]
            self._begin(line)
        elif kind in _CALLS:
            self._call(payload, line)
        elif kind in _RESULTS:
            line.content = _output(payload.get("output", payload.get("tools")))
            self._steps.append(_Step(self._calls.answer(line, payload["call_id"])))
        elif kind == "reasoning":
            self._thoughts += filter(None, (p.get("text") for p in payload.get("summary") or ()))
        else:
            self._reading.skip(chats.NOTICES)
            self._note(kind, payload)

    def _begin(self, line: Line) -> None:
        if line.role == "assistant" and self._thoughts:
            line.metadata = {"thoughts": self._thoughts}
        self._thoughts = []
        self._steps.append(_Step(line, model=self._model))

    def _call(self, payload: Any, line: Line) -> None:
        last = self._steps[-1] if self._steps else None
        if not (last and last.line.role == "assistant" and last.usage is None):
            line.role = "assistant"
            self._begin(line)
        arguments = payload.get("arguments") or payload.get("action")
        if "input" in payload:  # free text, such as a patch
            arguments = {"input": payload["input"]}
        name = payload.get("name") or payload["type"].removesuffix("_call")
        self._steps[-1].calls.append((payload.get("call_id") or payload["id"], name, arguments))

    def _note(self, kind: object, payload: Any) -> None:
        if kind == "turn_context":
            self._model = payload.get("model")
        elif kind == "thread_name_updated":
            self._title = payload.get("thread_name")
        elif kind == "token_count" and payload.get("info"):
            self._count(payload["info"])
        elif kind == "thread_rolled_back" and payload["num_turns"]:
            prompts = [n for n, step in enumerate(self._steps) if step.line.role == "user"]
            first = min(prompts[-payload["num_turns"] :], default=len(self._steps))
            self._reading.skip(chats.OTHER_BRANCHES, len(self._steps) - first)
            del self._steps[first:]

    def _count(self, info: Any) -> None:
        """The last call's counts are repeated until the total moves."""
        replies = (step for step in reversed(self._steps) if step.line.role == "assistant")
        reply, last = next(replies, None), info.get("last_token_usage")
        total = info.get("total_token_usage") or last
        if reply and last and reply.usage is None and total != self._total:
            reply.usage = {
                "input_tokens": last.get("input_tokens"),
                "input_tokens_details": {"cached_tokens": last.get("cached_input_tokens")},
                "output_tokens": last.get("output_tokens"),
                "output_tokens_details": {"reasoning_tokens": last.get("reasoning_output_tokens")},
            }
        self._total = total

    def lines(self) -> Iterator[Line]:
        details = ChatDetails(self._title, is_whole=True)
        for step in self._steps:
            line = self._calls.make(step.line, step.calls)
            line.channel, line.heading, line.dm = self.channel, details, True
            if line.role == "assistant":
                line.turn = chats.turn(step.model, step.usage)
            yield line


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    found = {said[0] for record in source.items() if (said := _said(record.get("payload", record)))}
    said_as = {
        "user event" if "user event" in found else "user item",
        "assistant item" if "assistant item" in found else "assistant event",
    }
    rollout = _Rollout(source.stem, said_as, reading)
    is_fork, number = False, 0
    for record in source.items():
        number += 1
        if record.get("type") != "session_meta" and not _is_early_header(record):
            line = Line(source.place, None, at=record.get("timestamp"), message_id=str(number))
            rollout.add(record, line)
            continue
        header = record.get("payload", record)
        # A fork starts with a copy of its parent's log, header and all.
        if header["id"] != rollout.channel and not is_fork:
            yield from rollout.lines()
            rollout = _Rollout(header["id"], said_as, reading)
            is_fork, number = bool(header.get("forked_from_id")), 1
    yield from rollout.lines()


def _said(payload: Any) -> tuple[str, str] | None:
    """Who spoke and in which of the two forms, and the words."""
    match payload:
        case {"type": "user_message", "message": text}:
            images = [*(payload.get("images") or ()), *(payload.get("local_images") or ())]
            return "user event", text or chats.joined(chats.attachment() for _ in images)
        case {"type": "item_completed", "item": {"type": "UserMessage", "content": parts}}:
            return "user event", _words(parts)
        case {"type": "agent_message", "message": text}:
            return "assistant event", text
        case {"type": "message", "role": "assistant", "content": parts}:
            return "assistant item", _words(parts)
        case {"type": "message", "role": "user", "content": parts}:
            return None if _INJECTED.match(text := _words(parts)) else ("user item", text)
    return None


def _words(parts: Any) -> str:
    if isinstance(parts, str):
        return parts
    return chats.joined(part.get("text") for part in parts) or chats.attachment() * bool(parts)


def _output(output: Any) -> Any:
    match output:
        case {"content": str(text)}:
            return text
        case [{"type": "input_text" | "input_image"}, *_]:
            return _words(output)
    return output


FORMAT = SourceFormat("codex", "Codex session", fits, read)
