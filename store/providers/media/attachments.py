"""Images, documents, audio and video: reading them as `Media`."""

import base64
import json
import re
import string

from store.providers.media import references
from store.providers.parts import Attachment, FilePart, ImagePart, Media, Part, without_raw
from store.values import Block

PDF = "application/pdf"
_OFFICE = "application/vnd.openxmlformats-officedocument"
# By file extension. Where a type has several, the first is the one that is written.
TYPES = {
    "png": "image/png",
    "jpeg": "image/jpeg",
    "jpg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "heic": "image/heic",
    "heif": "image/heif",
    "avif": "image/avif",
    "bmp": "image/bmp",
    "tiff": "image/tiff",
    "tif": "image/tiff",
    "svg": "image/svg+xml",
    "pdf": PDF,
    "doc": "application/msword",
    "docx": f"{_OFFICE}.wordprocessingml.document",
    "xls": "application/vnd.ms-excel",
    "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    "pptx": f"{_OFFICE}.presentationml.presentation",
    "json": "application/json",
    "xml": "application/xml",
    "txt": "text/plain",
    "md": "text/markdown",
    "csv": "text/csv",
    "html": "text/html",
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "ogg": "audio/ogg",
    "mp4": "video/mp4",
    "mov": "video/quicktime",
    "webm": "video/webm",
    "mkv": "video/x-matroska",
    "mpeg": "video/mpeg",
}
EXTENSIONS = {type: extension for extension, type in reversed(TYPES.items())}
_SYNONYMS = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}
# How each type of image begins in base64.
_IMAGE_HEADS = {
    "iVBO": "image/png",
    "/9j/": "image/jpeg",
    "R0lG": "image/gif",
    "UklG": "image/webp",
}
DATA_URL = re.compile(r"data:([^;,]{0,200})(?:;[^;,]{0,200}){0,5}?;base64,")
_TEXT_TYPE = re.compile(r"text/.*|application/(.+\+|x-)?(json|xml|yaml|toml)")
_ALPHABET = f"{string.ascii_letters}{string.digits}+/".encode()


def inline(type: object, data: object, name: object = None) -> Media:
    """`data` is base64 or a stored reference. If it is neither, the media is empty."""
    label = type.partition(";")[0].strip().lower() if isinstance(type, str) else ""
    media = Media(_SYNONYMS.get(label, label), name=name if isinstance(name, str) else "")
    if not isinstance(data, str):
        return media
    if head := DATA_URL.match(data):  # as a browser gives it
        data = data[head.end() :]
    if reference := references.parse(data):
        return media._replace(facts=reference.facts)
    return media._replace(data=standard(data))


def standard(text: str) -> str:
    """Base64 in the usual alphabet, padded and on one line. Empty if the text is not base64."""
    if _is_standard(text):
        return text
    text = "".join(text.split()).replace("-", "+").replace("_", "/").rstrip("=")
    text += "=" * (-len(text) % 4)
    return text if _is_standard(text) else ""


def _is_standard(text: str) -> bool:
    if len(text) % 4 or not text.isascii():
        return False
    others = text.encode().translate(None, _ALPHABET).decode()
    return others in ("", "=", "==") and text.endswith(others)


def is_text(type: str) -> bool:
    return _TEXT_TYPE.fullmatch(type) is not None


def _text_of(data: str) -> str:
    """Windows programs often write UTF-16, which a file's first bytes show."""
    content = base64.b64decode(data)
    return content.decode(json.detect_encoding(content), errors="replace")


def at_url(url: object, type: object = None, name: object = None) -> Media:
    """What is at a web address or in a data URL. Any other address is its provider's own."""
    if not isinstance(url, str):
        return Media()
    if url.startswith("data:"):
        match = DATA_URL.match(url)
        return inline(match[1], url[match.end() :], name) if match else Media()
    extension = url.partition("#")[0].partition("?")[0].rpartition(".")[2].lower()
    named = inline(type or TYPES.get(extension), "", name)
    if url.startswith(("https://", "http://")):
        return named._replace(url=url)
    return named._replace(held="://" in url)


def in_file_data(data: str, name: object) -> Media:
    """A `file_data` field, which is a URL or bare base64."""
    if data.startswith(("data:", "https://", "http://")):
        return at_url(data, name=name)
    return inline(TYPES.get(str(name).rpartition(".")[2].lower()), data, name)


def url_of(media: Media) -> str:
    return f"data:{media.type};base64,{media.data}" if media.data else media.url


def written_into(block: Block, media: Media) -> Block:
    """A block that holds a URL or `data`, with this attachment in place of the one it came with."""
    if not media.data:
        return block
    written = {}
    for key, value in block.items():
        if isinstance(value, dict):
            value = written_into(value, media)
        elif key == "data":
            value = media.data
        elif isinstance(value, str) and (key == "file_data" or key.endswith("url")):
            value = url_of(media) if media.type else value
        written[key] = value
    return written


def file_name(media: Media) -> str:
    """With the extension of its type, since some servers go by that."""
    name, extension = media.name or "file", EXTENSIONS.get(media.type, "bin")
    has_it = TYPES.get(name.rpartition(".")[2].lower()) == media.type
    return name if has_it else f"{name}.{extension}"


def image_type(data: str) -> str | None:
    """The true type of an image in base64, if it is one of the four that are widely taken."""
    return _IMAGE_HEADS.get(data[:4])


def part_of(media: Media, format: str | None = None, raw: Block | None = None) -> Attachment:
    """An image or a file, by its type. A text file's words can be shown to any model."""
    if media.type.startswith("image/"):
        return ImagePart(media, format, raw)
    text = _text_of(media.data) if is_text(media.type) else ""
    return FilePart(media, text, format, raw)


def file_part(media: Media, format: str, raw: Block) -> Attachment:
    """For a block that is meant for files. An image in one is refused, so it gets a new block."""
    part = part_of(media, format, raw)
    return without_raw(part) if isinstance(part, ImagePart) and not media.held else part


def with_options(part: Part, options: Block) -> Part:
    if not (isinstance(part, Attachment) and options):
        return part
    return part._replace(media=part.media._replace(options=options))
