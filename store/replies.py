"""Storing a model's reply with its usage, whether it came whole or as a stream."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from store import drafts, inputs
from store.bot_scope import BotScope
from store.context.view import Context, attach, check_context, old_reply_of
from store.db.conversations import regenerating
from store.db.engine.waiting import Pending
from store.sizes import body_tokens
from store.values import Id, Message, MessageDraft, ModelCall, ParsedMessage, Usage


@dataclass(frozen=True)
class ReplyWriter:
    """Stores one call's reply. The options are checked at once, before a stream is used up."""

    scope: BotScope
    key: str
    context: Context | None = None
    author: str | None = None
    message_id: Id | None = None
    reply_to: Id | None = None
    label: str | None = None
    latency_ms: float | None = None

    def __post_init__(self) -> None:
        for name in ("author", "message_id", "reply_to", "label"):
            inputs.optional_id(getattr(self, name), name)
        if self.latency_ms is not None:
            inputs.non_negative(self.latency_ms, "latency_ms")
        if self.context is not None:
            check_context(self.context, self.key)

    def write(
        self, body: ParsedMessage, turn: ModelCall, *, usage_only: bool = False
    ) -> Pending[Message]:
        now = datetime.now(UTC)

        def draft() -> list[MessageDraft]:
            reply = drafts.draft(
                self.key,
                body,
                author=self.author,
                message_id=None if usage_only else self.message_id,
                reply_to=self.reply_to,
                at=now,
            )
            reply.turn = self.scope.priced(turn, self.label, self.latency_ms)
            reply.usage_only = usage_only
            if self.context is not None:
                attach(self.context, reply)
            if turn.usage.estimated:
                turn.ratio_update = None  # our own count says nothing about the model's
            return [reply]

        if old := old_reply_of(self.context):
            replacing = partial(regenerating.replace, old=old)
            return self.scope.append(self.key, [body], draft, replacing, turn)
        return self.scope.add_reply(self.key, body, draft, turn)

    def write_streamed(self, body: ParsedMessage, turn: ModelCall) -> Pending[Message]:
        """Counts that the stream did not report are estimated, since they are billed anyway."""
        usage, context = turn.usage, self.context
        given = context.tokens if context and usage.input_tokens is None else usage.input_tokens
        made = usage.output_tokens
        if made is None or turn.stop_reason == "interrupted":  # a count from half-way is too low
            made = max(made or 0, body_tokens(body))
        if given is not None and (given, made) != (usage.input_tokens, usage.output_tokens):
            turn.usage = replace(usage, input_tokens=given, output_tokens=made, estimated=True)
        return self.write(body, turn)

    def count_stopped_call(self, model: str | None) -> Pending[Message] | None:
        """Count a call that was stopped before any of its reply came. That needs its context.

        With no `model`, it is taken to be the one that replied last.
        """
        if self.context is None:
            return None
        models = (each.usage.model for each in reversed(self.context.messages) if each.usage)
        model = model or next(filter(None, models), None)
        usage = Usage(self.context.tokens, output_tokens=0, model=model, estimated=True)
        turn = ModelCall(usage, stop_reason="interrupted")
        return self.write(ParsedMessage("assistant", ""), turn, usage_only=True)
