"""Real images and PDFs, and the blocks that hold them in each format."""

import base64
import random
import struct
import zlib
from functools import lru_cache
from io import BytesIO

from PIL import Image
from pypdf import PdfWriter

HEIC = b"\x00\x00\x00\x18ftypheic\x00\x00\x00\x00mif1heic" + bytes(64)  # only its first box
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'


def encoded(content):
    return base64.b64encode(content).decode()


def saved(image, format, **options):
    image.save(file := BytesIO(), format, **options)
    return file.getvalue()


def noise(width, height, seed=0):
    """No format can compress it, so as a PNG it takes three bytes a pixel."""
    return Image.frombytes(
        "RGB", (width, height), random.Random(seed).randbytes(width * height * 3)
    )


def png(width=8, height=8, seed=0):
    return saved(noise(width, height, seed), "PNG", compress_level=0)


@lru_cache
def bomb(side):
    """A valid black PNG, which is a thousand times smaller than its pixels at one bit each."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    rows = zlib.compress(bytes((side + 7) // 8 + 1) * side, 1)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def pdf(pages=1, *, password=None):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    if password:
        writer.encrypt(password, algorithm="RC4-128")
    writer.write(file := BytesIO())
    return file.getvalue()


def block(content, type="image/png", format="anthropic"):
    """`content` is bytes, or the text that is to stand where their base64 would."""
    data = content if isinstance(content, str) else encoded(content)
    url, is_image = f"data:{type};base64,{data}", type.startswith("image/")
    match format:
        case "anthropic":
            source = {"type": "base64", "media_type": type, "data": data}
            return {"type": "image" if is_image else "document", "source": source}
        case "openai" if is_image:
            return {"type": "image_url", "image_url": {"url": url}}
        case "openai" if type.startswith("audio/"):
            return {"type": "input_audio", "input_audio": {"data": data, "format": type[6:]}}
        case "openai":
            return {"type": "file", "file": {"filename": "report", "file_data": url}}
        case "responses" if is_image:
            return {"type": "input_image", "image_url": url, "detail": "auto"}
        case "responses":
            return {"type": "input_file", "filename": "report", "file_data": url}
        case "gemini":
            return {"inline_data": {"mime_type": type, "data": data}}
        case "interactions":
            medium = type.partition("/")[0]
            kind = medium if medium in ("image", "audio", "video") else "document"
            return {"type": kind, "mime_type": type, "data": data}
        case "bedrock":
            file = {"format": type.partition("/")[2], "source": {"bytes": data}}
            return {"image": file} if is_image else {"document": file | {"name": "report"}}
        case "mcp" if is_image:
            return {"type": "image", "data": data, "mimeType": type}
        case "mcp":
            return {"type": "resource", "resource": {"uri": "a:b", "mimeType": type, "blob": data}}
    raise ValueError(format)
