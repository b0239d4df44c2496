"""From a caller's arguments to a draft that is ready to store, and on to its message."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any

from store import inputs, providers, tokens
from store.sizes import body_tokens
from store.values import Id, Message, MessageDraft, ModelCall, ParsedMessage

_SHORT = 20_000


def draft(
    channel: Id,
    body: ParsedMessage,
    *,
    author: str | None = None,
    author_id: Id | None = None,
    message_id: Id | None = None,
    reply_to: Id | None = None,
    at: datetime | None = None,
    dm: bool | None = None,
    guild_id: Id | None = None,
    metadata: Mapping[str, object] | None = None,
    turn: ModelCall | None = None,
) -> MessageDraft:
    """Check and count a message. Call `tokens.wait()` first."""
    return MessageDraft(
        channel=inputs.identifier(channel, "channel"),
        body=body,
        author=inputs.optional_id(author, "author"),
        author_id=inputs.optional_id(author_id, "author_id"),
        message_id=inputs.optional_id(message_id, "message_id"),
        reply_to=inputs.optional_id(reply_to, "reply_to"),
        at=inputs.moment(at, "at"),
        dm=inputs.flag(dm, "dm"),
        guild_id=inputs.optional_id(guild_id, "guild_id"),
        blocks_json=None if body.blocks is None else inputs.encode(body.blocks, "The message"),
        metadata_json=None if metadata is None else inputs.metadata(metadata),
        turn=turn,
        # Last, so that bad input is refused before a long text is counted.
        tokens_estimated=not tokens.exact(),
        tokens=body_tokens(body),
    )


def read_all(
    given: Iterable[Any], now: datetime, format: str | None = None
) -> list[tuple[ParsedMessage, dict[str, Any]]]:
    """Each message that is not blank, with what `draft` should know of it besides.

    A stored `Message` keeps its author, so that `forget` reaches the copy, and its time.
    """
    found: list[tuple[ParsedMessage, dict[str, Any]]] = []
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        providers.read_messages(given)  # raises, and says what is expected
    for is_stored, run in groupby(given, lambda each: isinstance(each, Message)):
        if is_stored:
            found += (
                (
                    providers.read_content(m.role, m.content),
                    {"author": m.author, "author_id": m.author_id, "at": m.at},
                )
                for m in run
            )
        else:
            said = providers.read_transcript(list(run), format)
            found += ((body, {"at": now, "turn": turn}) for body, turn in said)
    return [
        (body, more) for body, more in found if more.get("turn") or not providers.is_blank(body)
    ]


def is_quick(*bodies: ParsedMessage) -> bool:
    """Whether these can be drafted without holding up the caller's event loop."""
    return tokens.is_settled() and sum(map(_length, bodies)) <= _SHORT


def _length(body: ParsedMessage) -> int:
    return len(body.text) if body.blocks is None else len(str(body.blocks))


def stored(draft: MessageDraft, seq: int) -> Message:
    body = draft.body
    return Message(
        draft.channel,
        seq,
        body.role,
        body.text,
        body.text if body.blocks is None else body.blocks,
        draft.author,
        draft.author_id,
        draft.message_id,
        draft.reply_to,
        draft.at,
        None,
        draft.tokens,
        draft.tokens_estimated,
        draft.turn.usage if draft.turn else None,
        None if draft.metadata_json is None else json.loads(draft.metadata_json),
        draft.turn.stop_reason if draft.turn else None,
        draft.turn.response_id if draft.turn else None,
        body.format,
    )
