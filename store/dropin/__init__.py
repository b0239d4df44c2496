"""Durable stand-ins for the in-memory histories that bots start out with."""

from store.dropin.conversations import ConversationHistory, channel_id_for, conversation_history
from store.dropin.legacy import LegacyHistory
from store.dropin.messages import MessageHistory

__all__ = [
    "ConversationHistory",
    "LegacyHistory",
    "MessageHistory",
    "channel_id_for",
    "conversation_history",
]
