"""The transcript of a conversation, and the files and blocks behind its messages."""

import base64
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from store.db.analytics import conversations, transcripts
from store.db.analytics.transcripts import Line, Transcript
from store.providers.parts import (
    Attachment,
    CallPart,
    FieldsPart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    inner_parts,
)
from store.providers.thoughts import thoughts
from store.viewer import guard, listing, markup
from store.viewer.visits import Visit

# What a browser draws in an <img>, where no script runs and nothing is loaded.
_IMAGES = {f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "avif", "bmp", "svg+xml")}


class Piece(NamedTuple):
    """A part to show, and where it is stored. A call comes with its result, if it has one."""

    part: Part
    line: Line
    place: int
    result: "Piece | None" = None


def conversation(visit: Visit) -> Response:
    channel = visit.channel()
    where = {name: visit.number(name) for name in ("at", "after", "before")}
    transcript = visit.read(transcripts.page, channel, **where)
    [about] = visit.read(conversations.described, [channel], listing.selection(visit))
    return visit.page(
        "transcript",
        channel=channel,
        about=about,
        transcript=transcript,
        shown=list(_laid_out(transcript)),
        missing=where["at"] if where["at"] not in _seqs(transcript) else None,
        images=_IMAGES,
        kind=_kind,
        outside_link=markup.outside_link,
    )


def _kind(part: Part) -> str:
    """For the templates: "text" for a `TextPart`, and so on."""
    return type(part).__name__.removesuffix("Part").lower()


def _seqs(transcript: Transcript) -> list[int]:
    return [line.message.seq for line in transcript.lines]


def _laid_out(transcript: Transcript) -> Iterator[tuple[Line, list[Piece]]]:
    """Each message with its pieces. A result moves up to its call, if that is on the page."""
    moved: set[tuple[int, int]] = set()

    def result_of(call: CallPart, answer: Line) -> Piece | None:
        for place, part in enumerate(answer.parts):
            where = answer.message.seq, place
            if (
                isinstance(part, ResultPart)
                and part.id in (call.id, call.name, "")
                and where not in moved
            ):
                moved.add(where)
                return Piece(part, answer, place)
        return None

    for line in transcript.lines:
        seq, calls, has_lost_some = line.message.seq, 0, False
        pieces: list[Piece] = []
        for place, part in enumerate(line.parts):
            if (seq, place) in moved:
                has_lost_some = True
            elif isinstance(part, CallPart):
                answer = transcript.answers.get((seq, calls))
                pieces.append(Piece(part, line, place, answer and result_of(part, answer)))
                calls += 1
            elif (
                isinstance(part, TextPart)
                and part.joins
                and pieces
                and isinstance(pieces[-1].part, TextPart)
            ):
                joined = TextPart(pieces[-1].part.text + part.text)
                pieces[-1] = pieces[-1]._replace(part=joined)
            elif isinstance(part, ThinkingPart | ReasoningPart):  # all of it is shown in one place
                if all(not isinstance(piece.part, ReasoningPart) for piece in pieces):
                    pieces.append(Piece(ReasoningPart(thoughts(line.message.content)), line, 0))
            elif not isinstance(part, FieldsPart):
                pieces.append(Piece(part, line, place))
        if pieces or not has_lost_some:
            yield line, pieces


def attachment(visit: Visit) -> Response:
    """`part` is its place in the message, and `inner` its place inside a tool's result."""
    line = _line(visit)
    try:
        part = line.parts[visit.number("part") or 0]
        if (inner := visit.number("inner")) is not None:
            part = inner_parts(part)[inner]
        if not (isinstance(part, Attachment) and part.media.data):
            raise IndexError
        data = base64.b64decode(part.media.data)
    except (IndexError, ValueError):
        raise HTTPException(404, "That message holds no such file.") from None
    kind = part.media.type if part.media.type in _IMAGES else "application/octet-stream"
    how = "inline" if kind in _IMAGES - {"image/svg+xml"} else "attachment"
    name = quote(part.media.name[:200] or f"message-{line.message.seq}", safe="")
    named = {"Content-Disposition": f"{how}; filename*=UTF-8''{name}"}
    return Response(data, headers=guard.INERT | named, media_type=kind)


def stored(visit: Visit) -> Response:
    """A whole message, as JSON."""
    text = json.dumps(asdict(_line(visit).message), indent=2, ensure_ascii=False, default=str)
    return Response(text, headers=guard.INERT, media_type="text/plain")


def _line(visit: Visit) -> Line:
    if line := visit.read(transcripts.whole, visit.channel(), visit.number("seq") or 0):
        return line
    raise HTTPException(404, "There is no such message. It may have been deleted.")
