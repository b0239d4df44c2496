"""How many bytes a request takes, and which attachments make way when it is too large."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from store.providers.entries import Entry, Target
from store.providers.parts import (
    Attachment,
    CallPart,
    FieldsPart,
    Part,
    ResultPart,
    TextPart,
    inner_parts,
    nested,
    text_of,
)
from store.providers.requests.rules import MediaLimits

# The keys and brackets around a piece in the wordiest format, with room for a note in its place.
_FRAMING = {TextPart: 70, FieldsPart: 0}
_OTHER_FRAMING = 200
_STRIDES = 4


def parts_in(entry: Entry) -> Iterator[Part]:
    return nested((*entry.parts, *entry.results))


def beside_attachments(entries: Iterable[Entry], target: Target) -> int:
    """No fewer bytes than the request takes without its attachments' data, in any format."""
    parts = (part for entry in entries for part in parts_in(entry))
    return _OTHER_FRAMING + len(json.dumps([target.system, target.tools])) + sum(map(_bytes, parts))


def _bytes(part: Part) -> int:
    names = part.id + part.name if isinstance(part, CallPart | ResultPart) else ""
    size = _FRAMING.get(type(part), _OTHER_FRAMING) + len(json.dumps(text_of(part) + names))
    if isinstance(part, Attachment):
        signature = (part.raw or {}).get("thought_signature", "")
        return size + len(json.dumps([part.media.url, part.media.name, signature]))
    is_counted_within = isinstance(part, ResultPart) or inner_parts(part)
    return size + (len(json.dumps(part.raw)) if part.raw and not is_counted_within else 0)


def in_base64(size: int) -> int:
    return (size + 2) // 3 * 4


def image_bytes(limits: MediaLimits, request_bytes: int, images: int) -> int:
    """The limit for each of a message's images. Together they may fill two thirds of a request."""
    return min(limits.image_bytes, request_bytes // 2 // max(images, 1))


def surplus(items: Sequence[tuple[int, int]], limit: int, used: int = 0) -> set[int]:
    """The indexes of the attachments that must go, of those given as (message, weight).

    The oldest go, a quarter of the limit at a time, so that the start of the request stays the
    same for several turns. The newest message loses no more than it must.
    """
    room = limit - used
    too_large = {index for index, (_, weight) in enumerate(items) if weight > max(room, 0)}
    rest = [index for index, (_, weight) in enumerate(items) if weight and index not in too_large]
    totals = [0, *accumulate(items[index][1] for index in rest)]
    if not rest or (excess := totals[-1] - room) <= 0:
        return too_large
    stride = max(limit // _STRIDES, 1)
    rounded = bisect_left(totals, -(-excess // stride) * stride)
    older = sum(items[index][0] != items[rest[-1]][0] for index in rest)
    return too_large | set(rest[: max(bisect_left(totals, excess), min(rounded, older))])
