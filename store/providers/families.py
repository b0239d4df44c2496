"""Families of models, found by name. Each provider's `rules.py` says how they differ there."""

import re
from functools import lru_cache

from store.errors import InvalidInputError


def whole_word(pattern: str) -> str:
    """A pattern for a word of a model's own name, which follows the last slash.

    A version may be joined to it, so "llama" is in "llama3.1". It is not in "ollama_chat/qwen3" or
    in "llama.cpp/qwen3".
    """
    return rf"(?<![a-z])(?:{pattern})(?![a-z])(?=[^/]*/?$)"


# Words in a name that are not the model's: a Windows folder, a server, or a fine-tune's own label.
_NOT_THE_MODEL = re.compile(r"^.*\\|llama[._-](cpp|server|swap)|(?<=^ft:)([^:]+):.*")


def for_matching(model: str) -> str:
    """A model's name as the patterns of families and rules expect it."""
    return _NOT_THE_MODEL.sub(r"\2", model.lower()).replace("gpt_oss", "gpt-oss")


# A model belongs to the first family that is found in its name. One that was distilled from
# another is served like the model that it is built on, so those come first.
FAMILIES = {
    "llama": whole_word("(code|tiny)?llama"),
    "qwen": whole_word("(code)?qwen|qwq"),
    "claude": whole_word("claude"),
    "gemini": whole_word("gemini"),
    "gemma": whole_word("(code|med|pali)?gemma"),
    "gpt-oss": whole_word("gpt-oss"),
    # These do not reason, and refuse what later ones have reasoned.
    "gpt-4": whole_word("(chat)?gpt-[34]o?"),
    "gpt": whole_word(r"(chat)?gpt(?=-|$)|(?<![^/:])o\d|codex"),
    "mistral": whole_word("(mi|mini|code|dev|magi|math|lean)stral|(mi|pi|vo)xtral"),
    "deepseek": whole_word("deepseek"),
    "kimi": whole_word("kimi|moonshot"),
    "glm": whole_word("(chat)?glm"),
    "minimax": whole_word("minimax"),
    "phi": whole_word("phi"),
    "grok": whole_word("grok"),
    "nova": whole_word(r"amazon\.nova|^nova$"),
}


def any_of(*families: str) -> str:
    """A pattern for the names of these families' models."""
    return "|".join(FAMILIES[family] for family in families)


@lru_cache(maxsize=256)
def model_family(model: str | None) -> str | None:
    """Models of one family can read each other's thinking and signatures."""
    name = for_matching(model or "")
    return next((each for each, found in FAMILIES.items() if re.search(found, name)), None)


def name_for_rules(model: str | None, family: str | None) -> str | None:
    """The name by which a model's rules are looked up. `family` may have a version: "gemma-4"."""
    if family is None:
        return model
    if model_family(family) is None:
        raise InvalidInputError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}.")
    return model if model_family(model) == family.lower() else family


_RELEASE = re.compile(r"(-\d{8}|-\d{4}-\d\d-\d\d|[-:]latest)$")


def without_release_date(model: str) -> str:
    """A model's name without its release, since a request for an alias is answered by a release."""
    return _RELEASE.sub("", model)
