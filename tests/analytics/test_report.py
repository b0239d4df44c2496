import html
import json
import re
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime

import pytest

from store import SyncHistoryStore, analytics
from store.analytics import formats
from store.db.analytics import figures
from store.db.analytics.periods import Period
from store.db.analytics.selection import Selection

HOSTILE = '"><img src=x onerror=alert(1)><script>alert(1)</script> $\\frac{ {{7*7}} 记忆'
# Looks at the page from outside, since the page itself may run no script.
OBSERVER = """<iframe src="report.html" width="1200"></iframe><script>onload = () => {
  const view = frames[0], page = view.document;
  document.body.textContent = JSON.stringify({
    text: page.body.textContent,
    drawn: [...page.images].map(image => image.naturalWidth > 0),
    scripts: page.scripts.length,
    fetched: view.performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > view.innerWidth,
  });
}</script>"""


@pytest.fixture
def page(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def browse(command, sqlite_url, page, tmp_path):
    """Makes the report, and tells what headless Chromium finds in it."""
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")

    def run():
        assert command("report", "--db", sqlite_url, "-o", page).exit_code == 0
        observer = tmp_path / "observer.html"
        observer.write_text(OBSERVER)
        flags = [
            *("--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"),
            *("--disable-background-networking", "--disable-component-update", "--no-first-run"),
            *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"),
        ]
        arguments = [chromium, *flags, "--dump-dom", observer.as_uri()]
        dom = subprocess.run(arguments, capture_output=True, timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search("<body>(.*)</body>", dom.decode())[1]))

    return run


def gather(sync, **period):
    return sync.scope.database.read(figures.gather, Selection("default", Period(**period))).result()


@pytest.mark.slow
def test_a_browser_draws_every_chart_and_shows_names_as_text(sqlite_url, browse, page):
    with SyncHistoryStore(sqlite_url) as history:
        history.add(HOSTILE, HOSTILE + "W" * 500, author=HOSTILE + "\u202e", dm=True)
        call = {"type": "tool_use", "id": "a", "name": HOSTILE, "input": {}}
        history.add(HOSTILE, [call], role="assistant")
        used = {"input_tokens": 9, "cache_read_tokens": 3, "output_tokens": 1, "cost_usd": 0.5}
        history.add_usage(HOSTILE, used, model=HOSTILE)
    seen = browse()
    text = seen.pop("text")
    assert seen == {"drawn": [True] * 5, "scripts": 0, "fetched": 0, "overflows": False}
    assert text.count(HOSTILE) == 8
    assert "\u202e" not in text
    assert not re.search(r"https?:|url\(|@import|href=", page.read_text(encoding="utf-8"))


@pytest.mark.slow
def test_a_browser_shows_an_empty_store(command, sqlite_url, browse):
    command("migrate", "--db", sqlite_url)
    seen = browse()
    assert "Nothing to report" in seen["text"]
    assert seen["drawn"] == []


def test_the_figures_are_one_bots(known, other_bot, sync):
    found = gather(sync)
    assert found.period == found.call_period == Period(date(2026, 3, 1), date(2026, 3, 3))
    assert found.overall == (12, 6, 4, 3)
    by_day = {day.day: counts for day, counts in found.activity.items()}
    assert by_day == {1: (7, 3, 2, 2), 2: (4, 2, 2, 2), 3: (1, 1, 0, 1)}
    assert [(m, spent.tokens) for m, spent in found.models.items()] == [
        ("big", 4200),
        ("small", 1060),
        ("homemade", 55),
    ]
    assert [(*c[:4], c.spent.calls) for c in found.channels] == [
        ("general", False, 6, 2, 3),
        ("dm-alice", True, 4, 1, 1),
        ("dm-carol", True, 2, 1, 1),
    ]
    assert found.tools == [("weather", 2, 1, 0), ("clock", 1, 0, 1)]
    noon = datetime(2026, 3, 3, 12, tzinfo=UTC)
    assert found.waiting == [("dm-alice", 2, "Alicia", noon, "hello??")]

    second = gather(sync, first=date(2026, 3, 2), last=date(2026, 3, 2))
    assert (second.overall, second.tools) == ((4, 2, 2, 2), [])
    assert [(dm.messages, dm.excerpt) for dm in second.waiting] == [(1, "are you there")]


def test_a_longer_period_is_drawn_in_longer_steps_that_count_a_person_once(known, sync):
    for since, step, people in [
        ("2025-10-01", "week", {"2026-02-23": 2, "2026-03-02": 2}),
        ("2020-01-01", "month", {"2026-03-01": 3}),
        ("0001-01-01", "year", {"2026-01-01": 3}),
    ]:
        found = gather(sync, first=date.fromisoformat(since))
        assert found.period.step == step
        assert {str(start): counts.people for start, counts in found.activity.items()} == people
        assert found.spending.keys() == found.activity.keys()


def test_old_imported_chat_does_not_squeeze_the_calls_into_one_bar(known, sync):
    sync.add("archive", "long ago", at=datetime(2005, 7, 6, tzinfo=UTC))
    found = gather(sync)
    assert (found.period.step, found.call_period.step, len(found.spending)) == ("year", "day", 3)


def test_the_page_says_what_it_leaves_out(known, cli, sql, page):
    def text(*options):
        assert cli("report", "-o", page, *options).exit_code == 0
        return " ".join(re.sub("<[^>]+>", " ", page.read_text(encoding="utf-8")).split())

    sql("UPDATE history_messages SET sent_at = NULL, day = NULL WHERE seq = 6")
    whole = text()
    assert "Cost $0.03 plus 1 unpriced call" in whole
    assert "homemade 1 50 5 0.0% no price" in whole
    assert "1 message imported without a date" in whole
    assert "From 1 Jan 2027 Nothing to report" in text("--since", "2027-01-01")


def test_the_page_names_chats_by_their_titles(known, sync, cli, page):
    sync.set_channel("dm-alice", title="Is anybody there?")
    cli("report", "-o", page)
    busiest, waiting = page.read_text(encoding="utf-8").split('id="channels"')[1].split('id="dms"')
    assert "Is anybody there?" in busiest
    assert "Is anybody there?" in waiting


@pytest.mark.slow
async def test_long_model_names_are_not_cut_off(sync, cli, page, tab):
    for ending in "12":
        model = f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.v{ending}"
        sync.add_usage("c", {"input_tokens": 9, "output_tokens": 1, "cost_usd": 1}, model=model)
    cli("report", "-o", page)
    await tab.goto(page.as_uri())
    fits = """(names) => names.map((name) => {
        const text = document.createRange();
        text.selectNodeContents(name);
        const right = (box) => Math.round(box.getBoundingClientRect().right);
        return right(text) <= right(name) && right(name) <= right(name.closest("section"));
    })"""
    assert await tab.eval_on_selector_all(".legend .name, #models .name", fits) == [True] * 6


def test_the_report_never_replaces_a_database(command, sqlite_url):
    command("add", "general", "hello", "--db", sqlite_url)
    assert command("report", "--db", sqlite_url, "-o", sqlite_url).exit_code == 1
    assert "hello" in command("show", "general", "--db", sqlite_url).stdout


def test_a_missing_extra_is_named(command, sqlite_url, page, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.delitem(sys.modules, "store.analytics.page", raising=False)
    monkeypatch.delattr(analytics, "page", raising=False)
    assert "'report' extra" in command("report", "--db", sqlite_url, "-o", page).stderr
    assert not page.exists()


def test_rounding_never_shows_something_as_nothing():
    assert [formats.compact(n) for n in (None, 0, 999, 999_950)] == ["–", "0", "999", "1M"]
    assert [formats.dollars(n) for n in (0, 1e-6, 0.004)] == ["$0.00", "<$0.0001", "$0.0040"]
    assert formats.percent(1e-5) == "<0.1%"
