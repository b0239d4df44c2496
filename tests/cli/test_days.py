"""Days in a time zone. Python's own zoneinfo is the reference."""

import json
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from store import SyncHistoryStore, inputs
from store.db.analytics import figures
from store.db.analytics.periods import Period
from store.db.analytics.selection import Selection
from tests.support.known_history import call, on

# The clocks change on these days in New York, Berlin, Lord Howe (by half an hour) and Santiago
# (at midnight). Kathmandu's never do.
CHANGES = ["2026-03-08", "2026-03-29", "2026-04-05", "2026-09-06", "2026-11-01"]
ZONES = ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"]
ZONES += ["Asia/Kathmandu"]


def around_midnights():
    for zone in ZONES:
        for change in CHANGES:
            for later in (0, 1):
                midnight = datetime.fromisoformat(change).replace(tzinfo=ZoneInfo(zone))
                moment = (midnight + timedelta(later)).astimezone(UTC)
                yield from (moment, moment - timedelta(microseconds=1))


def test_usage_counts_each_call_on_its_own_day_across_changes_of_the_clocks(sync, cli):
    moments = list(around_midnights())
    for moment in moments:
        with on(moment.isoformat()):
            sync.add_usage("c", {"input_tokens": 1, "output_tokens": 1})

    def calls(*options):
        return {
            row["day"]: row["calls"] for row in json.loads(cli("usage", "--json", *options).stdout)
        }

    for zone in ZONES:
        expected = Counter(str(moment.astimezone(ZoneInfo(zone)).date()) for moment in moments)
        assert calls("--timezone", zone) == expected, zone
        for day in CHANGES:
            period = "--since", day, "--until", date.fromisoformat(day) + timedelta(1)
            assert calls("--timezone", zone, *period) == {day: expected[day]}, (zone, day)


@pytest.mark.slow
def test_the_last_days_end_with_the_zones_today(known, cli):
    with on("2026-03-03T20:00Z"):  # 4 March in Tokyo, where the last call was on the 3rd
        assert "2026-03-03" in cli("usage", "--days", 1).stdout
        assert "No model calls" in cli("usage", "--days", 1, "--timezone", "Asia/Tokyo").stdout


@pytest.mark.slow
def test_every_part_of_the_report_goes_by_the_zone(sync):
    for hour in (3, 6, 27, 29):  # New York's 8 March lasts from 05:00 UTC to 04:00 the next day
        at = datetime(2026, 3, 8, tzinfo=UTC) + timedelta(hours=hour)
        sync.add("dm", f"at {hour}", dm=True, at=at)
        sync.add("agent", [call(f"c{hour}", "clock")], role="assistant", at=at)
    day = date(2026, 3, 8)
    selection = Selection("default", Period(day, day, ZoneInfo("America/New_York")))
    found = sync.scope.database.read(figures.gather, selection).result()
    assert {day: each.messages for day, each in found.activity.items()} == {day: 4}
    assert found.tools == [("clock", 2, 0, 2)]
    assert [(dm.messages, dm.excerpt) for dm in found.waiting] == [(2, "at 27")]


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "-12:00"])
@pytest.mark.slow
def test_no_zone_pushes_a_time_off_the_calendar(sync, cli, zone):
    for year in (datetime.min, datetime.max):
        sync.add("c", "far away", at=year.replace(tzinfo=UTC))
    assert cli("show", "c", "--timezone", zone).stdout.count("far away") == 2
    selection = Selection("default", Period(zone=inputs.zone(zone)))
    found = sync.scope.database.read(figures.gather, selection).result()
    assert [start.year for start in sorted(found.activity)] == [1, 9999]


@pytest.mark.parametrize("name", ["usage", "report", "view", "show c"])
def test_an_unknown_zone_is_named(command, sqlite_url, name):
    with SyncHistoryStore(sqlite_url) as history:
        history.add("c", "hi")
    done = command(*name.split(), "--db", sqlite_url, "--timezone", "Mars/Olympus")
    assert (done.exit_code, "Mars/Olympus" in done.stderr) == (1, True)
