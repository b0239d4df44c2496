"""How much of the labelled evidence for a question `recall` puts in its top 10.

python -m tests.benchmarks.recall path/to/locomo.jsonl [--minilm]

Each line of the file is a conversation: a `name`, `messages` with `id`, `at`, `author` and `text`,
and `questions` with `question` and the ids of its `evidence`.
"""

import argparse
import asyncio
import json
import os
from datetime import datetime
from pathlib import Path
from statistics import mean

from store import HistoryStore
from tests.benchmarks.databases import BACKENDS, databases
from tests.support import minilm


async def shares_found(history, conversation):
    channel = conversation["name"]
    await asyncio.gather(
        *(
            history.add(
                channel,
                message["text"],
                author=message["author"],
                message_id=message["id"],
                at=datetime.fromisoformat(message["at"]),
            )
            for message in conversation["messages"]
        )
    )
    shares = []
    for asked in conversation["questions"]:
        found = {m.message_id for m in await history.recall(channel, asked["question"], limit=10)}
        shares.append(mean(evidence in found for evidence in asked["evidence"]))
    return shares


async def measure(url, path, embedder=None):
    """The share for each question, by conversation."""
    conversations = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    async with HistoryStore(url, embedder=embedder) as history:
        return {c["name"]: await shares_found(history, c) for c in conversations}


def overall(shares):
    return mean(share for each in shares.values() for share in each)


def main(arguments=None):
    usual = Path(os.environ.get("HISTORY_STORE_TEST_DATA", "."), "recall", "locomo.jsonl")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, default=usual)
    parser.add_argument("--backend", choices=BACKENDS, action="append")
    parser.add_argument("--minilm", action="store_true", help="rank by meaning too")
    options = parser.parse_args(arguments)
    if not options.path.is_file():
        parser.error(f"there is no file {options.path}")
    embedder = minilm.embed if options.minilm else None
    for backend in options.backend or BACKENDS:
        with databases(backend) as new_url:
            shares = asyncio.run(measure(new_url(), options.path, embedder))
        each = ", ".join(f"{name}: {mean(found):.3f}" for name, found in shares.items())
        print(f"{backend}: {overall(shares):.3f} of the evidence in the top 10 ({each})")


if __name__ == "__main__":
    main()
