"""The input bill of a long conversation, against pruning until the history just fits.

    python -m tests.benchmarks.cache_bill

The provider is simulated. It bills the longest prefix that an earlier request marked at 0.1 of the
price, and the rest at 1.25. It counts `factor` times what tiktoken does, give or take 3% a message.
"""

import argparse
import asyncio
import random
from dataclasses import dataclass, field

from store import HistoryStore, tokens
from tests.benchmarks.databases import BACKENDS, databases
from tests.support.model_server import anthropic_reply

WRITE, READ = 1.25, 0.1
SYSTEM = "You are a patient assistant."
WORDS = ["time", "people", "water", "house", "river", "green", "walk", "speak", "light", "stone"]


@dataclass
class Provider:
    factor: float
    bill: float = 0
    sent: int = 0
    largest: int = 0
    cached: set = field(default_factory=set)
    counts: dict = field(default_factory=dict)

    def count(self, text):
        if text not in self.counts:
            wobble = random.Random(text).uniform(0.97, 1.03)
            self.counts[text] = round((tokens.count(text) + 3) * self.factor * wobble)
        return self.counts[text]

    def call(self, blocks):
        """Bill a request of (text, whether marked) pairs, and give its size."""
        prefix = size = read = 0
        for text, marked in blocks:
            prefix, size = hash((prefix, text)), size + self.count(text)
            if prefix in self.cached:
                read = size
            if marked:
                self.cached.add(prefix)
        self.bill += READ * read + WRITE * (size - read)
        self.sent += size
        self.largest = max(self.largest, size)
        return size


def conversation(turns):
    """Questions and answers that together take 80 to 700 tokens."""
    rng = random.Random(0)
    for _ in range(turns):
        words = rng.choices(WORDS, k=rng.randint(80, 700))
        split = len(words) // 4
        yield " ".join(words[:split]), " ".join(words[split:])


def just_fitting(turns, window, factor):
    """The rival knows the provider's exact counts, so it sends the most that can be sent."""
    provider, texts = Provider(factor), []
    for question, answer in conversation(turns):
        texts.append(question)
        while sum(map(provider.count, [SYSTEM, *texts])) > window:
            del texts[:2]
        provider.call([(text, text is question) for text in [SYSTEM, *texts]])
        texts.append(answer)
    return provider


async def with_store(url, turns, window, factor):
    provider = Provider(factor)
    async with HistoryStore(url) as history:
        for question, answer in conversation(turns):
            await history.add("c", question)
            context = await history.context("c", system=SYSTEM, max_tokens=window)
            blocks = [block for message in context.for_anthropic() for block in message["content"]]
            marked = [(block["text"], "cache_control" in block) for block in blocks]
            reply = anthropic_reply(answer, input_tokens=provider.call([(SYSTEM, False), *marked]))
            await history.add_response("c", reply, context=context)
    return provider


async def compare(url, turns, window, factor):
    """How many times lower the bill is, the share of context sent, and the largest request."""
    ours = await with_store(url, turns, window, factor)
    rival = just_fitting(turns, window, factor)
    return rival.bill / ours.bill, ours.sent / rival.sent, ours.largest


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--window", type=int, default=20_000)
    parser.add_argument("--backend", choices=BACKENDS, action="append")
    options = parser.parse_args()
    for backend in options.backend or BACKENDS:
        with databases(backend) as new_url:
            for factor in (1.0, 1.5):
                run = compare(new_url(), options.turns, options.window, factor)
                saving, share, largest = asyncio.run(run)
                print(
                    f"{backend}, counting {factor} times tiktoken: bill {saving:.2f} times lower, "
                    f"{share:.1%} as much context, largest request {largest:,} tokens"
                )


if __name__ == "__main__":
    main()
