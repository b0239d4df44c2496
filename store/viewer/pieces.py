"""Arranging a page of a transcript, in which each tool's result stands beside its call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import Row

from store.db.analytics.transcripts import Transcript, TranscriptEntry
from store.providers.parts import (
    CallPart,
    FieldsPart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
)
from store.providers.thoughts import thoughts

PartPlace = tuple[int, int]  # a message's seq, and a part's place in that message


class Piece(NamedTuple):
    """A part to show, and where it is stored.

    For a call or a result, `call` is the row of `history_tool_calls` that joins the two. A call
    comes with its `result`, if that is on the same page.
    """

    part: Part
    entry: TranscriptEntry
    place: int
    call: Row[Any] | None = None
    result: "Piece | None" = None

    @property
    def kind(self) -> str:
        return kind_of(self.part)


def kind_of(part: Part) -> str:
    """For the templates: "text" for a `TextPart`, and so on."""
    return type(part).__name__.removesuffix("Part").lower()


def arranged(transcript: Transcript) -> Iterator[tuple[TranscriptEntry, list[Piece]]]:
    """Each message with its pieces. One that has only results is shown with their calls instead."""
    results = _results(transcript)
    seqs = {entry.message.seq for entry in transcript.entries}
    calls = {(call.seq, call.position): call for call in transcript.calls}
    by_call = {(each.call.seq, each.call.position): each for each in results.values() if each.call}
    for entry in transcript.entries:
        seq, calls_made, has_moved_some = entry.message.seq, 0, False
        pieces: list[Piece] = []
        for place, part in enumerate(entry.parts):
            last = pieces[-1].part if pieces else None
            match part:
                case CallPart():
                    this = seq, calls_made
                    pieces.append(Piece(part, entry, place, calls.get(this), by_call.get(this)))
                    calls_made += 1
                case ResultPart():
                    result = results.get((seq, place), Piece(part, entry, place))
                    if result.call and result.call.seq in seqs:
                        has_moved_some = True
                    else:
                        pieces.append(result)
                case TextPart(joins=True) if isinstance(last, TextPart):
                    pieces[-1] = pieces[-1]._replace(part=TextPart(last.text + part.text))
                case ThinkingPart() | ReasoningPart():  # all of it is shown in one place
                    if all(piece.kind != "reasoning" for piece in pieces):
                        pieces.append(
                            Piece(ReasoningPart(thoughts(entry.message.content)), entry, 0)
                        )
                case FieldsPart():
                    pass
                case _:
                    pieces.append(Piece(part, entry, place))
        if pieces or not has_moved_some:
            yield entry, pieces


def _results(transcript: Transcript) -> dict[PartPlace, Piece]:
    """The results on the page that answer a call. A result with no id gives the tool's name."""
    entries = {entry.message.seq: entry for entry in transcript.entries}
    found: dict[PartPlace, Piece] = {}
    for call in transcript.calls:
        entry = entries.get(call.result_seq)
        for place, part in enumerate(entry.parts if entry else ()):
            answers = isinstance(part, ResultPart) and part.id in (call.call_id, call.name, "")
            if entry and answers and (call.result_seq, place) not in found:
                found[call.result_seq, place] = Piece(part, entry, place, call)
                break
    return found
