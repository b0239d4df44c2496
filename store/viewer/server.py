"""The viewer's routes and error pages, and the socket that it listens on."""

import contextlib
import secrets
import socket
from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from store.db.engine.address import Url
from store.errors import HistoryError, InvalidInputError, StorageError
from store.viewer import listing, next_request, remembered, searching, transcript, usage
from store.viewer.guard import LOOPBACK, AccessGuard
from store.viewer.site import Site
from store.viewer.visits import PageVisit

_PAGES: dict[str, Callable[[PageVisit], Response]] = {
    "/": listing.conversations,
    "/totals": listing.totals,
    "/conversation": transcript.conversation,
    "/attachment": transcript.attachment,
    "/stored": transcript.stored,
    "/request": next_request.request,
    "/search": searching.search,
    "/facts": remembered.facts,
    "/usage": usage.usage,
}
# Clearer words for the errors that Starlette raises.
_REASONS = {
    "Not Found": "The viewer has no page at this address.",
    "Method Not Allowed": "Nothing can be changed from here.",
}


def run(
    url: Url, bot: str | None, zone: tzinfo, port: int, announce: Callable[[str], None]
) -> None:
    site = Site(url, bot, zone, token=secrets.token_urlsafe(24))
    with (
        contextlib.closing(site),
        listen(port) as listener,
        contextlib.suppress(KeyboardInterrupt),
    ):
        site.connect()
        # An access log would hold the token, and what was searched for.
        options: dict[str, Any] = {"access_log": False, "server_header": False, "ws": "none"}
        config = uvicorn.Config(application(site), log_level="error", lifespan="off", **options)
        announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={site.token}")
        uvicorn.Server(config).run([listener])


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InvalidInputError(
            f"Port {port} cannot be used. Leave out --port to get a free one. ({error.strerror})"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a page may wait 40 ms
    return listener


def application(site: Site) -> Starlette:
    def route(path: str) -> Route:
        def answer(request: Request) -> Response:
            visit = PageVisit(site, request)
            with contextlib.closing(visit.stores):
                return _PAGES[path](visit)

        return Route(path, answer)

    def explain(request: Request, error: Exception) -> Response:
        return _error_page(PageVisit(site, request), error)

    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return Starlette(
        routes=[*map(route, _PAGES), static],
        middleware=[Middleware(AccessGuard, token=site.token)],
        exception_handlers={HTTPException: explain, HistoryError: explain},
    )


def _error_page(visit: PageVisit, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, reason = error.status_code, _REASONS.get(error.detail, error.detail)
    else:
        status, reason = 503 if isinstance(error, StorageError) else 400, str(error)
    heading = {
        400: "That cannot be shown",
        404: "Nothing is here",
        405: "The viewer only reads",
    }.get(status, "The history could not be read")
    return visit.page("error", status, heading=heading, reason=reason)
