"""How long `context` takes, rendering included, by the size of the window and of the channel.

    python -m tests.benchmarks.context

Messages have 40 to 350 tokens, so that 1,000 of them overflow the larger window. Then come
tool runs at the default budget, with results of 500 tokens and at times one of 5 MB.
"""

import argparse
import asyncio
import random
import tracemalloc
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


def tool_step(number, words):
    call = {"id": f"t{number}", "function": {"name": "read", "arguments": f'{{"file": {number}}}'}}
    return [
        {"role": "assistant", "content": "Reading on.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"t{number}", "content": "word " * words},
    ]


RUNS = {
    "200 steps": [500] * 200,
    "2,000 steps": [500] * 2000,
    "200 steps, the last but one of 5 MB": [500] * 198 + [10**6, 500],
    "200 steps, the last of 5 MB": [500] * 199 + [10**6],
}


async def measure_runs(url, calls):
    """The median milliseconds and the peak kB of a context, for each of the runs."""
    samples, peaks = {name: [] for name in RUNS}, {}
    async with HistoryStore(url) as history:
        for name, results in RUNS.items():
            await history.add(name, "Find the bug.")
            await history.add_messages(name, [m for s in enumerate(results) for m in tool_step(*s)])
        for name in [*RUNS] * calls:
            start = perf_counter()
            (await history.context(name)).for_anthropic()
            samples[name].append((perf_counter() - start) * 1000)
        for name in RUNS:
            tracemalloc.start()
            await history.context(name)
            peaks[name] = tracemalloc.get_traced_memory()[1] // 1000
            tracemalloc.stop()
    return {name: (median(samples[name]), peaks[name]) for name in RUNS}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=100_000, help="in the long channel")
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--backend", choices=BACKENDS, action="append")
    options = parser.parse_args()
    for backend in options.backend or BACKENDS:
        with databases(backend) as new_url:
            samples = asyncio.run(measure(new_url(), options.messages, options.calls))
            runs = asyncio.run(measure_runs(new_url(), options.calls // 10 + 1))
        for (budget, size), times in samples.items():
            middle, p99 = median(times), quantiles(times, n=100, method="inclusive")[-1]
            print(
                f"{backend}, {budget:,} tokens of {size:,} messages: median {middle:.2f} ms "
                f"({middle / median(samples[budget, SMALL]):.2f} times), p99 {p99:.2f} ms"
            )
        for name, (middle, peak) in runs.items():
            print(f"{backend}, {name}: median {middle:.1f} ms, peak {peak:,} kB")


if __name__ == "__main__":
    main()
