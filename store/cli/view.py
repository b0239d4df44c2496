"""The command that opens the viewer."""

import sys
import threading
import webbrowser
from typing import Annotated

import typer

from store import inputs, viewer
from store.cli.options import Bot, Db, Zone, shared_options
from store.cli.output import say, warn

app = typer.Typer()


@app.command()
def view(
    ctx: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Whether to open the page.")] = True,
    timezone: Zone = None,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Read and search conversations in a browser. It changes nothing in them."""

    def announce(address: str) -> None:
        say(address)
        sys.stdout.flush()
        warn("Whoever has this address can read the history from this machine. Ctrl+C stops.")
        if browser:  # one that runs in the terminal returns only when it is closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    where = shared_options(ctx, db, bot)
    viewer.serve(where.db, where.bot, inputs.zone(timezone), port, announce)
