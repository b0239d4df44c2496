"""The `history-store` command."""

import io
import os
import re
import sys
from collections.abc import Sequence

import typer

from store.cli import (
    analysis,
    cluster,
    context,
    importing,
    log,
    maintenance,
    search,
    transfer,
    view,
)
from store.cli.options import Bot, Db, SharedOptions
from store.cli.output import warn
from store.errors import HistoryError

app = typer.Typer(add_completion=False)
for group in (log, context, search, view, analysis, importing, transfer, maintenance, cluster):
    app.add_typer(group.app)


@app.callback()
def _shared(ctx: typer.Context, db: Db = None, bot: Bot = None) -> None:
    """Durable conversation memory for LLM bots."""
    ctx.obj = SharedOptions(db, bot)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status. An error is printed as one line."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = app(arguments or ["--help"], prog_name="history-store", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except typer.Abort:
        return _fail("Stopped.")
    except typer.TyperException as error:
        return _fail(_with_hint(error.format_message()), error.exit_code)
    except (HistoryError, OSError, UnicodeDecodeError) as error:
        return _fail(str(error))
    return status or 0


def _with_hint(mistake: str) -> str:
    if re.match(r"No such option\W+-\d", mistake):  # the ids of Telegram's groups are negative
        return "An argument starts with a minus. Give the options, then --, then the arguments."
    return mistake


def _fail(reason: str, status: int = 1) -> int:
    warn(f"error: {' '.join(reason.splitlines())}")
    return status
