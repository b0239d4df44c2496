"""Paging a transcript, and getting to it from a search."""

import html
import json
import random
import re
from urllib.parse import urljoin

import pytest

from store import SyncHistoryStore
from tests.support.known_history import call, reply
from tests.support.viewer import get, links, seqs, text_of, words


def converse(sync, turns):
    """A long conversation of many shapes. Gives its words, each of which is in it once."""
    dice, stored, late = random.Random(28), [], []

    def word():
        stored.append(f"w{len(stored)}é")
        return stored[-1]

    def text():
        return f"{word()} {'hay ' * 3000}{word()} {'hay ' * 3000}{word()}"

    for turn in range(turns):
        sync.add("c", text() if turn == 7 else f"`{word()}`")
        ids = [f"{turn}-{n}" for n in range([0, 1, 14, 3][turn % 4])]
        if ids:
            sync.add("c", [call(id, "fetch") for id in ids], role="assistant")
        for id in dice.sample(ids, len(ids)):
            if dice.random() < 0.05:
                sync.add("c", word())  # someone speaks in the middle
            if dice.random() < 0.05:
                late.append(id)
            else:
                result = text() if dice.random() < 0.03 else f"line\n{word()}"
                sync.add_tool_result("c", id, json.dumps({"log": result}))
        answer = text() if turn == 9 else f"[here](https://x.test/{word()})\n```{word()}\n```"
        sync.add("c", answer, role="assistant")
    for id in late:
        sync.add_tool_result("c", id, word())
    return stored


@pytest.mark.slow
@pytest.mark.parametrize("start, onwards", [({}, "Earlier messages"), ({"after": 0}, "Later")])
def test_paging_shows_each_message_once(sync, address, start, onwards):
    converse(sync, 24)
    pages = [address("/conversation", channel="c", **start)]
    while following := links(pages[-1], onwards):
        pages += following
    assert len(pages) > 2
    assert sorted(seq for page in pages for seq in seqs(page)) == [
        message.seq for message in sync.messages("c")
    ]
    unfolded = re.sub("<summary>.*?</summary>", "", "".join(get(page).text for page in pages))
    shown = re.findall(r"w\d+é", text_of(unfolded))
    assert len(shown) == len(set(shown)) > 100
    assert "answers no stored call" not in " ".join(map(words, pages))


@pytest.mark.slow
def test_every_stored_word_can_be_reached_from_its_hit(sync, address):
    for word in converse(sync, 11):
        hits = get(address("/search", q=word))
        assert f"<mark>{word}</mark>" in hits.text
        [hit] = re.findall('data-stop href="([^"]*)"', hits.text)
        assert f"<mark>{word}</mark>" in get(urljoin(address(), html.unescape(hit))).text


def test_each_of_many_results_is_linked_to_beside_its_call(sync, address):
    sync.add_messages("c", [{"role": "user", "content": "hi"}] * 60)
    sync.add("c", [call(f"id{n}", f"tool{n}") for n in range(14)], role="assistant")
    results = [sync.add_tool_result("c", f"id{n}", f"answer{n}") for n in range(14)]
    shown = words(address("/conversation", channel="c", at=results[-1].seq))
    assert "tool13 id13 Arguments {} Result #75 answer13" in shown


def test_a_very_late_result_and_its_call_lead_to_each_other(sync, address):
    sync.add("c", [call("a", "slow")], role="assistant")
    sync.add_messages("c", [{"role": "user", "content": "hi"}] * 300)
    sync.add_tool_result("c", "a", "at last", is_error=True)
    first, last = (words(address("/conversation", channel="c", at=at)) for at in (1, 302))
    assert "slow error a Arguments {} The result came much later, in #302" in first
    assert "Result of slow , called in #1 error a at last" in last


def test_a_long_result_shows_its_end_and_leads_to_the_rest(sync, address):
    sync.add("c", [call("a", "test")], role="assistant")
    sync.add_tool_result("c", "a", f"{'. ' * 6250}middle {'. ' * 6250}2 failed")
    page = address("/conversation", channel="c")
    assert ("2 failed" in words(page), "middle" in words(page)) == (True, False)
    [whole] = links(page, "characters in between")
    assert "middle" in words(whole)


def test_a_result_is_not_called_a_success(sync, address):
    asked = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    said = [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": None, "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "a", "content": r'{"error": "failed \ud83d"}'},
    ]
    sync.import_legacy({"c": said})
    assert " f a Arguments {} Result #3" in words(address("/conversation", channel="c"))


def test_a_hit_says_that_it_is_hidden(sync, address):
    sync.add("c", "first needle")
    sync.reset("c")
    sync.add("c", "second needle")
    sync.rewind("c", sync.add("c", "third needle"))
    shown = words(address("/search", q="needle"))
    labels = re.findall(r"in c (hidden by \w+)?[^a-z]*\w{3} [^a-z]*(\w+) needle", shown)
    assert {text: label for label, text in labels} == {
        "first": "hidden by reset",
        "second": "",
        "third": "hidden by rewind",
    }


def test_an_author_is_searched_for_by_id_or_by_name(sync, address):
    sync.add("c", "needle one", author="Émile", author_id=1)
    sync.add("c", "needle two", author="Zoë")
    for author, expected in [(1, ["one"]), ("émile", ["one"]), ("Zoë", ["two"]), ("Ann", [])]:
        shown = words(address("/search", q="needle", author=author))
        assert re.findall(r"needle (\w+)", shown) == expected, author


def test_a_search_from_a_transcript_looks_at_every_bot(sync, url, address):
    sync.add("c", "hi")
    with SyncHistoryStore(url, bot="other") as other:
        other.add("d", "hi")

    def search_box(page):
        return get(page).text.partition('role="search"')[2].partition("</form>")[0]

    assert 'name="bot"' not in search_box(address("/conversation", channel="d", bot="other"))
    assert 'name="bot" value="other"' in search_box(address(bot="other"))


@pytest.mark.slow
def test_a_search_says_when_it_could_not_look_at_every_match(sync, address):
    sync.add_messages("c", [{"role": "user", "content": f"needle {n}"} for n in range(1000)])
    assert "More than 1,000" not in words(address("/search", q="needle"))
    sync.add("c", "needle")
    assert "More than 1,000" in words(address("/search", q="needle"))


@pytest.mark.parametrize("pin", [False, True])
def test_a_reply_leads_to_the_messages_that_its_request_held(sync, address, pin):
    stored = [sync.add("c", f"line {n}") for n in range(12)]
    if pin:
        sync.pin("c", stored[1])
    sync.rewind("c", sync.add("c", "A first try", role="assistant"))
    sync.add("c", "Again")
    context = sync.context("c", max_messages=5, system="Be brief.")
    sync.add("c", "Too late to be seen")
    sync.add_response("c", reply("small", "An answer"), context=context)
    page = address("/conversation", channel="c")
    assert f"{context.dropped} left out about {context.tokens} tokens system prompt" in words(page)
    assert ("#2 pinned" in words(page)) == pin
    unbroken = [message.seq for message in context.messages if message.seq != 2]
    assert f"held #{unbroken[0]} to #14 {'and #2 ' * pin}{context.dropped} left" in words(page)
    [request] = links(page, "Its request held")
    held = re.findall(r'id="m(\d+)" class="[^"]*is-held', get(request).text)
    assert [*map(int, held)] == [message.seq for message in context.messages]


def test_a_replaced_reply_did_not_see_those_that_were_replaced_before_it(sync, address):
    for _ in range(2):
        sync.add("c", "A question")
        context = sync.context("c")
        bad = sync.add_response("c", reply("small", "Bad"), context=context)
        sync.add_response("c", reply("small", "Good"), context=sync.context("c", regenerate=bad))
    page = get(address("/conversation", channel="c", request=bad.seq)).text
    held = re.findall(r'id="m(\d+)" class="[^"]*is-held', page)
    assert [*map(int, held)] == [message.seq for message in context.messages] == [1, 3, 4]


def test_usage_that_the_store_counted_is_marked(sync, sql, address):
    sync.add_response("c", reply("small", "An ans", 10, output=2))
    assert "estimated" not in words(address("/conversation", channel="c"))
    sql("UPDATE history_turns SET estimated = TRUE")
    assert "10 in, 2 out estimated" in words(address("/conversation", channel="c"))


def test_a_long_run_shows_its_question_and_its_last_steps_as_held(sync, address):
    sync.add("c", "Be brief.", role="system")
    sync.add("c", "Earlier talk")
    sync.add("c", "Yes?", role="assistant")
    sync.add("c", "Read every file")
    for step in range(20):
        context = sync.context("c", max_tokens=400)
        last = sync.add_response("c", reply("small", [call(f"c{step}", "read")]), context=context)
        sync.add_tool_result("c", f"c{step}", "word " * 50)
    assert context.dropped > 2
    page = get(address("/conversation", channel="c", request=last.seq)).text
    held = re.findall(r'id="m(\d+)" class="[^"]*is-held', page)
    assert [*map(int, held)] == [each.seq for each in context.messages if each.role != "tool"]
