"""The providers' wire formats: reading what they send, and writing what they accept.

Each API has a folder, which fills in `interface.Provider` and is listed in `registry.py`. The other
modules are what they share. No SDK is imported.
"""

from store.providers.entries import Target, system_text
from store.providers.parse import (
    has_items,
    is_blank,
    parts_of,
    read_content,
    read_messages,
    read_response,
    read_system,
    read_tools,
    read_transcript,
    read_usage,
    tool_calls,
    tool_result,
    tool_uses,
)
from store.providers.requests.rendering import (
    fingerprint,
    likely_media,
    render,
    replayed_thinking,
    widest_media,
)

__all__ = [
    "Target",
    "fingerprint",
    "has_items",
    "is_blank",
    "likely_media",
    "parts_of",
    "read_content",
    "read_messages",
    "read_response",
    "read_system",
    "read_tools",
    "read_transcript",
    "read_usage",
    "render",
    "replayed_thinking",
    "system_text",
    "tool_calls",
    "tool_result",
    "tool_uses",
    "widest_media",
]
