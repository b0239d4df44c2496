"""What a model will read in a block that only its provider understands, for counting it."""

from dataclasses import dataclass, field
from typing import Any

from store.providers.media import attachments
from store.providers.parts import FieldsPart, Media, Part

# Sealed text is base64, and the model reads what is inside.
_SEALED = {
    *("signature", "data", "result", "thought_signature", "redactedContent"),
    *("encrypted_content", "encrypted_index", "encrypted_stdout"),
}
_SEALED_CHARS_PER_TOKEN = 5


@dataclass(slots=True)
class Contents:
    texts: list[str] = field(default_factory=list)
    images: int = 0
    files: list[Media] = field(default_factory=list)
    other_tokens: int = 0  # an estimate for the keys and for what is sealed


def contents(part: Part) -> Contents:
    found = Contents()
    if isinstance(part, FieldsPart):
        _collect([value for key, value in (part.raw or {}).items() if key != "role"], "", found)
    else:
        _collect(part.raw, "", found)
    return found


def _collect(value: Any, key: str, found: Contents) -> None:
    if isinstance(value, dict):
        if value.get("type") == "base64":
            found.files.append(attachments.inline(value.get("media_type"), value.get("data")))
        elif value.get("type") in ("image_generation_call", "image_url") or key == "image":
            found.images += 1
        else:
            found.other_tokens += len(value)
            for name, item in value.items():
                _collect(item, name, found)
    elif isinstance(value, list):
        for item in value:
            _collect(item, "", found)
    elif key in _SEALED and isinstance(value, str) and value.isascii() and " " not in value:
        found.other_tokens += len(value) // _SEALED_CHARS_PER_TOKEN
    elif value is not None:
        found.texts.append(str(value))
