"""The interface of a wire format: recognise, read and render."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from store.providers.entries import Entry, Target
from store.providers.parts import Part
from store.providers.requests.families import Accepts
from store.values import Block, Role, StopReason


class Said(NamedTuple):
    """A message as it is to be stored: plain text, or blocks that `format` can read."""

    role: Role
    content: str | list[Block]
    format: str | None = None


class Reply(NamedTuple):
    """What a response holds. Its usage is found by `usage.of_response`."""

    said: Said
    model: Any = None
    stop_reason: StopReason | None = None
    id: Any = None
    provider: str | None = None  # if it is not the format's own
    report: Block | None = None  # what to look for the usage in, if not the response itself


def _never(_value: Any) -> bool:
    return False


@dataclass(frozen=True, slots=True, kw_only=True)
class Format:
    """Every function here takes plain JSON values, in which bytes have become base64.

    A format with no `render` is only read. Its `read` may give parts whose `format` and `raw`
    are another format's, and those go back to that provider as its own.
    """

    name: str  # as callers pass it in `format=`
    stored: str  # as a message's row has it
    provider: str | None = None  # as a turn's row has it
    has_items: bool = False  # whether one reply may be stored as several messages
    binary: frozenset[str] = frozenset()  # the keys under which its SDK holds bytes

    # A framework's message object as a dict, or None for any other value. Only frameworks have it.
    unwrap: Callable[[object], Block | None] | None = None
    downloads: bool = False  # whether the framework fetches a linked file for an API that cannot

    # Recognising. A message or a response goes to the first format that claims it.
    knows_block: Callable[[Block], bool] = _never  # several formats may know a text block
    is_attachment: Callable[[Block], bool] = _never  # beyond doubt, among what a tool returned
    owns_message: Callable[[Block], bool] = _never  # by its own fields, whatever its blocks
    owns_response: Callable[[Block], bool] = _never
    is_event: Callable[[Block], bool] = _never  # a piece of a stream

    # Reading.
    read: Callable[[list[Block]], list[Part]]  # stored blocks, of any release
    read_message: Callable[[Block], Sequence[Said]] | None = None
    read_response: Callable[[Block], Reply] | None = None
    result_block: Callable[[str, Any, bool], Block] | None = None  # from an id, content and failure

    # Rendering. The entries have been repaired: see `repairs.repaired`.
    render: Callable[[list[Entry], Target, Accepts], list[Block]] | None = None


def stop_reason(value: object, known: Mapping[str, StopReason]) -> StopReason | None:
    return known.get(value) if isinstance(value, str) else None
