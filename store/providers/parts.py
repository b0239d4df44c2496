"""What all wire formats can say, in one form: the step between reading one and writing another."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from store import inputs
from store.errors import InvalidInputError
from store.values import Block, Role

# `private` is a block that only its provider understands, and `fields` are those of a message
# beside its content.
Kind = Literal["text", "image", "file", "call", "result", "thinking", "private", "fields"]

UNSHOWN = "[An attachment is not shown.]"
OPENING = "[The conversation begins.]"


class Part(NamedTuple):
    """A piece of a message. `raw` is the block that it was read from, in the format `format`."""

    kind: Kind
    text: str = ""  # the words, an image's URL, or a call's arguments
    format: str | None = None
    raw: Block | None = None
    id: str = ""
    name: str = ""
    is_error: bool = False
    parts: tuple["Part", ...] = ()  # what a result holds

    def native(self, format: str) -> Block | None:
        return self.raw if self.format == format else None


class Entry(NamedTuple):
    """A message of a request. A `tool` entry answers every call of the entry before it."""

    role: Role
    parts: Sequence[Part]


def said(role: Role, text: str) -> Entry:
    return Entry(role, (Part("text", text),))


def words(parts: Iterable[Part], separator: str = "\n") -> str:
    """The readable text of some parts."""
    texts = (
        words(part.parts) if part.kind == "result" else part.text
        for part in parts
        if part.kind in ("text", "result")
    )
    return separator.join(text for text in texts if text)


def is_blank(part: Part) -> bool:
    return part.kind == "text" and (not part.text or part.text.isspace())


def portable(parts: Iterable[Part], format: str, role: Role) -> list[Part]:
    """The parts that can be sent in `format`. A stand-in marks an attachment that cannot."""
    kept = []
    for part in parts:
        if part.kind in ("text", "call", "result") or part.format == format:
            kept.append(part)
        elif role != "assistant" and part.kind != "fields":
            kept.append(part if part.kind == "image" and part.text else Part("text", UNSHOWN))
    return kept


def outcome(result: Part, text: str) -> str:
    """A result's text, for a format that has no flag for failure."""
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def with_unique_ids(
    entries: Iterable[Entry], spell: Callable[[Part], str], *, per_message: bool = False
) -> list[Entry]:
    """Give calls, and their results, ids that a provider accepts. The first use keeps its id."""
    taken: set[str] = set()
    repeats: Counter[str] = Counter()
    renamed: dict[str, deque[str]] = defaultdict(deque)

    def rename(part: Part) -> Part:
        if part.kind == "call":
            new = stem = spell(part) or "call"
            while new in taken:
                repeats[stem] += 1
                new = f"{stem[:32]}_{repeats[stem] + 1}"
            taken.add(new)
            renamed[part.id].append(new)
            return part._replace(id=new)
        if part.kind == "result":
            return part._replace(id=renamed[part.id].popleft())
        return part

    result = []
    for entry in entries:
        if per_message:
            taken.clear()
        has_tools = any(part.kind in ("call", "result") for part in entry.parts)
        result.append(Entry(entry.role, [*map(rename, entry.parts)]) if has_tools else entry)
    return result


def field(block: Any, key: str, expected: Any, what: str) -> Any:
    """A value that a block must have."""
    if not isinstance(block, dict) or not isinstance(block.get(key), expected):
        raise InvalidInputError(f"{what} lacks a valid '{key}'. Pass it as the provider sends it.")
    return block.get(key)


def call_id(value: object) -> str:
    """Some servers give their calls no id."""
    return inputs.optional_id(value, "A tool call's id") or ""


def read_inner(content: Any, read: Callable[[list[Block]], list[Part]]) -> list[Part]:
    """The parts of a `content` field, which is text, blocks or nothing."""
    if content is None or isinstance(content, str):
        return [Part("text", content)] if content else []
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        raise InvalidInputError("content must be text or a list of blocks (dicts or SDK objects).")
    return read(content)
