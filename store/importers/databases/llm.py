"""llm's logs.db, as the records that `llm logs --json` would print.

Older releases wrote a row of `responses` for each call. Newer ones write a row of `turns`, which
points into a tree of `messages`. One file may hold both.
"""

import json
from collections.abc import Iterator
from heapq import merge
from itertools import takewhile
from operator import itemgetter
from typing import Any

from store.importers.databases.sqlite import ForeignSqlite

Record = dict[str, Any]

_RESPONSES = """
    SELECT r.*, c.name AS conversation_name
    FROM responses r LEFT JOIN conversations c ON c.id = r.conversation_id ORDER BY r.id
"""
_TURNS = """
    SELECT t.*, t.thread_id AS conversation_id, h.name AS conversation_name
    FROM turns t LEFT JOIN threads h ON h.id = t.thread_id ORDER BY t.id
"""
_FRAGMENTS = """
    SELECT f.content FROM {} l JOIN fragments f ON f.id = l.fragment_id
    WHERE l.response_id = ? ORDER BY l."order"
"""
_ATTACHMENTS = """
    SELECT a.path, a.url FROM prompt_attachments l JOIN attachments a ON a.id = l.attachment_id
    WHERE l.response_id = ? ORDER BY l."order"
"""
# What an older call's record gets from other tables, of which the oldest files have none.
_LINKED = {
    "prompt_fragments": ("prompt_fragments", _FRAGMENTS.format("prompt_fragments")),
    "system_fragments": ("system_fragments", _FRAGMENTS.format("system_fragments")),
    "attachments": ("prompt_attachments", _ATTACHMENTS),
    "tool_calls": ("tool_calls", "SELECT * FROM tool_calls WHERE response_id = ? ORDER BY id"),
    "tool_results": (
        "tool_results",
        "SELECT * FROM tool_results WHERE response_id = ? ORDER BY id",
    ),
}


def is_log(database: ForeignSqlite) -> bool:
    return {"_llm_migrations", "responses"} <= set(database.tables)


def records(database: ForeignSqlite) -> Iterator[tuple[str, Record]]:
    newer = _Turns(database).records() if "turns" in database.tables else ()
    last = None
    for record in merge(newer, _responses(database), key=itemgetter("order")):
        if record["id"] != last:  # one release wrote each call in both forms
            yield f"call {record['id']}", record
        last = record["id"]


def _responses(database: ForeignSqlite) -> Iterator[Record]:
    for row in database.query(_RESPONSES):
        for name, (table, sql) in _LINKED.items():
            if table in database.tables:
                row[name] = list(database.query(sql, row["id"]))
        yield row | {"order": row["id"]}


class _Turns:
    def __init__(self, database: ForeignSqlite) -> None:
        self._database = database
        rows = database.query("SELECT hash, parent_hash, role FROM messages")
        self._tree = {row["hash"]: (row["parent_hash"], row["role"]) for row in rows}

    def records(self) -> Iterator[Record]:
        older = self._database.query("SELECT DISTINCT conversation_id FROM responses")
        begun = {row["conversation_id"] for row in older}
        for turn in self._database.query(_TURNS):
            before = self._chain(turn["parent_message_hash"])
            reply = self._chain(turn["tip_message_hash"])[len(before) :]
            system = [hash for hash in before[:1] if self._role(hash) == "system"]
            turn |= {"order": turn["id"], "system": _text(self._parts(system), "text")}
            if turn["thread_id"] not in begun:
                begun.add(turn["thread_id"])
                yield from self._opening(turn, before)
            yield turn | self._exchange(before, reply)

    def _opening(self, turn: Record, chain: list[str]) -> Iterator[Record]:
        """A fork, or a call that was given its own history, starts with messages of no turn."""
        uncounted = ("model", "resolved_model", "input_tokens", "output_tokens", "duration_ms")
        for index, hash in enumerate(chain):
            if self._role(hash) == "assistant":
                exchange = self._exchange(chain[:index], [hash])
                yield turn | dict.fromkeys(uncounted) | exchange | {"id": hash}

    def _exchange(self, before: list[str], reply: list[str]) -> Record:
        new = takewhile(lambda hash: self._role(hash) in ("user", "tool"), reversed(before))
        given, made = self._parts(list(new)[::-1]), self._parts(reply)
        return {
            "prompt": _text(given, "text"),
            "attachments": [{} for part in given if part["type"] == "attachment"],
            "tool_results": [part for part in given if part["type"] == "tool_result"],
            "response": _text(made, "text"),
            "reasoning": _text(made, "reasoning"),
            "tool_calls": [part for part in made if part["type"] == "tool_call"],
        }

    def _role(self, hash: str) -> str:
        return str(self._tree[hash][1])

    def _chain(self, tip: str | None) -> list[str]:
        chain: dict[str, None] = {}
        while tip and tip not in chain:
            chain[tip] = None
            tip = self._tree[tip][0]
        return list(reversed(chain))

    def _parts(self, hashes: list[str]) -> list[Record]:
        sql = "SELECT type, text, payload FROM parts WHERE message_hash = ? ORDER BY position"
        rows = [row for hash in hashes for row in self._database.query(sql, hash)]
        parts = [row | json.loads(row["payload"] or "{}") for row in rows]
        for part in parts:
            if "text_ref" in part:  # a text that quotes fragments, which are stored once
                part["text"] = "".join(map(self._piece, part["text_ref"]))
        return parts

    def _piece(self, piece: Record) -> str:
        if "literal" in piece:
            return str(piece["literal"])
        found = self._database.query(
            "SELECT content FROM fragments WHERE id = ?", piece["fragment"]
        )
        return "".join(row["content"] for row in found)


def _text(parts: list[Record], kind: str) -> str:
    return "".join(part["text"] or "" for part in parts if part["type"] == kind)
