"""The command that brings history in."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from store.cli.options import Bot, Db, Json, open_store, shared_options
from store.cli.output import print_json, say
from store.cli.progress import shown_progress
from store.db.engine import address
from store.errors import InvalidInputError
from store.importers.opening import look_for_assistant
from store.importers.options import Options
from store.importers.targets import told_apart
from store.transfer.importing import Run

app = typer.Typer()


def _option(text: str, metavar: str) -> object:
    return typer.Option(help=text, metavar=metavar)


@app.command("import")
def import_files(
    ctx: typer.Context,
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Files, folders, zip archives or database URLs."),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show, and store nothing.")] = False,
    assistant: Annotated[
        list[str] | None, _option("Your bot's name or id. May be repeated.", "NAME")
    ] = None,
    no_assistant: Annotated[
        bool, typer.Option("--no-assistant", help="No speaker is your bot.")
    ] = False,
    format: Annotated[
        str | None, _option("Such as chatgpt, slack or whatsapp. Recognised if left out.", "NAME")
    ] = None,
    table: Annotated[str | None, _option("Which table of a database to read.", "NAME")] = None,
    shape: Annotated[str | None, _option("pairs, messages or alternating.", "SHAPE")] = None,
    field: Annotated[
        list[str] | None,
        _option("A field's name, as in text=Body. May be repeated.", "OURS=THEIRS"),
    ] = None,
    channel: Annotated[str | None, _option("The channel, for one conversation.", "KEY")] = None,
    encoding: Annotated[str | None, _option("If it is not UTF-8 or UTF-16.", "NAME")] = None,
    timezone: Annotated[
        str | None, _option("Of times that have none. UTC otherwise.", "ZONE")
    ] = None,
    date_order: Annotated[str | None, _option("dmy, mdy or ymd.", "ORDER")] = None,
    append: Annotated[
        bool, typer.Option("--append", help="Add behind messages that are newer.")
    ] = False,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Import a chat product's export, another store's database, or your bot's own files."""
    if assistant and no_assistant:
        raise InvalidInputError("Give --assistant or --no-assistant, not both.")
    if any("=" not in pair for pair in field or ()):
        raise InvalidInputError("--field takes OURS=THEIRS, as in --field text=Body.")
    if dry_run and _is_missing(shared_options(ctx, db, bot).db):
        db = ":memory:"  # a dry run leaves no file behind
    ours = False if no_assistant else assistant or None
    fields = dict(pair.split("=", 1) for pair in field or ())
    options = Options(shape, ours, channel, fields, timezone, date_order, format, table)
    targets = told_apart(files)
    if len(targets) > 1:
        options = look_for_assistant(targets, options, encoding)
    run = Run(open_store(ctx, db, bot, create=True), options, encoding, append, dry_run)
    reports = []
    for target in targets:
        with shown_progress() as progress:
            report = run.bring_in(target, progress)
        if as_json:
            preview = [message._asdict() for message in report.preview]
            reports.append({"file": target.name} | asdict(report) | {"preview": preview})
        else:
            say(f"{target.name}\n{report}".replace("\n", "\n  "))
    if as_json:
        print_json(reports)


def _is_missing(url: str | None) -> bool:
    where = address.parse(url)
    return isinstance(where, address.SqliteAddress) and not Path(where.name).exists()
