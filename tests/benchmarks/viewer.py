"""How much longer the viewer's pages take on a million messages than on ten thousand.

python -m tests.benchmarks.viewer

Both stores have conversations of one length, so the large one has a hundred times as many. Pages
are fetched over HTTP from the two in turn. A first search, timed apart, indexes each store.
"""

import argparse
import contextlib
import html
import re
import sys
from statistics import median
from time import perf_counter

from store import SyncHistoryStore
from tests.benchmarks import analytics
from tests.benchmarks.databases import BACKENDS, databases
from tests.support.viewer import get, serving

LIMIT = 3
PAGES = {
    "the list": ("/", {}),
    "the list, with its totals": ("/", {}),
    "the list, for one person": ("/", {"person": 0}),
    "a transcript": ("/conversation", {"channel": "general"}),
    "a link to a message": ("/conversation", {"channel": "general", "at": 7}),
    "a search for a rare word": ("/search", {"q": "77"}),
    "a search for a word in every message": ("/search", {"q": "sentence"}),
}


def seconds(address, name):
    path, given = PAGES[name]
    start = perf_counter()
    page = get(address(path, **given))
    assert page.status == 200 and "data-stop" in page.text, name
    if name.endswith("totals"):  # as the page's script fetches them
        for link in re.findall('data-from="([^"]*)"', page.text):
            assert get(address().partition("/?")[0] + html.unescape(link)).status == 200
    return perf_counter() - start


def measure(urls, rounds):
    """Yields each page's name, and its median time on each store."""
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(serving(url)) for url in urls]
        for name in PAGES:
            samples = [[seconds(address, name) for address in addresses] for _ in range(rounds + 1)]
            yield name, *map(median, zip(*samples[1:], strict=True))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=1_000_000)
    parser.add_argument("--length", type=int, default=200, help="messages in a conversation")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--database", choices=BACKENDS, help="default: both")
    options = parser.parse_args(arguments)
    missed = False
    for backend in [options.database] if options.database else BACKENDS:
        with databases(backend) as new_url:
            urls = {size: new_url() for size in (options.small, options.large)}
            for size, url in urls.items():
                analytics.fill(url, size, channels=size // options.length)
                with SyncHistoryStore(url, timeout=600) as history:
                    start = perf_counter()
                    history.search("first")
                    print(f"{backend}: indexing {size:,} took {perf_counter() - start:.1f} s")
            for name, small, large in measure(urls.values(), options.rounds):
                print(
                    f"{small * 1000:6.1f} ms {large * 1000:6.1f} ms {large / small:5.2f}x  {name}"
                )
                missed |= large / small > LIMIT
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
