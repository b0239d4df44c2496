"""A proxy on loopback that stands for the network between a bot and its PostgreSQL."""

import contextlib
import multiprocessing
import queue
import socket
import threading
import time
from urllib.parse import urlsplit

_SPAWN = multiprocessing.get_context("spawn")


class Proxy:
    """Delays all traffic by `delay` seconds each way, and counts round trips. Use it in `with`.

    A round trip begins when a client speaks first, or again after the server has answered it. A
    proxy with a delay runs in a process of its own, so that it does not compete for the GIL.
    """

    def __init__(self, url, delay=0.0):
        parts = urlsplit(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._trips = _SPAWN.RawValue("q")
        place = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = url.replace(parts.netloc.rpartition("@")[2], place, 1)
        arguments = (self._listener, (parts.hostname, parts.port or 5432), delay, self._trips)
        kind = _SPAWN.Process if delay else threading.Thread
        self._server = kind(target=_accept, args=arguments, daemon=True)

    @property
    def round_trips(self):
        return self._trips.value

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *error):
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # which ends `accept`
        self._server.join(10)


def _accept(listener, target, delay, trips):
    with contextlib.suppress(OSError):
        while True:
            _start(_relay, listener.accept()[0], target, delay, trips)


def _relay(client, target, delay, trips):
    last_speaker = None

    def carry(source, sink):
        nonlocal last_speaker
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        on_the_way = queue.SimpleQueue()
        delivery = _start(_deliver, on_the_way, sink)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if source is client and last_speaker is not client:
                    trips.value += 1
                last_speaker = source
                on_the_way.put((time.monotonic() + delay, data))
        on_the_way.put(None)
        delivery.join()

    with client, socket.create_connection(target) as server:
        answers = _start(carry, server, client)
        carry(client, server)
        answers.join()


def _deliver(on_the_way, sink):
    with contextlib.suppress(OSError):
        for due, data in iter(on_the_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


def _start(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
