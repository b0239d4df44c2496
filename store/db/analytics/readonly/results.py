"""What a query gives, and how it fails, alike on both databases."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from store.errors import InvalidInputError, UnavailableError

ONLY_READS = "Only one statement that reads is allowed, such as SELECT."


class QueryResult(NamedTuple):
    columns: list[str]
    rows: Iterator[Sequence[Any]]


def refused(error: Exception, advice: str) -> InvalidInputError:
    reason = str(error).partition("\n")[0].rstrip(".")
    return InvalidInputError(f"The database refused the query: {reason}. {advice}".strip())


def too_slow(timeout: float) -> UnavailableError:
    return UnavailableError(
        f"The query was stopped after {timeout:g} seconds. Narrow it, or raise the timeout."
    )
