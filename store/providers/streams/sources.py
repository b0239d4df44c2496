"""Opening and closing the many kinds of object in which SDKs hand over a stream."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from typing import Any, Self

from store.errors import InvalidInputError
from store.providers import registry

_END = object()


def checked(source: Any) -> Any:
    """The stream in what a caller passed."""
    if isinstance(source, Mapping) and "stream" in source:
        source = source["stream"]  # boto3 gives it inside a response
    is_value = isinstance(source, Mapping | str | bytes) or hasattr(source, "model_dump")
    if is_value or not (is_async(source) or is_blocking(source)):
        raise InvalidInputError(
            f"stream must be a provider's stream of events, not {type(source).__name__}. "
            "Ask for one with stream=True. A whole response goes to `add_response`."
        )
    return source


def is_async(source: object) -> bool:
    return any(hasattr(source, name) for name in ("__aiter__", "__aenter__", "__await__"))


def is_blocking(source: object) -> bool:
    return isinstance(source, Iterable) or hasattr(source, "__enter__")


def open_blocking(source: Any, closing: ExitStack) -> tuple[Any, Iterator[Any]]:
    """A stream and its events. An SDK's `stream(...)` helper opens one on entry."""
    try:
        events: Iterator[Any] = iter(source)
    except (TypeError, RuntimeError):  # pydantic-ai's helper raises the second until it is entered
        if not hasattr(source, "__enter__"):
            raise
        source = closing.enter_context(source)
        events = iter(source)
    for each in (source,) if events is source else (source, events):
        if hasattr(each, "close"):
            closing.callback(each.close)
    return source, events


async def open_async(source: Any, closing: AsyncExitStack) -> tuple[Any, AsyncIterator[Any]]:
    if inspect.isawaitable(source):
        source = await source
    if not is_async(source):
        source = _OnAThread(source)
    elif not hasattr(source, "__aiter__"):
        source = await closing.enter_async_context(source)
    events: AsyncIterator[Any] = aiter(source)
    for each in (source,) if events is source else (source, events):
        if close := getattr(each, "aclose", None) or getattr(each, "close", None):
            closing.push_async_callback(_call, close)
    for provider in registry.PROVIDERS:
        closing.push_async_callback(provider.assembler.hang_up, events)
    return source, events


async def _call(close: Callable[[], Any]) -> None:
    if inspect.isawaitable(closed := close()):
        await closed


class _OnAThread:
    """A blocking stream, such as boto3's, read without holding up the event loop."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._events: Iterator[Any] | None = None
        self._closing = ExitStack()
        self._thread = ThreadPoolExecutor(1, "history-store-stream")
        self._reading: Future[Any] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._reading = self._thread.submit(self._next)
        if (event := await asyncio.wrap_future(self._reading)) is _END:
            raise StopAsyncIteration
        return event

    def _next(self) -> Any:
        return next(self._opened(), _END)

    def _opened(self) -> Iterator[Any]:
        if self._events is None:
            _, self._events = open_blocking(self._source, self._closing)
        return self._events

    def _close(self) -> None:
        if isinstance(self._source, Iterable):  # a helper that was never entered has no stream yet
            self._opened()
        self._closing.close()

    async def aclose(self) -> None:
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        # A blocking read cannot be cancelled. The stream is closed when that read returns.
        if self._reading is None or self._reading.done():
            await asyncio.wrap_future(closed)
