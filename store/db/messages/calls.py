"""Keeps `history_tool_calls` true to the messages that it is drawn from.

Ids repeat within a conversation, so a result answers the open call with its id that is in the
nearest message. Some APIs' results have no id, and give their tool's name or nothing. Those answer
the first such open call in the latest message that made any.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, literal_column, select

from store import providers
from store.db.engine.statements import Statement, insert_many
from store.db.rows import messages, tool_calls
from store.values import ParsedCall, ParsedMessage, ParsedResult

CallRow = dict[str, Any]
# The fields of `ParsedCall`s and of `ParsedResult`s. Imports keep them as plain tuples.
Calls = Sequence[tuple[str, str, str]]
Results = Sequence[tuple[str, bool, str | None]]

_UNANSWERED = {"status": "unanswered", "result_seq": None, "result": None}
_IN_CHANNEL = tool_calls.c.channel_id == bindparam("channel")
IS_OPEN = tool_calls.c.status == literal_column("'unanswered'")  # as the index has it
_STORED = (
    select(*tool_calls.c["seq", "position", "call_id", "name"])
    .add_columns(messages.c.question_seq, messages.c.rewound)
    .join_from(tool_calls, messages)
    .where(_IN_CHANNEL)
    .order_by(tool_calls.c.seq.desc(), tool_calls.c.position)
)
_WITH_ID = _STORED.where(tool_calls.c.call_id == bindparam("id"))
_NEAREST = Statement(_WITH_ID.limit(1))
_NEAREST_OPEN = Statement(_WITH_ID.where(IS_OPEN).limit(bindparam("limit")))
_LATEST_SEQ = select(func.max(tool_calls.c.seq)).where(_IN_CHANNEL).correlate(None)
_LATEST_OPEN = Statement(_STORED.where(IS_OPEN, tool_calls.c.seq == _LATEST_SEQ.scalar_subquery()))
_SET_ANSWER = Statement(
    tool_calls.update()
    .where(_IN_CHANNEL, tool_calls.c.seq == bindparam("at"))
    .where(tool_calls.c.position == bindparam("place"))
    .values({name: bindparam(name) for name in _UNANSWERED})
)
_WITH_BLOCKS = select(messages.c.seq, messages.c.blocks, messages.c.format).where(
    messages.c.blocks.is_not(None)
)


@dataclass(slots=True)
class OpenCall:
    """A call that waits for its result, and what a result takes over from the call's message."""

    seq: int
    position: int
    id: str
    name: str
    question_seq: int | None
    is_rewound: bool
    unsaved: CallRow | None = None
    is_answered: bool = False


class Pairing:
    """Pairs calls with results, over one channel's messages in their order.

    Its methods look among the stored calls too if they get a connection. They write nothing.
    """

    def __init__(self, channel_id: int) -> None:
        self._channel_id = channel_id
        self._open: defaultdict[str, list[OpenCall]] = defaultdict(list)  # the next is last
        self._latest: list[OpenCall] | None = None  # of the latest message that made any
        self._made: list[OpenCall] = []
        self._answered: dict[tuple[int, int], CallRow] = {}  # those that were stored before

    def follow(
        self, conn: Connection | None, message: Mapping[str, Any], made: Calls, results: Results
    ) -> None:
        seq, question_seq = message["seq"], message.get("question_seq")
        is_rewound = bool(message.get("rewound"))
        if new := [
            OpenCall(
                seq, row["position"], row["call_id"], row["name"], question_seq, is_rewound, row
            )
            for row in _rows(self._channel_id, seq, made)
        ]:
            self._made += new
            self._set_latest(new)
        for id, is_error, text in results:
            if call := self.find(conn, id):
                call.is_answered = True
                answer = {
                    "status": "error" if is_error else "ok",
                    "result_seq": seq,
                    "result": text,
                }
                if call.unsaved is None:
                    place = {"channel_id": self._channel_id, "seq": call.seq}
                    self._answered[call.seq, call.position] = (
                        place | answer | {"position": call.position}
                    )
                else:
                    call.unsaved.update(answer)

    def find(self, conn: Connection | None, id: str) -> OpenCall | None:
        """The call that a result with this id would answer."""
        scope = {"channel": self._channel_id, "id": id, "limit": len(self._answered) + 1}
        if conn and self._latest is None:
            self._set_latest([OpenCall(*row) for row in _LATEST_OPEN.rows(conn, scope)])
        waiting = self._open[id]
        while waiting and waiting[-1].is_answered:
            waiting.pop()
        if conn and not waiting:
            stored = (OpenCall(*row) for row in _NEAREST_OPEN.rows(conn, scope))
            waiting += [c for c in stored if (c.seq, c.position) not in self._answered][:1]
        by_name = (c for c in self._latest or () if id in (c.name, "") and not c.is_answered)
        return waiting[-1] if waiting else next(by_name, None)

    def take_changes(self) -> tuple[list[CallRow], list[CallRow]]:
        """The rows to insert, and the answers to set. From now on they count as stored."""
        changes = [call.unsaved for call in self._made if call.unsaved], [*self._answered.values()]
        for call in self._made:
            call.unsaved = None
        self._made, self._answered = [], {}
        return changes

    def keep_only_latest(self) -> None:
        """Free the memory of older calls, which can be read again."""
        self._open.clear()
        if self._latest:
            self._set_latest([call for call in self._latest if not call.is_answered])

    def _set_latest(self, calls: list[OpenCall]) -> None:
        self._latest = calls
        for call in reversed(calls):
            self._open[call.id].append(call)


def nearest(conn: Connection, channel_id: int, id: str) -> OpenCall | None:
    """The latest call with this id, even if it has its result."""
    rows = _NEAREST.rows(conn, {"channel": channel_id, "id": id})
    return OpenCall(*rows[0]) if rows else None


def save_answers(conn: Connection, calls: Iterable[CallRow]) -> None:
    _SET_ANSWER.run_many(
        conn,
        [c | {"channel": c["channel_id"], "at": c["seq"], "place": c["position"]} for c in calls],
    )


def _rows(channel_id: int, seq: int, made: Calls) -> list[CallRow]:
    return [
        {"channel_id": channel_id, "seq": seq, "position": position}
        | {"call_id": id, "name": name, "arguments": arguments, **_UNANSWERED}
        for position, (id, name, arguments) in enumerate(made)
    ]


def results_of(row: Row[Any]) -> Sequence[ParsedResult]:
    return uses(row)[1]


def mentioned(rows: Iterable[Row[Any]]) -> set[str]:
    """The ids of the calls that these messages make or answer."""
    return {use.id for row in rows for kind in uses(row) for use in kind}


def replace(conn: Connection, old: Row[Any], new: ParsedMessage) -> None:
    """Follow an edit that has been written."""
    ids = mentioned([old]) | {call.id for call in new.calls} | {each.id for each in new.results}
    if ids:
        conn.execute(tool_calls.delete().filter_by(channel_id=old.channel_id, seq=old.seq))
        insert_many(conn, tool_calls, _rows(old.channel_id, old.seq, new.calls))
        recount(conn, old.channel_id, ids, old.seq)


def recount(conn: Connection, channel_id: int, ids: set[str], changed_up_to: int) -> None:
    """Pair the calls that these ids may mean with their results again."""
    # A call that came after every change has kept its result, since the nearest call wins.
    earlier = select(*tool_calls.c["seq", "position", "call_id", "name", *_UNANSWERED]).where(
        tool_calls.c.channel_id == channel_id, tool_calls.c.seq <= changed_up_to
    )
    affected = [
        call for call in conn.execute(earlier) if not ids.isdisjoint((call.call_id, call.name, ""))
    ]
    if not affected:
        return
    paired = _paired(conn, channel_id, min(call.seq for call in affected))
    changed = []
    for call in affected:
        now = paired.get((call.seq, call.position), _UNANSWERED)
        answer = {name: now[name] for name in _UNANSWERED}
        if any(getattr(call, name) != value for name, value in answer.items()):
            changed.append(call._asdict() | answer | {"channel_id": channel_id})
    save_answers(conn, changed)


def _paired(conn: Connection, channel_id: int, first: int) -> dict[tuple[int, int], CallRow]:
    """The calls of the messages from `first` on, by seq and position."""
    query = _WITH_BLOCKS.where(messages.c.channel_id == channel_id, messages.c.seq >= first)
    pairing = Pairing(channel_id)
    for row in conn.execute(query.order_by(messages.c.seq)):
        pairing.follow(None, {"seq": row.seq}, *uses(row))
    return {(call["seq"], call["position"]): call for call in pairing.take_changes()[0]}


def uses(row: Row[*tuple[Any, ...]]) -> tuple[Sequence[ParsedCall], Sequence[ParsedResult]]:
    if row.blocks is None:
        return (), ()
    return providers.tool_uses(providers.parts_of(json.loads(row.blocks), row.format))
