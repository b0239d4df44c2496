"""What `generateContent` accepts."""

from store.providers.parts import ImagePart
from store.providers.requests.rules import (
    AUDIO,
    IMAGES,
    MB,
    PDFS,
    READABLE,
    TEXTS,
    VIDEO,
    MediaLimits,
    Rules,
    RuleTable,
)

_IMAGES = IMAGES - {"image/gif"}
_FILES = PDFS | TEXTS | AUDIO | VIDEO

RULES = RuleTable(
    Rules(
        MediaLimits(
            image_types=_IMAGES,
            file_types=_FILES,
            own_files=READABLE,
            links=_IMAGES | _FILES,
            in_replies=True,
            image_bytes=7 * MB,
            images=3000,
            file_bytes=14 * MB,
            pdf_pages=1000,
        ),
        ids=r".{1,128}",
        ids_repeat=True,
        names=r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}",
        user_first=True,
        needs_signature=True,
    ),
    serves="gemini|gemma",
    models=[
        (r"gemini-[12]", {"needs_signature": False}),
        (r"gemini-[3-9]", {"in_results": (ImagePart,)}),
    ],
)
