"""The providers' wire formats: reading what they send, and writing what they accept.

`wire.Format` is the interface, `formats/` has a module for each, and `requests/families.py` is the
table of what each model accepts. No SDK is imported.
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
from store.providers.requests.rendering import fingerprint, render, replayed_thinking

__all__ = [
    "Target",
    "fingerprint",
    "has_items",
    "is_blank",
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
]
