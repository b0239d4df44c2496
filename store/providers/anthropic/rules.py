"""What the Messages API accepts."""

from store.providers.parts import FilePart, ImagePart
from store.providers.requests import templates
from store.providers.requests.rules import (
    IMAGES,
    MB,
    PDFS,
    TEXT_ONLY,
    UNKNOWN_IMAGE,
    MediaLimits,
    Rules,
    RuleTable,
)

RULES = RuleTable(
    Rules(
        MediaLimits(
            links=IMAGES | UNKNOWN_IMAGE | PDFS,
            own_files=("text/",),
            many_images=20,
            request_bytes=32 * MB,
        ),
        names=r"[a-zA-Z0-9_-]{1,128}",
        user_first=True,
        ends_in_space=False,
        in_results=(ImagePart, FilePart),
    ),
    serves="claude",
    models=templates.TEMPLATES,
    media=[("deepseek", TEXT_ONLY)],
)
