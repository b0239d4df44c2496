"""Where a database is: paths and URLs as people write them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from store.db.engine.postgres import url as postgres_url
from store.errors import InvalidInputError

Url = str | os.PathLike[str] | None

_URL = re.compile(r"(?P<scheme>[A-Za-z][\w:]+)(?:\+\w+)?://(?P<rest>.*)", re.DOTALL)


@dataclass(frozen=True)
class SqliteAddress:
    path: Path | None  # None: in memory

    @property
    def name(self) -> str:
        return str(self.path or ":memory:")


Address = SqliteAddress | postgres_url.PostgresAddress


def parse(url: Url) -> Address:
    if url is None:
        url = os.environ.get("HISTORY_STORE_URL") or "history.db"
    if not isinstance(url, str | os.PathLike):
        raise InvalidInputError(f"url must be a path or a URL, not {type(url).__name__}.")
    text = os.fspath(url).strip()
    if not text or "\0" in text:
        raise InvalidInputError("url is empty or holds NUL. Give a file path or a database URL.")
    match = _URL.fullmatch(text)
    scheme = match["scheme"].lower() if match else None
    if match and scheme == "sqlite":
        return _sqlite_url(match["rest"])
    if match and scheme in ("postgres", "postgresql"):
        return postgres_url.parse(match["rest"])
    # Taken for a file's name, a mistyped URL would store history in the wrong place.
    if "://" in text or re.match(
        r"(postgres|sqlite)[\w+]*:|(host|port|dbname|user|password)=", text
    ):
        raise InvalidInputError(
            "url is not understood. Give a file path, sqlite:///PATH or postgresql://HOST/DATABASE."
        )
    return _sqlite_path(text)


def _sqlite_path(path: str) -> SqliteAddress:
    if path in ("", ":memory:"):
        return SqliteAddress(None)
    try:
        return SqliteAddress(Path(path).expanduser().absolute())
    except RuntimeError:
        raise InvalidInputError(
            f"{path} begins with a home folder that is not known. Give the full path."
        ) from None


def _sqlite_url(rest: str) -> SqliteAddress:
    if (rest and not rest.startswith("/")) or "?" in rest:
        raise InvalidInputError(
            "A SQLite URL is sqlite:///relative.db or sqlite:////absolute.db, with no options."
        )
    return _sqlite_path(unquote(rest[1:]))
