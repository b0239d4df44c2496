"""Keeps `history_tool_calls` true to the messages that it is drawn from.

Ids repeat within a conversation, so a result answers the open call with its id that is in the
nearest message. Some APIs' results have no id, and give their tool's name or nothing. Those answer
the first such open call in the latest message that made any.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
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
Uses = tuple[int, int, Calls, Results]  # after their message's channel id and seq

_UNANSWERED = {"status": "unanswered", "result_seq": None, "result": None}
_IN_CHANNEL = tool_calls.c.channel_id == bindparam("channel")
_IS_OPEN = tool_calls.c.status == literal_column("'unanswered'")  # as the index has it
_OPEN = select(*tool_calls.c["seq", "position", "call_id", "name"]).where(_IN_CHANNEL, _IS_OPEN)
_NEAREST = Statement(
    _OPEN.where(tool_calls.c.call_id == bindparam("id"))
    .order_by(tool_calls.c.seq.desc(), tool_calls.c.position)
    .limit(1)
)
_LATEST_SEQ = select(func.max(tool_calls.c.seq)).where(_IN_CHANNEL).correlate(None)
_LATEST = Statement(
    _OPEN.where(tool_calls.c.seq == _LATEST_SEQ.scalar_subquery()).order_by(tool_calls.c.position)
)
_SET_ANSWER = Statement(
    tool_calls.update()
    .where(_IN_CHANNEL, tool_calls.c.seq == bindparam("at"))
    .where(tool_calls.c.position == bindparam("place"))
    .values({name: bindparam(name) for name in _UNANSWERED})
)
_WITH_BLOCKS = select(messages.c.seq, messages.c.blocks, messages.c.format).where(
    messages.c.blocks.is_not(None)
)


class _Pairing:
    """Pairs calls with results, over one channel's messages in their order."""

    def __init__(self) -> None:
        self._open: defaultdict[str, list[CallRow]] = defaultdict(list)  # the next is last
        self.latest: list[CallRow] = []

    def add(self, calls: list[CallRow]) -> None:
        self.latest = calls or self.latest
        for call in reversed(calls):
            self._open[call["call_id"]].append(call)

    def by_id(self, id: str) -> CallRow | None:
        return self._open[id].pop() if self._open.get(id) else None

    def by_name(self, name: str) -> CallRow | None:
        for call in self.latest:
            if call["result_seq"] is None and name in (call["name"], ""):
                self._open[call["call_id"]].remove(call)
                return call
        return None


def record(conn: Connection, stored: Iterable[Uses]) -> None:
    """Follow messages that have been appended."""
    rows: list[CallRow] = []
    pairings: defaultdict[int, _Pairing] = defaultdict(_Pairing)
    for channel_id, seq, made, results in stored:
        pairing = pairings[channel_id]
        pairing.add(new := _rows(channel_id, seq, made))
        rows += new
        for id, is_error, text in results:
            answer = _answer(seq, is_error, text)
            if call := pairing.by_id(id):
                call.update(answer)
            elif earlier := _stored_call(conn, channel_id, id, by_name=not pairing.latest):
                _set_answer(conn, channel_id, earlier, answer)
            elif call := pairing.by_name(id):
                call.update(answer)
    insert_many(conn, tool_calls, rows)


def _rows(channel_id: int, seq: int, made: Calls) -> list[CallRow]:
    return [
        {"channel_id": channel_id, "seq": seq, "position": position}
        | {"call_id": id, "name": name, "arguments": arguments, **_UNANSWERED}
        for position, (id, name, arguments) in enumerate(made)
    ]


def _answer(seq: int, is_error: bool, text: str | None) -> CallRow:
    return {"status": "error" if is_error else "ok", "result_seq": seq, "result": text}


def _stored_call(conn: Connection, channel_id: int, id: str, by_name: bool) -> Any:
    found = _NEAREST.rows(conn, {"channel": channel_id, "id": id})
    if by_name and not found:
        found = [
            call for call in _LATEST.rows(conn, {"channel": channel_id}) if id in (call[3], "")
        ]
    return found[0] if found else None


def _set_answer(conn: Connection, channel_id: int, call: Sequence[Any], answer: CallRow) -> None:
    """`call` starts with its seq and its position."""
    _SET_ANSWER.run(conn, answer | {"channel": channel_id, "at": call[0], "place": call[1]})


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
    paired = _paired(conn, channel_id, min(call.seq for call in affected), changed_up_to)
    for call in affected:
        now = paired.get((call.seq, call.position), _UNANSWERED)
        answer = {name: now[name] for name in _UNANSWERED}
        if any(getattr(call, name) != value for name, value in answer.items()):
            _set_answer(conn, channel_id, call, answer)


def _paired(
    conn: Connection, channel_id: int, first: int, last: int
) -> dict[tuple[int, int], CallRow]:
    """The calls of the messages from `first` to `last`, by seq and position."""
    query = _WITH_BLOCKS.where(messages.c.channel_id == channel_id, messages.c.seq >= first)
    pairing, found = _Pairing(), {}
    for row in conn.execute(query.order_by(messages.c.seq)):
        made, results = uses(row)
        pairing.add(new := _rows(channel_id, row.seq, made))
        found.update({(row.seq, call["position"]): call for call in new if row.seq <= last})
        for id, is_error, text in results:
            if call := pairing.by_id(id) or pairing.by_name(id):
                call.update(_answer(row.seq, is_error, text))
    return found


def uses(row: Row[*tuple[Any, ...]]) -> tuple[Sequence[ParsedCall], Sequence[ParsedResult]]:
    if row.blocks is None:
        return (), ()
    return providers.tool_uses(providers.parts_of(json.loads(row.blocks), row.format))
