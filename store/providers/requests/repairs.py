"""Turning a window's entries into ones that a model accepts, by its provider's rules.

The same entries give the same result each time, and a new entry changes none before it, so the
provider's prompt cache holds.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import assert_never

from store.providers.entries import Entry, Target, text_entry
from store.providers.families import model_family
from store.providers.media import fitting
from store.providers.parts import (
    OPENING,
    UNSHOWN,
    Attachment,
    CallPart,
    FieldsPart,
    FilePart,
    ImagePart,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
    ThinkingPart,
    attachments_in,
    calls_in,
    is_blank,
    outcome,
    without_raw,
    words,
)
from store.providers.requests.rules import Rules

_ACKNOWLEDGED = "[Noted.]"
_GO_ON = "[Go on.]"
_ATTACHED = "[The result is attached.]"
_UNUSUAL = re.compile(r"[^a-zA-Z0-9_-]")


def repaired(entries: Iterable[Entry], format: str, target: Target, rules: Rules) -> list[Entry]:
    """What a renderer may rely on in the result:

    - No entry is empty and no text is blank.
    - A part has its `raw` only if that is in `format`, and this model can read it.
    - Calls have ids and names that are accepted. Each result has its call's id and name.
    - Attachments are of types that are accepted, in places where they are.
    """
    own = [
        entry if entry.plain else _in_format(entry, format, target.model, rules)
        for entry in entries
    ]
    repaired: list[Entry] = []
    calls = _Calls(rules)
    for entry in fitting.fitted(own, rules.media, target):
        if not entry.parts:
            continue
        if not entry.results:
            _append(repaired, entry if entry.plain else calls.renamed(entry), rules)
        elif not rules.takes_calls or (rules.needs_tools and target.tools == []):
            for each in _told(_results_in_order(entry)):
                _append(repaired, each, rules)
        else:
            ordered = _results_in_order(entry) if rules.pairs_by_position else entry
            reply, attached = _unpacked(calls.renamed(ordered), rules)
            for each in (*_split(reply, rules), attached):
                _append(repaired, each, rules)
    first = next((entry.role for entry in repaired if _speaks(entry, rules)), None)
    starts_with_reply = rules.user_first and first == "assistant"
    if starts_with_reply or (rules.needs_user and target.system and not first):
        repaired.insert(0, text_entry("user", OPENING))
    if not rules.ends_in_space and repaired:
        repaired[-1] = _without_last_space(repaired[-1])
    return _alternating(repaired) if rules.alternate else repaired


def _speaks(entry: Entry, rules: Rules) -> bool:
    return rules.opaque_in_messages or not all(isinstance(p, OpaquePart) for p in entry.parts)


def with_system_in_question(entries: list[Entry], system: str) -> list[Entry]:
    """Repaired entries with the system prompt at the start of the last message from a user."""
    last = max(index for index, entry in enumerate(entries) if entry.role == "user")
    question = _merged([text_entry("user", system), entries[last]])
    return [*entries[:last], question, *entries[last + 1 :]]


def _results_in_order(entry: Entry) -> Entry:
    """Tools that run at the same time may finish in any order."""
    waiting: dict[str, deque[ResultPart]] = defaultdict(deque)
    for result in entry.results:
        waiting[result.id].append(result)
    ordered = [waiting[call.id].popleft() for call in calls_in(entry.parts)]
    return entry.showing(entry.parts, ordered)


def _append(entries: list[Entry], entry: Entry, rules: Rules) -> None:
    """Add an entry, after a short line from the other side if it cannot follow the last one."""
    if not entry.parts:
        return
    last = entries[-1] if entries else None
    if last and last.results and entry.role == "user":
        if not all(isinstance(part, rules.after_results) for part in entry.parts):
            once = entry.this_request_only
            entries.append(text_entry("assistant", _ACKNOWLEDGED, this_request_only=once))
    elif last and last.role == "assistant" and entry.results and not last.results:
        is_merged = rules.alternate or rules.call_text == "dropped"  # by us, or by the renderer
        if is_merged and rules.call_text != "beside":
            entries.append(text_entry("user", _GO_ON))
    entries.append(entry)


def _split(reply: Entry, rules: Rules) -> list[Entry]:
    """A reply with calls as several, for a model that takes its text or each call only alone."""
    replies, parts = [], reply.parts
    if rules.call_text != "beside":
        if rules.call_text == "apart" and (text := words(parts)):
            replies.append(text_entry("assistant", text))
        parts = [part for part in parts if not isinstance(part, TextPart)]
    if rules.parallel_calls:
        return [*replies, reply.showing(parts, reply.results)]
    (first, first_result), *later = in_call_order(reply)
    rest = [part for part in parts if not isinstance(part, CallPart)]
    replies.append(reply.showing([*rest, first], [first_result]))
    return replies + [Entry("assistant", [call], results=[result]) for call, result in later]


def _alternating(entries: list[Entry]) -> list[Entry]:
    """Entries of one role in a row become one, unless results stand between them."""
    runs: list[list[Entry]] = []
    for entry in entries:
        if runs and runs[-1][-1].role == entry.role and not runs[-1][-1].results:
            runs[-1].append(entry)
        else:
            runs.append([entry])
    return [run[0] if len(run) == 1 else _merged(run) for run in runs]


def _merged(run: list[Entry]) -> Entry:
    parts: list[Part] = []
    for entry in run:
        first, *rest = entry.parts
        match parts[-1:], first:
            case [TextPart(raw=None) as before], TextPart(raw=None):
                parts[-1:] = [TextPart(f"{before.text}\n\n{first.text}"), *rest]
            case _:
                parts += entry.parts
    last = run[-1]
    return Entry(
        last.role,
        parts,
        plain=all(entry.plain for entry in run),
        fingerprint=last.fingerprint,
        results=last.results,
        this_request_only=any(entry.this_request_only for entry in run),
    )


def _without_last_space(entry: Entry) -> Entry:
    """A stream that was stopped often ends in a space.

    Other replies stay as they are, since a caller may send a prompt of their own after them.
    """
    *before, last = entry.parts
    was_stopped = entry.messages and entry.messages[0].stop_reason == "interrupted"
    if not was_stopped or entry.results or not isinstance(last, TextPart):
        return entry
    return replace(entry, parts=[*before, last._replace(text=last.text.rstrip())])


def _in_format(entry: Entry, format: str, model: str | None, rules: Rules) -> Entry:
    """An entry with only those of its provider's blocks that this model can read."""
    own: str | None = format
    parts = entry.parts
    if entry.role == "assistant":
        own = format if _can_read(entry, model, rules) else None
    elif rules.strict:
        parts = [
            without_raw(p) if isinstance(p, TextPart) else p
            for p in parts
            if not isinstance(p, FieldsPart)
        ]
    results = []
    for result in entry.results:
        inner = tuple(_portable(result.parts, format, "tool"))
        result = result if result.format == format else without_raw(result)
        results.append(result if inner == result.parts else result._replace(parts=inner))
    kept = _portable(parts, own, entry.role)
    if results and not isinstance(kept[-1], CallPart) and not any(part.raw for part in kept):
        # Claude may take a call for unanswered if another model's text follows it.
        kept.sort(key=lambda part: isinstance(part, CallPart))
    return entry.showing(kept, results)


def _can_read(reply: Entry, model: str | None, rules: Rules) -> bool:
    """Whether a reply may go as it came. If not, only its text, attachments and calls go."""
    maker, reader = model_family(reply.model), model_family(model)
    if maker and reader:
        return maker == reader
    thinks = any(isinstance(part, ThinkingPart | ReasoningPart) for part in reply.parts)
    return not rules.strict and (rules.reasoning or not thinks)


def _portable(parts: Iterable[Part], format: str | None, role: str) -> list[Part]:
    kept: list[Part] = []
    for part in parts:
        if format and part.format == format:
            kept.append(part)
            continue
        match part:
            case TextPart(joins=True) if (
                kept and isinstance(kept[-1], TextPart) and not kept[-1].raw
            ):
                kept[-1] = TextPart(kept[-1].text + part.text)
            case TextPart() | CallPart() | ImagePart() | FilePart():
                kept.append(without_raw(part))
            case OpaquePart() | ResultPart() if part.parts:
                kept += _portable(part.parts, format, role)
            case OpaquePart() if part.text or role != "assistant":
                kept.append(TextPart(part.text or UNSHOWN))
            case OpaquePart() | ResultPart() | ThinkingPart() | ReasoningPart() | FieldsPart():
                pass
            case _:
                assert_never(part)
    kept = [part for part in kept if not is_blank(part)]
    for part in kept:
        if not isinstance(part, FieldsPart | ReasoningPart):
            return kept
    return []  # it says nothing


def _unpacked(entry: Entry, rules: Rules) -> tuple[Entry, Entry]:
    """Attachments that a result may not hold follow it, as a user's message."""
    if not attachments_in(entry.results):
        return entry, Entry("user", ())

    def must_move(part: Part) -> bool:
        return isinstance(part, Attachment) and not isinstance(part, rules.in_results)

    results: list[ResultPart] = []
    moved: list[Part] = []
    for result in entry.results:
        if outside := [part for part in result.parts if must_move(part)]:
            inside = tuple(part for part in result.parts if not must_move(part))
            result = result._replace(parts=inside or (TextPart(_ATTACHED),))
        results.append(result)
        moved += outside
    return entry.showing(entry.parts, results), Entry("user", moved)


def _told(entry: Entry) -> tuple[Entry, Entry]:
    """A reply and its results with the calls put into words."""
    reply = [
        TextPart(f"[Called {part.name} with {part.arguments}]")
        if isinstance(part, CallPart)
        else part
        for part in entry.parts
        if not isinstance(part, ThinkingPart)
    ]
    answer: list[Part] = []
    for result in entry.results:
        answer.append(TextPart(f"[Result] {outcome(result, words(result.parts))}"))
        answer += (part for part in result.parts if isinstance(part, Attachment))
    return entry.showing(reply, ()), Entry("user", answer)


class _Calls:
    """Gives calls, and their results, ids and names that are accepted."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._is_id = re.compile(rules.ids).fullmatch
        self._is_name = re.compile(rules.names).fullmatch
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def renamed(self, entry: Entry) -> Entry:
        if self._rules.ids_repeat:
            self._taken.clear()
            self._repeats.clear()
        calls: dict[str, deque[CallPart]] = defaultdict(deque)
        parts = []
        for part in entry.parts:
            if isinstance(part, CallPart):
                waiting = calls[part.id]
                id, name = self._id(part.id), self._name(part.name)
                if (id, name) != (part.id, part.name):
                    part = part._replace(id=id, name=name)
                if has_odd_key(part.arguments, self._rules):
                    part = part._replace(arguments=json.dumps({"arguments": part.arguments}))
                waiting.append(part)
            parts.append(part)
        results = []
        for result in entry.results:
            call = calls[result.id].popleft()
            results.append(result._replace(id=call.id, name=call.name))
        return entry.showing(parts, results)

    def _id(self, id: str) -> str:
        """The first use of an id keeps it."""
        new = stem = self._spelled(id or "call")
        while new in self._taken:
            self._repeats[stem] += 1
            numbered = f"{stem[:32]}_{self._repeats[stem] + 1}"
            new = self._spelled(numbered)
        self._taken.add(new)
        return new

    def _spelled(self, id: str) -> str:
        if self._is_id(id):
            return id
        plain = _UNUSUAL.sub("_", id)
        # Nine letters and digits are what even Mistral accepts.
        return plain if self._is_id(plain) else hashlib.sha256(id.encode()).hexdigest()[:9]

    def _name(self, name: str) -> str:
        if self._is_name(name):
            return name
        plain = _UNUSUAL.sub("_", name)[:64]
        return plain if self._is_name(plain) else f"_{plain[:63]}"


def has_odd_key(written: str, rules: Rules) -> bool:
    """Whether some JSON has a key that the API refuses, so that it must be sent as text."""
    return bool(rules.odd_keys and re.search(rf'[{{,]\s*"({rules.odd_keys})"\s*:', written))


def in_call_order(entry: Entry) -> Sequence[tuple[CallPart, ResultPart]]:
    """Each call of a repaired entry with its result, for an API that pairs them by position."""
    results = {result.id: result for result in entry.results}
    return [(call, results[call.id]) for call in calls_in(entry.parts)]
