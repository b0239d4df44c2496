"""The smaller forms in which a window can show a step. The log is not touched.

An old step has a `short` form. A step that matters now, but is too large, is `fitted` to a size.
"""

from collections.abc import Sequence
from dataclasses import replace

from store import sizes
from store.context import scaling
from store.context.cuts import GAP, LEAST, count_up_to, cut_call, cut_text, fair_share, is_far_over
from store.context.steps import Origin, Step
from store.providers.media import fitting
from store.providers.parts import (
    UNSHOWN,
    Attachment,
    CallPart,
    FieldsPart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    attachments_in,
    calls_in,
    essentials,
    is_prefix_bound,
    text_of,
    words,
)
from store.reasoning import without_reasoning

# A result of up to this many tokens, such as "2 passed", is worth more than a note would save.
_SMALL_RESULT = 40


def cleared_note(origin: Origin) -> str:
    return f"[Cleared: seq {origin.seq}, {origin.tokens} tokens]"


def short(step: Step, limit: int, call_limit: int) -> Step:
    """Results, attachments and reasoning become notes, and each text is cut to `limit` tokens.

    `call_limit` is for a call's arguments and the words beside it.
    """
    if step.tokens <= limit and not step.results and all(map(_is_wording, step.parts)):
        return step
    source = _source(step)
    if step.role == "user":
        parts = _content(fitting.changed(step.parts, fitting.note), limit, source)
    else:
        reply = _without_any_reasoning(step.parts)
        parts = _reply(reply, call_limit if step.results else limit, source)
    results = [*map(_cleared, step.results, step.origins)]
    remarks = _content(fitting.changed(step.remarks, fitting.note), limit, "")
    form = replace(step, parts=parts, results=results, remarks=remarks, cleared=True).recounted()
    return form if form.tokens < step.tokens else step


def fitted(step: Step, limit: int, spared_seq: int | None = None) -> Step:
    """The step in `limit` tokens, or as near as it gets. Its longest pieces are cut first.

    The message `spared_seq` is not cut.
    """
    if step.tokens <= limit:
        return step
    pieces = [origin.tokens for origin in step.origins]
    pieces += [count_up_to(call.arguments, limit) for call in calls_in(step.parts)]
    pieces += [count_up_to(words(parts), limit) for parts in (step.parts, step.remarks) if parts]
    framing = sizes.MESSAGE_TOKENS * (1 + len(step.results)) + 28 * len(step.results)
    share = max(fair_share(pieces, limit - framing), LEAST)
    while (form := _cut(step, share, spared_seq)).tokens > limit and share > LEAST:
        share = max(min(share * limit // form.tokens, share * 15 // 16), LEAST)
    return form if form.tokens < step.tokens else step


def without_tagged_reasoning(reply: Step) -> Step:
    """A finished reply without the `<think>` text that it starts with."""
    for index, part in enumerate(reply.parts):
        if isinstance(part, TextPart):
            if len(text := without_reasoning(part.text)) == len(part.text):
                break
            rest = [part._replace(text=text)] if text else []
            parts = [*reply.parts[:index], *rest, *reply.parts[index + 1 :]]
            if reply.results:  # theirs may not have been read, so they cannot be counted again
                saved = sizes.total([part]) - sizes.total(rest)
                return replace(reply, parts=parts, tokens=reply.tokens - saved)
            return replace(reply, parts=parts).recounted()
    return reply


def has_bound_thinking(step: Step) -> bool:
    return not step.plain and any(map(is_prefix_bound, step.parts))


def without_thinking(step: Step) -> Step:
    parts = essentials(step.parts)
    saved = sizes.total(step.parts) - sizes.total(parts)
    return replace(step, parts=parts, tokens=step.tokens - saved)


def _is_wording(part: Part) -> bool:
    return isinstance(part, TextPart | FieldsPart)


def _source(step: Step) -> str:
    return _named(Origin(step.seq, step.messages[0].tokens))


def _named(origin: Origin) -> str:
    return f"seq {origin.seq}, {origin.tokens} tokens"


def _cleared(result: ResultPart, origin: Origin) -> ResultPart:
    if origin.tokens <= _SMALL_RESULT:
        return result
    return ResultPart(result.id, (TextPart(cleared_note(origin)),), result.is_error)


def _without_any_reasoning(reply: Sequence[Part]) -> Sequence[Part]:
    """Some servers demand a reasoning field beside a call, so that field keeps a mark."""
    if all(isinstance(part, TextPart | CallPart) for part in reply):
        return reply
    kept = [
        part._replace(text=GAP.strip()) if isinstance(part, ReasoningPart) else part
        for part in essentials(reply)
    ]
    return [TextPart(UNSHOWN), *kept] if attachments_in(reply) else kept


def _cut(step: Step, limit: int, spared_seq: int | None) -> Step:
    """The step with no text, result or call's arguments above `limit`."""
    parts, remarks = step.parts, step.remarks
    if spared_seq not in [message.seq for message in step.messages if message.role != "tool"]:
        parts = (_content if step.role == "user" else _reply)(parts, limit, _source(step))
    if spared_seq != step.messages[-1].seq:
        remarks = _content(remarks, limit, "")
    results = [
        result
        if origin.seq == spared_seq
        else result._replace(parts=tuple(_content(result.parts, limit, _named(origin))))
        for result, origin in zip(step.results, step.origins, strict=True)
    ]
    return replace(step, parts=parts, results=results, remarks=remarks).recounted()


def _reply(parts: Sequence[Part], limit: int, source: str) -> Sequence[Part]:
    calls = calls_in(parts)
    if _fits([part for part in parts if not isinstance(part, CallPart)], limit) and all(
        count_up_to(call.arguments, limit) <= limit for call in calls
    ):
        return parts
    kept = essentials(parts)
    return [
        *(part for part in kept if isinstance(part, FieldsPart) and _fits([part], limit)),
        *(part for part in kept if isinstance(part, ThinkingPart)),
        *(p._replace(text=cut_text(p.text, limit)) for p in kept if isinstance(p, ReasoningPart)),
        *_content([part for part in kept if isinstance(part, TextPart)], limit, source),
        *(cut_call(call, limit) for call in calls_in(kept)),
    ]


def _content(parts: Sequence[Part], limit: int, source: str) -> Sequence[Part]:
    """Text and attachments in `limit` tokens. Images shrink, and the text keeps up to half."""
    if _fits(parts, limit):
        return parts
    text = words(parts)
    attachments: list[Part] = [part for part in parts if not _is_wording(part)]
    if not attachments:
        return [TextPart(cut_text(text, limit, source))]
    left = limit - min(count_up_to(text, limit), limit // 2) - LEAST
    kept, documents = [], []
    for part in scaling.scaled_down(attachments, left):
        if _fits([part], left):
            kept.append(part)
            left -= sizes.part_tokens(part)
        elif text_of(part).strip():
            documents.append(text_of(part))
    notes = [UNSHOWN] if len(kept) + len(documents) < len(attachments) else []
    text = "\n".join(filter(None, [text, *notes, *documents]))
    return [TextPart(cut_text(text, limit - sizes.total(kept), source)), *kept]


def _fits(parts: Sequence[Part], limit: int) -> bool:
    """Without counting a text of megabytes to its end."""
    texts = [text_of(part) for part in parts if isinstance(part, TextPart | Attachment)]
    return not any(is_far_over(text, limit) for text in texts) and sizes.total(parts) <= limit
