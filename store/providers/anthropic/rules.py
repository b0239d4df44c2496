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
    RuleRow,
    Rules,
    RuleTable,
)

# The Claude models with a context of a million tokens, on any host.
LONG_PDFS: RuleRow = (
    r"claude-(fable|mythos|(opus|sonnet)-4[-.][6-9](?!\d)|(opus|sonnet|haiku)-[5-9])",
    {"pdf_pages": 600},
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
    media=[("deepseek", TEXT_ONLY), LONG_PDFS],
)
