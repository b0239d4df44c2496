"""Tool calls and their results, in the Chat Completions form that `providers` reads."""

from typing import Any

from store import inputs
from store.importers.lines import Line


class CallPairing:
    """Pairs calls with their results, in sources that give them no ids."""

    def __init__(self) -> None:
        self._open: list[str] = []

    def make(self, line: Line, calls: list[tuple[Any, Any, Any]]) -> Line:
        """Let a reply, whose content is text, make these calls: (id, name, arguments)."""
        if calls:
            self._open = [str(id or f"call_{n}") for n, (id, _, _) in enumerate(calls, 1)]
            made = [
                {"id": id, "type": "function", "function": _function(name, arguments)}
                for id, (_, name, arguments) in zip(self._open, calls, strict=True)
            ]
            line.wire = {"role": "assistant", "content": line.content or None, "tool_calls": made}
        return line

    def answer(self, line: Line, id: object = None, *, failed: object = False) -> Line:
        """Make `line` the result of the call `id`, or else of the oldest one still open."""
        line.role, line.content = "tool", as_text(line.content)
        if id := str(id or next(iter(self._open), "")):
            self._open = [other for other in self._open if other != id]
            line.wire = {"role": "tool", "tool_call_id": id, "content": line.content}
            if failed:
                line.wire["is_error"] = True
        return line


def _function(name: object, arguments: object) -> dict[str, str]:
    return {"name": str(name or "unknown"), "arguments": as_text(arguments or {})}


def as_text(value: object) -> str:
    """A tool's arguments and results are data, so JSON is their proper text."""
    if value is None or isinstance(value, str):
        return value or ""
    return inputs.encode(inputs.plain(value, "A tool's data"), "A tool's data")
