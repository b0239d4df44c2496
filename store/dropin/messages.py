"""MessageHistory: an Anthropic agent's messages, pruned by the usage that the API reports."""

import inspect
import json
import uuid
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from sqlalchemy import Connection

from store import drafts, inputs, providers
from store.context.request import Request
from store.db.directory import lock_channel
from store.db.engine import address
from store.db.messages import pruning
from store.db.writing import appends
from store.dropin import replay
from store.dropin.ledger import Ledger
from store.errors import InvalidInputError
from store.providers import anthropic
from store.providers.anthropic import verbatim
from store.providers.usage import counts_of
from store.sync import SyncHistoryStore
from store.values import Block, Content, Id, MessageDraft, ModelCall

_USAGE_FIELDS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)


class MessageHistory:
    """Resumes `channel` where it stopped, or else starts a new one and names it in `.channel`.

    `client` only counts the system prompt. Give the agent's `tools` if it uses thinking or marks
    them for the cache, since both depend on them. `.store` has the other verbs.
    """

    def __init__(
        self,
        model: str,
        system: Content,
        context_window_tokens: int,
        client: Any,
        enable_caching: bool = True,
        *,
        channel: Id | None = None,
        url: address.Url = None,
        bot: Id = "default",
        tools: list[Any] | None = None,
    ) -> None:
        inputs.non_negative(context_window_tokens, "context_window_tokens")
        checked = Request(system=system, tools=tools, model=model)
        self.model = model
        self.system = system
        self.context_window_tokens = context_window_tokens
        self.client = client
        self.enable_caching = enable_caching
        self.tools = tools
        self.channel = inputs.identifier(
            uuid.uuid4().hex if channel is None else channel, "channel"
        )
        self.store = SyncHistoryStore(url, bot=bot)
        self._system_checksum = zlib.crc32(json.dumps([checked.model, checked.system]).encode())
        self._system_tokens = _count_system(client, model, checked.system or "")
        # The request that the next reply answers, whatever happens to the channel meanwhile.
        self._sent: str | None = None

    @property
    def messages(self) -> list[Block]:
        """The messages that pruning has left, as they were added. Changing them changes nothing."""
        return replay.as_added(self._read())

    @property
    def message_tokens(self) -> list[tuple[float, int]]:
        """The input and output tokens that each of the replies among them added."""
        return [(cost.input, cost.output) for cost in self._read().state.costs]

    @property
    def total_tokens(self) -> float:
        """The system prompt and `message_tokens`, summed."""
        return self._read().total

    async def add_message(self, role: str, content: Content, usage: Any = None) -> None:
        """Store a message, and a reply's usage with it. A blank one without usage is left out."""
        if role not in ("user", "assistant"):
            raise InvalidInputError("role must be user or assistant.")
        body = providers.read_content(inputs.role(role), content)
        turn = _read_usage(usage, self.model) if usage and role == "assistant" else None
        if turn is None and providers.is_blank(body):
            return
        scope, sent, now = self.store.scope, self._sent, datetime.now(UTC)

        def draft() -> list[MessageDraft]:
            message = drafts.draft(self.channel, body, at=now)
            message.turn = turn and scope.priced(turn, None)
            return [message]

        append = partial(self._append, sent=sent)
        await scope.append(self.channel, [body], draft, append, turn)
        self._sent = None

    def truncate(self) -> None:
        """Prune the oldest messages if the total is over the window. The log keeps them."""
        if self.total_tokens > self.context_window_tokens:
            self.store.scope.on(self.channel).write(self._prune).result()

    def format_for_api(self) -> list[Block]:
        """The messages to send next, mended wherever the API would reject them."""
        request = Request(system=self.system, tools=self.tools)
        messages, self._sent = replay.sendable(self._read(), request)
        return verbatim.with_markers(messages, [request.system, request.tools], self.enable_caching)

    def _read(self) -> Ledger:
        return self.store.scope.on(self.channel).read(self._load).result()

    def _load(self, conn: Connection, lock: bool = False) -> Ledger:
        state, kept = pruning.load(conn, self.store.bot, self.channel, lock=lock)
        # The saved count stands while the prompt does: a client that failed to count it today
        # would otherwise shift every total.
        if state.system_checksum != self._system_checksum:
            state.system_checksum, state.system_tokens = self._system_checksum, self._system_tokens
        return Ledger(state, kept)

    def _append(
        self, conn: Connection, bot: str, batch: list[MessageDraft], sent: str | None
    ) -> None:
        [draft] = batch
        lock_channel(conn, bot, self.channel)
        ledger = self._load(conn)
        if any(map(anthropic.PROVIDER.is_thinking, draft.body.blocks or [])):
            request = Request(system=self.system, tools=self.tools)
            draft.fingerprint = sent or replay.sendable(ledger, request)[1]
        [stored] = appends.append(conn, bot, batch)
        # Not the turn's totals, which add passes that never were in the window.
        counts = counts_of(draft.turn.raw or {}) if draft.turn else {}
        if stored.seq and (request_tokens := counts.get("input_tokens")) is not None:
            ledger.charge(stored.seq, request_tokens, counts["output_tokens"] or 0)
        pruning.save(conn, bot, self.channel, ledger.state)

    def _prune(self, conn: Connection) -> None:
        ledger = self._load(conn, lock=True)
        ledger.prune(self.context_window_tokens)
        pruning.save(conn, self.store.bot, self.channel, ledger.state)


def _count_system(client: Any, model: str, system: str | list[Block]) -> float:
    """The API counts only whole requests, so this sends a one-token message and takes it off."""
    try:
        counted = client.messages.count_tokens(
            model=model, system=system, messages=[{"role": "user", "content": "test"}]
        )
        if inspect.iscoroutine(counted):  # an async client, which a constructor cannot await
            counted.close()
        return inputs.count(counted.input_tokens, "input_tokens") - 1
    except Exception:  # no client, no network or no such endpoint: none should stop an agent
        return len(providers.system_text(system)) / 4


def _read_usage(usage: Any, model: str) -> ModelCall:
    if not isinstance(usage, Mapping) and not hasattr(type(usage), "model_dump"):
        # Any object with the right attributes will do.
        usage = {
            name: getattr(usage, name) for name in _USAGE_FIELDS if hasattr(usage, name)
        } or None
    turn = providers.read_usage(usage, model)
    turn.provider = anthropic.PROVIDER.host
    return turn
