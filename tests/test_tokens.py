import json
import socket

import pytest

from tests.support import programs


def test_counts_are_tiktokens(shared_data, sqlite_url):
    done = programs.run(
        """
        import sys, tiktoken
        from store import SyncHistoryStore
        tiktoken.get_encoding("o200k_base")
        added = SyncHistoryStore(sys.argv[1]).add("c", "Hello, world! <|endoftext|>")
        print(added.tokens, added.tokens_estimated)
        """,
        sqlite_url,
        TIKTOKEN_CACHE_DIR=str(shared_data / "tiktoken"),
    )
    assert (done.stdout.split(), done.stderr) == (["11", "False"], "")


@pytest.mark.parametrize("download", ["fails", "stalls"])
@pytest.mark.slow
def test_without_the_vocabulary_counts_are_estimates_and_say_so(url, tmp_path, download):
    source = """
        import asyncio, json, sys
        from store import HistoryStore
        async def main():
            history = HistoryStore(sys.argv[1])
            await asyncio.gather(*(history.add("c", "four" * 10) for _ in range(3)))
            await history.add("c", "four" * 10)
            print(json.dumps([[m.tokens, m.tokens_estimated] for m in await history.recent("c")]))
        asyncio.run(main())
    """
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        if download == "stalls":
            proxy.listen()
        through = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        done = programs.run(
            source,
            url,
            TIKTOKEN_CACHE_DIR=str(tmp_path / "empty"),
            https_proxy=through,
            no_proxy="",
            NO_PROXY="",
        )
    assert json.loads(done.stdout) == [[10, True]] * 4
    [line] = done.stderr.splitlines()
    assert "TIKTOKEN_CACHE_DIR" in line


@pytest.mark.slow
def test_a_vocabulary_that_is_slow_to_load_is_waited_for_with_no_advice(shared_data, sqlite_url):
    done = programs.run(
        """
        import sys, tiktoken, time
        from store import SyncHistoryStore
        load = tiktoken.get_encoding
        tiktoken.get_encoding = lambda name: time.sleep(3.2) or load(name)  # a busy machine
        print(SyncHistoryStore(sys.argv[1]).add("c", "Hello").tokens_estimated)
        """,
        sqlite_url,
        TIKTOKEN_CACHE_DIR=str(shared_data / "tiktoken"),
    )
    assert (done.stdout.strip(), done.stderr) == ("False", "")
