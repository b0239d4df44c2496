"""What the user has asked to import: a path, or the URL of a database."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from store.db.engine import address
from store.db.engine.postgres.url import PostgresAddress
from store.importers.files import folders

_URL = re.compile(r"[A-Za-z][\w+]+://")


@dataclass(frozen=True)
class ImportPath:
    name: str  # for reports and errors, so with no password
    stem: str  # the channel of a conversation that has no key of its own
    path: Path | None = None
    server: PostgresAddress | None = None

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> "ImportPath":
        if isinstance(given, str) and _URL.match(given):
            where = address.parse(given)
            if isinstance(where, PostgresAddress):
                return cls(where.name, "", server=where)
            given = where.name
        path = Path(given)
        return cls(str(path), folders.stem(path), path)

    def is_file(self, store: address.Address) -> bool:
        """Whether this is the SQLite file of that store."""
        own = store.path if isinstance(store, address.SqliteAddress) else None
        return bool(own and self.path and own.exists() and self.path.samefile(own))


def told_apart(given: Iterable[str]) -> list[ImportPath]:
    """Files of one name get their folders in front, as in harbour/1 and kitchen/1."""
    targets = [ImportPath.of(each) for each in given]
    places = defaultdict(set)
    for target in targets:
        if target.path:
            places[target.stem].add(_folder(target.path))
    for index, target in enumerate(targets):
        if target.path and len(parents := places[target.stem]) > 1:
            folder = _folder(target.path).relative_to(os.path.commonpath(list(parents)))
            targets[index] = replace(target, stem=(folder / target.stem).as_posix())
    return targets


def _folder(path: Path) -> Path:
    return Path(os.path.realpath(path)).parent
