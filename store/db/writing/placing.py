"""Working out all the rows that some live messages come to. Nothing here writes."""

from collections.abc import Sequence

from sqlalchemy import Connection

from store import drafts
from store.db.writing import late, turns
from store.db.writing.asked import ErasedError, QuestionFinder
from store.db.writing.cursors import ChannelCursor
from store.db.writing.writer import Rows
from store.questions import Question
from store.values import Message, MessageDraft, Ratio


class Placement:
    """Places drafts behind a cursor, which moves on.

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
        self._conn, self._bot, self._cursor, self._check_ids = conn, bot, cursor, check_ids
        self._finder = QuestionFinder(conn, bot, batch[0].channel, cursor)
        self._ids: set[str | None] = set()
        self._has_deleted_question = False
        # None for a draft whose id was seen before. One that is not stored has the seq 0.
        self.messages = [self._add(index, draft) for index, draft in enumerate(batch)]
        self.rows.add_calls(cursor.calls)
        self.new_erasure = self._finder.new_erasure

    @property
    def needs_lock(self) -> bool:
        """Whether this is more than a plain append, which one statement can check and write."""
        extras = (self.shared_ratios, self.repeats, self.new_erasure, self._has_deleted_question)
        return not self.rows.messages or bool(self.rows.files) or any(extras)

    def _add(self, index: int, draft: MessageDraft) -> Message | None:
        id = draft.message_id
        is_repeat = id and (id in self._ids or (self._check_ids and self._finder.stored_id(id)))
        if is_repeat and not draft.turn:
            return None
        self._ids.add(id)
        try:
            question, is_hidden = self._finder.answered_by(draft)
        except ErasedError as erased:
            self._finder.follow_late(draft, erased, self.rows.now)
            if not is_repeat:
                self._drop(draft, *erased.args)
            return drafts.stored(draft, 0)
        if question and question.is_deleted:
            self._has_deleted_question = True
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
        self._finder.follow(draft, row["seq"], question, is_hidden)
        return drafts.stored(draft, row["seq"], row["question_seq"])

    def _drop(self, draft: MessageDraft, channel_id: int, question_seq: int | None) -> None:
        """Keep only its cost, and its platform id so that the platform's echo stays out too."""
        here, id = self._cursor.channel_id, draft.message_id
        if id and here:
            self.rows.add_id(here, id, None)
        if draft.turn:
            question = late.deleted_question(self._conn, channel_id, question_seq)
            self._count(draft, channel_id, question, message_id=id if channel_id == here else None)

    def _count(
        self, draft: MessageDraft, channel_id: int, question: Question | None, **columns: object
    ) -> None:
        self.rows.turns.append(turns.reply_row(self._bot, channel_id, draft, question, **columns))
