"""The viewer on a port of its own, and a client for it."""

import contextlib
import html
import http.client
import re
import threading
from datetime import UTC
from types import SimpleNamespace
from urllib.parse import urlencode, urljoin, urlsplit

import uvicorn

from store.viewer import server
from store.viewer.site import Site

TOKEN = "the-token"


def get(address, host=None, method="GET"):
    parts = urlsplit(address)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        headers = {"Host": host or parts.netloc}
        connection.request(method, f"{parts.path}?{parts.query}", headers=headers)
        response = connection.getresponse()
        body = response.read()
    text = body.decode(errors="replace")
    return SimpleNamespace(status=response.status, headers=response.headers, body=body, text=text)


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def words(address):
    """The text of a page's main part."""
    return text_of(get(address).text.partition('<main id="main">')[2].partition("</main>")[0])


def links(address, text=""):
    """The addresses of the page's links that have this text."""
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', get(address).text, re.DOTALL)
    return [urljoin(address, html.unescape(to)) for to, label in found if text in text_of(label)]


def listed(address):
    return re.findall(r'class="name"[^>]*>([^<]*)<', get(address).text)


def seqs(address):
    return [int(seq) for seq in re.findall(r' id="m(\d+)"', get(address).text)]


@contextlib.contextmanager
def serving(url, zone=UTC):
    """Gives a function from a path and its parameters to an address."""
    site = Site(url, None, zone, TOKEN)
    site.connect()
    config = uvicorn.Config(server.application(site), log_config=None, lifespan="off", ws="none")
    running = uvicorn.Server(config)
    with contextlib.closing(site), server.listen(0) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=running.run, args=[[listener]])
        thread.start()
        try:
            yield lambda at="/", /, **given: f"{origin}{at}?{urlencode({'token': TOKEN} | given)}"
        finally:
            running.should_exit = True
            thread.join()
