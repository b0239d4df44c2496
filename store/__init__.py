"""Durable conversation memory for LLM bots, on SQLite and PostgreSQL."""

from store.context.view import Context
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
from store.repository import HistoryStore
from store.sync import SyncHistoryStore
from store.values import Channel, Message, Stats, Usage

__all__ = [
    "BudgetError",
    "Channel",
    "Context",
    "HistoryError",
    "HistoryStore",
    "InvalidInputError",
    "Message",
    "MissingExtraError",
    "OutcomeUnknownError",
    "SchemaError",
    "Stats",
    "StorageError",
    "SyncHistoryStore",
    "UnavailableError",
    "Usage",
]
