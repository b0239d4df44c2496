"""Keeps other processes from deleting the WAL under one of our connections.

SQLite relies on POSIX locks, which belong to a process. Closing any descriptor of a file drops them
all, as `shutil.copy` does, and a forked child has none of those that it believes it inherited. The
next process to close the database then takes itself for the last, and deletes the WAL.

On Linux a guard repeats SQLite's locks as locks of an open file description, which last as long as
its own descriptors. Everywhere, it notices a WAL that was deleted, so that the write fails.
"""

import contextlib
import os
import sqlite3
import struct
import sys
from pathlib import Path

from store import threads
from store.errors import StorageError

_HAS_LOCKS = sys.platform == "linux"
# Each is a first byte and a length.
_DATABASE_IS_OPEN = (0x40000002, 510)  # SQLite's shared lock
_INDEX_IS_OPEN = (128, 1)  # in the -shm file. SQLite resets that file if nobody holds this
_WRITING = (200, 1)  # in the -shm file, and unused by SQLite. It keeps stores' writes apart

_FileId = tuple[int, int]


class _Descriptors:
    """To close one of ours would drop SQLite's locks too, so it is kept while the file is open."""

    def __init__(self) -> None:
        self._lock = threads.Lock()
        self._all: dict[int, _FileId] = {}
        self._spare: set[int] = set()

    def take(self, path: Path) -> int:
        file = _id(path.stat())
        with self._lock:
            descriptor = next((d for d in self._spare if self._all[d] == file), None)
            if descriptor is None:
                descriptor = os.open(path, os.O_RDWR)
                self._all[descriptor] = _id(os.fstat(descriptor))
            self._spare.discard(descriptor)
            return descriptor

    def give_back(self, descriptors: list[int]) -> None:
        with self._lock:
            self._spare.update(descriptors)
            if not (self._spare and (in_use := _open_files(but=self._spare))):
                return
            for descriptor in [d for d in self._spare if self._all[d] not in in_use]:
                self._spare.remove(descriptor)
                del self._all[descriptor]
                os.close(descriptor)

    def files_of_others(self) -> set[_FileId]:
        with self._lock:
            return _open_files(but=set(self._all))

    def close_inherited(self) -> None:
        """In a child. Its copies would keep the parent's locks alive after the parent's death."""
        for descriptor in self._all:
            os.close(descriptor)
        self._lock, self._all, self._spare = threads.Lock(), {}, set()


_descriptors = _Descriptors()
if _HAS_LOCKS:
    os.register_at_fork(after_in_child=_descriptors.close_inherited)


class WalGuard:
    """For one connection. `unlock` it before the connection closes, and `close` it afterwards."""

    def __init__(self, path: Path | None) -> None:
        self._path = path  # None: there is nothing to guard
        self._wal_path = f"{path}-wal"
        self._wal: _FileId | None = None
        self._held: list[int] = []  # the database's descriptor and the -shm file's

    @property
    def has_started(self) -> bool:
        return self._wal is not None

    @property
    def has_locks(self) -> bool:
        return bool(self._held)

    def start(self, driver: sqlite3.Connection) -> None:
        """It does nothing until the file is in WAL mode, and nothing more after that."""
        if self._wal or self._path is None:
            return
        driver.execute("PRAGMA schema_version").fetchall()  # a read makes SQLite take its locks
        if driver.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
            return
        index = Path(f"{self._path}-shm")
        open_files = _descriptors.files_of_others()
        if _id_at(self._path) in open_files and _id_at(index) not in open_files:
            raise self._lost()  # SQLite reuses the -shm file that the process has open already
        if _HAS_LOCKS and not self._held:
            try:
                for path, part in ((self._path, _DATABASE_IS_OPEN), (index, _INDEX_IS_OPEN)):
                    self._held.append(_descriptors.take(path))
                    _set_lock(self._held[-1], "F_RDLCK", part)
            except OSError:  # the file system has no such locks
                self.unlock()
                self.close()
        self._wal = _id_at(self._wal_path)

    def check(self) -> None:
        if self._wal and self._wal != _id_at(self._wal_path):
            raise self._lost()

    def try_to_write(self) -> bool:
        """False while a store in another process is writing."""
        try:
            if self._held:
                _set_lock(self._held[1], "F_WRLCK", _WRITING)
        except BlockingIOError:
            return False
        return True

    def end_write(self) -> None:
        if self._held:
            _set_lock(self._held[1], "F_UNLCK", _WRITING)

    def unlock(self) -> None:
        """If this connection is the last, SQLite can then fold the WAL into the file."""
        for descriptor in self._held:
            with contextlib.suppress(OSError):
                _set_lock(descriptor, "F_UNLCK", (0, 0))

    def close(self) -> None:
        held, self._held = self._held, []
        _descriptors.give_back(held)

    def _lost(self) -> StorageError:
        return StorageError(
            f"The WAL of {self._path} was deleted while this process had it open, so a write would "
            "be lost. Close the store and the process's other connections to that file, and call "
            "again. Do not copy a live file, or fork while a connection of your own has it open."
        )


def _set_lock(descriptor: int, kind: str, part: tuple[int, int]) -> None:
    import fcntl  # Windows has none

    flock = struct.pack("hhqqi4x", getattr(fcntl, kind), os.SEEK_SET, *part, 0)
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, flock)


def _open_files(but: set[int]) -> set[_FileId]:
    """The files that this process has open. Empty where the system does not list them."""
    files = set()
    with contextlib.suppress(OSError):
        for entry in Path("/dev/fd").iterdir():
            with contextlib.suppress(OSError):  # it has been closed since
                if int(entry.name) not in but:
                    files.add(_id(os.fstat(int(entry.name))))
    return files


def _id_at(path: Path | str) -> _FileId | None:
    try:
        return _id(os.stat(path))  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None


def _id(file: os.stat_result) -> _FileId:
    return file.st_dev, file.st_ino
