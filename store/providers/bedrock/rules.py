"""What Converse accepts, which differs for each maker's models."""

from store.providers.anthropic.rules import LONG_PDFS
from store.providers.families import FAMILIES, any_of
from store.providers.parts import FilePart, ImagePart, TextPart
from store.providers.requests.rules import (
    ANY_KIND,
    NO_TYPES,
    OFFICE,
    PDFS,
    TEXT_ONLY,
    TEXTS,
    VIDEO,
    MediaLimits,
    Rules,
    RuleTable,
)

_DOCUMENTS = PDFS | TEXTS | OFFICE

RULES = RuleTable(
    Rules(
        MediaLimits(
            file_types=_DOCUMENTS,
            own_files=("audio/", "video/"),
            links=NO_TYPES,
            images=20,
            file_bytes=4_500_000,
            files=5,
        ),
        odd_keys="|__type",
        user_first=True,
        ends_in_space=False,
        after_results=(),
        needs_tools=True,
    ),
    serves=r"^arn:|^([\w-]+\.)?[a-z]+\.[a-z]",
    models=[
        (r"^(?!arn:)", {"cache_markers": 0, "reasoning": False, "error_flag": False}),
        (
            any_of("claude", "nova"),
            {"cache_markers": 4, "reasoning": True, "error_flag": True},
        ),
        (
            FAMILIES["claude"],
            {"in_results": (ImagePart, FilePart), "after_results": (ImagePart, TextPart)},
        ),
        (any_of("llama", "mistral"), {"call_text": "dropped"}),
        # Some of Mistral's models refuse even the ids that Bedrock gave their own calls.
        (FAMILIES["mistral"], {"ids": r"[a-zA-Z0-9]{9}"}),
        (FAMILIES["nova"], {"in_results": (ImagePart,), "after_results": ANY_KIND}),
        (FAMILIES["nova"], {"marks_tool_turns": False}),
        (r"claude-(v2|instant|3-(haiku|sonnet|opus|5-sonnet))", {"cache_markers": 0}),
    ],
    media=[
        (FAMILIES["nova"], {"file_types": _DOCUMENTS | VIDEO}),
        (r"deepseek|gpt-oss|llama3-[13]|claude-(v2|instant)", {"image_types": NO_TYPES}),
        (FAMILIES["claude"], {"own_files": ()}),
        LONG_PDFS,
        ("nova-micro", TEXT_ONLY),
        (r"openai\.gpt-[5-9]|qwen3-vl", {"file_types": NO_TYPES}),
    ],
)
