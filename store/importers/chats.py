"""What the readers of chat products share: branches, attachments and usage."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from store import inputs, providers
from store.errors import InvalidInputError
from store.importers.values import Reading
from store.values import ModelCall, StopReason, Usage

OTHER_BRANCHES = "messages on other branches (edited or regenerated)"
NOTICES = "lines that are not messages, such as settings and notices"
REASONING = "reasoning that led to a reply"

_STOPS: dict[str, StopReason] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence"), "end"),
    "tool_use": "tool_call",
    **dict.fromkeys(("length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "prohibited_content"), "refused"),
    **dict.fromkeys(("interrupted", "user_canceled"), "interrupted"),
}


def current_path(parents: Mapping[Any, Any], tip: object, reading: Reading) -> list[Any]:
    """The ids from the root down to `tip`. `parents` gives each node's parent, oldest node first.

    Where the source does not say which branch was on show, the newest one is taken.
    """
    if not any(parents.values()):  # a plain list, which some converters write
        return list(parents)
    if tip not in parents:
        inner = set(parents.values())
        leaves = [id for id in parents if id not in inner]
        tip = leaves[-1] if leaves else None
        if len(leaves) > 1:
            reading.note("Where the export marks no current branch, the newest one was taken.")
    path: dict[Any, None] = {}
    while tip in parents and tip not in path:
        path[tip] = None
        tip = parents[tip]
    return list(reversed(path))


def shown_nodes(mapping: Any, tip: object, time: str, reading: Reading) -> list[tuple[Any, Any]]:
    """The ids and messages on the current path of a tree such as ChatGPT's `mapping`.

    `time` is the field that dates a message.
    """
    messages = {id: node["message"] for id, node in mapping.items() if node.get("message")}
    times = {id: message[time] for id, message in messages.items() if message.get(time)}
    by_age = [*(id for id in mapping if id not in times), *sorted(times, key=times.__getitem__)]
    by_child = {child: id for id in mapping for child in mapping[id].get("children") or ()}
    parents = {id: mapping[id].get("parent") or by_child.get(id) for id in by_age}
    shown = [(id, messages[id]) for id in current_path(parents, tip, reading) if id in messages]
    reading.skip(OTHER_BRANCHES, len(messages) - len(shown))
    reading.skip("empty conversations", not messages)
    return shown


def attachment(name: object = None) -> str:
    """Stands for a file, of which an export holds at most the name."""
    return f"[attachment: {str(name).rpartition('/')[2]}]" if name else "[attachment]"


def joined(texts: Iterable[str | None], separator: str = "\n") -> str:
    return separator.join(filter(None, texts))


def turn(model: object, usage: object = None, stop: object = None) -> ModelCall | None:
    """The model call behind a reply, if the source says anything of it."""
    name = inputs.optional_id(model, "The model")
    found = ModelCall(Usage(model=name)) if name else None
    if usage:
        with suppress(InvalidInputError):  # counts in an unknown form are no reason to lose a chat
            found = providers.read_usage(usage, name)
    if found:
        found.stop_reason = _STOPS.get(str(stop).lower())
    return found
