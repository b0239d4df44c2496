"""A ready-made embedder for `HistoryStore(embedder=)`. The client may be blocking or async."""

import inspect
from collections.abc import Awaitable
from typing import Any

from store import inputs
from store.errors import InvalidInputError
from store.memory.embedding import Embedder

__all__ = ["Embedder", "openai_embedder"]

# The client's own limit is ten minutes, and a reply waits for the embedder.
_TIMEOUT = 30


def openai_embedder(client: Any, model: str, **options: Any) -> Embedder:
    """Embed through `/v1/embeddings` on any compatible server. `options` go into each request."""
    inputs.identifier(model, "model")
    if not hasattr(getattr(client, "embeddings", None), "create"):
        raise InvalidInputError(
            f"This embedder calls client.embeddings.create, which {type(client).__name__} does "
            "not have."
        )
    # The client asks for base64 unless told otherwise, which some servers refuse.
    options = {"encoding_format": "float", "timeout": _TIMEOUT} | options

    def embed(texts: list[str]) -> Any:
        response = client.embeddings.create(model=model, input=texts, **options)
        return _awaited(response) if inspect.isawaitable(response) else _vectors(response)

    return embed


async def _awaited(response: Awaitable[Any]) -> list[Any]:
    return _vectors(await response)


def _vectors(response: Any) -> list[Any]:
    return [each.embedding for each in sorted(response.data, key=lambda each: each.index or 0)]
