"""How many tokens an attachment counts for: as many as the dearest model charges."""

import math

from store.providers.media import attachments
from store.providers.media.measuring import facts_of
from store.providers.parts import Attachment, Facts, ImagePart

# For an image or a file of unknown extent, such as a link. A file's bytes say little about that.
IMAGE_TOKENS = 1_600
FILE_TOKENS = 3_000
# Claude charges the most for a large image: a token for each square of 28 pixels, once it has
# scaled the image down to its limits. Gemini charges the most for a small one.
_PATCH = 28
_LONGEST_SIDE = 2_576
_IMAGE_RANGE = 258, 4_784
_PAGE_TOKENS = 2_300  # a page goes to the model as its text and as a picture
_NOTE_TOKENS = 10


def attachment_tokens(part: Attachment) -> int:
    media, is_image = part.media, isinstance(part, ImagePart)
    facts = facts_of(media)
    if facts is None:
        return IMAGE_TOKENS if is_image else FILE_TOKENS
    if facts.width:
        return _image_tokens(facts, media.side or _LONGEST_SIDE)
    if facts.pages:
        return facts.pages * _PAGE_TOKENS
    return _NOTE_TOKENS if is_image or media.type == attachments.PDF else FILE_TOKENS


def _image_tokens(facts: Facts, side: int) -> int:
    scale = min(side / max(facts.width, facts.height), 1)
    across, down = (math.ceil(round(n * scale) / _PATCH) for n in (facts.width, facts.height))
    return min(max(across * down, _IMAGE_RANGE[0]), _IMAGE_RANGE[1])
