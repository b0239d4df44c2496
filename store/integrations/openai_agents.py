"""A session for the OpenAI Agents SDK, on a HistoryStore."""

from datetime import UTC, datetime
from typing import Any, cast

from sqlalchemy import Connection

from store import drafts, inputs, providers, sizes
from store.context.view import unmerged_items
from store.db.directory import find_channel
from store.db.messages import changes, tail
from store.db.writing import late, turns
from store.errors import InvalidInputError, MissingExtraError
from store.history import HistoryStore
from store.providers.openai_responses.items import as_stored
from store.providers.openai_responses.parse import FORMAT
from store.providers.parts import CallPart, ResultPart, ThinkingPart
from store.values import Block, Id, Message, MessageDraft, ModelCall, ParsedMessage, Usage

try:
    from agents import RunConfig, RunResult, RunResultStreaming, SessionSettings, TResponseInputItem
    from agents.memory import resolve_session_limit

    from store.integrations.openai_agents_usage import calls_of
except ImportError as error:
    raise MissingExtraError("agents") from error

__all__ = ["HistorySession"]

_NO_BUDGET = inputs.MAX_COUNT
_LATER_ITEMS = 100  # how many may have been stored between the end of a run and its `add_usage`


class HistorySession:
    """Keeps each item as one message of `channel`, and gives it back unchanged.

    With `max_tokens`, a run starts from that window of the channel instead of from all of it.
    """

    def __init__(
        self,
        channel: Id,
        history: HistoryStore,
        *,
        max_tokens: int | None = None,
        author_id: Id | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        if not isinstance(history, HistoryStore):
            raise InvalidInputError("history must be a HistoryStore, since sessions are async.")
        self.session_id = inputs.identifier(channel, "channel")
        self.session_settings = session_settings
        self._history = history
        self._max_tokens = inputs.optional_count(max_tokens, "max_tokens", 1)
        self._author_id = inputs.optional_id(author_id, "author_id")

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The items since the session was last cleared, or the last `limit` of them."""
        history = self._history
        limit = resolve_session_limit(limit, self.session_settings)
        if self._max_tokens and limit is None:
            return _typed(await self._window())
        count = inputs.MAX_COUNT if limit is None else min(max(limit, 0), inputs.MAX_COUNT)
        calls = history.scope.on(self.session_id)
        messages = await calls.read_autocommit(tail.recent, history.bot, self.session_id, count)
        if (
            all(_is_item(message) for message in messages)
            and not (limit is None and _is_torn(messages))
            and not self._is_over_budget(messages, count)
        ):
            return [item for message in messages for item in _items(message)]
        return _typed((await self._window())[-count:])

    async def _window(self) -> list[Any]:
        author_id = self._author_id if self._max_tokens else None
        max_tokens = self._max_tokens or _NO_BUDGET
        found = self._history.context(self.session_id, max_tokens=max_tokens, for_author=author_id)
        return unmerged_items(await found)

    def _is_over_budget(self, messages: list[Message], asked: int) -> bool:
        """The SDK also asks for a run's items and one more, to compare them with what it added.
        Those stay exact, whatever their size."""
        is_one_run = len(messages) == asked and all(each.role != "user" for each in messages[2:])
        size = sum(message.tokens + sizes.MESSAGE_TOKENS for message in messages)
        return not is_one_run and size > (self._max_tokens or size)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Store the items, all or none."""
        key, now, bodies = self.session_id, datetime.now(UTC), [*map(_body, items)]

        def draft() -> list[MessageDraft]:
            authors = {"user": self._author_id}
            return [drafts.draft(key, b, author_id=authors.get(b.role), at=now) for b in bodies]

        await self._history.scope.add(key, bodies, draft)

    async def pop_item(self) -> TResponseInputItem | None:
        """Delete the newest message, and give its item."""
        message = await self._history.scope.on(self.session_id).write(self._pop)
        return None if message is None else _items(message)[-1]

    async def clear_session(self) -> None:
        """Hide every item, as `reset` does. `forget` erases them."""
        await self._history.reset(self.session_id)

    async def add_usage(
        self,
        result: RunResult | RunResultStreaming,
        *,
        model: str | None = None,
        label: str | None = None,
        run_config: RunConfig | dict[str, Any] | None = None,
    ) -> list[Usage]:
        """Record each model call of a finished run on its reply, unless that has been done.

        A call's model is `model`, or else its agent's. Pass the `run_config` if that names one.
        """
        scope = self._history.scope
        calls = [*calls_of(result, inputs.optional_id(model, "model"), run_config)]
        await scope.on(self.session_id).write_prepared(
            lambda: [(scope.priced(turn, label), item) for turn, item in calls],
            lambda conn, priced: self._record(conn, priced, len(result.new_items)),
            slow=not all(scope.prices.is_quick(turn) for turn, _ in calls),
        )
        return [turn.usage for turn, _ in calls]

    def _record(
        self, conn: Connection, calls: list[tuple[ModelCall, Block | None]], items: int
    ) -> None:
        """A resumed run repeats the calls from before its pause, which may have been counted."""
        bot, key = self._history.bot, self.session_id
        channel = find_channel(conn, bot, key, lock=True)
        recent = tail.recent(conn, bot, key, items + _LATER_ITEMS)
        replies = [message for message in reversed(recent) if message.role == "assistant"]
        payer = self._author_id
        if channel and late.find(conn, bot, key) and all(m.author_id != payer for m in recent):
            payer = None  # they were forgotten during the run
        matched = []
        for turn, item in reversed(calls):
            reply = next((each for each in replies if item and _holds(each, item)), None)
            replies = replies[replies.index(reply) + 1 :] if reply else replies
            matched.append((turn, reply))
        for turn, reply in reversed(matched):
            if channel is None or reply is None:
                turns.add(conn, bot, key, turn, payer)
            elif reply.usage is None:
                turns.record_late(conn, bot, channel.id, reply.seq, turn, payer)

    def _pop(self, conn: Connection) -> Message | None:
        bot = self._history.bot
        find_channel(conn, bot, self.session_id, lock=True)
        newest = tail.recent(conn, bot, self.session_id, 1)
        changes.delete(conn, bot, self.session_id, newest)
        return newest[0] if newest else None


def _body(item: TResponseInputItem) -> ParsedMessage:
    """An item is stored whole, unless its role and text are all there is to it."""
    block: Block = inputs.plain(item, "An item")
    if "__enc__" in block:
        raise InvalidInputError(
            "HistorySession cannot be used inside an EncryptedSession. The store must read each "
            "item to keep calls with their results, to fit a window and to erase a person. Use "
            "HistorySession by itself, and encrypt the disk or the database."
        )
    [body] = providers.read_messages([block])
    if block == {"role": body.role, "content": body.text}:
        return body
    return body._replace(blocks=[block], format=FORMAT, parts=providers.parts_of([block], FORMAT))


def _is_item(message: Message) -> bool:
    """False for what other verbs stored in another provider's form, or under a speaker's name."""
    return message.format in (None, FORMAT) and not (message.role == "user" and message.author)


def _is_torn(messages: list[Message]) -> bool:
    """Whether an erasure took the call that an output answers, or what reasoning led to."""
    calls: set[str] = set()
    seq, has_gap, is_reasoning = 0, False, False
    for message in messages:
        follows_gap = message.seq != seq + 1
        has_gap |= follows_gap
        parts = providers.parts_of(message.content, FORMAT)
        calls.update(part.id for part in parts if isinstance(part, CallPart))
        is_orphan = any(isinstance(part, ResultPart) and part.id not in calls for part in parts)
        if (has_gap and is_orphan) or (is_reasoning and follows_gap and message.role == "user"):
            return True
        seq, is_reasoning = message.seq, any(isinstance(part, ThinkingPart) for part in parts)
    return False


def _items(message: Message) -> list[TResponseInputItem]:
    return _typed(as_stored(message.role, message.content))


def _typed(items: list[Any]) -> list[TResponseInputItem]:
    return cast(list[TResponseInputItem], items)


def _holds(message: Message, item: Block) -> bool:
    """By what it says too, since the items of other APIs than Responses all have the same id."""
    stored = as_stored(message.role, message.content)[-1]
    return all(stored.get(key) == item.get(key) for key in ("id", "call_id", "content"))
