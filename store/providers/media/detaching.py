"""Taking the attachments out of a message's blocks, and putting them back."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from store.providers.media import attachments, measuring, references
from store.providers.media.references import Reference
from store.providers.parse import parts_of
from store.providers.parts import Attachment, OpaquePart, Part, ResultPart, nested, text_of
from store.values import Block

# The keys under which the formats hold base64, bare or in a data URL.
_BARE = ("bytes", "blob", "base64", "file_data")
_KEYS = frozenset({*_BARE, "data", "result", "url", "image_url", "audio_url", "video_url"})
_HAS_KEY = re.compile(f'"(?:{"|".join(sorted(_KEYS))})": ?"')
_LABELS = ("media_type", "mime_type", "mimeType", "format", "transcript")


def detached(blocks: str, format: str | None) -> tuple[str, dict[str, bytes]]:
    """A row's blocks with references in place of attachments, and what to store by digest."""
    if not _HAS_KEY.search(blocks):
        return blocks, {}
    taken: dict[Reference, bytes] = {}

    def take(payload: str) -> str:
        reference, stored = _stored(payload)
        taken[reference] = stored
        return str(reference)

    content = _mapped(json.loads(blocks), take)
    staying = set(_read_as_text(parts_of(content, format))) if taken else set()
    files = {each.facts.digest: stored for each, stored in taken.items()}
    content = attached(content, {r: r.original(taken[r]) for r in taken if r[0].digest in staying})
    files = {digest: stored for digest, stored in files.items() if digest not in staying}
    return encode(content) if files else blocks, files


def encode(content: list[Block]) -> str:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def references_in(value: Any) -> Iterator[Reference]:
    if isinstance(value, list):
        for item in value:
            yield from references_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(item, str):
                yield from references_in(item)
            elif key in _KEYS and (found := references.parse(_split(value, key)[1])):
                yield found


def attached(value: Any, originals: Mapping[Reference, str]) -> Any:
    """A copy of a block, or of a list of them, with these references replaced."""

    def put_back(payload: str) -> str:
        reference = references.parse(payload)
        return originals.get(reference, payload) if reference else payload

    return _mapped(value, put_back)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _mapped(item, change) for key, item in value.items()}
    for key, item in value.items():
        if key in _KEYS and isinstance(item, str):
            head, payload = _split(value, key)
            copy[key] = head + change(payload) if payload else item
    return copy


def _split(block: Block, key: str) -> tuple[str, str]:
    """The head of a data URL, and the base64. That is empty if the value is no attachment."""
    text: str = block[key]
    if head := attachments.DATA_URL.match(text):
        return head[0], text[head.end() :]
    is_bare = (
        (key in _BARE and not text.startswith(("https://", "http://", "data:")))
        or (key == "data" and block.get("type") != "text" and any(k in block for k in _LABELS))
        or (key == "result" and block.get("type") == "image_generation_call")
    )
    return "", text if is_bare else ""


def _stored(payload: str) -> tuple[Reference, bytes]:
    content = base64.b64decode(attachments.standard(payload))
    facts = measuring.measure(content)
    for spelling in ("base64", "base64url"):
        if (reference := Reference(facts, spelling)).original(content) == payload:
            return reference, content
    text = payload.encode()  # it has line breaks or no padding, or is not base64 at all
    return Reference(facts._replace(digest=hashlib.sha256(text).hexdigest()), "text"), text


def _read_as_text(parts: Iterable[Part]) -> Iterator[str]:
    """The digests of what must stay in the row, since a window is counted and cut by its words.

    Those are text files, and whatever only looked like an attachment, such as a tool's argument.
    """
    for part in nested(parts):
        if (
            isinstance(part, Attachment)
            and part.media.facts
            and attachments.is_text(part.media.type)
        ):
            yield part.media.facts.digest
        yield from (reference.facts.digest for reference in references.in_json(text_of(part)))
        if not isinstance(part, Attachment | OpaquePart | ResultPart):
            yield from (reference.facts.digest for reference in references_in(part.raw))
