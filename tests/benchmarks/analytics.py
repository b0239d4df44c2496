"""How long the documented queries and the report take on a large history.

python -m tests.benchmarks.analytics --messages 1000000
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from store import SyncHistoryStore
from store.db.analytics import readonly
from store.db.engine import address
from store.db.engine.database import Database
from tests.benchmarks.databases import BACKENDS, databases
from tests.support.documented_sql import QUESTIONS

QUERIES = QUESTIONS | {
    view: f"SELECT COUNT(*), SUM(messages), SUM(cost_usd) FROM {view}"
    for view in ("history_daily", "history_conversations")
}
QUERY_SECONDS = 3
REPORT_SECONDS = 15
CHANNELS = 2000  # every other one is a DM
DAYS = 365
PEOPLE = 20_000

# Messages arrive in time order and spread over the channels, as a live bot's do. In each ten
# that a channel gets, four are replies, each with a model call, and one is a tool's result.
FILL = """
INSERT INTO history_keys (id, bot, key)
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {channels})
SELECT i + 1, 'default', CASE WHEN i = 1 THEN 'general' ELSE 'channel-' || i END FROM n;

INSERT INTO history_channels (id, bot, key, is_dm, guild_id, active_at)
SELECT id, bot, key, id % 2 = 1, CASE WHEN id % 2 = 0 THEN 'guild-' || ((id - 1) % 50) END, {time}
FROM (SELECT *, id AS second FROM history_keys) AS known;

INSERT INTO history_messages (channel_id, seq, role, author_id, author, message_id, sent_at, day,
                              stored_at, tokens, tokens_estimated, running_tokens, text,
                              stop_reason, metadata)
WITH RECURSIVE n(i) AS (
    SELECT CAST(0 AS BIGINT) UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {messages}
), placed AS (
    SELECT i, i % {channels} AS channel, i / {channels} + 1 AS seq,
           i * {days} * 86400 / {messages} AS second,
           CASE WHEN (i / {channels} + i % {channels} / 2) % 10 IN (1, 4, 6, 9) THEN 'assistant'
                WHEN (i / {channels} + i % {channels} / 2) % 10 = 5 THEN 'tool'
                ELSE 'user' END AS role,
           CASE WHEN i % 2 = 0 THEN i % {channels} ELSE i * 7919 % 1000003 % {people} END AS who
    FROM n
)
SELECT channel + 1, seq, role, CASE WHEN role = 'user' THEN CAST(who AS TEXT) END,
       CASE WHEN role = 'user' THEN 'Person ' || who END, CAST(1200000000000000000 + i AS TEXT),
       {time}, {day}, {time}, 30, FALSE, seq * 30,
       'Message ' || i || ' is about as long as what people and bots write to each other, '
       || 'which comes to a sentence or two.',
       CASE WHEN role <> 'assistant' THEN NULL WHEN i % 53 = 2 THEN 'length' ELSE 'end' END,
       CASE WHEN role = 'assistant' AND i % 103 = 3 THEN '{{"feedback": "down"}}' END
FROM placed;

UPDATE history_channels SET last_seq = {messages} / {channels},
                            total_tokens = {messages} / {channels} * 30;

INSERT INTO history_turns (id, bot, channel_id, seq, author_id, provider, model, label,
                           input_tokens, cache_read_tokens, cache_write_tokens, output_tokens,
                           cost_usd, latency_ms, called_at, day, question_seq, system_digest,
                           raw_usage)
SELECT seq, 'default', channel_id, seq, CAST((channel_id * 7919 + seq) % {people} AS TEXT),
       'anthropic', 'model-' || (channel_id % 5), 'chat', 2000 + seq % 3000, seq % 2000, 100, 150,
       CASE WHEN seq % 50 > 0 THEN 0.004 END, 400 + (channel_id * 31 + seq * 97) % 4000,
       sent_at, day, seq - 1, 'prompt-' || (seq % 2),
       '{{"input_tokens": 900, "cache_read_input_tokens": 1000, "output_tokens": 150}}'
FROM history_messages WHERE role = 'assistant' ORDER BY sent_at;

INSERT INTO history_tool_calls (channel_id, seq, position, call_id, name, status,
                                arguments, result_seq)
SELECT channel_id, seq - 1, 0, 'call-' || seq, 'tool-' || (channel_id % 12),
       CASE WHEN (seq + channel_id) % 23 = 0 THEN 'error'
            WHEN seq % 97 = 0 THEN 'unanswered' ELSE 'ok' END,
       '{{"query": "a few words"}}', seq
FROM history_messages WHERE role = 'tool' AND seq > 1 ORDER BY sent_at
"""
CLOCKS = {
    "sqlite": {
        "time": "datetime(1767225600 + second, 'unixepoch') || '.000000'",
        "day": "date(1767225600 + second, 'unixepoch')",
    },
    "postgresql": {
        "time": "to_timestamp(1767225600 + second)",
        "day": "DATE '2026-01-01' + CAST(second / 86400 AS INTEGER)",
    },
}


def fill(url, messages, channels=CHANNELS):
    def insert(conn):
        sizes = {"channels": min(channels, messages // 10), "days": DAYS, "people": PEOPLE}
        script = FILL.format(messages=messages, **sizes, **CLOCKS[conn.dialect.name])
        if conn.dialect.name == "sqlite":
            conn.exec_driver_sql("PRAGMA cache_size = -500000")
        else:
            script += "; ANALYZE"  # as autovacuum would have. SQLite gets no such help.
        for statement in script.split(";"):
            conn.exec_driver_sql(statement)

    with SyncHistoryStore(url, timeout=600) as history:
        history.scope.database.write(insert).result()


def measure(url, page):
    """Yields what was timed, its seconds, and its limit. The report's include starting Python."""
    database = Database(address.parse(url), migrate=False, timeout=600)
    database.read(lambda conn: None).result()  # to connect
    for question, query in QUERIES.items():
        start = time.perf_counter()
        with readonly.query(database, query) as answer:
            rows = len(list(answer.rows))
        yield f"{question} ({rows:,} rows)", time.perf_counter() - start, QUERY_SECONDS
    database.close().result()
    program = "import sys, store.cli; sys.exit(store.cli.main())"
    start = time.perf_counter()
    command = [sys.executable, "-c", program, "report", "--db", url, "-o", page]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    yield "The report", time.perf_counter() - start, REPORT_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--database", choices=BACKENDS, help="default: both")
    options = parser.parse_args()
    missed = False
    for backend in [options.database] if options.database else BACKENDS:
        with tempfile.TemporaryDirectory() as folder, databases(backend) as new_url:
            url = new_url()
            fill(url, options.messages)
            print(f"{backend}, {options.messages:,} messages")
            for name, seconds, limit in measure(url, Path(folder, "report.html")):
                print(f"{seconds:7.2f} s  {name}{f'  OVER {limit} s' if seconds > limit else ''}")
                missed |= seconds > limit
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
