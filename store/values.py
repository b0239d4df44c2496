"""The values that a store takes and returns, and those on their way to the database."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

Id = int | str | UUID
Role = Literal["user", "assistant", "tool", "system"]
StopReason = Literal["end", "tool_call", "length", "refused", "interrupted"]
Content = str | Sequence[Any]
Block = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Usage:
    """What one model call consumed. `input_tokens` includes cached ones; unknown is None.

    It is `estimated` if a stream ended before the provider gave the counts, so that they are ours.
    """

    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    model: str | None = None
    cost_usd: float | None = None
    estimated: bool = False


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's call to one of the caller's tools. `id` is what `add_tool_result` takes."""

    id: str
    name: str
    arguments: dict[str, Any] = field(hash=False)


@dataclass(frozen=True)
class Message:
    """A stored message. `content` is the provider's exact blocks, or else the same as `text`.

    `format` says whose blocks those are. It is None for plain text.
    """

    channel: str
    seq: int
    role: Role
    text: str
    content: str | list[Block]
    author: str | None = None
    author_id: str | None = None
    message_id: str | None = None
    reply_to: str | None = None
    at: datetime | None = None
    edited_at: datetime | None = None
    tokens: int = 0
    tokens_estimated: bool = False
    usage: Usage | None = None
    metadata: dict[str, Any] | None = None
    stop_reason: StopReason | None = None
    response_id: str | None = None
    format: str | None = None
    question_seq: int | None = None  # of the user's message that a reply or a result answers
    pinned: bool = False

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls that this reply makes, in the same form for every provider."""
        # Parsed on demand, so that reading a message does not pay for it.
        from store.providers import tool_calls

        return tool_calls(self)


@dataclass(frozen=True, slots=True)
class Channel:
    """A conversation, and how much of it is stored. `dm` is None where nobody said.

    Pass `cursor` to `channels(after=)` for the page that follows this channel.
    """

    channel: str
    dm: bool | None
    guild_id: str | None
    messages: int
    tokens: int
    first_at: datetime | None
    last_at: datetime | None
    title: str | None = None
    owner_id: str | None = None
    metadata: dict[str, Any] | None = field(default=None, hash=False)
    cursor: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Fact:
    """Something known about a person. `channel` is that of its source, if it has one."""

    author_id: str
    key: str
    text: str
    at: datetime
    channel: str | None = None
    everywhere: bool = False


@dataclass(frozen=True, slots=True)
class Stats:
    """Totals for a channel or a bot. `cost_usd` leaves out the `unpriced_turns`."""

    channels: int
    messages: int
    user_messages: int
    bot_messages: int
    tokens: int
    estimated_messages: int
    first_at: datetime | None
    last_at: datetime | None
    turns: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    unpriced_turns: int


# The rest is internal.


class ParsedCall(NamedTuple):
    """A call to one of the caller's tools."""

    id: str
    name: str
    arguments: str  # a JSON object


class ParsedResult(NamedTuple):
    """The answer to the nearest open call with this id."""

    id: str
    is_error: bool
    text: str | None  # None: it is the whole text of its message


class ParsedMessage(NamedTuple):
    """What a message says, as `providers` read it. `blocks` are in the wire format `format`."""

    role: Role
    text: str
    blocks: list[Block] | None = None
    format: str | None = None
    calls: tuple[ParsedCall, ...] = ()
    results: tuple[ParsedResult, ...] = ()
    parts: Sequence[Any] = ()  # what its blocks were parsed into


class Ratio(NamedTuple):
    """How many times our count a model counts, in requests of `size` tokens to twice that."""

    model: str
    size: int
    ratio: float


class RatioUpdate(NamedTuple):
    """What a model call taught: its channel's ratios as JSON, and the shared ones that changed."""

    own: str
    shared: list[Ratio]


@dataclass(slots=True)
class ModelCall:
    """A model call that is about to be stored, and what it showed of its model's counting."""

    usage: Usage
    provider: str | None = None
    raw: dict[str, Any] | None = None
    label: str | None = None
    latency_ms: int | None = None
    ratio_update: RatioUpdate | None = None
    stop_reason: StopReason | None = None
    response_id: str | None = None


class OldReply(NamedTuple):
    """A reply that is being regenerated."""

    channel_id: int
    seq: int
    after_seq: int  # the last message that it saw
    channel_last_seq: int  # when the new reply's context was made


class ReplyBasis(NamedTuple):
    """The context that a reply was made from. The rows that it names may be gone by now."""

    channel_id: int | None
    last_seq: int
    question_seq: int | None
    newest_seq: int | None  # of the messages that it showed
    made_at: datetime
    # These are stored with the model call. `TurnRow` explains them.
    first_seq: int | None
    dropped: int
    context_tokens: int
    system_digest: str | None
    token_ratio: float
    summary_seq: int | None
    start_seq: int
    earlier_seqs: str | None


@dataclass(slots=True)
class MessageDraft:
    """A checked and counted message that has no `seq` yet. The JSON fields are encoded."""

    channel: str
    body: ParsedMessage
    tokens: int
    tokens_estimated: bool
    blocks_json: str | None = None
    metadata_json: str | None = None
    author: str | None = None
    author_id: str | None = None
    message_id: str | None = None
    reply_to: str | None = None
    at: datetime | None = None
    dm: bool | None = None
    guild_id: str | None = None
    basis: ReplyBasis | None = None
    fingerprint: str | None = None
    turn: ModelCall | None = None
    usage_only: bool = False  # count its model call, and store no message
    original: Message | None = None  # the stored message that this is a copy of

    @property
    def characters(self) -> int:
        return len(self.body.text) + len(self.blocks_json or "") + len(self.metadata_json or "")
