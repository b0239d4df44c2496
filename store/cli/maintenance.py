"""Commands that look after a store: erasing from it, and checking it."""

import re
import sys
from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

import typer

from store.cli.options import Author, Bot, Db, Guild, Json, open_store
from store.cli.output import print_json, print_table, say, warn
from store.db.analytics import checks
from store.db.erasure.forgetting import Erased
from store.errors import InvalidInputError
from store.sync import database_of

app = typer.Typer()

# No "m", which could be taken for minutes or for months.
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


@app.command()
def forget(
    ctx: typer.Context,
    author: Author = None,
    channel: Annotated[str | None, typer.Option(metavar="ID", help="A channel.")] = None,
    guild: Guild = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Such as 12h, 90d or 8w.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    scrub: Annotated[
        bool, typer.Option(help="Rewrite a SQLite file now, or leave that to the next forget.")
    ] = True,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Erase, for good, what matches all the filters. Exits with 1 if traces remain."""
    if all(value is None for value in (author, channel, guild, older_than)):
        raise InvalidInputError("Say what to erase: --author, --channel, --guild or --older-than.")
    erase = partial(
        open_store(ctx, db, bot).forget,
        author_id=author,
        channel=channel,
        guild_id=guild,
        before=None if older_than is None else _ago(older_than),
    )
    if not (yes or dry_run):
        _confirm(f"This would erase {_listed(erase(dry_run=True))}.", as_json)
    erased = erase(dry_run=dry_run, scrub=scrub)
    if as_json:
        print_json(erased)
    else:
        say(f"{'This would erase' if dry_run else 'Erased'} {_listed(erased)}.")
    if erased.warning:
        warn(f"warning: {erased.warning}")
    if scrub and erased.scrubbed is False:
        raise typer.Exit(1)


@app.command()
def check(ctx: typer.Context, as_json: Json = False, db: Db = None, bot: Bot = None) -> None:
    """Verify the database and report on its set-up. Exits with 1 if it is damaged."""
    history = open_store(ctx, db, bot)
    database = database_of(history)
    findings = database.read(checks.examine, database.address, history.bot).result()
    if as_json:
        print_json(findings)
    else:
        print_table(("check", "status", "detail"), map(astuple, findings))
    if any(finding.status == "error" for finding in findings):
        raise typer.Exit(1)


def _ago(age: str) -> datetime:
    match = re.fullmatch(r"([0-9]+) ?([hdw])", age.strip().lower())
    if not match:
        raise InvalidInputError("--older-than takes hours, days or weeks, such as 12h, 90d or 8w.")
    try:
        return datetime.now(UTC) - timedelta(**{_UNITS[match[2]]: int(match[1])})
    except (OverflowError, ValueError):
        raise InvalidInputError("--older-than reaches back before the year 1.") from None


def _confirm(preview: str, as_json: bool) -> None:
    (warn if as_json else say)(preview)
    sys.stdout.flush()
    print("It cannot be undone. Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InvalidInputError("Nothing was erased. To erase without being asked, pass --yes.")


def _listed(erased: Erased) -> str:
    counts = (
        (erased.messages, "message", "messages"),
        (erased.channels, "whole channel", "whole channels"),
        (erased.summaries, "summary", "summaries"),
        (erased.facts, "fact", "facts"),
        (erased.preferences, "person's preferences", "people's preferences"),
    )
    found = [f"{count:,} {one if count == 1 else many}" for count, one, many in counts if count]
    return ", ".join(found) or "0 messages"
