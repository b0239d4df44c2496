"""From a caller's arguments to a draft that is ready to store, and on to its message."""

import asyncio
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TypeVar

from store import inputs
from store.context import tokens
from store.context.sizes import body_tokens
from store.values import Body, Draft, Id, Message

T = TypeVar("T")

_SHORT = 20_000


def draft(
    channel: Id,
    body: Body,
    *,
    author: str | None = None,
    author_id: Id | None = None,
    message_id: Id | None = None,
    reply_to: Id | None = None,
    at: datetime | None = None,
    dm: bool | None = None,
    guild_id: Id | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Draft:
    """Check and count a message. Await `tokens.ready()` first."""
    return Draft(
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
        # Last, so that bad input is refused before a long text is counted.
        tokens_estimated=not tokens.exact(),
        tokens=body_tokens(body),
    )


async def prepare(work: Callable[[], T], *bodies: Body) -> T:
    """Run `work`, which drafts these bodies: on a thread if counting them could hold the loop."""
    await tokens.ready()
    if sum(map(_length, bodies)) <= _SHORT:
        return work()
    return await asyncio.to_thread(work)


def _length(body: Body) -> int:
    return len(body.text) if body.blocks is None else len(str(body.blocks))


def stored(draft: Draft, seq: int) -> Message:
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
    )
