"""Working out what to store for live messages: their places, their questions, and what is late.

Nothing here writes. In an ordinary turn nothing reads either, since the cursor knows enough.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection, bindparam, exists, select

from store import drafts
from store.db.engine.statements import Statement
from store.db.messages import calls, late, turns
from store.db.messages.cursors import ChannelCursor
from store.db.messages.late import Erasure
from store.db.messages.writer import Rows
from store.db.rows import channels, message_ids, messages
from store.questions import Question, stage_of
from store.values import Message, MessageDraft, Ratio, ReplyBasis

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


class _ErasedError(Exception):
    """What a message answers has been erased. The arguments are its channel's id and its seq."""


class Placement:
    """What storing some drafts behind a cursor comes to. The cursor moves on.

    Without `check_ids`, every platform id is taken to be new, and the write must verify that.
    """

    def __init__(
        self,
        conn: Connection,
        bot: str,
        cursor: ChannelCursor,
        batch: Sequence[MessageDraft],
        *,
        check_ids: bool = True,
    ) -> None:
        self.rows = Rows()
        self.shared_ratios: list[Ratio] = []
        self.repeats: list[tuple[int, Question | None]] = []  # replies whose ids were seen before
        self.new_erasure: Erasure | None = None  # if anything came late
        self.has_deleted_question = False
        self._conn, self._bot, self._cursor, self._check_ids = conn, bot, cursor, check_ids
        self._key = batch[0].channel
        self._by_id: dict[str, Question | None] = {}  # of this batch's messages
        self._asked: dict[int, Question] = {}
        self._late_at: datetime | None = None
        # None for a draft whose id was seen before. One that is not stored has the seq 0.
        self.messages = [self._add(index, draft) for index, draft in enumerate(batch)]
        self.rows.add_calls(cursor.calls)

    @property
    def needs_lock(self) -> bool:
        """Whether this is more than a plain append, which one statement can check and write."""
        extras = (self.shared_ratios, self.repeats, self.new_erasure, self.has_deleted_question)
        return not self.rows.messages or bool(self.rows.files) or any(extras)

    def _add(self, index: int, draft: MessageDraft) -> Message | None:
        is_repeat = self._is_repeat(draft.message_id)
        if is_repeat and not draft.turn:
            return None
        try:
            question, is_hidden = self._answered(draft)
        except _ErasedError as erased:
            return self._drop(draft, *erased.args, is_repeat=is_repeat)
        if question and question.is_deleted:
            self.has_deleted_question = True
        if is_repeat:
            self.repeats.append((index, question))
            return None
        if draft.usage_only:
            self._count(draft, self._cursor.channel_id, question)
            return drafts.stored(draft, 0)
        return self._place(draft, question, is_hidden)

    def _place(self, draft: MessageDraft, question: Question | None, is_hidden: bool) -> Message:
        cursor, body, row = self._cursor, draft.body, drafts.row_of(draft)
        cursor.place(row, body.calls, draft.dm, draft.guild_id)
        row["question_seq"] = question.seq if question else None
        row["asker_id"] = question.author_id if question and question.is_deleted else None
        row["rewound"] = is_hidden or None
        self.rows.add_message(row)
        if body.calls or body.results:
            cursor.calls.follow(self._conn, row, body.calls, body.results)
        if draft.turn:
            self._count(draft, cursor.channel_id, question, seq=row["seq"])
            if update := draft.turn.ratio_update:
                cursor.ratios = update.own
                self.shared_ratios += update.shared
        if body.role == "user":
            question = self._asked[row["seq"]] = Question(
                row["seq"], draft.author_id, draft.message_id
            )
            cursor.exchange.ask(question, draft.at)
            cursor.may_follow_erasure, self._late_at = False, None
        elif body.role != "system" and not is_hidden:
            cursor.exchange.answer(question, stage_of(body.role, body.calls), draft.at)
        if draft.message_id:
            self._by_id[draft.message_id] = question
        return drafts.stored(draft, row["seq"], row["question_seq"])

    def _drop(
        self, draft: MessageDraft, channel_id: int, seq: int | None, *, is_repeat: bool
    ) -> Message:
        """Keep only the cost, and note how far the erased run has got, to know what follows."""
        cursor, id = self._cursor, draft.message_id
        stage = stage_of(draft.body.role, draft.body.calls)
        self.new_erasure = Erasure(
            cursor.channel_id or channel_id, cursor.last_seq, seq, stage, self.rows.now
        )
        cursor.may_follow_erasure, self._late_at = True, draft.at
        if is_repeat:
            return drafts.stored(draft, 0)
        if id and cursor.channel_id:  # so that the platform's echo of it stays out too
            self.rows.add_id(cursor.channel_id, id, None)
            self._by_id[id] = None
        if draft.turn:
            question = late.deleted_question(self._conn, channel_id, seq)
            kept_id = id if channel_id == cursor.channel_id else None
            self._count(draft, channel_id, question, message_id=kept_id)
        return drafts.stored(draft, 0)

    def _count(
        self, draft: MessageDraft, channel_id: int, question: Question | None, **columns: object
    ) -> None:
        self.rows.turns.append(turns.reply_row(self._bot, channel_id, draft, question, **columns))

    def _is_repeat(self, id: str | None) -> bool:
        if id is None:
            return False
        return id in self._by_id or (self._check_ids and bool(self._stored_id(id)))

    def _stored_id(self, id: str) -> Sequence[Sequence[int | None]]:
        return _SEQ_OF_ID.rows(self._conn, {"channel": self._cursor.channel_id, "id": id})

    def _answered(self, draft: MessageDraft) -> tuple[Question | None, bool]:
        """What a draft answers, and whether a `rewind` or a `reset` has hidden that meanwhile."""
        body, cursor = draft.body, self._cursor
        if body.role in ("user", "system"):
            return None, False
        if body.results:
            id = body.results[0].id
            call = cursor.calls.find(self._conn, id) or self._answered_call(id)
            if call:
                is_hidden = call.is_rewound or call.seq <= cursor.reset_seq
                return self._question(call.question_seq), is_hidden
            if erasure := self._erasure:
                raise _ErasedError(erasure.channel_id, erasure.question_seq)
            return cursor.exchange.open, False
        basis = self._own_basis(draft.basis)
        question = self._replied_to(draft.reply_to) if draft.reply_to else None
        if question is None:
            self._refuse_if_late(draft)
            question = self._question(basis.question_seq) if basis else None
        question = question or cursor.exchange.for_message(draft.at, body.blocks is not None)
        return question, basis is not None and self._is_hidden(basis)

    def _answered_call(self, id: str) -> calls.OpenCall | None:
        """Ids repeat, so a result is an erased run's sooner than a second one for an older call."""
        call = calls.nearest(self._conn, self._cursor.channel_id, id)
        erasure = self._erasure if call else None
        if call and erasure and erasure.stage in ("call", "result"):
            return call if call.seq > erasure.last_seq else None
        return call

    def _own_basis(self, basis: ReplyBasis | None) -> ReplyBasis | None:
        """None for a context of no channel, or of another bot's channel under the same key."""
        if basis is None or basis.channel_id is None:
            return None
        if basis.channel_id == self._cursor.channel_id:
            return basis
        if not _CHANNEL_EXISTS.scalar(self._conn, {"channel": basis.channel_id}):
            raise _ErasedError(basis.channel_id, basis.question_seq)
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
        found = self._stored_id(id)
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
            raise _ErasedError(cursor.channel_id, seq)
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
        raise _ErasedError(cursor.channel_id, seq)

    def _deleted(self, seq: int) -> Question | None:
        """An erasure takes a question's answers with it, and a `delete` leaves them."""
        channel_id = self._cursor.channel_id
        if answers := _EARLIER_ANSWER.rows(self._conn, {"channel": channel_id, "at": seq}):
            return Question(seq, answers[0][0], is_deleted=True)
        return late.deleted_question(self._conn, channel_id, seq)

    def _refuse_if_late(self, draft: MessageDraft) -> None:
        """Raise if this reply carries on from an erased question, though it does not name it."""
        cursor = self._cursor
        if not cursor.may_follow_erasure:
            return
        erasure, latest = self._erasure, cursor.exchange.latest
        is_same_channel = erasure and erasure.channel_id == cursor.channel_id
        if erasure is None or (latest and (not is_same_channel or latest.seq > erasure.last_seq)):
            cursor.may_follow_erasure = False
            return
        if self._late_at and self._late_at == draft.at:  # a further item of a late reply
            is_late = True
        elif draft.basis:  # an earlier context names its own question
            is_late = erasure.stage == "result" and draft.basis.made_at >= erasure.noted_at
        elif erasure.stage == "question":  # the bot's own text, such as a greeting, is no answer
            is_late = bool(draft.turn or draft.body.blocks)
        else:
            is_late = erasure.stage != "reply"
        if is_late:
            raise _ErasedError(erasure.channel_id, erasure.question_seq)

    @property
    def _erasure(self) -> Erasure | None:
        return self.new_erasure or self._stored_erasure

    @cached_property
    def _stored_erasure(self) -> Erasure | None:
        return late.find(self._conn, self._bot, self._key)
