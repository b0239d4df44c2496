"""The pieces of a message, in one form for all formats. Parsers make them, renderers take them.

Each part has `raw`, the block that it was parsed from, and that block's `format`. A renderer sends
`raw` where there is one, and otherwise builds a block from the other fields.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, assert_never, cast

from store import inputs
from store.values import Block

UNSHOWN = "[An attachment is not shown.]"
NO_OUTPUT = "[No output.]"
OPENING = "[The conversation begins.]"


class Facts(NamedTuple):
    """What is known of a file without its bytes. Zeros mean that it is no readable image or PDF."""

    digest: str
    size: int  # in bytes
    width: int = 0
    height: int = 0
    pages: int = 0


class Media(NamedTuple):
    """An attachment. It has `data`, or a `url`, or is `held` by its provider under an id."""

    type: str = ""  # such as "image/png". Empty if it is unknown.
    data: str = ""  # in standard base64
    url: str = ""
    name: str = ""
    held: bool = False
    facts: Facts | None = None  # of one that the store keeps. It has no `data` until it is read.
    side: int = 0  # the longest, in pixels, of an image that must shrink to fit the token budget
    options: Block | None = None  # a framework's settings for it, such as an image's detail


class TextPart(NamedTuple):
    text: str
    format: str | None = None
    raw: Block | None = None
    joins: bool = False  # whether it goes on from the text before it, with no line break


class ImagePart(NamedTuple):
    media: Media
    format: str | None = None
    raw: Block | None = None


class FilePart(NamedTuple):
    """A document, audio or video."""

    media: Media
    text: str = ""  # what a text file holds
    format: str | None = None
    raw: Block | None = None


class CallPart(NamedTuple):
    """A call to one of the caller's tools."""

    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be valid JSON
    format: str | None = None
    raw: Block | None = None
    signed: bool = False  # whether its block may hold a signature, and so must be kept
    is_async: bool = False  # whether the model goes on without waiting for its result


class ResultPart(NamedTuple):
    """The answer to the call with this id."""

    id: str
    parts: tuple["Part", ...] = ()
    is_error: bool = False
    format: str | None = None
    raw: Block | None = None
    name: str = ""  # of the tool, where that is known
    running: bool = False  # whether more results may follow


class ThinkingPart(NamedTuple):
    """Thinking that is sealed or signed, so it goes back whole or not at all."""

    format: str | None = None
    raw: Block | None = None
    prefix_bound: bool = False  # whether it is valid only after the very request that it answered
    signed: bool = False  # whether it holds the signatures of calls, and so must be kept with them


class ReasoningPart(NamedTuple):
    """Thinking in plain text, which a tool loop needs back and which may be shortened."""

    text: str
    key: str = ""  # of the message's field that held it
    format: str | None = None
    raw: Block | None = None


class OpaquePart(NamedTuple):
    """A block that only its provider understands. Others get its `text` or `parts`, if any."""

    format: str | None = None
    raw: Block | None = None
    text: str = ""
    parts: tuple["Part", ...] = ()  # of a document with images in it


class FieldsPart(NamedTuple):
    """The fields of a message beside its content, such as its `name`."""

    format: str | None = None
    raw: Block | None = None


Attachment = ImagePart | FilePart
Part = (
    TextPart
    | ImagePart
    | FilePart
    | CallPart
    | ResultPart
    | ThinkingPart
    | ReasoningPart
    | OpaquePart
    | FieldsPart
)
AnyPart = TypeVar("AnyPart", bound=Part)


def without_raw(part: AnyPart) -> AnyPart:
    """The same part, without its provider's block."""
    return part if part.raw is None else cast(AnyPart, part._replace(format=None, raw=None))


def text_of(part: Part) -> str:
    """The text that a part holds itself: its words, a call's arguments, or a text file's."""
    match part:
        case TextPart() | FilePart() | ReasoningPart() | OpaquePart():
            return part.text
        case CallPart():
            return part.arguments
        case ImagePart() | ResultPart() | ThinkingPart() | FieldsPart():
            return ""
        case _:
            assert_never(part)


def inner_parts(part: Part) -> tuple[Part, ...]:
    return part.parts if isinstance(part, (ResultPart, OpaquePart)) else ()


def nested(parts: Iterable[Part]) -> Iterator[Part]:
    """Each part, followed by those inside it."""
    for part in parts:
        yield part
        if inner := inner_parts(part):
            yield from nested(inner)


def calls_in(parts: Iterable[Part]) -> list[CallPart]:
    return [part for part in parts if isinstance(part, CallPart)]


def results_in(parts: Iterable[Part]) -> list[ResultPart]:
    return [part for part in parts if isinstance(part, ResultPart)]


def attachments_in(parts: Iterable[Part]) -> list[Attachment]:
    """Also those inside results."""
    return [part for part in nested(parts) if isinstance(part, Attachment)]


def is_prefix_bound(part: Part) -> bool:
    return isinstance(part, ThinkingPart) and part.prefix_bound


def words(parts: Sequence[Part]) -> str:
    """The readable text of some parts."""
    if len(parts) == 1 and isinstance(parts[0], TextPart):
        return parts[0].text
    pieces: list[str] = []
    for part in parts:
        if isinstance(part, TextPart) and part.text:
            pieces += ("\n", part.text) if pieces and not part.joins else (part.text,)
        elif isinstance(part, ResultPart) and (text := words(part.parts)):
            pieces += ("\n", text) if pieces else (text,)
    return "".join(pieces)


def is_blank(part: Part) -> bool:
    return isinstance(part, TextPart) and (not part.text or part.text.isspace())


def essentials(reply: Sequence[Part]) -> list[Part]:
    """A reply's text and calls, and what a tool loop cannot go on without.

    Its other blocks depend on each other, so they all go together.
    """
    has_calls = bool(calls_in(reply))
    kept: list[Part] = []
    for part in reply:
        match part:
            case CallPart(signed=True):
                kept.append(part)
            case TextPart() | CallPart():
                kept.append(without_raw(part))
            case ThinkingPart(signed=True) | ReasoningPart() | FieldsPart() if has_calls:
                kept.append(part)
    return kept


def outcome(result: ResultPart, text: str) -> str:
    """A result's text, for a format that has no flag for failure."""
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def arguments(call: CallPart) -> Block:
    """A call's arguments as an object. Those that were cut off, or are no object, are wrapped."""
    value = _parsed(call.arguments or "{}")
    return value if isinstance(value, dict) else {"arguments": call.arguments}


def arguments_text(call: CallPart) -> str:
    """The JSON of `arguments`, as the model wrote it if that will do."""
    value = _parsed(call.arguments)
    # Parsing replaces an escape such as "\ud83d", which is half of a character.
    if isinstance(value, dict) and (
        "\\u" not in call.arguments or value == json.loads(call.arguments)
    ):
        return call.arguments
    return json.dumps(arguments(call), ensure_ascii=False)


def _parsed(text: str) -> Any:
    """None unless it is JSON that a client can write again."""
    try:
        value = _DECODER.decode(text)
        is_simple = "\\u" not in text and text.count("{") + text.count("[") < inputs.MAX_DEPTH
        return value if is_simple else inputs.plain(value, "arguments")
    except (ValueError, RecursionError):
        return None


def _finite(written: str) -> Any:
    return inputs.plain(float(written), "arguments")


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
