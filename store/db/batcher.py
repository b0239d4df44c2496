"""Serves the calls that arrive during one trip to the database in the next, with no timer."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MAX_BATCH = 256


class Batcher(Generic[Item, Answer]):
    """Belongs to one event loop. `serve` gives an answer or an exception for each item.

    `late` makes the error for a call that ran out of time, told whether its item was sent.
    """

    def __init__(
        self,
        serve: Callable[[list[Item]], Awaitable[Sequence[Answer | Exception]]],
        timeout: float,
        late: Callable[[bool], Exception],
    ) -> None:
        self._serve = serve
        self._timeout = timeout
        self._late = late
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[Item, asyncio.Future[Answer]]] = deque()
        self._sent: dict[asyncio.Future[Answer], Item] = {}
        self._task: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Answer:
        future: asyncio.Future[Answer] = self._loop.create_future()
        self._waiting.append((item, future))
        if self._task is None or self._task.done():
            self._task = self._loop.create_task(self._work())
        timer = self._loop.call_later(self._timeout, self._expire, future)
        try:
            return await future
        finally:
            timer.cancel()

    async def drain(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    def _expire(self, future: asyncio.Future[Answer]) -> None:
        if not future.done():
            future.set_exception(self._late(future in self._sent))

    async def _work(self) -> None:
        while self._waiting:
            while self._waiting and len(self._sent) < MAX_BATCH:
                item, future = self._waiting.popleft()
                if not future.done():  # or it was cancelled, or ran out of time
                    self._sent[future] = item
            try:
                if self._sent:
                    await self._answer()
            finally:
                self._sent = {}

    async def _answer(self) -> None:
        started = self._loop.time()
        try:
            answers = await self._serve(list(self._sent.values()))
        except Exception as error:
            answers = [error] * len(self._sent)
        if isinstance(answers[0], Exception) and self._loop.time() - started > self._timeout / 2:
            # Those queued behind a silent database would only wait for it in vain as well.
            for _item, future in self._waiting:
                self._expire(future)
        for future, answer in zip(self._sent, answers, strict=True):
            if future.done():
                continue
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)
