"""Who may ask for a page, and what a browser may do with one.

The token is in every address, and in no cookie: a browser would send a cookie to every other
program that listens on this machine, whatever its port.
"""

import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

LOOPBACK = "127.0.0.1"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # erased text must not live on in the browser's cache
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
# For stored files. An SVG that is opened by itself is a page, and could hold a script.
INERT = {"Content-Security-Policy": "default-src 'none'; sandbox"}


class AccessGuard(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, token: str) -> None:
        super().__init__(app)
        self._token = token.encode()

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._refusal(request) or await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _refusal(self, request: Request) -> Response | None:
        """A refusal is plain text, because a page's links would give the token away."""
        # A web site can point a name of its own at this machine, and so read what is served here.
        # Any port will do, for the sake of SSH tunnels.
        name, _, port = request.headers.get("host", "").lower().partition(":")
        if name not in (LOOPBACK, "localhost") or not (port or "80").isdigit():
            return PlainTextResponse(f"The viewer answers only at {LOOPBACK} and localhost.", 403)
        given = request.query_params.get("token", "").encode(errors="replace")
        if not secrets.compare_digest(given, self._token):
            return PlainTextResponse(
                "This address lacks the viewer's token, which is new each time that it starts.\n"
                "Open the whole address that `history-store view` printed.",
                403,
            )
        return None
