"""The event loop of one PostgreSQL connection. It limits each wait, and closes its own sockets."""

import asyncio
import selectors
import socket
from typing import Any

import asyncpg

from store.db.engine import waiting


class Watch(selectors.DefaultSelector):
    """Ends the connection when the server has been silent for too long.

    A connection's loop sleeps only while it waits for the server. So a limit on that sleep is a
    limit on every kind of wait, and costs no timer for each statement.
    """

    seconds = 0.0
    driver: "asyncpg.Connection[Any] | None" = None
    task: "asyncio.Task[None] | None" = None  # the one that uses the connection

    def select(self, timeout: float | None = None) -> Any:
        if self.driver and timeout == 0:  # the one task can go on, so nothing is awaited
            return []
        if self.driver is None or (timeout is not None and timeout < self.seconds):
            return super().select(timeout)
        if self.task and timeout is None and self.driver.is_closed():
            # asyncpg would wait for ever for room in a closed socket. Woken, it reports the loss.
            self.task.cancel()
            return []
        if not (events := super().select(self.seconds)):
            self.driver.terminate()
        return events

    def has_news(self) -> bool:
        return bool(super().select(0))


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._opened: list[tuple[asyncio.Transport, socket.socket]] = []

    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        """As asyncio's, but with no executor."""
        return await waiting.in_thread(lambda: socket.getaddrinfo(*args, **kwargs))

    async def create_connection(self, *args: Any, **kwargs: Any) -> Any:
        transport, protocol = await super().create_connection(*args, **kwargs)
        self._opened.append((transport, transport.get_extra_info("socket")))
        return transport, protocol

    def close(self) -> None:
        """When a server refuses a login, asyncpg only begins to close TLS, and does not wait."""
        for transport, its_socket in self._opened:
            if its_socket.fileno() != -1:
                transport.abort()
        self.run_until_complete(asyncio.sleep(0))
        super().close()
