"""Commands for analysts."""

import json
import sys
from dataclasses import asdict, fields
from datetime import date, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from store import analytics, inputs
from store.analytics import formats
from store.cli.options import Bot, Db, Json, Since, Until, Zone, open_store, shared_options
from store.cli.output import print_json, print_table, say, warn
from store.cli.rows import json_value, print_csv, print_objects
from store.db.analytics import people, pricing, readonly, spending
from store.db.analytics.people import Person
from store.db.analytics.periods import Period
from store.db.analytics.selection import Selection
from store.db.analytics.spending import Grouping, Spending
from store.db.engine.database import Database
from store.errors import InvalidInputError
from store.providers.prices import Prices
from store.sync import database_of

app = typer.Typer()

TABLE_ROWS = 1000
TIMEOUT = 300
_PAGE_SUFFIXES = (".html", ".htm")


Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Days = Annotated[int | None, typer.Option(min=1, help="The last so many days, today included.")]


# A query that starts with a comment looks like an option.
@app.command(context_settings={"ignore_unknown_options": True})
def sql(
    ctx: typer.Context,
    query: Annotated[str, typer.Argument(help="One statement, or - to read standard input.")],
    as_csv: Csv = False,
    as_json: Json = False,
    timeout: Annotated[float, typer.Option(help="Give up after so many seconds.")] = TIMEOUT,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Run a query that cannot write. Start from the view history_log."""
    _one_format(as_csv, as_json)
    database, _ = _open(ctx, db, bot, timeout)
    if shared_options(ctx, db, bot).bot is not None:
        warn("SQL sees every bot, whatever --bot says. Filter on the column `bot`.")
    with readonly.query(database, sys.stdin.read() if query == "-" else query) as (columns, rows):
        if as_csv:
            print_csv(columns, rows)
        elif as_json:
            print_objects(columns, rows)
        else:
            print_table(columns, [list(map(json_value, row)) for row in islice(rows, TABLE_ROWS)])
            if next(rows, None) is not None:
                warn(f"These are the first {TABLE_ROWS:,} rows. For all, add --csv or --json.")


@app.command()
def usage(
    ctx: typer.Context,
    by: Annotated[Grouping, typer.Option(help="What each row stands for.")] = "day",
    since: Since = None,
    until: Until = None,
    days: Days = None,
    timezone: Zone = None,
    as_csv: Csv = False,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Total the tokens, cache share and cost of model calls."""
    _one_format(as_csv, as_json)
    database, name = _open(ctx, db, bot)
    selection = Selection(name, _period(since, until, days, timezone))
    totals = database.read(spending.totals, selection, by).result()
    heads, keys = [str(by)], [[key] for key in totals]
    if by == "author":
        names = database.read(people.names, [Person(name, key) for key in totals if key]).result()
        heads, keys = [by, "name"], [[key, names.get(Person(name, key))] for key in totals]
    groups = list(zip(keys, totals.values(), strict=True))
    if as_csv or as_json:
        columns = [*heads, *(field.name for field in fields(Spending)), "cache_share"]
        rows = ([*key, *asdict(spent).values(), spent.cache_share] for key, spent in groups)
        (print_csv if as_csv else print_objects)(columns, rows)
    elif groups:
        _print_usage(heads, groups)
    else:
        when = " in this period" if selection.period.is_limited else ""
        say(f"No model calls are recorded for the bot '{name}'{when}. For another, give --bot.")


@app.command()
def price(
    ctx: typer.Context,
    prices: Annotated[
        Path | None,
        typer.Option(help='JSON, in dollars per million: {"MODEL": {"input": 1, "output": 5}}'),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Change nothing.")] = False,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Fill in the cost of model calls that have none."""
    try:
        rates = Prices(json.loads(prices.read_bytes()) if prices else None)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidInputError(f"{prices} is not JSON: {error}") from error
    done = pricing.fill_prices(*_open(ctx, db, bot), rates, dry_run)
    left = sorted(done.unpriced.items(), key=lambda item: (-item[1], item[0] or ""))
    if as_json:
        print_json(vars(done) | {"unpriced": [{"model": m, "calls": n} for m, n in left]})
        return
    verb = "Would price" if dry_run else "Priced"
    say(f"{verb} {formats.counted(done.priced, 'call')}, at {formats.dollars(done.cost_usd)}.")
    if left:
        say("These have no known price, or no token counts. Give your own prices with --prices.")
        print_table(("model", "calls"), ((model or "(none)", calls) for model, calls in left))


@app.command()
def report(
    ctx: typer.Context,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="The page to write.")
    ] = Path("report.html"),
    since: Since = None,
    until: Until = None,
    days: Days = None,
    timezone: Zone = None,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Draw activity, cost and failures on one self-contained page."""
    if output.is_file() and output.stat().st_size and output.suffix.lower() not in _PAGE_SUFFIXES:
        raise InvalidInputError(f"{output} exists and is no .html file. Choose another name.")
    database, name = _open(ctx, db, bot)
    page = analytics.report(database, Selection(name, _period(since, until, days, timezone)))
    output.write_text(page, encoding="utf-8")
    say(f"Wrote {output}.")


def _open(ctx: typer.Context, db: Db, bot: Bot, timeout: float = TIMEOUT) -> tuple[Database, str]:
    history = open_store(ctx, db, bot, timeout=timeout)
    return database_of(history), history.bot


def _one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise typer.BadParameter("give --csv or --json, not both.")


def _period(since: Since, until: Until, days: Days, timezone: Zone) -> Period:
    zone = inputs.zone(timezone)
    if days is not None and (since or until):
        raise typer.BadParameter("give --days, or --since and --until, not both.")
    if days is not None:
        return Period.of_last(days, zone)
    first = since.date() if since else None
    if until and until.date() <= (first or date.min):
        raise InvalidInputError(
            f"The period is empty: until ({until.date()}) is not included, "
            f"so it must be later than since ({first or date.min})."
        )
    return Period(first, until.date() - timedelta(1) if until else None, zone)


def _print_usage(heads: list[str], groups: list[tuple[list[Any], Spending]]) -> None:
    overall = Spending.sum(spent for _, spent in groups)
    labels = [["(none)" if key is None else key, *rest] for (key, *rest), _ in groups]
    labels.append(["total", None][: len(heads)])
    measures = ("calls", "input", "cache read", "cache write", "output", "cache %", "cost $")
    print_table(
        (*heads, *measures, "unpriced"),
        (
            [*label, *_measures(spent)]
            for label, spent in zip(labels, [*(s for _, s in groups), overall], strict=True)
        ),
    )
    if overall.unpriced_calls:
        calls = formats.counted(overall.unpriced_calls, "unpriced call")
        say(f"The cost leaves out {calls}. To fill in prices, run: history-store price")


def _measures(spent: Spending) -> list[object]:
    *counts, cost, unpriced = asdict(spent).values()
    share = None if spent.cache_share is None else Decimal(f"{spent.cache_share * 100:.1f}")
    return [*counts, share, None if cost is None else Decimal(f"{cost:.6f}"), unpriced]
