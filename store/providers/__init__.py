"""The providers' wire formats: reading what they send, and writing what they accept."""

from store.providers.reading import (
    is_blank,
    parts_of,
    read_content,
    read_messages,
    read_response,
    tool_result,
)
from store.providers.usage import read_usage

__all__ = [
    "is_blank",
    "parts_of",
    "read_content",
    "read_messages",
    "read_response",
    "read_usage",
    "tool_result",
]
