"""From the log's order to a request's: each call with its results, each reply where it belongs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from store.context import sizes, speakers, tokens
from store.providers import anthropic, parts_of, responses
from store.providers.parts import Entry, Part, is_blank, words
from store.values import Message, Role

INTERRUPTED = "The call was interrupted, and gave no result."
LATE = "[The result of an earlier tool call]"
# What a message is taken to cost beyond its content, for the purpose of spacing window starts.
_FRAMING = 6


class Stored(NamedTuple):
    """A message, and what its row knows besides."""

    message: Message
    format: str | None
    running_tokens: int
    after_seq: int | None = None
    fingerprint: str | None = None


@dataclass(slots=True, eq=False)
class Step:
    """What a window takes whole or not at all: a message, with the results of any calls in it."""

    role: Role
    messages: list[Message]
    parts: list[Part]
    tokens: int
    position: int  # how far into the channel it lies, in tokens; it never changes
    format: str | None = None
    fingerprint: str | None = None
    opens: bool = False  # whether an exchange begins here
    results: list[Part] = field(default_factory=list)
    remarks: list[Part] = field(default_factory=list)  # what was sent along with the results

    @property
    def seq(self) -> int:
        return self.messages[0].seq

    def entries(self) -> Iterator[Entry]:
        yield Entry(self.role, self.parts)
        if self.results:
            yield Entry("tool", self.results)
        if self.remarks:
            yield Entry("user", self.remarks)

    def recounted(self) -> "Step":
        counts = (sizes.MESSAGE_TOKENS + sizes.total(entry.parts) for entry in self.entries())
        return replace(self, tokens=sum(counts))


def arrange(log: Sequence[Stored], *, group: bool, max_chars: int | None = None) -> list[Step]:
    """The steps that a stretch of the log makes. In a `group`, they have room for their labels."""
    arrangement = _Arrangement()
    for stored in log:
        step = _step(stored, max_chars)
        if step.role == "user":
            arrangement.add_user(step, group)
        elif step.role == "assistant":
            arrangement.add_reply(step, stored.after_seq)
        else:
            arrangement.add_results(step, is_newest=stored is log[-1])
    return arrangement.finish()


def _step(stored: Stored, max_chars: int | None) -> Step:
    message = stored.message
    parts = parts_of(message.content, stored.format)
    count = message.tokens
    if max_chars is not None and len(message.text) > max_chars:
        parts = _cut(parts, max_chars)
        text = _start(message.text, max_chars)
        content = text if isinstance(message.content, str) else message.content
        count = sizes.total(parts)
        message = replace(message, text=text, content=content, tokens=count)
    elif message.tokens_estimated and tokens.exact():
        count = sizes.total(parts)
    position = stored.running_tokens + _FRAMING * message.seq
    count += sizes.MESSAGE_TOKENS
    return Step(message.role, [message], parts, count, position, stored.format, stored.fingerprint)


def _cut(parts: Iterable[Part], limit: int) -> list[Part]:
    """The first characters of a message's text, and of each of its results."""
    kept, left = [], limit
    for part in parts:
        if part.kind == "text":
            part = part._replace(text=_start(part.text, left))
            left -= len(part.text) if part.text.strip() else 0
        elif part.kind == "result":
            part = part._replace(parts=tuple(_cut(part.parts, limit)))
        kept.append(part)
    return kept


def _start(text: str, limit: int) -> str:
    """A cut must not leave a message blank, for then it would be left out."""
    return text.lstrip()[:limit] if text[:limit].isspace() else text[:limit]


class _Arrangement:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._open: dict[str, list[Step]] = defaultdict(list)  # by call id, oldest first
        self._label_tokens: dict[str, int] = {}

    def add_user(self, step: Step, group: bool) -> None:
        if all(map(is_blank, step.parts)):  # as after an edit
            return
        step.opens = True
        self._steps.append(step)
        author = step.messages[0].author
        if not group or author is None:
            return
        if author not in self._label_tokens:
            self._label_tokens[author] = tokens.count(f"{speakers.name(author)}: ")
        for index, part in enumerate(step.parts):
            step.tokens += self._label_tokens[author]
            if part.kind == "text" and (text := speakers.quoted(part.text)) != part.text:
                step.parts[index] = part._replace(text=text)
                step.tokens += len(text) - len(part.text)

    def add_reply(self, step: Step, after_seq: int | None) -> None:
        calls = [part.id for part in step.parts if part.kind == "call"]
        last = self._steps[-1] if self._steps else None
        if last and after_seq is None and _continues(last, step):
            last.messages += step.messages
            last.parts += step.parts
            last.tokens += step.tokens
            step = last
        else:
            self._steps.insert(self._place(after_seq), step)
        for id in calls:
            self._open[id].append(step)

    def _place(self, after_seq: int | None) -> int:
        """Right after what a reply saw, and after any other reply to the same."""
        steps, index = self._steps, len(self._steps)
        while after_seq is not None and index and steps[index - 1].seq > after_seq:
            index -= 1
        while index < len(steps) and steps[index].role == "assistant":
            index += 1
        return index

    def add_results(self, step: Step, *, is_newest: bool) -> None:
        """A result with no call is left out, unless it is news. Then it is shown as text."""
        caller, strays = None, []
        results = [part for part in step.parts if part.kind == "result"]
        for result in results:
            if self._open[result.id]:
                caller = self._open[result.id].pop()
                caller.results.append(result)
                caller.tokens += step.tokens if len(step.parts) == 1 else _framed([result])
            elif is_newest or self._is_awaited(result):
                strays.append(result)
        rest = [p for p in step.parts if p.kind not in ("result", "fields") and not is_blank(p)]
        if not results:  # a message that has the role and no call id
            strays, rest = rest if is_newest else [], []
        if strays:
            rest.insert(0, Part("text", speakers.quoted(f"{LATE}\n{words(strays)}")))
        if caller:
            caller.messages += step.messages
            caller.remarks += rest
            caller.tokens += _framed(rest) if rest else 0
        elif rest:
            self._steps.append(replace(step, role="user", parts=rest, tokens=_framed(rest)))

    def _is_awaited(self, result: Part) -> bool:
        earlier = (each for step in reversed(self._steps) for each in step.results)
        return anthropic.is_running(next((e for e in earlier if e.id == result.id), Part("text")))

    def finish(self) -> list[Step]:
        for id, callers in self._open.items():
            for caller in callers:
                result = Part("result", id=id, is_error=True, parts=(Part("text", INTERRUPTED),))
                caller.results.append(result)
                caller.tokens += _framed([result])
        busy_until = 0
        for step in self._steps:
            if step.role == "assistant":
                busy_until = step.messages[-1].seq if step.results else 0
            elif step.seq < busy_until:  # a bystander, in the middle of another's exchange
                step.opens = False
        return self._steps


def _continues(last: Step, step: Step) -> bool:
    """Whether two messages are items of one Responses reply."""
    return (
        last.role == "assistant"
        and last.format == step.format == responses.FORMAT
        and not last.results
    )


def _framed(parts: Iterable[Part]) -> int:
    return sizes.MESSAGE_TOKENS + sizes.total(parts)


def labelled(steps: Sequence[Step]) -> list[Step]:
    """The steps of a group, with each user's words under their name."""
    labels = speakers.labels(step.messages[0] for step in steps if step.messages[0].role == "user")
    result = []
    for step in steps:
        if label := labels.get(step.seq):
            suffix = label.removeprefix(speakers.name(step.messages[0].author))
            count = step.tokens + (tokens.count(suffix) * len(step.parts) if suffix else 0)
            parts = speakers.attributed(step.parts, label)
            step = Step("user", step.messages, parts, count, step.position, opens=step.opens)
        result.append(step)
    return result
