"""Every figure equals the page that it leads to, the `usage` command, and SQL."""

import html
import json
import random
import re
import shlex
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple
from urllib.parse import parse_qsl, urljoin, urlsplit
from zoneinfo import ZoneInfo

import pytest

from store import SyncHistoryStore
from tests.support.known_history import on, reply
from tests.support.viewer import get, links, serving, text_of

pytestmark = pytest.mark.slow

ZONE = ZoneInfo("America/New_York")
START = datetime(2026, 3, 6, tzinfo=UTC)  # its clocks change on the 8th
# Every call costs a whole number of hundredths of a cent, so the pages round nothing.
PRICES = {"big": {"input": 10, "output": 50}, "small": {"input": 1, "output": 5}}
SPEAKERS = [
    {"author_id": 1, "author": "Ann"},
    {"author_id": 2, "author": "Ann"},
    {"author_id": 3},
    {"author_id": "gone", "author": "Forgotten"},
    {"author": "Ann"},
    {"author": "Émile Zola"},
    {},
]


class Sum(NamedTuple):
    calls: int = 0
    tokens: int = 0
    cost: float = 0


def added(sums):
    calls, tokens, cost = map(sum, zip(Sum(), *sums, strict=True))
    return Sum(calls, tokens, round(cost, 4))


def fill(url):
    dice = random.Random(28)
    for bot, own in [("a", {"author_id": "sam"}), ("b", {"author": "sam"})]:
        with SyncHistoryStore(url, bot=bot, prices=PRICES) as history:
            history.import_legacy({77: [("from long ago", "yes")]})
            history.set_channel("owned", owner_id=3)
            history.set_channel("silent", owner_id=1)
            keys = [77, "owned", *(f"chat-{n}" for n in range(22))]
            for key in [*keys, *dice.choices(keys, k=30)]:
                speaker = {} if key in (77, "owned") else dice.choice([*SPEAKERS, own])
                guild = {"guild_id": "g"} if str(key).endswith(("1", "2")) else {}
                with on((START + timedelta(hours=dice.uniform(0, 96))).isoformat()):
                    history.add(key, "A question", **speaker, **guild)
                    size, model = dice.randrange(1, 9) * 100, dice.choice([*PRICES, "homemade"])
                    history.add_response(key, reply(model, "An answer", size, output=20))
                    if dice.random() < 0.2:
                        history.add_usage(key, {"input_tokens": 7, "output_tokens": 1})
            for key in keys[3:6]:
                history.delete_channel(key)
            history.forget(author_id="gone")


def number(pattern, text):
    found = re.search(pattern, text)
    return float(found[1].replace(",", "")) if found else 0


def sum_in(markup):
    text = text_of(markup)
    patterns = r"([\d,]+) model call", r"([\d,]+) token", r"\$([\d.]+)"
    return Sum(*(number(pattern, text) for pattern in patterns))


def list_at(address):
    """Its total and its conversations. The rows of all its pages must add up to the total."""
    page = get(address).text
    total, deleted = (
        sum_in("".join(re.findall(f'<p id="{id}">(.*?)</p>', page))) for id in ("total", "deleted")
    )
    rows = re.findall('<li class="conversation">.*?</li>', page, re.DOTALL)
    while following := re.search('rel="next" href="([^"]*)"', page):
        page = get(urljoin(address, html.unescape(following[1]))).text
        rows += re.findall('<li class="conversation">.*?</li>', page, re.DOTALL)
    sums = [sum_in(row.partition('class="totals"')[2]) for row in rows]
    assert added([*sums, deleted])[1:] == total[1:], address
    if order := {"dearest": "cost", "tokens": "tokens"}.get(asked(address).get("sort")):
        amounts = [getattr(each, order) for each in sums]
        assert amounts == sorted(amounts, reverse=True), address
    places = [asked(html.unescape(re.search('href="([^"]*)"', row)[1])) for row in rows]
    return total, sorted((place["bot"], place["channel"]) for place in places)


def asked(address):
    return dict(parse_qsl(urlsplit(address).query))


def conditions(given, time):
    """The SQL that an analyst would write for a list's filters."""
    columns = {"bot": "bot", "person": "person", "guild": "guild_id", "model": "model"}
    found = [f"{column} = '{given[name]}'" for name, column in columns.items() if name in given]
    found += [f"{given['unknown']} IS NULL"] if "unknown" in given else []
    for name, sign, later in [("from", ">=", 0), ("to", "<", 1)]:
        if name in given:
            midnight = datetime.fromisoformat(given[name]).replace(tzinfo=ZONE) + timedelta(later)
            found.append(f"{time} {sign} '{midnight.astimezone(UTC):%Y-%m-%d %H:%M}+00'")
    return " AND ".join(found) or "1 = 1"


def by_sql(sql, given):
    columns = "COUNT(*), SUM(input_tokens + output_tokens), SUM(cost_usd)"
    [row] = sql(f"SELECT {columns} FROM history_usage WHERE {conditions(given, 'called_at')}")
    return added([[float(value or 0) for value in row]])


def sum_of_row(row):
    return Sum(row["calls"], row["input_tokens"] + row["output_tokens"], row["cost_usd"] or 0)


def by_command(cli, given):
    by, key = "model", None
    for name, grouping in [("model", "model"), ("person", "author"), ("guild", "guild")]:
        if name in given or given.get("unknown") == name:
            by, key = grouping, [given.get(name)]
    options = ["--by", by, "--timezone", ZONE.key, "--json"]
    if "from" in given:
        until = date.fromisoformat(given["to"]) + timedelta(1)
        options += ["--since", given["from"], "--until", until]
    bots = [given["bot"]] if "bot" in given else "ab"
    rows = [row for bot in bots for row in json.loads(cli("usage", "--bot", bot, *options).stdout)]
    return added(sum_of_row(row) for row in rows if key is None or [row[by]] == key)


def figures_on(address):
    """Each bar and row: where it leads, and what it says."""
    page = get(address).text
    for link, told in re.findall(r'<a href="([^"]*)" tabindex="-1">.*?<title>(.*?)<', page):
        _, tokens, cost = sum_in(told.rpartition(": ")[2])
        yield (
            urljoin(address, html.unescape(link)),
            {"tokens": tokens} if tokens else {"cost": cost},
        )
    for head, cells in re.findall(r"<tr><th>(\s*<(?:a|span).*?)</th>(.*?)</tr>", page, re.DOTALL):
        link = html.unescape(re.search('href="([^"]*)"', head)[1])
        told = {"calls": number(r"<td>([\d,]+)<", cells), "cost": sum_in(cells).cost}
        yield urljoin(address, link), told


def test_the_pages_the_command_and_sql_agree(sync, url, sql, cli, command):
    fill(url)
    assert sql("SELECT 1 FROM history_usage WHERE channel IS NULL AND person IS NOT NULL")
    with serving(url, ZONE) as address:
        some_days = {"from": "2026-03-07", "to": "2026-03-08"}
        pages = [
            address("/usage", days="all"),
            address("/usage", bot="b", measure="tokens", **some_days),
        ]
        for page in pages:
            figures = list(figures_on(page))
            assert len(figures) > 15
            for link, told in figures:
                total, _ = list_at(link)
                assert told == {name: getattr(total, name) for name in told}, link
                assert total == by_sql(sql, asked(link)) == by_command(cli, asked(link)), link

        everyone = {"1", "2", "3", "77", "Ann", "Émile Zola", "sam"}
        assert {key for (key,) in sql("SELECT person FROM history_log")} == {None, *everyone}
        people = [asked(link) for link in links(pages[0]) if "person" in asked(link)]
        assert {(each["bot"], each["person"]) for each in people} == set(
            sql("SELECT bot, person FROM history_usage WHERE person IS NOT NULL")
        )
        filters = [{"person": key} for key in everyone] + [{"guild": "g"}, {"bot": "a"}, {}]
        for given in [each | more for each in filters for more in ({}, some_days)]:
            total, conversations = list_at(address(**given))
            assert total == by_sql(sql, given) == by_command(cli, given), given
            if given.keys() - {"bot"}:
                query = f"""
                    SELECT bot, channel FROM history_log WHERE {conditions(given, "sent_at")}
                    UNION SELECT bot, channel FROM history_usage
                    WHERE {conditions(given, "called_at")} AND channel IS NOT NULL
                """
                assert conversations == sorted(sql(query)), given
        assert list_at(address(owner=1, bot="a")) == (Sum(), [("a", "silent")])
        owned = list_at(address(owner=3))
        assert (owned[0].calls, len(owned[1])) == (
            sql("SELECT COUNT(*) FROM history_usage WHERE channel = 'owned'")[0][0],
            2,
        )

        [suggested] = re.findall('class="command"><code>(.*?)<', get(pages[1]).text)
        arguments = [
            url if each == "URL" else each for each in shlex.split(html.unescape(suggested))
        ]
        printed = json.loads(command(*arguments[1:], "--json").stdout)
        assert added(map(sum_of_row, printed)) == by_sql(sql, {"bot": "b"} | some_days)
