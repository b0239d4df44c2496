"""How to say what a model accepts. Each provider's `rules.py` fills this in, and repairs follow.

The rules come from the vendors' documentation, their SDKs, and errors that their APIs are known
to give. Where a model is unknown, a rule errs on the side that every server accepts.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal

from store.providers.families import for_matching
from store.providers.parts import FilePart, ImagePart, Part, TextPart

MB = 1_000_000
IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDFS = frozenset({"application/pdf"})
TEXTS = frozenset({"text/plain", "text/markdown", "text/csv", "text/html"})
OFFICE = frozenset(
    {
        "application/msword",
        "application/vnd.ms-excel",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    }
)
SLIDES = "application/vnd.openxmlformats-officedocument.presentationml.presentation"
SPEECH = frozenset({"audio/wav", "audio/mpeg"})
AUDIO = SPEECH | {"audio/aac", "audio/flac", "audio/ogg", "audio/aiff"}
VIDEO = frozenset({"video/mp4", "video/quicktime", "video/webm", "video/mpeg"})
READABLE = ("text/", "audio/", "video/", "application/json")
UNKNOWN_IMAGE = frozenset({"image"})  # among `links`: an image whose type is not known
NO_TYPES: frozenset[str] = frozenset()
TEXT_ONLY = {"image_types": NO_TYPES, "file_types": NO_TYPES}

# What is found in a model's name, and the fields that differ for such a model.
RuleRow = tuple[str, dict[str, Any]]
Kinds = tuple[type[Part], ...]
ANY_KIND = (TextPart, ImagePart, FilePart)


@dataclass(frozen=True, slots=True)
class MediaLimits:
    """The attachments that a request may hold. Sizes are of the files, not of their base64."""

    image_types: frozenset[str] = IMAGES
    file_types: frozenset[str] = PDFS
    # How the other types begin that may go, if the file came in this format.
    own_files: tuple[str, ...] = ()
    links: frozenset[str] = IMAGES | UNKNOWN_IMAGE  # the types that may be given as a URL
    uploads: Kinds = (ImagePart, FilePart)  # the kinds that may be given by an id
    in_replies: bool = False  # whether the assistant's messages may hold any
    image_bytes: int = 3_750_000  # 5 MB as base64
    image_side: int = 8000  # in pixels
    # With more than `many_images` in the request, a side may be only `many_images_side`.
    many_images: int | None = None
    many_images_side: int = 2000
    images: int = 100
    file_bytes: int = 20 * MB
    files: int | None = None
    pdf_pages: int = 100
    request_bytes: int = 20 * MB  # the whole request, as it is sent


@dataclass(frozen=True, slots=True)
class Rules:
    """The rules for one model behind one API."""

    media: MediaLimits
    ids: str = r"[a-zA-Z0-9_-]{1,64}"  # what a call's id must match
    ids_repeat: bool = False  # whether a later message may use an id again
    names: str = r"[a-zA-Z0-9_-]{1,64}"  # what a tool's name must match
    odd_keys: str = ""  # what no key may match in a call's arguments or a JSON result
    strict: bool = False  # whether a field that only other servers know is refused
    user_first: bool = False
    opaque_in_messages: bool = True  # if not, a block such as a setting is nobody's message
    ends_in_space: bool = True  # whether a last reply, which the model goes on from, may do so
    needs_user: bool = False  # whether a system prompt alone is refused or lost
    alternate: bool = False  # whether messages of one role in a row must be merged
    in_results: Kinds = ()  # the kinds of attachment that a result may hold
    after_results: Kinds = ANY_KIND  # what a user may send before the next reply
    takes_calls: bool = True  # if not, calls and results are put into words
    parallel_calls: bool = True  # whether one reply may make several calls
    pairs_by_position: bool = False  # whether the model sees no ids, so results go in call order
    system_after_results: bool = True  # whether the system prompt is shown if a result comes last
    # Where the text of a reply that calls a tool goes. "apart" is in a reply of its own.
    call_text: Literal["beside", "apart", "dropped"] = "beside"
    needs_tools: bool = False  # whether calls are refused in a request that defines no tool
    error_flag: bool = True  # whether a result may be flagged as a failure
    reasoning: bool = True  # whether it takes thinking and reasoning back
    needs_reasoning: bool = False  # whether a message with calls must have some
    needs_signature: bool = False  # whether a message's first call must be signed
    cache_markers: int = 4  # the most in one request
    marks_tool_turns: bool = True  # whether a message with a call or a result may hold a marker


@dataclass(frozen=True, eq=False)
class RuleTable:
    """An API's own rules, and where models differ. Every row that matches applies, top down."""

    default: Rules
    serves: str = ""  # found in the names of the models that are usually reached through this API
    models: Sequence[RuleRow] = ()  # changes to `Rules`
    media: Sequence[RuleRow] = ()  # changes to `MediaLimits`
    unnamed: Mapping[str, Any] = field(default_factory=dict)  # changes if no model is named


@lru_cache(maxsize=256)
def rules_for(table: RuleTable, model: str | None, *, guessed: bool = False) -> Rules:
    """The rules for a model, or the API's own if it is None.

    A model that is only `guessed`, from the last reply, does not narrow the media, since bots
    often turn to another model for a picture.
    """
    if model is None:
        return replace(table.default, **table.unnamed)
    rules = replace(table.default, **_changes(table.models, model))
    if guessed:
        return replace(rules, **table.unnamed)
    return replace(rules, media=replace(rules.media, **_changes(table.media, model)))


def _changes(rows: Sequence[RuleRow], model: str) -> dict[str, Any]:
    matching = (changes for found, changes in rows if re.search(found, for_matching(model)))
    return {rule: value for changes in matching for rule, value in changes.items()}


@lru_cache(maxsize=256)
def serves(table: RuleTable, model: str) -> bool:
    return re.search(table.serves, model.lower()) is not None
