"""Commands that write and read the log."""

import sys
from dataclasses import asdict
from operator import attrgetter
from typing import Annotated

import typer

from store import inputs
from store.cli import transcript
from store.cli.options import Author, Bot, Db, Guild, Json, Owner, Since, Until, Zone, open_store
from store.cli.output import print_json, print_messages, print_table, say, warn
from store.db import sharding
from store.db.engine import address, schema
from store.errors import InvalidInputError
from store.importers.databases import advice_if_foreign
from store.sync import database_of

app = typer.Typer()

_CHANNEL_COLUMNS = {
    "channel": "channel",
    "dm": "dm",
    "guild_id": "guild",
    "messages": "messages",
    "tokens": "tokens",
    "first_at": "first (UTC)",
    "last_at": "last (UTC)",
}
_RARER_COLUMNS = {"owner_id": "owner", "title": "title"}  # shown if any channel has one


@app.command()
def add(
    ctx: typer.Context,
    channel: str,
    text: Annotated[str, typer.Argument(help="The message, or - to read standard input.")],
    role: Annotated[str, typer.Option(help="user, assistant or system.")] = "user",
    author: Annotated[str | None, typer.Option(help="The speaker's name.")] = None,
    author_id: Annotated[str | None, typer.Option(help="The speaker's id.")] = None,
    message_id: Annotated[str | None, typer.Option(help="Stored once in a channel.")] = None,
    dm: Annotated[bool | None, typer.Option(help="Whether the channel is a DM.")] = None,
    guild_id: Annotated[str | None, typer.Option(help="The channel's server.")] = None,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Store a message."""
    message = open_store(ctx, db, bot, create=True).add(
        channel,
        sys.stdin.read().removesuffix("\n") if text == "-" else text,
        role=inputs.role(role),
        author=author,
        author_id=author_id,
        message_id=message_id,
        dm=dm,
        guild_id=guild_id,
    )
    if as_json:
        print_json(message)
    elif message:
        say(f"Stored as message {message.seq} of {message.channel}.")
    else:
        say("Nothing stored: the text is blank, or its id was seen before.")


@app.command()
def show(
    ctx: typer.Context,
    channel: str,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many.")] = 20,
    whole: Annotated[bool, typer.Option("--all", help="All, hidden ones included.")] = False,
    timezone: Zone = None,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Print a channel's last messages, with their tool calls, results and attachments."""
    history, zone = open_store(ctx, db, bot), inputs.zone(timezone)
    if as_json:
        found = list(history.messages(channel)) if whole else history.recent(channel, limit)
    else:
        found = transcript.with_all_parts(history, channel, None if whole else limit)
    found = [transcript.in_zone(message, zone) for message in found]
    if as_json:
        print_json(found)
    elif found:
        print_messages(found, zone=zone)
    elif not whole and history.stats(channel).messages:
        warn(f"No visible messages in {channel}. To see the hidden ones too, add --all.")
    else:
        warn(f"No messages in {channel}. To list the channels, run: history-store channels")


@app.command()
def channels(
    ctx: typer.Context,
    owner: Owner = None,
    guild: Guild = None,
    newest_first: Annotated[bool, typer.Option("--newest-first", help="By activity.")] = False,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, help="How many.")] = None,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Go on from a cursor that --json gave.")
    ] = None,
    search: Annotated[str | None, typer.Option(help="Words that the title must hold.")] = None,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """List the channels."""
    found = open_store(ctx, db, bot).channels(
        owner_id=owner,
        guild_id=guild,
        newest_first=newest_first,
        limit=limit,
        after=after,
        search=search,
    )
    if as_json:
        print_json(found)
        return
    columns = _CHANNEL_COLUMNS | {
        name: head for name, head in _RARER_COLUMNS.items() if any(map(attrgetter(name), found))
    }
    print_table(list(columns.values()), map(attrgetter(*columns), found))


@app.command()
def stats(
    ctx: typer.Context,
    channel: Annotated[str | None, typer.Argument()] = None,
    author: Author = None,
    guild: Guild = None,
    since: Since = None,
    until: Until = None,
    timezone: Zone = None,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Count messages, tokens and cost, in one channel or in all."""
    zone = inputs.zone(timezone)
    start, end = (day and day.replace(tzinfo=zone) for day in (since, until))
    totals = open_store(ctx, db, bot).stats(
        channel, author_id=author, guild_id=guild, since=start, until=end
    )
    if as_json:
        print_json(totals)
    else:
        print_table(("", "total"), ((k.replace("_", " "), v) for k, v in asdict(totals).items()))


@app.command()
def migrate(
    ctx: typer.Context,
    alongside: Annotated[
        bool, typer.Option("--alongside", help="Add the tables to another program's SQLite file.")
    ] = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Create the schema, or upgrade it to this release's."""
    database = database_of(open_store(ctx, db, bot, create=True))
    if not alongside and (advice := advice_if_foreign(database.address)):
        # A server is often shared with the application's own tables. A file seldom is.
        if isinstance(database.address, address.SqliteAddress):
            raise InvalidInputError(f"{advice} (or give --alongside, to keep both in this file).")
        warn(advice)
    database.write(sharding.install_function).result()
    revision = database.read(schema.revision).result()
    say(f"{database.address.name} is at schema {revision}.")
