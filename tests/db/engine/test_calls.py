"""Calls that are cancelled, refused or kept waiting."""

import asyncio
import contextlib
import shutil
import sqlite3
import stat
import time
import traceback
from pathlib import Path

import asyncpg
import pytest

from store import HistoryStore
from store.db.engine import schema
from store.db.writing import appends
from store.errors import InvalidInputError, StorageError, UnavailableError
from tests.support.exchanges import reply, texts


async def test_cancelled_calls_harm_no_other(history):
    await history.add_response("c", reply("first"))
    for delay in (0, 0.0002, 0.001, 0.005):
        calls = {
            f"{delay} {n}": asyncio.create_task(
                history.add_response("c", reply(f"{delay} {n}"))
                if n % 3 and delay > 0.0002
                else history.add("c", f"{delay} {n}")
            )
            for n in range(12)
        }
        others = [history.context("c"), history.recent("c"), history.delete("c", 404)]
        doomed = [*list(calls.values())[::2], *map(asyncio.create_task, others)]
        await asyncio.sleep(delay)
        for task in doomed:
            task.cancel()
        kept = await asyncio.gather(*list(calls.values())[1::2])
        await asyncio.wait(doomed)
        stored = await texts(history)
        assert {message.text for message in kept} <= set(stored)
        assert len(stored) == len(set(stored))
    await history.close()
    stats = await history.stats()
    assert stats.turns == stats.bot_messages


@pytest.fixture
async def refuse(history, backend, sql):
    """Has the database refuse the text CANARY, with a SQLSTATE of choice on PostgreSQL."""
    await history.add("c", "first")

    def install(state):
        if backend == "sqlite":
            sql("""create trigger refuse before insert on history_messages
                   when new.text = 'CANARY' begin select raise(abort, 'no'); end""")
            return
        sql(f"""create function refuse() returns trigger language plpgsql as
                $$ begin raise 'no' using errcode = '{state}', detail = new.text; end $$""")
        sql("""create trigger refuse before insert on history_messages
               for each row when (new.text = 'CANARY') execute function refuse()""")

    return install


@pytest.mark.parametrize("state", ["check_violation", "disk_full"])
async def test_a_message_that_is_refused_fails_alone_and_is_not_quoted(history, refuse, state):
    refuse(state)
    contents = ["one", "CANARY", None, "two"]
    calls = [history.add("c", content) for content in contents]
    _, refused, invalid, _ = await asyncio.gather(*calls, return_exceptions=True)
    with pytest.raises(StorageError) as all_or_none:
        await history.add_messages("c", [{"role": "user", "content": c} for c in contents[:2]])
    assert (type(refused), type(invalid)) == (StorageError, InvalidInputError)
    for error in (refused, all_or_none.value):
        assert "CANARY" not in "".join(traceback.format_exception(error))
    assert await texts(history) == ["first", "one", "two"]


@contextlib.asynccontextmanager
async def locked(url, backend):
    if backend == "sqlite":
        with contextlib.closing(sqlite3.connect(url)) as connection:
            connection.execute("begin immediate")
            yield
    else:
        connection = await asyncpg.connect(url)
        await connection.execute("begin; select from history_channels where id = 1 for update")
        yield
        await connection.close()


async def test_writes_that_meet_a_lock_give_up_and_are_not_stored_later(history, url, backend):
    await history.add("c", "first")
    async with HistoryStore(url, timeout=2) as impatient:
        await impatient.add("c", "second")
        async with locked(url, backend), asyncio.timeout(3.2):
            calls = [asyncio.create_task(impatient.add("c", "hot"))]
            assert len(await impatient.recent("c")) == 2
            calls += [impatient.add("c", "queued"), *(impatient.reset("c") for _ in range(8))]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {UnavailableError}
        await impatient.add("c", "third")
    assert [message.text for message in await history.recent("c")] == ["first", "second", "third"]


async def test_a_crowd_of_writes_at_a_lock_gives_up_together(history, url, backend):
    await history.add("c", "first")
    async with HistoryStore(url, timeout=1) as impatient:
        await impatient.add("c", "second")
        async with locked(url, backend), asyncio.timeout(8):  # one by one they would take 11 s
            calls = [
                impatient.add("c", "late") if n % 2 else impatient.reset("c") for n in range(250)
            ]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {UnavailableError}


@pytest.mark.parametrize("channels", [1, 150])
async def test_a_queue_that_moves_may_last_longer_than_the_timeout(url, history, channels):
    await history.add("c", "first")
    async with HistoryStore(url, timeout=1) as impatient:
        scope, pause = impatient.scope, 0.01 if channels == 1 else 0.04
        reads = [
            scope.on(str(n % channels)).read_autocommit(lambda _, n=n: time.sleep(pause) or n)
            for n in range(150)
        ]
        assert [await read for read in reads] == list(range(150))


async def test_a_burst_of_adds_shares_its_statements_and_not_its_results(
    history, url, backend, monkeypatch
):
    await history.add("c", "first", message_id=0)
    batches, append = [], appends.append_each
    monkeypatch.setattr(appends, "append_each", lambda *given: batches.append(1) or append(*given))
    async with locked(url, backend):
        adds = asyncio.gather(*(history.add("c", f"{n}", message_id=n // 2) for n in range(100)))
        none = asyncio.ensure_future(history.add_messages("c", []))
        await asyncio.sleep(0.05)
    stored = [message and (message.seq, message.text) for message in await adds]
    assert stored == [None if n % 2 or not n else (n // 2 + 1, f"{n}") for n in range(100)]
    assert await none == []
    assert len(batches) in (1, 2)


async def test_a_first_call_that_fails_leaves_its_channel_free(tmp_path):
    folder, long = tmp_path / "not yet mounted", "counted on a thread " * 5000
    async with HistoryStore(folder / "history.db", timeout=5) as history:
        with pytest.raises(StorageError, match="folder must exist"):
            await history.add("c", long)
        folder.mkdir()
        assert (await history.add("c", long)).seq == 1


async def test_an_edit_that_meets_a_lock_keeps_its_place(history, url, backend, monkeypatch):
    monkeypatch.setattr("store.db.engine.queue.GIVE_WAY_AFTER", 0)
    await history.add("c", "old", message_id=1)
    async with locked(url, backend):
        calls = asyncio.gather(history.edit("c", 1, "new"), history.recent("c"))
        await asyncio.sleep(0.3)
    assert [message.text for message in (await calls)[1]] == ["new"]


def nested(depth):
    return {"in": nested(depth - 1)} if depth else "end"


async def test_input_past_a_limit_is_refused_before_any_is_stored(history):
    await history.add("c" * 256, "at the limits", message_id="1" * 256, metadata=nested(100))
    await history.add("c", "kept", message_id=1)
    circular = {}
    circular["self"] = circular
    huge, long = "é" * 10_000_001, "x" * 257
    halves = [{"type": "text", "text": "x" * 10_000_001}] * 2
    for limit, call in (
        ("20 MB", lambda: history.add("c", huge)),
        ("20 MB", lambda: history.add("c", halves)),
        ("20 MB", lambda: history.add("c", "x", metadata={"note": huge})),
        ("20 MB", lambda: history.add_tool_result("c", "a", huge)),
        ("20 MB", lambda: history.add_response("c", reply(huge))),
        ("20 MB", lambda: history.edit("c", 1, huge)),
        ("256 characters", lambda: history.add(long, "x")),
        ("256 characters", lambda: history.add("c", "x", author_id=10**5000)),
        ("256 characters", lambda: history.delete("c", 1, long)),
        ("256 characters", lambda: history.forget(guild_id=long)),
        ("100 levels", lambda: history.add("c", "x", metadata=nested(101))),
        ("100 levels", lambda: history.add("c", "x", metadata=circular)),
        ("100 levels", lambda: history.edit("c", 1, [{"type": "new", "value": circular}])),
    ):
        with pytest.raises(InvalidInputError, match=limit):
            await call()
    assert await texts(history) == ["at the limits", "kept"]


def modes(folder):
    return {stat.S_IMODE(file.stat().st_mode) for file in folder.glob("history.db*")}


async def test_a_file_is_private_and_is_backed_up_before_an_upgrade(tmp_path, monkeypatch):
    file = tmp_path / "history.db"
    async with HistoryStore(file) as history:
        await history.add("c", "kept")
        assert modes(tmp_path) == {0o600}
    assert list(tmp_path.glob("*.bak")) == []

    current = schema.revisions()[-1]
    later = Path(shutil.copytree(schema.folder(), tmp_path / "migrations"))
    (later / "versions" / "9999_later.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9999', {current!r}\n"
        "def upgrade(): op.execute('update history_messages set text = upper(text)')\n"
    )
    with monkeypatch.context() as release:
        release.setattr(schema, "folder", lambda: later)
        release.setattr(schema, "revisions", lambda: [current, "9999"])
        bots = [HistoryStore(file) for _ in range(5)]  # which make one backup between them
        assert await asyncio.gather(*map(texts, bots)) == [["KEPT"]] * 5
        await asyncio.gather(*(bot.close() for bot in bots))
    [backup] = tmp_path.glob(f"history.db.schema-{current}-*.bak")
    assert modes(tmp_path) == {0o600}
    async with HistoryStore(backup, migrate=False) as history:
        assert await texts(history) == ["kept"]
