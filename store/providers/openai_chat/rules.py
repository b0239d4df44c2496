"""What Chat Completions accepts, which depends most on the model behind it."""

from dataclasses import replace

from store.providers.anthropic.rules import LONG_PDFS
from store.providers.families import FAMILIES, any_of, whole_word
from store.providers.parts import FilePart
from store.providers.requests import templates
from store.providers.requests.rules import (
    MB,
    NO_TYPES,
    PDFS,
    READABLE,
    SPEECH,
    TEXT_ONLY,
    MediaLimits,
    Rules,
    RuleTable,
)

MEDIA = MediaLimits(
    own_files=(
        *READABLE,
        "application/xml",
        "application/rtf",
        "application/msword",
        "application/vnd.",
    ),
    image_bytes=15 * MB,
    images=500,
    file_bytes=32 * MB,
    request_bytes=50 * MB,
)
_OPEN_MODELS = any_of(
    "llama", "qwen", "gemma", "gpt-oss", "deepseek", "kimi", "glm", "minimax", "phi"
)
_GPT = any_of("gpt", "gpt-4")

RULES = RuleTable(
    Rules(
        replace(MEDIA, file_types=PDFS | SPEECH, uploads=(FilePart,)),
        # An unknown name may be an Azure deployment, which allows 40 characters, or an alias in
        # LiteLLM, which keeps Gemini's signature in the id.
        ids=r".{1,40}|.+__thought__.+",
        ids_repeat=True,
    ),
    serves=r"^(?!.*gemini)",
    models=[
        (_GPT, {"ids": r".{1,40}", "reasoning": False}),
        (f"{_OPEN_MODELS}|{FAMILIES['grok']}", {"ids": r"(?!.*__thought__).{1,128}"}),
        (any_of("llama", "gemma", "mistral"), {"reasoning": False}),
        # Groq, Cerebras and Mistral check every field of a message.
        (any_of("llama", "gpt-oss", "mistral"), {"strict": True, "cache_markers": 0}),
        (whole_word("deepseek-reasoner"), templates.STRICT_SHAPE),
        (
            FAMILIES["claude"],
            {"ids": r"[a-zA-Z0-9_-]{1,40}", "ids_repeat": False, "ends_in_space": False},
        ),
        (FAMILIES["gemini"], {"ids": r".+", "names": r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}"}),
        (r"^(models/|google/)?gemini(?!-[12])\b", {"needs_signature": True}),
        (whole_word(r"deepseek(?![-.](chat|coder|llm|r1|v[l23]))"), {"needs_reasoning": True}),
        (whole_word(r"kimi(?=$|-k(2\.|2-thinking|[3-9]))"), {"needs_reasoning": True}),
        *templates.TEMPLATES,
        templates.UNKNOWN_MODEL,
    ],
    unnamed=templates.SAFE_SHAPE,
    media=[
        (_GPT, {"file_types": PDFS, "own_files": ()}),
        ("gpt.*audio", {"image_types": NO_TYPES, "file_types": SPEECH}),
        (_OPEN_MODELS, {"file_types": NO_TYPES}),
        (r"omni|audio|-vl|gemma-?(3n|4)", {"file_types": SPEECH}),
        ("llama-4", {"images": 5, "image_bytes": 3 * MB}),
        (FAMILIES["mistral"], {"images": 8, "image_bytes": 7 * MB}),
        (FAMILIES["grok"], {"image_types": frozenset({"image/png", "image/jpeg"})}),
        (FAMILIES["claude"], {"file_types": PDFS, "own_files": (), "image_bytes": 3_750_000}),
        (FAMILIES["claude"], {"images": 100, "many_images": 20, "request_bytes": 32 * MB}),
        LONG_PDFS,
        (FAMILIES["gemini"], {"image_bytes": 7 * MB, "request_bytes": 20 * MB}),
        (r"gpt-3\.5|gpt-oss|o[13]-mini|llama-?3(\.[13])?-|deepseek-(chat|r|v3)", TEXT_ONLY),
    ],
)
