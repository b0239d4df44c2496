"""From a caller's arguments to a draft that is ready to store, and on to its message."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any

from store import inputs, providers, tokens
from store.sizes import body_tokens
from store.values import Id, Message, MessageDraft, ModelCall, ParsedMessage

Transcript = list[tuple[ParsedMessage, ModelCall | None]]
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
    original: Message | None = None,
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
        original=original,
        # Last, so that bad input is refused before a long text is counted.
        tokens_estimated=not tokens.exact(),
        tokens=body_tokens(body),
    )


def read_all(
    given: Iterable[Any], now: datetime, format: str | None, author_id: str | None
) -> list[tuple[ParsedMessage, dict[str, Any]]]:
    """Each message that is not blank, with what `draft` should know of it besides.

    A stored `Message` keeps its time, its author and its question, so `forget` reaches the copy.
    """
    found: list[tuple[ParsedMessage, dict[str, Any]]] = []
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        providers.read_messages(given)  # raises, and says what is expected
    for is_stored, run in groupby(given, lambda each: isinstance(each, Message)):
        if is_stored:
            found += (
                (
                    providers.read_content(m.role, m.content, stored_as=m.format),
                    {
                        "author": m.author,
                        "author_id": _author(m, author_id),
                        "at": m.at,
                        "original": m,
                    },
                )
                for m in run
            )
        else:
            said = providers.read_transcript(list(run), format)
            for body, turn in _with_prompts_joined(said):
                author = author_id if body.role == "user" else None
                found.append((body, {"at": now, "turn": turn, "author_id": author}))
    return [
        (body, more) for body, more in found if more.get("turn") or not providers.is_blank(body)
    ]


def _with_prompts_joined(said: Transcript) -> Transcript:
    """System messages in a row all apply to a request, but a channel has only its latest prompt."""
    found: Transcript = []
    for are_prompts, run in groupby(said, lambda each: each[0].role == "system"):
        listed = list(run)
        texts = [body.text for body, _ in listed if body.text]
        if are_prompts and len(texts) > 1:
            joined = providers.read_content("system", "\n\n".join(texts))
            listed = [(joined, None), *(each for each in listed if not each[0].text)]
        found += listed
    return found


def _author(message: Message, default: str | None) -> str | None:
    is_nameless = message.role == "user" and not (message.author_id or message.author)
    return default if is_nameless else message.author_id


def is_quick(*bodies: ParsedMessage) -> bool:
    """Whether these can be drafted without holding up the caller's event loop."""
    return tokens.is_settled() and sum(map(_length, bodies)) <= _SHORT


def _length(body: ParsedMessage) -> int:
    return len(body.text) if body.blocks is None else len(str(body.blocks))


def row_of(draft: MessageDraft) -> dict[str, Any]:
    """Its columns of `history_messages`, but for those that depend on its place."""
    body, turn = draft.body, draft.turn
    return {
        "role": body.role,
        "author_id": draft.author_id,
        "author": draft.author,
        "message_id": draft.message_id,
        "reply_to": draft.reply_to,
        "sent_at": draft.at,
        "tokens": draft.tokens,
        "tokens_estimated": draft.tokens_estimated,
        "after_seq": draft.basis and draft.basis.last_seq,
        "fingerprint": draft.fingerprint,
        "format": body.format,
        "text": body.text,
        "blocks": draft.blocks_json,
        "metadata": draft.metadata_json,
        "stop_reason": turn and turn.stop_reason,
        "response_id": turn and turn.response_id,
    }


def stored(draft: MessageDraft, seq: int, question_seq: int | None = None) -> Message:
    body, turn = draft.body, draft.turn
    return Message(
        channel=draft.channel,
        seq=seq,
        role=body.role,
        text=body.text,
        content=body.text if body.blocks is None else body.blocks,
        author=draft.author,
        author_id=draft.author_id,
        message_id=draft.message_id,
        reply_to=draft.reply_to,
        at=draft.at,
        tokens=draft.tokens,
        tokens_estimated=draft.tokens_estimated,
        usage=turn.usage if turn else None,
        metadata=None if draft.metadata_json is None else json.loads(draft.metadata_json),
        stop_reason=turn.stop_reason if turn else None,
        response_id=turn.response_id if turn else None,
        format=body.format,
        question_seq=question_seq,
    )
