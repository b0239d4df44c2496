"""Finding the question that a live message answers, which may have gone since it was asked.

`store.questions` has the rule. In an ordinary turn this reads nothing: the cursor knows enough.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection, bindparam, exists, select

from store.db.engine.statements import Statement
from store.db.messages import calls
from store.db.rows import channels, message_ids, messages
from store.db.writing import late
from store.db.writing.cursors import ChannelCursor
from store.db.writing.late import Erasure
from store.questions import Question, stage_of
from store.values import MessageDraft, ReplyBasis

_IN_CHANNEL = messages.c.channel_id == bindparam("channel")
_MESSAGE = Statement(
    select(*messages.c["role", "author_id", "message_id", "question_seq", "rewound"]).where(
        _IN_CHANNEL, messages.c.seq == bindparam("at")
    )
)
_EARLIER_ANSWER = Statement(
    select(messages.c.asker_id)
    .where(_IN_CHANNEL, messages.c.seq > bindparam("at"))
    .where(messages.c.question_seq == bindparam("at"))
    .limit(1)
)
_SEQ_OF_ID = Statement(
    select(message_ids.c.seq).filter_by(channel_id=bindparam("channel"), message_id=bindparam("id"))
)
_CHANNEL_EXISTS = Statement(select(exists().where(channels.c.id == bindparam("channel"))))


class ErasedError(Exception):
    """What a message answers has been erased. The arguments are its channel's id and its seq."""


class QuestionFinder:
    """For one batch of drafts. It must be told of each in turn, since none is stored yet."""

    def __init__(self, conn: Connection, bot: str, key: str, cursor: ChannelCursor) -> None:
        self.new_erasure: Erasure | None = None  # if anything came late
        self._conn, self._bot, self._key, self._cursor = conn, bot, key, cursor
        self._by_id: dict[str, Question | None] = {}
        self._asked: dict[int, Question] = {}
        self._copies: dict[tuple[str, int | None], Question] = {}  # by their originals' places
        self._late_at: datetime | None = None

    def follow(
        self, draft: MessageDraft, seq: int, question: Question | None, is_hidden: bool
    ) -> None:
        """The draft has got its place, and answers this question."""
        cursor, body = self._cursor, draft.body
        if body.role == "user":
            question = self._asked[seq] = Question(seq, draft.author_id, draft.message_id)
            cursor.exchange.ask(question, draft.at)
            if original := draft.original:
                self._copies[original.channel, original.seq] = question
            cursor.may_follow_erasure, self._late_at = False, None
        elif body.role != "system" and not is_hidden:
            cursor.exchange.answer(question, stage_of(body.role, body.calls), draft.at)
        if draft.message_id:
            self._by_id[draft.message_id] = question

    def follow_late(self, draft: MessageDraft, erased: ErasedError, now: datetime) -> None:
        """Note how far the erased run has got, so that its next message is known to be late."""
        cursor, (channel_id, seq) = self._cursor, erased.args
        body = draft.body
        erasure = self._erasure or Erasure(channel_id, 0, seq, "reply", now, 0, {})
        if erasure.channel_id != channel_id:
            erasure = erasure._replace(channel_id=channel_id, last_seq=0)
        # A call that has its result now stands before all others, so it takes no other's result.
        erasure = erasure.with_calls((result.id for result in body.results), 0)
        named = (name for call in body.calls for name in (call.id, call.name))
        self.new_erasure = erasure.with_calls(named, cursor.last_seq + 1)._replace(
            question_seq=seq,
            stage=stage_of(body.role, body.calls),
            noted_at=now,
            late_seq=cursor.last_seq,
        )
        cursor.may_follow_erasure, self._late_at = True, draft.at
        cursor.checked_seq = cursor.last_seq

    def stored_id(self, id: str) -> Sequence[Sequence[int | None]]:
        """The platform id's row, if it has been seen. The seq in it may be None."""
        return _SEQ_OF_ID.rows(self._conn, {"channel": self._cursor.channel_id, "id": id})

    def answered_by(self, draft: MessageDraft) -> tuple[Question | None, bool]:
        """What a draft answers, and whether a `rewind` or a `reset` has hidden that meanwhile."""
        body, cursor = draft.body, self._cursor
        if body.role in ("user", "system"):
            return None, False
        original = draft.original
        if original and (copy := self._copies.get((original.channel, original.question_seq))):
            return copy, False
        if body.results:
            return self._answered_by_result(body.results[0].id)
        basis = self._own_basis(draft.basis)
        question = self._replied_to(draft.reply_to) if draft.reply_to else None
        if question is None:
            if (erasure := self._erased_run()) and self._carries_on(draft, erasure):
                raise ErasedError(erasure.channel_id, erasure.question_seq)
            question = self._question(basis.question_seq) if basis else self._deleted_last()
        question = question or cursor.exchange.for_message(draft.at, body.blocks is not None)
        return question, basis is not None and self._is_hidden(basis)

    def _answered_by_result(self, id: str) -> tuple[Question | None, bool]:
        """Ids repeat, so a result is for the nearest open call, whether that is erased or not."""
        cursor = self._cursor
        call = cursor.calls.find(self._conn, id)
        if not (call and call.seq > cursor.checked_seq) and (erasure := self._erasure):
            erased_seq = erasure.call_seq(id)
            if call:
                is_late = erasure.channel_id == cursor.channel_id and call.seq < (erased_seq or 0)
            else:  # with no call at all, it is late unless the channel has moved on
                has_run = self._erased_run() and erasure.stage != "reply"
                is_late = bool(erased_seq is not None or has_run or not cursor.channel_id)
            if is_late:
                raise ErasedError(erasure.channel_id, erasure.question_seq)
        if call := call or calls.nearest(self._conn, cursor.channel_id, id):
            is_hidden = call.is_rewound or call.seq <= cursor.reset_seq
            return self._question(call.question_seq), is_hidden
        return cursor.exchange.open, False

    def _deleted_last(self) -> Question | None:
        """The channel's last message, if that was a question and has been deleted."""
        cursor = self._cursor
        if not cursor.may_end_in_gap or cursor.exchange.stage != "reply":
            return None
        return late.deleted_question(self._conn, cursor.channel_id, cursor.last_seq)

    def _own_basis(self, basis: ReplyBasis | None) -> ReplyBasis | None:
        """None for a context of no channel, or of another bot's channel under the same key."""
        if basis is None or basis.channel_id is None:
            return None
        if basis.channel_id == self._cursor.channel_id:
            return basis
        if not _CHANNEL_EXISTS.scalar(self._conn, {"channel": basis.channel_id}):
            raise ErasedError(basis.channel_id, basis.question_seq)
        return None

    def _is_hidden(self, basis: ReplyBasis) -> bool:
        """A rewind hides everything from some point on, so a context's newest message decides."""
        cursor = self._cursor
        if basis.newest_seq is None:
            return False
        if basis.newest_seq <= cursor.reset_seq:
            return True
        if basis.last_seq > (cursor.rewound_seq or 0):
            return False
        row = _MESSAGE.first(self._conn, {"channel": cursor.channel_id, "at": basis.newest_seq})
        return bool(row and row.rewound)

    def _replied_to(self, id: str) -> Question | None:
        """A reply to one of the bot's own messages answers what that one did."""
        cursor = self._cursor
        if id in self._by_id:
            return self._by_id[id]
        for known in (cursor.exchange.latest, cursor.exchange.answered):
            if known and known.message_id == id:
                return known
        found = self.stored_id(id)
        if not (seq := found and found[0][0]):
            return None
        if row := _MESSAGE.first(self._conn, {"channel": cursor.channel_id, "at": seq}):
            is_question = row.role == "user"
            return (
                Question(seq, row.author_id, id)
                if is_question
                else self._question(row.question_seq)
            )
        question = self._deleted(seq)
        if question is None and self._erasure:
            raise ErasedError(cursor.channel_id, seq)
        return question

    def _question(self, seq: int | None) -> Question | None:
        cursor = self._cursor
        if seq is None:
            return None
        for known in (cursor.exchange.latest, cursor.exchange.answered, self._asked.get(seq)):
            if known and known.seq == seq:
                return known
        if row := _MESSAGE.first(self._conn, {"channel": cursor.channel_id, "at": seq}):
            return Question(seq, row.author_id, row.message_id)
        if question := self._deleted(seq):
            return question
        raise ErasedError(cursor.channel_id, seq)

    def _deleted(self, seq: int) -> Question | None:
        """An erasure takes a question's answers with it, and a `delete` leaves them."""
        channel_id = self._cursor.channel_id
        if answers := _EARLIER_ANSWER.rows(self._conn, {"channel": channel_id, "at": seq}):
            return Question(seq, answers[0][0], is_deleted=True)
        return late.deleted_question(self._conn, channel_id, seq)

    def _erased_run(self) -> Erasure | None:
        """The channel's erasure, unless someone has asked since it and all that came late."""
        cursor, latest = self._cursor, self._cursor.exchange.latest
        erasure = self._erasure if cursor.may_follow_erasure else None
        if erasure and not (latest and latest.seq > self._seq_when_last_heard(erasure)):
            return erasure
        cursor.may_follow_erasure = False
        return None

    def _carries_on(self, reply: MessageDraft, erasure: Erasure) -> bool:
        """Whether this reply belongs to the erased run, though it does not name its question."""
        cursor, exchange, basis = self._cursor, self._cursor.exchange, reply.basis
        if self._late_at and self._late_at == reply.at:  # a further item of a late reply
            return True
        if erasure.stage == "reply":
            return False
        if exchange.stage == "result" and (
            basis or cursor.last_seq > self._seq_when_last_heard(erasure)
        ):
            return False  # someone else's run waits for it
        if basis:  # a context from before the result names its own question
            is_newly_asked = (basis.question_seq or 0) > self._seq_when_erased(erasure)
            is_after_result = erasure.stage == "result" and basis.made_at >= erasure.noted_at
            return is_after_result and not is_newly_asked
        is_answer = bool(reply.turn or reply.body.blocks or reply.reply_to)
        if erasure.stage == "call":  # the run waits for its tool
            return is_answer and not exchange.open
        if erasure.stage == "question" and not is_answer:
            return not self._may_speak_unprompted(erasure)
        return True

    def _may_speak_unprompted(self, erasure: Erasure) -> bool:
        """As a feed does, and a bot that greets in a chat that it has deleted or made anew."""
        cursor = self._cursor
        return bool(
            (cursor.exchange.answered_at and not cursor.exchange.answered)
            or cursor.channel_id not in (0, erasure.channel_id)
            or late.deleted_question(self._conn, erasure.channel_id, erasure.question_seq)
        )

    def _seq_when_erased(self, erasure: Erasure) -> int:
        return erasure.last_seq if erasure.channel_id == self._cursor.channel_id else 0

    def _seq_when_last_heard(self, erasure: Erasure) -> int:
        return max(self._seq_when_erased(erasure), erasure.late_seq)

    @property
    def _erasure(self) -> Erasure | None:
        return self.new_erasure or self._stored_erasure

    @cached_property
    def _stored_erasure(self) -> Erasure | None:
        return late.find(self._conn, self._bot, self._key)
