"""A process of an older release may still be running when another upgrades the database."""

import sqlite3

import asyncpg
import pytest

from store import SyncHistoryStore
from tests.support import stored

# What each release reads of a channel before it adds, edits, deletes or erases anything in it.
FIRST_STATEMENTS = {
    "0003": "SELECT id, last_seq, running_tokens FROM history_channels",
    "0006": """
        SELECT id, key, is_dm, guild_id, last_seq, total_tokens, reset_seq, indexed_seq,
               index_version, ratios, past_author_id, active_at, rewound_seq
        FROM history_channels
    """,
}


@pytest.mark.parametrize("revision", FIRST_STATEMENTS)
async def test_it_gets_an_error_before_it_changes_a_channel(revision, url, backend, sql):
    await stored.restore(revision, backend, url)
    assert sql(FIRST_STATEMENTS[revision])
    with SyncHistoryStore(url) as newer:
        newer.channels()
    with pytest.raises((sqlite3.OperationalError, asyncpg.UndefinedColumnError), match="column"):
        sql(FIRST_STATEMENTS[revision])
