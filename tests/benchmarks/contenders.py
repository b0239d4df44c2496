"""Each store behind the same two calls, through its public API and at its best."""

import os
import sqlite3
import warnings
from contextlib import AsyncExitStack, closing
from functools import cache
from itertools import count
from uuid import NAMESPACE_OID, uuid5

import aiosqlite
import asyncpg
from sqlalchemy.ext.asyncio import create_async_engine

from store import HistoryStore, SyncHistoryStore

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false"
)

TAIL = 8
TEXT = (
    "Could you remind me what we decided about the trip in March? I think we said the coast, "
    "but Lin wanted mountains, and I never did book the train seats"
)


class Contender:
    """Has `open()`, `add(channel, role)` and `recent(channel)`, which gives the last messages."""

    kind = "peer"

    def __init__(self, url):
        self.url = url
        self.is_sqlite = "://" not in url
        self.closing = AsyncExitStack()

    def engine(self):
        """An async SQLAlchemy engine: in WAL mode, or with room for many tasks."""
        if self.is_sqlite:
            with closing(sqlite3.connect(self.url)) as connection:
                connection.execute("PRAGMA journal_mode=WAL")
            url = f"sqlite+aiosqlite:///{self.url}"
            engine = create_async_engine(url, connect_args={"timeout": 60}, pool_timeout=120)
        else:
            url = self.url.replace("postgresql:", "postgresql+asyncpg:")
            engine = create_async_engine(url, pool_size=16)
        self.closing.push_async_callback(engine.dispose)
        return engine


class Ours(Contender):
    name, kind = "HistoryStore", "ours"

    async def open(self):
        self.history = await self.closing.enter_async_context(HistoryStore(self.url))
        self.ids = count(1_200_000_000_000_000_000 + os.getpid() * 10**9)

    def add(self, channel, role):
        return self.history.add(
            channel, TEXT, role=role, author="Ada", author_id=42, message_id=next(self.ids)
        )

    def recent(self, channel):
        return self.history.recent(channel, TAIL)


class OursBlocking(Ours):
    name, kind = "SyncHistoryStore", "blocking"

    async def open(self):
        await super().open()
        self.history = self.closing.enter_context(SyncHistoryStore(self.url))

    async def add(self, channel, role):
        return super().add(channel, role)

    async def recent(self, channel):
        return super().recent(channel)


class BareSqlite(Contender):
    name, kind = "bare aiosqlite", "floor"

    async def open(self):
        connecting = aiosqlite.connect(self.url, isolation_level=None)
        self.db = await self.closing.enter_async_context(connecting)
        await self.db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "CREATE TABLE log (id INTEGER PRIMARY KEY, channel, role, text);"
            "CREATE INDEX log_by_channel ON log (channel, id);"
        )

    def add(self, channel, role):
        insert = "INSERT INTO log VALUES (NULL, ?, ?, ?)"
        return self.db.execute_fetchall(insert, (channel, role, TEXT))

    def recent(self, channel):
        tail = f"SELECT role, text FROM log WHERE channel = ? ORDER BY id DESC LIMIT {TAIL}"
        return self.db.execute_fetchall(tail, (channel,))


class BarePostgres(Contender):
    name, kind = "bare asyncpg", "floor"

    async def open(self):
        async def as_it_is(connection):
            """Spares the pool's usual round trip to reset a connection."""

        pool = asyncpg.create_pool(self.url, reset=as_it_is)
        self.db = await self.closing.enter_async_context(pool)
        await self.db.execute(
            "CREATE TABLE log (id bigserial, channel text, role text, text text,"
            " PRIMARY KEY (channel, id))"
        )

    def add(self, channel, role):
        return self.db.execute("INSERT INTO log VALUES (DEFAULT, $1, $2, $3)", channel, role, TEXT)

    def recent(self, channel):
        tail = f"SELECT role, text FROM log WHERE channel = $1 ORDER BY id DESC LIMIT {TAIL}"
        return self.db.fetch(tail, channel)


class AgentsSession(Contender):
    def add(self, channel, role):
        return self.session(channel).add_items([{"role": role, "content": TEXT}])

    def recent(self, channel):
        return self.session(channel).get_items(TAIL)


class AgentsSqlite(AgentsSession):
    name = "openai-agents SQLiteSession"

    async def open(self):
        from agents import SQLiteSession

        @cache
        def session(channel):
            return self.closing.enter_context(closing(SQLiteSession(channel, self.url)))

        self.session = session


class AgentsSqlAlchemy(AgentsSession):
    name = "openai-agents SQLAlchemySession"

    async def open(self):
        from agents.extensions.memory import SQLAlchemySession

        engine = self.engine()
        await SQLAlchemySession("first", engine=engine, create_tables=True).get_items()
        self.session = cache(lambda channel: SQLAlchemySession(channel, engine=engine))


class LangChainHistory(Contender):
    """These have no way to read only the tail."""

    async def add(self, channel, role):
        from langchain_core.messages import AIMessage, HumanMessage

        message = HumanMessage(TEXT) if role == "user" else AIMessage(TEXT)
        await self.history(channel).aadd_messages([message])

    async def recent(self, channel):
        return (await self.history(channel).aget_messages())[-TAIL:]


class LangChainSql(LangChainHistory):
    name = "LangChain SQLChatMessageHistory"

    async def open(self):
        with warnings.catch_warnings(action="ignore"):
            from langchain_community.chat_message_histories import SQLChatMessageHistory

        engine = self.engine()
        self.history = cache(lambda channel: SQLChatMessageHistory(channel, connection=engine))
        await self.recent("first")


class LangChainPostgres(LangChainHistory):
    name = "langchain-postgres"

    async def open(self):
        import psycopg
        from langchain_postgres import PostgresChatMessageHistory as History

        # It takes a connection and commits on it, so tasks share a few.
        pool = [await psycopg.AsyncConnection.connect(self.url, autocommit=True) for _ in range(16)]
        for connection in pool:
            self.closing.push_async_callback(connection.close)
        await History.acreate_tables(pool[0], "chat")
        numbers = count()

        @cache
        def history(channel):
            connection = pool[next(numbers) % len(pool)]
            return History("chat", str(uuid5(NAMESPACE_OID, channel)), async_connection=connection)

        self.history = history


class LlamaIndex(Contender):
    name = "LlamaIndex SQLAlchemyChatStore"

    async def open(self):
        from llama_index.core.llms import ChatMessage
        from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

        self.message = ChatMessage
        self.store = SQLAlchemyChatStore(table_name="chat", async_engine=self.engine())
        await self.store.count_messages("first")

    def add(self, channel, role):
        return self.store.add_message(channel, self.message(role=role, content=TEXT))

    async def recent(self, channel):
        total = await self.store.count_messages(channel)
        return await self.store.get_messages(channel, limit=TAIL, offset=max(0, total - TAIL))


CONTENDERS = {
    "sqlite": [
        *(Ours, OursBlocking, BareSqlite),
        *(AgentsSqlite, AgentsSqlAlchemy, LangChainSql, LlamaIndex),
    ],
    "postgresql": [
        *(Ours, OursBlocking, BarePostgres),
        *(AgentsSqlAlchemy, LangChainSql, LangChainPostgres, LlamaIndex),
    ],
}

IMPORTS = {
    "store": "import store",
    "openai-agents": "from agents import SQLiteSession",
    "LangChain": "from langchain_community.chat_message_histories import SQLChatMessageHistory",
    "langchain-postgres": "from langchain_postgres import PostgresChatMessageHistory",
    "LlamaIndex": "from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore",
}
