"""What the store asks of a provider's API, and of a framework's message format.

Every function here takes plain JSON values, in which bytes have become base64.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from store.providers.entries import Entry, Target
from store.providers.parts import Part
from store.providers.reports import UsageForm
from store.providers.requests.rules import Rules, RuleTable
from store.values import Block, Role, StopReason

if TYPE_CHECKING:
    from store.providers.assembler import Assembler


class RawMessage(NamedTuple):
    """A message as it is to be stored: plain text, or blocks that `format` can read."""

    role: Role
    content: str | list[Block]
    format: str | None = None


class RawReply(NamedTuple):
    """What a response holds. Its usage is found by `usage.of_response`."""

    message: RawMessage
    model: Any = None
    stop_reason: StopReason | None = None
    id: Any = None
    host: str | None = None  # if it is not the format's own
    report: Block | None = None  # what to look for the usage in, if not the response itself


class ToolSpec(NamedTuple):
    """A tool to offer a model. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: Block


def _never(_value: Any) -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class BlockFormat:
    """A form in which a message's blocks are stored."""

    name: str  # as callers pass it in `format=`
    stored: str  # as a message's row has it
    binary: frozenset[str] = frozenset()  # the keys under which its SDK holds bytes
    has_items: bool = False  # whether one reply may be stored as several messages

    knows_block: Callable[[Block], bool] = _never  # several formats may know a text block
    is_attachment: Callable[[Block], bool] = _never  # beyond doubt, among what a tool returned
    read: Callable[[list[Block]], list[Part]]  # stored blocks, of any release
    # The texts of the thinking in a block, and any lists of blocks inside it that may hold more.
    thoughts: Callable[[Block], Iterable[object]] = lambda _block: ()
    result_block: Callable[[str, Any, bool], Block] | None = None  # from an id, content and failure


@dataclass(frozen=True, kw_only=True)
class WireFormat(BlockFormat):
    """A form of whole messages, responses and streams. Each goes to the first that claims it."""

    host: str  # who is taken to have run a call, unless its response shows another
    owns_message: Callable[[Block], bool] = _never  # by its own fields, whatever its blocks
    owns_response: Callable[[Block], bool]
    is_event: Callable[[Block], bool] = _never  # a piece of a stream
    read_message: Callable[[Block], Sequence[RawMessage]]
    read_response: Callable[[Block], RawReply]
    assembler: "type[Assembler]"
    usage: UsageForm


@dataclass(frozen=True, kw_only=True)
class Provider(WireFormat):
    """An API that the store also writes requests for."""

    title: str  # for people
    system_apart: bool  # whether the system prompt is passed beside the messages
    rules: RuleTable
    render: Callable[[list[Entry], Target, Rules], list[Block]]  # see `repairs.repaired`
    define_tools: Callable[[Sequence[ToolSpec]], list[Block]]

    variant_of: "Provider | None" = None  # the API whose messages look much like this one's
    is_system_block: Callable[[Block], bool] = _never  # other than text
    is_thinking: Callable[[Block], bool] = _never  # of a rendered block, if it is prefix-bound
    # What a tool returned as the stored answer to this call, if it is a whole result already.
    as_result: Callable[[Any, str], Block | None] = lambda _value, _id: None


@dataclass(frozen=True, kw_only=True)
class Framework(WireFormat):
    """A library that writes each provider's request itself. Its messages are only read.

    `read` may give parts whose `format` and `raw` are a provider's. Those go back to that provider
    as its own.
    """

    unwrap: Callable[[object], Block | None]  # its message object as a dict, or None for others
    downloads: bool = False  # whether it fetches a linked file for an API that cannot


def stop_reason(value: object, known: Mapping[str, StopReason]) -> StopReason | None:
    return known.get(value) if isinstance(value, str) else None
