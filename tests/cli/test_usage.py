import json

import pytest
import time_machine


def usage(cli, by, *options):
    return json.loads(cli("usage", "--by", by, "--json", *options).stdout)


def test_usage_is_totalled_every_way_for_one_bot(known, other_bot, cli):
    expected = {
        "day": [("2026-03-01", 4000), ("2026-03-02", 250), ("2026-03-03", 800)],
        "model": [("big", 4000), ("small", 1000), ("homemade", 50)],
        "channel": [("general", 4800), ("dm-alice", 200), ("dm-carol", 50)],
        "author": [("7", 3000), ("42", 1200), (None, 800), ("9", 50)],
        "label": [("agent", 3000), (None, 1250), ("summary", 800)],
    }
    assert {by: [(r[by], r["input_tokens"]) for r in usage(cli, by)] for by in expected} == expected
    assert [row["name"] for row in usage(cli, "author")] == ["Bob", "Alicia", None, "Carol"]
    assert usage(cli, "model")[0] == {
        "model": "big",
        "calls": 2,
        "input_tokens": 4000,
        "cache_read_tokens": 2000,
        "cache_write_tokens": 500,
        "output_tokens": 200,
        "cost_usd": pytest.approx(0.032),
        "unpriced_calls": 0,
        "cache_share": 0.5,
    }
    assert usage(cli, "label")[2]["cache_share"] is None
    assert cli("usage", "--csv", "--bot", "other").stdout.split()[1] == "2026-03-01,1,5,,,5,,1,"


def test_a_total_says_when_it_has_unpriced_calls(known, cli):
    *_, total, note = cli("usage", "--by", "model").stdout.splitlines()
    assert " ".join(total.split()) == "total 5 5050 2000 500 265 39.6 0.033300 1"
    assert "1 unpriced call." in note
    assert "leaves out" not in cli("usage", "--until", "2026-03-02").stdout


def test_a_period_includes_its_start_and_not_its_end(known, cli):
    def days(*options):
        return [row["day"][-1] for row in usage(cli, "day", *options)]

    assert days("--since", "2026-03-02", "--until", "2026-03-03") == ["2"]
    with time_machine.travel("2026-03-03T01:00Z"):
        assert days("--days", 2) == ["2", "3"]
        assert days("--days", 10**12) == ["1", "2", "3"]
    assert "No model calls" in cli("usage", "--since", "2027-01-01").stdout
    assert "empty" in cli("usage", "--since", "2026-03-02", "--until", "2026-03-01").stderr
    assert cli("usage", "--since", "yesterday").exit_code == 2
    assert cli("usage", "--by", "moon").exit_code == 2


def test_prices_fill_only_this_bots_gaps(known, other_bot, cli, sql, tmp_path):
    file = tmp_path / "prices.json"
    rates = {"input": 100, "output": 1000}
    file.write_text(json.dumps({"homemade": rates, "big": rates}))

    def costs():
        return [cost for (cost,) in sql("SELECT cost_usd FROM history_turns ORDER BY bot, id")]

    before = costs()
    assert "homemade" in cli("price").stdout
    assert cli("price", "--prices", file, "--dry-run").stdout == "Would price 1 call, at $0.01.\n"
    assert costs() == before
    done = json.loads(cli("price", "--prices", file, "--json").stdout)
    assert done == {"priced": 1, "cost_usd": 0.01, "unpriced": []}
    assert costs() == [*before[:3], 0.01, before[4], None]


def test_listed_prices_are_filled_in_page_after_page(sync, cli, sql, monkeypatch):
    monkeypatch.setattr("store.db.analytics.pricing._PAGE", 2)
    used = {"prompt_tokens": 1000, "completion_tokens": 10}
    models = ["homemade", None, "gpt-4o", "gpt-4o", "gpt-4o-mini"]
    costs = [sync.add_usage("a", used, model=model).cost_usd for model in models]
    sql("UPDATE history_turns SET cost_usd = NULL")
    assert cli("price").stdout.startswith("Priced 3 calls")
    assert [cost for (cost,) in sql("SELECT cost_usd FROM history_turns ORDER BY id")] == costs


@pytest.mark.parametrize("text", ["{", "[1]", '{"m": {"input": -1, "output": 1}}'])
def test_bad_prices_are_refused(command, tmp_path, text):
    (tmp_path / "prices.json").write_text(text)
    done = command("price", "--prices", tmp_path / "prices.json", "--db", tmp_path / "h.db")
    assert done.exit_code == 1
    assert "price" in done.stderr
