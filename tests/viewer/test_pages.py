"""What the viewer's pages hold, and whom it answers."""

import base64
import html
import json
import re
import signal
import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from store import SyncHistoryStore
from tests.benchmarks import viewer as benchmark
from tests.support import programs, rules
from tests.support.known_history import call, on, reply
from tests.support.viewer import TOKEN, get, links, listed, seqs, serving, words


@pytest.mark.slow
def test_the_command_prints_an_address_that_needs_its_token_and_its_host(sync, url):
    sync.add("general", "a secret")
    program = "import sys, store.cli; sys.exit(store.cli.main())"
    process = programs.start(program, "view", "--no-browser", "--db", url)
    try:
        address = process.stdout.readline().strip()
        origin, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/\?token=(.{32})", address).groups()
        page = get(address)
        assert "a secret" in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        assert get(address, host="localhost:8400").status == 200
        refused = [get(f"{origin}/?token={wrong}") for wrong in ("", "%FF", token[:-1])]
        refused += [get(f"{origin}{path}") for path in ("/", "/static/pages.css", "/x")]
        refused += [
            get(address, host) for host in ("evil.test", "localhost.evil.test", "a@localhost")
        ]
        for response in refused:
            assert response.status == 403
            assert token not in response.text
        assert get(address, method="POST").status == 405
    finally:
        process.send_signal(signal.SIGINT)
        done = programs.finish(process)
    assert (done.returncode, token in done.stderr, "Traceback" in done.stderr) == (0, False, False)


def test_a_wrong_path_or_a_taken_port_gets_one_line(command, tmp_path, elsewhere):
    options = "view", "--no-browser", "--db", tmp_path / "histroy.db"
    assert "no database at" in command(*options).stderr
    assert "cannot be used" in command(*options, "--port", elsewhere.url.split(":")[2]).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    monkeypatch.delitem(sys.modules, "store.viewer.server")
    monkeypatch.delattr("store.viewer.server")
    assert "'.[view]'" in command("view", "--no-browser").stderr


def test_the_list_is_filtered_and_sorted(other_bot, sync, url, address):
    def ours(**given):
        return listed(address(bot="default", **given))

    sync.set_channel("dm-carol", title="A cry for help")
    cry = "A cry for help"
    assert listed(address()) == ["dm-alice", cry, "general", "general"]
    assert ours(sort="oldest") == ["general", cry, "dm-alice"]
    assert ours(sort="longest") == ours(sort="dearest") == ["general", "dm-alice", cry]
    assert ours(sort="title") == [cry, "dm-alice", "general"]
    assert ours(person=42) == ["dm-alice", "general"]
    assert ours(person="bob") == ours(guild="g1") == ours(model="big") == ["general"]
    assert ours(**{"from": "2026-03-02", "to": "2026-03-02"}) == ["dm-alice", cry]
    assert ours(person=42, **{"from": "2026-03-02"}) == ["dm-alice"]
    assert "Bob , Alice 6 messages 5,040 tokens $0.0330 1 Mar 2026, 23:30" in words(
        address(guild="g1")
    )
    assert "$0.0170" in words(address(person=7))  # the calls that answered Bob
    assert "No conversation matches" in words(address(person="nobody"))
    with serving(url, ZoneInfo("Asia/Tokyo")) as in_tokyo:
        assert listed(in_tokyo(bot="default", to="2026-03-01")) == []
        assert "2 Mar 2026, 08:30" in words(in_tokyo(guild="g1"))


def test_a_name_is_found_in_any_case_of_any_alphabet(sync, address):
    sync.add("fr", "Salut", author="Émile")
    sync.add("ru", "Привет", author="Иван Петров")
    assert listed(address(person="émile")) == listed(address(person="ÉMILE")) == ["fr"]
    assert listed(address(person="иван петров")) == ["ru"]


def test_a_name_shows_everyone_who_has_it_and_only_their_cost(sync, address):
    for id, name, cost in [(1, "Jean-Éric Li", 1), (2, "Jean-Éric Li", 2), (3, "Bob", 4)]:
        sync.add("group", "Hi", author=name, author_id=id)
        sync.add_usage("group", {"input_tokens": 1, "cost_usd": cost}, author_id=id)
    shown = words(address(person="JEAN-éric li "))
    assert "Showing: Jean-Éric Li id 1 , Jean-Éric Li id 2 " in shown
    assert "Total: 2 model calls, 2 tokens, $3.00" in shown
    sync.add("other", "Hi", author="Bob")
    assert listed(address(person="Bob")) == ["other"]  # as `person = 'Bob'` in SQL
    assert "Not shown, with the same name: Bob id 3" in words(address(person="Bob"))


@pytest.mark.parametrize("verb", ["rewind", "delete"])
def test_a_row_has_the_latest_words_that_are_left_and_their_time(sync, address, verb):
    stored = [
        sync.add("c", f"*line {n}*", at=datetime(2026, 3, n, tzinfo=UTC)) for n in range(1, 21)
    ]
    getattr(sync, verb)("c", *stored[7 : 8 if verb == "rewind" else None])
    assert re.search(r"\*line 7\* \d+ messages 7 Mar 2026", words(address()))


@pytest.mark.parametrize("verb", ["delete", "forget"])
def test_a_conversation_moves_down_when_its_latest_message_is_erased(sync, address, verb):
    for key, day, author in [("a", 1, 1), ("b", 2, 1), ("a", 3, 2)]:
        last = sync.add(key, "Hi", author_id=author, at=datetime(2026, 3, day, tzinfo=UTC))
    assert listed(address()) == ["a", "b"]
    sync.delete("a", last) if verb == "delete" else sync.forget(author_id=2)
    assert listed(address()) == ["b", "a"]
    assert [each.channel for each in sync.channels(newest_first=True)] == ["b", "a"]


def test_a_row_has_a_short_title_each_person_once_and_no_rewound_words(sync, address):
    sync.set_channel("c", title="Bees and " * 1000)
    for name in ("Annie", "Ann", None):
        sync.add("c", "Do they sleep?", author=name, author_id="u1")
    sync.rewind("c", sync.add("c", "Never.", role="assistant"))
    assert len(listed(address())[0]) <= 100
    assert "Do they sleep? Ann 4 messages" in words(address())


def test_a_reply_links_to_what_it_answers(sync, address):
    sync.link(sync.add("c", "Lunch?", message_id=700), 701)
    sync.delete("c", sync.add("c", "Dinner?", message_id=702))
    sync.add("c", "Yes", reply_to=701)
    sync.add("c", "No", reply_to=702)
    sync.add("c", "Maybe", reply_to=703)  # which may be a message that was stored without its id
    page = address("/conversation", channel="c")
    assert re.search(r'in reply to <a href="[^"]*at=1&[^"]*#m1">#1<', get(page).text)
    assert "#4 in reply to a deleted message" in words(page)
    assert "#5 in reply to the platform's message 703" in words(page)


@pytest.mark.slow
def test_the_pages_of_the_list_and_of_a_transcript_leave_nothing_out(sync, address):
    sync.import_legacy({number: [("hi", "hello")] for number in range(30)})
    assert sorted(map(int, listed(address()) + listed(address(page=2)))) == list(range(30))
    stored = sync.add_messages("c", [{"role": "user", "content": "hi"}] * 120)
    sync.delete("c", *stored[59:62])

    def page(**where):
        return seqs(address("/conversation", channel="c", **where))

    assert page(before=18) + page(before=71) + page() == [*range(1, 60), *range(63, 121)]
    assert page(after=0) == list(range(1, 51))
    assert page(at=65)[10] == 65
    assert "There is no message 61" in words(address("/conversation", channel="c", at=61))


def test_a_transcript_shows_all_that_is_known(sync, address):
    thought = {"type": "thinking", "thinking": "Ask twice.", "signature": "s"}
    with on("2026-03-01T12:00Z"):
        sync.add("c", "before")
        sync.reset("c")
        sync.add("c", "Weather?", author="Ada", metadata={"lang": "en"})
        calls = [thought, call("a", "weather"), call("b", "clock"), call("c", "moon")]
        sync.add_response("c", reply("claude-haiku-4-5", calls, 1000, output=100), latency_ms=2500)
        sync.add_tool_result("c", "b", "broken", is_error=True)
        sync.add_tool_result("c", "a", "sunny")
        cut = sync.add_response("c", reply("homemade", "It is") | {"stop_reason": "max_tokens"})
        sync.rewind("c", cut)
    shown = words(address("/conversation", channel="c"))
    for expected in (
        "#1 hidden by reset",
        "Ada 1 Mar 2026, 12:00 · #2",
        'Metadata: lang { "lang": "en" }',
        "Reasoning Ask twice.",
        "weather a Arguments {} Result #5 sunny",
        "clock error b Arguments {} Result #4 broken",
        "moon no result",
        "claude-haiku-4-5 1,000 in, 100 out $0.0015 2.5 s",
        "#6 hidden by rewind",
        "unpriced cut off at the limit",
    ):
        assert expected in shown
    assert sorted(seqs(address("/conversation", channel="c"))) == [1, 2, 3, 4, 5, 6]


def test_a_long_system_prompt_and_a_providers_own_blocks_are_folded(sync, address):
    sync.add("c", "Be brief.", role="system")
    sync.add("c", "Follow the rules. " * 50, role="system")
    sync.add("c", "A long question. " * 50)
    code = {"thought_signature": "AAAA", "executable_code": {"code": "print(42)"}}
    sync.add("c", [code], role="assistant", format="gemini")
    page = html.unescape(get(address("/conversation", channel="c")).text)
    prompt, block = re.findall("<summary>(.*?)</summary>", page)
    assert prompt.startswith("Follow the rules.")
    assert block == "Provider's block: executable_code"


def test_a_file_comes_back_whole_and_is_never_a_page(sync, address):
    page = b"<script>alert(1)</script>" * 100
    source = {"type": "base64", "media_type": "text/html", "data": base64.b64encode(page).decode()}
    sync.add("c", [call("a", "save")], role="assistant")
    sync.add_tool_result("c", "a", [{"type": "document", "source": source, "title": 'a"\r\n.html'}])
    sync.add("c", [{"type": "image", "source": source | {"media_type": "image/png"}}])
    found = re.findall(
        r'href="(/attachment[^"]*)"', get(address("/conversation", channel="c")).text
    )
    for link in found:
        file = get(address().partition("/?")[0] + html.unescape(link))
        assert (file.body, "html" in file.headers["Content-Type"]) == (page, False)
        assert "sandbox" in file.headers["Content-Security-Policy"]
    assert len(found) == 2
    assert source["data"] in get(address("/stored", channel="c", seq=3)).text


def test_the_request_is_the_one_that_the_bot_would_make(known, sync, address):
    def request(**given):
        return address("/request", channel="general", **given)

    sent = json.loads(get(request(max_tokens=500, download=1)).text)["messages"]
    assert sent == sync.context("general", max_tokens=500).for_openai()
    rules.check_chat(sent)
    for format in ("responses", "anthropic", "gemini", "bedrock", "ollama"):
        assert "sunny" in words(request(format=format)), format
    assert "The budget is too small" in words(request(max_tokens=1))


def test_usage_adds_up_by_model_and_person(other_bot, address):
    shown = words(address("/usage", bot="default"))
    assert "Cost $0.0333 without 1 unpriced call Model calls 5" in shown
    assert "big 2 4k 50.0% 200 $0.0320" in shown
    assert "Alicia id 42 2 1.2k" in shown
    assert "Model calls 6" in words(address("/usage"))
    assert "Model calls 1 " in words(address("/usage", **{"from": "2026-03-03"}))


def test_a_bot_with_no_conversation_left_is_offered_and_counted(known, url, address):
    with SyncHistoryStore(url, bot="emptied") as history:
        history.add_response("c", reply("small", "Hi", 10, output=1))
        history.delete_channel("c")
    with SyncHistoryStore(url, bot="new") as history:
        history.remember(7, "Likes tea")
    page = address("/usage", days="all")
    assert "All bots default emptied new" in words(page)
    assert "Model calls 6" in words(page)
    assert "in deleted conversations: 1 model call" in words(address(bot="emptied"))
    assert "Likes tea" in words(address("/facts"))


def test_a_span_ends_today_and_survives_the_choice_of_a_bot(other_bot, address):
    with on("2026-03-08T12:00Z"):
        form = get(address("/usage", days=7)).text.partition('class="filters"')[2]
        kept = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))
        shown = words(address("/usage", bot="default", **kept))
    assert "2 Mar 2026 to 8 Mar 2026" in shown
    assert "Model calls 3 " in shown
    [all_time] = links(address("/usage", days=7), "Show all time")
    assert "Model calls 6" in words(all_time)


@pytest.mark.parametrize("path", ["/", "/usage"])
def test_a_period_that_ends_before_it_begins_can_be_corrected(sync, address, path):
    page = get(address(path, **{"from": "2026-03-02", "to": "2026-03-01"})).text
    assert 'name="from" value="2026-03-02"' in page
    assert 'name="to" value="2026-03-01"' in page


def test_the_plain_list_of_a_large_history_does_not_add_up_every_call(known, address, monkeypatch):
    monkeypatch.setattr("store.db.analytics.conversations._QUICK_TO_ADD", 4)
    assert "Total" not in words(address())
    [link] = links(address(), "Add up")
    assert "Total: 5 model calls, 5,315 tokens, $0.0333" in words(link)


def test_empty_and_wrong_pages_say_what_to_do(sync, url, address):
    assert "No conversations yet" in words(address())
    assert "No model calls" in words(address("/usage"))
    sync.add("c", "hi", at=datetime.min.replace(tzinfo=UTC))
    with SyncHistoryStore(url, bot="other") as other:
        other.add("d", "hi")
    assert "No message holds" in words(address("/search", q='"\0 AND'))
    assert words(address("/search", q="hi")).count("User in") == 2
    huge = "9" * 15
    for path, given, status, reason in [
        ("/nowhere", {}, 404, "no page"),
        ("/conversation", {"channel": "gone"}, 404, "erased"),
        ("/conversation", {"channel": "c", "at": huge}, 200, "no message"),
        ("/conversation", {"channel": "c", "before": huge}, 200, "hi"),
        ("/stored", {"channel": "c", "seq": huge}, 404, "no such message"),
        ("/attachment", {"channel": "c", "seq": 1, "part": 9}, 404, "no such file"),
        ("/request", {"channel": "c", "max_tokens": huge}, 200, "Tokens"),
        ("/request", {"channel": "c", "max_tokens": 0}, 400, "max_tokens"),
        ("/", {"page": huge}, 200, "ends before"),
        ("/", {"page": "-1"}, 400, "whole number"),
        ("/", {"sort": "id; DROP"}, 400, "one of"),
        ("/", {"from": "0001-01-01", "to": "9999-12-31", "path": "x", "self": 1}, 200, "hi"),
        ("/usage", {"from": "March"}, 400, "such as"),
        ("/usage", {"from": "2026-03-02", "to": "2026-03-01"}, 400, "before it begins"),
    ]:
        page = get(address(path, **given))
        assert (page.status, reason in page.text, TOKEN in page.text) == (status, True, True), given


@pytest.mark.slow
def test_the_benchmark_runs(capsys):
    benchmark.main(["--small=400", "--large=4000", "--rounds=1", "--database=sqlite"])
    assert capsys.readouterr().out.count("x  ") == len(benchmark.PAGES)
