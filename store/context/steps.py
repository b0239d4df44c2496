"""From the log's order to a request's: each call with its results, each reply where it belongs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from store import sizes, tokens
from store.context import speakers
from store.context.headings import Heading, Headings, headed
from store.context.window import scaling
from store.db.messages.tail import Stored
from store.providers import has_items, parts_of
from store.providers.entries import Entry
from store.providers.parts import (
    CallPart,
    FieldsPart,
    Part,
    ResultPart,
    TextPart,
    attachments_in,
    calls_in,
    is_blank,
    text_of,
    words,
)

INTERRUPTED = "The call was interrupted, and gave no result."
RUNNING = "The call is still running."
LATE = "[The result of an earlier tool call]"
# What a message is taken to cost beyond its content, for the purpose of spacing window starts.
_FRAMING = 6


class Origin(NamedTuple):
    """The message that holds a result, and the result's size."""

    seq: int
    tokens: int


@dataclass(slots=True, eq=False)
class Step(Entry):
    """What a window shows or drops as one: a message, with the results of any calls in it."""

    tokens: int = 0
    position: int = 0  # how far into the channel it lies, in tokens of short forms. It is fixed.
    opens: bool = False  # whether an exchange begins here
    remarks: Sequence[Part] = ()  # what was sent along with the results
    heading: Heading | None = None  # what its first text starts with
    origins: Sequence[Origin] = ()  # one for each result
    pinned: bool = False  # whether any of its messages is
    cleared: bool = False  # whether this is a short form, with notes in place of its results

    @property
    def seq(self) -> int:
        return self.messages[0].seq

    def recounted(self) -> "Step":
        results = sum([framed([result]) for result in self.results])
        remarks = framed(self.remarks) if self.remarks else 0
        return replace(self, tokens=framed(self.parts) + results + remarks)


def entries(steps: Iterable[Step]) -> list[Entry]:
    found: list[Entry] = []
    for step in steps:
        found.append(step)
        if step.remarks:
            found.append(Entry("user", step.remarks))
    return found


def arrange(
    log: Sequence[Stored],
    *,
    group: bool,
    max_chars: int | None = None,
    media_room: int | None = None,
    headings: Headings | None = None,
    floor: int = 0,
) -> list[Step]:
    """The steps that a stretch of the log makes. In a `group`, users' words follow their names.

    The messages up to the seq `floor` were picked from further back, with gaps between them.
    """
    arrangement = _Arrangement(floor)
    for stored in log:
        step = _step(stored, max_chars, media_room)
        if step.role == "user":
            arrangement.add_user(step, group)
        elif step.role == "assistant":
            arrangement.add_reply(step, stored.after_seq)
        else:
            arrangement.add_results(step, is_newest=stored is log[-1])
    steps = arrangement.finish()
    if headings:
        for step in steps:
            _head(step, headings, group)
    return steps


def _head(step: Step, headings: Headings, group: bool) -> None:
    message = step.messages[0]
    step.position += headings.usual_tokens * message.seq
    if message.role == "user":
        step.heading = headings.of(message, group)
        text = str(step.heading)
        before, step.parts = text_length(step.parts), headed(step.parts, text)
        step.tokens += tokens.count(text) + max(text_length(step.parts) - before - len(text), 0)


def text_length(parts: Iterable[Part]) -> int:
    return sum([len(text_of(part)) for part in parts])


def _text_part(text: str) -> TextPart:
    """A quicker `TextPart(text)`, since every message needs one on every turn."""
    return tuple.__new__(TextPart, (text, None, None, False))


def _step(stored: Stored, max_chars: int | None, media_room: int | None) -> Step:
    message, running_tokens, _, fingerprint, has_files, is_abridged, answers = stored
    content, count, format = message.content, message.tokens, message.format
    parts: list[Part]
    if answers:
        plain, parts = False, [ResultPart(answers[0], (TextPart(message.text),), answers[1])]
    elif isinstance(content, str):
        # It is blank if it is an empty reply, or a message that was edited away.
        plain, parts = True, [_text_part(content)] if content and not content.isspace() else []
    else:
        plain, parts = False, parts_of(content, format)
        if has_files or (media_room == 0 and attachments_in(parts)):
            parts = parts if media_room is None else scaling.within(parts, media_room)
            count = sizes.total(parts)  # an older row counts all images and PDFs alike
    if max_chars is not None and len(message.text) > max_chars:
        parts = _cut(parts, max_chars)
        text = _start(message.text, max_chars)
        count = sizes.total(parts)
        message = replace(message, text=text, content=text if plain else content, tokens=count)
    elif message.tokens_estimated and not is_abridged and tokens.exact():
        count = sizes.total(parts)
    count += sizes.MESSAGE_TOKENS
    position = running_tokens + _FRAMING * message.seq
    step = Step(
        message.role, parts, plain, [message], format, fingerprint, (), False, count, position
    )
    step.pinned = message.pinned
    return step


def _cut(parts: Iterable[Part], limit: int) -> list[Part]:
    """The first characters of a message's text, and of each of its results."""
    kept, left = [], limit
    for part in parts:
        if isinstance(part, TextPart):
            part = part._replace(text=_start(part.text, left))
            left -= len(part.text) if part.text.strip() else 0
        elif isinstance(part, ResultPart):
            part = part._replace(parts=tuple(_cut(part.parts, limit)))
        kept.append(part)
    return kept


def _start(text: str, limit: int) -> str:
    """A cut must not leave a message blank, for then it would be left out."""
    return text.lstrip()[:limit] if text[:limit].isspace() else text[:limit]


class _Arrangement:
    def __init__(self, floor: int) -> None:
        self._floor = floor
        self._steps: list[Step] = []
        self._open: dict[str, list[Step]] = defaultdict(list)  # by call id, oldest first
        self._results: dict[Step, list[ResultPart]] = defaultdict(list)
        self._labels: dict[str, tuple[str, int]] = {}  # by author, with their tokens

    def add_user(self, step: Step, group: bool) -> None:
        if not step.plain:
            step.parts = [part for part in step.parts if not is_blank(part)]
        if not step.parts:
            return
        step.opens = True
        self._steps.append(step)
        author = step.messages[0].author
        if not group or author is None:
            return
        if author not in self._labels:
            label = f"{speakers.name(author)}: "
            self._labels[author] = label, tokens.count_recurring(label)
        label, size = self._labels[author]
        if step.plain:
            written = step.messages[0].text
            text = speakers.quoted(written)
            step.parts = [_text_part(label + text)]
            step.tokens += size + len(text) - len(written)
            return
        # The label goes before each text, since providers show separate blocks as separate lines.
        said, has_text = [], False
        for part in step.parts:
            step.tokens += size
            if isinstance(part, TextPart):
                text, has_text = speakers.quoted(part.text), True
                step.tokens += len(text) - len(part.text)
                part = TextPart(label + text, part.format, part.raw)
            said.append(part)
        step.parts = said if has_text else [TextPart(label.rstrip()), *said]

    def add_reply(self, step: Step, after_seq: int | None) -> None:
        if step.plain:
            self._insert(step, after_seq)
            return
        calls = [part.id for part in step.parts if isinstance(part, CallPart)]
        results = [part for part in step.parts if isinstance(part, ResultPart)]
        if results:  # a reply that was stored together with the answers to its calls
            step.parts = [part for part in step.parts if not isinstance(part, ResultPart)]
        last = self._steps[-1] if self._steps else None
        if last and after_seq is None and self._continues(last, step):
            last.messages = [*last.messages, *step.messages]
            last.parts = [*last.parts, *step.parts]
            last.tokens += step.tokens
            last.pinned |= step.pinned
            step = last
        else:
            self._insert(step, after_seq)
        for id in calls:
            self._open[id].append(step)
        for result in results:
            self._answer(result, Origin(step.messages[-1].seq, sizes.total(result.parts)))

    def _continues(self, last: Step, step: Step) -> bool:
        """Whether two messages are pieces of one reply."""
        return (
            last.role == "assistant"
            and last not in self._results
            and last.format == step.format
            and has_items(step.format)
            and not last.seq <= self._floor < step.seq
        )

    def _insert(self, reply: Step, after_seq: int | None) -> None:
        """Put a reply right after what it saw, and after any other reply to the same."""
        steps = self._steps
        if after_seq is None or not steps or steps[-1].messages[0].seq <= after_seq:
            steps.append(reply)
            return
        index = end = len(steps)
        while index and steps[index - 1].messages[0].seq > after_seq:
            index -= 1
        while index < end and steps[index].role == "assistant":
            index += 1
        steps.insert(index, reply)

    def add_results(self, step: Step, *, is_newest: bool) -> None:
        """A result with no call is left out, unless it is news. Then it is shown as text."""
        caller = None
        strays: list[Part] = []
        results = [part for part in step.parts if isinstance(part, ResultPart)]
        for result in results:
            size = step.tokens if len(step.parts) == 1 else framed([result])
            origin = Origin(step.seq, size - sizes.MESSAGE_TOKENS - sizes.TOOL_TOKENS)
            if answered := self._answer(result, origin):
                caller = answered
                caller.tokens += size
            elif is_newest or self._is_awaited(result):
                strays.append(result)
        rest: list[Part] = [
            p for p in step.parts if not isinstance(p, ResultPart | FieldsPart) and not is_blank(p)
        ]
        if not results:  # a message that has the role and no call id
            strays, rest = rest if is_newest else [], []
        if strays:
            rest.insert(0, TextPart(speakers.quoted(f"{LATE}\n{words(strays)}")))
        if caller:
            caller.messages = [*caller.messages, *step.messages]
            caller.pinned |= step.pinned
            caller.remarks = [*caller.remarks, *rest]
            caller.tokens += framed(rest) if rest else 0
        elif rest:
            self._steps.append(replace(step, role="user", parts=rest, tokens=framed(rest)))

    def _answer(self, result: ResultPart, origin: Origin) -> Step | None:
        """Give a result to the nearest open call with its id, and say whose call that was."""
        if not self._open[result.id]:
            id = self._id_by_name(result)
            if id is None:
                return None
            result = result._replace(id=id)
        caller = self._open[result.id].pop()
        self._results[caller].append(result)
        caller.origins = [*caller.origins, origin]
        return caller

    def _id_by_name(self, result: ResultPart) -> str | None:
        """Some APIs' results name only their tool, or nothing. They answer the last reply."""
        last = next((step for step in reversed(self._steps) if step.role == "assistant"), None)
        for call in calls_in(last.parts) if last else ():
            if last in self._open[call.id] and result.id in (call.name, ""):
                return call.id
        return None

    def _is_awaited(self, result: ResultPart) -> bool:
        earlier = (each for step in reversed(self._steps) for each in self._results.get(step, ()))
        return next((each.running for each in earlier if each.id == result.id), False)

    def finish(self) -> list[Step]:
        for id, callers in self._open.items():
            for caller in callers:
                if any(call.is_async for call in calls_in(caller.parts) if call.id == id):
                    result = ResultPart(id, (TextPart(RUNNING),), running=True)
                else:
                    result = ResultPart(id, (TextPart(INTERRUPTED),), is_error=True)
                self._results[caller].append(result)
                caller.origins = [*caller.origins, Origin(0, sizes.total(result.parts))]
                caller.tokens += framed([result])
        for caller, results in self._results.items():
            caller.results = results
        busy_until = 0
        for step in self._steps if self._results else ():
            if step.role == "assistant":
                busy_until = step.messages[-1].seq if step.results else 0
            elif step.seq < busy_until:  # a bystander, in the middle of another's exchange
                step.opens = False
        return self._steps


def framed(parts: Iterable[Part]) -> int:
    return sizes.MESSAGE_TOKENS + sizes.total(parts)
