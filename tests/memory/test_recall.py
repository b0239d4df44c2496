import asyncio
import json
import re
from datetime import UTC, datetime

import pytest

from store import InvalidInputError
from store.search import ranking
from tests.benchmarks import meaning as meaning_benchmark
from tests.benchmarks import recall as recall_benchmark
from tests.benchmarks import search as search_benchmark

CAT = "What was the name of my cat?"


async def chatter(history, count=10):
    lines = (f"It was the usual weather, day {number}" for number in range(count))
    await asyncio.gather(*(history.add("c", line, author="Pat") for line in lines))


async def apart(history, *said):
    """Stores each (text, details) far enough from the others to lend them nothing."""
    stored = []
    for text, details in said:
        stored.append(await history.add("c", text, **details))
        await chatter(history)
    return stored


async def test_a_rare_word_outweighs_common_ones(history):
    common = [("What is the name of that film", {})] * 4
    cat, *_ = await apart(history, ("We adopted two cats, Miso and Tofu", {}), *common)
    assert await history.recall("c", CAT, limit=1) == [cat]


async def test_an_answer_is_found_by_the_words_of_its_question(history):
    await chatter(history)
    await history.add("c", "What is your cat called?")
    answer, *_ = await apart(history, ("Miso", {}))
    assert answer in await history.recall("c", CAT, limit=2)


async def test_a_named_speaker_or_date_is_favoured(history):
    ann, march, _ = await apart(
        history,
        ("I bought a bike", {"author": "Ann Lee"}),
        ("I bought a bike", {"author": "Bob", "at": datetime(2024, 3, 9, tzinfo=UTC)}),
        ("I bought a bike", {"author": "Bob", "at": datetime(2024, 7, 9, tzinfo=UTC)}),
    )
    assert await history.recall("c", "Which bike is Ann's?", limit=1) == [ann]
    assert await history.recall("c", "What did Ann say?") == [ann]
    assert await history.recall("c", "What did he buy in March 2024?", limit=1) == [march]


async def test_a_long_paste_does_not_win_by_holding_every_word(history):
    paste = " ".join(f"word{number}" for number in range(2000)) + " name cat"
    cat, _ = await apart(history, ("My cat is Miso", {}), (paste, {}))
    assert await history.recall("c", CAT, limit=1) == [cat]


async def test_a_question_needs_no_spaces(history):
    cat, _ = await apart(history, ("我的猫叫小白", {}), ("我的车是红色的", {}))
    assert await history.recall("c", "我的猫叫什么名字？", limit=1) == [cat]


async def test_recall_leaves_out_system_prompts_and_what_a_reset_hid(history):
    await history.add("c", "My cat is Miso")
    await history.reset("c")
    assert await history.recall("c", CAT) == []
    await history.add("c", "You are a cat", role="system")
    tofu = await history.add("c", "My cat is Tofu")
    assert await history.recall("c", CAT) == [tofu]
    assert await history.recall("c", "zeppelins") == []
    assert await history.recall("c", CAT, limit=0) == []
    assert await history.recall("unknown", CAT) == []


async def test_common_words_and_a_long_channel_hide_no_old_message(history, sql, monkeypatch):
    monkeypatch.setattr(ranking, "POSTINGS", 5)
    cat, *_ = await apart(history, ("My cat hates this weather", {}))
    # As if all between had been deleted.
    sql("update history_channels set last_seq = 40000, version = version + 1")
    await chatter(history)
    assert await history.recall("c", "Does the cat like the weather?", limit=1) == [cat]
    assert all(m.seq > 40_000 for m in await history.recall("c", "weather", limit=5))


async def test_recalled_text_joins_a_context_late_and_within_budget(history):
    at = datetime(2024, 3, 9, tzinfo=UTC)
    await history.add("c", "My cat is Miso", author="Ann", at=at)
    await chatter(history, 150)
    await history.add("c", CAT, author="Ann")
    context = await history.context("c", max_tokens=800, recall=CAT)
    *earlier, last = map(json.dumps, context.for_anthropic())
    assert context.tokens <= 800
    assert all(part in last for part in ("Miso", "Ann", "2024-03-09"))
    assert last.index("Miso") > last.rfind("cache_control")
    assert "Miso" not in "".join(earlier)


async def test_a_neighbour_without_words_is_not_recalled(history):
    await history.add("c", "My cat is Miso")
    await history.add(
        "c", [{"type": "tool_use", "id": "a", "name": "f", "input": {}}], role="assistant"
    )
    assert [message.text for message in await history.recall("c", CAT)] == ["My cat is Miso"]


@pytest.mark.slow
async def test_most_of_the_evidence_in_long_conversations_is_found(url, shared_data):
    shares = await recall_benchmark.measure(url, shared_data / "recall" / "locomo.jsonl")
    assert recall_benchmark.overall(shares) >= 0.75


@pytest.mark.slow
def test_the_recall_benchmark_runs(tmp_path, capsys):
    message = {"id": "1", "at": "2024-03-09T12:00:00+00:00", "author": "Ann", "text": "My cat"}
    asked = {"question": CAT, "evidence": ["1", "2"]}
    path = tmp_path / "chat.jsonl"
    path.write_text(json.dumps({"name": "one", "messages": [message], "questions": [asked]}))
    recall_benchmark.main([str(path), "--backend", "sqlite"])
    assert "sqlite: 0.500" in capsys.readouterr().out


@pytest.mark.slow
def test_the_speed_benchmark_runs(capsys):
    search_benchmark.main(["--channel=50", "--store=2050", "--queries=2", "--backend=sqlite"])
    assert "in a store of 2,050, recall: median" in capsys.readouterr().out
    meaning_benchmark.main(["--channel=50", "--queries=2", "--backend=sqlite"])
    assert "times as long" in capsys.readouterr().out


async def test_recall_ranks_the_listed_channels_together_and_looks_no_further(history):
    said = {
        "pets": ["My dog is called Rex", "He is a spaniel", "The dog sleeps a lot"],
        "tax": ["When is the tax due?", "In May"],
        "vet": ["The vet says my dog is allergic to wheat"],
        "reset": ["My dog is allergic to everything"],
        "another's": ["My dog is allergic to fish"],
    }
    for channel, lines in said.items():
        await history.add_messages(channel, [{"role": "user", "content": line} for line in lines])
    await history.reset("reset")
    mine = ["vet", "tax", "pets", "reset", "unknown", "vet"]
    found = await history.recall(mine, "What is my dog allergic to?")
    assert [message.channel for message in found] == ["vet", "pets", "pets", "pets"]
    assert await history.recall([], "dog") == []
    with pytest.raises(InvalidInputError, match="10,000 channels"):
        await history.recall(range(10**9), "dog")


@pytest.mark.parametrize("copies", [40, 120])
async def test_copies_of_one_text_do_not_fill_the_hits(history, copies):
    allergy = "No recipe with peanuts, I am allergic"
    lines = [text for n in range(copies) for text in ("Suggest a recipe", f"Try dish {n}")]
    await history.add_messages("c", [{"role": "user", "content": t} for t in (allergy, *lines)])
    for question in ("Suggest a recipe", "Any recipe?"):
        found = [message.text for message in await history.recall("c", question)]
        assert (found.count("Suggest a recipe"), allergy in found) == (1, True)


async def test_the_same_words_from_another_person_are_no_copy(history):
    await apart(history, *(("I am vegan", {"author": name}) for name in ("Ann", "Bob", "Bob")))
    found = await history.recall("c", "Who is vegan?")
    assert [m.author for m in found if m.text == "I am vegan"] == ["Bob", "Ann"]


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("Мы взяли кошку", "кошка"),
        ("Мы взяли кошку", "КОШКИ"),
        ("Купил новую", "новый"),
        ("Έχω δύο γάτες", "γάτα"),
        ("قرأت الكتاب", "كتاب"),
    ],
)
async def test_a_words_script_chooses_its_stemmer(history, stored, asked):
    said = await history.add("c", stored)
    assert await history.recall("c", asked) == await history.search(asked) == [said]


@pytest.mark.parametrize(
    ("topic", "polite", "question"),
    [
        (
            "うちの猫はミケです",
            "明日の天気を教えていただけますか",
            "猫について教えていただけますか",
        ),
        ("犬を飼った", "これでよろしいのでしょうか", "犬はどうすればよろしいのでしょうか"),
        ("りんごが好き", "電車はもうありませんか", "りんごは好きではありませんか"),
    ],
)
async def test_a_polite_ending_does_not_outrank_the_topic(history, topic, polite, question):
    said, _ = await apart(history, (topic, {}), (polite, {}))
    assert await history.recall("c", question, limit=1) == [said]


@pytest.mark.parametrize("channel", ["c", "other"])
def test_a_context_sends_only_the_hits_that_are_visible_now(sync, channel):
    def say(text, place=channel, **details):
        return sync.add(place, f"bees {text}", **details)

    hits = [say("RESET")]
    sync.reset(channel)
    hits += [say("EDITED"), say("DELETED"), say("ERASED", author_id=8), say("KEPT"), say("REWOUND")]
    hits += [say("GONE", "gone"), say("REPLACED", "again")]
    sync.edit(channel, hits[1], "bees NEW")
    sync.delete(channel, hits[2])
    sync.forget(author_id=8)
    sync.rewind(channel, hits[5])
    for place in ("gone", "again"):
        sync.delete_channel(place)
    say("ANOTHERS", "again")
    sync.add("c", "What do I keep?")
    request = str(sync.context("c", recall=hits, max_messages=1).for_openai())
    assert re.findall("bees ([A-Z]+)", request) == ["NEW", "KEPT"]
