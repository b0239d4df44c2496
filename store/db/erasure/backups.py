"""The copies that the store makes of a SQLite file before it upgrades the schema."""

import glob
from pathlib import Path

# A copy that was opened, or whose making was cut short, has SQLite's own files beside it.
_ENDINGS = ("", "-wal", "-shm", "-journal")


def find(database: Path) -> list[Path]:
    """They lie beside the file, or beside the link through which an earlier release opened it."""
    return sorted(
        {
            copy
            for path in (database, database.resolve())
            for ending in _ENDINGS
            for copy in path.parent.resolve().glob(f"{glob.escape(path.name)}.schema-*.bak{ending}")
        }
    )


def delete(database: Path) -> str | None:
    """Gives a warning if a copy stays."""
    staying = []
    for copy in find(database):
        try:
            copy.unlink(missing_ok=True)
        except OSError as error:
            staying.append(f"{copy} ({error.strerror})")
    if not staying:
        return None
    return f"The copy from before an upgrade still holds the text. Delete {', '.join(staying)}."
