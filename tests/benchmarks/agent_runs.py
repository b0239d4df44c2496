"""What a coding agent still sees of its own work in a long run, and what that costs.

    python -m tests.benchmarks.agent_runs RUNS.jsonl

Each line of the file is a run: `{system, task, steps: [{reply, command, output}]}`. It is replayed
as a tool loop, and then as the agent got it, with each output as a user's message and the task
pinned. A simulated provider bills a cached prefix at 0.1 of the price, and the rest at 1.25.
"""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

from store import SyncHistoryStore, tokens
from tests.benchmarks.cache_bill import READ, WRITE
from tests.support.model_server import anthropic_reply, text

LOOKBACK = 20  # how many blocks Anthropic's cache looks back from a marker


class Provider:
    """It caches `by_markers`, as Anthropic does, or else finds any prefix, as OpenAI does."""

    def __init__(self, by_markers):
        self.by_markers, self.cached, self.bill = by_markers, set(), 0

    def call(self, blocks):
        """Bill a request of (content, tokens, whether marked) blocks."""
        prefixes, sizes = [0], [0]
        for content, size, _ in blocks:
            prefixes.append(hash((prefixes[-1], content)))
            sizes.append(sizes[-1] + size)
        ends = [n + 1 for n, (*_, marked) in enumerate(blocks) if marked or not self.by_markers]
        looked_at = {n for end in ends for n in range(max(end - LOOKBACK, 0), end + 1)}
        read = max((sizes[n] for n in looked_at if prefixes[n] in self.cached), default=0)
        self.cached.update(prefixes[end] for end in ends)
        self.bill += READ * read + WRITE * (sizes[-1] - read)


class Meter:
    """Counts requests for itself, and bills them in both ways."""

    def __init__(self):
        self.providers, self.counts = [Provider(True), Provider(False)], {}

    def call(self, system, messages):
        blocks = []
        for block in [text(system), *(b for message in messages for b in message["content"])]:
            content = said_in(block)
            if content not in self.counts:
                self.counts[content] = tokens.count(content) + (3 if "text" in block else 10)
            blocks.append((content, self.counts[content], "cache_control" in block))
        for provider in self.providers:
            provider.call(blocks)
        return sum(size for _, size, _ in blocks)


def said_in(block):
    if block["type"] == "tool_use":
        return json.dumps(block["input"], ensure_ascii=False)
    content = block.get("text", block.get("content", ""))
    return content if isinstance(content, str) else "".join(map(said_in, content))


@dataclass
class Figures:
    """The lists have an entry for each request."""

    calls_in_view: list = field(default_factory=list)
    has_task: list = field(default_factory=list)
    has_newest_whole: list = field(default_factory=list)
    largest: int = 0
    ours: Meter = field(default_factory=Meter)
    everything: Meter = field(default_factory=Meter)

    def bills(self):
        """Against sending everything: with markers, and with a cache that needs none."""
        pairs = zip(self.ours.providers, self.everything.providers, strict=True)
        return [ours.bill / everything.bill for ours, everything in pairs]


def replay(history, channel, run, budget, figures, *, as_tools):
    task = history.add(channel, run["task"])
    if not as_tools:
        history.pin(channel, task)
    log, newest = [{"content": [text(run["task"])]}], run["task"]
    for number, step in enumerate(run["steps"]):
        context = history.context(channel, system=run["system"], max_tokens=budget)
        sent = context.for_anthropic()
        blocks = [block for message in sent for block in message["content"]]
        figures.largest = max(figures.largest, figures.ours.call(run["system"], sent))
        marked = log[-1]["content"][-1] | {"cache_control": True}
        figures.everything.call(run["system"], [*log[:-1], {"content": [marked]}])
        figures.has_task.append(any(run["task"] == said_in(block) for block in blocks))
        figures.has_newest_whole.append(said_in(blocks[-1]) == newest)
        if number:
            figures.calls_in_view.append(sum(b["type"] == "tool_use" for b in blocks) / number)

        reply, newest = [text(step["reply"] or "(nothing)")], step["output"] or "(nothing)"
        if as_tools:
            call = {"type": "tool_use", "id": f"t{number}", "name": "bash"}
            reply.append(call | {"input": {"command": step["command"]}})
        history.add_response(channel, anthropic_reply(reply), context=context)
        if as_tools:
            history.add_tool_result(channel, f"t{number}", newest)
        else:
            history.add(channel, newest)
        result = {"type": "tool_result", "content": newest} if as_tools else text(newest)
        log += [{"content": reply}, {"content": [result]}]


def measure(runs, budget, *, as_tools):
    figures = Figures()
    with SyncHistoryStore(":memory:") as history:
        for channel, run in enumerate(runs):
            replay(history, channel, run, budget, figures, as_tools=as_tools)
    return figures


def read_runs(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs")
    parser.add_argument("--budget", type=int, default=16_000)
    options = parser.parse_args()
    for as_tools in (True, False):
        found = measure(read_runs(options.runs), options.budget, as_tools=as_tools)
        calls = f"{mean(found.calls_in_view):.1%} of earlier calls in view, " if as_tools else ""
        print(
            f"{'As tool loops' if as_tools else 'As they ran'}, {len(found.has_task):,} requests: "
            f"{calls}the whole task in {mean(found.has_task):.1%}, "
            f"the newest output whole in {mean(found.has_newest_whole):.1%}, "
            f"largest {found.largest:,} tokens. The bill against sending everything: "
            "{:.2f} by markers, {:.2f} by any prefix".format(*found.bills())
        )


if __name__ == "__main__":
    main()
