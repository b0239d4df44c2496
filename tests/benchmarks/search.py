"""How long `search` and `recall` take in a large store, and what the index costs `add`.

python -m tests.benchmarks.search

The text is made up, with words as unevenly common as in a real language. Queries are drawn from
stored messages, so they have common words as well as rare ones.
"""

import argparse
import asyncio
import random
from itertools import accumulate
from statistics import median, quantiles
from time import perf_counter

from sqlalchemy import literal, select

from store import HistoryStore
from store.db.directory import lock_channel
from store.db.rows import channels, messages
from store.db.writing import appends
from store.values import MessageDraft, ParsedMessage
from tests.benchmarks.databases import BACKENDS, databases

SMALL = 1000
SPEAKERS = [f"speaker{number}" for number in range(20)]
WORDS = [f"w{rank}" for rank in range(30_000)]
WEIGHTS = list(accumulate(1 / (rank + 10) for rank in range(len(WORDS))))


def sentence(rng):
    return " ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=rng.randint(4, 16)))


async def fill(history, channel, count, rng):
    """Gives the texts. It goes beneath the verbs, to spare counting a million messages' tokens."""
    texts = [sentence(rng) for _ in range(count)]
    for start in range(0, count, 5000):
        batch = [
            MessageDraft(
                channel,
                ParsedMessage("user", text),
                len(text) // 3,
                True,
                author=rng.choice(SPEAKERS),
            )
            for text in texts[start : start + 5000]
        ]
        await history.scope.database.write(appends.append, history.bot, batch)
    return texts


def copy_stretch(conn, bot, key, start):
    """Makes a small channel out of a stretch of the large one, which is quicker still."""
    both = {each: lock_channel(conn, bot, each) for each in ("large", key)}
    moved = {"channel_id": literal(both[key].id), "seq": messages.c.seq - start}
    stretch = select(*(moved.get(column.name, column) for column in messages.c)).where(
        messages.c.channel_id == both["large"].id, messages.c.seq.between(start + 1, start + SMALL)
    )
    conn.execute(messages.insert().from_select(messages.c, stretch))
    conn.execute(channels.update().where(channels.c.id == both[key].id).values(last_seq=SMALL))


async def milliseconds(call):
    start = perf_counter()
    await call
    return (perf_counter() - start) * 1000


async def time_queries(history, channel, texts, queries, rng):
    samples = {"search": [], "recall": [], "add, then recall": []}
    for text in rng.choices(texts, k=queries):
        words = text.split()
        query = " ".join(rng.sample(words, 2))
        question = f"What did {rng.choice(SPEAKERS)} say about {' '.join(rng.sample(words, 4))}?"
        samples["search"].append(await milliseconds(history.search(query, channel=channel)))
        samples["recall"].append(await milliseconds(history.recall(channel, question)))
        await history.add(channel, sentence(rng))
        samples["add, then recall"].append(await milliseconds(history.recall(channel, question)))
    return samples


async def time_adds(stores, queries, rng):
    samples = {name: [] for name in stores}
    for _ in range(queries * 10):
        for name, history in stores.items():
            samples[name].append(await milliseconds(history.add("large", sentence(rng))))
    return samples


def report(title, samples):
    for name, each in samples.items():
        worst = quantiles(each, n=20, method="inclusive")[-1]
        print(f"  {title}, {name}: median {median(each):.2f} ms, p95 {worst:.2f} ms")


async def measure(new_url, options):
    rng = random.Random(0)
    async with HistoryStore(new_url()) as history, HistoryStore(new_url()) as unindexed:
        await fill(unindexed, "large", options.channel, rng)
        texts = await fill(history, "large", options.channel, rng)
        first = await milliseconds(history.search("w1", channel="large"))
        print(f"  first search, which indexes {options.channel:,} messages: {first:,.0f} ms")
        stores = {"with the index": history, "with none": unindexed}
        report("add", await time_adds(stores, options.queries, rng))
        samples = await time_queries(history, "large", texts, options.queries, rng)
        report(f"channel of {options.channel:,}", samples)

        small = await fill(history, "small", SMALL, rng)
        for number in range((options.store - options.channel) // SMALL - 1):
            start = number * SMALL % options.channel
            await history.scope.database.write(copy_stretch, history.bot, f"other{number}", start)
        await history.search("w1")  # indexes every channel
        samples = await time_queries(history, "small", small, options.queries, rng)
        samples["search of all channels"] = [
            await milliseconds(history.search(" ".join(text.split()[:2])))
            for text in rng.choices(small, k=options.queries)
        ]
        report(f"channel of {SMALL:,} in a store of {options.store:,}", samples)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channel", type=int, default=100_000, help="messages in the large one")
    parser.add_argument("--store", type=int, default=1_000_000, help="messages in all")
    parser.add_argument("--queries", type=int, default=50)
    parser.add_argument("--backend", choices=BACKENDS, action="append")
    options = parser.parse_args(arguments)
    for backend in options.backend or BACKENDS:
        print(backend)
        with databases(backend) as new_url:
            asyncio.run(measure(new_url, options))


if __name__ == "__main__":
    main()
