"""How long `context` takes, rendering included, by the size of the window and of the channel.

    python -m tests.benchmarks.context

Messages have 40 to 350 tokens, so that 1,000 of them overflow the larger window.
"""

import argparse
import asyncio
import random
from statistics import median, quantiles
from time import perf_counter

from store import HistoryStore
from tests.benchmarks.cache_bill import SYSTEM, WORDS
from tests.benchmarks.databases import BACKENDS, databases

SMALL = 1000
BUDGETS = (8000, 180_000)


async def fill(history, channel, count):
    """Every channel ends with the same messages."""
    rng = random.Random(0)
    batch = [
        {"role": role, "content": " ".join(rng.choices(WORDS, k=rng.randint(40, 350)))}
        for role in ("user", "assistant") * (SMALL // 2)
    ]
    for _ in range(count // SMALL):
        await history.add_messages(channel, batch)
    await history.add(channel, "And now?")


async def measure(url, large, calls):
    """Milliseconds for each call, by budget and by the channel's length."""
    samples = {(budget, size): [] for budget in BUDGETS for size in (SMALL, large)}
    async with HistoryStore(url) as history:
        for size in (SMALL, large):
            await fill(history, size, size)
        for budget in BUDGETS:
            # The two channels take turns, so that a busy machine slows both alike.
            for size in (SMALL, large) * (calls + 1):
                start = perf_counter()
                (await history.context(size, system=SYSTEM, max_tokens=budget)).for_anthropic()
                samples[budget, size].append((perf_counter() - start) * 1000)
    return {key: times[1:] for key, times in samples.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=100_000, help="in the long channel")
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--backend", choices=BACKENDS, action="append")
    options = parser.parse_args()
    for backend in options.backend or BACKENDS:
        with databases(backend) as new_url:
            samples = asyncio.run(measure(new_url(), options.messages, options.calls))
        for (budget, size), times in samples.items():
            middle, p99 = median(times), quantiles(times, n=100, method="inclusive")[-1]
            print(
                f"{backend}, {budget:,} tokens of {size:,} messages: median {middle:.2f} ms "
                f"({middle / median(samples[budget, SMALL]):.2f} times), p99 {p99:.2f} ms"
            )


if __name__ == "__main__":
    main()
