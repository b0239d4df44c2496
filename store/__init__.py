"""Durable conversation memory for LLM bots, on SQLite and PostgreSQL."""

from store.context.view import Context
from store.db.erasure.forgetting import Erased
from store.dropin import (
    ConversationHistory,
    LegacyHistory,
    MessageHistory,
    channel_id_for,
    conversation_history,
)
from store.errors import (
    BudgetError,
    HistoryError,
    InvalidInputError,
    MissingExtraError,
    OutcomeUnknownError,
    SchemaError,
    StorageError,
    UnavailableError,
)
from store.history import HistoryStore
from store.importers.values import ImportReport
from store.memory_tools import MemoryTools, SyncMemoryTools
from store.sync import SyncHistoryStore
from store.values import Channel, Fact, Id, Message, Role, Stats, ToolCall, Usage

__version__ = "0.2.0"

__all__ = [
    "BudgetError",
    "Channel",
    "Context",
    "ConversationHistory",
    "Erased",
    "Fact",
    "HistoryError",
    "HistoryStore",
    "Id",
    "ImportReport",
    "InvalidInputError",
    "LegacyHistory",
    "MemoryTools",
    "Message",
    "MessageHistory",
    "MissingExtraError",
    "OutcomeUnknownError",
    "Role",
    "SchemaError",
    "Stats",
    "StorageError",
    "SyncHistoryStore",
    "SyncMemoryTools",
    "ToolCall",
    "UnavailableError",
    "Usage",
    "__version__",
    "channel_id_for",
    "conversation_history",
]
