"""Working out whom each reply answers, while restoring an export of version 1 or 2."""

from collections.abc import Sequence

from sqlalchemy import Connection, Text, bindparam, func, select

from store.db.engine.statements import Statement
from store.db.rows import channels, messages, turns
from store.db.transfer.records import Record
from store.db.writing.writer import PendingRow
from store.questions import LogLinker, Question

_ITS_QUESTION = select(messages.c.question_seq).filter_by(
    channel_id=bindparam("channel"), seq=bindparam("at")
)
_LINK_TURN = Statement(
    turns.update()
    .filter_by(channel_id=bindparam("channel"), seq=bindparam("at"))
    .values(question_seq=_ITS_QUESTION.scalar_subquery())
)
_PAST_AUTHOR = select(func.nullif(channels.c.past_author_id, "", type_=Text))
_NAME_ASKER = Statement(
    messages.update()
    .filter_by(channel_id=bindparam("channel"), question_seq=bindparam("question"))
    .values(asker_id=bindparam("person"))
)
_RELINK = Statement(
    messages.update()
    .filter_by(channel_id=bindparam("channel"), question_seq=bindparam("earlier"), reply_to=None)
    .where(messages.c.seq >= bindparam("at"))
    .values(question_seq=bindparam("question"), asker_id=bindparam("person"))
)


class OldLinks:
    """The author of a deleted question is whoever paid for an answer to it, or else the one person
    whose lines were removed from that channel."""

    def __init__(self, conn: Connection) -> None:
        self._conn = conn
        self._linker = LogLinker()
        self._deleted_questions: dict[tuple[int, int], int] = {}  # by the place of an answer
        # The first answers to a question that follow a gap, which may hide their true question.
        self._after_gaps: dict[tuple[int, int], Question] = {}
        self._last_place = self._last_answered = (0, 0)

    def link_messages(self, pending: Sequence[PendingRow]) -> None:
        """Call this before they are stored."""
        for each in pending:
            question, row = self._linker.link(*each), each.row
            place = channel_id, seq = row["channel_id"], row["seq"]
            follows_gap, self._last_place = self._last_place != (channel_id, seq - 1), place
            if question is None:
                continue
            if question.is_deleted:
                self._deleted_questions[place] = question.seq
                row["asker_id"] = self._conn.scalar(_PAST_AUTHOR.filter_by(id=channel_id))
            elif follows_gap and self._last_answered != (channel_id, question.seq):
                self._after_gaps[place] = question
            self._last_answered = channel_id, question.seq

    def link_turns(self, stored: Sequence[Record]) -> None:
        replies = [
            {"channel": turn["channel_id"], "at": turn["seq"], "person": turn["author_id"]}
            for turn in stored
            if turn["seq"]
        ]
        for reply in replies:
            place, payer = (reply["channel"], reply["at"]), reply["person"]
            if payer and (question := self._deleted_questions.get(place)):
                _NAME_ASKER.run(self._conn, reply | {"question": question})
            elif payer and (earlier := self._after_gaps.get(place)) and earlier.author_id != payer:
                _RELINK.run(self._conn, reply | {"earlier": earlier.seq, "question": place[1] - 1})
        _LINK_TURN.run_many(self._conn, replies)
