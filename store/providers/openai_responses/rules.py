"""What the Responses API accepts."""

from dataclasses import replace

from store.providers.families import FAMILIES, any_of
from store.providers.openai_chat.rules import MEDIA
from store.providers.parts import FilePart, ImagePart
from store.providers.requests import templates
from store.providers.requests.rules import (
    IMAGES,
    OFFICE,
    PDFS,
    SLIDES,
    TEXT_ONLY,
    UNKNOWN_IMAGE,
    Rules,
    RuleTable,
)

RULES = RuleTable(
    Rules(
        replace(MEDIA, links=IMAGES | UNKNOWN_IMAGE | PDFS),
        ids=r".{1,64}",
        opaque_in_messages=False,
        in_results=(ImagePart, FilePart),
    ),
    serves=r"gpt|^o\d|codex|grok",
    models=[
        (FAMILIES["gpt-4"], {"reasoning": False}),
        *templates.TEMPLATES,
        # llama-server joins a reply's text to the calls that follow it, unless a user speaks first.
        (any_of("llama", "gpt-oss"), {"alternate": True}),
        templates.UNKNOWN_MODEL,
    ],
    unnamed=templates.SAFE_SHAPE,
    media=[
        (any_of("gpt", "gpt-4"), {"file_types": PDFS | OFFICE | {SLIDES}}),
        (r"gpt-3\.5|gpt-oss|o[13]-mini", TEXT_ONLY),
    ],
)
