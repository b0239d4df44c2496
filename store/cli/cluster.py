"""The command that shards a store over a Citus cluster."""

import sys
import time
from typing import Annotated

import typer

from store.cli.options import Db, open_store
from store.cli.output import say
from store.db import sharding
from store.db.engine import waiting
from store.db.engine.address import SqliteAddress
from store.db.engine.backend import Backend, Link, explained
from store.db.engine.database import Database
from store.errors import InvalidInputError, UnavailableError
from store.sync import database_of

app = typer.Typer()

_RETRIES = 10
_PAUSE = 0.5  # in which the calls that queued behind an attempt get through


@app.command()
def distribute(
    ctx: typer.Context,
    shards: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=sharding.MOST_SHARDS,
            help="How many shards. Defaults to the server's citus.shard_count.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    db: Db = None,
) -> None:
    """Shard the store by channel over the workers of a Citus cluster. It is safe to repeat."""
    database = database_of(open_store(ctx, db, None, create=True))
    if isinstance(database.address, SqliteAddress):
        raise InvalidInputError(
            "Only PostgreSQL with Citus can be distributed. Move there first, with: "
            "history-store copy FILE URL"
        )
    wanted = waiting.in_thread(lambda: _plan(database, shards)).result()
    size = f"{wanted.shards} shards on {', '.join(wanted.workers)}"
    if not wanted.unsharded:
        say(f"The store is distributed already: {size}.")
        return
    say(
        f"This {'would lock' if dry_run else 'locks'} history_keys, {', '.join(wanted.unsharded)} "
        f"against reads and writes, until their rows are copied to {size}."
    )
    sys.stdout.flush()
    if not dry_run:
        _distribute(database, shards)
        say("Distributed.")


def _plan(database: Database, shards: int | None) -> sharding.Layout:
    """On a connection of its own, since the store's first call would create the tables."""
    backend, found = database.backend, []

    def plan(link: Link) -> None:
        found.append(sharding.plan(link.conn, shards))

    try:
        backend.serve(False, database.timeout, plan)
    except Exception as error:
        raise explained(backend, error)  # noqa: B904
    return found[0]


def _distribute(database: Database, shards: int | None) -> None:
    def attempt(_backend: Backend, link: Link) -> None:
        with link.migrating():
            sharding.distribute(link.conn, shards)
        with link.migrating():
            sharding.install_function(link.conn)

    for _ in range(_RETRIES):
        try:
            return database.maintain(attempt).result()
        except UnavailableError:  # a running bot held one of the tables
            time.sleep(_PAUSE)
    return database.maintain(attempt).result()
