"""Storing a model's reply with its usage, whether it came whole or as a stream."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from store import drafts, inputs
from store.bot_scope import BotScope
from store.context.view import Context, attach, check_context
from store.db.engine.waiting import Pending
from store.sizes import body_tokens
from store.values import Id, Message, MessageDraft, ModelCall, ParsedMessage


def appender(
    scope: BotScope,
    channel: Id,
    context: Context | None,
    author: str | None,
    message_id: Id | None,
    reply_to: Id | None,
    label: str | None,
    latency_ms: float | None,
) -> Callable[[ParsedMessage, ModelCall], Pending[Message]]:
    """A function that stores a reply. Options are checked now, before a stream is used up."""
    key = inputs.key(channel)
    ids = {"author": author, "message_id": message_id, "reply_to": reply_to, "label": label}
    for name, value in ids.items():
        inputs.optional_id(value, name)
    if latency_ms is not None:
        inputs.duration(latency_ms, "latency_ms")
    if context is not None:
        check_context(context, key)

    def append(body: ParsedMessage, turn: ModelCall) -> Pending[Message]:
        now = datetime.now(UTC)

        def draft() -> list[MessageDraft]:
            reply = drafts.draft(
                key, body, author=author, message_id=message_id, reply_to=reply_to, at=now
            )
            reply.turn = scope.priced(turn, label, latency_ms)
            if context is not None:
                attach(context, reply)
            if turn.usage.estimated:
                turn.ratio_update = None  # our own count says nothing about the model's
            return [reply]

        return scope.add_reply(key, body, draft, turn)

    return append


def estimate_usage(turn: ModelCall, reply: ParsedMessage, context: Context | None) -> None:
    """Fill in the counts that a stream did not report, since the provider bills for them anyway."""
    usage = turn.usage
    given = context.tokens if context and usage.input_tokens is None else usage.input_tokens
    made = usage.output_tokens
    if made is None or turn.stop_reason == "interrupted":  # a count from half-way is too low
        made = max(made or 0, body_tokens(reply))
    if given is not None and (given, made) != (usage.input_tokens, usage.output_tokens):
        turn.usage = replace(usage, input_tokens=given, output_tokens=made, estimated=True)
