"""Making one exchange fit when it is larger than the whole window. The log is not touched."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from store import sizes, tokens
from store.context import scaling
from store.context.steps import Step
from store.providers.parts import (
    UNSHOWN,
    CallPart,
    FieldsPart,
    Part,
    ReasoningPart,
    TextPart,
    ThinkingPart,
    calls_in,
    essentials,
    is_prefix_bound,
    text_of,
    words,
)

SHORTENED = " [The rest is not shown.]"
_NO_ARGUMENTS = '{"omitted":"too long to show"}'
LEAST = 16


def total(steps: Sequence[Step]) -> int:
    return sum([step.tokens for step in steps])


def message_count(steps: Sequence[Step]) -> int:
    return sum(len(step.messages) for step in steps)


def newest(steps: Sequence[Step]) -> int:
    """Where the log's last message is, which need not be at the end."""
    seqs = [step.messages[-1].seq for step in steps]
    return seqs.index(max(seqs))


def within_count(steps: Sequence[Step], limit: int) -> list[Step]:
    """Drop the oldest steps after the question. Calls stay with it even beyond the limit."""
    kept = list(steps)
    excess = message_count(kept) - limit
    for step in _spare(steps):
        if excess > 0:
            kept.remove(step)
            excess -= len(step.messages)
    if excess > 0 and newest(kept) and not kept[-1].results:
        del kept[0]
    return kept


def within_tokens(steps: Sequence[Step], room: int) -> list[Step] | None:
    """The exchange with as little cut from it as will fit, or None if nothing fits.

    Texts are cut to a few fixed sizes, and steps are dropped several at a time. So a new step
    usually leaves the earlier ones as they were, and the prompt cache still hits.
    """
    return next((view for view in _views(list(steps), room) if total(view) <= room), None)


def _views(steps: list[Step], room: int) -> Iterator[list[Step]]:
    """Ever shorter versions of an exchange: cut its bulk, drop old steps, cut the question."""
    yield steps
    if len(steps) > 1 and steps[0].tokens > room * 0.9:
        steps[0] = _shortened(steps[0], room // 2)
    asked = int(steps[0].role == "user")
    cap = room
    while cap > max(room // 4, LEAST):
        cap = cap * 3 // 4
        steps[asked:] = _all_shortened(steps[asked:], cap)
        yield steps
    stride, spare = max(room // 4, 1), _spare(steps)
    for step, following in zip(spare, [*spare[1:], None], strict=False):
        steps.remove(step)
        if following is None or following.position // stride != step.position // stride:
            yield steps
    while cap > LEAST:
        cap = cap * 3 // 4
        steps[asked:] = _all_shortened(steps[asked:], cap)
        yield steps
    left = room - total(steps[1:]) - sizes.MESSAGE_TOKENS
    if left >= LEAST:
        yield [_shortened(steps[0], left), *steps[1:]]


def _spare(steps: Sequence[Step]) -> list[Step]:
    """The steps that may be dropped: all but the question, the newest and the last."""
    needed = {newest(steps), len(steps) - 1, *([0] if steps[0].role == "user" else [])}
    return [step for index, step in enumerate(steps) if index not in needed]


def _all_shortened(steps: Sequence[Step], cap: int) -> list[Step]:
    """If a step loses its thinking, so do all before it: models refuse thinking with a gap."""
    result, lost = [], False
    for step in reversed(steps):
        short = _shortened(step, cap)
        if lost and _thinks(short):
            short = replace(short, parts=essentials(short.parts)).recounted()
        lost = lost or (_thinks(step) and not _thinks(short))
        result.append(short)
    return result[::-1]


def _thinks(step: Step) -> bool:
    return any(is_prefix_bound(part) for part in step.parts)


def _shortened(step: Step, cap: int) -> Step:
    """A step in which no text, result or call's arguments exceeds `cap`."""
    if step.tokens <= cap:
        return step
    parts = step.parts
    if step.role == "user":
        parts = _content(parts, cap)
    elif _is_bulky(parts, cap):
        kept = essentials(parts)
        parts = [
            *(
                part
                for part in kept
                if isinstance(part, FieldsPart) and sizes.part_tokens(part) <= cap
            ),
            *(part for part in kept if isinstance(part, ThinkingPart)),
            *(p._replace(text=shorten(p.text, cap)) for p in kept if isinstance(p, ReasoningPart)),
            *_content([part for part in kept if isinstance(part, TextPart)], cap),
            *(_call(part, cap) for part in kept if isinstance(part, CallPart)),
        ]
    results = [result._replace(parts=tuple(_content(result.parts, cap))) for result in step.results]
    remarks = _content(step.remarks, cap)
    return replace(step, parts=parts, results=results, remarks=remarks).recounted()


def _is_bulky(reply: Sequence[Part], cap: int) -> bool:
    return sizes.total(part for part in reply if not isinstance(part, CallPart)) > cap or any(
        tokens.count(call.arguments) > cap for call in calls_in(reply)
    )


def _call(call: CallPart, cap: int) -> Part:
    return call._replace(arguments=_NO_ARGUMENTS) if tokens.count(call.arguments) > cap else call


def _content(parts: Sequence[Part], cap: int) -> list[Part]:
    if sizes.total(parts) <= cap:
        return list(parts)
    text = words(parts)
    kept, left = [], cap - min(tokens.count(text[: cap * 8]), cap // 2) - LEAST
    attachments: list[Part] = [
        part for part in parts if not isinstance(part, TextPart | FieldsPart)
    ]
    documents = []  # they come last, so that a question about one is not what gets cut
    for part in scaling.scaled_down(attachments, left):
        if (size := sizes.part_tokens(part)) <= left:
            kept.append(part)
            left -= size
        elif text_of(part).strip():
            documents.append(text_of(part))
    notes = [UNSHOWN] if len(kept) + len(documents) < len(attachments) else []
    text = "\n".join(filter(None, [text, *notes, *documents]))
    return [TextPart(shorten(text, cap - sizes.total(kept))), *kept]


def shorten(text: str, limit: int) -> str:
    """The start of a text, marked as such, in at most `limit` tokens or as few as a mark takes."""
    head = text[: limit * 16]
    if len(head) == len(text) and tokens.count(text) <= limit:
        return text
    while head and (size := tokens.count(head + SHORTENED)) > limit:
        head = head[: min(len(head) * limit // size, len(head) - 1)]
    return head + SHORTENED
