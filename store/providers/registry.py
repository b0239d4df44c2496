"""One module for each wire format. To add one, write its `Format` and list it here."""

from store.errors import InvalidInputError, SchemaError
from store.providers import anthropic, bedrock, gemini, ollama
from store.providers import openai_chat as chat
from store.providers import openai_responses as responses
from store.providers.frameworks import langchain, mcp, pydantic_ai
from store.providers.interface import Format

# In the order in which they are asked whether something is theirs.
ALL = (
    langchain.WIRE,
    pydantic_ai.WIRE,
    anthropic.WIRE,
    responses.WIRE,
    ollama.WIRE,
    chat.WIRE,
    bedrock.WIRE,
    gemini.WIRE,
    mcp.WIRE,
)

BINARY = frozenset(key for format in ALL for key in format.binary)
_BY_NAME = {format.name: format for format in ALL if format.read_message}
_BY_STORED = {format.stored: format for format in ALL}
NAMES = ", ".join(sorted(_BY_NAME))


def named(name: object) -> Format:
    if not isinstance(name, str) or name not in _BY_NAME:
        raise InvalidInputError(f"format must be one of: {NAMES}.")
    return _BY_NAME[name]


def of_stored(stored: str | None) -> Format:
    format = _BY_STORED.get(stored or anthropic.FORMAT)
    if format is None:
        raise SchemaError(
            "A message is stored in a format that this release does not know. A later release "
            "may have written it: upgrade history-store."
        )
    return format
