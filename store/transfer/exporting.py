"""Exporting one bot's history from one snapshot."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import IO, Any

from sqlalchemy import Connection

from store import inputs
from store.db import sharding
from store.db.engine.address import SqliteAddress
from store.db.transfer import dumps
from store.db.transfer.records import Record
from store.errors import InvalidInputError
from store.progress import Progress, told
from store.sync import Store, database_of
from store.transfer import archive, tables, training
from store.values import Id

_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet"}
# Excel reads a CSV as UTF-8 only if it starts with a byte-order mark. Parquet is bytes.
_ENCODINGS = {"csv": "utf-8-sig", "parquet": None}


def export(
    history: Store,
    file: str | PathLike[str] | IO[Any],
    *,
    format: str | None = None,
    channel: Id | None = None,
    author_id: Id | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    progress: Progress | None = None,
) -> int:
    """Write lossless "jsonl", "csv" or "parquet" for analysis, or "openai" for fine-tuning.

    With no `format`, the file's suffix decides, and else it is "jsonl". Returns how many messages.
    """
    writers: dict[str, Callable[..., int]] = {
        "jsonl": write_archive,
        "csv": tables.write_csv,
        "parquet": tables.write_parquet,
        "openai": training.write_conversations,
    }
    suffix = Path(file).suffix.lower() if isinstance(file, str | PathLike) else ""
    format = format or _BY_SUFFIX.get(suffix, "jsonl")
    if format not in writers:
        raise InvalidInputError(f"format must be one of: {', '.join(writers)}.")
    if format == "parquet" and isinstance(file, io.TextIOBase):
        raise InvalidInputError("Parquet is not text. Give a file's name, such as log.parquet.")
    wanted = dumps.ExportFilter(
        None if channel is None else inputs.identifier(channel, "channel"),
        None if author_id is None else inputs.identifier(author_id, "author_id"),
        inputs.moment(since, "since"),
        inputs.moment(until, "until"),
    )
    database = database_of(history)

    def write(out: IO[Any]) -> int:
        return database.read_long(writers[format], history.bot, wanted, out, progress).result()

    if not isinstance(file, str | PathLike):
        return write(file)
    address = database.address
    if isinstance(address, SqliteAddress) and _is_part_of(Path(file), Path(address.name)):
        raise InvalidInputError(f"{file} belongs to the store itself. Export to another file.")
    with _replacing(Path(file), _ENCODINGS.get(format, "utf-8")) as out:
        return write(out)


def _is_part_of(file: Path, store: Path) -> bool:
    """SQLite keeps the latest writes in files beside the database."""
    endings = ("", "-wal", "-shm", "-journal")
    return os.path.realpath(file) in (f"{store.resolve()}{ending}" for ending in endings)


def write_archive(
    conn: Connection, bot: str, wanted: dumps.ExportFilter, out: IO[str], progress: Progress | None
) -> int:
    sharding.read_each_worker_once(conn)
    messages = 0

    def records() -> Iterator[Record]:
        nonlocal messages
        for record in told(dumps.records(conn, bot, wanted), "Exporting", progress):
            messages += record["type"] == "message"
            yield record

    out.writelines(archive.lines(records()))
    return messages


@contextmanager
def _replacing(path: Path, encoding: str | None) -> Iterator[IO[Any]]:
    """A private file that takes its name once it is whole, so a failure spoils no earlier one."""
    mode, newline = ("w", "") if encoding else ("wb", None)
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            with path.open(mode, encoding=encoding, newline=newline) as out:
                yield out
            return
        target = Path(os.path.realpath(path))
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with os.fdopen(descriptor, mode, encoding=encoding, newline=newline) as out:
                yield out
                out.flush()
                os.fsync(descriptor)
            Path(name).replace(target)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be written ({error.strerror}).") from error
