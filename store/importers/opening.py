"""The way in: from a path, a URL or a live value to the reader that knows it."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from store.db.engine import address
from store.errors import InvalidInputError
from store.importers import databases, recognition
from store.importers.files import csv_files, folders, json_files, pickles
from store.importers.files.text import TextFile
from store.importers.lines import NoHistoryError, at_place
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat
from store.importers.targets import ImportPath
from store.importers.values import ImportEntry, Reading

_MAX_NAMED = 8
_OTHER_FILES = "files that are not chats"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_PACKED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!\x1a")
_UNREAD = {
    _PACKED: "compressed. Unpack it first",
    _ZIP: "a zip archive among other files. Import it by itself",
    (b"PAR1",): "Parquet. Save it as JSON Lines or CSV",
    (b"\xd0\xcf\x11\xe0",): "a workbook or a document. Save it as CSV",
}
_WEB_PAGE = re.compile(r"\s*<(!doctype html|html)", re.IGNORECASE)


def read_data(data: object, options: Options, stem: str = "imported") -> Reading:
    """`stem` is the channel of a conversation that has no key."""
    reading = Reading()
    reading.entries = recognition.entries(Source.of(data, stem), options, reading)
    return reading


def read_target(target: ImportPath, options: Options, encoding: str | None = None) -> Reading:
    """`target` is a file, a folder, a zip archive or a database."""
    reading = Reading()
    reading.entries = _Reader(options, encoding, reading).entries(target)
    return reading


def look_for_assistant(
    targets: Iterable[ImportPath], options: Options, encoding: str | None = None
) -> Options:
    """Options that let `--assistant` match nobody in a file, if it matches in one of these."""
    if not options.assistants or options.assistant_is_known:
        return options
    lenient = replace(options, assistant_is_known=True)
    for target in targets:
        if target.path and not (target.path.is_file() or target.path.is_dir()):
            continue  # a pipe can be read only once
        reading = Reading()
        entries = _Reader(lenient, encoding, reading).entries(target)
        with closing(entries), suppress(InvalidInputError, UnicodeError, OSError):
            if any(reading.assistant_spoke for _ in entries):
                return lenient
    return options


@dataclass
class _Reader:
    options: Options
    encoding: str | None
    reading: Reading
    shared: dict[Any, Any] = field(default_factory=dict)

    def entries(self, target: ImportPath) -> Generator[ImportEntry, None, None]:
        path = target.path
        if path is None:
            assert target.server
            with databases.open_source(target.server, "", self.options, self.reading) as source:
                yield from recognition.entries(source, self.options, self.reading)
        elif path.is_dir():
            yield from self._folder(path)
        elif not databases.is_database(path) and _start(path).startswith(_ZIP):
            with folders.unpacked(path) as (folder, left):
                self.reading.skip(_OTHER_FILES, left)
                yield from self._folder(folder)
        else:
            with self._open(path, target.stem, self.reading) as source:
                self.reading.share = source.file.share_read if source.file else None
                yield from recognition.entries(source, self.options, self.reading)

    @contextmanager
    def _open(self, path: Path, stem: str, reading: Reading) -> Iterator[Source]:
        if databases.is_database(path):
            where = address.SqliteAddress(path)
            with databases.open_source(where, stem, self.options, reading) as source:
                yield source
        else:
            yield _source(path, stem, self.options, self.encoding, self.shared)

    def _folder(self, folder: Path) -> Iterator[ImportEntry]:
        everything = folders.files_in(folder)
        paths = list(filter(folders.may_hold_history, everything))
        self.reading.skip(_OTHER_FILES, len(everything) - len(paths))
        chosen = self._chosen(paths)
        passed = sorted(set(paths) - set(chosen))
        options = look_for_assistant(map(ImportPath.of, chosen), self.options, self.encoding)
        total, done = sum(path.stat().st_size for path in chosen), 0
        refusal = None
        for path in chosen:
            try:
                yield from self._member(path, folder, options, done, total)
            except NoHistoryError as error:
                passed.append(path)
                refusal = refusal or error
            done += path.stat().st_size
        if len(passed) == len(paths):
            raise refusal or NoHistoryError(
                "No file in it can hold history. If the product offers HTML or JSON, export JSON."
            )
        if passed:
            names = ", ".join(path.relative_to(folder).as_posix() for path in passed[:_MAX_NAMED])
            self.reading.skip(_OTHER_FILES, len(passed))
            self.reading.note(
                f"No chats were read from: {names}{' and more' * (len(passed) > _MAX_NAMED)}. "
                "If one of them holds a chat, import it by itself."
            )

    def _chosen(self, paths: list[Path]) -> list[Path]:
        """A product's export holds settings and uploads too, which are not for the guesser."""
        formats: dict[Path, SourceFormat] = {}
        broken = []
        for path in paths:
            try:
                with self._open(path, "", Reading()) as source:
                    if found := recognition.recognise(source, self.options, Reading()):
                        formats[path] = found[0]
            except (InvalidInputError, UnicodeError):
                broken.append(path)
        if not formats:
            return paths
        # A damaged file that is named like the chats is one of them, and must stop the import.
        patterns = set(map(_pattern, formats))
        chosen = [*formats, *(path for path in broken if _pattern(path) in patterns)]
        backwards = any(format.newest_file_first for format in formats.values())
        return chosen[::-1] if backwards else chosen

    def _member(
        self, path: Path, folder: Path, options: Options, done: int, total: int
    ) -> Iterator[ImportEntry]:
        relative = path.relative_to(folder)
        name, stem = relative.as_posix(), (relative.parent / folders.stem(path)).as_posix()
        part = self.reading.part()
        try:
            with self._open(path, stem, part) as source:
                file = source.file
                self.reading.share = lambda: (
                    (done + (file.size * (file.share_read() or 0) if file else 0)) / total
                )
                for entry in recognition.entries(source, options, part):
                    self.reading.assistant_spoke |= part.assistant_spoke
                    yield entry._replace(place=f"{name}: {entry.place}")
        except InvalidInputError as error:
            raise at_place(name, error) from None
        except UnicodeError:
            kind = NoHistoryError if path.suffix.lower() not in folders.TEXTS else InvalidInputError
            raise kind(f"{name}: {not_text(self.encoding)}") from None
        self.reading.absorb(part)


def _source(
    path: Path, stem: str, options: Options, encoding: str | None, shared: dict[Any, Any]
) -> Source:
    start = _start(path)
    if pickles.is_pickle(start, path):
        return Source.of(pickles.load(path.read_bytes()), stem)
    for marks, advice in _UNREAD.items():
        if start.startswith(marks):
            raise NoHistoryError(f"The file is {advice}.")
    file = TextFile(path, encoding)
    if not file.head.strip():
        raise NoHistoryError("The file is empty.")
    if _WEB_PAGE.match(file.head):
        raise NoHistoryError("The file is a web page. Export the chat again, and choose JSON.")
    source = Source(stem, file=file)
    if not recognition.is_text_format(source, options):
        is_data = json_files.holds_data(file)
        source = json_files.source(file, stem) if is_data else csv_files.source(file, stem, options)
    source.file, source.shared = file, shared
    return source


def not_text(encoding: str | None) -> str:
    return (
        f"It is not {encoding or 'UTF-8'} text. Name its encoding, as in --encoding cp1252, "
        "or save it as UTF-8."
    )


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(100)


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.name)
