"""Reading with no right to write, and who may not read at all."""

import json
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from store import HistoryStore, SyncHistoryStore, transfer
from store.db.analytics import access
from tests.support import postgres as pg
from tests.support import programs
from tests.support.documented_sql import QUESTIONS, blocks
from tests.support.stored import restore
from tests.support.viewer import get, serving

COMMANDS = [
    *(["search", "kettle"], ["show", "dm"], ["export"], ["export", "--format", "openai"]),
    *(["context", "dm"], ["sql", "SELECT text FROM history_log"]),
]
TOTALS = [["usage"], ["stats"], ["channels"], ["check"]]


def fill(url):
    with SyncHistoryStore(url) as history:
        history.add("dm", "an indexed kettle", author_id=42, dm=True)
        history.search("kettle")
        history.add("dm", "a new kettle", author_id=42)


@pytest.mark.slow
def test_the_documented_roles_read_and_cannot_write(postgres_url, command, tmp_path):
    fill(postgres_url)
    views, tables = blocks("pgsql")
    with pg.role(postgres_url, views) as theirs:
        report = ["report", "-o", tmp_path / "report.html", "--days", 3, "--timezone", "+01:00"]
        for arguments in (["sql", "TABLE history_conversations"], ["usage"], report):
            assert command("--db", theirs, *arguments).exit_code == 0
        assert "permission denied" in command("--db", theirs, "view", "--no-browser").stderr
    with pg.role(postgres_url, views + tables) as theirs:
        for arguments in COMMANDS:
            assert command("--db", theirs, *arguments).stdout.count("kettle") == 2, arguments
        assert [command("--db", theirs, *each).exit_code for each in TOTALS] == [0] * len(TOTALS)
        with SyncHistoryStore(theirs) as history, serving(theirs) as address:
            assert len(history.recall("dm", "Which kettle?")) == 2
            assert get(address("/search", q="kettle")).text.count("<mark>") == 2
        assert len(pg.query(theirs, QUESTIONS["What is held on one person?"])) == 2
        assert "permission denied" in command("--db", theirs, "add", "dm", "hi").stderr


async def test_an_upgrade_keeps_grants_and_an_analysts_own_views(postgres_url):
    await restore("0006", "postgresql", postgres_url)
    pg.query(postgres_url, "CREATE VIEW mine AS SELECT person, text FROM history_log")
    views = ["mine", *access.VIEWS]
    grants = blocks("pgsql")[0].replace("history_facts", "mine")
    with pg.role(postgres_url, grants) as theirs:
        before = [pg.query(theirs, f"SELECT * FROM {view}") for view in views]
        async with HistoryStore(postgres_url) as history:
            await history.channels()
        after = [pg.query(theirs, f"SELECT * FROM {view}") for view in views]
        assert pg.query(theirs, "SELECT COUNT(question_seq) > 0 FROM history_usage") == [(True,)]
    for old, new in zip(before, after, strict=True):  # new columns come last
        assert Counter(old) == Counter(row[: len(old[0])] for row in new)


AS_A_READER = """
    import contextlib, io, json, os, sys
    from store import SyncHistoryStore
    from store.cli import main
    from tests.support.viewer import get, serving

    def read(file):
        found = []
        for arguments in json.loads(sys.argv[3]):
            with contextlib.redirect_stdout(io.StringIO()) as out:
                found.append([main(["--db", file, *arguments]), out.getvalue().count("kettle")])
        with SyncHistoryStore(file) as history, serving(file) as address:
            found.append([0, len(history.recall("dm", "Which kettle?"))])
            found.append([0, get(address("/search", q="kettle")).text.count("<mark>")])
        return found

    read(sys.argv[1])  # loads every module while it still can
    if os.geteuid() == 0:  # root may write anywhere
        os.setuid(65534)
    print(json.dumps(read(sys.argv[2])))
"""


@pytest.mark.slow
def test_a_backup_in_a_read_only_folder_is_read_and_left_alone(sqlite_url):
    fill(sqlite_url)
    with tempfile.TemporaryDirectory() as folder, SyncHistoryStore(sqlite_url) as history:
        transfer.backup(history, backup := Path(folder, "backup.db"))
        before = backup.read_bytes()
        backup.chmod(0o444)
        Path(folder).chmod(0o555)
        done = programs.run(AS_A_READER, sqlite_url, backup, json.dumps(TOTALS + COMMANDS))
        expected = [[0, 0]] * len(TOTALS) + [[0, 2]] * (len(COMMANDS) + 2)
        assert json.loads(done.stdout or "null") == expected, done.stderr
        assert (list(Path(folder).iterdir()), backup.read_bytes()) == ([backup], before)


def test_a_reader_of_a_file_at_rest_notices_a_writer(sqlite_url, monkeypatch):
    fill(sqlite_url)
    monkeypatch.setattr("store.db.engine.sqlite.backend.is_read_only", lambda _path: True)
    with SyncHistoryStore(sqlite_url) as reader:
        assert reader.recent("dm")[0].text == "an indexed kettle"
        assert not Path(f"{sqlite_url}-wal").exists()
        with closing(sqlite3.connect(sqlite_url, isolation_level=None)) as writer:
            writer.execute("UPDATE history_messages SET text = 'changed'")
            assert reader.recent("dm")[0].text == "changed"


@pytest.mark.slow
def test_a_role_that_is_open_to_the_web_reads_nothing(postgres_url, command, monkeypatch):
    """The grants are Supabase's. The role has its own name, since tests share a server."""
    defaults = """
        CREATE ROLE analyst LOGIN PASSWORD 'choose-one';
        GRANT USAGE ON SCHEMA public TO analyst;
        ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO analyst;
        ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO analyst;
        CREATE TABLE history_of_the_app (id int);
    """

    def warnings():
        findings = json.loads(command("check", "--json", "--db", postgres_url).stdout)
        return [each["detail"] for each in findings if each["check"] == "web access"]

    assert "anon" in access._WEB_ROLES
    with pg.role(postgres_url, defaults) as theirs:
        monkeypatch.setattr(access, "_WEB_ROLES", [urlsplit(theirs).username])
        fill(postgres_url)
        readable = """
            SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
            AND relkind IN ('r', 'v', 'S') AND has_table_privilege(oid, 'SELECT, INSERT, UPDATE')
        """
        assert (pg.query(theirs, readable), warnings()) == ([("history_of_the_app",)], [])
        pg.query(postgres_url, "GRANT SELECT (text) ON history_log TO PUBLIC")
        [warning] = warnings()
        pg.query(postgres_url, warning.partition("Run: ")[2])
        assert warnings() == []
