"""Small databases and exports that each release wrote, one for each backend.

To add those of a release: python -m tests.support.stored CHECKOUT_OF_THAT_RELEASE
"""

import contextlib
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import asyncpg

from store.db.engine import address
from tests.support import postgres, stored_history

FOLDER = Path(__file__).parents[1] / "data" / "stored"
REVISIONS = sorted(path.stem for path in FOLDER.glob("*.sqlite"))


async def restore(revision, backend, url):
    stored = FOLDER / f"{revision}.{backend}"
    if backend == "sqlite":
        shutil.copy(stored, url)
    else:
        connection = await asyncpg.connect(address.parse(url).dsns[0])
        await connection.execute(stored.read_text(encoding="utf-8"))
        await connection.close()


def export_of(revision, backend):
    """What that release exported of the bot "people" in that database."""
    return FOLDER / f"{revision}.{backend}.jsonl"


def main(checkout):
    revision = max(path.name[:4] for path in checkout.glob("migrations/versions/0*.py"))

    def fill(url, backend):
        program = [sys.executable, "-P", stored_history.__file__, url, export_of(revision, backend)]
        subprocess.run(program, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)

    with tempfile.TemporaryDirectory() as folder:
        fill(f"{folder}/history.db", "sqlite")
        with contextlib.closing(sqlite3.connect(f"{folder}/history.db")) as connection:
            connection.executescript("PRAGMA journal_mode=DELETE; PRAGMA page_size=512; VACUUM")
        shutil.copyfile(f"{folder}/history.db", FOLDER / f"{revision}.sqlite")
    with postgres.Server() as server:
        fill(server.url, "postgresql")
        dump = server.run("pg_dump", "--inserts", "--no-owner", server.url).stdout
        plain = re.sub(r"(?m)^(--|\\).*\n|^\n", "", dump)  # no comments, nothing that needs psql
        (FOLDER / f"{revision}.postgresql").write_text(plain, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
