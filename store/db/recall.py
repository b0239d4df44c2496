"""Finding the messages that bear on a question."""

from typing import Any

from sqlalchemy import Connection, Row

from store.context import terms
from store.db import index, search
from store.db.database import Database
from store.db.rows import find_channel
from store.values import Message


async def find(
    database: Database, bot: str, key: str, question: object, limit: int
) -> list[Message]:
    text = search.wording(question, "question")
    await index.catch_up(database, bot, key)
    return await database.read(_in_channel, bot, key, text, limit)


def relevant(
    conn: Connection, channel: Row[Any], question: str, limit: int, before_seq: int
) -> list[Message]:
    """The most relevant messages between any reset and `before_seq`, best first."""
    seqs = range(channel.reset_seq + 1, min(before_seq, channel.last_seq + 1))
    wanted = [[term] for term in dict.fromkeys(terms.split(question))]
    if not seqs or not wanted:
        return []
    scores: dict[int, float] = {}
    for found in index.of(conn).postings(conn, channel.id, wanted, seqs, 2000):
        for seq in found:
            scores[seq] = scores.get(seq, 0) + 1 / len(found)
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:limit]
    return search.load(conn, [(channel.id, seq) for seq in best])


def _in_channel(conn: Connection, bot: str, key: str, question: str, limit: int) -> list[Message]:
    channel = find_channel(conn, bot, key)
    return relevant(conn, channel, question, limit, channel.last_seq + 1) if channel else []
