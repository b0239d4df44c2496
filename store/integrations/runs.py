"""What the agent frameworks' integrations share: storing a run's steps once, and its window.

A framework holds its own list of messages, which may repeat what is stored: it may come from a
checkpoint, from the last run's result or from a browser. Each reply that we store gets a mark in
the framework's own copy. Only what follows the last marked reply can be new.
"""

import inspect
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from store import drafts, inputs, providers
from store.context.steps import Stored
from store.context.view import Context
from store.db.messages import steps as stored_steps
from store.db.messages import tail, turns
from store.errors import InvalidInputError
from store.history import HistoryStore
from store.providers.parts import CallPart, Part, ResultPart, calls_in, results_in, words
from store.sync import Store, async_twin
from store.values import Block, Id, Message, MessageDraft, ModelCall, ParsedMessage

MARK = "history_store"  # the key of the mark, in the metadata of a framework's message
# How many more stored messages than its own a run is compared with. The second is for a transcript
# that leaves out the calls and results of a long run.
_LOOK_BACK, _LONG_LOOK_BACK = 40, 2000
_MOST_RESULTS = 200  # of one reply, that a run with no messages of its own can carry on from
_OPTIONS = [*inspect.signature(HistoryStore.context).parameters][2:]

Chosen = Id | Callable[[Any], Id | None] | None


class Step(NamedTuple):
    """A message of a run. A tool's result needs no id, since it goes by its call."""

    id: str | None
    body: ParsedMessage
    turn: ModelCall | None = None
    is_marked: bool = False
    may_replace: bool = True  # whether a change that the framework made to it is to be stored


class Stop(NamedTuple):
    """Where a conversation stands: its last question, and its last reply's calls and results."""

    question: str
    calls: list[CallPart]
    results: list[ResultPart]


class Settings:
    """The arguments of an integration. Any of them may be a function of the run's context."""

    def __init__(
        self, history: Store, channel: Chosen, author_id: Chosen, options: Mapping[str, Any]
    ) -> None:
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise InvalidInputError(
                f"{unknown[0]} is not an option. The options are those of `context`: "
                f"{', '.join(_OPTIONS)}."
            )
        self.history = async_twin(history)
        self.channel = channel if callable(channel) else inputs.optional_key(channel)
        self._author_id = author_id
        self._options = options

    def for_run(self, run_context: object, default_channel: object = None) -> "Conversation":
        def value(given: Any) -> Any:
            return given(run_context) if callable(given) else given

        return Conversation(
            self.history,
            inputs.key(default_channel if self.channel is None else value(self.channel)),
            inputs.optional_id(value(self._author_id), "author_id"),
            lambda: {name: value(given) for name, given in self._options.items()},
        )


class Conversation:
    """One run's channel."""

    def __init__(
        self,
        history: HistoryStore,
        key: str,
        author_id: str | None,
        options: Callable[[], dict[str, Any]],
    ) -> None:
        self.history = history
        self.key = key
        self._author_id = author_id
        self._options = options
        self._recent: list[Stored] = []  # the channel's last messages, before the last `catch_up`
        self._is_repeat = False  # whether that found nothing new

    def mark(self, id: str) -> Block:
        return {"bot": self.history.bot, "channel": self.key, "id": id}

    def marked_id(self, metadata: Mapping[str, Any] | None) -> str | None:
        """The id of the stored message, if a framework's message is marked for this channel."""
        match (metadata or {}).get(MARK):
            case {"id": str(id)} as mark if mark == self.mark(id):
                return id
        return None

    def is_counted(self, metadata: Mapping[str, Any] | None) -> bool:
        """Whether a reply's model call is recorded already, in any of this bot's channels."""
        mark = (metadata or {}).get(MARK)
        return isinstance(mark, dict) and mark.get("bot") == self.history.bot

    async def catch_up(self, steps: Sequence[Step]) -> None:
        """Store those of these steps that are new, and the changes to those that are not."""
        start, reply = await self._find_overlap(steps)
        recent = self._recent
        by_id = {each.message.message_id: each for each in recent if each.message.message_id}
        answers = _answers(reply, recent)
        new: list[Step] = []
        for step in steps[start:]:
            if step is steps[-1] and await self._is_asked_afresh(step, reply):
                step = step._replace(id=str(uuid.uuid4()))
            results = step.body.results
            stored = answers.get(results[0].id) if results else by_id.get(step.id or "")
            if step.body.role == "assistant":
                reply, answers = stored, _answers(stored, recent)
            if stored:
                await self._follow_change(stored, step)
            elif not step.is_marked and (step.turn or not providers.is_blank(step.body)):
                new.append(step)
        while count := await self._take_up_again(new, reply):  # a checkpoint keeps every attempt
            new = new[count:]
        self._is_repeat = not new
        await self.add(new)

    async def _find_overlap(self, steps: Sequence[Step]) -> tuple[int, Stored | None]:
        """Read the channel's last messages, as many as it takes to find the steps among them."""
        has_unmarked = any(s.body.role == "assistant" and not s.is_marked for s in steps)
        for more in (_LOOK_BACK, _LONG_LOOK_BACK):
            self._recent = await self._latest(len(steps) + more)
            if has_unmarked and (found := _overlap(steps, self._recent)):
                return found
            if not has_unmarked or len(self._recent) < len(steps) + more:
                break
        return 0, None

    async def _latest(self, count: int) -> list[Stored]:
        """Without their attachments, which may be large."""
        read = partial(tail.stored, kind="not system", originals=False)
        return await self.history.scope.on(self.key).read_autocommit(
            read, self.history.bot, self.key, count
        )

    async def stop(self) -> Stop | None:
        """None if the channel is empty."""
        recent = await self._latest(_MOST_RESULTS)
        question = ""
        calls: list[CallPart] = []
        results: list[ResultPart] = []
        for each in recent:
            if each.message.role == "user":
                question = each.message.text
            elif each.message.role == "assistant":
                calls, results = calls_in(_parts(each)), []
            else:
                names = {call.id: call.name for call in calls}
                answers = results_in(_parts(each))
                results += (p._replace(name=names[p.id]) for p in answers if p.id in names)
        return Stop(question, calls, results) if recent else None

    async def _follow_change(self, stored: Stored, step: Step) -> None:
        """As when personal data is redacted. An edit that was made in the store stands."""
        before, after = _parts(stored), providers.parts_of(_content(step.body), step.body.format)
        if step.may_replace and not stored.message.edited_at and _gist(before) != _gist(after):
            await self.history.edit(self.key, stored.message, _content(step.body))

    async def _take_up_again(self, new: Sequence[Step], reply: Stored | None) -> int:
        """Say how many of the first steps are the channel's last questions, asked once more.

        That is so if they were never answered. It is also so if the run's messages show that they
        come straight after the same `reply`, as when a browser regenerates. Their answer is then
        rewound. Otherwise the same words have simply been said twice.
        """
        asked = [*takewhile(lambda step: step.body.role == "user" and step.id, new)]
        before, questions, answer = _last_turn(self._recent)
        is_regenerated = reply in before[-1:] and len(asked) == len(new) and _has_ended(answer)
        if answer and not is_regenerated:
            return 0
        for count in range(min(len(asked), len(questions)), 0, -1):
            pairs = [*zip(questions[-count:], asked, strict=False)]
            if all([await self._is_same(*pair) for pair in pairs]):
                for question, step in pairs:
                    await self.history.link(question.message, step.id or "")
                if answer:
                    await self.history.rewind(self.key, answer[0].message)
                    self._recent = [*before, *questions]
                return count
        return 0

    async def _is_same(self, question: Stored, step: Step) -> bool:
        if (question.message.text, question.message.author_id) != (step.body.text, self._author_id):
            return False
        whole = await self.history.get(self.key, seq=question.message.seq)  # with its attachments
        return whole is not None and whole.content == _content(step.body)

    async def _is_asked_afresh(self, last: Step, reply: Stored | None) -> bool:
        """Whether a run's last step is a new question, though its id is a stored message's.

        An app may use one id for every question, or send one message object many times. Only
        the `reply` before it shows that other words under the same id are an edit.
        """
        if last.body.role != "user" or not last.id:
            return False
        holder = next((each for each in self._recent if each.message.message_id == last.id), None)
        if holder is None:  # it may have been rewound or reset
            return await self.history.get(self.key, message_id=last.id) is not None
        _, questions, answer = _last_turn(self._recent)
        if holder not in questions:
            return True
        may_be_edited = reply and not holder.message.edited_at
        return bool(answer) and holder.message.text != last.body.text and not may_be_edited

    async def unused_id(self, id: str | None) -> str:
        """A reply's own id, unless that is taken. A cache repeats ids, and so do some servers."""
        is_free = id and not await self.history.get(self.key, message_id=id)
        return id if id and is_free else str(uuid.uuid4())

    async def add(self, steps: Sequence[Step]) -> None:
        if not steps:
            return
        scope, now = self.history.scope, datetime.now(UTC)

        def draft(step: Step) -> MessageDraft:
            author_id = self._author_id if step.body.role == "user" else None
            turn = step.turn and scope.priced(step.turn, None)
            return drafts.draft(
                self.key, step.body, author_id=author_id, message_id=step.id, at=now, turn=turn
            )

        await scope.append(
            self.key,
            [step.body for step in steps],
            lambda: [*map(draft, steps)],
            stored_steps.append_new,
            next((step.turn for step in steps if step.turn), None),
        )

    async def context(
        self, steps: Sequence[Step], model: str | None, system: str, tools: list[Block], note: str
    ) -> Context:
        """The window for the next model call. `note` is text that is for this call alone."""
        await self._withdraw_earlier_answer(steps)
        options: dict[str, Any] = {"model": model, "tools": tools} | self._options()
        if system:
            options["system"] = system
        if options.get("recall") is True:
            options["recall"] = self._question(steps)
        elif options.get("recall") is False:
            del options["recall"]
        if note:
            options["note"] = "\n\n".join(filter(None, (options.get("note"), note)))
        return await self.history.context(self.key, **options)

    async def _withdraw_earlier_answer(self, steps: Sequence[Step]) -> None:
        """The model may be asked again for a step that it has answered, as by a guardrail."""
        last, asked = self._recent[-1] if self._recent else None, _last_id(steps)
        if not (self._is_repeat and asked and last and last.message.role == "assistant"):
            return
        if not _has_ended([last]):
            return  # its calls may have run, so the model is told that they were interrupted
        for each in takewhile(lambda each: each.message.role != "user", reversed(self._recent)):
            if each.message.reply_to == asked:
                await self.history.rewind(self.key, each.message)
                return

    def _question(self, steps: Sequence[Step]) -> str | None:
        said: list[Message | ParsedMessage] = [
            *(each.message for each in self._recent),
            *(step.body for step in steps),
        ]
        return next((each.text for each in reversed(said) if each.role == "user"), None)

    async def add_reply(
        self, reply: object, id: str, steps: Sequence[Step], context: Context, seconds: float
    ) -> None:
        await self.history.add_response(
            self.key,
            reply,
            context=context,
            message_id=id,
            reply_to=_last_id(steps),
            latency_ms=seconds * 1000,
        )

    async def add_usage(self, reply: object) -> None:
        """Count a model call whose reply the framework threw away."""
        _, turn = providers.read_response(reply)
        scope = self.history.scope
        await scope.on(self.key).write_prepared(
            lambda: scope.priced(turn, None),
            lambda conn, priced: turns.add(conn, scope.bot, self.key, priced, self._author_id),
            slow=not scope.prices.is_quick(turn),
        )


def _last_id(steps: Sequence[Step]) -> str | None:
    return next((step.id for step in reversed(steps) if step.id), None)


def _content(body: ParsedMessage) -> str | list[Block]:
    return body.text if body.blocks is None else body.blocks


def _parts(stored: Stored) -> list[Part]:
    return providers.parts_of(stored.message.content, stored.format)


def _gist(parts: Sequence[Part]) -> object:
    calls = [(call.id, call.arguments) for call in calls_in(parts)]
    return words(parts), calls, [(result.id, result.is_error) for result in results_in(parts)]


def _answers(reply: Stored | None, recent: Sequence[Stored]) -> dict[str, Stored]:
    """The stored results of a reply's calls. Later replies may use the same ids again."""
    later = [each for each in recent if reply and each.message.seq > reply.message.seq]
    results = (each for each in reversed(later) if each.message.role == "tool")
    return {
        parts[0].id: each
        for each in results
        if len(parts := _parts(each)) == 1 and isinstance(parts[0], ResultPart)
    }


def _last_turn(recent: list[Stored]) -> tuple[list[Stored], list[Stored], list[Stored]]:
    """What came before the last questions, those questions, and what has followed them."""
    start = end = max((n + 1 for n, m in enumerate(recent) if m.message.role == "user"), default=0)
    while start and recent[start - 1].message.role == "user":
        start -= 1
    return recent[:start], recent[start:end], recent[end:]


def _has_ended(answer: Sequence[Stored]) -> bool:
    """Whether the last of these is a reply that calls no tool."""
    return any(
        last.message.role == "assistant"
        and all(not isinstance(part, CallPart) for part in _parts(last))
        for last in answer[-1:]
    )


def _overlap(steps: Sequence[Step], recent: Sequence[Stored]) -> tuple[int, Stored] | None:
    """Where a transcript with no marks stops repeating the channel, and the reply before that."""
    theirs = _exchanges((s.body.role, s.body.text, [c.id for c in s.body.calls]) for s in steps)
    ours = _exchanges(
        (m.message.role, m.message.text, [p.id for p in _parts(m) if isinstance(p, CallPart)])
        for m in recent
    )
    stored = {key: each for keys, each in zip(ours, recent, strict=True) for key in keys}
    for index in reversed(range(len(steps))):
        if reply := next((stored[key] for key in theirs[index] if key in stored), None):
            return index + 1, reply
    return None


def _exchanges(messages: Iterable[tuple[str, str, list[str]]]) -> list[list[tuple[str, ...]]]:
    """What each reply is known by: the question before it, its text and its calls' ids.

    An app may trim the text, or show all the replies to one question as one. So white space does
    not count, and a reply is also known by all the text since the question.
    """
    question, so_far, found = "", "", []
    for role, text, calls in messages:
        text = "".join(text.split()) if role != "tool" else ""
        question, so_far = (text, "") if role == "user" else (question, so_far + text)
        keys = [(question, text, *calls), (question, so_far, *calls)]
        found.append(keys if role == "assistant" else [])
    return found
