"""The `Context`: a window, ready to be written in any provider's form."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import dropwhile, takewhile
from typing import Any

from store import providers, questions, sizes, tokens
from store.context import ratios, steps
from store.context.budget import Budget
from store.context.request import Request
from store.context.window.choice import Window
from store.errors import InvalidInputError
from store.providers import usage
from store.providers.anthropic.render import AnthropicMessage
from store.providers.bedrock.render import BedrockMessage
from store.providers.entries import UNCHANGED, Entry, text_entry
from store.providers.frameworks.messages import FrameworkMessage, messages_for
from store.providers.gemini.render import GeminiContent
from store.providers.gemini_interactions.render import InteractionStep
from store.providers.media import fitting, room
from store.providers.ollama.render import OllamaMessage
from store.providers.openai_chat.render import ChatMessage
from store.providers.openai_responses.render import ResponsesItem
from store.providers.parts import Attachment, OpaquePart, Part, is_prefix_bound, nested
from store.values import (
    Block,
    Message,
    MessageDraft,
    ModelCall,
    OldReply,
    Ratio,
    ReplyBasis,
)


@dataclass(slots=True)
class Plan:
    """Everything that a context was made from."""

    channel: str
    channel_id: int | None
    last_seq: int
    request: Request
    system: str | list[Block]
    known: ratios.TokenRatios
    budget: Budget
    window: Window
    latest: list[Message]  # the channel's, whether they are shown or not
    summary_seq: int | None  # the last seq that the summary covers, if one is shown
    facts: str | None = None
    recalled: str | None = None
    # Some stored blocks expire. A context goes by one moment, so that it always renders the same.
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    has_media: bool = False
    rendered: dict[str, list[Block]] = field(default_factory=dict, init=False)  # by format

    @property
    def tokens(self) -> int:
        passages = filter(None, (self.facts, self.recalled))
        added = sum([sizes.MESSAGE_TOKENS + tokens.count(text) for text in passages])
        return self.budget.fixed + self.window.tokens + added

    @property
    def bytes_without_media(self) -> int:
        return room.beside_attachments(self.entries(), self.target())

    def entries(self) -> list[Entry]:
        window = self.window
        shown = window.steps
        added = [text for text in (self.facts, self.recalled, self.request.note) if text]
        if not added and window.replayable_from < len(shown):
            latest = shown[window.replayable_from :]
            latest = [replace(step, fingerprint=step.fingerprint or UNCHANGED) for step in latest]
            shown = shown[: window.replayable_from] + latest
        entries = steps.entries(shown)
        if window.lead:
            entries.insert(0, text_entry("user", window.lead))
        if self.facts and (asked := _question_in_progress(shown)):
            # The facts stay where the first request had them, so that its thinking stays valid.
            entries.insert(entries.index(asked), text_entry("user", added.pop(0)))
        if added:
            # A question keeps the last word.
            asks = entries and entries[-1].role == "user"
            question = [replace(entries.pop(), this_request_only=True)] if asks else []
            entries += [
                *(text_entry("user", text, this_request_only=True) for text in added),
                *question,
            ]
        return entries

    def target(self, *, cache: bool = False, alternate: bool = False) -> providers.Target:
        request = self.request
        return providers.Target(
            self.system,
            request.tools,
            request.rules_name,
            self.now,
            cache,
            alternate,
            request.max_bytes,
        )._replace(lasting=self._lasting())

    def _lasting(self) -> tuple[int, ...]:
        """The cache of the last exchange held its facts, so only what preceded those is of use."""
        shown = self.window.steps
        if not (self.request.for_author and shown and shown[-1].opens):
            return self.window.lasting
        backwards = dropwhile(lambda step: step.opens, reversed(shown))
        exchange = takewhile(lambda step: not step.opens, backwards)
        replies = sum(step.role == "assistant" for step in exchange)
        return (*self.window.lasting, replies) if replies > 1 else self.window.lasting

    def render(self, format: str, *, cache: bool = False, alternate: bool = False) -> list[Any]:
        target = self.target(cache=cache, alternate=alternate)
        return providers.render(format, self.entries(), target, self.rendered)

    def request_in(self, format: str) -> list[Block]:
        """The request as the caller got it, so that storing its reply need not render it again."""
        return self.rendered.get(format) or self.render(format)


def _question_in_progress(shown: Sequence[steps.Step]) -> steps.Step | None:
    """In the middle of a tool loop, the message that began it."""
    for index in reversed(range(len(shown))):
        if shown[index].opens:
            replies = [step for step in shown[index:] if step.role == "assistant"]
            return shown[index] if replies and replies[-1].results else None
    return None


@dataclass(frozen=True)
class Context:
    """What to send a model.

    `messages` are the stored ones that it shows, in the request's order, and `dropped` is how many
    it leaves out. `system` is empty if there is none. `tokens` is the size of the whole request.

    A message that is far too large to show whole may have only part of its text here.
    """

    messages: list[Message]
    system: Any
    tokens: int
    dropped: int
    _plan: Plan = field(repr=False, compare=False)

    def for_anthropic(self, *, cache: bool = True) -> list[AnthropicMessage]:
        """`messages` for Anthropic's Messages API. Pass `system` beside them."""
        return self._plan.render("anthropic", cache=cache)

    def for_openai(self, *, alternate: bool = False) -> list[ChatMessage]:
        """`messages` for Chat Completions. With `alternate`, no role comes twice in a row."""
        return self._plan.render("openai", alternate=alternate)

    def for_responses(self) -> list[ResponsesItem]:
        """`input` for OpenAI's Responses API."""
        return self._plan.render("responses")

    def for_gemini(self) -> list[GeminiContent]:
        """`contents` for google-genai. Pass `system` as the system instruction.

        Media and signatures are in base64, which the SDK takes in place of bytes.
        """
        return self._plan.render("gemini")

    def for_interactions(self) -> list[InteractionStep]:
        """`input` for Gemini's Interactions API. Pass `system` as the system instruction."""
        return self._plan.render("interactions")

    def for_bedrock(self, cache: bool = False) -> list[BedrockMessage]:
        """`messages` for boto3's Converse. Pass `system` beside them."""
        return self._plan.render("bedrock", cache=cache)

    def for_ollama(self) -> list[OllamaMessage]:
        """`messages` for the ollama client, with the system prompt."""
        return self._plan.render("ollama")


def context_of(plan: Plan, dropped: int) -> Context:
    messages = [message for step in plan.window.steps for message in step.messages]
    size = math.ceil(round(plan.tokens * plan.budget.ratio, 6))
    return Context(messages, plan.system, size, dropped, plan)


def slow_part(context: Context) -> Callable[[], object] | None:
    """What a thread should do first, so that rendering decodes no image on the caller's loop."""
    plan = context._plan
    if not plan.has_media:
        return None
    limits = providers.likely_media(plan.request.rules_name)[0]
    return lambda: fitting.fitted(plan.entries(), limits, plan.target())


def request_of(context: Context) -> Request:
    return context._plan.request


def unmerged_items(context: Context) -> list[Any]:
    """As `for_responses`, for a framework that expects its own items back one by one."""
    plan = context._plan
    return providers.render("responses", plan.entries(), plan.target()._replace(keeps_turns=True))


def for_framework(
    context: Context, framework: str, api: str, unseen: object = None
) -> tuple[Context, list[FrameworkMessage]]:
    """The context to store the reply with, and its messages for a framework that calls `api`.

    Some thinking is valid only after the very request that it answered, and each framework
    words a request in its own way. So the framework counts as part of the system prompt, and so
    does `unseen`: whatever else it adds to the request, as JSON values.
    """
    system = {
        "type": "text",
        "text": providers.system_text(context.system),
        "via": [framework, unseen],
    }
    plan = replace(context._plan, system=[system])
    return replace(context, _plan=plan), messages_for(framework, api, plan.entries(), plan.target())


def model_of(context: object) -> str | None:
    """The model that a context was asked for, if it was."""
    return context._plan.request.model if isinstance(context, Context) else None


def old_reply_of(context: Context | None) -> OldReply | None:
    """The reply that a context was made to regenerate, if it was."""
    return context._plan.request.old_reply if context else None


def check_context(context: object, channel: str) -> None:
    if not isinstance(context, Context):
        raise InvalidInputError("context must be what `context()` returned.")
    if context._plan.channel != channel:
        raise InvalidInputError("context was made for another channel. Pass this channel's own.")


def attach(context: Context, draft: MessageDraft) -> None:
    """Note on a reply what it saw, and what its usage says about its model's way of counting."""
    plan = context._plan
    seqs = [message.seq for message in context.messages]
    draft.basis = ReplyBasis(
        channel_id=plan.channel_id,
        last_seq=plan.last_seq,
        question_seq=questions.asked_in(plan.latest),
        newest_seq=max(seqs, default=None),
        made_at=plan.now,
        first_seq=min(seqs, default=None),
        dropped=context.dropped,
        context_tokens=context.tokens,
        system_digest=_digest(providers.system_text(plan.system)) if plan.system else None,
        token_ratio=plan.budget.ratio,
        summary_seq=plan.summary_seq,
        start_seq=plan.window.start_seq,
        earlier_seqs=",".join([str(seq) for seq in seqs if seq < plan.window.start_seq]) or None,
    )
    if draft.turn and draft.turn.latency_ms is None and draft.at:
        draft.turn.latency_ms = max(round((draft.at - plan.now).total_seconds() * 1000), 0)
    reply = draft.body.parts
    if thinking := next((part for part in reply if is_prefix_bound(part)), None):
        draft.fingerprint = providers.fingerprint(thinking, plan.request_in, plan.target())
    model = draft.turn and (plan.request.model or draft.turn.usage.model)
    if draft.turn and model and (report := _ratio(plan, model, reply, draft.turn)):
        draft.turn.ratio_update = ratios.learn(plan.known, report, is_full=context.dropped > 0)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _ratio(plan: Plan, model: str, reply: Sequence[Part], turn: ModelCall) -> Ratio | None:
    shown = plan.window.steps
    sent = [p for s in shown if not s.plain for p in (*s.parts, *s.results, *s.remarks)]
    if (
        turn.usage.input_tokens is None
        or not shown
        # The caller added a prompt of unknown size.
        or (shown[-1].role == "assistant" and not shown[-1].results)
        or usage.used_server_tools(turn, plan.request.tools or [])
        or _has_estimates([*sent, *reply])
    ):
        return None
    counted = plan.tokens
    if thinking := [part for part in sent if is_prefix_bound(part)]:
        replayed = providers.replayed_thinking(turn, thinking[-1], plan.request_in)
        counted -= sizes.total(thinking) - sizes.total(replayed)
    return ratios.observed(model, turn.usage.input_tokens, counted)


def _has_estimates(parts: Iterable[Part]) -> bool:
    return any(isinstance(part, Attachment | OpaquePart) for part in nested(parts))
