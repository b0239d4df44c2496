import csv
import io
import json
import threading

import pytest

from store import SyncHistoryStore
from store.db.analytics import readonly

ON_BOTH = [
    "DELETE FROM history_messages",
    "UPDATE history_messages SET text = 'x' RETURNING text",
    "INSERT INTO history_preferences (bot, author_id) VALUES ('a', 'b')",
    "WITH x AS (SELECT 1) DELETE FROM history_messages",
    "DROP VIEW history_dms",
    "CREATE TABLE made (a INT)",
    "CREATE TEMP TABLE made AS SELECT 1",
    "ALTER TABLE history_messages ADD COLUMN made INT",
    "SELECT 1; DELETE FROM history_messages",
    "COMMIT; DELETE FROM history_messages",
    "COMMIT",
    "VACUUM",
    "ANALYZE",
]
WRITES = {
    "sqlite": [
        "ATTACH '{folder}/made.db' AS made",
        "VACUUM INTO '{folder}/made.db'",
        "BEGIN IMMEDIATE",
        "PRAGMA query_only = OFF",
        "PRAGMA user_version = 5",
        "PRAGMA JOURNAL_MODE(DELETE)",
        "PRAGMA writable_schema = ON",
        "PRAGMA wal_checkpoint(TRUNCATE)",
        "UPDATE sqlite_master SET sql = ''",
        "SELECT load_extension('{folder}/none')",
    ],
    "postgresql": [
        "SET TRANSACTION READ WRITE",
        "SELECT set_config('transaction_read_only', 'off', true)",
        "SELECT set_config('transaction_read_only', NULL, true),"
        " setval('history_channels_id_seq', 99)",
        "WITH gone AS (DELETE FROM history_messages RETURNING 1) SELECT * FROM gone",
        "SELECT 1 AS a INTO made",
        "SELECT * FROM history_channels FOR UPDATE",
        "EXPLAIN ANALYZE DELETE FROM history_messages",
        "EXPLAIN (ANALYZE) CREATE TABLE made AS SELECT 1",
        "COPY history_messages TO '{folder}/made'",
        "COPY (SELECT 1) TO PROGRAM 'touch {folder}/made'",
        "DO $$ BEGIN COPY (SELECT 1) TO '{folder}/made'; END $$",
        "SELECT lo_export(lo_from_bytea(0, 'x'), '{folder}/made')",
        'SELECT pg_catalog."lo_create" /* */ (0)',
        r'SELECT U&"lo_cre\0061te"(0)',
        "SELECT (0::oid).LO_CREATE",
        "SELECT query_to_xml('SELECT lo_' || 'create(0)', true, true, '')",
        "SELECT pg_advisory_lock(1)",
    ],
}


@pytest.fixture
def ask(cli, sync):
    sync.add("general", "50% :off?", author="=1+1")

    def run(query):
        done = cli("sql", "--json", query)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_no_statement_writes(ask, cli, backend, tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    before = ask("SELECT * FROM history_messages")
    for statement in ON_BOTH + WRITES[backend]:
        done = cli("sql", statement.format(folder=folder))
        assert (done.exit_code, done.stdout) == (1, ""), statement
        assert done.stderr.startswith(("error: The database refused", "error: The query calls"))
        assert "Permission denied" not in done.stderr  # which would be luck, and not our doing
    assert ask("SELECT * FROM history_messages") == before
    assert not list(folder.iterdir())


def test_a_query_reaches_the_database_unchanged(ask):
    odd = "%s %(a)s :name ? $1 ; -- setval(1) DELETE"
    assert ask(f"-- lo_export\nSELECT '{odd}' AS a; -- the end") == [{"a": odd}]
    assert ask("SELECT seq FROM history_log WHERE text LIKE '%:off?'") == [{"seq": 1}]


def test_reading_statements_of_every_kind_run(ask, backend):
    counted = "WITH RECURSIVE n(i) AS (VALUES (1) UNION SELECT i + 1 FROM n WHERE i < 4500) "
    assert len(ask(f"{counted} SELECT i, random() FROM n")) == 4500
    assert ask("EXPLAIN SELECT * FROM history_log")
    own = {
        "sqlite": ["PRAGMA table_info(history_log)", "SELECT * FROM json_each('[1]')"],
        "postgresql": ["TABLE history_log", "explain (analyze, costs off) SELECT now()"],
    }
    assert all(map(ask, own[backend]))


def test_json_keeps_every_value(ask):
    assert ask("SELECT SUM(seq) AS n, 1.5 AS n, MIN(guild_id) AS n_2 FROM history_log") == [
        {"n": 1, "n_3": 1.5, "n_2": None}
    ]
    assert ask("SELECT * FROM history_log WHERE seq = 0") == []


def test_stored_text_stays_text_in_a_table_and_a_spreadsheet(sync, cli):
    sync.add(-100123, '\x1b[31m[bold]a,"b"\nc', author="=1+1")
    query = "SELECT channel, author, text, -seq AS n FROM history_log"
    assert list(csv.reader(io.StringIO(cli("sql", "--csv", query).stdout))) == [
        ["channel", "author", "text", "n"],
        ["-100123", "'=1+1", '\x1b[31m[bold]a,"b"\nc', "-1"],
    ]
    assert r"\x1b[31m[bold]a" in cli("sql", query).stdout
    assert "\x1b" not in cli("sql", "--json", query).stdout


def test_a_long_table_says_that_it_was_cut(ask, cli, monkeypatch):
    monkeypatch.setattr("store.cli.analysis.TABLE_ROWS", 2)
    done = cli("sql", "VALUES (11), (22), (33)")
    assert done.stdout.split()[-1] == "22"
    assert "first 2 rows" in done.stderr


def test_a_mistake_or_an_endless_query_gets_one_line(ask, cli):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT MAX(i) FROM n"
    for arguments, said in [
        (["SELECT nonsense FROM history_log"], "nonsense"),
        (["SELECT $1"], "refused"),
        ([" "], "empty"),
        (["SELECT '\udcff'"], "UTF-8"),
        (["SELECT 1", "--csv", "--json"], "not both"),
        ([endless, "--timeout", "1"], "stopped after 1 second"),
    ]:
        done = cli("sql", *arguments)
        assert done.exit_code
        assert said in done.stderr
        assert done.stderr.count("\n") == 1


def test_a_mistyped_path_creates_nothing(command, tmp_path):
    assert command("sql", "SELECT 1", "--db", tmp_path / "typo.db").exit_code == 1
    assert not list(tmp_path.iterdir())


def test_a_query_and_a_bot_do_not_wait_for_each_other(sync, url, ask):
    database = sync.scope.database
    with readonly.query(database, "SELECT seq FROM history_log UNION ALL SELECT 0") as answer:
        with SyncHistoryStore(url, timeout=5) as bot:
            assert bot.add("general", "during the query").seq == 2
        assert sorted(seq for (seq,) in answer.rows) == [0, 1]

    written, finish = threading.Event(), threading.Event()

    def write_slowly(conn):
        conn.exec_driver_sql("DELETE FROM history_messages")
        written.set()
        finish.wait(30)

    writing = database.write(write_slowly)
    try:
        assert written.wait(30)
        assert ask("SELECT COUNT(*) AS n FROM history_log") == [{"n": 2}]
    finally:
        finish.set()
    writing.result()
