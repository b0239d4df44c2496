import asyncio
import json
import logging
import random
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from openai import AsyncOpenAI, OpenAI
from sqlalchemy import create_engine

from store import HistoryStore, InvalidInputError, SyncHistoryStore
from store.embedders import openai_embedder
from store.memory import embedding, recall
from tests.benchmarks import recall as recall_benchmark
from tests.support import minilm

DOG = "What's my dog's name?"
BEAGLE = "We adopted a beagle last spring, Biscuit."
SYNONYMS = {"beagle": "dog", "terrier": "dog", "kitten": "cat"}


class Toy:
    """An embedder that gives each word a random direction, and synonyms the same one."""

    def __init__(self, model="toy", size=96):
        self.model, self.size, self.sent = model, size, Counter()

    def __call__(self, texts):
        self.sent.update(texts)
        return [[*map(sum, zip(*map(self.word, text.split()), strict=True))] for text in texts]

    def word(self, written):
        word = written.lower().strip(".,?").removesuffix("'s")
        rng = random.Random(self.model + SYNONYMS.get(word, word))
        weight = 4 if word in {*SYNONYMS, *SYNONYMS.values()} else 1
        return [weight * rng.gauss() for _ in range(self.size)]


def fill(sync, *texts, channel="c", filler=8):
    lines = [*texts, *(f"weather report {number}" for number in range(filler))]
    return sync.add_messages(channel, [{"role": "user", "content": line} for line in lines])[0]


def best(store, question=DOG, channel="c"):
    return [message.text for message in store.recall(channel, question, limit=1)]


@pytest.fixture
def toy():
    return Toy()


@pytest.fixture
def smart(sync, url, toy):
    with SyncHistoryStore(url, embedder=toy) as store:
        yield store


def test_recall_and_context_find_by_meaning_what_words_miss(sync, smart, toy):
    fill(smart, BEAGLE, filler=250)
    smart.add("c", DOG)
    assert not toy.sent
    assert BEAGLE not in [message.text for message in sync.recall("c", DOG)]
    assert BEAGLE in [message.text for message in smart.recall("c", DOG, limit=2)]
    assert BEAGLE in str(smart.context("c", recall=DOG, max_tokens=600).for_openai())
    assert set(toy.sent.values()) == {1}


def test_a_text_is_sent_once_across_copies_forks_and_restarts(smart, url, toy):
    fill(smart, BEAGLE, BEAGLE, filler=3)
    smart.add("c", "Be brief.", role="system")
    smart.add("c", [{"type": "tool_use", "id": "a", "name": "f", "input": {}}], role="assistant")
    assert [smart.embed("c"), smart.embed(), smart.embed("unknown")] == [5, 0, 0]
    smart.fork("c", "fork")
    with SyncHistoryStore(url, embedder=lambda texts: toy(texts)) as restarted:
        assert restarted.embed() == 5
        assert best(restarted, BEAGLE, "fork") == [BEAGLE]
    del toy.sent[embedding._SAMPLE]
    assert toy.sent == dict.fromkeys([BEAGLE, *(f"weather report {n}" for n in range(3))], 1)


async def test_recalls_at_once_share_an_async_embedders_work(sync, url, toy):
    async def embedder(texts):
        await asyncio.sleep(0.01)
        return toy(texts)

    fill(sync, BEAGLE)
    async with HistoryStore(url, embedder=embedder) as history:
        found = await asyncio.gather(*(history.recall("c", DOG, limit=1) for _ in range(5)))
    assert {hit.text for [hit] in found} == {BEAGLE}
    assert set(toy.sent.values()) == {1}


async def test_a_cancelled_recall_leaves_no_other_waiting(sync, url, toy):
    started, hang = asyncio.Event(), [True]

    async def embedder(texts):
        if hang and hang.pop():
            started.set()
            await asyncio.Event().wait()
        return toy(texts)

    fill(sync, BEAGLE)
    async with HistoryStore(url, embedder=embedder) as history:
        first, second = (asyncio.ensure_future(history.recall("c", DOG)) for _ in range(2))
        await started.wait()
        first.cancel()
        assert (await second)[0].text == BEAGLE


@pytest.mark.parametrize("other", [Toy("another"), Toy(size=40)])
def test_vectors_of_one_model_are_never_compared_with_anothers(smart, url, other):
    fill(smart, BEAGLE)
    smart.embed()
    with SyncHistoryStore(url, embedder=other) as changed:
        assert changed.embed() == 9
        assert best(changed) == best(smart) == [BEAGLE]
    assert smart.embed() == 0


def test_edits_deletions_and_erasure_reach_vectors(smart, sql):
    said = fill(smart, BEAGLE)
    terrier = smart.add("c", "Our terrier barks", author_id=7)
    fill(smart, "A terrier", channel="d", filler=0)
    assert smart.embed() == 11
    smart.edit("c", said, "We adopted a kitten")
    assert sql("SELECT COUNT(*) FROM history_vectors") == [(10,)]
    assert (best(smart), best(smart, "my cat")) == ([terrier.text], ["We adopted a kitten"])
    smart.forget(author_id=7)
    smart.delete("c", said)
    smart.delete_channel("d")
    assert sql("SELECT MIN(seq), MAX(seq), COUNT(*) FROM history_vectors") == [(2, 9, 8)]


def test_what_is_hidden_or_elsewhere_is_not_recalled_by_meaning(smart):
    fill(smart, BEAGLE, channel="other")
    fill(smart, BEAGLE)
    smart.embed()
    smart.reset("c")
    fill(smart)
    terrier = smart.add("c", "Our terrier barks")
    assert best(smart) == [terrier.text]
    smart.rewind("c", terrier)
    assert all("weather" in message.text for message in smart.recall("c", DOG))
    assert best(smart, channel=["c", "other"]) == [BEAGLE]


def test_the_store_can_be_changed_while_the_embedder_works(sync, url, sql, toy):
    def embedder(texts):
        if BEAGLE in texts:
            sync.edit("c", said, "We adopted a kitten")
            sync.forget(author_id=7)
        return toy(texts)

    said = fill(sync, BEAGLE, filler=1)
    sync.add("c", "Our terrier barks", author_id=7)
    with SyncHistoryStore(url, embedder=embedder) as store:
        assert store.embed() == 1
        assert sql("SELECT seq FROM history_vectors") == [(2,)]
        assert best(store, "my cat") == ["We adopted a kitten"]


def down(texts):
    raise ConnectionError("the server is down")


@pytest.mark.parametrize(
    ("embedder", "error", "cause"),
    [
        (down, ConnectionError, "the server is down"),
        (lambda texts: None, InvalidInputError, "one vector for each text"),
        (lambda texts: [[1.0]], InvalidInputError, "one vector for each text"),
        (lambda texts: [[float("nan")]] * len(texts), InvalidInputError, "finite numbers"),
        (lambda texts: [[1.0] * len(text) for text in texts], InvalidInputError, "in length"),
    ],
)
def test_recall_goes_on_by_words_if_the_embedder_fails(sync, url, caplog, embedder, error, cause):
    fill(sync, "My dog is Rex")
    with SyncHistoryStore(url, embedder=embedder) as store:
        assert best(store) == ["My dog is Rex"]
        assert store.context("c", recall=DOG).messages
        with pytest.raises(error, match=cause):
            store.embed()
    assert [(r.name, r.levelno, cause in r.message) for r in caplog.records] == [
        ("store", logging.WARNING, True)
    ] * 2


def test_a_text_or_a_batch_that_the_server_refuses_blocks_no_other(sync, url, toy):
    def picky(texts):
        if len(texts) > 4 or any(len(text) > 200 or "rude" in text for text in texts):
            raise ValueError("refused")
        return toy(texts)

    fill(sync, "beagle " * 500, "rude")
    with SyncHistoryStore(url, embedder=picky) as store:
        assert best(store) == ["beagle " * 500]
        assert store.embed() == 0


def test_the_very_same_meaning_outranks_the_next_nearest(sync, url, toy):
    fill(sync, BEAGLE)
    with SyncHistoryStore(
        url, embedder=lambda ts: toy([DOG if t == BEAGLE else t for t in ts])
    ) as store:
        assert best(store) == [BEAGLE]


def test_a_passing_failure_does_not_cost_a_text_its_vector(sync, url, toy):
    failures = [ConnectionError("try again")]

    def flaky(texts):
        if texts == [BEAGLE] and failures:
            raise failures.pop()
        return toy(texts)

    fill(sync, BEAGLE, filler=0)
    with SyncHistoryStore(url, embedder=flaky) as store:
        store.embed()
        fill(sync)
        assert (best(store), failures) == ([BEAGLE], [])


def test_recall_embeds_a_bounded_number_and_looks_only_so_far(smart, toy, monkeypatch):
    monkeypatch.setattr(embedding, "_AT_A_TIME", 10)
    monkeypatch.setattr(recall, "REACH", 25)
    fill(smart, "Our terrier barks", *["old"] * 9, BEAGLE, filler=20)
    counts = []
    for _ in range(4):
        found = best(smart)
        counts.append(sum("weather" in text or text == BEAGLE for text in toy.sent))
    assert (counts, found) == ([10, 20, 21, 21], [BEAGLE])
    assert smart.embed() == 6
    assert "terrier" not in str(smart.recall("c", DOG))


def test_the_embedder_never_runs_in_a_callers_transaction(sqlite_url, toy):
    engine = create_engine(f"sqlite:///{sqlite_url}")
    with SyncHistoryStore(sqlite_url, embedder=toy) as store:
        fill(store, "My dog is Rex")
        with engine.begin() as connection:
            assert best(store.using(connection)) == ["My dog is Rex"]
            with pytest.raises(InvalidInputError, match="after you commit"):
                store.using(connection).embed()
    engine.dispose()
    assert not toy.sent


def test_a_missing_or_wrong_embedder_is_explained(sqlite_url):
    with pytest.raises(InvalidInputError, match="made with embedder="):
        SyncHistoryStore(sqlite_url).embed()
    with pytest.raises(InvalidInputError, match="embedder must be a function"):
        SyncHistoryStore(sqlite_url, embedder="text-embedding-3-small")
    with pytest.raises(InvalidInputError, match="which str does not have"):
        openai_embedder("client", "model")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [OpenAI, AsyncOpenAI])
def test_openais_client_is_an_embedder(sqlite_url, toy, kind):
    class Embeddings(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            options.add((self.path, asked["model"], asked["dimensions"]))
            data = [{"index": n, "embedding": v} for n, v in enumerate(toy(asked["input"]))]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"data": data[::-1]}).encode())

    options = set()
    with HTTPServer(("127.0.0.1", 0), Embeddings) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        client = kind(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none")
        embedder = openai_embedder(client, "small", dimensions=96)
        with SyncHistoryStore(sqlite_url, embedder=embedder) as store:
            fill(store, BEAGLE)
            assert best(store) == [BEAGLE]
        server.shutdown()
    assert options == {("/v1/embeddings", "small", 96)}


@pytest.mark.slow
def test_minilm_finds_the_beagle_among_a_thousand_messages(sqlite_url, shared_data):
    lines = (shared_data / "chat" / "irc_ubuntu.jsonl").read_text(encoding="utf-8").splitlines()
    chatter = [json.loads(line)["text"] for line in lines[:1000]]
    chatter[::25] = [f"What was the name of film number {number}?" for number in range(40)]
    with SyncHistoryStore(sqlite_url, embedder=minilm.embed) as store:
        fill(store, *chatter[:100], BEAGLE, *chatter[100:], filler=0)
        assert best(store) == [BEAGLE]


@pytest.mark.slow
async def test_minilm_finds_more_evidence_than_words_alone(tmp_path, shared_data):
    chats = (shared_data / "recall" / "locomo.jsonl").read_text(encoding="utf-8").splitlines()
    (path := tmp_path / "one.jsonl").write_text(chats[0], encoding="utf-8")
    words = await recall_benchmark.measure(":memory:", path)
    both = await recall_benchmark.measure(":memory:", path, minilm.embed)
    assert recall_benchmark.overall(both) >= recall_benchmark.overall(words) + 0.015
