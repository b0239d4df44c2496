"""The attachments that each API takes: their types, their sizes and their number."""

import base64
import json
import re
import time
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple

from PIL import Image
from pypdf import PdfReader
from pypdf.errors import PyPdfError

from tests.support.rules.common import Rejected, dicts_in, require

MB = 1_000_000
PDF = "application/pdf"
_DATA_URL = re.compile(r"data:([^;,]+);base64,")
_BEDROCK_DOCUMENTS = ("pdf", "csv", "doc", "docx", "xls", "xlsx", "html", "txt", "md")


class Limits(NamedTuple):
    request: int
    image: int  # as base64
    images: int
    pages: int


LIMITS = {
    "anthropic": Limits(32 * MB, 5 * MB, 100, 100),
    "openai": Limits(50 * MB, 20 * MB, 500, 100),
    "responses": Limits(50 * MB, 20 * MB, 500, 100),
    "gemini": Limits(20 * MB, 7 * MB * 4 // 3 + 4, 3000, 1000),
    "bedrock": Limits(20 * MB, 5 * MB, 20, 100),
    "ollama": Limits(10**9, 10**9, 10**9, 0),
}


def decoded(data):
    """Base64 in either alphabet, or the bytes that an SDK would turn into it."""
    if isinstance(data, bytes):
        return data
    try:
        return base64.b64decode(data.replace("-", "+").replace("_", "/"), validate=True)
    except ValueError as error:
        raise Rejected("data is base64") from error


def attachments_in(messages):
    """The type and the bytes of each attachment inside a request. Ollama's have no type."""
    for each in dicts_in(messages, skip=("input", "args", "arguments", "response", "json")):
        match each:
            case {"media_type": type, "data": data, "type": "base64"}:
                yield type, decoded(data)
            case {"mime_type": type, "data": data} | {"mimeType": type, "data": data}:
                yield type, decoded(data)
            case {"input_audio": {"format": format, "data": data}}:
                yield f"audio/{format}", decoded(data)
            case {"role": _, "images": list(images)}:
                yield from ((None, decoded(i)) for i in images if not isinstance(i, dict))
            case {"url": str(url)} | {"image_url": str(url)} | {"file_data": str(url)}:
                if head := _DATA_URL.match(url):
                    yield head[1], decoded(url[head.end() :])
        for kind in each.keys() & {"image", "document", "audio", "video"}:
            match each[kind]:
                case {"format": format, "source": {"bytes": data}}:
                    yield PDF if format == "pdf" else f"{kind}/{format}", decoded(data)


def size_of(request):
    return len(json.dumps(request, default=lambda data: base64.b64encode(data).decode()))


def check_media(format, messages, model=None):
    """The rules for all of a request's attachments together."""
    found, limits = list(attachments_in(messages)), LIMITS[format]
    for type, content in found:
        check_attachment(format, type, content)
    sides = [_image(content)[1] for type, content in found if _is_image(type)]
    pages = sum(_pages(content) for type, content in found if type == PDF)
    require(len(sides) <= limits.images, "a request has no more images than the limit")
    has_long_context = re.search("claude-(opus|sonnet)-(4-[678]|5)", model or "")
    most_pages = 600 if has_long_context else limits.pages
    require(pages <= most_pages, "a request has no more pages than the limit")
    require(not found or size_of(messages) <= limits.request, "a request is within the size limit")
    if format == "anthropic" and len(sides) > 20:
        require(max(sides) <= 2000, "among more than 20 images, none has a side over 2,000 pixels")
    if format == "bedrock":
        documents = [c for type, c in found if type == PDF or type.startswith("document/")]
        require(len(documents) <= 5, "a request has at most five documents")
        require(all(len(each) <= 4.5 * MB for each in documents), "a document is at most 4.5 MB")


def check_attachment(format, type, data):
    """One that is inside the request."""
    content = decoded(data)
    require(content, "an attachment is not empty")
    if format in ("anthropic", "openai", "responses") and isinstance(data, str):
        require("-" not in data and "_" not in data, "base64 is in the standard alphabet")
    if _is_image(type):
        true, side, moves = _image(content)
        require(true in ("png", "jpeg", "gif", "webp"), "an image is a PNG, JPEG, GIF or WebP")
        require(true != "gif" or format not in ("gemini", "ollama"), "an image is not a GIF")
        require(type in (None, f"image/{true}"), "an image has its true type")
        require(len(content) * 4 // 3 <= LIMITS[format].image, "an image is within the size limit")
        require(side <= 8000, "no side of an image is over 8,000 pixels")
        require(not moves or format not in ("openai", "responses"), "an image is not animated")
    elif type == PDF:
        require(_pages(content), "a PDF can be opened")
    elif format == "bedrock" and type.startswith("document/"):
        require(type.partition("/")[2] in _BEDROCK_DOCUMENTS, "a document is of a listed format")
    elif format == "gemini":
        require(re.match("text/|audio/|video/|application/json", type), "a file's type is listed")
    else:
        require(format != "anthropic", "a document in base64 is a PDF")


def check_url(format, url):
    if match := _DATA_URL.match(url):
        check_attachment(format, match[1], url[match.end() :])
        return
    require(url.startswith(("https://", "http://")), "a link is a web address")
    if expiry := re.match(r"https://\w+\.discordapp\.\w+/.*[?&]ex=([0-9a-f]+)", url):
        require(int(expiry[1], 16) > time.time(), "a link has not expired")


def _is_image(type):
    return type is None or type.startswith("image/")


@lru_cache(maxsize=16)
def _image(content):
    """Its type, its longer side, and whether it is animated."""
    try:
        with Image.open(BytesIO(content)) as image:
            if max(image.size) <= 8000:
                image.load()
            return image.format.lower(), max(image.size), getattr(image, "is_animated", False)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Rejected("an image is a PNG, JPEG, GIF or WebP that can be decoded") from error


@lru_cache(maxsize=16)
def _pages(content):
    try:
        return len(PdfReader(BytesIO(content)).pages)
    except PyPdfError:
        return 0
