"""The verbs inside an application's own transaction, on each driver."""

import asyncio
import contextlib
import inspect
import io
import traceback

import pytest
from sqlalchemy import Column, Text, create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, declarative_base, scoped_session, sessionmaker

from store import HistoryStore, SyncHistoryStore, transfer
from store.errors import InvalidInputError, StorageError
from tests.conftest import BACKENDS, migrated
from tests.support.exchanges import reply, texts

DRIVERS = {
    "sqlite": ["sqlite+pysqlite", "sqlite+aiosqlite"],
    "postgresql": ["postgresql+psycopg", "postgresql+psycopg_async", "postgresql+asyncpg"],
}
pytestmark = pytest.mark.parametrize(
    ("backend", "driver"), [(each, driver) for each in BACKENDS for driver in DRIVERS[each]]
)


class Missing(declarative_base()):
    """An application's model whose table was never made."""

    __tablename__ = "missing"
    name = Column(Text, primary_key=True)


class Awaitable:
    """Lets one test drive a blocking object and its async twin."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = getattr(self.target, name)(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return call


@pytest.fixture
async def app(driver, url):
    """Opens a connection or a session of the application's, and the store that uses it."""
    is_async = "async" in driver or "aio" in driver
    store = (HistoryStore if is_async else SyncHistoryStore)(url)
    async with contextlib.AsyncExitStack() as closing:
        closing.push_async_callback(Awaitable(store).close)

        async def connect(session=False, at=url, **options):
            address = at.replace("postgresql", driver, 1) if "://" in at else f"{driver}:///{at}"
            engine = (create_async_engine if is_async else create_engine)(address, **options)
            closing.push_async_callback(Awaitable(engine).dispose)
            kind = AsyncSession if is_async else Session
            conn = kind(engine) if session else await Awaitable(engine).connect()
            closing.push_async_callback(Awaitable(conn).close)
            return Awaitable(conn), Awaitable(store.using(conn))

        yield connect


async def talk(using):
    """Most verbs, with what each should give."""
    asked = await using.add("c", "My cat is Mizo, 100%", author_id=1, message_id=1)
    assert await using.add("c", "again", message_id=1) is None
    assert await using.edit("c", 1, "My cat is Miso")
    context = await using.context("c", recall="cat")
    call = await using.add_response("c", reply("Looking.", "t"), context=context)
    await using.link(call, 2)
    await using.add_tool_result("c", "t", "a result " * 5000)
    await using.add_messages("d", [{"role": "user", "content": str(n)} for n in range(30)])
    await using.import_legacy({"e": [("hi", "hello")]})
    await using.set_channel("c", title="Cats", owner_id=1)
    assert [(m.seq, m.at) for m in await using.search("miso")] == [(1, asked.at)]
    assert (await using.recall("c", "Which cat?"))[0].seq == 1
    assert (await using.fork("c", "f", through=asked)).messages == 1
    assert (await using.annotate(await using.get("f", seq=1), {"seen": 1})).metadata == {"seen": 1}
    assert await using.rewind("f", await using.get("f", seq=1)) == 1
    assert await using.delete_channel("f") == 1
    assert await using.delete("c", 2) == 1
    await using.delete_channel("d")
    assert (await using.forget(channel="e", scrub=False)).messages == 2
    assert [channel.title for channel in await using.channels(owner_id=1)] == ["Cats"]
    assert (await using.stats()).turns == 1


@pytest.mark.parametrize("session", [False, True])
async def test_nothing_is_stored_unless_the_caller_commits(app, history, sql, session):
    sql("create table orders (id integer)")
    conn, using = await app(session)
    await talk(using)
    await conn.execute(text("insert into orders values (1)"))
    assert await texts(history) == []
    await conn.rollback()
    assert await history.search("miso") == await history.channels() == []
    assert sql("select * from orders") == sql("select * from history_keys") == []

    await history.add("other", "takes an id that the rollback may have freed")
    await conn.execute(text("insert into orders values (2)"))
    await talk(using)
    await conn.commit()
    assert [m.text[:14] for m in await history.recent("c")] == ["My cat is Miso", "a result a res"]
    assert sql("select * from orders") == [(2,)]
    assert sql("select count(*) from history_messages") == [(3,)]
    assert sql("select * from history_tool_calls") == []


async def test_a_verb_that_fails_leaves_the_transaction_usable(app, history, sql):
    await history.add("c", secret := "CANARY")
    sql("create unique index once on history_messages (text)")
    conn, using = await app()
    with pytest.raises(StorageError) as refused:
        await using.add("c", secret, message_id=1)
    assert secret not in "".join(traceback.format_exception(refused.value))
    stores = [using, Awaitable(using.target.using(conn.target)), using]
    await asyncio.gather(
        *(store.add("c", n, message_id=n) for n, store in zip("123", stores, strict=True))
    )
    await conn.commit()
    assert [(m.seq, m.text) for m in await history.recent("c", 3)] == [*enumerate("123", 2)]


async def test_a_streamed_reply_waits_for_the_commit(app, history):
    conn, using = await app()
    choice = {"index": 0, "delta": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    chunk = {"object": "chat.completion.chunk", "model": "gpt-4o", "choices": [choice]}
    stream = using.target.add_stream("c", iter([chunk]))
    if isinstance(using.target, HistoryStore):
        async with stream:
            assert [event async for event in stream] == [chunk]
    else:
        with stream:
            assert list(stream) == [chunk]
    assert (stream.message.seq, await texts(history)) == (1, [])
    await conn.commit()
    assert await texts(history) == ["Hi"]


async def test_what_cannot_run_there_says_so(app, history):
    await history.add("c", "kept")
    _, using = await app()
    with pytest.raises(InvalidInputError, match="scrub=False"):
        await using.forget(channel="c")
    with pytest.raises(InvalidInputError, match="after you commit"):
        await using.summarize("c", lambda summary, messages: "")
    with pytest.raises(InvalidInputError, match="the store itself"):
        transfer.export(using.target, io.StringIO())
    await using.close()
    assert [message.text for message in await using.recent("c")] == ["kept"]

    _, using = await app(isolation_level="AUTOCOMMIT")
    with pytest.raises(InvalidInputError, match="autocommit"):
        await using.add("c", "lost")


@pytest.mark.parametrize(
    ("session", "mishap", "cause"),
    [
        (False, "close", "is closed"),
        (True, "close", "is closed"),
        (False, "invalidate", "rolled back"),
        (True, "flush", "flush"),
    ],
)
async def test_a_connection_that_cannot_be_used_says_why(app, history, session, mishap, cause):
    conn, using = await app(session)
    await using.add("c", "lost")
    with contextlib.suppress(DBAPIError):
        if mishap == "flush":
            await conn.add(Missing(name="CANARY"))
        await getattr(conn, mishap)()
    for verb in (lambda: using.add("c", "late"), lambda: using.recent("c")):
        with pytest.raises(InvalidInputError, match=cause) as refused:
            await verb()
        assert "CANARY" not in str(refused.value)


@pytest.mark.parametrize("has_a_store", [False, True])
async def test_a_connection_to_another_database_is_refused(app, history, new_url, has_a_store):
    _, using = await app(at=migrated(new_url()) if has_a_store else new_url())
    with pytest.raises(InvalidInputError, match="another database"):
        await using.add("c", "misplaced")


@pytest.mark.slow
@pytest.mark.parametrize("has_written", [False, True])
async def test_the_first_call_makes_the_tables(app, sql, url, has_written):
    sql("create table orders (id integer)")
    conn, using = await app()
    if has_written:
        await conn.execute(text("insert into orders values (1)"))
    await using.add("c", "first")
    await conn.commit()
    async with HistoryStore(url, migrate=False) as history:
        assert await texts(history) == ["first"]


def test_each_store_takes_its_own_kind_of_connection(backend, driver):
    with pytest.raises(InvalidInputError, match="This is Session"):
        HistoryStore().using(scoped_session(sessionmaker()))
    with pytest.raises(InvalidInputError, match="This is AsyncSession"):
        SyncHistoryStore().using(AsyncSession())
    with pytest.raises(InvalidInputError, match="not open yet"):
        HistoryStore().using(create_async_engine("sqlite+aiosqlite://").connect())
