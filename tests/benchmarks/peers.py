"""A bot's real turn, in this store and in its peers, interleaved in shuffled rounds.

pip install --group peers && python -m tests.benchmarks.peers
"""

import argparse
import asyncio
import compileall
import gc
import random
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import mean, median, quantiles
from time import perf_counter

import store
from store import tokens
from tests.benchmarks.contenders import CONTENDERS, IMPORTS, sentence
from tests.benchmarks.databases import BACKENDS, databases
from tests.support.proxy import Proxy

HISTORY = 200  # the messages that each channel starts with


@dataclass
class Samples:
    seconds: list = field(default_factory=list)  # of each turn, with one task
    sent: list = field(default_factory=list)  # how many messages each of those would send
    rates: list = field(default_factory=list)  # turns a second in each round, with many tasks


async def fill(contender, channels):
    async def fill_one(channel):
        roles = ("user", "assistant") * (HISTORY // 2)
        await contender.add(channel, *((role, sentence()) for role in roles))
        await contender.turn(channel, sentence(), sentence())

    if contender.is_sqlite:
        for channel in channels:
            await fill_one(channel)
    else:  # which also opens and warms its pool
        await asyncio.gather(*map(fill_one, channels))


async def one_task(contender, channels, samples):
    for channel in channels:
        question, answer = sentence(), sentence()
        start = perf_counter()
        request = await contender.turn(channel, question, answer)
        samples.seconds.append(perf_counter() - start)
        samples.sent.append(len(request))


async def turns_a_second(contender, channels, turns):
    async def talk(channel, exchanges):
        for question, answer in exchanges:
            await contender.turn(channel, question, answer)

    scripts = {channel: [(sentence(), sentence()) for _ in range(turns)] for channel in channels}
    start = perf_counter()
    await asyncio.gather(*(talk(*script) for script in scripts.items()))
    return len(channels) * turns / (perf_counter() - start)


@contextmanager
def delayed(new_url, seconds):
    """As `new_url`, with each database behind a proxy that delays its traffic."""
    with ExitStack() as proxies:
        yield (lambda: proxies.enter_context(Proxy(new_url(), seconds)).url) if seconds else new_url


async def measure(backend, new_url, options):
    entered = [kind(new_url()) for kind in CONTENDERS[backend] if kind.kind in options.kinds]
    results = {contender: Samples() for contender in entered}
    channels = [f"channel{task}" for task in range(options.tasks)]
    shuffler = random.Random(0)
    try:
        for contender in entered:
            await contender.open()
            await fill(contender, channels)
        gc.freeze()  # or whoever runs at a full collection pays for every contender's imports
        for _ in range(options.rounds):
            for contender in shuffler.sample(entered, len(entered)):
                await one_task(contender, channels, results[contender])
                if contender.kind != "blocking":
                    rate = await turns_a_second(contender, channels, options.turns)
                    results[contender].rates.append(rate)
    finally:
        for contender in entered:
            await contender.closing.aclose()
    return results


def report(title, results, tasks):
    print(f"\n| {title} | Messages sent | ms a turn, median / p99 | Turns/s, {tasks} tasks |")
    print("|---|--:|--:|--:|")
    for contender, found in results.items():
        p99 = quantiles(found.seconds, n=100, method="inclusive")[-1]
        print(
            f"| {contender.name} | {mean(found.sent):.0f} "
            f"| {median(found.seconds) * 1000:.2f} / {p99 * 1000:.1f} "
            f"| {f'{median(found.rates):,.0f}' if found.rates else ''} |"
        )
    [ours] = [found for contender, found in results.items() if contender.kind == "ours"]
    for kind in ("plain", "budget"):
        if peers := [found for contender, found in results.items() if contender.kind == kind]:
            alone = min(median(peer.seconds) for peer in peers) / median(ours.seconds)
            together = median(ours.rates) / max(median(peer.rates) for peer in peers)
            print(f"| Times the speed of the best {kind} peer | | {alone:.2f} | {together:.2f} |")


def import_seconds(statement):
    program = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-Wignore", "-c", program]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=BACKENDS, choices=BACKENDS)
    parser.add_argument("--kinds", nargs="+", default=["ours", "blocking", "plain", "budget"])
    parser.add_argument(
        "--delays", nargs="+", type=float, default=[0, 1, 5], help="to PostgreSQL, in ms each way"
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tasks", type=int, default=64, help="and so, how many channels")
    parser.add_argument("--turns", type=int, default=2, help="for each task, each round")
    parser.add_argument("--imports", type=int, default=3, help="how often to time each import")
    options = parser.parse_args()

    tokens.wait()
    if not tokens.exact():
        sys.exit("This needs tiktoken's vocabulary: estimates would flatter the store.")
    for backend in options.backends:
        for delay in options.delays if backend == "postgresql" else [0]:
            with databases(backend) as new_url, delayed(new_url, delay / 1000) as distant_url:
                results = asyncio.run(measure(backend, distant_url, options))
            report(
                f"{backend}, {delay:g} ms each way" if delay else backend, results, options.tasks
            )
    compileall.compile_dir(store.__path__[0], quiet=1)  # as pip has done for the peers
    for name, statement in IMPORTS.items() if options.imports else ():
        seconds = median(import_seconds(statement) for _ in range(options.imports))
        print(f"Importing {name}: {seconds * 1000:.0f} ms")


if __name__ == "__main__":
    main()
