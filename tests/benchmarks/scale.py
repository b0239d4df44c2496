"""How the store holds up: with its size, its channels, large messages and more processes."""

import argparse
import asyncio
import gc
import multiprocessing
import random
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from time import perf_counter

from store import HistoryStore, drafts, tokens
from store.db.writing import appends
from store.values import ParsedMessage
from tests.benchmarks.contenders import TEXT, Ours
from tests.benchmarks.databases import BACKENDS, databases
from tests.benchmarks.peers import turns_a_second

CHANNELS = 100
CHUNK = 10_000


async def filled(url, size):
    """A store of `size` messages, from a thousand people in interleaved channels."""
    ours = Ours(url)
    await ours.open()
    tokens.wait()
    body = ParsedMessage("user", TEXT)
    for start in range(0, size, CHUNK):
        batch = [
            drafts.draft(n % CHANNELS, body, author="Ada", author_id=n % 997, message_id=n)
            for n in range(start, min(size, start + CHUNK))
        ]
        for first in range(CHANNELS):
            part = batch[first::CHANNELS]
            await ours.history.scope.database.write(appends.append, "default", part)
    return ours


async def timed(call, times):
    samples = []
    for _ in range(times):
        start = perf_counter()
        await call()
        samples.append(perf_counter() - start)
    return samples


async def growth(new_url, size, calls):
    stores = [await filled(new_url(), messages) for messages in (1000, size)]
    pick = random.Random(0).randrange
    for name, call in [
        ("recent", lambda ours: ours.history.recent(pick(CHANNELS))),
        ("add", lambda ours: ours.history.add(pick(CHANNELS), TEXT, author_id=42)),
    ]:
        samples = [[], []]
        for _ in range(5):
            for ours, found in zip(stores, samples, strict=True):
                found += await timed(lambda call=call, ours=ours: call(ours), calls)
        small, large = (median(found) * 1e6 for found in samples)
        print(
            f"{name}: {small:.0f} µs in 1,000, {large:.0f} in {size:,}: {large / small:.2f} times"
        )
    for ours in stores:
        await ours.closing.aclose()


async def memory(url, channels):
    ours = await filled(url, 0)

    async def touch(keys):
        for start in range(0, len(keys), 100):
            await turns_a_second(ours, keys[start : start + 100], 1)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    await touch(range(-100, 0))
    tracemalloc.start()
    before, after = await touch(range(-200, -100)), await touch(range(channels))
    tracemalloc.stop()
    print(f"memory: {(after - before) / 1000:+.0f} kB after {channels:,} more channels")
    await ours.closing.aclose()


async def longest_hold(call):
    """The longest that the loop was kept from another task during a call."""
    task, longest = asyncio.ensure_future(call), 0
    while not task.done():
        start = perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, perf_counter() - start - 0.001)
    await task
    return longest


async def holds(url, size):
    async with HistoryStore(url) as history:
        found = {}
        for text in (
            "warm up",
            *(unit * (size // len(unit.encode())) for unit in (TEXT, " ", "語")),
        ):
            response = {
                "object": "chat.completion",
                "model": "gpt-4o",
                "choices": [{"message": {"role": "assistant", "content": text + "."}}],
                "usage": {"prompt_tokens": 1, "completion_tokens": 1},
            }
            for verb, *arguments in [
                ("add", "c", text + "."),
                ("add_response", "c", response),
                ("add_tool_result", "c", "call", text),
                ("add", "c", "and now?"),
                ("recent", "c"),
                ("context", "c"),
                ("search", "coast"),
            ]:
                hold = await longest_hold(getattr(history, verb)(*arguments))
                found[verb] = 0 if text == "warm up" else max(hold, found[verb])
    listed = ", ".join(f"{verb} {hold * 1000:.0f}" for verb, hold in found.items())
    print(f"longest hold of the loop, in ms, with messages of {size:,} bytes: {listed}")


def worker(url, name, barrier, turns):
    async def work():
        ours = await filled(url, 0)
        channels = [f"{name}/{task}" for task in range(64)]
        await turns_a_second(ours, channels, 1)
        barrier.wait()
        start = perf_counter()
        await turns_a_second(ours, channels, turns)
        end = perf_counter()
        await ours.closing.aclose()
        return start, end

    return asyncio.run(work())


def processes(url, count, turns):
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as shared, ProcessPoolExecutor(count, spawn) as pool:
        barrier = shared.Barrier(count, timeout=120)
        jobs = [pool.submit(worker, url, name, barrier, turns) for name in range(count)]
        starts, ends = zip(*(job.result() for job in jobs), strict=True)
    rate = count * 64 * turns / (max(ends) - min(starts))
    print(f"{count} processes of 64 tasks: {rate:,.0f} turns a second")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=BACKENDS, choices=BACKENDS)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--channels", type=int, default=5_000)
    parser.add_argument("--bytes", type=int, default=999_000)
    parser.add_argument("--processes", type=int, nargs="*", default=[1, 2, 4])
    options = parser.parse_args(arguments)
    for backend in options.backends:
        print(backend)
        with databases(backend) as new_url:
            asyncio.run(growth(new_url, options.messages, options.calls))
            asyncio.run(memory(new_url(), options.channels))
            asyncio.run(holds(new_url(), options.bytes))
            for count in options.processes if backend == "postgresql" else ():
                processes(new_url(), count, options.calls)


if __name__ == "__main__":
    main()
