"""The smaller forms in which a window can show a step. The log is not touched.

An old step has a `short` form. A step that matters now, but is too large, is `fitted` to a size.
"""

from collections.abc import Sequence
from dataclasses import replace

from store import sizes, tokens
from store.context.steps import Origin, Step, framed
from store.context.window import scaling
from store.context.window.cuts import GAP, LEAST, count_up_to, cut_call, cut_text, fair_share
from store.providers.media import fitting
from store.providers.parts import (
    UNSHOWN,
    CallPart,
    FieldsPart,
    FilePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    attachments_in,
    calls_in,
    essentials,
    text_of,
    words,
)
from store.reasoning import without_reasoning

# A result of up to this many tokens, such as "2 passed", is worth more than a note would save.
_SMALL_RESULT = 40
_RESULT_FRAMING = sizes.MESSAGE_TOKENS + sizes.TOOL_TOKENS


def cleared_note(origin: Origin) -> str:
    return f"[Cleared: seq {origin.seq}, {origin.tokens} tokens]"


def short(step: Step, limit: int, call_limit: int) -> Step:
    """Results, attachments and reasoning become notes, and each text is cut to `limit` tokens.

    `call_limit` is for a call's arguments and the words beside it.
    """
    if step.tokens <= limit and not step.results and all(map(_is_wording, step.parts)):
        return step
    source, parts = _source(step), step.parts
    # Counting is slow, so what stays as it is keeps the count that it has.
    size = step.tokens - sum([origin.tokens + _RESULT_FRAMING for origin in step.origins])
    if step.role == "user":
        parts = _content(fitting.changed(parts, fitting.note), limit, source)
    else:
        parts = _without_any_reasoning(parts)
        if size > (reply_limit := call_limit if step.results else limit):
            parts = _reply(parts, reply_limit, source)
    remarks = _content(fitting.changed(step.remarks, fitting.note), limit, "")
    if parts is not step.parts or remarks or len(step.origins) != len(step.messages) - 1:
        size = framed(parts) + (framed(remarks) if remarks else 0)
    results = []
    for result, origin in zip(step.results, step.origins, strict=True):
        if origin.tokens > _SMALL_RESULT:
            note = cleared_note(origin)
            results.append(_noted(result, note))
            size += _RESULT_FRAMING + tokens.count(note)
        else:
            results.append(result)
            size += _RESULT_FRAMING + origin.tokens
    if size >= step.tokens:
        return step
    return replace(step, parts=parts, results=results, remarks=remarks, tokens=size, cleared=True)


def fitted(step: Step, limit: int, spared_seq: int | None = None) -> Step:
    """The step in `limit` tokens, or as near as it gets. Its longest pieces are cut first.

    The message `spared_seq` is not cut.
    """
    if step.tokens <= limit:
        return step
    pieces = [origin.tokens for origin in step.origins]
    pieces += [count_up_to(call.arguments, limit) for call in calls_in(step.parts)]
    pieces += [count_up_to(words(parts), limit) for parts in (step.parts, step.remarks) if parts]
    framing = sizes.MESSAGE_TOKENS + 2 * _RESULT_FRAMING * len(step.results)
    share = max(fair_share(pieces, limit - framing), LEAST)
    while (form := _cut(step, share, spared_seq)).tokens > limit and share > LEAST:
        share = max(min(share * limit // form.tokens, share * 15 // 16), LEAST)
    return form if form.tokens < step.tokens else step


def pinned_results_only(step: Step) -> Step:
    """Where results are pinned and their reply is not, those of its other calls become notes."""
    pinned = {message.seq for message in step.messages if message.pinned}
    if step.seq in pinned:
        return step
    results, origins, size = list(step.results), list(step.origins), step.tokens
    for index, origin in enumerate(step.origins):
        if origin.seq not in pinned and origin.tokens > _SMALL_RESULT:
            note = cleared_note(origin)
            results[index] = _noted(results[index], note)
            origins[index] = origin._replace(tokens=tokens.count(note))
            size -= origin.tokens - origins[index].tokens
    if size == step.tokens:
        return step
    return replace(step, results=results, origins=origins, tokens=size)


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


def _noted(result: ResultPart, note: str) -> ResultPart:
    return ResultPart(result.id, (TextPart(note),), result.is_error)


def _is_wording(part: Part) -> bool:
    return isinstance(part, TextPart | FieldsPart)


def _source(step: Step) -> str:
    return _named(Origin(step.seq, step.messages[0].tokens))


def _named(origin: Origin) -> str:
    return f"seq {origin.seq}, {origin.tokens} tokens"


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
    """Without counting a long text to its end."""
    for part in parts:
        is_text = isinstance(part, TextPart | FilePart) and part.text
        limit -= count_up_to(text_of(part), limit) if is_text else sizes.part_tokens(part)
        if limit < 0:
            return False
    return True
