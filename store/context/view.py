"""The `Context`: a window, ready to be written in any provider's form."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from store.context import ratios, sizes, tokens
from store.context.request import Request
from store.context.window import Budget, Window
from store.errors import InvalidInputError
from store.providers import anthropic, chat, parts_of, responses, usage
from store.providers.parts import Entry, Part, said
from store.values import Block, Body, Draft, Message, Ratio, Seen, Turn

# The fingerprint of a request that held more than its context did. It matches no prefix.
_UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Plan:
    """Everything that a context was made from."""

    channel: str
    channel_id: int | None
    last_seq: int
    request: Request
    system: str | list[Block]
    budget: Budget
    window: Window
    recalled: str | None = None

    @property
    def tokens(self) -> int:
        recalled = sizes.MESSAGE_TOKENS + tokens.count(self.recalled) if self.recalled else 0
        return self.budget.fixed + self.window.tokens + recalled

    def entries(self) -> tuple[list[Entry], list[Entry]]:
        """Those that the next request will repeat, and those that it will not."""
        entries = [said("user", self.window.lead)] if self.window.lead else []
        entries += (entry for step in self.window.steps for entry in step.entries())
        if not self.recalled:
            return entries, []
        # A question keeps the last word.
        split = len(entries) - (entries[-1].role == "user")
        return entries[:split], [said("user", self.recalled), *entries[split:]]

    def for_anthropic(self) -> list[Block]:
        lasting, passing = self.entries()
        messages = anthropic.render([*lasting, *passing])
        if not any(map(anthropic.holds_thinking, messages)):
            return messages
        prefixes = anthropic.fingerprints(self.system, self.request.tools, messages)
        thinkers = self._thinkers()
        valid = []
        for message, prefix in zip(messages, prefixes, strict=False):
            holds = False
            if anthropic.holds_thinking(message):
                fingerprint, undisturbed = next(thinkers)
                holds = fingerprint == prefix if fingerprint else undisturbed
            valid.append(holds)
        return anthropic.with_valid_thinking(messages, valid)

    def _thinkers(self) -> Iterator[tuple[str | None, bool]]:
        for index, step in enumerate(self.window.steps):
            if any(anthropic.is_bound(part) for part in step.parts):
                yield step.fingerprint, index >= self.window.undisturbed and not self.recalled


@dataclass(frozen=True)
class Context:
    """What to send a model.

    `messages` are the stored ones that it shows, in the request's order, and `dropped` is how many
    it leaves out. `system` is empty if there is none. `tokens` is the size of the whole request.
    """

    messages: list[Message]
    system: Any
    tokens: int
    dropped: int
    _plan: Plan = field(repr=False, compare=False)

    def for_anthropic(self, *, cache: bool = True) -> list[Any]:
        """`messages` for Anthropic's Messages API. Pass `system` beside them."""
        plan = self._plan
        messages = plan.for_anthropic()
        if not cache:
            return messages
        free = anthropic.MAX_MARKERS - anthropic.count_markers(plan.system, plan.request.tools)
        passing = anthropic.render(plan.entries()[1]) if plan.recalled else []
        return anthropic.with_markers(messages, free, sum(len(m["content"]) for m in passing))

    def for_openai(self, *, alternate: bool = False) -> list[Any]:
        """`messages` for Chat Completions. With `alternate`, no role comes twice in a row."""
        lasting, passing = self._plan.entries()
        system = anthropic.system_text(self._plan.system)
        return chat.render(system, [*lasting, *passing], alternate=alternate)

    def for_responses(self) -> list[Any]:
        """`input` for OpenAI's Responses API."""
        lasting, passing = self._plan.entries()
        return responses.render(anthropic.system_text(self._plan.system), [*lasting, *passing])


def context_of(plan: Plan, dropped: int) -> Context:
    messages = [message for step in plan.window.steps for message in step.messages]
    size = min(math.ceil(plan.tokens * plan.budget.ratio), plan.request.max_tokens)
    return Context(messages, plan.system, size, dropped, plan)


def attach(context: object, channel: str, draft: Draft) -> None:
    """Note on a reply what it saw, and what its usage says about its model's way of counting."""
    if not isinstance(context, Context):
        raise InvalidInputError("context must be what `context()` returned.")
    plan = context._plan
    if plan.channel != channel:
        raise InvalidInputError("context was made for another channel. Pass this channel's own.")
    asked = (message.seq for message in context.messages if message.role == "user")
    draft.seen = Seen(plan.channel_id, plan.last_seq, max(asked, default=None))
    if any(map(anthropic.is_bound, _parts(draft.body))):
        draft.fingerprint = _fingerprint(plan)
    if draft.turn and (model := plan.request.model or draft.turn.usage.model):
        draft.turn.ratio = _ratio(plan, model, draft.body, draft.turn)


def _parts(body: Body) -> list[Part]:
    return parts_of(body.blocks or [], body.format)


def _fingerprint(plan: Plan) -> str:
    messages = plan.for_anthropic()
    if anthropic.needs_prompt(messages):
        return _UNKNOWN
    return [*anthropic.fingerprints(plan.system, plan.request.tools, messages)][-1]


def _ratio(plan: Plan, model: str, reply: Body, turn: Turn) -> Ratio | None:
    entries = [entry for step in plan.window.steps for entry in step.entries()]
    sent = [part for entry in entries for part in entry.parts]
    if (
        turn.usage.input_tokens is None
        or not entries
        or entries[-1].role == "assistant"  # the caller added a prompt of unknown size
        or usage.used_server_tools(turn, plan.request.tools or [])
        or _has_estimates([*sent, *_parts(reply)])
    ):
        return None
    counted = plan.tokens
    if thinking := sizes.total(filter(anthropic.is_bound, sent)):
        replayed = plan.for_anthropic() if turn.provider == anthropic.FORMAT else []
        blocks = [block for message in replayed for block in message["content"]]
        counted -= thinking - sizes.total(filter(anthropic.is_bound, anthropic.read(blocks)))
    return ratios.observed(model, turn.usage.input_tokens, counted)


def _has_estimates(parts: Iterable[Part]) -> bool:
    return any(p.kind in ("image", "file", "private") or _has_estimates(p.parts) for p in parts)
