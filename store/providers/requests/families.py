"""What each API accepts, and where a family of models differs from it. Repairs follow from this.

The rules come from the vendors' documentation, their SDKs, and errors that their APIs are known
to give. Where a model is unknown, a rule errs on the side that every server accepts.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from store.providers.parts import FilePart, ImagePart, Part, TextPart

_MB = 1_000_000
_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_PDF = frozenset({"application/pdf"})
_TEXTS = frozenset({"text/plain", "text/markdown", "text/csv", "text/html"})
_OFFICE = frozenset(
    {
        "application/msword",
        "application/vnd.ms-excel",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    }
)
_SLIDES = "application/vnd.openxmlformats-officedocument.presentationml.presentation"
_SPEECH = frozenset({"audio/wav", "audio/mpeg"})
_AUDIO = _SPEECH | {"audio/aac", "audio/flac", "audio/ogg", "audio/aiff"}
_VIDEO = frozenset({"video/mp4", "video/quicktime", "video/webm", "video/mpeg"})
_NONE: frozenset[str] = frozenset()
_IMAGE = frozenset({"image"})
_READABLE = ("text/", "audio/", "video/", "application/json")
Kinds = tuple[type[Part], ...]
_ANY_KIND = (TextPart, ImagePart, FilePart)


@dataclass(frozen=True, slots=True)
class MediaLimits:
    """The attachments that a request may hold. Sizes are of the files, not of their base64."""

    image_types: frozenset[str] = _IMAGES
    file_types: frozenset[str] = _PDF
    # How the other types begin that may go, if the file came in this format.
    own_files: tuple[str, ...] = ()
    # The types that may be given as a URL. "image" stands for an image of unknown type.
    links: frozenset[str] = _IMAGES | _IMAGE
    uploads: Kinds = (ImagePart, FilePart)  # the kinds that may be given by an id
    in_replies: bool = False  # whether the assistant's messages may hold any
    image_bytes: int = 3_750_000  # 5 MB as base64
    image_side: int = 8000  # in pixels
    # With more than `many_images` in the request, a side may be only `many_images_side`.
    many_images: int | None = None
    many_images_side: int = 2000
    images: int = 100
    file_bytes: int = 20 * _MB
    files: int | None = None
    pdf_pages: int = 100
    request_bytes: int = 20 * _MB  # the whole request, as it is sent


@dataclass(frozen=True, slots=True)
class Accepts:
    """The rules for one model behind one API."""

    media: MediaLimits
    serves: str = ""  # found in the names of the models that are usually reached through this API
    ids: str = r"[a-zA-Z0-9_-]{1,64}"  # what a call's id must match
    ids_repeat: bool = False  # whether a later message may use an id again
    names: str = r"[a-zA-Z0-9_-]{1,64}"  # what a tool's name must match
    odd_keys: str = ""  # what no key may match in a call's arguments or a JSON result
    strict: bool = False  # whether a field that only other servers know is refused
    user_first: bool = False
    ends_in_space: bool = True  # whether a last reply, which the model goes on from, may do so
    alternate: bool = False  # whether no role may come twice in a row
    in_results: Kinds = ()  # the kinds of attachment that a result may hold
    after_results: Kinds = _ANY_KIND  # what a user may send before the next reply
    text_with_calls: bool = True  # whether a reply that calls a tool may say something too
    needs_tools: bool = False  # whether calls are refused in a request that defines no tool
    error_flag: bool = True  # whether a result may be flagged as a failure
    reasoning: bool = True  # whether it takes thinking and reasoning back
    needs_reasoning: bool = False  # whether a message with calls must have some
    needs_signature: bool = False  # whether a message's first call must be signed
    cache_markers: int = 4  # the most in one request


_CLAUDE_MEDIA = MediaLimits(
    links=_IMAGES | _IMAGE | _PDF, own_files=("text/",), many_images=20, request_bytes=32 * _MB
)
_OPENAI_MEDIA = MediaLimits(
    own_files=(
        *_READABLE,
        "application/xml",
        "application/rtf",
        "application/msword",
        "application/vnd.",
    ),
    image_bytes=15 * _MB,
    images=500,
    file_bytes=32 * _MB,
    request_bytes=50 * _MB,
)
_GEMINI_TYPES = _PDF | _TEXTS | _AUDIO | _VIDEO
_GEMINI_MEDIA = MediaLimits(
    image_types=_IMAGES - {"image/gif"},
    file_types=_GEMINI_TYPES,
    own_files=_READABLE,
    links=_IMAGES - {"image/gif"} | _GEMINI_TYPES,
    in_replies=True,
    image_bytes=7 * _MB,
    images=3000,
    file_bytes=14 * _MB,
    pdf_pages=1000,
)
_BEDROCK_MEDIA = MediaLimits(
    file_types=_PDF | _TEXTS | _OFFICE,
    own_files=("audio/", "video/"),
    links=_NONE,
    images=20,
    file_bytes=4_500_000,
    files=5,
)

# The rules of each API, by the name of its format.
_APIS = {
    "anthropic": Accepts(
        _CLAUDE_MEDIA,
        serves="claude",
        names=r"[a-zA-Z0-9_-]{1,128}",
        user_first=True,
        ends_in_space=False,
        in_results=(ImagePart, FilePart),
    ),
    # An unknown name may be an Azure deployment, which allows 40 characters, or an alias in
    # LiteLLM, which keeps Gemini's signature in the id.
    "openai": Accepts(
        replace(_OPENAI_MEDIA, file_types=_PDF | _SPEECH, uploads=(FilePart,)),
        serves=r"^(?!.*gemini)",
        ids=r".{1,40}|.+__thought__.+",
        ids_repeat=True,
    ),
    "responses": Accepts(
        replace(_OPENAI_MEDIA, links=_IMAGES | _IMAGE | _PDF),
        serves=r"gpt|^o\d|codex|grok",
        ids=r".{1,64}",
        in_results=(ImagePart, FilePart),
    ),
    "gemini": Accepts(
        _GEMINI_MEDIA,
        serves="gemini|gemma",
        ids=r".{1,128}",
        ids_repeat=True,
        names=r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}",
        user_first=True,
        needs_signature=True,
    ),
    "bedrock": Accepts(
        _BEDROCK_MEDIA,
        serves=r"^arn:|^([\w-]+\.)?[a-z]+\.[a-z]",
        odd_keys="|__type",
        user_first=True,
        ends_in_space=False,
        alternate=True,
        after_results=(),
        needs_tools=True,
    ),
    "ollama": Accepts(
        MediaLimits(image_types=_IMAGES - {"image/gif"}, file_types=_NONE, links=_NONE),
        ids=r".+",
        ids_repeat=True,
    ),
}

# A model belongs to the first family that is found in its name. One that was distilled from
# another is served like the model that it is built on, so those come first.
_FAMILIES = {
    "llama": "llama",
    "qwen": "qwen|qwq",
    "claude": "claude",
    "gemini": "gemini",
    "gemma": "gemma",
    "gpt-oss": "gpt-oss",
    "gpt-4": r"gpt-[34]",  # these do not reason, and refuse what later ones have reasoned
    "gpt": r"gpt-|(^|[/:])o\d|codex",
    "mistral": r"[a-z]stral|mixtral|pixtral|voxtral",
    "deepseek": "deepseek",
    "kimi": "kimi|moonshot",
    "glm": "glm",
    "minimax": "minimax",
    "grok": "grok",
    "nova": r"amazon\.nova",
}

_CLAUDE_IDS = {"ids": r"[a-zA-Z0-9_-]{1,40}", "ids_repeat": False, "ends_in_space": False}
_TEXT_ONLY = {"image_types": _NONE, "file_types": _NONE}
_OPEN_MODELS = "llama|qwen|qwq|gemma|gpt-oss|deepseek|kimi|glm|minimax"

# Each row names an API, what is found in a model's name, and the rules that differ. Every row
# that matches applies, from the top down.
_MODELS: list[tuple[str, str, dict[str, Any]]] = [
    ("openai", _FAMILIES["gpt"], {"ids": r".{1,40}", "reasoning": False}),
    ("openai", f"{_OPEN_MODELS}|grok", {"ids": r"(?!.*__thought__).{1,128}"}),
    ("openai", "llama|gemma", {"reasoning": False}),
    # Groq, Cerebras and Mistral check every field of a message.
    ("openai", f"llama|gpt-oss|{_FAMILIES['mistral']}", {"strict": True, "cache_markers": 0}),
    ("openai", "gemma|deepseek-reasoner", {"alternate": True}),
    ("openai", "claude", _CLAUDE_IDS),
    ("openai", "gemini", {"ids": r".+", "names": _APIS["gemini"].names}),
    ("openai", r"^(models/|google/)?gemini-(?![12])", {"needs_signature": True}),
    (
        "openai",
        r"deepseek-(reasoner|v[4-9])|kimi-k(2\.|2-thinking|[3-9])",
        {"needs_reasoning": True},
    ),
    (
        "openai",
        _FAMILIES["mistral"],
        {"ids": r"[a-zA-Z0-9]{9}", "ids_repeat": False, "alternate": True, "reasoning": False},
    ),
    ("responses", _FAMILIES["gpt-4"], {"reasoning": False}),
    ("gemini", r"gemini-[12]", {"needs_signature": False}),
    ("gemini", r"gemini-[3-9]", {"in_results": (ImagePart,)}),
    ("bedrock", r"^(?!arn:)", {"cache_markers": 0, "reasoning": False, "error_flag": False}),
    (
        "bedrock",
        r"claude|amazon\.nova",
        {"cache_markers": 4, "reasoning": True, "error_flag": True},
    ),
    (
        "bedrock",
        "claude",
        {"in_results": (ImagePart, FilePart), "after_results": (ImagePart, TextPart)},
    ),
    ("bedrock", f"llama|{_FAMILIES['mistral']}", {"text_with_calls": False}),
    # Some of Mistral's models refuse even the ids that Bedrock gave their own calls.
    ("bedrock", _FAMILIES["mistral"], {"ids": r"[a-zA-Z0-9]{9}"}),
    ("bedrock", r"amazon\.nova", {"in_results": (ImagePart,), "after_results": _ANY_KIND}),
    ("bedrock", r"claude-(v2|instant|3-(haiku|sonnet|opus|5-sonnet))", {"cache_markers": 0}),
]

# The same for `MediaLimits`.
_MEDIA: list[tuple[str, str, dict[str, Any]]] = [
    ("openai", _FAMILIES["gpt"], {"file_types": _PDF, "own_files": ()}),
    ("openai", "gpt.*audio", {"image_types": _NONE, "file_types": _SPEECH}),
    ("openai", _OPEN_MODELS, {"file_types": _NONE}),
    ("openai", r"omni|audio|-vl|gemma-?(3n|4)", {"file_types": _SPEECH}),
    ("openai", "llama-4", {"images": 5, "image_bytes": 3 * _MB}),
    ("openai", _FAMILIES["mistral"], {"images": 8, "image_bytes": 7 * _MB}),
    ("openai", "grok", {"image_types": frozenset({"image/png", "image/jpeg"})}),
    ("openai", "claude", {"file_types": _PDF, "own_files": (), "image_bytes": 3_750_000}),
    ("openai", "claude", {"images": 100, "many_images": 20, "request_bytes": 32 * _MB}),
    ("openai", "gemini", {"image_bytes": 7 * _MB, "request_bytes": 20 * _MB}),
    ("openai", r"gpt-3\.5|gpt-oss|o[13]-mini|llama-?3(\.[13])?-|deepseek-(chat|r|v3)", _TEXT_ONLY),
    ("responses", _FAMILIES["gpt"], {"file_types": _PDF | _OFFICE | {_SLIDES}}),
    ("responses", r"gpt-3\.5|gpt-oss|o[13]-mini", _TEXT_ONLY),
    ("anthropic", "deepseek", _TEXT_ONLY),
    ("bedrock", r"amazon\.nova", {"file_types": _BEDROCK_MEDIA.file_types | _VIDEO}),
    ("bedrock", r"deepseek|gpt-oss|llama3-[13]|claude-(v2|instant)", {"image_types": _NONE}),
    ("bedrock", "claude", {"own_files": ()}),
    ("bedrock", "nova-micro", _TEXT_ONLY),
    ("bedrock", r"openai\.gpt-[5-9]|qwen3-vl", {"file_types": _NONE}),
    ("ollama", r"gpt-oss|llama3(\.[13])?(:|$)|deepseek-r1", _TEXT_ONLY),
]


@lru_cache(maxsize=256)
def accepts(api: str, model: str | None, *, guessed: bool = False) -> Accepts:
    """The rules for a model, or the API's own if it is None.

    A model that is only `guessed`, from the last reply, does not narrow the media, since bots
    often turn to another model for a picture.
    """
    rules = _APIS[api]
    if model is None:
        return rules
    rules = replace(rules, **_changes(_MODELS, api, model))
    if guessed:
        return rules
    return replace(rules, media=replace(rules.media, **_changes(_MEDIA, api, model)))


def likely_media(model: str | None) -> list[MediaLimits]:
    """The limits of each API that a model is usually reached through."""
    return [accepts(api, model).media for api in _APIS if model is None or serves(api, model)]


@lru_cache(maxsize=256)
def widest_media(model: str | None) -> MediaLimits:
    """The most bytes that any of those APIs takes."""
    likely = likely_media(model)
    return MediaLimits(
        image_bytes=max(limits.image_bytes for limits in likely),
        request_bytes=max(limits.request_bytes for limits in likely),
    )


def _changes(rows: list[tuple[str, str, dict[str, Any]]], api: str, model: str) -> dict[str, Any]:
    matching = (row for name, found, row in rows if name == api and re.search(found, model.lower()))
    return {rule: value for row in matching for rule, value in row.items()}


@lru_cache(maxsize=256)
def serves(api: str, model: str) -> bool:
    return re.search(_APIS[api].serves, model.lower()) is not None


@lru_cache(maxsize=256)
def family(model: str | None) -> str | None:
    """Models of one family can read each other's thinking and signatures."""
    name = (model or "").lower()
    return next((each for each, found in _FAMILIES.items() if re.search(found, name)), None)
