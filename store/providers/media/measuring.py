"""An image's size in pixels and a PDF's number of pages, found without decoding either."""

import base64
import contextlib
import hashlib
import logging
from collections.abc import Iterator
from io import BytesIO
from typing import TYPE_CHECKING

from store.providers.media.memo import Memo
from store.providers.parts import Facts, Media

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# The largest image that any API takes, 8,000 by 8,000. Decoded, it takes 256 MB.
_MAX_PIXELS = 64_000_000
_MAX_SIDE = 65_535  # as in a JPEG. Even a thin image takes memory for each of its rows.
_MAX_PAGES = 1_000_000
# Pillow reads more than these, and for some of the others it starts outside programs.
# It knows HEIF only if the application has registered a plug-in.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")

_known: Memo[Facts] = Memo(10_000)


def facts_of(media: Media) -> Facts | None:
    """None for a link, a provider's id, or an attachment that has no data."""
    if media.facts or not media.data:
        return media.facts
    return measure(base64.b64decode(media.data))


def measure(content: bytes) -> Facts:
    digest = hashlib.sha256(content).hexdigest()
    return _known.get(digest, lambda: _measured(content, Facts(digest, len(content))))


def _measured(content: bytes, facts: Facts) -> Facts:
    with unless_damaged(), open_image(content) as image:
        if image.width * image.height <= _MAX_PIXELS and max(image.size) <= _MAX_SIDE:
            return facts._replace(width=image.width, height=image.height)
    with unless_damaged():
        if b"%PDF-" in content[:1024]:
            return facts._replace(pages=min(max(_pages(content), 0), _MAX_PAGES))
    return facts


@contextlib.contextmanager
def unless_damaged() -> Iterator[None]:
    """Leave the block if a file cannot be read. Pillow and pypdf raise errors of many types."""
    try:
        yield
    except (ImportError, MemoryError):  # these say nothing about the file
        raise
    except Exception:
        pass


def open_image(content: bytes) -> "ImageFile":
    from PIL import Image

    Image.init()
    return Image.open(BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])


def _pages(content: bytes) -> int:
    """The number that the file states. To walk its tree of pages could take very long."""
    from pypdf import PdfReader

    # pypdf logs each flaw of a file, and Python prints what no handler takes to stderr.
    log, handler = logging.getLogger("pypdf"), logging.NullHandler()
    log.addHandler(handler)
    try:
        return int(PdfReader(BytesIO(content)).root_object["/Pages"]["/Count"])  # type: ignore[index]
    finally:
        log.removeHandler(handler)
