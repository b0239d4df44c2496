"""Speed and peak memory of import, export and copy: python -m tests.benchmarks.transfer

Each job runs in a process of its own, so that the peak is that job's. A copy goes from
the database named to the other one, and its time includes the verification.
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from store import SyncHistoryStore
from store.transfer import copy, export, import_file
from tests.benchmarks.databases import databases

JOBS = ("import", "export", "copy")
WORDS = [
    "the",
    "a",
    "bot",
    "tea",
    "what",
    "is",
    "when",
    "will",
    "you",
    "play",
    "leek",
    "song",
    "today",
    "really",
    "think",
    "about",
    "weather",
]


def write_log(path, messages, channels):
    """A log whose channels are interleaved, as a bot would write it."""
    chance = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for number in range(messages):
            record = {
                "channel_id": 700_000 + number // 2 % channels,
                "role": "assistant" if number % 2 else "user",
                "author": "Pip" if number % 2 else f"person{chance.randrange(50)}",
                "content": " ".join(chance.choices(WORDS, k=chance.randint(3, 30))),
                "timestamp": 1_772_000_000 + number,
            }
            file.write(json.dumps(record) + "\n")


def run(job, url, spare_url, folder):
    """The number of messages that the job moved."""
    with SyncHistoryStore(url) as history:
        if job == "import":
            return import_file(history, folder / "log.jsonl").added
        if job == "export":
            return export(history, folder / "export.jsonl")
    return copy(url, spare_url)["default"]


def measure(*arguments):
    started = time.perf_counter()
    moved = run(*arguments)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return moved, seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def report(database, url, spare_url, folder, jobs):
    for job in jobs:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            moved, seconds, peak = process.submit(measure, job, url, spare_url, folder).result()
        rate = moved / seconds
        print(f"| {database} | {job} | {moved:,} | {seconds:.1f} | {rate:,.0f} | {peak:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--channels", type=int, default=1_000)
    parser.add_argument("--import-only", action="store_true")
    options = parser.parse_args()
    jobs = JOBS[:1] if options.import_only else JOBS
    print("| Database | Job | Messages | Seconds | A second | Peak MB |\n|---|---|--:|--:|--:|--:|")
    with databases("sqlite") as sqlite, databases("postgresql") as postgresql:
        for messages in options.messages:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                write_log(folder / "log.jsonl", messages, options.channels)
                report("SQLite", sqlite(), postgresql(), folder, jobs)
                report("PostgreSQL", postgresql(), sqlite(), folder, jobs)


if __name__ == "__main__":
    main()
