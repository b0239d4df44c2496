"""What `add_stream` gives: it passes events on, and stores the reply however its block ends."""

import asyncio
import logging
import sys
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import Any, Self

from store.db.engine.waiting import Pending
from store.errors import InvalidInputError
from store.providers.streams import Assembly, sources
from store.replies import ReplyWriter
from store.values import Message

_log = logging.getLogger("store")
_END = object()
_CLOSING_SECONDS = 5


class _Reply:
    """What the blocking and the async reply share."""

    def __init__(
        self, source: Any, assembly: Assembly, writer: ReplyWriter, model: str | None
    ) -> None:
        self._source, self._assembly = sources.checked(source), assembly
        self._writer, self._model = writer, model
        self._is_used = self._is_open = False
        self._write: Pending[Message] | None = None
        self._failure: Exception | None = None
        self.message: Message | None = None

    @property
    def text(self) -> str:
        """The reply's text so far."""
        return self._assembly.text

    def _begin(self) -> None:
        if self._is_used:
            raise InvalidInputError("A stream can be stored only once. Call `add_stream` again.")
        self._is_used = self._is_open = True

    @contextmanager
    def _reading(self) -> Iterator[None]:
        if not self._is_open:
            raise InvalidInputError("Read the stream inside its `with` block, which stores it.")
        try:
            yield
        except Exception:
            self._assembly.broken = True
            raise

    def _start_storing(self) -> None:
        """Once the write has started, it goes ahead whatever happens to the caller."""
        self._is_open = False
        with self._noting_failure():
            if self._assembly.finished:
                self._write = self._writer.write_streamed(*self._assembly.whole())
        # A finished reply that cannot be read still keeps its text.
        if self._assembly.started and self._write is None:
            with self._noting_failure():
                self._write = self._writer.write_streamed(*self._assembly.so_far())
        elif not (self._assembly.started or self._assembly.broken):  # a refused call is not billed
            with self._noting_failure():
                self._write = self._writer.count_stopped_call(self._model)

    def _finish_storing(self, error: BaseException | None) -> None:
        """A failure to store is raised, unless it would hide the error that ended the block."""
        if self._write:
            with self._noting_failure():
                stored = self._write.result()
                self.message = stored if self._assembly.started else None
        if self._failure and error:
            _log.error("A streamed reply could not be stored: %s", self._failure)
        elif self._failure:
            raise self._failure

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            self._failure = failure


class SyncStreamedReply(_Reply):
    """A reply that is arriving. `text` is what has come, and `message` is set once it is stored."""

    def __enter__(self) -> Self:
        self._begin()
        self._closing = ExitStack()
        try:
            with self._reading():
                opened = sources.open_blocking(self._source, self._closing)
        except BaseException as error:  # it may be stopped while it waits for the provider
            self.__exit__(None, error, None)
            raise
        self._assembly.stream, self._events = opened
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._reading():
            if (event := next(self._events, _END)) is not _END:
                self._assembly.add(event)
                return event
        raise StopIteration

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._start_storing()
        with suppress(Exception):  # a connection that is already broken
            self._closing.close()
        self._finish_storing(error)


class StreamedReply(_Reply):
    """A reply that is arriving. `text` is what has come, and `message` is set once it is stored."""

    async def __aenter__(self) -> Self:
        self._begin()
        self._closing = AsyncExitStack()
        try:
            with self._reading():
                opened = await sources.open_async(self._source, self._closing)
        except BaseException as error:  # it may be stopped while it waits for the provider
            await self.__aexit__(None, error, None)
            raise
        self._assembly.stream, self._events = opened
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        with self._reading():
            if (event := await anext(self._events, _END)) is not _END:
                self._assembly.add(event)
                return event
        raise StopAsyncIteration

    async def __aexit__(
        self, _kind: object, error: BaseException | None, _traceback: object
    ) -> None:
        self._start_storing()
        ending = asyncio.create_task(self._close_and_wait())  # a further cancellation spares it
        cancelled = None
        with _shielded_from_anyio():
            while not ending.done():
                try:
                    await asyncio.wait([ending])
                except asyncio.CancelledError as cancellation:
                    cancelled = cancellation
        self._finish_storing(cancelled or error)
        if cancelled:
            raise cancelled

    async def _close_and_wait(self) -> None:
        with suppress(Exception):  # a connection that is already broken, or that hangs
            async with asyncio.timeout(_CLOSING_SECONDS):
                await self._closing.aclose()
        if self._write:
            await self._write.ended()


def _shielded_from_anyio() -> AbstractContextManager[object]:
    """anyio, and so Starlette, cancels again at every `await`, which would keep the loop busy."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()


def blocking(reply: StreamedReply) -> SyncStreamedReply:
    """The same reply, for `with` and `for`."""
    if not sources.is_blocking(reply._source):
        raise InvalidInputError("An async stream needs HistoryStore, with `async with`.")
    return SyncStreamedReply(reply._source, reply._assembly, reply._writer, reply._model)
