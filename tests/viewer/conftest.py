import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.db.engine.conftest import server, server_url  # noqa: F401
from tests.support.known_history import known, other_bot  # noqa: F401
from tests.support.viewer import serving


@pytest.fixture
def address(sync, url):
    with serving(url) as address:
        yield address


@pytest.fixture
def elsewhere():
    """Another site, which notes whatever is asked of it."""
    asked = []

    class Noting(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Noting) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{site.server_port}", asked=asked)
        site.shutdown()
