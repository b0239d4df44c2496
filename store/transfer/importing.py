"""Importing files, folders and databases, whoever wrote them."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import tzinfo
from os import PathLike
from pathlib import Path
from typing import Literal, TextIO

from sqlalchemy import Connection

from store.db.transfer import dumps, imports, restores
from store.errors import InvalidInputError
from store.importers.databases import is_database
from store.importers.files.text import open_text
from store.importers.opening import not_text, read_target
from store.importers.options import Options
from store.importers.targets import ImportPath
from store.importers.values import ImportReport, Reading
from store.progress import Progress
from store.sync import Store, database_of
from store.transfer import archive
from store.values import Id


class _DryRunError(Exception):
    """Rolls back a dry run."""


def import_file(
    history: Store,
    file: str | PathLike[str],
    *,
    format: str | None = None,
    table: str | None = None,
    shape: str | None = None,
    assistant: Id | Sequence[Id] | Literal[False] | None = None,
    channel: Id | None = None,
    fields: Mapping[str, str] | None = None,
    timezone: str | tzinfo | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    append: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Import a file, a folder, a zip archive or a database's URL, all or nothing."""
    options = Options(shape, assistant, channel, fields, timezone, date_order, format, table)
    run = Run(history, options, encoding, append, dry_run)
    return run.bring_in(ImportPath.of(file), progress)


@dataclass
class Run:
    """What the imports of one command have in common."""

    history: Store
    options: Options
    encoding: str | None
    append: bool
    dry_run: bool

    def bring_in(self, target: ImportPath, progress: Progress | None) -> ImportReport:
        database = database_of(self.history)
        with _naming(target.name, self.encoding), _rereadable(target) as target:
            if target.is_file(database.address):
                raise InvalidInputError(
                    "This is also the file that would be written to. Give the store a file of its "
                    "own, as in --db new.db."
                )
            if target.path and _is_export(target.path, self.encoding):
                return self._restore(target.path, progress)
            return imports.store(
                database,
                self.history.bot,
                read_target(target, self.options, self.encoding),
                self.history.scope.prices,
                append=self.append,
                dry_run=self.dry_run,
                progress=progress,
            )

    def _restore(self, path: Path, progress: Progress | None) -> ImportReport:
        if self.options.channel is not None:
            raise InvalidInputError("An export keeps its channels. Use another --bot instead.")
        counts = imports.ImportCounts(Reading(), progress)

        def restore(conn: Connection, text: TextIO) -> None:
            version, lines = archive.read(text)
            counts.reading.shapes.add(f"history-store export, version {version}")
            restores.restore(
                conn, self.history.bot, lines, counts, append=self.append, has_links=version >= 3
            )
            if self.dry_run:
                raise _DryRunError

        with open_text(path, self.encoding) as text, suppress(_DryRunError):
            database_of(self.history).write(restore, text).result()
        return counts.report(self.dry_run)


def _is_export(path: Path, encoding: str | None) -> bool:
    if path.is_dir() or is_database(path):
        return False
    try:
        with open_text(path, encoding) as text:
            head = text.read(1000).lstrip()
    except UnicodeError:
        return False  # a binary file, or else the readers will say so
    if head.startswith(",".join(dumps.LOG_COLUMNS)):
        raise InvalidInputError("A CSV export is for analysis. Import the JSON Lines export.")
    return archive.is_start(head)


@contextmanager
def _rereadable(target: ImportPath) -> Iterator[ImportPath]:
    """A file is read more than once, which a pipe does not allow."""
    path = target.path
    if path is None or path.is_file() or path.is_dir():
        yield target
        return
    with path.open("rb") as pipe, tempfile.TemporaryDirectory() as folder:
        with Path(folder, path.name).open("wb") as kept:
            shutil.copyfileobj(pipe, kept)
        yield ImportPath.of(Path(folder, path.name))


@contextmanager
def _naming(name: str, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{name}: {error}") from None
    except UnicodeError:
        raise InvalidInputError(f"{name}: {not_text(encoding)}") from None
    except OSError as error:
        raise InvalidInputError(f"{name}: It cannot be read ({error.strerror}).") from error
