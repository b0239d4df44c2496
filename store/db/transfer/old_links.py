"""Working out whom each reply answers, while restoring an export of version 1 or 2."""

from collections.abc import Sequence

from sqlalchemy import Connection, Text, bindparam, func, select

from store.db.engine.statements import Statement
from store.db.rows import channels, messages, turns
from store.db.transfer.records import Record
from store.db.writing.writer import PendingRow
from store.questions import LogLinker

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


class OldLinks:
    """The author of a deleted question is whoever paid for an answer to it, or else the one person
    whose lines were removed from that channel."""

    def __init__(self, conn: Connection) -> None:
        self._conn = conn
        self._linker = LogLinker()
        self._deleted_questions: dict[tuple[int, int], int] = {}  # by the place of an answer

    def link_messages(self, pending: Sequence[PendingRow]) -> None:
        """Call this before they are stored."""
        for each in pending:
            if (question := self._linker.link(*each)) and question.is_deleted:
                row = each.row
                self._deleted_questions[row["channel_id"], row["seq"]] = question.seq
                row["asker_id"] = self._conn.scalar(_PAST_AUTHOR.filter_by(id=row["channel_id"]))

    def link_turns(self, stored: Sequence[Record]) -> None:
        replies = [
            {"channel": turn["channel_id"], "at": turn["seq"], "person": turn["author_id"]}
            for turn in stored
            if turn["seq"]
        ]
        _LINK_TURN.run_many(self._conn, replies)
        for reply in replies:
            question = self._deleted_questions.get((reply["channel"], reply["at"]))
            if question and reply["person"]:
                _NAME_ASKER.run(self._conn, reply | {"question": question})
