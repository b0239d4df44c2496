"""What Ollama's own API accepts."""

from store.providers.requests import templates
from store.providers.requests.rules import (
    IMAGES,
    NO_TYPES,
    TEXT_ONLY,
    MediaLimits,
    Rules,
    RuleTable,
)

RULES = RuleTable(
    Rules(
        MediaLimits(image_types=IMAGES - {"image/gif"}, file_types=NO_TYPES, links=NO_TYPES),
        ids=r".+",
        ids_repeat=True,
    ),
    models=[templates.WITHOUT_TOOLS],  # Ollama itself merges messages of one role
    media=[(r"gpt-oss|llama3(\.[13])?(:|$)|deepseek-r1", TEXT_ONLY)],
)
