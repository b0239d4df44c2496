"""Each store behind the same three calls, through its public API and at its best."""

import os
import random
import sqlite3
import warnings
from contextlib import AsyncExitStack, closing
from functools import cache
from itertools import count
from uuid import NAMESPACE_OID, uuid5

import tiktoken
from sqlalchemy.ext.asyncio import create_async_engine

from store import HistoryStore, SyncHistoryStore

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false"
)

BUDGET = 3000
TAIL = 35  # about as many messages as fit the budget
MODEL = "claude-sonnet-4-5"
TEXT = (
    "Could you remind me what we decided about the trip in March? I think we said the coast, "
    "but Lin wanted mountains, and I never did book the train seats"
)
_words = random.Random(0)
_message_ids = count(10**18)


def sentence():
    """About 75 tokens, and never the same, so that no contender gains from a cache of counts."""
    return " ".join(_words.choices(TEXT.split(), k=68))


@cache
def encoding():
    return tiktoken.get_encoding("o200k_base")


class Contender:
    """Has `open()`, `add(channel, *messages)` for (role, text) pairs, and `read(channel)`."""

    def __init__(self, url):
        self.url = url
        self.is_sqlite = "://" not in url
        self.closing = AsyncExitStack()

    async def turn(self, channel, question, answer):
        """Gives the messages that a model would have been sent."""
        await self.add(channel, ("user", question))
        request = await self.read(channel)
        await self.add(channel, ("assistant", answer))
        return request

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


def response(text, input_tokens):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": input_tokens, "output_tokens": 75},
    }


class Ours(Contender):
    name, kind = "HistoryStore", "ours"

    async def open(self):
        self.history = await self.closing.enter_async_context(HistoryStore(self.url))

    async def add(self, channel, *messages):
        await self.history.add_messages(channel, [{"role": r, "content": t} for r, t in messages])

    async def turn(self, channel, question, answer):
        await self.history.add(channel, question, message_id=next(_message_ids))
        context = await self.history.context(channel, model=MODEL, max_tokens=BUDGET)
        request = context.for_anthropic()
        await self.history.add_response(channel, response(answer, context.tokens), context=context)
        return request


class OursBlocking(Ours):
    name, kind = "SyncHistoryStore", "blocking"

    async def open(self):
        await super().open()
        self.blocking = self.closing.enter_context(SyncHistoryStore(self.url))

    async def turn(self, channel, question, answer):
        self.blocking.add(channel, question, message_id=next(_message_ids))
        context = self.blocking.context(channel, model=MODEL, max_tokens=BUDGET)
        request = context.for_anthropic()
        self.blocking.add_response(channel, response(answer, context.tokens), context=context)
        return request


class AgentsSession(Contender):
    kind = "plain"

    def add(self, channel, *messages):
        return self.session(channel).add_items([{"role": r, "content": t} for r, t in messages])

    def read(self, channel):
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

    kind = "budget"

    async def add(self, channel, *messages):
        from langchain_core.messages import AIMessage, HumanMessage

        kinds = {"user": HumanMessage, "assistant": AIMessage}
        await self.history(channel).aadd_messages([kinds[role](text) for role, text in messages])

    async def read(self, channel):
        from langchain_core.messages import trim_messages

        # Its quickest counter, which only estimates.
        return trim_messages(
            await self.history(channel).aget_messages(),
            max_tokens=BUDGET,
            token_counter="approximate",
            start_on="human",
        )


class LangChainSql(LangChainHistory):
    name = "LangChain SQLChatMessageHistory"

    async def open(self):
        with warnings.catch_warnings(action="ignore"):
            from langchain_community.chat_message_histories import SQLChatMessageHistory

        engine = self.engine()
        self.history = cache(lambda channel: SQLChatMessageHistory(channel, connection=engine))
        await self.read("first")


class LangChainPostgres(LangChainHistory):
    name = "LangChain PostgresChatMessageHistory"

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
    name, kind = "LlamaIndex Memory", "budget"

    async def open(self):
        from llama_index.core.llms import ChatMessage
        from llama_index.core.memory import Memory
        from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

        self.message = ChatMessage
        store = SQLAlchemyChatStore(table_name="chat", async_engine=self.engine())
        await store.count_messages("first")
        self.memory = cache(
            lambda channel: Memory(
                session_id=channel,
                sql_store=store,
                token_limit=BUDGET,
                token_flush_size=BUDGET // 10,
                chat_history_token_ratio=1,
                tokenizer_fn=encoding().encode_ordinary,
            )
        )

    def add(self, channel, *messages):
        batch = [self.message(role=role, content=text) for role, text in messages]
        return self.memory(channel).aput_messages(batch)

    def read(self, channel):
        return self.memory(channel).aget()


CONTENDERS = {
    "sqlite": [Ours, OursBlocking, AgentsSqlite, AgentsSqlAlchemy, LangChainSql, LlamaIndex],
    "postgresql": [
        *(Ours, OursBlocking, AgentsSqlAlchemy),
        *(LangChainSql, LangChainPostgres, LlamaIndex),
    ],
}

IMPORTS = {
    "store": "import store",
    "openai-agents": "from agents import SQLiteSession",
    "LangChain": "from langchain_community.chat_message_histories import SQLChatMessageHistory",
    "langchain-postgres": "from langchain_postgres import PostgresChatMessageHistory",
    "LlamaIndex": "from llama_index.core.memory import Memory",
}
