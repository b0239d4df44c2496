"""Whole stores, with every bot in them."""

import tempfile
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import IO

from sqlalchemy import Connection

from store.db import sharding
from store.db.engine import address
from store.db.transfer import dumps, imports, restores
from store.errors import InvalidInputError, StorageError
from store.importers.databases import advice_if_foreign
from store.importers.values import Reading
from store.progress import Progress, told
from store.sync import Store, SyncHistoryStore, database_of
from store.transfer import archive
from store.transfer.exporting import write_archive


def copy(
    source: address.Url, target: address.Url, *, progress: Progress | None = None
) -> dict[str, int]:
    """Copy a snapshot, and commit it only if it reads back the same. Gives each bot's messages.

    The target may hold other bots, but none of the source's.
    """
    if advice := advice_if_foreign(address.parse(source)):
        raise InvalidInputError(advice)
    with (
        SyncHistoryStore(source, migrate=False) as old,
        SyncHistoryStore(target) as new,
        # Through a file, so that neither database waits for the other.
        tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as file,
    ):
        starts = database_of(old).read_long(_dump, file, progress).result()
        return database_of(new).write(_load, file, starts, progress).result()


def backup(history: Store, file: str | PathLike[str]) -> None:
    """A consistent copy of a SQLite store, which may be in use meanwhile."""
    database_of(history).backup(Path(file)).result()


def _dump(conn: Connection, file: IO[str], progress: Progress | None) -> dict[str, int]:
    """Writes an export for each bot, with a blank line after it, and gives where each starts."""
    sharding.read_each_worker_once(conn)
    starts = {}
    for bot in dumps.bots(conn):
        starts[bot] = file.tell()
        write_archive(conn, bot, dumps.ExportFilter(), file, progress)
        file.write("\n")
    return starts


def _load(
    conn: Connection, file: IO[str], starts: dict[str, int], progress: Progress | None
) -> dict[str, int]:
    if taken := sorted(starts.keys() & dumps.bots(conn)):
        raise InvalidInputError(
            f"The target already holds history of the bot {taken[0]!r}. Copy to an empty "
            "database or, to merge the two, use export and import."
        )
    copied = {}
    for bot, start in starts.items():
        counts = imports.ImportCounts(Reading(), progress)
        file.seek(start)
        _, lines = archive.read(iter(file.readline, "\n"))
        restores.restore(conn, bot, lines, counts)
        copied[bot] = counts.roles.total()

        file.seek(start)
        stored = archive.lines(
            told(dumps.records(conn, bot, dumps.ExportFilter()), "Verifying", progress)
        )
        if any(ours != theirs for ours, theirs in zip_longest(iter(file.readline, "\n"), stored)):
            raise StorageError(
                f"The copy of the bot {bot!r} did not read back the same, so it was undone. "
                "Check that nothing else writes to the target, and that it stores UTF-8."
            )
    return copied
