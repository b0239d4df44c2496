"""The transcript of a conversation, and the files and blocks behind its messages."""

import base64
import json
from dataclasses import asdict
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from store.db.analytics import conversations, past_requests, transcripts
from store.db.analytics.selection import Selection
from store.db.analytics.transcripts import TranscriptEntry
from store.providers.parts import Attachment, inner_parts
from store.search import terms
from store.viewer import guard, markup, pieces
from store.viewer.visits import PageVisit

# What a browser draws in an <img>, where no script runs and nothing is loaded.
_IMAGES = {f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "avif", "bmp", "svg+xml")}


def conversation(visit: PageVisit) -> Response:
    """The message `at` is shown whole, with the words `q` marked. `request` is a reply's seq, and
    marks the messages that its request held."""
    channel = visit.channel()
    where = {name: visit.number(name) for name in ("at", "after", "before")}
    transcript = visit.read(transcripts.page, channel, **where)
    counted = visit.read(conversations.quick_totals, [channel], Selection(channel.bot))
    reply = visit.number("request")
    return visit.page(
        "transcript",
        channel=channel,
        counted=counted.get(channel.id),
        transcript=transcript,
        shown=list(pieces.arranged(transcript)),
        target=where["at"],
        wanted=set(terms.split(visit.text("q") or "")),
        request=visit.read(past_requests.of_reply, channel, reply) if reply else None,
        starts_at_end=where["at"] is None and where["after"] is None,
        images=_IMAGES,
        kind_of=pieces.kind_of,
        outside_link=markup.outside_link,
        unescaped=terms.unescaped,
    )


def attachment(visit: PageVisit) -> Response:
    """`part` is its place in the message, and `inner` its place inside a tool's result."""
    entry = _entry(visit)
    try:
        part = entry.parts[visit.number("part") or 0]
        if (inner := visit.number("inner")) is not None:
            part = inner_parts(part)[inner]
        if not (isinstance(part, Attachment) and part.media.data):
            raise IndexError
        data = base64.b64decode(part.media.data)
    except (IndexError, ValueError):
        raise HTTPException(404, "That message holds no such file.") from None
    kind = part.media.type if part.media.type in _IMAGES else "application/octet-stream"
    how = "inline" if kind in _IMAGES - {"image/svg+xml"} else "attachment"
    name = quote(part.media.name[:200] or f"message-{entry.message.seq}", safe="")
    named = {"Content-Disposition": f"{how}; filename*=UTF-8''{name}"}
    return Response(data, headers=guard.INERT | named, media_type=kind)


def stored(visit: PageVisit) -> Response:
    """A whole message, as JSON."""
    text = json.dumps(asdict(_entry(visit).message), indent=2, ensure_ascii=False, default=str)
    return Response(text, headers=guard.INERT, media_type="text/plain")


def _entry(visit: PageVisit) -> TranscriptEntry:
    if entry := visit.read(transcripts.whole, visit.channel(), visit.number("seq") or 0):
        return entry
    raise HTTPException(404, "There is no such message. It may have been deleted.")
