"""A web chat with a sidebar, streaming, stop, regenerate, delete and a daily cap for each person.

    pip install fastapi uvicorn openai
    python web_chat.py --base-url http://localhost:11434/v1 --model qwen3:8b

It talks to any OpenAI-compatible server. The page is web_chat.html, beside this file.
"""

import argparse
import asyncio
import json
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID, uuid4

import openai
import uvicorn
from fastapi import APIRouter, Body, Cookie, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse

from store import HistoryError, HistoryStore, InvalidInputError, Message

SYSTEM = "You are a helpful assistant."
PAGE = 30
ENDINGS = {
    "length": "cut off at the length limit",
    "refused": "refused",
    "interrupted": "broken off",
}

api = APIRouter()


def signed_in(person: Annotated[str, Cookie()] = "") -> UUID:
    """Each browser is a person. A real app would check a session here."""
    try:
        return UUID(person)
    except ValueError:
        raise HTTPException(401, "You are signed out. Reload the page to start again.") from None


Person = Annotated[UUID, Depends(signed_in)]


def own_channel(chat: UUID, person: Person) -> str:
    """The person's id is part of the key, so nobody can name another's conversation."""
    return f"{person}/{chat}"


Chat = Annotated[str, Depends(own_channel)]


def the_store(request: Request) -> HistoryStore:
    return request.app.state.history


History = Annotated[HistoryStore, Depends(the_store)]


class Reply:
    """A reply under way. It has a task of its own, so that another request can stop it."""

    def __init__(self, app: FastAPI, key: str, replaces: Message | None = None) -> None:
        self.state, self.key, self.is_stopped_by_user = app.state, key, False
        self.lines: asyncio.Queue[dict[str, str] | None] = asyncio.Queue()
        self.task = asyncio.create_task(self.write(replaces))
        self.task.add_done_callback(self.finish)
        self.state.replies[key] = self

    async def write(self, replaces: Message | None) -> None:
        history, model = self.state.history, self.state.settings.model
        context = await history.context(self.key, system=SYSTEM, model=model, regenerate=replaces)
        request = context.for_openai(alternate=True)
        question = await history.get(self.key, seq=context.messages[-1].seq)
        if question.text.strip() not in request[-1]["content"]:
            await history.annotate(
                question, {"note": "shortened to fit: the model saw only a part"}
            )
        call = self.state.client.chat.completions.create(
            model=model, messages=request, stream=True, stream_options={"include_usage": True}
        )
        answer, sent = history.add_stream(self.key, call, context=context), 0
        try:
            async with answer:
                async for _ in answer:
                    self.lines.put_nowait({"text": answer.text[sent:]})
                    sent = len(answer.text)
        finally:
            if self.is_stopped_by_user and answer.message:
                await history.annotate(answer.message, {"note": "stopped"})
        if replaces and replaces.seq in [m.seq for m in await history.recent(self.key, 1)]:
            self.lines.put_nowait({"error": "No whole reply came, so the old one stays."})

    def finish(self, task: asyncio.Task[None]) -> None:
        if self.state.replies.get(self.key) is self:
            del self.state.replies[self.key]
        if error := not task.cancelled() and task.exception():
            logging.error("No reply: %r", error)
            self.lines.put_nowait({"error": advice(error)})
        self.lines.put_nowait(None)

    def cancel(self) -> None:
        """That is all it takes: `add_stream` hangs up, and stores the text so far."""
        if not self.task.cancelling():  # a second time would lose the note "stopped"
            self.task.cancel()

    async def stop(self, *, by_user: bool = False) -> None:
        self.is_stopped_by_user |= by_user
        self.cancel()
        await asyncio.wait([self.task])

    async def relay(self) -> AsyncIterator[str]:
        """Lines of JSON for the browser."""
        try:
            while line := await self.lines.get():
                yield json.dumps(line) + "\n"
        finally:  # it has ended, or the tab was closed
            self.cancel()


def advice(error: BaseException) -> str:
    if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
        return "The model server refused this app's API key. Check OPENAI_API_KEY."
    if isinstance(error, openai.BadRequestError | openai.NotFoundError):
        return "The model server refused the request. Check --model, --base-url and the app's log."
    return f"The reply failed ({type(error).__name__}). Try Regenerate."


@api.get("/")
async def page(person: Annotated[str, Cookie()] = "") -> FileResponse:
    response = FileResponse(
        Path(__file__).with_suffix(".html"), headers={"Cache-Control": "no-store"}
    )
    try:
        signed_in(person)
    except HTTPException:
        year = 365 * 86_400
        response.set_cookie("person", str(uuid4()), max_age=year, httponly=True, samesite="lax")
    return response


@api.get("/chats")
async def sidebar(history: History, person: Person, after: str | None = None) -> dict[str, Any]:
    found = await history.channels(owner_id=person, newest_first=True, limit=PAGE, after=after)
    chats = [{"id": each.channel.partition("/")[2], "title": each.title} for each in found]
    return {"chats": chats, "after": found[-1].cursor if len(found) == PAGE else None}


@api.get("/chats/{chat}")
async def messages(history: History, key: Chat, before: int | None = None) -> dict[str, Any]:
    found = await history.recent(key, PAGE, before=before)
    shown = [{"seq": m.seq, "role": m.role, "text": m.text, "note": note(m)} for m in found]
    return {"messages": shown, "before": found[0].seq if len(found) == PAGE else None}


def note(message: Message) -> str | None:
    return (message.metadata or {}).get("note") or ENDINGS.get(message.stop_reason or "")


@api.post("/chats/{chat}/stop")
async def stop(request: Request, key: Chat) -> None:
    """Asking, regenerating and deleting do this too, since another tab may be receiving a reply."""
    if reply := request.app.state.replies.get(key):
        await reply.stop(by_user=True)


@api.delete("/chats/{chat}", dependencies=[Depends(stop)])
async def delete(history: History, key: Chat) -> None:
    await history.delete_channel(key)


async def within_cap(request: Request, history: History, person: Person) -> None:
    """A local model may have no known cost, so replies are counted too."""
    settings = request.app.state.settings
    spent = await history.stats(author_id=person, since=datetime.now(UTC) - timedelta(days=1))
    if spent.turns >= settings.daily_replies or (spent.cost_usd or 0) >= settings.daily_usd:
        raise HTTPException(429, "You have reached your daily limit. Please come back tomorrow.")


@api.post("/chats/{chat}", dependencies=[Depends(within_cap)])
async def ask(
    request: Request,
    history: History,
    key: Chat,
    person: Person,
    text: Annotated[str, Body(embed=True)],
) -> StreamingResponse:
    if not text.strip():
        raise HTTPException(400, "Please write something.")
    await stop(request, key)
    question = await history.add(key, text, author_id=person)
    if question and question.seq == 1:
        await history.set_channel(key, owner_id=person, title=" ".join(text.split())[:60])
    return StreamingResponse(Reply(request.app, key).relay())


@api.post("/chats/{chat}/regenerate", dependencies=[Depends(within_cap)])
async def regenerate(
    request: Request, history: History, key: Chat, last: int | None = None
) -> StreamingResponse:
    """`last` is the seq of the last message that the tab shows."""
    if last and key in request.app.state.replies:
        raise HTTPException(409, "A reply is being written in another tab.")
    await stop(request, key)
    latest = next(iter(await history.recent(key, 1)), None)
    if latest is None or last not in (None, latest.seq):
        raise HTTPException(409, "This chat has changed in another tab. Here is how it is now.")
    # If the model failed the first time, there is no reply to replace.
    replaces = latest if latest.role == "assistant" else None
    return StreamingResponse(Reply(request.app, key, replaces).relay())


async def explain(_request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """On Ctrl-C or SIGTERM, the replies under way are stored before the process ends."""
        replies = self.config.app.state.replies.values()
        await asyncio.gather(super().shutdown(sockets), *(reply.stop() for reply in replies))


async def serve(settings: argparse.Namespace) -> None:
    api_key = os.environ.get("OPENAI_API_KEY", "none")  # local servers need none
    app = FastAPI(exception_handlers={InvalidInputError: explain})
    app.include_router(api)
    async with (
        HistoryStore(settings.db) as history,
        openai.AsyncOpenAI(base_url=settings.base_url, api_key=api_key) as client,
    ):
        await history.channels(limit=1)  # so that a wrong --db fails now
        app.state.history, app.state.client = history, client
        app.state.settings, app.state.replies = settings, {}
        with socket.create_server(("127.0.0.1", settings.port)) as listener:
            print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
            config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
            await Server(config).serve([listener])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base-url", help="the model server; the default is OpenAI's")
    parser.add_argument("--model", default="gpt-5-mini")
    parser.add_argument("--db", help="a file or a PostgreSQL URL; the default is history.db")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--daily-usd", type=float, default=0.50, help="the cap for each person")
    parser.add_argument("--daily-replies", type=int, default=200, help="likewise")
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(parser.parse_args()))
    except HistoryError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Cannot listen: {error.strerror}. Choose another port with --port.")
