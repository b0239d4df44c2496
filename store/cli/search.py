"""The commands that search the log and list a person's facts."""

from typing import Annotated

import typer

from store.cli.options import Author, Bot, Db, Guild, Json, Owner, open_store
from store.cli.output import print_json, print_messages, print_table, warn

app = typer.Typer()


@app.command()
def search(
    ctx: typer.Context,
    words: Annotated[list[str], typer.Argument(help="A message must hold them all.")],
    channel: Annotated[str | None, typer.Option(help="Look in this channel alone.")] = None,
    author: Author = None,
    owner: Owner = None,
    guild: Guild = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many.")] = 10,
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Find messages by their words, best first."""
    found = open_store(ctx, db, bot).search(
        " ".join(words),
        channel=channel,
        limit=limit,
        author_id=author,
        owner_id=owner,
        guild_id=guild,
    )
    if as_json:
        print_json(found)
    elif found:
        print_messages(found, with_channel=True)
    else:
        warn("No message holds all of those words.")


@app.command()
def facts(
    ctx: typer.Context,
    author: Annotated[str, typer.Argument(help="The person's id.")],
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """List what the bot remembers about a person, newest first."""
    found = open_store(ctx, db, bot).facts(author)
    if as_json:
        print_json(found)
    elif found:
        rows = ((fact.key, fact.at, fact.channel, fact.everywhere, fact.text) for fact in found)
        print_table(["Key", "Saved", "From", "Everywhere", "Fact"], rows)
    else:
        warn("There are no facts about that person.")
