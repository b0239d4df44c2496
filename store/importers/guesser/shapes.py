"""What a key or a value in nested data looks like, as `trees` searches it."""

from typing import Any

from store.importers.guesser.records import holds_messages
from store.importers.lines import SCALARS, unwrap
from store.importers.names import fold, is_said, role_word
from store.importers.times import looks_like_time

_REPLIES = ("response", "reply", "answer", "completion", "output")


def is_history(name: str) -> bool:
    return fold(name).endswith(("history", "messages", "conversation", "conversations"))


def has_history(value: dict[Any, Any], levels: int) -> bool:
    children = ((str(key), unwrap(child)) for key, child in value.items())
    return any(
        holds_messages(child)
        or (is_history(key) and isinstance(child, list))
        or (levels > 0 and isinstance(child, dict) and has_history(child, levels - 1))
        for key, child in children
    )


def with_last_reply(call: dict[Any, Any]) -> dict[Any, Any]:
    """A log of model calls keeps each reply beside the messages that were sent for it."""
    sent = call.get("messages")
    name = next((name for name in _REPLIES if isinstance(call.get(name), str)), None)
    match sent:
        case [*_, {"role": "user", "content": _}] if name:
            rest = {key: child for key, child in call.items() if key != name}
            return rest | {"messages": [*sent, {"role": "assistant", "content": call[name]}]}
    return call


def is_key_and_value(item: Any) -> bool:
    """As in a saved JavaScript Map, or the list of a dict's items."""
    is_two = isinstance(item, list) and len(item) == 2
    return is_two and isinstance(item[0], str | int) and not isinstance(item[1], str)


def are_labels(value: object) -> bool:
    """Whether a list holds only short words, bare or in tuples, and nothing that anybody said."""
    if not isinstance(value, list) or not value:
        return False
    cells = [c for item in value for c in (item if isinstance(item, list | tuple) else [item])]
    return all(
        isinstance(cell, str) and not (is_said(cell) or role_word(cell.partition(":")[0]))
        for cell in cells
    )


def is_flat_dict(item: object) -> bool:
    return isinstance(item, dict) and all(isinstance(value, SCALARS) for value in item.values())


def may_be_id(step: str) -> bool:
    return any(map(str.isdigit, step)) and not looks_like_time(step)
