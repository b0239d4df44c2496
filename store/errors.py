"""Every error that a caller can act on. None holds a password or a message's text."""


class HistoryError(Exception):
    """The root of this package's errors."""


class InvalidInputError(HistoryError, ValueError):
    """An argument or a file cannot be used as given. Nothing was stored."""


class BudgetError(HistoryError):
    """Not even the newest message fits the token budget."""


class MissingExtraError(HistoryError, ImportError):
    """A feature needs an optional dependency."""

    def __init__(self, extra: str) -> None:
        super().__init__(
            f"This needs the '{extra}' extra. "
            f"In a checkout of history-store, run: pip install '.[{extra}]'"
        )


class StorageError(HistoryError):
    """The database could not do what was asked."""


class SchemaError(StorageError):
    """The database holds no history, or a schema that this release may not use."""


class UnavailableError(StorageError):
    """The database is locked, slow or out of reach. Nothing was written, so a retry is safe."""


class OutcomeUnknownError(StorageError):
    """No answer came to a write, which may have been stored. The store never repeats one."""
