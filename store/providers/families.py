"""Families of models, found by name. Each provider's `rules.py` says how they differ there."""

import re
from functools import lru_cache

# A model belongs to the first family that is found in its name. One that was distilled from
# another is served like the model that it is built on, so those come first.
FAMILIES = {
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


@lru_cache(maxsize=256)
def model_family(model: str | None) -> str | None:
    """Models of one family can read each other's thinking and signatures."""
    name = (model or "").lower()
    return next((each for each, found in FAMILIES.items() if re.search(found, name)), None)


_RELEASE = re.compile(r"(-\d{8}|-\d{4}-\d\d-\d\d|[-:]latest)$")


def without_release_date(model: str) -> str:
    """A model's name without its release, since a request for an alias is answered by a release."""
    return _RELEASE.sub("", model)
