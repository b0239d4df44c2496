"""A real turn on a Citus cluster and on plain PostgreSQL, and what a store takes to distribute.

Citus must be installed. This starts a plain server, a coordinator and two workers of its own.

python -m tests.benchmarks.sharding
"""

import argparse
import asyncio
import contextlib
import filecmp
import io
import os
import random
import tempfile
from operator import add, sub
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

from store import SyncHistoryStore, cli, tokens
from store.transfer import archive, export, import_file
from tests.benchmarks import peers
from tests.benchmarks.contenders import Ours, response, sentence
from tests.support import citus, postgres
from tests.support.archives import exported, records

SHARDS = (8, 128)
SIZE = """
    SELECT SUM(citus_total_relation_size(logicalrelid)) FROM pg_dist_partition
    WHERE partmethod = 'h' AND (logicalrelid = 'history_search'::regclass) = {}
"""


def cpu_seconds(server):
    """Of all the processes that a server has now. This reads Linux's /proc."""
    first = int((server.data / "postmaster.pid").read_text().split()[0])
    processes = [first, *Path(f"/proc/{first}/task/{first}/children").read_text().split()]
    ticks = 0
    for process in processes:
        with contextlib.suppress(FileNotFoundError):
            fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))  # its own, and that of children which have ended
    return ticks / os.sysconf("SC_CLK_TCK")


def distribute(url, shards):
    with contextlib.redirect_stdout(io.StringIO()):
        assert cli.main(["distribute", "--db", url, "--shards", str(shards)]) == 0


async def turns(places, options):
    """Prints each database's median turn, and the processor time that one takes.

    `places` has, for each name, a URL, its server, and that server's workers.
    """
    contenders = {name: Ours(url) for name, (url, _, _) in places.items()}
    samples = {name: peers.Samples() for name in places}
    spent = {name: [0.0] * 3 for name in places}
    channels, shuffler = [f"channel{n}" for n in range(options.channels)], random.Random(0)

    def clocks(_url, server, workers):
        return process_time(), cpu_seconds(server), sum(map(cpu_seconds, workers))

    async with contextlib.AsyncExitStack() as stack:
        for contender in contenders.values():
            await contender.open()
            stack.push_async_callback(contender.closing.aclose)
            await peers.fill(contender, channels)
        for _ in range(options.rounds):
            for name in shuffler.sample([*places], len(places)):
                before = clocks(*places[name])
                await peers.one_task(contenders[name], channels, samples[name])
                passed = map(sub, clocks(*places[name]), before)
                spent[name] = [*map(add, spent[name], passed)]
    print("| Database | ms a turn | Ratio | CPU ms: bot | server | workers |")
    plain = median(next(iter(samples.values())).seconds)
    for name, found in samples.items():
        middle = median(found.seconds)
        cpu = " | ".join(f"{seconds / len(found.seconds) * 1000:.1f}" for seconds in spent[name])
        print(f"| {name} | {middle * 1000:.2f} | {middle / plain:.2f} | {cpu} |", flush=True)


def write_history(file, messages):
    """An export of channels of 200 messages with platform ids, every other one a model's reply."""
    with SyncHistoryStore(":memory:") as history:
        for id in range(10**18, 10**18 + 200, 2):
            history.add("c", sentence(), author="Ada", author_id=10**17, message_id=id)
            history.add_response("c", response(sentence(), 3000), message_id=id + 1)
        one = records(exported(history))[1:-1]
    copies = (record | {"channel": str(n)} for n in range(messages // 200) for record in one)
    with file.open("w", encoding="utf-8") as out:
        out.writelines(archive.lines(copies))


def move(url, messages):
    with tempfile.TemporaryDirectory() as name, SyncHistoryStore(url, timeout=600) as history:
        before, after = Path(name, "before.jsonl"), Path(name, "after.jsonl")
        write_history(before, messages)
        import_file(history, before)
        export(history, before)
        started = perf_counter()
        distribute(url, 32)
        seconds = perf_counter() - started
        export(history, after)
        same = filecmp.cmp(before, after, shallow=False)
        history.search("coast")
    print(f"\n{messages:,} messages were distributed in {seconds:.1f} s. Same export: {same}")
    log, index = (postgres.query(url, SIZE.format(flag))[0][0] / messages for flag in (False, True))
    print(f"Bytes a message: {log:,.0f}, and {index:,.0f} more once it is indexed for search")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="0 leaves the turns out")
    parser.add_argument("--channels", type=int, default=64)
    parser.add_argument("--messages", type=int, default=100_000, help="0 leaves the move out")
    options = parser.parse_args()
    tokens.wait()
    with contextlib.ExitStack() as stack:
        plain = stack.enter_context(postgres.Server())
        nodes = [stack.enter_context(citus.server(max_locks_per_transaction=256)) for _ in range(3)]
        citus.join([node.url for node in nodes])
        cluster = stack.enter_context(citus.Cluster(nodes[0].url))
        if options.rounds:
            places = {"Plain PostgreSQL": (plain.url, plain, [])}
            for shards in SHARDS:
                distribute(url := stack.enter_context(cluster.undistributed()), shards)
                places[f"Citus, {shards} shards"] = url, nodes[0], nodes[1:]
            asyncio.run(turns(places, options))
        if options.messages:
            move(stack.enter_context(cluster.undistributed()), options.messages)


if __name__ == "__main__":
    main()
