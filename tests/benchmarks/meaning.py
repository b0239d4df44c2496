"""How much longer `recall` takes in a large channel when the store has an embedder.

python -m tests.benchmarks.meaning

The text and the questions are those of the `search` benchmark. The embedder only looks up random
vectors, so its own time is left out.
"""

import argparse
import asyncio
import random
import tracemalloc
from statistics import median

from store import HistoryStore
from tests.benchmarks.databases import BACKENDS, databases
from tests.benchmarks.search import SPEAKERS, fill, milliseconds, sentence


def random_embedder(dimensions, rng):
    numbers = [rng.gauss() for _ in range(1_000_000)]

    def embed(texts):
        starts = (hash(text) % (len(numbers) - dimensions) for text in texts)
        return [numbers[start : start + dimensions] for start in starts]

    return embed


async def measure(url, options):
    rng = random.Random(0)
    embedder = random_embedder(options.dimensions, rng)
    async with HistoryStore(url) as words, HistoryStore(url, embedder=embedder) as both:
        texts = await fill(words, "large", options.channel, rng)
        await words.search("w1")
        print(f"  embedding {options.channel:,}: {await milliseconds(both.embed()) / 1000:.0f} s")
        times = {words: [], both: []}
        for text in rng.choices(texts, k=options.queries):
            topic = " ".join(rng.sample(text.split(), 4))
            question = f"What did {rng.choice(SPEAKERS)} say about {topic}?"
            for store, samples in times.items():
                await store.add("large", sentence(rng))
                samples.append(await milliseconds(store.recall("large", question)))
        tracemalloc.start()
        await both.recall("large", question)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    plain, full = map(median, times.values())
    print(f"  add, then recall: {plain:.0f} ms by words, {full:.0f} ms with meaning")
    print(f"  {full / plain:.1f} times as long, with a peak of {peak:.0f} MB")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channel", type=int, default=100_000, help="messages in it")
    parser.add_argument("--dimensions", type=int, default=384)
    parser.add_argument("--queries", type=int, default=30)
    parser.add_argument("--backend", choices=BACKENDS, action="append")
    options = parser.parse_args(arguments)
    for backend in options.backend or BACKENDS:
        print(backend)
        with databases(backend) as new_url:
            asyncio.run(measure(new_url(), options))


if __name__ == "__main__":
    main()
