"""A chat app's queries among few conversations and among many, called by turns.

In both stores each person owns 50 conversations of 4 messages, and one of 200.
"""

import argparse
import asyncio
import random
from datetime import UTC, datetime, timedelta
from statistics import median

from sqlalchemy import bindparam

from store import HistoryStore
from store.db import directory
from store.db.engine.statements import Statement, insert_many
from store.db.rows import channels
from store.db.rows import turns as turns_table
from store.db.writing import cursors, turns, writer
from store.values import ModelCall, Usage
from tests.benchmarks.databases import BACKENDS, databases
from tests.benchmarks.scale import timed

EACH = 50
LONG = 200
BATCH = 2000
NOW = datetime.now(UTC)
TURN = ModelCall(Usage(100, output_tokens=20, model="gpt-5", cost_usd=0.001))
GIVE = Statement(
    channels.update()
    .where(channels.c.id == bindparam("channel"))
    .values(owner_id=bindparam("owner"), title="A title")
)


def fill(conn, numbers, people):
    """People take turns to start conversations, so that one person's rows lie far apart."""
    keys = {f"chat{number}": number for number in numbers}
    directory.create_channels(conn, "default", list(keys))
    tips, said, calls, owners = [], [], [], []
    for key, channel in directory.find_channels(conn, "default", keys, lock=True).items():
        round, person = divmod(keys[key], people)
        at = NOW - timedelta(hours=EACH - round)
        tips.append(tip := cursors.ChannelCursor(channel))
        for place in range(4 if round else LONG):
            role, author = ("assistant", None) if place % 2 else ("user", f"person{person}")
            row = {"role": role, "author_id": author, "sent_at": at, "message_id": None}
            row |= {"text": "a few words " * 10, "tokens": 30, "tokens_estimated": False}
            row |= {"blocks": None, "format": None}
            tip.place(row, (), None, None)
            said.append(writer.PendingRow(row))
            if place % 2:
                whose = {"seq": row["seq"], "author_id": f"person{person}"}
                calls.append(turns.row_of("default", channel.id, TURN, at, **whose))
        owners.append({"channel": channel.id, "owner": f"person{person}"})
    GIVE.run_many(conn, owners)
    writer.save_cursors(conn, tips)
    writer.write(conn, said)
    insert_many(conn, turns_table, calls)


async def filled(url, size):
    history, people = HistoryStore(url, timeout=600), max(size // EACH, 1)
    for start in range(0, size, BATCH):
        await history.scope.database.write(fill, range(start, min(start + BATCH, size)), people)
    return history, people


async def second_page(history, person):
    mine = {"owner_id": f"person{person}", "newest_first": True, "limit": 20}
    first = await history.channels(**mine)
    assert len(await history.channels(**mine, after=first[-1].cursor)) == 20


async def scroll_back(history, person):
    assert len(await history.recent(f"chat{person}", 30, before=100)) == 30


async def spending(history, person):
    today = await history.stats(author_id=f"person{person}", since=NOW - timedelta(days=1))
    assert today.turns == 48


QUERIES = {
    "two pages of channels(owner_id=, newest_first=True)": second_page,
    "a page of recent(before=)": scroll_back,
    "stats(author_id=, since=)": spending,
}


async def compare(new_url, sizes, calls):
    stores = [await filled(new_url(), size) for size in sizes]
    pick = random.Random(0).randrange
    for name, query in QUERIES.items():
        samples = [[] for _ in stores]
        for _ in range(calls):
            for (history, people), found in zip(stores, samples, strict=True):
                found += await timed(lambda q=query, h=history, n=people: q(h, pick(n)), 1)
        few, many = (1000 * median(found) for found in samples)
        print(f"  {name}: {few:.2f} ms, {many:.2f} ms, {many / few:.2f} times")
    for history, _ in stores:
        await history.close()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    parser.add_argument("--sizes", nargs=2, type=int, default=[1000, 100_000])
    parser.add_argument("--calls", type=int, default=300)
    options = parser.parse_args(arguments)
    for backend in options.backends:
        print("{}, {:,} against {:,} conversations (medians)".format(backend, *options.sizes))
        with databases(backend) as new_url:
            asyncio.run(compare(new_url, options.sizes, options.calls))


if __name__ == "__main__":
    main()
