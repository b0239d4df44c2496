import json
import re
import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from store import SyncHistoryStore
from store.db.analytics.access import VIEWS
from tests.benchmarks import analytics as benchmark
from tests.support.documented_sql import PAGE, QUESTIONS, blocks
from tests.support.known_history import PRICES, call, on, reply

ONE, TWO, THREE = "2026-03-01", "2026-03-02", "2026-03-03"
LATE, EARLY, NOON = f"{ONE} 23:30", f"{TWO} 00:30", f"{THREE} 12:00"

ANSWERS = {
    "What did each question cost?": [
        ("default", "general", 3, 1, 0.017),
        ("default", "general", 1, 1, 0.015),
        ("default", "dm-alice", 1, 1, 0.0003),
        ("default", "dm-carol", 1, 1, None),
    ],
    "How do two system prompts compare?": [],
    "What was a failing tool called with?": [("general", 4, "weather", "{}", "down")],
    "Which answers got a thumbs-down?": [("dm-alice", 2, EARLY, "yes?")],
    "Which conversations cost most?": [
        ("general", None, 6, 3, 0.033),
        ("dm-alice", None, 4, 1, 0.0003),
    ],
    "How many messages and people per day?": [
        (ONE, 7, 2),
        (TWO, 4, 2),
        (THREE, 1, 1),
    ],
    "Where do the tokens go, by guild and model?": [
        ("g1", "big", 4000, 200),
        ("g1", "small", 800, 40),
        (None, "small", 200, 20),
        (None, "homemade", 50, 5),
    ],
    "Whose requests cost most?": [
        ("7", 1, 0.017, 0),
        ("42", 2, 0.0153, 0),
        (None, 1, 0.001, 0),
        ("9", 1, None, 1),
    ],
    "Does caching work?": [("big", 50, 12.5), ("homemade", 0, 0), ("small", 0, 0)],
    "How slow is each model?": [("big", 2, 900, 3000), ("small", 1, 200, 200)],
    "Which tools fail?": [("weather", 2, 1, 0), ("clock", 1, 0, 1)],
    "Which DMs went unanswered?": [("default", "dm-alice", TWO, 2)],
    "Do people come back?": [(ONE, 2, 1), (TWO, 1, 0)],
    "What was said in one conversation?": [
        (1, LATE, "Alice", "hello"),
        (2, LATE, "assistant", "hi"),
        (3, LATE, "Bob", "weather?"),
        (4, LATE, "assistant", ""),
        (5, LATE, "tool", "sunny"),
        (6, LATE, "tool", "down"),
    ],
    "What is held on one person?": [
        ("message", "default", "dm-alice", 1, LATE, "psst"),
        ("message", "default", "dm-alice", 2, EARLY, "yes?"),
        ("message", "default", "dm-alice", 3, EARLY, "are you there"),
        ("message", "default", "dm-alice", 4, NOON, "hello??"),
        ("message", "default", "general", 1, LATE, "hello"),
        ("message", "default", "general", 2, LATE, "hi"),
        ("model call", "default", "dm-alice", 2, EARLY, "small"),
        ("model call", "default", "general", 2, LATE, "big"),
        ("preference", "default", None, None, None, "max_messages 4, max_tokens unset"),
    ],
}


def alike(rows):
    """Without the differences between the two drivers' types."""

    def value(item):
        if isinstance(item, Decimal | float):
            return round(float(item), 9)
        if isinstance(item, date) or re.match(r"\d{4}-\d\d-\d\d ", str(item)):
            return str(item)[:16]
        return item

    return [tuple(map(value, row)) for row in rows]


def test_the_documented_queries_give_the_right_answers(known, sql, cli):
    assert {question: alike(sql(query)) for question, query in QUESTIONS.items()} == ANSWERS
    for question, query in QUESTIONS.items():
        assert len(json.loads(cli("sql", "--json", query).stdout)) == len(ANSWERS[question])


def test_what_is_held_on_a_person_has_their_summaries_and_no_one_elses_words(sync, sql):
    sync.add("group-dm", "mine", author_id=42, dm=True)
    sync.add("group-dm", "theirs", author_id=7)
    sync.add(42, "from before ids were kept", dm=True)
    sql(
        "INSERT INTO history_summaries (channel_id, first_seq, last_seq, text, tokens, stored_at) "
        "SELECT id, 1, 2, 'a summary', 2, '2026-03-01' FROM history_channels WHERE key = 'group-dm'"
    )
    held = [row[-1] for row in sql(QUESTIONS["What is held on one person?"])]
    assert held == ["from before ids were kept", "mine", "a summary"]


def test_a_question_costs_all_its_calls_and_prompts_are_told_apart(url, sql):
    with SyncHistoryStore(url, prices=PRICES) as history:

        def answer(system, content, day, seconds):
            with on(f"{day}T12:00Z") as clock:
                context = history.context("c", system=system)
                clock.shift(seconds)
                history.add_response(
                    "c", reply("small", content, 1000, output=200), context=context
                )
            return context.tokens

        history.add("c", "Weather?", author="Ann")
        sizes = [answer("Be brief.", [call("a", "weather")], ONE, 1)]
        history.add("c", "lol", author_id=7)
        history.add_tool_result("c", "a", "sunny")
        sizes += [answer("Be brief.", "Sunny.", TWO, 3), answer("Be kind.", "Ha.", THREE, 5)]
    [dearest, _] = alike(sql(QUESTIONS["What did each question cost?"]))
    assert dearest == ("default", "c", 1, 2, 0.004)
    assert sql("SELECT person FROM history_usage ORDER BY seq") == [("Ann",), ("Ann",), ("7",)]
    assert [row[1:] for row in alike(sql(QUESTIONS["How do two system prompts compare?"]))] == [
        (ONE, TWO, 2, 0.002, 200, 2000, 0),
        (THREE, THREE, 1, 0.002, 200, 5000, 0),
    ]
    details = "first_seq, dropped, context_tokens, estimated"
    assert sql(f"SELECT {details} FROM history_usage ORDER BY seq") == [
        (1, 0, size, False) for size in sizes
    ]


def test_a_line_with_no_id_goes_by_its_name_its_owner_or_its_dm(sync, sql):
    sync.set_channel("owned", owner_id=7)
    sync.add("owned", "named", author="Ann")
    sync.add("owned", "owned", dm=True)
    sync.add(9, "private", dm=True)
    sync.add("group", "unknown")
    people = dict(sql("SELECT text, person FROM history_log"))
    assert people == {"named": "Ann", "owned": "7", "private": "9", "unknown": None}


def test_days_add_up_messages_and_calls_without_multiplying_them(known, other_bot, sql):
    assert alike(sql("SELECT * FROM history_daily ORDER BY bot, day, channel")) == [
        ("default", "dm-alice", ONE, 1, 1, 0, None, None, None, 0),
        ("default", "general", ONE, 6, 2, 2, 4000, 200, 0.032, 0),
        ("default", "dm-alice", TWO, 2, 1, 1, 200, 20, 0.0003, 0),
        ("default", "dm-carol", TWO, 2, 1, 1, 50, 5, None, 1),
        ("default", "dm-alice", THREE, 1, 1, 0, None, None, None, 0),
        ("default", "general", THREE, 0, 0, 1, 800, 40, 0.001, 0),
        ("other", "general", ONE, 1, 1, 1, 5, 5, None, 1),
    ]
    assert alike(sql("SELECT * FROM history_dms ORDER BY bot, day, channel")) == [
        ("default", "dm-alice", ONE, 1, 0, 0),  # answered after midnight
        ("default", "dm-alice", TWO, 1, 1, 1),
        ("default", "dm-carol", TWO, 1, 1, 0),
        ("default", "dm-alice", THREE, 1, 0, 1),
        ("other", "general", ONE, 1, 0, 1),
    ]


def test_a_dm_waits_after_a_bare_tool_call_whatever_its_dates(sync, sql):
    for day in (2, 1, 2, 3):
        sync.add("dm", "hello?", dm=True, at=datetime(2026, 3, day, tzinfo=UTC))
    sync.add("dm", [{"type": "tool_use", "id": "a", "name": "f", "input": {}}], role="assistant")
    sql("UPDATE history_messages SET sent_at = NULL, day = NULL WHERE seq >= 4")
    waiting = sql("SELECT day, unanswered FROM history_dms ORDER BY day NULLS LAST")
    assert alike(waiting) == [(ONE, 1), (TWO, 2), (None, 1)]
    assert sql("SELECT DISTINCT person FROM history_log WHERE role = 'user'") == [("dm",)]


def test_a_reply_answers_only_what_it_saw_and_only_with_words(sync, sql):
    sync.add("dm", "first", dm=True)
    context = sync.context("dm", max_tokens=100)
    sync.add("dm", "sent meanwhile")
    sync.add_response("dm", reply("small", "about the first"), context=context)
    sync.add_response("dm", reply("small", " \n"))
    assert sql("SELECT SUM(unanswered) FROM history_dms") == [(1,)]


def test_what_is_held_on_a_person_has_the_replies_to_them(sync, sql):
    for asker, answer in [(42, "for you"), (7, "for another")]:
        sync.add("group", "mine", author_id=asker)
        sync.add("group", answer, role="assistant")
    assert [row[-1] for row in sql(QUESTIONS["What is held on one person?"])] == ["mine", "for you"]


def test_the_log_marks_what_is_hidden_and_can_be_compared(sync, sql):
    sync.add("c", "reset", metadata={"note": "\0 \\u0000", "n": 1e300})
    sync.reset("c")
    sync.add("c", "kept")
    sync.rewind("c", sync.add("c", "rewound"))
    assert sql("SELECT text FROM history_log WHERE hidden ORDER BY seq") == [
        ("reset",),
        ("rewound",),
    ]
    assert sql("SELECT text FROM history_log WHERE NOT hidden") == [("kept",)]
    assert len(sql("SELECT DISTINCT * FROM history_log")) == 3


def test_conversations_count_messages_and_calls_apart(known, sync, sql):
    sync.set_channel("empty", title="New chat", owner_id=42)
    query = "SELECT * FROM history_conversations WHERE channel IN ('general', 'empty') ORDER BY 3"
    assert alike(sql(query)) == [
        ("default", None, "empty", "New chat", "42", False, 0, None, None, 0, None),
        ("default", "g1", "general", None, None, False, 6, LATE, LATE, 3, 0.033),
    ]


def test_spending_outlives_an_erased_channel(known, sync, sql):
    sync.forget(channel="general")
    assert sql("SELECT SUM(input_tokens) FROM history_usage WHERE channel IS NULL") == [(4800,)]
    assert sql("SELECT SUM(input_tokens) FROM history_daily") == [(5050,)]


def test_every_column_is_documented(sync, cli):
    sync.channels()
    for view in [*VIEWS, "history_facts"]:
        table = re.search(rf"### `{view}`\n.*?\|---\|---\|\n(.*?)\n\n", PAGE, re.DOTALL)[1]
        documented = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]+", table, re.MULTILINE)))
        columns = cli("sql", "--csv", f"SELECT * FROM {view}").stdout.strip().split(",")
        assert sorted(documented) == sorted(columns)


def test_filters_use_an_index(url, backend, sql):
    benchmark.fill(url, 20_000)
    explain = "EXPLAIN QUERY PLAN" if backend == "sqlite" else "EXPLAIN"
    whole_table = r"^SCAN (m|t|r|reply)\b|(^SCAN|Seq Scan on) history_(messages|turns)"
    filters = [(view, where) for view in VIEWS for where in ("channel = 'c'", f"day = '{ONE}'")]
    filters.remove(("history_conversations", f"day = '{ONE}'"))
    filters += [(view, "author_id = '42'") for view in VIEWS[:2]]
    for view, where in filters:
        plan = [step[-1] for step in sql(f"{explain} SELECT * FROM {view} WHERE {where}")]
        assert not [step for step in plan if re.search(whole_table, step)], (view, where, plan)


def test_the_shell_and_pandas_read_the_views(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SyncHistoryStore("history.db") as history:
        history.add("general", "hello", author="Alice", at=datetime(2026, 3, 1, tzinfo=UTC))
    names = {}
    exec(blocks("python")[0], names)
    assert names["daily"][["messages", "people"]].to_numpy().tolist() == [[1, 1]]
    query = QUESTIONS["How many messages and people per day?"]
    try:
        shown = subprocess.check_output(["sqlite3", "-readonly", "history.db", query], text=True)
    except FileNotFoundError:
        pytest.skip("the sqlite3 shell is not installed")
    assert shown == f"{ONE}|1|1\n"


@pytest.mark.slow
def test_the_benchmark_runs(sqlite_url, tmp_path):
    benchmark.fill(sqlite_url, 500)
    timed = [name for name, *_ in benchmark.measure(sqlite_url, tmp_path / "report.html")]
    assert len(timed) == len(benchmark.QUERIES) + 1
    assert not [name for name in timed if "(0 rows)" in name]
