"""Every format that the store knows. To add a provider, write its folder and list it here."""

from store.errors import InvalidInputError, SchemaError
from store.providers import (
    anthropic,
    bedrock,
    gemini,
    gemini_interactions,
    ollama,
    openai_chat,
    openai_responses,
)
from store.providers.frameworks import langchain, mcp, pydantic_ai
from store.providers.interface import BlockFormat, Provider, WireFormat

# In the order in which they are asked whether something is theirs.
PROVIDERS = (
    anthropic.PROVIDER,
    gemini_interactions.PROVIDER,
    ollama.PROVIDER,
    openai_chat.PROVIDER,
    openai_responses.PROVIDER,
    bedrock.PROVIDER,
    gemini.PROVIDER,
)
FRAMEWORKS = (langchain.FRAMEWORK, pydantic_ai.FRAMEWORK)
WIRE_FORMATS: tuple[WireFormat, ...] = (*FRAMEWORKS, *PROVIDERS)
BLOCK_FORMATS: tuple[BlockFormat, ...] = (*WIRE_FORMATS, mcp.BLOCKS)

# What reads a message that no format claims.
USUAL_MESSAGES = openai_chat.PROVIDER
# The form of a tool's result that is given as text, and of stored blocks that name no format.
USUAL_BLOCKS = anthropic.PROVIDER

BINARY = frozenset(key for format in BLOCK_FORMATS for key in format.binary)
NAMES = ", ".join(sorted(format.name for format in WIRE_FORMATS))
_BY_STORED = {format.stored: format for format in BLOCK_FORMATS}
_BY_NAME = {name: format for format in WIRE_FORMATS for name in (format.stored, format.name)}


def named(name: object) -> WireFormat:
    """By the name that a caller gives, which may be a `Message.format`."""
    if not isinstance(name, str) or name not in _BY_NAME:
        raise InvalidInputError(f"format must be one of: {NAMES}.")
    return _BY_NAME[name]


def provider(name: str | None) -> Provider:
    found = named(name)
    assert isinstance(found, Provider)
    return found


def of_stored(stored: str | None) -> BlockFormat:
    format = _BY_STORED.get(stored) if stored else USUAL_BLOCKS
    if format is None:
        raise SchemaError(
            "A message is stored in a format that this release does not know. A later release "
            "may have written it: upgrade history-store."
        )
    return format
