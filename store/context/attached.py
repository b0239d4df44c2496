"""A window's attachments. It is chosen while they are references, and only then are they read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from store.context.request import Request
from store.context.steps import Step
from store.context.window.choice import Window
from store.providers import widest_media
from store.providers.media import attachments, detaching, room
from store.providers.media.references import Reference
from store.providers.parts import (
    UNSHOWN,
    Attachment,
    Facts,
    OpaquePart,
    Part,
    ResultPart,
    TextPart,
    essentials,
    nested,
    results_in,
)


def held(steps: Sequence[Step]) -> dict[Step, list[Reference]]:
    """The steps whose messages have attachments."""
    found = (
        (step, [*detaching.references_in([message.content for message in step.messages])])
        for step in steps
        if not step.plain
    )
    return {step: references for step, references in found if references}


def worth_reading(holders: Mapping[Step, list[Reference]], request: Request) -> set[Reference]:
    """The newest attachments, up to what a request for this model could hold through any API."""
    if not request.media:
        return set()
    limits = widest_media(request.rules_name)
    most_bytes = request.max_bytes or limits.request_bytes
    shown: list[Facts] = []
    weights: list[tuple[int, int]] = []
    for number, step in enumerate(holders):
        own = list(_shown([*step.parts, *step.results, *step.remarks]))
        shrunk = room.image_bytes(limits, most_bytes, sum(bool(facts.width) for facts in own))
        shown += own
        weights += [
            (number, room.in_base64(min(f.size, shrunk) if f.width else f.size)) for f in own
        ]
    surplus = room.surplus(weights, most_bytes)
    kept = {facts for index, facts in enumerate(shown) if index not in surplus}
    return {each for references in holders.values() for each in references if each.facts in kept}


def _shown(parts: Iterable[Part]) -> Iterator[Facts]:
    for part in nested(parts):
        if isinstance(part, Attachment) and part.media.facts:
            yield part.media.facts
        elif _is_opaque(part):
            yield from (each.facts for each in detaching.references_in(part.raw))


def _is_opaque(part: Part) -> bool:
    """Such as an image that the model drew, which goes back whole or not at all."""
    return isinstance(part, OpaquePart) and not part.parts


def filled(
    window: Window, holders: Mapping[Step, list[Reference]], read: Mapping[Reference, str]
) -> Window:
    """A window with its attachments' data. One that was not read has none, and will be a note."""
    steps = [_filled(s, holders[s], read) if s in holders else s for s in window.steps]
    return replace(window, steps=steps)


def _filled(step: Step, references: list[Reference], read: Mapping[Reference, str]) -> Step:
    originals = {each: read.get(each, "") for each in references}
    data = {
        each.facts: text if each.spelling == "base64" else attachments.standard(text)
        for each, text in originals.items()
    }

    def fill(part: Part) -> Part:
        if isinstance(part, Attachment) and part.media.facts:
            part = part._replace(media=part.media._replace(data=data.get(part.media.facts, "")))
        elif isinstance(part, ResultPart | OpaquePart):
            part = part._replace(parts=tuple(map(fill, part.parts)))
        return part._replace(raw=detaching.attached(part.raw, originals))

    parts = step.parts
    hidden = detaching.references_in([part.raw for part in parts if _is_opaque(part)])
    if not all(each in read for each in hidden):
        parts = [TextPart(UNSHOWN), *essentials(parts)]
    messages = [replace(m, content=detaching.attached(m.content, originals)) for m in step.messages]
    return replace(
        step,
        messages=messages,
        parts=[*map(fill, parts)],
        results=results_in(map(fill, step.results)),
        remarks=[*map(fill, step.remarks)],
    )
