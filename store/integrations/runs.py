"""What the agent frameworks' integrations share: storing a run's steps once, and its window.

A framework holds its own list of messages, which may repeat what is stored: it may come from a
checkpoint, from the last run's result or from a browser. Each reply that we store gets a mark in
the framework's own copy. Only what follows the last marked reply can be new.
"""

import inspect
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from store import drafts, inputs, providers
from store.context.view import Context, model_of
from store.db.messages import tail
from store.db.writing import steps as stored_steps
from store.errors import InvalidInputError
from store.history import HistoryStore
from store.integrations.run_steps import (
    RunStep,
    content_of,
    essence,
    has_ended,
    last_id,
    last_turn,
    overlap,
    parts_of,
    results_after,
)
from store.providers.parts import CallPart, ResultPart, calls_in, results_in
from store.replies import ReplyWriter
from store.sync import Store, async_twin
from store.values import Block, Id, Message, MessageDraft

MARK = "history_store"  # the key of the mark, in the metadata of a framework's message
# How many more stored messages than its own a run is compared with. The second is for a transcript
# that leaves out the calls and results of a long run.
_LOOK_BACK, _LONG_LOOK_BACK = 40, 2000
_RESUME_LOOK_BACK = 200  # of one reply, that a run with no messages of its own can carry on from
_OPTIONS = [*inspect.signature(HistoryStore.context).parameters][2:]
# The bot and the channel of each run whose tool is being called.
_calling_tools: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("calling_tools", default=())

IdOption = Id | Callable[[Any], Id | None] | None


class ResumePoint(NamedTuple):
    """Where a channel stands: its last question, and its last reply's id, calls and results."""

    question: str
    reply_id: str
    calls: list[CallPart]
    results: list[ResultPart]


class RunCall(NamedTuple):
    """A run's model call that is about to be made."""

    steps: Sequence[RunStep]
    context: Context | None  # None if the run is detached
    started: float  # by `time.perf_counter`


class RunSettings:
    """The arguments of an integration. Any of them may be a function of the run's context."""

    def __init__(
        self, history: Store, channel: IdOption, author_id: IdOption, options: Mapping[str, Any]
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

    def for_run(self, run_context: object, default_channel: object = None) -> "RunChannel":
        def value(given: Any) -> Any:
            return given(run_context) if callable(given) else given

        return RunChannel(
            self.history,
            inputs.key(default_channel if self.channel is None else value(self.channel)),
            inputs.optional_id(value(self._author_id), "author_id"),
            lambda: {name: value(given) for name, given in self._options.items()},
        )


class RunChannel:
    """The channel of one run.

    A run that `is_detached` goes on with its own messages, and nothing is stored but its usage.
    That happens if its last reply has been erased or hidden, as by `forget` while a tool ran. It
    also happens to an agent that runs inside a tool and has inherited the outer run's channel.
    """

    def __init__(
        self,
        history: HistoryStore,
        key: str,
        author_id: str | None,
        options: Callable[[], dict[str, Any]],
    ) -> None:
        self.history = history
        self.key = key
        self.is_detached = (history.bot, key) in _calling_tools.get()
        self._author_id = author_id
        self._options = options
        self._recent: list[Message] = []  # the channel's last messages, before the last `store_new`
        self._found_nothing_new = False  # whether that found nothing new

    @contextmanager
    def calling_tool(self) -> Iterator[None]:
        token = _calling_tools.set((*_calling_tools.get(), (self.history.bot, self.key)))
        try:
            yield
        finally:
            _calling_tools.reset(token)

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

    async def store_new(self, steps: Sequence[RunStep]) -> None:
        """Store those of these steps that are new, and the changes to those that are not."""
        start, reply = await self._find_overlap(steps)
        recent = self._recent
        by_id = {each.message_id: each for each in recent if each.message_id}
        self.is_detached |= _continues_a_reply(steps) and steps[0].id not in by_id
        if self.is_detached:
            return
        answers = results_after(reply, recent)
        new: list[RunStep] = []
        for step in steps[start:]:
            if step is steps[-1] and await self._reuses_an_id(step, reply):
                step = step._replace(id=str(uuid.uuid4()))
            results = step.body.results
            stored = answers.get(results[0].id) if results else by_id.get(step.id or "")
            if step.body.role == "assistant":
                reply, answers = stored, results_after(stored, recent)
            if stored:
                await self._store_change(stored, step)
            elif not step.is_marked and (step.turn or not providers.is_blank(step.body)):
                new.append(step)
        while count := await self._reuse_questions(new, reply):  # a checkpoint keeps every attempt
            new = new[count:]
        self._found_nothing_new = not new
        await self.add(new)

    async def _find_overlap(self, steps: Sequence[RunStep]) -> tuple[int, Message | None]:
        """Read the channel's last messages, as many as it takes to find the steps among them."""
        has_unmarked = any(s.body.role == "assistant" and not s.is_marked for s in steps)
        for more in (_LOOK_BACK, _LONG_LOOK_BACK):
            self._recent = await self._latest(len(steps) + more)
            if has_unmarked and (found := overlap(steps, self._recent)):
                return found
            lacks_reply = _continues_a_reply(steps) and all(
                each.message_id != steps[0].id for each in self._recent
            )
            if not (has_unmarked or lacks_reply) or len(self._recent) < len(steps) + more:
                break
        return 0, None

    async def _latest(self, count: int) -> list[Message]:
        """Without their attachments, which may be large."""
        read = partial(tail.stored, kind="not system", originals=False)
        calls = self.history.scope.on(self.key)
        found = await calls.read_autocommit(read, self.history.bot, self.key, count)
        return [each.message for each in found]

    async def resume_point(self) -> ResumePoint | None:
        """None if the channel is empty."""
        recent = await self._latest(_RESUME_LOOK_BACK)
        if not recent:
            return None
        question, reply = "", None
        calls: list[CallPart] = []
        results: list[ResultPart] = []
        for each in recent:
            if each.role == "user":
                question = each.text
            elif each.role == "assistant":
                reply, calls, results = each, calls_in(parts_of(each)), []
            else:
                names = {call.id: call.name for call in calls}
                answers = results_in(parts_of(each))
                results += (p._replace(name=names[p.id]) for p in answers if p.id in names)
        id = (reply and reply.message_id) or str(uuid.uuid4())
        if reply and not reply.message_id:
            await self.history.link(reply, id)
        return ResumePoint(question, id, calls, results)

    async def _store_change(self, stored: Message, step: RunStep) -> None:
        """As when personal data is redacted. An edit that was made in the store stands."""
        before, after = (
            parts_of(stored),
            providers.parts_of(content_of(step.body), step.body.format),
        )
        if step.may_replace and not stored.edited_at and essence(before) != essence(after):
            await self.history.edit(self.key, stored, content_of(step.body))

    async def _reuse_questions(self, new: Sequence[RunStep], reply: Message | None) -> int:
        """Say how many of the first steps are the channel's last questions, asked once more.

        That is so if they were never answered. It is also so if the run's messages show that they
        come straight after the same `reply`, as when a browser regenerates. Their answer is then
        rewound. Otherwise the same words have simply been said twice.
        """
        asked = [*takewhile(lambda step: step.body.role == "user" and step.id, new)]
        before, questions, answer = last_turn(self._recent)
        is_regenerated = reply in before[-1:] and len(asked) == len(new) and has_ended(answer)
        if answer and not is_regenerated:
            return 0
        for count in range(min(len(asked), len(questions)), 0, -1):
            pairs = [*zip(questions[-count:], asked, strict=False)]
            if all([await self._is_same(*pair) for pair in pairs]):
                for question, step in pairs:
                    await self.history.link(question, step.id or "")
                if answer:
                    await self.history.rewind(self.key, answer[0])
                    self._recent = [*before, *questions]
                return count
        return 0

    async def _is_same(self, question: Message, step: RunStep) -> bool:
        if (question.text, question.author_id) != (step.body.text, self._author_id):
            return False
        whole = await self.history.get(self.key, seq=question.seq)  # with its attachments
        return whole is not None and whole.content == content_of(step.body)

    async def _reuses_an_id(self, last: RunStep, reply: Message | None) -> bool:
        """Whether a run's last step is a new question, though its id is a stored message's.

        An app may use one id for every question, or send one message object many times. Only
        the `reply` before it shows that other words under the same id are an edit.
        """
        if last.body.role != "user" or not last.id:
            return False
        holder = next((each for each in self._recent if each.message_id == last.id), None)
        if holder is None:  # it may have been rewound or reset
            return await self.history.get(self.key, message_id=last.id) is not None
        _, questions, answer = last_turn(self._recent)
        if holder not in questions:
            return True
        may_be_edited = reply and not holder.edited_at
        return bool(answer) and holder.text != last.body.text and not may_be_edited

    async def unused_id(self, id: str | None) -> str:
        """A reply's own id, unless that is taken. A cache repeats ids, and so do some servers."""
        is_free = id and not await self.history.get(self.key, message_id=id)
        return id if id and is_free else str(uuid.uuid4())

    async def add(self, steps: Sequence[RunStep]) -> None:
        if not steps or self.is_detached:
            return
        scope, now = self.history.scope, datetime.now(UTC)

        def draft(step: RunStep) -> MessageDraft:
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
        self,
        steps: Sequence[RunStep],
        model: str | None,
        system: str,
        tools: list[Block],
        note: str,
    ) -> Context:
        """The window for the next model call. `note` is text that is for this call alone."""
        await self._hide_rejected_answer(steps)
        options: dict[str, Any] = {"model": model, "tools": tools, "for_author": self._author_id}
        options |= self._options()
        if system:
            options["system"] = system
        if options.get("recall") is True:
            options["recall"] = self._question(steps)
        elif options.get("recall") is False:
            del options["recall"]
        if note:
            options["note"] = "\n\n".join(filter(None, (options.get("note"), note)))
        return await self.history.context(self.key, **options)

    async def _hide_rejected_answer(self, steps: Sequence[RunStep]) -> None:
        """The model may be asked again for a step that it has answered, as by a guardrail."""
        last, asked = self._recent[-1] if self._recent else None, last_id(steps)
        if not (self._found_nothing_new and asked and last and last.role == "assistant"):
            return
        if not has_ended([last]):
            return  # its calls may have run, so the model is told that they were interrupted
        for each in takewhile(lambda each: each.role != "user", reversed(self._recent)):
            if each.reply_to == asked:
                await self.history.rewind(self.key, each)
                return

    def _question(self, steps: Sequence[RunStep]) -> str | None:
        """The text of the question that the run is working on."""
        if asked := [step.body.text for step in steps if step.is_question]:
            return asked[-1]
        reply = next((m for m in self._recent if steps and m.message_id == steps[0].id), None)
        questions = [each for each in self._recent if each.role == "user"]
        answered = [each for each in questions if reply and each.seq == reply.question_seq]
        return (answered or questions)[-1].text if questions else None

    async def add_reply(self, reply: object, id: str, call: RunCall) -> None:
        body, turn = providers.read_response(reply, model=model_of(call.context))
        if self.is_detached:
            await self._writer(call).write(body, turn, usage_only=True)
        else:  # the framework may have streamed it, and stopped early or asked for no usage
            await self._writer(call, id).write_streamed(body, turn)

    async def add_usage(self, reply: object, call: RunCall) -> None:
        """Count a model call whose reply the framework threw away."""
        await self._writer(call).write(*providers.read_response(reply), usage_only=True)

    async def count_cancelled(self, call: RunCall) -> None:
        """A provider bills for a call that is cancelled, and the framework reports nothing."""
        if counting := self._writer(call).count_stopped_call(model_of(call.context)):
            await counting.ended()  # the write goes ahead even if this is cancelled too

    def _writer(self, call: RunCall, id: str | None = None) -> ReplyWriter:
        return ReplyWriter(
            self.history.scope,
            self.key,
            call.context,
            message_id=id,
            reply_to=last_id(call.steps),
            latency_ms=(time.perf_counter() - call.started) * 1000,
        )


def _continues_a_reply(steps: Sequence[RunStep]) -> bool:
    """Whether the run goes on from a reply that we stored, with no new question since."""
    return bool(steps) and steps[0].is_marked and not any(step.is_question for step in steps)
