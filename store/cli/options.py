"""The options that commands share, and the store that they name."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import typer

from store.sync import SyncHistoryStore

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        help="A file or a database URL. Defaults to $HISTORY_STORE_URL, then history.db.",
    ),
]
Bot = Annotated[
    str | None, typer.Option("--bot", metavar="NAME", help="Whose history, where bots share one.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Zone = Annotated[
    str | None,
    typer.Option("--timezone", metavar="ZONE", help="Such as Europe/Paris. The default is UTC."),
]
Author = Annotated[
    str | None, typer.Option("--author", "--author-id", metavar="ID", help="A person's id.")
]
Owner = Annotated[
    str | None, typer.Option("--owner", "--owner-id", metavar="ID", help="Whose channels.")
]
Guild = Annotated[str | None, typer.Option("--guild", "--guild-id", metavar="ID", help="A server.")]


def _day_option(meaning: str) -> Any:
    return typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=meaning)


Since = Annotated[datetime | None, _day_option("The first day.")]
Until = Annotated[datetime | None, _day_option("Stop before this day.")]


@dataclass
class SharedOptions:
    """`--db` and `--bot`, which may stand before the command as well as after it."""

    db: str | None = None
    bot: str | None = None


def shared_options(ctx: typer.Context, db: str | None, bot: str | None) -> SharedOptions:
    earlier = ctx.ensure_object(SharedOptions)
    return SharedOptions(earlier.db if db is None else db, earlier.bot if bot is None else bot)


def open_store(
    ctx: typer.Context, db: str | None, bot: str | None, *, create: bool = False, **options: Any
) -> SyncHistoryStore:
    """The store, until the command ends. Without `create`, a mistyped path is an error."""
    where = shared_options(ctx, db, bot)
    name = "default" if where.bot is None else where.bot
    return ctx.with_resource(SyncHistoryStore(where.db, bot=name, migrate=create, **options))
