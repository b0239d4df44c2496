"""Each statement of a turn can go to one shard. These tests need no Citus."""

import re

import asyncpg
import pytest

from store import SyncHistoryStore
from store.db.sharding import SHARDED
from store.models import Model
from tests.support import postgres as pg
from tests.support.exchanges import reply

CHANNEL_ID = 987654
ANY_KEY = "|".join(rf"{table}\.{column}" for table, column in SHARDED.items())


def unbound(sql):
    """The sharded tables that a statement reads or changes without naming the channel's id.

    Each mention of a table needs a comparison of its own: with the id, or with another table's.
    """
    found = set()
    for table, column in SHARDED.items():
        uses = len(re.findall(rf"\b{table}\b(?!\.)", sql))
        key = rf"(?<![\w.])(?:{table}\.)?{column}"
        bindings = len(
            re.findall(
                rf"{key} = (?:{CHANNEL_ID}|{ANY_KEY})\b|(?:{ANY_KEY}) = {key}\b"
                rf"|INTO {table} \([^)]*\) VALUES \([^)]*{CHANNEL_ID}",
                sql,
            )
        )
        if uses > bindings or (uses and str(CHANNEL_ID) not in sql):
            found.add(table)
    return found


def mentions(sql, tables):
    return any(re.search(rf"\b{table}\b", sql) for table in tables)


@pytest.fixture
def statements(postgres_url, monkeypatch):
    """What the server says that it ran, with the parameters filled in."""
    ran = []

    def note(_connection, message):
        values = dict(re.findall(r"(\$\d+) = '(\d+)'", message.detail or ""))
        ran.append(re.sub(r"\$\d+", lambda name: values.get(name[0], "?"), message.message))

    async def connect(*arguments, connect=asyncpg.connect, **options):
        connection = await connect(*arguments, **options)
        await connection.execute("SET log_statement = 'all'; SET client_min_messages = 'log'")
        connection.add_log_listener(note)
        return connection

    with SyncHistoryStore(postgres_url) as history:
        history.channels()
    pg.query(postgres_url, f"SELECT setval('history_keys_id_seq', {CHANNEL_ID}, false)")
    monkeypatch.setattr(asyncpg, "connect", connect)
    return ran


def test_every_statement_of_a_turn_binds_the_channels_id(postgres_url, statements):
    with SyncHistoryStore(postgres_url) as history:
        history.set_preferences(1, max_messages=20)
        for n in range(12):  # the first turn creates the channel, and the last ones overflow
            history.add("c", "a question " * 20, author_id=1, message_id=f"q{n}")
            context = history.context("c", max_tokens=400, for_author=1)
            history.add_response("c", reply("Looking.", f"call{n}"), context=context)
            history.add_tool_result("c", f"call{n}", "found")
            history.add_response("c", reply(), message_id=f"a{n}", reply_to=f"q{n}")
        history.recent("c")

    ours = {sql for sql in statements if "history_" in sql}
    seen = {table for table in SHARDED if any(table in sql for sql in ours)}
    assert seen >= {"history_channels", "history_messages", "history_turns", "history_tool_calls"}
    assert {sql: tables for sql in ours if (tables := unbound(sql))} == {}
    # The other tables stay on the coordinator. On a cluster, a context reads its three apart.
    local = Model.metadata.tables.keys() - {
        *SHARDED,
        "history_ratios",
        "history_preferences",
        "history_person_facts",
    }
    assert [sql for sql in ours if mentions(sql, local) and mentions(sql, SHARDED)] == []


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1 FROM history_channels WHERE history_channels.key = ?",
        "SELECT 1 FROM history_turns JOIN history_channels "
        "ON history_turns.channel_id = history_channels.id",
        f"SELECT (SELECT 1 FROM history_turns WHERE history_turns.channel_id = {CHANNEL_ID}), "
        "(SELECT 1 FROM history_turns WHERE history_turns.seq = 1)",
    ],
)
def test_a_statement_that_would_go_to_every_shard_is_noticed(sql):
    assert unbound(sql)


def test_the_keys_allow_sharding():
    for table in Model.metadata.tables.values():
        column = SHARDED.get(table.name)
        for key in table.foreign_keys:
            assert (key.column.table.name in SHARDED) == bool(column), key
        unique = [index for index in table.indexes if index.unique]
        for each in (*table.constraints, *unique) if column else ():
            assert column in each.columns, each
